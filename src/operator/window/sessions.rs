//! `SESSION`: windows that last for as long as a key's rows keep coming.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::fixed::{bounds, out_of_range};
use crate::error::{Error, Result};
use crate::expr::portable;
use crate::kernels::budget::Budget;
use crate::operator::aggregate::Operands;
use crate::operator::buffers::{Id, KeyTable, RowStore, Slot};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    BLOCK_ROWS, Delta, Inbox, Operator, Output, Save, Section, Stats, known, out_of_memory, payload, ranked, sequence,
    with_sequence,
};
use crate::operator::spec::{BuildContext, ColumnTime, OperatorSpec, Origin, Reader, TimeRole, Timing};
use crate::store::format::snapshot;
use crate::types::time::{END, MAX_TIME, MIN_TIME, Time};

/// A session of a key ends once no row has come for `gap` nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SessionSpec {
    pub gap: i64,
    #[serde(with = "portable")]
    pub keys: Vec<Expr>,
}

impl OperatorSpec for SessionSpec {
    fn name(&self) -> &'static str {
        "Session"
    }

    fn build(&self, BuildContext { inputs, output, .. }: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let key = Operands::new(&inputs[0], &self.keys)?;
        Ok(Box::new(Sessions {
            inbox: Inbox::default(),
            gap: self.gap,
            keys: KeyTable::new(key.types())?,
            key,
            open: Vec::new(),
            timers: BinaryHeap::new(),
            ended: VecDeque::new(),
            store: RowStore::new(&with_sequence(inputs[0].schema().fields()))?,
            schema: with_sequence(output.fields()),
        }))
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.keys.iter().collect()
    }

    fn key(&self, _: usize) -> Option<Vec<Expr>> {
        Some(self.keys.clone())
    }

    fn lets_filter_pass(&self, column: &Column, _: Origin) -> bool {
        self.keys.iter().any(|key| key.try_as_col() == Some(column))
    }

    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        ColumnTime::Fixed(if origin == Origin::Own(1) { TimeRole::KNOWN } else { TimeRole::BeforeKnown })
    }

    fn rising_column(&self, _: Option<(&Column, usize)>) -> Option<Origin> {
        Some(Origin::Own(1))
    }

    fn timing(&self, _: usize, _: &Compiler<'_>) -> Result<Timing> {
        Ok(Timing { awaits_silence: true, ..Timing::prompt(None) })
    }
}

#[derive(Default)]
struct Session {
    start: Time,
    /// If no further row comes.
    end: Time,
    /// The sequence number of its first row.
    sequence: i64,
    rows: VecDeque<Slot>,
}

/// Holds the rows of a session until it ends, and then emits them together. Its input is in order of time.
struct Sessions {
    inbox: Inbox,
    gap: i64,
    key: Operands,
    keys: KeyTable,
    /// By the id of their key.
    open: Vec<Session>,
    /// One for each open session: an end that it once had, and its sequence number.
    timers: BinaryHeap<Reverse<(Time, i64, Id)>>,
    /// The sessions whose rows are still to be emitted.
    ended: VecDeque<Session>,
    store: RowStore,
    schema: SchemaRef,
}

impl Sessions {
    /// With `is_in_order` it first ends the sessions that a row is past. Restored rows are in order only by key.
    fn add(&mut self, batch: &RecordBatch, is_in_order: bool) -> Result<()> {
        let (keys, sequence) = (self.keys.encode(self.key.of_rows(batch)?.values.columns())?, sequence(batch));
        for (row, (&time, slot)) in known(batch).iter().zip(self.store.add(batch)?).enumerate() {
            self.end_by(if is_in_order { time.min(MAX_TIME) } else { MIN_TIME });
            let end = if time == END { END } else { time.checked_add(self.gap).ok_or_else(out_of_range)? };
            let (id, is_new) = self.keys.intern(0, keys.get(row));
            if is_new {
                self.open.resize_with(self.keys.capacity(), Session::default);
                self.open[id as usize] = Session { start: time, end, sequence: sequence[row], rows: VecDeque::new() };
                self.timers.push(Reverse((end, sequence[row], id)));
            }
            self.open[id as usize].end = end;
            self.open[id as usize].rows.push_back(slot);
        }
        Ok(())
    }

    fn end_by(&mut self, time: Time) {
        while let Some(&Reverse((due, sequence, id))) = self.timers.peek().filter(|timer| timer.0.0 <= time) {
            self.timers.pop();
            match self.open[id as usize].end {
                end if end > due => self.timers.push(Reverse((end, sequence, id))),
                _ => {
                    self.ended.push_back(std::mem::take(&mut self.open[id as usize]));
                    self.keys.remove(id);
                }
            }
        }
    }

    /// The next rows of the sessions that have ended, at most `most` of them.
    fn emit(&mut self, most: usize) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        while let Some(Session { start, end, sequence, rows: slots }) =
            self.ended.front_mut().filter(|_| rows.len() < most)
        {
            rows.extend(slots.drain(..slots.len().min(most - rows.len())).map(|slot| (slot, *start, *end, *sequence)));
            self.ended.pop_front_if(|session| session.rows.is_empty());
        }
        let (slots, starts, ends, sequence): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = rows.into_iter().collect();
        let rows = self.store.take(&slots)?;
        let bounds = bounds(self.schema.field(rows.num_columns() - 2).data_type(), starts, ends.clone());
        ranked(&self.schema, payload(&rows).chain(bounds), sequence, ends)
    }
}

impl Operator for Sessions {
    fn push(&mut self, _: usize, delta: Delta) -> Result<()> {
        self.inbox.push(delta);
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let mut output = Output::new(budget);
        loop {
            if self.inbox.is_empty() {
                self.end_by(self.inbox.watermark.complete_before());
            }
            if self.ended.is_empty() && self.inbox.is_empty() || !output.has_room() {
                break;
            }
            if !self.ended.is_empty() {
                output.push(self.emit(output.rows_that_fit(self.store.row_bytes(), BLOCK_ROWS))?);
            } else if let Some(batch) = self.inbox.take(BLOCK_ROWS) {
                self.add(&batch, true)?;
            }
        }
        self.store.compact()?;
        let earliest_end = self.timers.peek().map(|timer| timer.0.0);
        let of_input = self.inbox.earliest().map(|time| earliest_end.map_or(time, |end| end.min(time)));
        Ok(Delta::new(output.rows, self.inbox.watermark, self.ended.front().map(|session| session.end).or(of_input)))
    }

    fn add_to(&self, stats: &mut Stats) {
        stats.bytes += self.store.bytes() + self.keys.bytes() + self.timers.len() * size_of::<Session>();
        stats.await_window_end(self.timers.peek().map(|timer| self.open[timer.0.2 as usize].end));
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory("a SESSION window", "Shorten the gap, or add a key")
    }

    /// The rows of an open session tell all that there is to know of it.
    fn save(&self, save: Save<'_>) -> Result<()> {
        let rows =
            self.keys.ids().into_iter().flat_map(|id| self.open[id as usize].rows.iter().map(move |&it| (id, it)));
        self.store.save(rows, &|ids| self.keys.section(snapshot::ROWS, ids), save)
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        self.add(&section.rows(&self.store.schema)?, false)
    }
}
