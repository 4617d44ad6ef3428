//! All that the workers are told about one operator, and what is made of their results.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::NUMBER;
use super::cut::{Cut, Input};
use super::merge::merged;
use super::outline::{Outline, Step, number_field};
use crate::error::{Code, Error, Result};
use crate::expr::portable::{self, Vocabulary};
use crate::operator::{Counts, Kind, STAMP_NAMES};
use crate::plan::exec::{Batches, Plan, choose, counts_in, given, narrowed, physical_plan};
use crate::plan::lineage::{origin, source_of};
use crate::plan::node::OperatorNode;
use crate::plan::sides::Sides;
use crate::plan::source::{Slicing, shares_of};

/// The engine that runs jobs on other machines.
pub(crate) trait Workers: Send + Sync {
    /// The address of each worker. There is at least one.
    fn addresses(&self) -> &[String];
    /// Returns the node that starts `job`, and whose rows are what [`Job::gather`] makes of the workers' results.
    /// Dropping those stops the workers.
    fn exec(self: Arc<Self>, job: Job) -> Plan;
}

/// What the readers of one input do to each slice. A reader is sent this together with its share of the slices.
#[derive(Serialize, Deserialize)]
pub(super) struct Reading {
    /// The projection and the filters of the scan.
    pub columns: Option<Vec<usize>>,
    #[serde(with = "portable")]
    pub filters: Vec<Expr>,
    pub steps: Outline,
    pub layout: Layout,
}

/// The rows that readers send.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Layout {
    /// The last column has their numbers.
    #[serde(with = "portable")]
    pub schema: SchemaRef,
    #[serde(with = "portable")]
    pub order: Vec<(usize, SortOptions)>,
}

/// What every worker does with the rows of its keys.
#[derive(Serialize, Deserialize)]
pub(super) struct Work {
    pub operators: Outline,
    pub inputs: Vec<Layout>,
    /// The columns of the results that are sent back. The last has the numbers of their first rows.
    pub columns: Vec<usize>,
    pub is_analyzed: bool,
}

/// What a worker has counted. It comes in a last row, in a column of its own.
/// Results that end without it are not whole.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub rows_in: usize,
    pub rows_out: usize,
    pub patterns: Vec<Counts>,
}

/// One input of the operator.
pub(crate) struct Feed {
    pub schema: SchemaRef,
    /// Rows that are equal in these columns must go to one worker.
    pub keys: Vec<usize>,
    /// For each reader, the message for [`super::TaskExecutor::read`].
    pub readings: Vec<Vec<u8>>,
}

/// An operator that has been prepared to run on workers.
pub(crate) struct Job {
    /// The address of each worker.
    pub workers: Vec<String>,
    pub feeds: Vec<Feed>,
    /// The message for [`super::TaskExecutor::work`].
    pub work: Vec<u8>,
    /// The schema of what each worker sends back.
    pub results: SchemaRef,
    /// Holding the plan also keeps the files of its streams from being deleted.
    pub(super) cut: Cut,
    /// A plan like the workers', for `EXPLAIN`. It is never run, but gets the sum of their counts.
    pub likeness: Plan,
    /// The report of each worker, once it is done.
    reports: Mutex<Vec<Option<Report>>>,
}

fn nullable(fields: impl Iterator<Item = Field>) -> SchemaRef {
    Arc::new(Schema::new(fields.map(|field| field.with_nullable(true)).collect_vec()))
}

fn not_portable() -> Error {
    Code::Unsupported.error("it has an expression that cannot be sent to a worker")
}

impl Job {
    /// An error says why the operator cannot be spread after all.
    pub(super) async fn new(
        cut: Cut,
        workers: &[String],
        state: &SessionState,
        vocabulary: Vocabulary,
        is_analyzed: bool,
    ) -> Result<Self> {
        let mut operators = Outline::of_operators(&cut.root)?;
        if let (Step::Operator(kind, _, own), Some(pattern)) =
            (&mut operators.step, OperatorNode::of_pattern(&cut.root))
        {
            *own = pattern.with_stamps()?.schema().clone();
            if let (Kind::Correlate(spec), [left, right]) = (&mut **kind, &pattern.inputs[..]) {
                spec.choice = Some(choose(spec, &Sides::new(spec, [left, right], state)?, state).await?);
            }
        }
        operators.carry_numbers()?;
        let inputs = cut.inputs.iter().map(Layout::of).collect_vec();
        let leaves = inputs.iter().map(|layout| given(layout.schema.clone(), stream::empty().boxed(), &layout.order));
        let plan = operators.plan(&mut leaves.collect::<Result<Vec<_>>>()?.into_iter())?;
        let (all, width) = (plan.schema().fields(), cut.root.schema().fields().len());
        let number =
            all.find(NUMBER).or_else(|| all.iter().enumerate().rfind(|(_, field)| field.name() == STAMP_NAMES[0]));
        let (number, _) = number.ok_or_else(|| Error::internal("results have no numbers"))?;
        let shown = all.iter().positions(|field| field.name() != NUMBER).take(width);
        let work = Work { operators, inputs, columns: shown.chain([number]).collect(), is_analyzed };

        let mut feeds = Vec::new();
        for (input, layout) in cut.inputs.iter().zip(&work.inputs) {
            feeds.push(Feed::new(input, layout.clone(), workers.len(), vocabulary.clone()).await?);
        }
        Ok(Self {
            workers: workers.into(),
            feeds,
            results: work.result_schema(plan.schema().as_arrow()),
            work: vocabulary.encode(&work).ok_or_else(not_portable)?,
            likeness: physical_plan(&plan, state, is_analyzed).await?,
            reports: vec![None; workers.len()].into(),
            cut,
        })
    }

