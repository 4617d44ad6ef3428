//! Turns a logical plan into the dataflow of a continuous query, or says why it cannot be one.

mod builder;
mod tables;
mod upgrade;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;

use super::node::PatternNode;
use super::source::StreamTable;
use super::stage::StageNode;
use super::subquery_order::{Observer, without_unseen_sorts};
use super::time_role::{Reader, TimeRole, role_in_results};
use super::{Planner, bind, has_node, key_filters, refuse, subqueries};
use crate::error::Result;
use crate::operator::{Dataflow, Resources, upgraded_rows};
use crate::store::{KeyCondition, Stream, TimeColumn};
use builder::Builder;
pub(crate) use tables::TableRead;

pub(crate) struct ContinuousPlan {
    pub dataflow: Dataflow,
    pub resources: Resources,
    /// By the index of [`Dataflow::Input`].
    pub reads: Vec<StreamRead>,
    pub schema: SchemaRef,
    /// One for each join with a table.
    pub tables: Vec<TableRead>,
    pub time_columns: Vec<TimeColumn>,
    /// The results of the subqueries in its patterns.
    pub constants: Vec<RecordBatch>,
    pub logical: LogicalPlan,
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
            Some(constants) => {
                // An earlier release may have given them other types.
                let retyped = |(rows, subquery): (RecordBatch, LogicalPlan)| {
                    upgraded_rows(&rows, subquery.schema().inner()).unwrap_or(rows)
                };
                constants.into_iter().zip(subqueries::find(&plan)?).map(retyped).collect()
            }
            None => self.run_subqueries(&plan).await?,
        };
        // Its results have no order, so only an `ORDER BY` of its own is left for the builder to refuse.
        let observer = if has_own_order(&plan) { Observer::Direct } else { Observer::Nobody };
        let (plan, _) = without_unseen_sorts(plan, observer)?;
        let plan = bind::with_stages(self.analyze(subqueries::inline(plan, &constants)?)?)?.data;
        // Filters move down as in a one-time query, or a projection could fail on a row that is never wanted.
        let optimize = |plan, rules| Optimizer::with_rules(rules).optimize(plan, &*self.state, |_, _| {});
        let plan = key_filters::add(optimize(plan, vec![Arc::new(PushDownFilter::new())])?, &self.state)?;
        let plan = optimize(plan, vec![Arc::new(PushDownFilter::new()), Arc::new(OptimizeProjections::new())])?;
        let resources = Resources::new(self.state.task_ctx());
        let mut builder =
            Builder { planner: self, resources, reads: Vec::new(), tables: Vec::new(), is_history: false };
        let dataflow = builder.build(&plan, Reader::Results)?;
        let (Builder { resources, reads, tables, .. }, schema) = (builder, plan.schema().inner().clone());
        let time_columns = time_columns(&plan);
        Ok(ContinuousPlan { dataflow, resources, reads, schema, tables, time_columns, constants, logical: plan })
    }
}

fn has_own_order(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_own_order(&projection.input),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}

fn time_columns(plan: &LogicalPlan) -> Vec<TimeColumn> {
    let columns = (0..plan.schema().fields().len()).filter_map(|column| {
        let role = role_in_results(plan, column);
        let (offset, lag) = role.delayed(0).offset_and_lag()?;
        Some(TimeColumn { column, is_loose: role != TimeRole::Event, offset, lag })
    });
    columns.collect()
}

/// A backtest and a live run must agree, and so must a run and its replay.
fn check_repeatable(plan: &LogicalPlan) -> Result<()> {
    for subquery in subqueries::find(plan)? {
        if has_node(&subquery, |plan| StreamTable::of(plan).is_some())? {
            return Err(refuse(
                "have a subquery that reads a stream",
                "Its result would keep changing. Store the value in a table first.",
            ));
        }
    }
    plan.apply(|plan| {
        let of_stage = StageNode::of(plan).into_iter().flat_map(StageNode::own_expressions).cloned();
        let exprs = PatternNode::of(plan).map_or_else(|| plan.expressions(), PatternNode::own_expressions);
        for expr in exprs.into_iter().chain(of_stage) {
            expr.apply(|expr| match expr {
                Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => {
                    let hint = "Its answer must depend only on its input. Use the event time or MATCH_DECIDED_AT(), or store the value in the stream.";
                    Err(refuse(&format!("call {}()", call.name()), hint).into())
                }
                Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) if PatternNode::of(plan).is_none() => {
                    Err(refuse("have a subquery outside DEFINE and MEASURES", "JOIN the table instead, or move the subquery into a query of the results.").into())
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}
