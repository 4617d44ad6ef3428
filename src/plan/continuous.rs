//! Turns a logical plan into the dataflow of a continuous query, or says why it cannot be one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;

use super::bind::sees_the_future;
use super::lineage::{TimeRole, time_role};
use super::node::{Operation, PatternNode, Recognition};
use super::sides::{self, Sides};
use super::source::{StreamTable, key_condition};
use super::stateless::Stateless;
use super::{Planner, key_filters, subqueries};
use crate::error::{Code, Error, Result};
use crate::operator::{
    Correlation, CorrelationSpec, Correlator, Dataflow, LEFT, MatchPlan, Matching, Purpose, RIGHT, Resources, Side,
};
use crate::store::{KeyCondition, Stream};
use crate::time::FOREVER;

pub(crate) struct ContinuousPlan {
    pub dataflow: Dataflow,
    pub resources: Resources,
    /// By the index of [`Dataflow::Input`].
    pub reads: Vec<StreamRead>,
    pub schema: SchemaRef,
    /// The output columns that equal the time at which a row is known, and whether each can be NULL instead.
    pub time_columns: Vec<(usize, bool)>,
    /// The results of the subqueries in its patterns.
    pub constants: Vec<RecordBatch>,
}

pub(crate) struct StreamRead {
    pub name: String,
    pub stream: Arc<Stream>,
    pub width: usize,
    pub columns: Vec<String>,
    /// The query filters out every row that does not meet this.
    pub condition: Option<Arc<KeyCondition>>,
    /// It feeds the right side of a correlation, which sees all history.
    pub is_history: bool,
}

impl Planner {
    /// `constants` are those of an earlier planning of the same query, if there was one.
    pub async fn continuous(&self, plan: LogicalPlan, constants: Option<Vec<RecordBatch>>) -> Result<ContinuousPlan> {
        check_repeatable(&plan)?;
        let constants = match constants {
            Some(constants) => constants,
            None => self.run_subqueries(&plan).await?,
        };
        let roles = (0..plan.schema().fields().len()).map(|column| (column, time_role(&plan, column)));
        let time_columns = roles.filter(|(_, role)| matches!(role, TimeRole::Event | TimeRole::Decided));
        let time_columns = time_columns.map(|(column, role)| (column, role == TimeRole::Decided)).collect();

        let plan = self.analyze(subqueries::inline(plan, &constants)?)?;
        // Filters move down as in a one-time query, or a projection could fail on a row that is never wanted.
        let optimize = |plan, rules| Optimizer::with_rules(rules).optimize(plan, &*self.state, |_, _| {});
        let plan = key_filters::add(optimize(plan, vec![Arc::new(PushDownFilter::new())])?, &self.state)?;
        let plan = optimize(plan, vec![Arc::new(PushDownFilter::new()), Arc::new(OptimizeProjections::new())])?;
        let mut builder =
            Builder { planner: self, resources: Resources::new(self.state.task_ctx()), reads: Vec::new() };
        let dataflow = builder.build(&plan, false)?;
        let Builder { resources, reads, .. } = builder;
        Ok(ContinuousPlan {
            dataflow,
            resources,
            reads,
            schema: plan.schema().inner().clone(),
            time_columns,
            constants,
        })
    }
}

