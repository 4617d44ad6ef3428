//! The operator that evaluates window functions.
//!
//! A row is first appended to each function. It then waits until no more rows can fall in its `RANGE` frames, and
//! after that for the rows that its `ROWS` frames reach ahead to. Most rows wait for neither, and are never copied.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use itertools::{Itertools, izip};

use super::calls::{Call, SlidingCall, SlidingSpec, never_ends};
use super::frame::{Bound, Cursor, Frame};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::kernels::keys::{Key, KeyCodec};
use crate::operator::aggregate::Operands;
use crate::operator::buffers::{Id, KeyTable, Queue, RowStore, Slot};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    Delta, Inbox, Operator, Output, SECTION_ROWS, Save, Section, Stats, Watermark, known, mismatch, out_of_memory,
    payload, ranked, sequence, with_sequence,
};
use crate::operator::spec::{BuildContext, ColumnTime, OperatorSpec, Origin, Reader, Timing};
use crate::store::format::snapshot::{Counter, KEYS, QUEUED, ROWS};
use crate::types::time::{self, END, MIN_TIME, Time};

/// So many rows go through all functions at a time, which keeps them in the cache. They are fewer if a result can be
/// as large as its frame.
const BLOCK_ROWS: usize = 8_192;
const WIDE_BLOCK_ROWS: usize = 256;

impl OperatorSpec for SlidingSpec {
    fn name(&self) -> &'static str {
        "SlidingWindow"
    }

    fn build(&self, BuildContext { inputs, output, resources, .. }: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let (input, frames) = (&inputs[0], Vec::from_iter(self.calls.iter().map(|call| call.frame).dedup()));
        let calls = self.calls.iter().enumerate().map(|(index, call)| {
            Ok((call.compile(index, input, resources)?, frames.iter().take_while(|&&it| it != call.frame).count()))
        });
        let peers = self.needed_peers().map(|peers| -> Result<_> {
            let key = Operands::new(input, peers)?;
            Ok(Peers { codec: KeyCodec::new(key.types())?, key, last: None })
        });
        let (key, calls) = (Operands::new(input, &self.partition_by)?, calls.collect::<Result<Vec<_>>>()?);
        Ok(Box::new(Sliding {
            spec: self.clone(),
            inbox: Inbox::default(),
            partitions: KeyTable::new(key.types())?,
            key,
            peers: peers.transpose()?,
            block_rows: if calls.iter().any(|(call, _)| call.is_wide) { WIDE_BLOCK_ROWS } else { BLOCK_ROWS },
            calls,
            frames,
            cursors: Vec::new(),
            held_positions: 0,
            queue: Queue::default(),
            queued: VecDeque::new(),
            pending: Vec::new(),
            pending_times: BTreeMap::new(),
            store: RowStore::new(&with_sequence(input.schema().fields()))?,
            last: (MIN_TIME, MIN_TIME),
            swept: Watermark::default(),
            ending: Default::default(),
            schema: with_sequence(output.fields()),
        }))
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.partition_by.iter().chain(self.calls.iter().flat_map(SlidingCall::expressions)).collect()
    }

    /// Only the next row of any partition tells that a run of peers is over, so then one shard must see them all.
    fn key(&self, _: usize) -> Option<Vec<Expr>> {
        Some(if self.needed_peers().is_some() { Vec::new() } else { self.partition_by.clone() })
    }

    fn lets_filter_pass(&self, column: &Column, _: Origin) -> bool {
        self.partition_by.iter().any(|key| key.try_as_col() == Some(column))
    }

    fn column_time(&self, origin: Origin, reader: Reader) -> ColumnTime {
        match (origin, self.rows_ahead(), self.range_ahead().unwrap_or(0)) {
            (Origin::Own(_) | Origin::Above, ..) => ColumnTime::Computed,
            (_, 0, 0) => ColumnTime::Passed,
            (_, 1.., _) if reader == Reader::Results && !self.is_closed_by_time => ColumnTime::Unbounded,
            (_, _, wait) => ColumnTime::Delayed(wait),
        }
    }

    fn rising_column(&self, clock: Option<(&Column, usize)>) -> Option<Origin> {
        clock.filter(|_| self.rows_ahead() == 0).map(|(_, column)| Origin::Input(0, column))
    }

    fn timing(&self, _: usize, input: &Compiler<'_>) -> Result<Timing> {
        if self.is_closed_by_time {
            return Ok(Timing::prompt(Some(0)));
        }
        let adds_floats = self.calls.iter().any(|call| call.adds_floats(input.schema()));
        let lag = (self.rows_ahead() == 0).then(|| self.range_ahead().unwrap_or(0));
        let reach = lag.filter(|_| !adds_floats).and_then(|lag| self.memory()?.checked_add(lag));
        Ok(Timing { reach, lag, awaits_silence: false })
    }

    fn go_live(&mut self, reader: Reader) -> Result<()> {
        self.holds_watermark = reader == Reader::Operator && !self.is_closed_by_time;
        if self.rows_ahead() == u64::MAX && !self.is_closed_by_time { Err(never_ends()) } else { Ok(()) }
    }
}

