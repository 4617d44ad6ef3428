//! Drives the operators from DataFusion's physical plan, for one-time queries.

mod capped_pool;
mod correlate;
mod given;
mod recognize;
mod sample;
mod sort;
mod stage;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::apply::ApplyExec;
use super::join::with_timed_joins;
use super::node::{Operation, PatternNode};
use super::spread::Placement;
use super::stage::{Kind, RISING, StageNode};
use crate::error::{Error, Result};
use crate::operator::{Resources, batch_of, slices_of};
use crate::plan::async_method::async_method;
use crate::store::bytes_of;
use correlate::Correlate;
pub(super) use correlate::{WorkerNumber, choose_strategy};
pub(super) use given::{Ready, given};
pub(super) use recognize::Counts;
use recognize::Recognize;
pub(super) use sort::sorted;
use stage::Staged;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;
type Inputs = [Arc<dyn ExecutionPlan>];

#[derive(Debug)]
pub(super) struct PatternPlanner;

impl QueryPlanner for PatternPlanner {
    async_method! {
        fn create_physical_plan<'a, 'b>(
            plan: &'a LogicalPlan,
            session: &'b dyn Session,
        ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> => plan_query
    }
}

impl PatternPlanner {
    fn plan_query<'a>(
        &'a self,
        plan: &'a LogicalPlan,
        session: &'a dyn Session,
    ) -> BoxFuture<'a, datafusion::common::Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let (is_analyzed, mut plan) = (matches!(plan, LogicalPlan::Analyze(_)), with_timed_joins(plan.clone())?);
            let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
                return Err(Error::internal("a session has no state").into());
            };
            if let Some(placement) = state.config().get_extension::<Placement>() {
                plan = placement.spread(plan, state, is_analyzed).await?;
            }
            Ok(physical_plan(&plan, state, is_analyzed).await?)
        })
    }
}

/// For a plan that has been optimized. If it `is_analyzed`, its patterns count their rows.
pub(super) async fn physical_plan(
    plan: &LogicalPlan,
    state: &SessionState,
    is_analyzed: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(NodePlanner { is_analyzed })]);
    Ok(planner.create_physical_plan(plan, state).await?)
}

/// What the patterns of a plan have counted, in an order that depends only on its shape.
pub(super) fn counts_in(plan: &Arc<dyn ExecutionPlan>) -> Vec<Arc<Mutex<Counts>>> {
    let own = match plan.downcast_ref::<OperatorExec>().map(|exec| &exec.driver) {
        Some(Driver::Match(recognize)) => recognize.counts.clone(),
        _ => None,
    };
    own.into_iter().chain(plan.children().into_iter().flat_map(counts_in)).collect()
}

struct NodePlanner {
    is_analyzed: bool,
}

impl ExtensionPlanner for NodePlanner {
    async_method! {
        fn plan_extension<'a, 'b, 'c, 'd, 'e, 'f, 'g>(
            planner: &'a dyn PhysicalPlanner,
            node: &'b dyn UserDefinedLogicalNode,
            sides: &'c [&'d LogicalPlan],
            inputs: &'e Inputs,
            session: &'f dyn Session,
            context: &'g PhysicalPlanningContext,
        ) -> datafusion::common::Result<Option<Arc<dyn ExecutionPlan>>> => plan_node
    }
}

impl NodePlanner {
    fn plan_node<'a>(
        &'a self,
        planner: &'a dyn PhysicalPlanner,
        node: &'a dyn UserDefinedLogicalNode,
        sides: &'a [&'a LogicalPlan],
        inputs: &'a Inputs,
        session: &'a dyn Session,
        context: &'a PhysicalPlanningContext,
    ) -> BoxFuture<'a, datafusion::common::Result<Option<Arc<dyn ExecutionPlan>>>> {
        Box::pin(async move {
            if let Some(Ready { exec, .. }) = node.as_any().downcast_ref() {
                return Ok(Some(exec.clone()));
            }
            let schema = node.schema().inner().clone();
            let Some(state) = session.as_any().downcast_ref::<SessionState>() else { return Ok(None) };
            if let Some(apply) = node.as_any().downcast_ref() {
                let compile = |expr: &_| planner.create_physical_expr(expr, sides[0].schema(), session, context);
                let arguments = node.expressions().iter().map(compile).collect::<Result<_, _>>()?;
                return Ok(Some(Arc::new(ApplyExec::new(apply, arguments, inputs[0].clone(), state)?) as _));
            }
            let (driver, rising) = match (node.as_any().downcast_ref(), node.as_any().downcast_ref::<StageNode>()) {
                (Some(PatternNode { operation: Operation::Match(recognition), keeps_stamps, .. }), _) => (
                    Driver::Match(Arc::new(Recognize::new(recognition, state, *keeps_stamps, self.is_analyzed)?)),
                    None,
                ),
                (Some(PatternNode { operation: Operation::Correlate(spec), .. }), _) => {
                    let correlate =
                        Correlate::new(spec, [sides[0], sides[1]], planner, state, self.is_analyzed).await?;
                    (Driver::Correlate(Arc::new(correlate)), None)
                }
                (_, Some(node)) => (Driver::Stage(Arc::new(Staged::new(node, state))), node.rising_column()),
                _ => return Ok(None),
            };
            Ok(Some(Arc::new(OperatorExec {
                driver,
                inputs: inputs.to_vec(),
                properties: properties_of(schema, rising),
            })))
        })
    }
}

