//! What a worker does with its parts of a [`super::Job`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;

use super::job::{Layout, Reading, Report, Work};
use super::merge::merged;
use super::outline::Outline;
use super::vocabulary;
use crate::error::{Code, Error, Result};
use crate::expr::portable::Vocabulary;
use crate::ingest::Surveys;
use crate::operator::{OrderCheck, batch_of};
use crate::plan::base_state;
use crate::plan::exec::{Batches, WorkerNumber, counts_in, given, physical_plan, read_in_order, sorted};

#[derive(Clone)]
pub(crate) struct TaskExecutor {
    state: Arc<SessionState>,
    vocabulary: Vocabulary,
}

/// What is done to each slice.
struct Treatment {
    state: Arc<SessionState>,
    columns: Option<Vec<usize>>,
    filters: Vec<Expr>,
    steps: Outline,
    layout: Layout,
}

impl TaskExecutor {
    pub fn new(threads: usize, memory_limit: usize) -> Result<Self> {
        let mut state = base_state(threads, memory_limit, 0, &[])?;
        state.config_mut().options_mut().execution.target_partitions = 1;
        Ok(Self { vocabulary: vocabulary(&state, &state)?, state: Arc::new(state) })
    }

    /// The rows of a reader's slices, in order and numbered.
    pub async fn read(self, reading: Arc<[u8]>) -> Result<Batches> {
        let (waiter, state) = (Arc::new(()), self.state.clone());
        let awaited = Arc::downgrade(&waiter);
        let opening = spawn_blocking(move || {
            let Reading { share, columns, filters, steps, layout } = self.vocabulary.decode(&reading)?;
            let surveys = state.config().get_extension::<Surveys>().unwrap_or_default();
            let slices = share.open(&surveys, &|| awaited.upgrade().map(drop).ok_or_else(Error::cancelled))?;
            Ok::<_, Error>((slices, Arc::new(Treatment { state, columns, filters, steps, layout })))
        });
        let (slices, treatment) = opening.await??;
        let beginnings =
            Vec::from_iter(slices.into_iter().map(|(number, table)| treatment.clone().begin(table, number)));
        // The order of the next slice is checked while one is read.
        Ok(stream::iter(beginnings).buffered(2).try_flatten().boxed())
    }

    /// The results for the keys of the `worker`th. `inputs` has, for each input, what each reader sends it.
    pub async fn work(self, work: Arc<[u8]>, worker: usize, inputs: Vec<Vec<Batches>>) -> Result<Batches> {
        let (work, mut state) = (self.vocabulary.decode::<Work>(&work)?, SessionState::clone(&self.state));
        state.config_mut().set_extension(Arc::new(WorkerNumber(worker)));
        let (rows_in, rows_out) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let leaves = work.inputs.iter().zip(inputs).map(|(layout, readers)| {
            given(layout.schema.clone(), counted(in_order(layout, readers)?, &rows_in), &layout.order)
        });
        let plan = work.operators.plan(&mut leaves.collect::<Result<Vec<_>>>()?.into_iter())?;
        let (schema, plan) =
            (work.result_schema(plan.schema().as_arrow()), physical_plan(&plan, &state, work.is_analyzed).await?);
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

impl Treatment {
    async fn begin(self: Arc<Self>, table: Arc<dyn TableProvider>, mut number: i64) -> Result<Batches> {
        let scan = table.scan(&*self.state, self.columns.as_ref(), &self.filters, None).await?;
        let plan = self.steps.plan(&mut [scan].into_iter())?;
        let rows = sorted(&physical_plan(&plan, &self.state, false).await?, &self.layout.order, &self.state.task_ctx());
        let numbered = rows.map(move |batch| {
            let (batch, first) = (batch?, number);
            number += batch.num_rows() as i64;
            let columns =
                batch.columns().iter().cloned().chain([Arc::new(Int64Array::from_iter_values(first..number)) as _]);
            batch_of(&self.layout.schema, columns, batch.num_rows())
        });
        Ok(numbered.boxed())
    }
}

/// It is checked, since slices rest on the statistics of files, and on each reader's rows coming as they were sent.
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
