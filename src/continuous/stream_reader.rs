//! Reads a stream in order of arrival, for one subscriber.
//!
//! The subscriber holds only its position and one small batch. The rest of what was decoded for it waits in the
//! read-ahead cache, so any number of subscribers can be slow.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, Schema};

use crate::error::{Code, Result};
use crate::plan::{ReadAhead, Slot, copy_of_first};
use crate::store::{Lease, Selection, Store, Stream, Target, bytes_of};

/// How many positions are decoded at once: few at first, and then as many as make about `WINDOW_BYTES`.
const FIRST_WINDOW: i64 = 1_024;
const MAX_WINDOW: usize = 131_072;
const WINDOW_BYTES: usize = 4 << 20;
const BATCH_BYTES: usize = 32 << 10;
/// Fewer rows than this are read on the caller's thread, if they are in memory.
const FEW_ROWS: i64 = 64;

/// Where a subscription to a stream starts.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Start,
    After(i64),
    End,
}

/// A position in a stream. Retention keeps the rows from there on.
pub(super) struct StreamReader {
    pub target: Target,
    lease: Lease,
    next: i64,
    window: i64,
    read_ahead: Arc<ReadAhead>,
    /// Rows from `next` on.
    decoded: Slot<RecordBatch>,
}

impl StreamReader {
    /// It blocks while retention is at work.
    pub fn new(store: &Store, read_ahead: Arc<ReadAhead>, target: Target, place: Place) -> Result<Self> {
        let (lease, catalog) = (store.lease(target.id, Selection::all(Vec::new())), store.catalog());
        let stream = catalog.stream(&target)?;
        let first = match place {
            Place::Start => stream.lowest_position(),
            Place::End => stream.last_position + 1,
            Place::After(position) => {
                check_can_resume(stream, &target.name, position, catalog.is_backup)?;
                position + 1
            }
        };
        let mut reader = Self { target, lease, next: 0, window: FIRST_WINDOW, decoded: read_ahead.slot(), read_ahead };
        reader.move_to(first);
        Ok(reader)
    }

    /// The next rows that `stream` has, if any. The first column of `schema` is `_position`.
    pub async fn read(&mut self, stream: &Arc<Stream>, schema: &Schema) -> Result<Option<RecordBatch>> {
        let rows = match self.decoded.take() {
            Some(rows) => Some(rows),
            None => self.decode(stream, schema).await?,
        };
        let Some(rows) = rows else { return Ok(None) };
        let batch = copy_of_first(&rows, BATCH_BYTES)?;
        let count = batch.num_rows();
        self.move_to(batch.column(0).as_primitive::<Int64Type>().value(count - 1) + 1);
        if count < rows.num_rows() {
            self.decoded.put(rows.slice(count, rows.num_rows() - count), rows.get_array_memory_size());
        }
        Ok(Some(batch))
    }

    async fn decode(&mut self, stream: &Arc<Stream>, schema: &Schema) -> Result<Option<RecordBatch>> {
        while self.next <= stream.last_position {
            if let Some(lost) = stream.lost_positions.iter().find(|lost| lost.contains(&self.next)) {
                self.move_to(lost.end);
                continue;
            }
            let columns = stream.columns_named(schema.fields().iter().map(|field| field.name()))?;
            let is_quick = stream.last_position - self.next < FEW_ROWS && !stream.has_archived(self.next);
            let mut positions = self.next..(self.next + self.window).min(stream.last_position + 1);
            let stream = stream.clone();
            let mut read = move || Ok((stream.arrivals(&columns, &mut positions, 2 * WINDOW_BYTES)?, positions.end));
            match if is_quick { read()? } else { self.read_ahead.decode(read).await? } {
                (Some(chunk), _) if !chunk.is_empty() => {
                    let fitting = WINDOW_BYTES * chunk.len() / bytes_of(&chunk.rows).max(1);
                    self.window = fitting.clamp(1, MAX_WINDOW) as i64;
                    return Ok(Some(chunk.rows));
                }
                (_, end) => self.move_to(end),
            }
        }
        Ok(None)
    }

    fn move_to(&mut self, next: i64) {
        self.next = next;
        *self.lease.value.lock() = Selection::positions(Vec::new(), next..i64::MAX);
    }
}

/// Fails unless the stream has had `position`, and still has every row after it.
fn check_can_resume(stream: &Stream, name: &str, position: i64, is_backup: bool) -> Result<()> {
    let (expired, last) = (stream.expired_position(), stream.last_position);
    if stream.lost_positions.iter().any(|lost| lost.contains(&position)) || is_backup && position > last {
        let kept =
            stream.lost_positions.iter().rfind(|lost| lost.start <= position).map_or(last, |lost| lost.start - 1);
        let message =
            format!("position {position} of \"{name}\" was lost when the database was restored from a backup");
        return Err(Code::InvalidParameter.error(message).with_hint(format!(
            "The backup ended at {kept}. AFTER {kept} gives all that has come since, which can repeat rows that you have seen."
        )));
    }
    if position > last {
        let message = format!("position {position} is beyond the end of \"{name}\", which is {last}");
        return Err(Code::InvalidParameter.error(message));
    }
    if position < expired {
        return Err(Code::InvalidParameter
            .error(format!("retention has deleted rows of \"{name}\" after position {position}"))
            .with_hint(format!("All rows after {expired} are there. FROM START gives every row that is left.")));
    }
    Ok(())
}
