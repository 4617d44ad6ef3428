//! `ASOF JOIN`: each left row with the nearest right row of its key.

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use smallvec::SmallVec;

use super::keys::JoinKeys;
use super::{BLOCK_PAIRS, JoinKey, JoinSpec};
use crate::error::Result;
use crate::operator::key_table::KeyTable;
use crate::operator::pool::{NO_SLOT, Pool, Slot};
use crate::operator::queue::Queue;
use crate::operator::snapshot::{Restore, Save, restore_part, save_part};
use crate::operator::stage::{Operator, Purpose, exactly, known, known_at, own_columns, with_known};
use crate::operator::{Compiler, Delta, Load, Resources, Stage};
use crate::types::time::{self, END, Time};

const PURPOSE: Purpose = Purpose("an ASOF JOIN", "Advance the watermark of the stream that is furthest back");

/// Which right row is the nearest. The *mark* of a left row is its time plus `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Nearest {
    pub offset: i64,
    /// The first one at or after the mark, instead of the last one at or before it.
    pub is_forward: bool,
    /// One at the mark itself does not count.
    pub is_strict: bool,
}

/// One side is *stored* by key, and each row of the other *asks* for what is stored up to its time. Backwards, the
/// right side is stored and only its last row kept. Forwards, the left side is, and the row that asks takes them all.
pub(crate) struct AsOf {
    nearest: Nearest,
    /// These have the asking side first.
    keys: [JoinKey; 2],
    queues: [Queue; 2],
    ids: KeyTable,
    stored: Vec<SmallVec<[Slot; 2]>>,
    pool: Pool,
    asking_schema: SchemaRef,
    schema: SchemaRef,
}

/// Rows of the stored side, in order, that are still to be stored.
struct Incoming {
    batches: Vec<(JoinKeys, RecordBatch, Vec<Slot>)>,
    next: (usize, usize),
    /// No longer stored, but perhaps in the output.
    dropped: Vec<Slot>,
}

impl AsOf {
    /// Both inputs are in order of time.
    pub fn stage(
        spec: &JoinSpec,
        nearest: Nearest,
        inputs: &[Compiler<'_>; 2],
        output: &Schema,
        resources: &Resources,
    ) -> Result<Stage> {
        let (asking, stored) = if nearest.is_forward { (1, 0) } else { (0, 1) };
        let keys = [spec.key(asking, &inputs[asking])?, spec.key(stored, &inputs[stored])?];
        let join = Self {
            nearest,
            ids: KeyTable::new(keys[1].types())?,
            keys,
            queues: Default::default(),
            stored: Vec::new(),
            pool: Pool::new(&with_known(inputs[stored].schema().fields()))?,
            asking_schema: with_known(inputs[asking].schema().fields()),
            schema: with_known(output.fields()),
        };
        Ok(Stage::new(join, PURPOSE, resources))
    }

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
                let (id, _) = self.ids.intern(key.is_none().into(), keys.with_nulls().get(row));
                self.stored.resize_with(self.ids.capacity(), SmallVec::new);
                if !self.nearest.is_forward {
                    incoming.dropped.extend(self.stored[id as usize].pop());
                }
                self.stored[id as usize].push(slots[row]);
            }
            incoming.next = (incoming.next.0 + 1, 0);
        }
    }

    fn answer(&mut self, batch: &RecordBatch, incoming: &mut Incoming) -> Result<RecordBatch> {
        let (keys, mut askers, mut slots) = (self.keys[0].of(batch)?, Vec::new(), Vec::new());
        for (row, &time) in known(batch).iter().enumerate() {
            self.store_through(self.limit(time), incoming);
            let id = keys.get(row).filter(|_| time != END).and_then(|key| self.ids.find(0, key));
            match id {
                Some(id) if self.nearest.is_forward => {
                    slots.extend(self.stored[id as usize].drain(..));
                    askers.resize(slots.len(), row as u32);
                }
                _ if self.nearest.is_forward => {}
                id => slots.push(id.map_or(NO_SLOT, |id| self.stored[id as usize][0])),
            }
        }
        if self.nearest.is_forward {
            let partners = arrow::compute::take_record_batch(batch, &arrow::array::UInt32Array::from(askers))?;
            let left = self.pool.take(&slots)?;
            return self.rows(&left, &partners);
        }
        self.rows(batch, &self.pool.rows(&slots)?)
    }

    fn rows(&self, left: &RecordBatch, right: &RecordBatch) -> Result<RecordBatch> {
        let times = known(left).iter().map(|&time| time::shifted(time, self.nearest.offset.max(0)));
        known_at(&self.schema, own_columns(left).chain(own_columns(right)), Vec::from_iter(times))
    }

    /// The left rows that a forward join has found no partner for.
    fn unpaired(&mut self) -> Result<Vec<RecordBatch>> {
        let (slots, nulls) = (Vec::from_iter(self.stored.drain(..).flatten()), Pool::new(&self.asking_schema)?);
        let rows = |slots: &[Slot]| self.rows(&self.pool.rows(slots)?, &nulls.rows(&vec![NO_SLOT; slots.len()])?);
        slots.chunks(BLOCK_PAIRS).map(rows).collect()
    }
}

impl Operator for AsOf {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let (mut output, mut sides) = (Delta::after_all(&inputs), exactly::<2>(inputs)?);
        let offset = self.nearest.offset;
        output.watermark = match sides[0].complete_before().min(time::shifted(sides[1].complete_before(), -offset)) {
            END => time::shifted(output.watermark, offset.abs()),
            unanswered => time::shifted(unanswered, offset.max(0)),
        };
        sides.rotate_left(self.nearest.is_forward.into());
        let [mut asking, mut stored] = sides;
        self.queues[0].extend(std::mem::take(&mut asking.rows))?;
        self.queues[1].extend(std::mem::take(&mut stored.rows))?;

        let reach = self.limit(0);
        let questions = self.queues[0].take_while(|time| stored.is_past(time::shifted(time, reach)));
        let horizon = self.limit(self.queues[0].first_time().unwrap_or(asking.complete_before()));
        let mut incoming = Incoming { batches: Vec::new(), next: (0, 0), dropped: Vec::new() };
        for batch in self.queues[1].take_while(|time| time <= horizon) {
            incoming.batches.push((self.keys[1].of(&batch)?, batch.clone(), self.pool.add(&batch)?));
        }
        output.rows = questions.iter().map(|batch| self.answer(batch, &mut incoming)).collect::<Result<_>>()?;
        self.store_through(END, &mut incoming);
        if output.finished && self.nearest.is_forward {
            output.rows.extend(self.unpaired()?);
        }
        incoming.dropped.into_iter().for_each(|slot| self.pool.release(slot));
        self.pool.tidy()?;
        Ok(output)
    }

    fn add_to(&self, load: &mut Load) {
        self.queues.iter().for_each(|queue| queue.add_to(load));
        load.bytes += self.pool.bytes() + self.ids.bytes() + size_of_val(&self.stored[..]);
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.queues.iter().try_for_each(|queue| queue.save(save))?;
        self.ids.save(save)?;
        self.pool.save(save)?;
        save_part(save, &self.stored, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        let schemas = [&self.asking_schema, self.pool.schema()];
        self.queues.iter_mut().zip(schemas).try_for_each(|(queue, schema)| queue.restore(next, schema))?;
        self.ids.restore(next)?;
        self.pool.restore(next)?;
        (self.stored, []) = restore_part(next)?;
        Ok(())
    }
}