/// Of a plan that has one partition, in which the column `rising` does.
pub(crate) fn properties_of(schema: SchemaRef, rising: Option<usize>) -> Arc<PlanProperties> {
    let orderings = rising.map(|column| sort::sort_keys(&schema, &[(column, RISING)]));
    let (equivalences, partitioning) =
        (EquivalenceProperties::new_with_orderings(schema, orderings), Partitioning::UnknownPartitioning(1));
    Arc::new(PlanProperties::new(equivalences, partitioning, EmissionType::Both, Boundedness::Bounded))
}

#[derive(Clone, Debug)]
enum Driver {
    Match(Arc<Recognize>),
    Correlate(Arc<Correlate>),
    Stage(Arc<Staged>),
}

#[derive(Debug)]
struct OperatorExec {
    driver: Driver,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.driver {
            Driver::Match(recognize) => write!(f, "{}: {}", self.name(), recognize.describe(&self.inputs[0])),
            Driver::Correlate(correlate) => write!(f, "{}: {}", self.name(), correlate.describe(&self.inputs)),
            Driver::Stage(staged) => write!(f, "{}: {}", self.name(), staged.node.describe()),
        }
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        match &self.driver {
            Driver::Match(_) => "MatchRecognizeExec",
            Driver::Correlate(_) => "CorrelationExec",
            Driver::Stage(staged) => &staged.name,
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    /// A join by time can stand in a plan that is split between threads.
    fn required_input_distribution(&self) -> Vec<Distribution> {
        let is_join = matches!(&self.driver, Driver::Stage(staged) if matches!(*staged.node.kind, Kind::Join(..)));
        vec![
            if is_join { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution };
            self.inputs.len()
        ]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::common::Result<TreeNodeRecursion>,
    ) -> datafusion::common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { driver: self.driver.clone(), inputs, properties: self.properties.clone() }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> datafusion::common::Result<SendableRecordBatchStream> {
        let (resources, schema) = (Resources::new(context.clone()), self.schema());
        let stamped = match &self.driver {
            Driver::Match(recognize) => recognize.run(&self.inputs[0], &context, &resources)?,
            Driver::Correlate(correlate) => correlate.run(&self.inputs, &context, &resources)?,
            Driver::Stage(staged) => staged.run(&self.inputs, &context, &resources)?,
        };
        let guard = resources.interrupt_on_drop();
        let batches = stamped.map_ok(move |batch| {
            let _ = &guard;
            stream::iter(in_slices(&batch, &schema))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten().map_err(Error::into))))
    }
}

/// The columns that `schema` has, in batches of the size that DataFusion's operators expect.
fn in_slices(batch: &RecordBatch, schema: &SchemaRef) -> Vec<Result<RecordBatch>> {
    let slices = slices_of(std::slice::from_ref(batch), 8_192);
    slices.map(|slice| batch_of(schema, slice.columns().iter().cloned(), slice.num_rows())).collect()
}

/// One partition after another, which for a union is branch by branch.
pub(super) fn read_in_order(input: &Arc<dyn ExecutionPlan>, context: &Arc<TaskContext>) -> Batches {
    let (input, context) = (input.clone(), context.clone());
    let partitions = stream::iter(0..input.output_partitioning().partition_count());
    partitions
        .map(move |partition| input.execute(partition, context.clone()))
        .try_flatten()
        .map_err(Error::from)
        .boxed()
}

/// About `most_rows` rows, and whether they are the last.
pub(super) async fn next_round(input: &mut Batches, most_rows: usize) -> Result<(Vec<RecordBatch>, bool)> {
    const ROUND_BYTES: usize = 64 << 20;
    let (mut round, mut rows, mut bytes) = (Vec::new(), 0, 0);
    while rows < most_rows && bytes < ROUND_BYTES {
        let Some(batch) = input.try_next().await? else { return Ok((round, true)) };
        (rows, bytes) = (rows + batch.num_rows(), bytes + bytes_of(&batch));
        round.push(batch);
    }
    Ok((round, false))
}

fn in_rounds(input: Batches, most_rows: Arc<AtomicUsize>) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let rounds = stream::try_unfold(Some((input, most_rows)), |state| async {
        let Some((mut input, most_rows)) = state else { return Ok(None) };
        let (round, is_last) = next_round(&mut input, most_rows.load(Ordering::Relaxed)).await?;
        Ok(Some((round, (!is_last).then_some((input, most_rows)))))
    });
    rounds.boxed()
}

/// Feeds `operator` rounds of about `round_rows` rows, off the runtime's threads. `step` is told which round is the last.
fn drive<T: Send + 'static>(
    input: Batches,
    round_rows: fn(&T) -> usize,
    operator: T,
    step: impl Fn(&mut T, Vec<RecordBatch>, bool) -> Result<Vec<RecordBatch>> + Clone + Send + 'static,
) -> Batches {
    let rounds = stream::try_unfold(Some((input, operator, step)), move |state| async move {
        let Some((mut input, mut operator, step)) = state else { return Ok::<_, Error>(None) };
        let most_rows = round_rows(&operator);
        let (round, is_last) = next_round(&mut input, most_rows).await?;
        let (output, operator, step) =
            tokio::task::spawn_blocking(move || (step(&mut operator, round, is_last), operator, step)).await?;
        Ok(Some((stream::iter(output?.into_iter().map(Ok)), (!is_last).then_some((input, operator, step)))))
    });
    rounds.try_flatten().boxed()
}
