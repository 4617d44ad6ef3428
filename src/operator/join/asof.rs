//! `ASOF JOIN`: each left row with the nearest right row of its key.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use smallvec::SmallVec;

use super::condition::{JoinKey, JoinKeys, JoinSpec};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::kernels::counting_sort::rising_order;
use crate::operator::buffers::{Id, KeyTable, NO_SLOT, Queue, RowStore, Slot};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    BLOCK_ROWS, Delta, Operator, Output, Save, Section, Stats, Watermark, known, mismatch, out_of_memory, payload,
    ranked, sequence, with_sequence,
};
use crate::operator::spec::{BuildContext, ColumnTime, Layout, OperatorSpec, Origin, Reader, Timing, refuse};
use crate::store::format::snapshot::{INDEXED, QUEUED};
use crate::types::time::{self, END, Time};

/// Which right row is the nearest. The *mark* of a left row is its time plus `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nearest {
    pub offset: i64,
    /// The first one at or after the mark, instead of the last one at or before it.
    pub is_forward: bool,
    /// One at the mark itself does not count.
    pub is_strict: bool,
}

/// An `ASOF JOIN`. Its condition has only keys, and it keeps the left rows that have no partner.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AsOfSpec {
    pub join: JoinSpec,
    pub nearest: Nearest,
}

impl OperatorSpec for AsOfSpec {
    fn name(&self) -> &'static str {
        "AsOfJoin"
    }

    fn build(&self, BuildContext { inputs, output, .. }: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let (probe, build) = if self.nearest.is_forward { (1, 0) } else { (0, 1) };
        let keys = [self.join.key(probe, &inputs[probe])?, self.join.key(build, &inputs[build])?];
        Ok(Box::new(AsOf {
            nearest: self.nearest,
            ids: KeyTable::new(keys[BUILD].types())?,
            keys,
            queues: Default::default(),
            watermarks: Default::default(),
            stored: Vec::new(),
            unpaired: Vec::new(),
            store: RowStore::new(&with_sequence(inputs[build].schema().fields()))?,
            probe_schema: with_sequence(inputs[probe].schema().fields()),
            schema: with_sequence(output.fields()),
        }))
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.join.expressions()
    }

    fn key(&self, input: usize) -> Option<Vec<Expr>> {
        Some(self.join.operands(input))
    }

    fn layout(&self) -> Layout {
        Layout::Extends { nullable: [false, true] }
    }

    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        match (origin, self.nearest.offset) {
            (Origin::Input(0, _), ..=0) => ColumnTime::Passed,
            (Origin::Input(0, _), wait) => ColumnTime::Delayed(wait),
            (Origin::Input(..), _) => ColumnTime::Unbounded,
            _ => ColumnTime::Computed,
        }
    }

    fn rising_column(&self, clock: Option<(&Column, usize)>) -> Option<Origin> {
        clock.filter(|_| !self.nearest.is_forward).map(|(_, column)| Origin::Input(0, column))
    }

    fn timing(&self, input: usize, _: &Compiler<'_>) -> Result<Timing> {
        let offset = self.nearest.offset;
        Ok(Timing { reach: (input == 0).then_some(offset.max(0)), lag: offset.checked_abs(), awaits_silence: false })
    }

    fn go_live(&mut self, _: Reader) -> Result<()> {
        let hint = "The next row may never come. Look ahead by a fixed time: MATCH_CONDITION (a.ts + INTERVAL '5' MINUTE >= b.ts).";
        if self.nearest.is_forward { Err(refuse("have an ASOF JOIN that looks for a later row", hint)) } else { Ok(()) }
    }
}

const PROBE: usize = 0;
const BUILD: usize = 1;

/// Stores the rows of its *build* side by key, and gives each row of its *probe* side what is stored up to its time.
///
/// Backwards, the right side is the build side, and only the last row of a key is kept. Forwards, the left side is, and
/// a probing row takes all rows of its key. Both inputs are in order of time.
struct AsOf {
    nearest: Nearest,
    /// These three are indexed by [`PROBE`] and [`BUILD`].
    keys: [JoinKey; 2],
    queues: [Queue; 2],
    watermarks: [Watermark; 2],
    ids: KeyTable,
    stored: Vec<SmallVec<[Slot; 2]>>,
    /// At the end of a forward join: the left rows that have no partner and are still to be emitted, last first.
    unpaired: Vec<Slot>,
    store: RowStore,
    probe_schema: SchemaRef,
    schema: SchemaRef,
}

