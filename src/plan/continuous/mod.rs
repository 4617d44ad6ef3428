//! Turns a logical plan into the dataflow of a continuous query, or says why it cannot be one.

mod builder;
mod pattern_subqueries;
mod reach;
mod tables;
mod upgrade;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;

use super::source::StreamTable;
use super::stage::StageNode;
use super::subquery_order::{Observer, without_unseen_sorts};
use super::time_role::{Reader, TimeRole, role_in_results};
use super::{Planner, apply, bind, has_node, key_filters, look_ahead, refuse, subqueries};
use crate::error::Result;
use crate::operator::{Dataflow, FrozenColumn, Resources, upgraded_rows};
use crate::store::{KeyCondition, Reach, Stream, TimeColumn};
use builder::Builder;
use pattern_subqueries::LookupColumn;
pub(crate) use tables::{TableRead, Tables};

pub(crate) struct ContinuousPlan {
    pub dataflow: Dataflow,
    pub resources: Resources,
    /// By the index of [`Dataflow::Input`].
    pub reads: Vec<StreamRead>,
    pub schema: SchemaRef,
    /// One for each join with a table, and for each subquery.
    pub tables: Vec<TableRead>,
    pub time_columns: Vec<TimeColumn>,
    /// Whether a result can depend on rows that are later than its `_time`.
    pub looks_ahead: bool,
    /// The results of the subqueries in its patterns that read no table.
    pub constants: Vec<RecordBatch>,
    pub logical: LogicalPlan,
    frozen_columns: Vec<FrozenColumn>,
}

pub(crate) struct StreamRead {
    pub name: String,
    pub stream: Arc<Stream>,
    pub width: usize,
    pub columns: Vec<String>,
    /// The query filters out every row that does not meet this.
    pub condition: Option<Arc<KeyCondition>>,
    pub route: Route,
}

/// What the operators between one input and the results make of that input.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    /// It feeds the right side of a correlation, which sees all history.
    pub is_history: bool,
    pub reach: Reach,
    /// How far the watermark of the results can trail that of the input, if that has a bound.
    lag: Option<i64>,
    /// Some result says that no row came, so it needs time to pass while the stream is quiet.
    pub awaits_silence: bool,
}

impl Planner {
    /// `constants` are those of an earlier planning of the same query, if there was one.
    pub async fn continuous(&self, plan: LogicalPlan, constants: Option<Vec<RecordBatch>>) -> Result<ContinuousPlan> {
        check_subqueries(&plan)?;
        let reads_table =
            |plan: &_| matches!(plan, LogicalPlan::TableScan(scan) if tables::is_of_a_table(&self.catalog, scan));
        let is_constant = |subquery: &LogicalPlan| !has_node(subquery, reads_table).unwrap_or(true);
        let constants = match constants {
            Some(constants) => {
                // An earlier release may have given them other types.
                let retyped = |(rows, subquery): (RecordBatch, LogicalPlan)| {
                    upgraded_rows(&rows, subquery.schema().inner()).unwrap_or(rows)
                };
                constants.into_iter().zip(subqueries::find(&plan)?).map(retyped).collect()
            }
            None => self.run_subqueries(&plan, is_constant).await?,
        };
        // Its results have no order, so only an `ORDER BY` of its own is left for the builder to refuse.
        let observer = if has_own_order(&plan) { Observer::Direct } else { Observer::Nobody };
        let (plan, _) = without_unseen_sorts(plan, observer)?;
        let looks_ahead = look_ahead::is_in_results(&plan);
        let of_tables = subqueries::find(&plan)?.into_iter().zip(&constants).filter(|(it, _)| !is_constant(it));
        let of_tables = Vec::from_iter(of_tables.map(|(_, result)| result));
        let (plan, lookups) = pattern_subqueries::into_columns(subqueries::inline(plan, &constants, is_constant)?)?;
        let frozen = |column: &LookupColumn| upgrade::frozen(column, of_tables.get(column.subquery)?, &self.state).ok();
        let frozen_columns = lookups.iter().filter_map(frozen).collect();
        let plan = apply::with_only_applies(bind::with_stages(self.analyze(plan)?)?.data)?;
        // Filters move down as in a one-time query, or a projection could fail on a row that is never wanted.
        let optimize = |plan, rules| Optimizer::with_rules(rules).optimize(plan, &*self.state, |_, _| {});
        let plan = key_filters::add(optimize(plan, vec![Arc::new(PushDownFilter::new())])?, &self.state)?;
        let plan = optimize(plan, vec![Arc::new(PushDownFilter::new()), Arc::new(OptimizeProjections::new())])?;
        let resources = Resources::new(self.state.task_ctx());
        let route = Route { is_history: false, reach: Reach::None, lag: Some(0), awaits_silence: false };
        let mut builder = Builder { planner: self, resources, reads: Vec::new(), tables: Vec::new(), route };
        let dataflow = builder.build(&plan, Reader::Results)?;
        reach::add_waiting(&mut builder.reads);
        let (Builder { resources, reads, tables, .. }, schema) = (builder, plan.schema().inner().clone());
        let time_columns = time_columns(&plan);
        Ok(ContinuousPlan {
            dataflow,
            resources,
            reads,
            schema,
            tables,
            time_columns,
            looks_ahead,
            constants,
            frozen_columns,
            logical: plan,
        })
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

fn check_subqueries(plan: &LogicalPlan) -> Result<()> {
    for subquery in subqueries::find(plan)? {
        if has_node(&subquery, |plan| StreamTable::of(plan).is_some())? {
            return Err(tables::subquery_of_a_stream());
        }
    }
    match has_node(plan, |plan| {
        StageNode::of(plan).is_some_and(|it| it.own_expressions().into_iter().any(subqueries::is_in))
    })? {
        true => Err(refuse("have a subquery in the keys of a window or of an ASOF JOIN", "Compute it in their input.")),
        false => Ok(()),
    }
}