/// Numbers the runs of peers.
struct Peers {
    key: Operands,
    codec: KeyCodec,
    /// It is not saved: live peers come in one step.
    last: Option<Key>,
}

/// A row that has waited for later ones, and the rank of its output.
#[derive(Clone, Copy)]
struct Due {
    slot: Slot,
    partition: Id,
    time: Time,
    sequence: i64,
}

/// Adds a column for each call to rows that come in the order of the window.
struct Sliding {
    spec: SlidingSpec,
    inbox: Inbox,
    key: Operands,
    partitions: KeyTable,
    peers: Option<Peers>,
    frames: Vec<Frame>,
    /// Each with the index of its frame.
    calls: Vec<(Call, usize)>,
    /// By partition.
    cursors: Vec<Cursor>,
    /// How many positions they hold.
    held_positions: usize,
    /// The rows whose `RANGE` frames are not whole yet, and the partition, position and sequence number of each.
    queue: Queue,
    queued: VecDeque<(Id, i64, i64)>,
    /// By partition: the rows of `store` that wait for later ones, each with its sequence number.
    pending: Vec<VecDeque<(Slot, i64)>>,
    /// How many of them have each time, if they hold the watermark back.
    pending_times: BTreeMap<Time, usize>,
    store: RowStore,
    /// The position and the time of the last row.
    last: (i64, Time),
    /// The watermark when partitions were last looked through.
    swept: Watermark,
    /// The partitions that have ended, and their rows that are still to be emitted.
    ending: (Vec<Id>, VecDeque<Due>),
    block_rows: usize,
    schema: SchemaRef,
}

impl Sliding {
    /// Makes room for the partitions that have been interned.
    fn grow(&mut self) {
        let capacity = self.partitions.capacity();
        self.cursors.resize_with(capacity, Cursor::default);
        self.pending.resize_with(if self.spec.rows_ahead() > 0 { capacity } else { 0 }, VecDeque::new);
        self.calls.iter_mut().for_each(|(call, _)| call.function.grow(capacity));
    }

    fn positions(&mut self, batch: &RecordBatch) -> Result<Vec<i64>> {
        let Some(Peers { key, codec, last }) = &mut self.peers else { return Ok(known(batch).to_vec()) };
        let (keys, mut position) = (codec.encode(key.of_rows(batch)?.values.columns())?, self.last.0);
        let positions = (0..batch.num_rows()).map(|row| {
            if last.as_deref() != Some(keys.get(row)) {
                (*last, position) = (Some(Key::from_slice(keys.get(row))), position + 1);
            }
            position
        });
        Ok(positions.collect())
    }

