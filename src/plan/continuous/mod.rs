//! Turns a logical plan into the dataflow of a continuous query, or says why it cannot be one.

mod builder;
mod pattern_subqueries;
mod refusals;
mod route;
mod tables;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;

use super::source::StreamTable;
use super::subquery_order::{Observer, without_unseen_sorts};
use super::time_role::role_in_results;
use super::{Planner, apply, bind, has_node, key_filters, look_ahead, subqueries};
use crate::error::Result;
use crate::operator::{Node, Resources, TimeRole, refuse, retype};
use crate::plan::node::OperatorNode;
use crate::store::TimeColumn;
use builder::Builder;
pub(crate) use builder::Part;
pub(crate) use pattern_subqueries::LookupColumn;
pub(crate) use route::StreamRead;
pub(crate) use tables::{TableRead, Tables};

/// A continuous query that is ready to run: its operators, with no state, and what they read.
pub(crate) struct ContinuousPlan {
    pub dataflow: Node,
    /// While this is set, the results are not wanted. They are then not computed to the end, and so cannot fail there.
    pub is_muted: Arc<AtomicBool>,
    pub resources: Resources,
    /// One for each leaf of the dataflow.
    pub reads: Vec<StreamRead>,
    pub schema: SchemaRef,
    /// One for each join with a table, and for each subquery.
    pub tables: Vec<TableRead>,
    /// All that keeps state, each after its inputs and with its id.
    pub parts: Vec<(String, Part)>,
    pub time_columns: Vec<TimeColumn>,
    /// Whether a result can depend on rows that are later than its `_time`.
    pub looks_ahead: bool,
    /// The results of the subqueries in its patterns, as of the query's creation. Those that read a table have no rows,
    /// unless the query is of format 5.
    pub constants: Vec<RecordBatch>,
    /// The columns that stand for the subqueries of tables in its patterns, each as computed from those results.
    pub lookups: Vec<LookupColumn>,
    pub logical: LogicalPlan,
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
                    retype::rows(&rows, subquery.schema().inner()).unwrap_or(rows)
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
        let (plan, lookups) = pattern_subqueries::into_columns(subqueries::inline(plan, &constants, &is_constant)?)?;
        let as_of_creation = |column: LookupColumn| match subqueries::is_one(&column.value) {
            true => Some(LookupColumn {
                value: subqueries::value_of(column.value, of_tables.get(column.subquery)?).ok()?,
                ..column
            }),
            false => Some(column),
        };
        let lookups = lookups.into_iter().filter_map(as_of_creation).collect();
        let plan = apply::with_only_applies(bind::with_stages(self.analyze(plan)?)?.data)?;
        // Filters move down as in a one-time query, or a projection could fail on a row that is never wanted.
        let optimize = |plan, rules| Optimizer::with_rules(rules).optimize(plan, &*self.state, |_, _| {});
        let plan = key_filters::add(optimize(plan, vec![Arc::new(PushDownFilter::new())])?, None, &self.state)?;
        let plan = optimize(plan, vec![Arc::new(PushDownFilter::new()), Arc::new(OptimizeProjections::new())])?;
        let (mut builder, is_muted) = (Builder::new(self), Arc::<AtomicBool>::default());
        let dataflow = builder.build_root(&plan, &is_muted)?;
        let (Builder { resources, mut reads, tables, parts, .. }, schema) = (builder, plan.schema().inner().clone());
        route::add_waiting(&mut reads);
        Ok(ContinuousPlan {
            dataflow,
            is_muted,
            resources,
            reads,
            schema,
            tables,
            parts,
            time_columns: time_columns(&plan),
            looks_ahead,
            constants,
            lookups,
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
    let has_subquery =
        |node: &OperatorNode| !node.orders.is_empty() && node.kind.expressions().into_iter().any(subqueries::is_in);
    match has_node(plan, |plan| OperatorNode::of(plan).is_some_and(has_subquery))? {
        true => Err(refuse("have a subquery in the keys of a window or of an ASOF JOIN", "Compute it in their input.")),
        false => Ok(()),
    }
}
