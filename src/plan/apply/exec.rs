//! The physical plan of an [`Apply`].

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat, concat_batches, take, take_arrays};
use arrow::row::{RowConverter, SortField};
use datafusion::common::DataFusionError;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, apply_expression_roots};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::members::Members;
use super::node::{Apply, Kind};
use super::results::Results;
use crate::error::{Code, Error, Result};
use crate::kernels::cancellation;
use crate::operator::{Evaluator, batch_of, guarded, slices_of};
use crate::plan::exec::{Batches, ExprVisitor, Plan, into_output, read_up_to};
use crate::plan::sort_keys::with_sort_keys;

const BATCH_ROWS: usize = 8_192;
const ROUND_BYTES: usize = 64 << 20;

type Compiled = Result<Arc<dyn PhysicalExpr>, DataFusionError>;

/// Runs a subquery for the rows of its input, a round of them at a time, and keeps their order.
#[derive(Debug)]
pub(in crate::plan) struct ApplyExec {
    input: Plan,
    runner: Arc<Runner>,
    properties: Arc<PlanProperties>,
}

/// Evaluates the subquery. All partitions of an [`ApplyExec`] share one.
#[derive(Debug)]
pub(in crate::plan) struct Runner {
    apply: Apply,
    arguments: Vec<Arc<dyn PhysicalExpr>>,
    state: SessionState,
    /// A subquery that reads no outer value runs once.
    constant: OnceCell<Arc<Answers>>,
}

/// The results of the subquery for one round, with their index if the node is a comparison.
#[derive(Debug)]
struct Answers {
    results: Results,
    members: Option<Members>,
}

impl ApplyExec {
    pub fn over(input: Plan, runner: Arc<Runner>) -> Plan {
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let equivalences = EquivalenceProperties::new(runner.apply.schema.inner().clone());
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Arc::new(Self { input, runner, properties: Arc::new(properties) })
    }
}

impl Apply {
    /// Returns a function that computes the added column for a continuous query, which calls it from a thread that may
    /// block. `subquery` reads one version of the tables.
    pub fn evaluator(&self, subquery: LogicalPlan, state: &SessionState, runtime: Handle) -> Result<Evaluator> {
        let (width, apply) = (self.input.schema().fields().len(), self.with_subquery(with_sort_keys(subquery)?));
        let runner = Runner::new(&apply, |it| state.create_physical_expr(it.clone(), self.input.schema()), state)?;
        Ok(Box::new(move |rows| {
            let rows = rows.project(&Vec::from_iter(0..width))?;
            let running = async { runner.clone().round(vec![rows]).await?.try_collect().await };
            let batches: Vec<_> = runtime.block_on(cancellation::scope(cancellation::current(), running))?;
            Ok(concat(&Vec::from_iter(batches.iter().map(|batch| batch.column(width).as_ref())))?)
        }))
    }
}