    fn append(&mut self, batch: RecordBatch) -> Result<()> {
        let (positions, times) = (self.positions(&batch)?, known(&batch));
        let keys = self.partitions.encode(self.key.of_rows(&batch)?.values.columns())?;
        let tag = |row: usize| if self.spec.is_closed_by_time { times[row] } else { 0 };
        let ids = Vec::from_iter((0..times.len()).map(|row| self.partitions.intern(tag(row), keys.get(row)).0));
        self.grow();
        let has_range = self.frames.iter().any(|frame| frame.has_range());
        let places = Vec::from_iter(ids.iter().zip(&positions).map(|(&id, &position)| {
            let cursor = &mut self.cursors[id as usize];
            (cursor.rows, cursor.last_position) = (cursor.rows + 1, position);
            if has_range {
                cursor.positions.push_back(position);
            }
            (id, cursor.rows - 1)
        }));
        self.held_positions += if has_range { ids.len() } else { 0 };
        for (Call { operands, function, .. }, _) in &mut self.calls {
            function.append(&operands.of_rows(&batch)?, &places)?;
        }
        self.last = (positions[ids.len() - 1], times[ids.len() - 1]);
        self.queued.extend(izip!(ids, positions, sequence(&batch).iter().copied()));
        self.queue.extend([batch])
    }

    /// How many of the queued rows have `RANGE` frames that no further row can fall in.
    fn whole_rows(&self) -> usize {
        let (watermark, (position, time), ahead) = (self.reached(), self.last, self.spec.range_ahead());
        let unsettled = match &self.peers {
            Some(_) => position + i64::from(watermark.is_past(time)),
            None => watermark.time.max(position),
        };
        self.queued.partition_point(|&(_, position, _)| {
            watermark.finished || ahead.is_none_or(|ahead| time::shifted(position, ahead) < unsettled)
        })
    }

    /// The input's watermark, once the rows before it have been appended.
    fn reached(&self) -> Watermark {
        if self.inbox.is_empty() { self.inbox.watermark } else { Watermark::default() }
    }

    /// When each row is known, if it waits for no later rows but those of its `RANGE` frames.
    fn known_at(&self, rows: &RecordBatch) -> Vec<Time> {
        let wait = self.spec.range_ahead().unwrap_or(0);
        known(rows).iter().map(|&time| time::shifted(time, wait)).collect()
    }

    /// Returns what follows from rows that have left the queue.
    fn release(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let ids = Vec::from_iter(self.queued.drain(..batch.num_rows()).map(|(id, ..)| id));
        if self.spec.rows_ahead() > 0 {
            return self.hold(batch, &ids).and_then(|due| self.evaluate_held(&due));
        }
        let columns = self.evaluate(batch, &ids)?;
        ranked(&self.schema, columns, sequence(batch).into(), self.known_at(batch))
    }

    /// Makes rows wait for later ones. Returns the rows whose wait they end, with the ranks of those that end it.
    fn hold(&mut self, batch: &RecordBatch, ids: &[Id]) -> Result<Vec<Due>> {
        let (times, rows_ahead) = (self.known_at(batch), self.spec.rows_ahead());
        for &time in times.iter().filter(|_| self.spec.holds_watermark) {
            *self.pending_times.entry(time).or_default() += 1;
        }
        let rows = izip!(self.store.add(batch)?, ids, times, sequence(batch));
        let due = rows.filter_map(|(slot, &partition, time, &sequence)| {
            let pending = &mut self.pending[partition as usize];
            pending.push_back((slot, sequence));
            let is_due = pending.len() as u64 > rows_ahead;
            Some(Due { slot: pending.pop_front_if(|_| is_due)?.0, partition, time, sequence })
        });
        Ok(due.collect())
    }

    fn evaluate_held(&mut self, due: &[Due]) -> Result<RecordBatch> {
        let (slots, ids, sequence, times): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            due.iter().map(|row| (row.slot, row.partition, row.sequence, row.time)).collect();
        let rows = self.store.take(&slots)?;
        let times = if self.spec.holds_watermark { self.known_at(&rows) } else { times };
        for &time in times.iter().filter(|_| self.spec.holds_watermark) {
            if let Entry::Occupied(count) = self.pending_times.entry(time).and_modify(|count| *count -= 1)
                && *count.get() == 0
            {
                count.remove();
            }
        }
        let columns = self.evaluate(&rows, &ids)?;
        ranked(&self.schema, columns, sequence, times)
    }

