//! The join of two inputs whose times may differ by only so much.
//!
//! Each side keeps its rows by key for as long as a partner can still come. A new row is paired with those that the
//! other side has, so a pair is given as soon as the watermark has passed the later of its rows.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use super::{BLOCK_PAIRS, FIRST_APPETITE, JoinKey, JoinSpec, Residual, appetite_after};
use crate::error::Result;
use crate::operator::key_table::{Id, KeyTable};
use crate::operator::pool::{NO_SLOT, Pool, Slot};
use crate::operator::queue::Queue;
use crate::operator::snapshot::{PIECE_ROWS, Restore, Save, restore_part, save_part};
use crate::operator::stage::{Operator, Purpose, exactly, known, known_at, with_known};
use crate::operator::{Compiler, Delta, Load, Resources, Stage};
use crate::types::time::{self, END, Time};

const PURPOSE: Purpose = Purpose("a join of two streams", "Narrow its time bound, or equate a key in ON");

/// A row that one side holds.
#[derive(Clone, Copy)]
struct Held {
    time: Time,
    slot: Slot,
    /// `None` if it can have no partner.
    key: Option<Id>,
}

struct Side {
    key: JoinKey,
    keeps_unpaired: bool,
    /// How much later than a row its partner can be.
    reach: RangeInclusive<i64>,
    /// The rows that the other side's watermark has not passed.
    queue: Queue,
    keys: KeyTable,
    by_key: Vec<VecDeque<(Time, Slot)>>,
    in_order: VecDeque<Held>,
    /// By slot: the row's number, and whether it has had a partner.
    marks: Vec<(u64, bool)>,
    count: u64,
    pool: Pool,
    width: usize,
}

impl Side {
    /// Returns the rows' slots.
    fn add(&mut self, batch: &RecordBatch) -> Result<Vec<Slot>> {
        let (keys, slots) = (self.key.of(batch)?, self.pool.add(batch)?);
        self.marks.resize(self.pool.capacity(), (0, false));
        for (row, (&time, &slot)) in known(batch).iter().zip(&slots).enumerate() {
            let key = keys.get(row).filter(|_| time != END).map(|key| self.keys.intern(0, key).0);
            self.by_key.resize_with(self.keys.capacity(), VecDeque::new);
            key.into_iter().for_each(|key| self.by_key[key as usize].push_back((time, slot)));
            self.in_order.push_back(Held { time, slot, key });
            self.marks[slot as usize] = (self.count, false);
            self.count += 1;
        }
        Ok(slots)
    }

    fn rows_of(&self, key: &[u8], times: RangeInclusive<Time>) -> impl Iterator<Item = &(Time, Slot)> {
        self.keys.find(0, key).into_iter().flat_map(move |key| {
            let (rows, last) = (&self.by_key[key as usize], *times.end());
            rows.range(rows.partition_point(|(time, _)| time < times.start())..).take_while(move |row| row.0 <= last)
        })
    }

    /// When the last partner of a row could come.
    fn deadline(&self, time: Time) -> Time {
        time::shifted(time, 0.max(*self.reach.end()))
    }

    /// The rows that can have no further partner. They stay in the pool.
    fn expire(&mut self, frontier: &Delta) -> Vec<Held> {
        let count = self.in_order.partition_point(|row| frontier.is_past(self.deadline(row.time)));
        let expired = Vec::from_iter(self.in_order.drain(..count));
        for key in expired.iter().filter_map(|row| row.key) {
            self.by_key[key as usize].pop_front();
            if self.by_key[key as usize].is_empty() {
                self.by_key[key as usize] = VecDeque::new();
                self.keys.remove(key);
            }
        }
        expired
    }
}

/// When it was known, and its row on each side.
type Pair = (Time, [Slot; 2]);

/// Both inputs are in order of time. Pairs come in the order in which they were known, then by left row and right.
pub(crate) struct TimedJoin {
    sides: [Side; 2],
    residual: Option<Residual>,
    resources: Resources,
    appetite: usize,
    schema: SchemaRef,
}