/// Rows of the build side, in order, that are still to be stored.
#[derive(Default)]
struct Incoming {
    batches: Vec<(JoinKeys, RecordBatch, Vec<Slot>)>,
    next: (usize, usize),
    /// No longer stored, but perhaps in the output.
    dropped: Vec<Slot>,
}

impl AsOf {
    /// The latest time of a stored row that a row at `time` can be given.
    fn limit(&self, time: Time) -> Time {
        let Nearest { offset, is_forward, is_strict } = self.nearest;
        time::shifted(time, if is_forward { -offset } else { offset } - i64::from(is_strict))
    }

    fn store_through(&mut self, limit: Time, incoming: &mut Incoming) {
        while let Some((keys, batch, slots)) = incoming.batches.get(incoming.next.0) {
            let (times, first) = (known(batch), incoming.next.1);
            for row in first..times.len() {
                if times[row] > limit {
                    incoming.next.1 = row;
                    return;
                }
                // A left row that can have no partner waits for the end, under a tag of its own.
                let key = keys.get(row).filter(|_| times[row] != END);
                let (id, _) = self.ids.intern(key.is_none().into(), keys.with_nulls.get(row));
                self.stored.resize_with(self.ids.capacity(), SmallVec::new);
                if !self.nearest.is_forward {
                    incoming.dropped.extend(self.stored[id as usize].pop());
                }
                self.stored[id as usize].push(slots[row]);
            }
            incoming.next = (incoming.next.0 + 1, 0);
        }
    }

    /// Stores `build`, and meanwhile gives the rows of `probe` their partners.
    fn join(&mut self, probe: &[RecordBatch], build: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let mut incoming = Incoming::default();
        for batch in build {
            incoming.batches.push((self.keys[BUILD].of(&batch)?, batch.clone(), self.store.add(&batch)?));
        }
        let rows = probe.iter().map(|batch| self.answer(batch, &mut incoming)).collect();
        self.store_through(END, &mut incoming);
        incoming.dropped.into_iter().for_each(|slot| self.store.release(slot));
        self.store.compact().and(rows)
    }

    fn answer(&mut self, batch: &RecordBatch, incoming: &mut Incoming) -> Result<RecordBatch> {
        let (keys, mut probing, mut slots) = (self.keys[PROBE].of(batch)?, Vec::new(), Vec::new());
        for (row, &time) in known(batch).iter().enumerate() {
            self.store_through(self.limit(time), incoming);
            let id = keys.get(row).filter(|_| time != END).and_then(|key| self.ids.find(0, key));
            match id {
                Some(id) if self.nearest.is_forward => {
                    slots.extend(self.stored[id as usize].drain(..));
                    probing.resize(slots.len(), row as u32);
                }
                _ if self.nearest.is_forward => {}
                id => slots.push(id.map_or(NO_SLOT, |id| self.stored[id as usize][0])),
            }
        }
        if self.nearest.is_forward {
            let (left, right) = (self.store.take(&slots)?, take_record_batch(batch, &UInt32Array::from(probing))?);
            let columns = payload(&left).chain(payload(&right));
            return ranked(&self.schema, columns, sequence(&right).into(), known(&right).into());
        }
        let times = known(batch).iter().map(|&time| self.known_at(time)).collect();
        ranked(&self.schema, payload(batch).chain(payload(&self.store.rows(&slots)?)), sequence(batch).into(), times)
    }

    /// When the output of a probing row at `time` is known.
    fn known_at(&self, time: Time) -> Time {
        if self.nearest.is_forward { time } else { time::shifted(time, self.nearest.offset.max(0)) }
    }

    /// How many of the queued rows of each side can be worked on. The probe side's are at most `most`.
    fn due(&self, most: usize) -> [usize; 2] {
        let ([probe, build], reach) = (&self.queues, self.limit(0));
        let probing = probe.count_while(|time| self.watermarks[BUILD].is_past(time::shifted(time, reach))).min(most);
        // A row of the build side must not be stored before the probing rows that it is too late for.
        let horizon = self.limit(probe.time_at(probing).unwrap_or(self.watermarks[PROBE].complete_before()));
        [probing, build.count_while(|time| time <= horizon)]
    }