impl Runner {
    /// `compile` compiles an expression on the columns of the input.
    pub fn new(apply: &Apply, compile: impl Fn(&Expr) -> Compiled, state: &SessionState) -> Result<Arc<Self>> {
        let mut state = state.clone();
        if !apply.outer.is_empty() {
            // One partition keeps the order of each outer row's results, and is the quickest to plan.
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let arguments = apply.arguments.iter().map(|it| guarded(compile(it)?)).try_collect()?;
        Ok(Arc::new(Self { apply: apply.clone(), arguments, state, constant: OnceCell::new() }))
    }

    async fn answers(&self, outer: &[ArrayRef], count: usize) -> Result<Arc<Answers>> {
        let results = Results::of(&self.apply, outer, count, &self.state).await?;
        let members = if let Kind::Any(op) = self.apply.kind { Some(Members::new(op, &results)?) } else { None };
        Ok(Arc::new(Answers { results, members }))
    }

    async fn round(self: Arc<Self>, batches: Vec<RecordBatch>) -> Result<Batches> {
        let Some(first) = batches.iter().find(|batch| batch.num_rows() > 0) else { return Ok(stream::empty().boxed()) };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        let arguments = self.arguments.iter().map(|argument| argument.evaluate(&rows)?.into_array(rows.num_rows()));
        let mut outer: Vec<_> = arguments.try_collect()?;
        let operands = outer.split_off(self.apply.outer.len());
        let (answers, ids) = if outer.is_empty() {
            (self.constant.get_or_try_init(|| self.answers(&[], 1)).await?.clone(), vec![0; rows.num_rows()].into())
        } else {
            let (ids, firsts) = number_distinct(&outer)?;
            (self.answers(&take_arrays(&outer, &firsts, None)?, firsts.len()).await?, ids)
        };
        let (results, own_rows) = (&answers.results, || ids.values().iter().map(|&id| answers.results.rows_of(id)));
        let added: ArrayRef = match (self.apply.kind, &answers.members) {
            (Kind::Lateral { .. }, _) => return Ok(self.pairs(rows, ids, answers)),
            (_, Some(members)) => Arc::new(members.test(&operands, &ids, results)?),
            (Kind::Scalar, _) if own_rows().any(|rows| rows.len() > 1) => {
                let message = "more than one row returned by a subquery used as an expression";
                return Err(Code::CardinalityViolation.error(message));
            }
            (Kind::Scalar, _) => {
                take(&results.columns[0], &UInt32Array::from_iter(own_rows().map(|rows| rows.first().copied())), None)?
            }
            _ => Arc::new(BooleanArray::from_iter(own_rows().map(|rows| Some(!rows.is_empty())))),
        };
        let all = self.output(rows.columns().iter().cloned().chain([added]), rows.num_rows())?;
        Ok(stream::iter(slices_of(&[all], BATCH_ROWS).collect_vec()).map(Ok).boxed())
    }

    /// Returns each row with each of its results, a batch at a time.
    fn pairs(self: Arc<Self>, rows: RecordBatch, ids: UInt32Array, answers: Arc<Answers>) -> Batches {
        let keeps_unpaired = self.apply.kind == Kind::Lateral { keeps_unpaired: true };
        let (mut row, mut nth) = (0, 0);
        let batches = std::iter::from_fn(move || {
            let (mut lefts, mut rights) = (Vec::new(), Vec::new());
            while row < ids.len() && lefts.len() < BATCH_ROWS {
                let partner = answers.results.rows_of(ids.value(row)).get(nth).copied();
                if partner.is_some() || nth == 0 && keeps_unpaired {
                    lefts.push(row as u32);
                    rights.push(partner);
                }
                (row, nth) = if partner.is_some() { (row, nth + 1) } else { (row + 1, 0) };
            }
            let (lefts, rights) = (UInt32Array::from(lefts), UInt32Array::from(rights));
            (!lefts.is_empty()).then(|| {
                let own = take_arrays(rows.columns(), &lefts, None)?.into_iter();
                self.output(own.chain(take_arrays(&answers.results.columns, &rights, None)?), lefts.len())
            })
        });
        stream::iter(batches).boxed()
    }

    fn output(&self, columns: impl Iterator<Item = ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let schema = self.apply.schema.inner();
        let columns = columns.zip(schema.fields()).map(|(column, field)| cast(&column, field.data_type()));
        batch_of(schema, columns.collect::<Result<Vec<_>, _>>()?, rows)
    }
}

/// Gives equal rows one number. Also returns the first row of each number.
fn number_distinct(columns: &[ArrayRef]) -> Result<(UInt32Array, UInt32Array)> {
    let format = RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let (rows, mut known, mut firsts) = (format.convert_columns(columns)?, HashMap::new(), Vec::new());
    let ids = (0..).zip(&rows).map(|(index, row)| {
        *known.entry(row).or_insert_with(|| {
            firsts.push(index);
            firsts.len() as u32 - 1
        })
    });
    Ok((UInt32Array::from_iter_values(ids.collect_vec()), firsts.into()))
}

impl DisplayAs for ApplyExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Apply { kind, subquery, .. } = &self.runner.apply;
        let steps = subquery.display_indent().to_string();
        write!(f, "ApplyExec: {kind:?} of ({})", steps.lines().map(str::trim).join(" <- "))
    }
}

impl ExecutionPlan for ApplyExec {
    fn name(&self) -> &str {
        "ApplyExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(&self, visit: ExprVisitor<'_>) -> Result<TreeNodeRecursion, DataFusionError> {
        apply_expression_roots(&self.runner.arguments, visit)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan, DataFusionError> {
        Ok(Self::over(inputs.remove(0), self.runner.clone()))
    }

    fn execute(&self, index: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream, DataFusionError> {
        // `flatten` drops the input as soon as it ends, so that its memory is free during the last round.
        let input = stream::iter([self.input.execute(index, context)?]).flatten().map_err(Error::from).boxed();
        // Rounds grow: a `LIMIT` above may want only the first, and each one reads the subquery's tables again.
        let (runner, growth) = (self.runner.clone(), if self.runner.apply.outer.is_empty() { 1 } else { 8 });
        let rounds = stream::try_unfold((input, BATCH_ROWS), move |(mut input, max_rows)| async move {
            let round = read_up_to(&mut input, max_rows, ROUND_BYTES).await?;
            Ok::<_, Error>((!round.is_empty()).then(|| (round, (input, (max_rows * growth).min(1 << 22)))))
        });
        let batches = rounds.and_then(move |round| runner.clone().round(round)).try_flatten();
        Ok(into_output(self.schema(), batches.boxed()))
    }
}
