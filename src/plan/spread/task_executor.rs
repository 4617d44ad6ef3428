//! What a worker does with its parts of a [`super::Job`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::job::{Layout, Reading, Report, Work};
use super::merge::merged;
use super::vocabulary;
use crate::error::{Code, Error, Result};
use crate::expr::portable::Vocabulary;
use crate::ingest::Surveys;
use crate::kernels::cancellation;
use crate::operator::{OrderCheck, batch_of};
use crate::plan::base_state;
use crate::plan::exec::{Batches, WorkerNumber, counts_in, given, numbered, physical_plan, read_in_order, sorted};
use crate::plan::source::Share;

/// Runs the tasks that a worker is sent. All of them share its memory pool.
#[derive(Clone)]
pub(crate) struct TaskExecutor {
    state: Arc<SessionState>,
    vocabulary: Vocabulary,
}

impl TaskExecutor {
    pub fn new(threads: usize, memory_limit: usize) -> Result<Self> {
        let mut state = base_state(threads, memory_limit, 0, &[])?;
        state.config_mut().options_mut().execution.target_partitions = 1;
        Ok(Self { vocabulary: vocabulary(&state, &state)?, state: Arc::new(state) })
    }

    /// Returns the rows of a reader's slices, in order and numbered.
    pub async fn read(self, message: Arc<[u8]>) -> Result<Batches> {
        // Opening the slices stops if this future is dropped, and the guard with it.
        let (token, executor) = (CancellationToken::new(), self.clone());
        let _guard = token.clone().drop_guard();
        let opening = spawn_blocking(move || {
            let (share, reading): (Share, Reading) = executor.vocabulary.decode(&message)?;
            let surveys = executor.state.config().get_extension::<Surveys>().unwrap_or_default();
            let slices = cancellation::sync_scope(&token, || share.open(&surveys))?;
            Ok::<_, Error>((slices, Arc::new(reading)))
        });
        let (slices, reading) = opening.await??;
        let starts = slices.into_iter().map(|(number, table)| self.clone().read_slice(reading.clone(), table, number));
        // The order of the next slice is checked while one is read.
        Ok(stream::iter(Vec::from_iter(starts)).buffered(2).try_flatten().boxed())
    }

    async fn read_slice(self, reading: Arc<Reading>, table: impl TableProvider, first_number: i64) -> Result<Batches> {
        let scan = table.scan(&*self.state, reading.columns.as_ref(), &reading.filters, None).await?;
        let plan = physical_plan(&reading.steps.plan(&mut [scan].into_iter())?, &self.state, false).await?;
        let rows = sorted(&plan, &reading.layout.order, &self.state.task_ctx());
        Ok(numbered(rows, reading.layout.schema.clone(), first_number))
    }

    /// Returns the results for the keys of the `worker`th. `inputs` has, for each input, what each reader sends it.
    pub async fn work(self, work: Arc<[u8]>, worker: usize, inputs: Vec<Vec<Batches>>) -> Result<Batches> {
        let (work, mut state) = (self.vocabulary.decode::<Work>(&work)?, SessionState::clone(&self.state));
        state.config_mut().set_extension(Arc::new(WorkerNumber(worker)));
        let (rows_in, rows_out) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let leaves = work.inputs.iter().zip(inputs).map(|(layout, readers)| {
            given(layout.schema.clone(), counted(in_order(layout, readers)?, &rows_in), &layout.order)
        });
        let plan = work.operators.plan(&mut leaves.collect::<Result<Vec<_>>>()?.into_iter())?;
        let schema = work.result_schema(plan.schema().as_arrow());
        let plan = physical_plan(&plan, &state, work.is_analyzed).await?;
        let (own_schema, rows) = (schema.clone(), counted(read_in_order(&plan, &state.task_ctx()), &rows_out));
        let results = rows.map(move |batch| {
            let (batch, none) = (batch?, &own_schema.fields()[work.columns.len()]);
            let columns = work.columns.iter().map(|&column| batch.column(column).clone());
            batch_of(&own_schema, columns.chain([new_null_array(none.data_type(), batch.num_rows())]), batch.num_rows())
        });
        let report = stream::once(async move {
            let [rows_in, rows_out] = [rows_in, rows_out].map(|count| count.load(Ordering::Relaxed));
            let patterns = counts_in(&plan).iter().map(|counts| counts.lock().clone()).collect();
            last_row(&schema, &Report { rows_in, rows_out, patterns })
        });
        Ok(results.chain(report).boxed())
    }
}

/// Merges the rows of the readers. Their order is checked, since slices rest on the statistics of files, and on each
/// reader's rows coming as they were sent.
fn in_order(layout: &Layout, readers: Vec<Batches>) -> Result<Batches> {
    let (number, mut last) = (layout.schema.fields().len() - 1, -1);
    let (mut check, has_order) = (OrderCheck::new(&layout.schema, &layout.order)?, !layout.order.is_empty());
    let checked = merged(readers, None, number).map(move |batch| {
        let batch = batch?;
        let (numbers, count) = (batch.column(number).as_primitive::<Int64Type>().values(), batch.num_rows());
        if std::mem::replace(&mut last, numbers[count - 1]) >= numbers[0] || !numbers.is_sorted() {
            return Err(Error::internal("rows have come out of order"));
        }
        match !has_order || check.continues(&batch)? {
            true => Ok(batch),
            false => Err(Code::BadData
                .error("the statistics in a Parquet file do not fit its rows")
                .with_hint("Write it anew, or query it without workers.")),
        }
    });
    Ok(checked.boxed())
}

fn counted(rows: Batches, count: &Arc<AtomicUsize>) -> Batches {
    let count = count.clone();
    rows.inspect_ok(move |batch| _ = count.fetch_add(batch.num_rows(), Ordering::Relaxed)).boxed()
}

fn last_row(schema: &SchemaRef, report: &Report) -> Result<RecordBatch> {
    let report: ArrayRef = Arc::new(StringArray::from(vec![serde_json::to_string(report).map_err(Error::internal)?]));
    let nulls = schema.fields()[..schema.fields().len() - 1].iter().map(|field| new_null_array(field.data_type(), 1));
    batch_of(schema, nulls.chain([report]), 1)
}