    /// The columns of `rows`, and then the results of the calls. Each row is the next of its partition in `ids`.
    fn evaluate(&mut self, rows: &RecordBatch, ids: &[Id]) -> Result<Vec<ArrayRef>> {
        let mut spans = Vec::from_iter(self.frames.iter().map(|_| Vec::with_capacity(ids.len())));
        for &id in ids {
            let cursor = &mut self.cursors[id as usize];
            self.held_positions -= cursor.positions.len();
            cursor.advance(id, &self.frames, &mut spans);
            self.held_positions += cursor.positions.len();
        }
        let results = self.calls.iter_mut().map(|(call, frame)| {
            call.function.evaluate(&spans[*frame], self.frames[*frame].start == Bound::Unbounded, rows)
        });
        payload(rows).map(Ok).chain(results).collect()
    }

    /// Whether to look for partitions that have ended. Looking costs little, since each partition that stays has had a
    /// row since the last time.
    fn should_sweep(&self) -> bool {
        let (watermark, wait) =
            (self.reached(), if self.spec.is_closed_by_time { Some(0) } else { self.spec.memory() });
        !self.swept.finished
            && wait.map_or(watermark.finished, |wait| watermark.is_past(time::shifted(self.swept.time, wait)))
    }

    /// Finds the partitions that are over, or that later rows would find nothing in.
    fn sweep(&mut self) {
        let (watermark, is_closed_by_time, memory) = (self.reached(), self.spec.is_closed_by_time, self.spec.memory());
        let (mut ids, mut due) = (self.partitions.ids(), Vec::new());
        ids.retain(|&id| match &self.cursors[id as usize] {
            _ if is_closed_by_time => watermark.is_past(self.partitions.tag(id)),
            _ if watermark.finished => true,
            it => it.done == it.rows && watermark.is_past(time::shifted(it.last_position, memory.unwrap_or(0))),
        });
        for &partition in &ids {
            let time = if is_closed_by_time { self.partitions.tag(partition) } else { END };
            let pending = self.pending.get_mut(partition as usize).map(std::mem::take).into_iter().flatten();
            due.extend(pending.map(|(slot, sequence)| Due { slot, partition, time, sequence }));
        }
        due.sort_unstable_by_key(|row| (row.time, row.sequence));
        (self.swept, self.ending) = (watermark, (ids, due.into()));
    }

    fn forget_ended(&mut self) {
        for id in std::mem::take(&mut self.ending.0) {
            self.held_positions -= std::mem::take(&mut self.cursors[id as usize]).positions.len();
            self.calls.iter_mut().for_each(|(call, _)| call.function.clear(id));
            self.partitions.remove(id);
        }
    }
}

impl Operator for Sliding {
    fn push(&mut self, _: usize, delta: Delta) -> Result<()> {
        self.inbox.push(delta);
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let mut output = Output::new(budget);
        let has_more = loop {
            let whole_rows = self.whole_rows();
            if whole_rows == 0 && self.ending.0.is_empty() && self.should_sweep() {
                self.sweep();
            }
            if self.ending.1.is_empty() {
                self.forget_ended();
            }
            if whole_rows == 0 && self.inbox.is_empty() && self.ending.1.is_empty() {
                break false;
            } else if !output.has_room() {
                break true;
            }
            if whole_rows > 0 {
                for batch in self.queue.take(whole_rows.min(self.block_rows)) {
                    output.push(self.release(&batch)?);
                }
            } else if let Some(block) = self.inbox.take(BLOCK_ROWS) {
                self.append(block)?;
            } else {
                let due = self.ending.1.drain(..self.ending.1.len().min(self.block_rows)).collect_vec();
                output.push(self.evaluate_held(&due)?);
            }
        };
        self.store.compact()?;
        let (held_back, Watermark { time, finished }) = (self.pending_times.keys().next(), self.inbox.watermark);
        let pending = has_more.then(|| {
            let times = [self.queue.first_time(), self.inbox.earliest(), self.ending.1.front().map(|row| row.time)];
            // A partition that is closed by time can still have rows from the time of the last sweep.
            let unswept = Some(self.swept.time).filter(|_| self.spec.is_closed_by_time && self.ending.1.is_empty());
            times.into_iter().flatten().chain(unswept).fold(END, Time::min)
        });
        Ok(Delta::new(output.rows, Watermark { time: held_back.map_or(time, |&it| it.min(time)), finished }, pending))
    }

