//! The physical plan's node for an operator.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::batches::{ExprVisitor, Plan, into_output, sort_keys};
use super::correlate::Correlate;
use super::driver::{InputOrder, drive};
use super::sort::is_sorted;
use crate::error::Result;
use crate::operator::{
    Blueprint, Counts, Kind, LEFT, MatchPlan, Mode, Purpose, RIGHT, RISING, Recognition, Resources, batch_of, slices_of,
};
use crate::plan::node::OperatorNode;

/// Runs any operator in a one-time query, as a single partition. The operator uses the threads by itself.
#[derive(Clone)]
pub(super) struct OperatorExec {
    name: String,
    description: String,
    blueprint: Blueprint,
    /// Present for a correlation.
    correlate: Option<Arc<Correlate>>,
    inputs: Vec<Plan>,
    orders: Vec<InputOrder>,
    properties: Arc<PlanProperties>,
}

impl OperatorExec {
    /// If it `is_analyzed`, it counts its rows.
    pub async fn new(node: &OperatorNode, inputs: &[Plan], state: &SessionState, is_analyzed: bool) -> Result<Self> {
        let correlate = match (&*node.kind, &node.inputs[..]) {
            (Kind::Correlate(spec), [left, right]) => Some(Arc::new(Correlate::new(spec, [left, right], state).await?)),
            _ => None,
        };
        let order = |input: usize| match (&*node.kind, node.orders.get(input)) {
            (Kind::Match(it), _) => Ok(InputOrder { keys: it.spec.order_by.clone(), ..InputOrder::default() }),
            (_, None) => Ok(InputOrder::default()),
            (_, Some(order)) => {
                let schema = node.inputs[input].schema();
                let keys = if order.disorder.is_some() { Vec::new() } else { order.indices(schema)? };
                Ok(InputOrder { keys, clock: order.clock(schema), disorder: order.disorder.unwrap_or(0) })
            }
        };
        let mode = Mode { counts: is_analyzed.then(Arc::default), ..Mode::default() };
        let blueprint = node.blueprint(&Arc::new(state.clone()), mode);
        Ok(Self {
            name: format!("{}Exec", node.kind.name()),
            description: if node.orders.is_empty() { String::new() } else { node.describe() },
            correlate,
            inputs: inputs.to_vec(),
            orders: (0..inputs.len()).map(order).collect::<Result<_>>()?,
            properties: properties_of(blueprint.output.inner().clone(), node.rising_column()),
            blueprint,
        })
    }

    fn counts(&self) -> Option<Counts> {
        self.blueprint.mode.counts.as_ref().map(|counts| counts.lock().clone())
    }

    fn describe_match(&self, Recognition { spec, engine, .. }: &Recognition) -> String {
        let order = if is_sorted(&self.inputs[0], &spec.order_by) { "in order" } else { "sorted unless in order" };
        let mut text = match MatchPlan::new(spec, &self.blueprint.state, *engine, Purpose::Matches) {
            Ok(plan) => format!("engine={}, input={order}, automaton=[{}]", plan.engine(), plan.automaton()),
            Err(error) => format!("error=[{}]", error.message()),
        };
        if let Some(Counts { rows_in, rows_out, accepted, .. }) = self.counts() {
            let accepted = spec.variables.iter().zip(accepted).map(|(name, rows)| format!("{name}={rows}"));
            text += &format!(", rows_in={rows_in}, rows_out={rows_out}, rows_accepted=[{}]", accepted.format(", "));
        }
        text
    }

    fn describe_correlation(&self, Correlate { choice, .. }: &Correlate) -> String {
        let counts = self.counts().map(|Counts { rows_in, cache_hits, cache_misses, .. }| {
            let [left, right] = [LEFT, RIGHT].map(|side| rows_matched_below(&self.inputs[side]).unwrap_or(0));
            let right = right + rows_in;
            format!(", left_rows_matched={left}, right_rows_matched={right}, cache_hits={cache_hits}, cache_misses={cache_misses}")
        });
        format!("strategy={}{}, reason=[{}]", choice.strategy, counts.unwrap_or_default(), choice.reason)
    }
}

/// The pattern that `side` filters and projects.
fn pattern_of(side: &Plan) -> Option<&OperatorExec> {
    match (side.downcast_ref::<OperatorExec>(), &side.children()[..]) {
        (None, [only]) => pattern_of(only),
        (exec, _) => exec.filter(|exec| matches!(*exec.blueprint.kind, Kind::Match(_))),
    }
}

/// How many rows the pattern below `side` was given, if it counted them.
fn rows_matched_below(side: &Plan) -> Option<u64> {
    match pattern_of(side) {
        Some(pattern) => pattern.counts().map(|counts| counts.rows_in),
        None => side.children().into_iter().rev().find_map(rows_matched_below),
    }
}

/// What the patterns of a plan have counted, in an order that depends only on its shape.
pub(in crate::plan) fn counts_in(plan: &Plan) -> Vec<Arc<Mutex<Counts>>> {
    let pattern = plan.downcast_ref::<OperatorExec>().filter(|exec| matches!(*exec.blueprint.kind, Kind::Match(_)));
    let own = pattern.and_then(|exec| exec.blueprint.mode.counts.clone());
    own.into_iter().chain(plan.children().into_iter().flat_map(counts_in)).collect()
}

/// Of a plan that has one partition, in which the column `rising` does.
pub(crate) fn properties_of(schema: SchemaRef, rising: Option<usize>) -> Arc<PlanProperties> {
    let orderings = rising.map(|column| sort_keys(&schema, &[(column, RISING)]));
    let equivalences = EquivalenceProperties::new_with_orderings(schema, orderings);
    let partitioning = Partitioning::UnknownPartitioning(1);
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Both, Boundedness::Bounded))
}

impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let description = match (&*self.blueprint.kind, &self.correlate) {
            (Kind::Match(recognition), _) => &self.describe_match(recognition),
            (_, Some(correlate)) => &self.describe_correlation(correlate),
            _ => &self.description,
        };
        write!(f, "{}: {description}", self.name)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        &self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    /// A join by time can stand in a plan that is split between threads.
    fn required_input_distribution(&self) -> Vec<Distribution> {
        let is_join = matches!(*self.blueprint.kind, Kind::TimeJoin(_));
        let distribution = if is_join { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution };
        vec![distribution; self.inputs.len()]
    }

    fn apply_expressions(&self, _: ExprVisitor<'_>) -> datafusion::common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> datafusion::common::Result<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> datafusion::common::Result<SendableRecordBatchStream> {
        let (resources, schema) = (Resources::new(context), self.schema());
        let operator = match &self.correlate {
            Some(correlate) => {
                let patterns = [LEFT, RIGHT].map(|side| pattern_of(&self.inputs[side]));
                let wanted = patterns.map(|exec| exec.map(|it| it.blueprint.mode.wanted.clone()).unwrap_or_default());
                Box::new(correlate.build(wanted, &self.blueprint.mode, &resources)?)
            }
            None => self.blueprint.build(&resources)?,
        };
        let inputs = self.inputs.iter().cloned().zip(self.orders.iter().cloned()).collect();
        // DataFusion's operators expect smaller batches, and only the columns of the plan.
        let batches = drive(operator, inputs, resources).map_ok(move |batch| {
            let slices = slices_of(std::slice::from_ref(&batch), 8_192);
            stream::iter(slices.map(|it| batch_of(&schema, it.columns().iter().cloned(), it.num_rows())).collect_vec())
        });
        Ok(into_output(self.schema(), batches.try_flatten().boxed()))
    }
}
