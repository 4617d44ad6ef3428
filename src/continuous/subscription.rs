//! Follows a stream, or a query of its own, for one client.
//!
//! Nothing is queued for a subscriber. It reads the store at its own pace, so a slow one delays nobody.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::feed::StepSize;
use super::pipeline::Pipeline;
use super::stream_reader::{Place, StreamReader};
use crate::error::{Code, Error, Result};
use crate::kernels::budget::Budget;
use crate::operator::{InterruptGuard, OnError, batch_of};
use crate::plan::{ContinuousPlan, ReadAhead};
use crate::store::{Catalog, Failure, Status, Store, Stream, Target};

pub(crate) enum Ready {
    Rows(RecordBatch),
    /// Until [`Subscription::changed`].
    Nothing,
    Ended,
}

pub(crate) struct Subscription {
    /// `_position`, and then the columns.
    pub schema: SchemaRef,
    /// It is away while it reads.
    source: Option<Source>,
    catalogs: watch::Receiver<Arc<Catalog>>,
    /// What `LIMIT` still allows.
    rows_left: i64,
    _interrupt: Option<InterruptGuard>,
}

enum Source {
    Stream(StreamReader),
    Query { pipeline: Box<Pipeline>, next: i64 },
}

/// Those that make one may block, while retention is at work.
impl Subscription {
    pub fn schema_of(stream: &Stream) -> SchemaRef {
        let stored = stream.stored_schema();
        let fields = stored.fields().last().into_iter().chain(&stored.fields()[..stream.width()]);
        Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
    }

    pub fn to_stream(
        store: &Store,
        read_ahead: Arc<ReadAhead>,
        target: Target,
        place: Place,
        limit: i64,
    ) -> Result<Self> {
        let reader = StreamReader::new(store, read_ahead, target, place)?;
        let schema = Self::schema_of(store.catalog().stream(&reader.target)?);
        let source = Some(Source::Stream(reader));
        Ok(Self { schema, source, catalogs: store.watch(), rows_left: limit, _interrupt: None })
    }

    /// `results` and `plan` are what [`super::define`] gives.
    pub fn to_query(store: &Store, mut results: Stream, plan: ContinuousPlan, limit: i64) -> Result<Self> {
        store.catalog().settle_start(&mut results, None)?;
        let (schema, interrupt) = (Self::schema_of(&results), plan.resources.interrupt_on_drop());
        let source = Some(Source::Query { pipeline: Box::new(Pipeline::new(store, plan, &results, None)?), next: 1 });
        Ok(Self { schema, source, catalogs: store.watch(), rows_left: limit, _interrupt: Some(interrupt) })
    }

    /// The next rows, without waiting for any to be written.
    pub async fn ready(&mut self) -> Result<Ready> {
        if self.rows_left == 0 {
            return Ok(Ready::Ended);
        }
        let (catalog, schema) = (self.catalogs.borrow_and_update().clone(), self.schema.clone());
        let (ready, source) = match self.source.take().ok_or_else(Error::cancelled)? {
            Source::Stream(mut reader) => (read_stream(&mut reader, &catalog, &schema).await, Source::Stream(reader)),
            Source::Query { mut pipeline, mut next } => {
                let takes_time = pipeline.has_work(&catalog).unwrap_or(false);
                let read =
                    move || (read_query(&mut pipeline, &mut next, &catalog, &schema), Source::Query { pipeline, next });
                if takes_time { spawn_blocking(read).await? } else { read() }
            }
        };
        self.source = Some(source);
        let Ok(Ready::Rows(rows)) = ready else { return ready };
        let count = self.rows_left.min(rows.num_rows() as i64);
        self.rows_left -= count;
        Ok(Ready::Rows(rows.slice(0, count as usize)))
    }

    /// Waits until there may be more.
    pub async fn changed(&mut self) -> Result<()> {
        self.catalogs.changed().await.map_err(|_| Code::Shutdown.error("the database has been closed"))
    }
}

async fn read_stream(reader: &mut StreamReader, catalog: &Catalog, schema: &Schema) -> Result<Ready> {
    let stream = catalog.stream(&reader.target)?;
    let Some(rows) = reader.read(stream, schema).await? else { return at_end_of(&reader.target, stream) };
    Ok(Ready::Rows(rows))
}

/// `next` is the position of the next result.
///
/// The client may take any time over the results. So that many slow ones fit in memory, a step takes a small share of
/// what is free, keeps nothing that it has read ahead, and gives its results in small pieces.
fn read_query(pipeline: &mut Pipeline, next: &mut i64, catalog: &Catalog, schema: &SchemaRef) -> Result<Ready> {
    if !pipeline.is_in_step() {
        // Even with no new rows, the catalog must hear that it can forget the changes to tables.
        pipeline.tables.advance(catalog, &pipeline.progress())?;
    }
    while pipeline.has_work(catalog)? {
        let bytes = (pipeline.resources.free_memory() / 256).clamp(64 << 10, 16 << 20);
        if !pipeline.is_in_step() {
            pipeline.begin_step(catalog, &pipeline.goal(catalog)?, StepSize { rows: bytes / 64, bytes })?;
        }
        if let Some(rows) = pipeline.poll(catalog, Budget::UNLIMITED.with_bytes(bytes / 4), OnError::Fail)? {
            pipeline.rest();
            let positions: ArrayRef = Arc::new(Int64Array::from_iter_values((*next..).take(rows.num_rows())));
            *next += rows.num_rows() as i64;
            return batch_of(schema, [positions].into_iter().chain(rows.columns().iter().cloned()), rows.num_rows())
                .map(Ready::Rows);
        }
    }
    pipeline.rest();
    pipeline.sources().try_for_each(|source| at_end_of(source, catalog.stream(source)?).map(drop))?;
    Ok(if pipeline.progress().iter().all(|input| input.finished) { Ready::Ended } else { Ready::Nothing })
}

/// What there is to say of a source that has no more rows for now.
fn at_end_of(target: &Target, stream: &Stream) -> Result<Ready> {
    match stream.status() {
        Status::Failed(Failure { message, code }) => Err(code
            .unwrap_or(Code::WrongState)
            .error(format!("continuous query \"{}\" has failed: {message}", target.name))),
        _ if stream.closed => Ok(Ready::Ended),
        _ => Ok(Ready::Nothing),
    }
}