    fn add_to(&self, stats: &mut Stats) {
        self.queue.add_to(stats);
        stats.rows_awaiting_more += self.store.len();
        stats.bytes += self.partitions.bytes() + self.store.bytes() + size_of_val(&self.cursors[..]);
        stats.bytes += self.held_positions * size_of::<i64>() + self.queued.len() * size_of::<(Id, i64, i64)>();
        stats.bytes += self.calls.iter().map(|(call, _)| call.function.bytes()).sum::<usize>();
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory("a window function", "Make its frame shorter or its partitions fewer")
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        let ids = self.partitions.ids();
        // A partition's entry has a value for each row in its frames.
        let size = |&id: &Id| 1 + self.cursors[id as usize].positions.len();
        let parts =
            ids.iter().scan(0, |total, id| Some((std::mem::replace(total, *total + size(id)) / SECTION_ROWS, *id)));
        for (_, part) in &parts.chunk_by(|(number, _)| *number) {
            let ids = part.map(|(_, id)| id).collect_vec();
            let cursors = ids.iter().map(|&id| self.cursors[id as usize].to_record());
            save(self.partitions.section(KEYS, &ids)?.with_records(cursors))?;
            for (Call { function, table, .. }, _) in &self.calls {
                function.save(&ids, &|ids| self.partitions.section(table, ids), save)?;
            }
        }
        let pending = (0..).zip(&self.pending).flat_map(|(id, rows)| rows.iter().map(move |&(slot, _)| (id, slot)));
        self.store.save(pending, &|ids| self.partitions.section(ROWS, ids), save)?;
        let mut queued = self.queued.iter();
        self.queue.batches().try_for_each(|rows| {
            let (ids, positions): (Vec<_>, Vec<_>) =
                queued.by_ref().take(rows.num_rows()).map(|&(id, value, _)| (id, Counter { value })).unzip();
            save(self.partitions.section(QUEUED[0], &ids)?.with_records(positions).with_rows(rows.clone()))
        })
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        let ids = self.partitions.ids_of(&section)?;
        self.grow();
        if section.name == KEYS {
            for (id, record) in ids.into_iter().zip(section.records()?) {
                let cursor = Cursor::from_record(record);
                self.held_positions += cursor.positions.len();
                self.last.0 = self.last.0.max(cursor.last_position);
                self.cursors[id as usize] = cursor;
            }
        } else if section.name == ROWS {
            self.hold(&section.rows(&self.store.schema)?, &ids)?;
        } else if section.name == QUEUED[0] {
            let rows = section.rows(&self.store.schema)?;
            let positions = section.records()?.into_iter().map(|Counter { value }| value);
            self.queued.extend(izip!(ids, positions, sequence(&rows).iter().copied()));
            self.last.1 = known(&rows).iter().copied().fold(self.last.1, Time::max);
            self.queue.extend([rows])?;
        } else {
            let (call, _) = self.calls.iter_mut().find(|(call, _)| call.table == section.name).ok_or_else(mismatch)?;
            call.function.restore(&section, &ids)?;
        }
        Ok(())
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.queued.make_contiguous().sort_by_key(|&(.., sequence)| sequence);
        self.queue.sort_by_sequence()
    }
}
