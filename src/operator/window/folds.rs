//! What one aggregate keeps of each open group.

use arrow::array::{ArrayRef, RecordBatch};

use crate::error::Result;
use crate::expr::summary::{Maker, Summary, Value, Wanted};
use crate::operator::aggregate::{Arguments, Foreign, Method, Operands};
use crate::operator::key_table::{Id, KeyTable};
use crate::operator::pool::{NO_SLOT, Pool, Slot};
use crate::operator::snapshot::{Restore, Save, restore_part, save_part};
use crate::operator::upgrade::Layout;

pub(super) trait Fold: Send {
    /// `groups` has that of each row. All are below `capacity`.
    fn add(&mut self, rows: &Arguments, groups: &[Id], capacity: usize) -> Result<()>;
    /// The results of these groups, which are then as new.
    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>>;
    fn bytes(&self) -> usize;
    fn save(&self, save: Save<'_>) -> Result<()>;
    fn restore(&mut self, next: Restore<'_>) -> Result<()>;
}

pub(super) struct Folds;

impl Maker for Folds {
    type Made = Box<dyn Fold>;

    fn make<S: Summary>(wanted: Wanted) -> Box<dyn Fold> {
        Box::new(Summing::<S> { summaries: Vec::new(), wanted })
    }
}

pub(super) fn fold_for(operands: &Operands, method: Method<Box<dyn Fold>>) -> Result<Box<dyn Fold>> {
    let pool = Pool::new(&operands.schema)?;
    Ok(match method {
        Method::Summed(fold) => fold,
        Method::First => Box::new(Edge { is_last: false, slots: Vec::new(), pool }),
        Method::Last => Box::new(Edge { is_last: true, slots: Vec::new(), pool }),
        Method::Foreign(function) => {
            let seen = KeyTable::new(operands.types().take(function.distinct_width().unwrap_or(0)))?;
            Box::new(Gathering { function, rows: Vec::new(), seen, pool })
        }
    })
}

struct Summing<S> {
    summaries: Vec<S>,
    wanted: Wanted,
}

impl<S: Summary> Fold for Summing<S> {
    fn add(&mut self, rows: &Arguments, groups: &[Id], capacity: usize) -> Result<()> {
        self.summaries.resize(capacity, S::default());
        S::Value::each(rows.values.columns(), |row, value| {
            if rows.counts(row) {
                self.summaries[groups[row] as usize].add(value);
            }
        })
    }

    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>> {
        let summaries = Vec::from_iter(groups.iter().map(|&group| std::mem::take(&mut self.summaries[group as usize])));
        Ok(vec![S::results(&summaries, &self.wanted)?])
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.summaries[..])
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        save_part(save, &self.summaries, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.summaries = next.summaries(Layout::ByGroup, &self.wanted)?;
        Ok(())
    }
}

/// Keeps the first row of each group, or the last.
struct Edge {
    is_last: bool,
    slots: Vec<Slot>,
    pool: Pool,
}

impl Fold for Edge {
    fn add(&mut self, rows: &Arguments, groups: &[Id], capacity: usize) -> Result<()> {
        /// Marks a group whose row has been found in this batch.
        const FOUND: Slot = NO_SLOT - 1;
        self.slots.resize(capacity, NO_SLOT);
        let mut chosen = Vec::new();
        let mut consider = |row: usize| {
            let slot = &mut self.slots[groups[row] as usize];
            if (if self.is_last { *slot != FOUND } else { *slot == NO_SLOT }) && rows.counts(row) {
                self.pool.release(std::mem::replace(slot, FOUND));
                chosen.push(row as u32);
            }
        };
        if self.is_last {
            (0..groups.len()).rev().for_each(&mut consider)
        } else {
            (0..groups.len()).for_each(consider)
        }
        if chosen.is_empty() {
            return Ok(());
        }
        for (slot, &row) in self.pool.add(&rows.only(chosen.clone())?)?.into_iter().zip(&chosen) {
            self.slots[groups[row as usize] as usize] = slot;
        }
        self.pool.tidy()
    }

    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>> {
        let slots = groups.iter().map(|&group| std::mem::replace(&mut self.slots[group as usize], NO_SLOT));
        let rows = self.pool.take(&Vec::from_iter(slots))?;
        self.pool.tidy()?;
        Ok(rows.columns().to_vec())
    }

    fn bytes(&self) -> usize {
        self.pool.bytes() + size_of_val(&self.slots[..])
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.pool.save(save)?;
        save_part(save, &self.slots, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.pool.restore(next)?;
        (self.slots, []) = restore_part(next)?;
        Ok(())
    }
}

/// Keeps every row, or with `DISTINCT` the first of each kind, until the group closes.
struct Gathering {
    function: Foreign,
    /// By group: each row, and its id in `seen` if the call has `DISTINCT`.
    rows: Vec<Vec<(Slot, Id)>>,
    /// Tagged with their group.
    seen: KeyTable,
    pool: Pool,
}

impl Fold for Gathering {
    fn add(&mut self, rows: &Arguments, groups: &[Id], capacity: usize) -> Result<()> {
        self.rows.resize_with(capacity, Vec::new);
        let width = self.function.distinct_width();
        let keys = width.map(|width| self.seen.encode(&rows.values.columns()[..width])).transpose()?;
        let kept = (0..groups.len()).filter(|&row| rows.counts(row)).filter_map(|row| {
            let (id, is_new) =
                keys.as_ref().map_or((0, true), |keys| self.seen.intern(groups[row].into(), keys.get(row)));
            is_new.then_some((row as u32, id))
        });
        let (kept, ids): (Vec<_>, Vec<_>) = kept.collect();
        for ((slot, id), &row) in self.pool.add(&rows.only(kept.clone())?)?.into_iter().zip(ids).zip(&kept) {
            self.rows[groups[row as usize] as usize].push((slot, id));
        }
        self.pool.tidy()
    }

    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>> {
        let lists = Vec::from_iter(groups.iter().map(|&group| std::mem::take(&mut self.rows[group as usize])));
        let (slots, ids): (Vec<_>, Vec<_>) = lists.iter().flatten().copied().collect();
        ids.into_iter().filter(|_| self.function.distinct_width().is_some()).for_each(|id| self.seen.remove(id));
        let (all, mut start): (RecordBatch, _) = (self.pool.take(&slots)?, 0);
        self.pool.tidy()?;
        let results = lists.iter().map(|list| {
            start += list.len();
            self.function.fold(&all.slice(start - list.len(), list.len()))
        });
        Ok(vec![self.function.column(results.collect::<Result<_>>()?)?])
    }

    fn bytes(&self) -> usize {
        self.pool.bytes() + self.pool.len() * size_of::<(Slot, Id)>() + self.seen.bytes() + size_of_val(&self.rows[..])
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.pool.save(save)?;
        self.seen.save(save)?;
        save_part(save, &self.rows, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.pool.restore(next)?;
        self.seen.restore(next)?;
        (self.rows, []) = restore_part(next)?;
        Ok(())
    }
}