/// A backtest and a live run must agree, and so must a run and its replay.
fn check_repeatable(plan: &LogicalPlan) -> Result<()> {
    for subquery in subqueries::find(plan)? {
        if subquery.apply_with_subqueries(|plan| {
            Ok(StreamTable::of(plan).map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Stop))
        })? == TreeNodeRecursion::Stop
        {
            return Err(refuse(
                "have a subquery that reads a stream",
                "Its result would keep changing. Store the value in a table first.",
            ));
        }
    }
    plan.apply(|plan| {
        for expr in PatternNode::of(plan).map_or_else(|| plan.expressions(), PatternNode::own_expressions) {
            expr.apply(|expr| match expr {
                Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
                    let hint = "Its answer must depend only on its input. Use the event time or MATCH_DECIDED_AT(), or store the value in the stream.";
                    Err(refuse(&format!("call {}()", call.name()), hint).into())
                }
                Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) if PatternNode::of(plan).is_none() => {
                    Err(refuse("have a subquery outside DEFINE and MEASURES", "Move it there, or into a query of the results.").into())
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn refuse(what: &str, hint: &str) -> Error {
    Code::Unsupported.error(format!("a continuous query cannot {what}")).with_hint(hint)
}

struct Builder<'a> {
    planner: &'a Planner,
    resources: Resources,
    reads: Vec<StreamRead>,
}

impl Builder<'_> {
    fn build(&mut self, plan: &LogicalPlan, is_history: bool) -> Result<Dataflow> {
        const LATER: &str = "Leave that out, and do it in a SELECT from the query's results.";
        let stateless = Stateless::of(plan);
        if !std::ptr::eq(stateless.source, plan) {
            let steps = stateless.compile(&self.planner.state, true)?;
            return Ok(Dataflow::Steps(Box::new(self.build(stateless.source, is_history)?), steps));
        }
        if let Some(&PatternNode { ref operation, ref inputs, keeps_stamps, .. }) = PatternNode::of(plan) {
            return Ok(match operation {
                Operation::Match(recognition) => Dataflow::Match {
                    matching: Box::new(self.matching(recognition, &inputs[0], is_history)?),
                    keeps_stamps,
                },
                Operation::Correlate(spec) => Dataflow::Correlate {
                    correlation: Box::new(self.correlation(spec, inputs, is_history)?),
                    keeps_stamps,
                },
            });
        }
        Ok(match plan {
            LogicalPlan::TableScan(scan)
                if let Some(table) = StreamTable::of(plan).filter(|table| !table.has_only_late_rows) =>
            {
                let columns = scan.projected_schema.fields().iter().map(|field| field.name().clone()).collect();
                self.reads.push(StreamRead {
                    name: table.name,
                    stream: table.stream,
                    width: table.width,
                    columns,
                    condition: key_condition(scan, &self.planner.state)?,
                    is_history,
                });
                Dataflow::Input(self.reads.len() - 1)
            }
            LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                return Err(refuse(
                    "read anything but streams",
                    "Load the rows into a stream first, or run the query once.",
                ));
            }
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => {
                let hint = "Later rows would change a row that it had given. Aggregate in MEASURES, GROUP BY a correlation's left side, or SELECT from the results.";
                return Err(refuse("aggregate or deduplicate a stream", hint));
            }
            LogicalPlan::Sort(_) => return Err(refuse("have an ORDER BY of its own", LATER)),
            LogicalPlan::Limit(_) => return Err(refuse("have a LIMIT", "Use SUBSCRIBE … LIMIT.")),
            LogicalPlan::Join(_) => return Err(refuse("have a join, except of two patterns with RECENCY", LATER)),
            LogicalPlan::Window(_) => {
                return Err(refuse(
                    "have a window function",
                    "Use PREV and aggregates in a pattern, or SELECT from the results.",
                ));
            }
            LogicalPlan::Union(_) => return Err(refuse("have a UNION", LATER)),
            LogicalPlan::Unnest(_) => return Err(refuse("use unnest", LATER)),
            other => return Err(refuse(&format!("have this step: {}", other.display()), LATER)),
        })
    }

    fn matching(&mut self, recognition: &Recognition, input: &LogicalPlan, is_history: bool) -> Result<Matching> {
        let (Recognition { spec, engine, order_role, order_place, .. }, input) =
            (recognition, self.build(input, is_history)?);
        let is_ordered = match order_role {
            TimeRole::Event => spec.order_by.len() == 1,
            TimeRole::Decided => false,
            TimeRole::BeforeKnown => return Err(sees_the_future("a continuous query").at(*order_place)),
            TimeRole::Other => {
                let error = refuse(
                    "match rows in any order but that of time",
                    "Start ORDER BY with the stream's event time, ascending.",
                );
                return Err(error.at(*order_place));
            }
        };
        let plan = MatchPlan::new(spec, &self.planner.state, *engine, Purpose::Snapshots)?;
        Matching::new(input, is_ordered, Arc::new(plan), &self.resources)
    }

    fn correlation(&mut self, spec: &CorrelationSpec, inputs: &[LogicalPlan], is_history: bool) -> Result<Correlation> {
        let state = &*self.planner.state;
        let Sides { plan, sides: [Some(left), Some(right)], mut obstacles } =
            Sides::new(spec, [&inputs[LEFT], &inputs[RIGHT]], state)?
        else {
            return Err(Error::internal("a side of a correlation is not a pattern"));
        };
        let mut build = |side: &sides::Side<'_>, is_history| -> Result<_> {
            Ok(Side {
                matching: self.matching(side.recognition, side.input, is_history)?,
                steps: side.after.compile(state, false)?,
            })
        };
        let built = [build(&left, is_history)?, build(&right, true)?];
        let pattern = built[RIGHT].matching.plan().clone();
        // The results of a query can be given a retention later.
        let may_lose_rows =
            |table: StreamTable| table.stream.options.retention.is_some() || table.stream.query.is_some();
        match right.stream().map(may_lose_rows) {
            None => obstacles.add(RIGHT, "the right pattern's key and time are not columns of a stream"),
            Some(true) if pattern.context_rows() > 0 => {
                obstacles.add(RIGHT, "PREV reads before the right match, where retention could have deleted the row")
            }
            Some(_) => {}
        }
        if !plan.shares_keys {
            obstacles.add(LEFT, "ON does not equate the two PARTITION BY lists, in order and with the same types");
        }
        let prober = obstacles
            .allow(RIGHT)
            .then(|| sides::prober(right.probe_plan(state, pattern, FOREVER)?, spec, &self.resources));
        let prober = prober.transpose()?.map(|prober| (self.reads.len() - 1, prober));
        let correlator = Correlator::new(plan, &self.resources)?;
        Ok(Correlation::new(built, correlator, spec.settings.strategy, obstacles, prober, &self.resources))
    }
}