impl TimedJoin {
    /// In each pair, the right time minus the left one is within `reach`.
    pub fn stage(
        spec: &JoinSpec,
        reach: RangeInclusive<i64>,
        inputs: &[Compiler<'_>; 2],
        output: &Schema,
        resources: &Resources,
    ) -> Result<Stage> {
        let side = |side: usize, reach| {
            let (key, fields) = (spec.key(side, &inputs[side])?, inputs[side].schema().fields());
            Result::<_>::Ok(Side {
                keys: KeyTable::new(key.types())?,
                key,
                keeps_unpaired: spec.keeps_unpaired[side],
                reach,
                queue: Queue::default(),
                by_key: Vec::new(),
                in_order: VecDeque::new(),
                marks: Vec::new(),
                count: 0,
                pool: Pool::new(&with_known(fields))?,
                width: fields.len(),
            })
        };
        let join = Self {
            sides: [side(0, reach.clone())?, side(1, -reach.end()..=-reach.start())?],
            residual: Residual::new(spec, inputs, resources.errors.clone())?,
            resources: resources.clone(),
            appetite: FIRST_APPETITE,
            schema: with_known(output.fields()),
        };
        Ok(Stage::new(join, PURPOSE, resources))
    }

    /// Adds rows to one side, and their pairs to `found`.
    fn add(&mut self, side: usize, batch: &RecordBatch, found: &mut Vec<Pair>) -> Result<()> {
        let (slots, keys) = (self.sides[side].add(batch)?, self.sides[side].key.of(batch)?);
        let mut candidates = Vec::new();
        for (row, (&time, &slot)) in known(batch).iter().zip(&slots).enumerate() {
            let Some(key) = keys.get(row).filter(|_| time != END) else { continue };
            let reach = &self.sides[side].reach;
            let times = time::shifted(time, *reach.start())..=time::shifted(time, *reach.end());
            candidates.extend(self.sides[1 - side].rows_of(key, times).map(|&(other_time, other)| {
                (time.max(other_time), if side == 0 { [slot, other] } else { [other, slot] })
            }));
            if candidates.len() >= BLOCK_PAIRS {
                self.test(std::mem::take(&mut candidates), found)?;
            }
        }
        self.test(candidates, found)
    }

    fn test(&mut self, mut pairs: Vec<Pair>, found: &mut Vec<Pair>) -> Result<()> {
        self.resources.interrupt.check()?;
        if let Some(residual) = self.residual.as_ref().filter(|_| !pairs.is_empty()) {
            let holds = residual.test(pairs.len(), |side, columns| {
                self.sides[side].pool.columns(&slots_of(&pairs, side), columns.iter().copied())
            })?;
            pairs = holds.values().set_indices().map(|pair| pairs[pair]).collect();
        }
        for (side, slot) in pairs.iter().flat_map(|(_, slots)| slots.iter().enumerate()) {
            self.sides[side].marks[*slot as usize].1 = true;
        }
        found.append(&mut pairs);
        let row_bytes = size_of::<Pair>() + self.schema.fields().len() * size_of::<u64>();
        if found.len() * row_bytes > self.resources.memory_limit() { Err(PURPOSE.out_of_memory()) } else { Ok(()) }
    }

    fn rows(&self, pairs: &[Pair]) -> Result<RecordBatch> {
        let columns = |side: usize| self.sides[side].pool.columns(&slots_of(pairs, side), 0..self.sides[side].width);
        known_at(&self.schema, [columns(0)?, columns(1)?].concat(), Vec::from_iter(pairs.iter().map(|pair| pair.0)))
    }
}

fn slots_of(pairs: &[Pair], side: usize) -> Vec<Slot> {
    pairs.iter().map(|(_, slots)| slots[side]).collect()
}

impl Operator for TimedJoin {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let (output, mut found, mut count) = (Delta::after_all(&inputs), Vec::new(), 0);
        for (side, input) in exactly::<2>(inputs)?.into_iter().enumerate() {
            self.sides[side].queue.extend(input.rows)?;
            for batch in self.sides[side].queue.take_while(|time| output.is_past(time)) {
                count += batch.num_rows();
                self.add(side, &batch, &mut found)?;
            }
        }
        self.appetite = appetite_after(self.appetite, count, found.len());
        let expired = self.sides.each_mut().map(|side| side.expire(&output));
        for (index, (side, expired)) in self.sides.iter().zip(&expired).enumerate() {
            let unpaired = expired.iter().filter(|row| side.keeps_unpaired && !side.marks[row.slot as usize].1);
            let alone = |slot| if index == 0 { [slot, NO_SLOT] } else { [NO_SLOT, slot] };
            found.extend(unpaired.map(|row| (side.deadline(row.time), alone(row.slot))));
        }
        let number =
            |side: usize, slot: Slot| self.sides[side].marks.get(slot as usize).map_or(u64::MAX, |mark| mark.0);
        found.sort_by_key(|&(time, [left, right])| (time, number(0, left), number(1, right)));
        let rows = found.chunks(BLOCK_PAIRS).map(|pairs| self.rows(pairs)).collect::<Result<_>>()?;
        for (side, expired) in self.sides.iter_mut().zip(expired) {
            expired.into_iter().for_each(|row| side.pool.release(row.slot));
            side.pool.tidy()?;
        }
        Ok(Delta { rows, ..output })
    }

    fn add_to(&self, load: &mut Load) {
        const ROW_BYTES: usize = size_of::<Held>() + size_of::<(Time, Slot)>() + size_of::<(u64, bool)>();
        for side in &self.sides {
            side.queue.add_to(load);
            load.bytes += side.pool.bytes() + side.keys.bytes() + side.in_order.len() * ROW_BYTES;
        }
    }

    fn appetite(&self) -> usize {
        self.appetite
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        for side in &self.sides {
            side.queue.save(save)?;
            let slots = Vec::from_iter(side.in_order.iter().map(|row| row.slot));
            save_part(save, &slots.len(), [])?;
            for slots in slots.chunks(PIECE_ROWS) {
                let are_paired = Vec::from_iter(slots.iter().map(|&slot| side.marks[slot as usize].1));
                save_part(save, &are_paired, [side.pool.rows(slots)?])?;
            }
        }
        Ok(())
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        for side in &mut self.sides {
            side.queue.restore(next, side.pool.schema())?;
            let (count, []): (usize, _) = restore_part(next)?;
            while side.in_order.len() < count {
                let (are_paired, [rows]): (Vec<bool>, _) = restore_part(next)?;
                for (slot, is_paired) in side.add(&next.rows(rows, side.pool.schema())?)?.into_iter().zip(are_paired) {
                    side.marks[slot as usize].1 = is_paired;
                }
            }
        }
        Ok(())
    }
}