    /// Moves the left rows of a forward join that are still stored to `unpaired`.
    fn give_up(&mut self) -> Result<()> {
        let slots = Vec::from_iter(self.stored.drain(..).flatten());
        let numbers = self.store.columns(&slots, [self.store.schema.fields().len() - 2])?;
        let order = rising_order(numbers[0].as_primitive::<Int64Type>().values());
        self.unpaired.extend(order.into_iter().rev().map(|row| slots[row as usize]));
        Ok(())
    }

    fn emit_unpaired(&mut self, most: usize) -> Result<RecordBatch> {
        let slots = Vec::from_iter(self.unpaired.drain(self.unpaired.len().saturating_sub(most)..).rev());
        let (left, nulls) =
            (self.store.take(&slots)?, RowStore::new(&self.probe_schema)?.rows(&vec![NO_SLOT; slots.len()])?);
        ranked(&self.schema, payload(&left).chain(payload(&nulls)), sequence(&left).into(), vec![END; slots.len()])
    }

    /// By side: the left time before which it has given all that it can.
    fn reached(&self) -> [Time; 2] {
        let [left, right] =
            [0, 1].map(|input| self.watermarks[input ^ usize::from(self.nearest.is_forward)].complete_before());
        [left, time::shifted(right, -self.nearest.offset)]
    }
}

impl Operator for AsOf {
    fn push(&mut self, input: usize, delta: Delta) -> Result<()> {
        let side = input ^ usize::from(self.nearest.is_forward);
        self.watermarks[side] = delta.watermark;
        self.queues[side].extend(delta.rows)
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let (mut output, all, offset) = (Output::new(budget), Watermark::of_all(&self.watermarks), self.nearest.offset);
        let pending = loop {
            let most = output.rows_that_fit(self.queues[PROBE].row_bytes() + self.store.row_bytes(), BLOCK_ROWS);
            let due = self.due(most);
            if due == [0, 0] && all.finished && self.nearest.is_forward && !self.stored.is_empty() {
                self.give_up()?;
            }
            if due == [0, 0] && self.unpaired.is_empty() {
                break None;
            } else if !output.has_room() {
                break Some(self.queues[PROBE].first_time().map_or(END, |time| self.known_at(time)));
            } else if due == [0, 0] {
                output.push(self.emit_unpaired(most)?);
            } else {
                let [probe, build] = [PROBE, BUILD].map(|side| self.queues[side].take(due[side]));
                self.join(&probe, build)?.into_iter().for_each(|rows| output.push(rows));
            }
        };
        let time = match self.reached().into_iter().fold(END, Time::min) {
            END => time::shifted(all.time, offset.abs()),
            unanswered => time::shifted(unanswered, offset.max(0)),
        };
        Ok(Delta::new(output.rows, Watermark { time, ..all }, pending))
    }

    fn is_ahead(&self, input: usize) -> bool {
        let reached = self.reached();
        // The margin is for a strict comparison, which needs the right side a moment less far.
        reached[input] > time::shifted(reached[1 - input], 1)
    }

    fn add_to(&self, stats: &mut Stats) {
        self.queues.iter().for_each(|queue| queue.add_to(stats));
        stats.bytes += self.store.bytes() + self.ids.bytes() + size_of_val(&self.stored[..]);
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory("an ASOF JOIN", "Advance the watermark of the stream that is furthest back")
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        let rows = (0..).zip(&self.stored).flat_map(|(id, slots): (Id, _)| slots.iter().map(move |&slot| (id, slot)));
        self.store.save(rows, &|ids| self.ids.section(INDEXED[BUILD], ids), save)?;
        [PROBE, BUILD].into_iter().try_for_each(|side| {
            self.queues[side].batches().try_for_each(|rows| save(self.keys[side].section(QUEUED[side], rows.clone())?))
        })
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        if section.name == INDEXED[BUILD] {
            return self.join(&[], vec![section.rows(&self.store.schema)?]).map(drop);
        }
        let side = QUEUED.iter().position(|name| *name == section.name).ok_or_else(mismatch)?;
        self.queues[side].extend([section.rows([&self.probe_schema, &self.store.schema][side])?])
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.queues.iter_mut().try_for_each(Queue::sort_by_sequence)
    }
}