    pub(super) fn describe(&self) -> String {
        let keys = self.cut.inputs[0].keys.iter().map(|&key| self.feeds[0].schema.field(key).name()).join(", ");
        let readers = self.feeds.iter().map(|feed| feed.readings.len()).join(" and ");
        format!("by [{keys}] over {} workers, with its input read by {readers}", self.workers.len())
    }

    /// Lists the workers for `EXPLAIN`, each with its counts once it is done.
    pub fn describe_workers(&self) -> String {
        let reports = self.reports.lock();
        let mut workers = self.workers.iter().zip(&*reports).map(|(address, report)| match report {
            Some(report) => format!("{address} rows_in={} rows_out={}", report.rows_in, report.rows_out),
            None => address.clone(),
        });
        workers.join(", ")
    }

    /// The column of the results that never falls, if there is one.
    pub fn rising_column(&self) -> Option<usize> {
        OperatorNode::of(&self.cut.root).and_then(OperatorNode::rising_column)
    }

    pub fn schema(&self) -> SchemaRef {
        self.cut.root.schema().inner().clone()
    }

    /// Merges the results of the workers, which are given in the order of their addresses.
    pub fn gather(self: &Arc<Self>, results: Vec<Batches>) -> Batches {
        let whole = results.into_iter().enumerate().map(|(worker, rows)| self.clone().up_to_report(worker, rows));
        narrowed(merged(whole.collect(), self.cut.closing_column, self.schema().fields().len()), self.schema())
    }

    /// Returns the results of one worker, and records the report that ends them.
    fn up_to_report(self: Arc<Self>, worker: usize, rows: Batches) -> Batches {
        let next = stream::try_unfold((self, rows), move |(job, mut rows)| async move {
            let address = &job.workers[worker];
            let cut_short = || Code::Unavailable.error(format!("worker {address}: its results end early"));
            let batch: RecordBatch = rows.try_next().await?.ok_or_else(cut_short)?;
            let reports = batch.column(batch.num_columns() - 1).as_string::<i32>();
            if reports.null_count() == reports.len() {
                return Ok(Some((batch, (job, rows))));
            }
            let report: Report = serde_json::from_str(reports.value(0)).map_err(Error::internal)?;
            counts_in(&job.likeness).iter().zip(&report.patterns).for_each(|(sum, own)| sum.lock().add(own));
            job.reports.lock()[worker] = Some(report);
            Ok(None)
        });
        next.boxed()
    }
}

impl Work {
    /// Returns the schema of what a worker sends back, if the operators make the columns `all`.
    pub fn result_schema(&self, all: &Schema) -> SchemaRef {
        let report = Field::new("__reprise_report", DataType::Utf8, true);
        nullable(self.columns.iter().map(|&column| all.field(column).clone()).chain([report]))
    }
}

impl Layout {
    fn of(input: &Input) -> Self {
        let fields = input.plan.schema().fields().iter().map(|field| Field::clone(field));
        Self { schema: nullable(fields.chain([number_field()])), order: input.order.clone() }
    }
}

fn slicing(input: &Input) -> Slicing {
    let Some((first, options)) = input.order.first() else { return Slicing::Unordered };
    match origin(&input.plan, *first).1 {
        Some(column) if !options.descending => Slicing::By { column, has_more_keys: input.order.len() > 1 },
        _ => Slicing::Otherwise,
    }
}

impl Feed {
    /// Divides the source of `input` among at most `workers` readers, and encodes the message for each.
    async fn new(input: &Input, layout: Layout, workers: usize, vocabulary: Vocabulary) -> Result<Self> {
        let (source, slicing, schema) = (source_of(&input.plan).clone(), slicing(input), layout.schema.clone());
        let LogicalPlan::TableScan(scan) = &source else { return Err(Error::internal("a source is not scanned")) };
        let steps = Outline::of_steps(&input.plan)?;
        let reading = Reading { columns: scan.projection.clone(), filters: scan.filters.clone(), steps, layout };
        let encode = move |share| vocabulary.encode(&(share, &reading)).ok_or_else(not_portable);
        let dividing =
            spawn_blocking(move || shares_of(&source, slicing, workers)?.into_iter().map(encode).try_collect());
        Ok(Self { schema, keys: input.keys.clone(), readings: dividing.await?? })
    }
}
