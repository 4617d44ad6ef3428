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
use crate::error::{Code, Error, Result};
use crate::kernels::budget::Budget;
use crate::operator::{InterruptGuard, OnError, batch_of};
use crate::plan::ContinuousPlan;
use crate::store::{Catalog, Failure, Lease, Selection, Status, Store, Stream, Target, bytes_of};

/// How many rows are read at once: few at first, and then as many as make about `WINDOW_BYTES`.
const FIRST_WINDOW: i64 = 1_024;
const MAX_WINDOW: usize = 131_072;
const WINDOW_BYTES: usize = 4 << 20;
/// These are read on the spot, if they are in memory.
const FEW_ROWS: i64 = 64;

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

/// Each has the position of its next row.
enum Source {
    Stream { target: Target, lease: Lease, next: i64, window: i64 },
    Query { pipeline: Box<Pipeline>, next: i64 },
}

/// Where a subscription to a stream starts.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Start,
    After(i64),
    End,
}

/// Those that make one may block, while retention is at work.
impl Subscription {
    pub fn schema_of(stream: &Stream) -> SchemaRef {
        let stored = stream.stored_schema();
        let fields = stored.fields().last().into_iter().chain(&stored.fields()[..stream.width()]);
        Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
    }

    pub fn to_stream(store: &Store, target: Target, place: Place, limit: i64) -> Result<Self> {
        let (lease, name) = (store.lease(target.id, Selection::all(Vec::new())), &target.name);
        let catalog = store.catalog();
        let stream = catalog.stream(&target)?.clone();
        let is_lost = |position| {
            stream.lost_positions.iter().any(|lost| lost.contains(&position))
                || catalog.is_backup && position > stream.last_position
        };
        let (expired, last) = (stream.expired_position(), stream.last_position);
        let next = match place {
            Place::Start => stream.lowest_position(),
            Place::End => last + 1,
            Place::After(position) if is_lost(position) => {
                let kept = stream
                    .lost_positions
                    .iter()
                    .rfind(|lost| lost.start <= position)
                    .map_or(last, |lost| lost.start - 1);
                let message =
                    format!("position {position} of \"{name}\" was lost when the database was restored from a backup");
                return Err(Code::InvalidParameter.error(message).with_hint(format!(
                    "The backup ended at {kept}. AFTER {kept} gives all that has come since, which can repeat rows that you have seen."
                )));
            }
            Place::After(position) if position > last => {
                return Err(Code::InvalidParameter
                    .error(format!("position {position} is beyond the end of \"{name}\", which is {last}")));
            }
            Place::After(position) if position < expired => {
                let error = Code::InvalidParameter
                    .error(format!("retention has deleted rows of \"{name}\" after position {position}"));
                return Err(error.with_hint(format!(
                    "All rows after {expired} are there. FROM START gives every row that is left."
                )));
            }
            Place::After(position) => position + 1,
        };
        lease.narrow(Selection::positions(Vec::new(), next..i64::MAX));
        let source = Some(Source::Stream { target, lease, next, window: FIRST_WINDOW });
        Ok(Self {
            schema: Self::schema_of(&stream),
            source,
            catalogs: store.watch(),
            rows_left: limit,
            _interrupt: None,
        })
    }

    /// `results` and `plan` are what [`super::define`] gives.
    pub fn to_query(store: &Store, mut results: Stream, plan: ContinuousPlan, limit: i64) -> Result<Self> {
        store.catalog().settle_start(&mut results, None)?;
        let results = &results;
        let definition = results.definition().ok_or_else(|| Error::internal("results without a query"))?;
        let interrupt = Some(plan.resources.interrupt_on_drop());
        let source =
            Some(Source::Query { pipeline: Box::new(Pipeline::new(store, plan, definition, results, None)), next: 1 });
        Ok(Self {
            schema: Self::schema_of(results),
            source,
            catalogs: store.watch(),
            rows_left: limit,
            _interrupt: interrupt,
        })
    }

    /// The next rows, without waiting for any to be written.
    pub async fn ready(&mut self) -> Result<Ready> {
        if self.rows_left == 0 {
            return Ok(Ready::Ended);
        }
        let (catalog, schema) = (self.catalogs.borrow_and_update().clone(), self.schema.clone());
        let mut source = self.source.take().ok_or_else(Error::cancelled)?;
        let (ready, source) = match source.takes_time(&catalog) {
            true => spawn_blocking(move || (source.read(&catalog, &schema), source)).await?,
            false => (source.read(&catalog, &schema), source),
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

impl Source {
    /// Whether reading is worth a thread of its own.
    fn takes_time(&self, catalog: &Catalog) -> bool {
        match self {
            Self::Stream { target, next, .. } => catalog
                .stream(target)
                .is_ok_and(|stream| stream.last_position - *next >= FEW_ROWS || stream.has_archived(*next)),
            Self::Query { pipeline, .. } => pipeline.has_work(catalog).unwrap_or(false),
        }
    }

    fn read(&mut self, catalog: &Catalog, schema: &SchemaRef) -> Result<Ready> {
        match self {
            Self::Stream { target, lease, next, window } => {
                let (stream, stored) = catalog.stream(target).map(|stream| (stream, stream.stored_schema()))?;
                let columns: Vec<_> =
                    schema.fields().iter().map(|field| stored.index_of(field.name())).collect::<Result<_, _>>()?;
                while *next <= stream.last_position {
                    if let Some(lost) = stream.lost_positions.iter().find(|lost| lost.contains(next)) {
                        *next = lost.end;
                        continue;
                    }
                    let mut positions = *next..(*next + *window).min(stream.last_position + 1);
                    let chunk = stream.arrivals(&columns, &mut positions, 2 * WINDOW_BYTES)?;
                    *next = positions.end;
                    lease.narrow(Selection::positions(Vec::new(), *next..i64::MAX));
                    if let Some(chunk) = chunk {
                        *window =
                            (WINDOW_BYTES * chunk.len() / bytes_of(&chunk.rows).max(1)).clamp(1, MAX_WINDOW) as i64;
                        return Ok(Ready::Rows(chunk.rows));
                    }
                }
                at_end_of(target, stream)
            }
            Self::Query { pipeline, next } => read_query(pipeline, next, catalog, schema),
        }
    }
}

/// `next` is the position of the next result.
///
/// The client may take any time over the results. So that many slow ones fit in memory, a step takes a small share of
/// what is free, keeps nothing that it has read ahead, and gives its results in small pieces.
fn read_query(pipeline: &mut Pipeline, next: &mut i64, catalog: &Catalog, schema: &SchemaRef) -> Result<Ready> {
    while pipeline.has_work(catalog)? {
        let bytes = (pipeline.resources.free_memory() / 256).clamp(64 << 10, 16 << 20);
        if !pipeline.is_in_step() {
            pipeline.begin_step(catalog, &pipeline.goal(catalog)?, StepSize { rows: usize::MAX, bytes })?;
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
