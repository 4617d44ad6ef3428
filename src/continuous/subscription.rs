//! Follows a stream, or a query of its own, for one client.
//!
//! Nothing is queued for a subscriber. It reads the store at its own pace, so a slow one delays nobody.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::pipeline::Pipeline;
use crate::error::{Code, Error, Result};
use crate::operator::{InterruptGuard, batch_of};
use crate::store::{Catalog, Status, Store, Stream, Target};

/// How many rows are read at once.
const WINDOW: i64 = 131_072;

pub(crate) enum Ready {
    Rows(RecordBatch),
    /// Until [`Subscription::changed`].
    Nothing,
    Ended,
}

pub(crate) struct Subscription {
    /// `_position`, and then the columns.
    pub schema: SchemaRef,
    source: Source,
    catalogs: watch::Receiver<Arc<Catalog>>,
    /// The position of the last row given.
    position: i64,
    /// The position at which `LIMIT` ends it.
    last: i64,
}

enum Source {
    Stream(Target),
    /// The pipeline is away while it takes a step.
    Query {
        pipeline: Option<Box<Pipeline>>,
        _interrupt: InterruptGuard,
    },
}

impl Subscription {
    pub fn schema_of(stream: &Stream) -> SchemaRef {
        let stored = stream.stored_schema();
        let fields = stored.fields().last().into_iter().chain(&stored.fields()[..stream.width()]);
        Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
    }

    /// Gives the rows after the position `after`, or all of them, or only new ones.
    pub fn to_stream(store: &Store, target: Target, after: Option<i64>, from_start: bool, limit: i64) -> Result<Self> {
        let stream = store.catalog().stream(&target)?.clone();
        let position = after.unwrap_or(if from_start { 0 } else { stream.last_position });
        if position > stream.last_position {
            let message = format!(
                "position {position} is beyond the end of \"{}\", which is {}",
                target.name, stream.last_position
            );
            return Err(Code::InvalidParameter.error(message));
        }
        Ok(Self::new(store, &stream, Source::Stream(target), position, limit))
    }

    pub fn to_query(store: &Store, results: &Stream, pipeline: Pipeline, limit: i64) -> Self {
        let source = Source::Query { _interrupt: pipeline.interrupt_on_drop(), pipeline: Some(Box::new(pipeline)) };
        Self::new(store, results, source, 0, limit)
    }

    fn new(store: &Store, stream: &Stream, source: Source, position: i64, limit: i64) -> Self {
        let (schema, catalogs) = (Self::schema_of(stream), store.watch());
        Self { schema, source, catalogs, position, last: position.saturating_add(limit) }
    }

    /// The next rows, without waiting for any to be written.
    pub async fn ready(&mut self) -> Result<Ready> {
        if self.position >= self.last {
            return Ok(Ready::Ended);
        }
        let catalog = self.catalogs.borrow_and_update().clone();
        let (schema, first) = (self.schema.clone(), self.position + 1);
        let ready = match &mut self.source {
            Source::Stream(target) => {
                read_stream(&catalog, target, schema, first..=self.last.min(self.position + WINDOW)).await?
            }
            Source::Query { pipeline, .. } => {
                let mut away = pipeline.take().ok_or_else(Error::cancelled)?;
                let (ready, back) =
                    spawn_blocking(move || (read_query(&catalog, &mut away, &schema, first), away)).await?;
                *pipeline = Some(back);
                ready?
            }
        };
        let Ready::Rows(rows) = ready else { return Ok(ready) };
        let count = (rows.num_rows() as i64).min(self.last - self.position);
        self.position += count;
        Ok(Ready::Rows(rows.slice(0, count as usize)))
    }

    /// Waits until there may be more.
    pub async fn changed(&mut self) -> Result<()> {
        self.catalogs.changed().await.map_err(|_| Code::Shutdown.error("the database has been closed"))
    }
}

/// What there is to say of a source that has no more rows for now.
fn at_end_of(target: &Target, stream: &Stream) -> Result<Ready> {
    match &stream.status {
        Status::Failed(error) => {
            Err(Code::WrongState.error(format!("continuous query \"{}\" has failed: {error}", target.name)))
        }
        _ if stream.closed => Ok(Ready::Ended),
        _ => Ok(Ready::Nothing),
    }
}

async fn read_stream(
    catalog: &Catalog,
    target: &Target,
    schema: SchemaRef,
    positions: std::ops::RangeInclusive<i64>,
) -> Result<Ready> {
    let stream = catalog.stream(target)?.clone();
    if *positions.start() > stream.last_position {
        return at_end_of(target, &stream);
    }
    let reading = spawn_blocking(move || {
        let stored = stream.stored_schema();
        let columns = schema.fields().iter().map(|field| stored.index_of(field.name())).collect::<Result<_, _>>()?;
        let chunk = stream.arrivals(columns, *positions.start()..positions.end() + 1)?;
        Ok(Ready::Rows(chunk.ok_or_else(|| Error::internal("a stream has a gap in its positions"))?.rows))
    });
    reading.await?
}

fn read_query(catalog: &Catalog, pipeline: &mut Pipeline, schema: &SchemaRef, first: i64) -> Result<Ready> {
    let goals = pipeline.goals(catalog)?;
    while !pipeline.has_reached(&goals) {
        if let Some(rows) = pipeline.step(catalog, &goals)? {
            let positions: ArrayRef = Arc::new(Int64Array::from_iter_values((first..).take(rows.num_rows())));
            return batch_of(schema, [positions].into_iter().chain(rows.columns().iter().cloned()), rows.num_rows())
                .map(Ready::Rows);
        }
    }
    pipeline.sources().try_for_each(|source| at_end_of(source, catalog.stream(source)?).map(drop))?;
    Ok(if pipeline.is_finished() { Ready::Ended } else { Ready::Nothing })
}
