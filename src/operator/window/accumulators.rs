//! What one aggregate keeps of each open group.

use arrow::array::ArrayRef;

use crate::error::Result;
use crate::expr::summary::{Durable, ForSummary, Value, Wanted};
use crate::operator::aggregate::{Arguments, Foreign, Method, Operands};
use crate::operator::buffers::{Id, KeyTable, Keyed, NO_SLOT, RowStore, Slot};
use crate::operator::runtime::{Save, Section, mismatch};

/// The state of one aggregate call, for all groups. A group is named by its id.
pub(super) trait GroupsState: Send {
    /// Makes room for the ids below `capacity`.
    fn grow(&mut self, capacity: usize);
    /// `groups` has that of each row.
    fn add(&mut self, rows: &Arguments, groups: &[Id]) -> Result<()>;
    /// The results of these groups, which are then as new.
    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>>;
    fn bytes(&self) -> usize;
    /// Saves the state of `groups`. `keyed` starts a section whose entries are of the given groups.
    fn save(&self, groups: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()>;
    /// `groups` has that of each entry.
    fn restore(&mut self, section: &Section, groups: &[Id]) -> Result<()>;
}

impl ForSummary for Box<dyn GroupsState> {
    fn make<S: Durable>(wanted: Wanted) -> Self {
        Box::new(Summing::<S> { summaries: Vec::new(), wanted })
    }
}

pub(super) fn state_for(operands: &Operands, method: Method) -> Result<Box<dyn GroupsState>> {
    let store = RowStore::new(&operands.schema)?;
    Ok(match method {
        Method::Summed(wanted) => wanted.make::<Box<dyn GroupsState>>().ok_or_else(mismatch)?,
        Method::Edge { is_last } => Box::new(Edge { is_last, slots: Vec::new(), store }),
        Method::Foreign(function) => {
            let seen = KeyTable::new(operands.types().take(function.distinct_width().unwrap_or(0)))?;
            Box::new(Gathering { function, rows: Vec::new(), seen, store })
        }
    })
}

/// Keeps a summary of each group.
struct Summing<S> {
    summaries: Vec<S>,
    wanted: Wanted,
}

impl<S: Durable> GroupsState for Summing<S> {
    fn grow(&mut self, capacity: usize) {
        self.summaries.resize(capacity, S::default());
    }

    fn add(&mut self, rows: &Arguments, groups: &[Id]) -> Result<()> {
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

    fn save(&self, groups: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        save(keyed(groups)?.with_records(groups.iter().map(|&group| self.summaries[group as usize].to_record())))
    }

    fn restore(&mut self, section: &Section, groups: &[Id]) -> Result<()> {
        for (&group, record) in groups.iter().zip(section.records()?) {
            self.summaries[group as usize] = S::from_record(&record).ok_or_else(mismatch)?;
        }
        Ok(())
    }
}

/// Keeps the first row of each group, or the last.
struct Edge {
    is_last: bool,
    slots: Vec<Slot>,
    store: RowStore,
}

impl GroupsState for Edge {
    fn grow(&mut self, capacity: usize) {
        self.slots.resize(capacity, NO_SLOT);
    }

    fn add(&mut self, rows: &Arguments, groups: &[Id]) -> Result<()> {
        /// Marks a group whose row has been found in this batch.
        const FOUND: Slot = NO_SLOT - 1;
        let mut chosen = Vec::new();
        for row in (0..groups.len()).map(|nth| if self.is_last { groups.len() - 1 - nth } else { nth }) {
            let slot = &mut self.slots[groups[row] as usize];
            if (if self.is_last { *slot != FOUND } else { *slot == NO_SLOT }) && rows.counts(row) {
                self.store.release(std::mem::replace(slot, FOUND));
                chosen.push(row as u32);
            }
        }
        if chosen.is_empty() {
            return Ok(());
        }
        for (slot, &row) in self.store.add(&rows.only(&chosen)?)?.into_iter().zip(&chosen) {
            self.slots[groups[row as usize] as usize] = slot;
        }
        self.store.compact()
    }

    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>> {
        let slots = groups.iter().map(|&group| std::mem::replace(&mut self.slots[group as usize], NO_SLOT));
        let rows = self.store.take(&Vec::from_iter(slots))?;
        self.store.compact()?;
        Ok(rows.columns().to_vec())
    }

    fn bytes(&self) -> usize {
        self.store.bytes() + size_of_val(&self.slots[..])
    }

    fn save(&self, groups: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        let rows = groups.iter().map(|&group| (group, self.slots[group as usize]));
        self.store.save(rows.filter(|&(_, slot)| slot != NO_SLOT), keyed, save)
    }

    fn restore(&mut self, section: &Section, groups: &[Id]) -> Result<()> {
        self.add(&Arguments::all(section.rows(&self.store.schema)?), groups)
    }
}

/// Keeps every row, or with `DISTINCT` the first of each kind, until the group closes.
struct Gathering {
    function: Foreign,
    /// By group: each row, and its id in `seen` if the call has `DISTINCT`.
    rows: Vec<Vec<(Slot, Id)>>,
    /// Tagged with their group.
    seen: KeyTable,
    store: RowStore,
}

impl GroupsState for Gathering {
    fn grow(&mut self, capacity: usize) {
        self.rows.resize_with(capacity, Vec::new);
    }

    fn add(&mut self, rows: &Arguments, groups: &[Id]) -> Result<()> {
        let width = self.function.distinct_width();
        let keys = width.map(|width| self.seen.encode(&rows.values.columns()[..width])).transpose()?;
        let kept = (0..groups.len()).filter(|&row| rows.counts(row)).filter_map(|row| {
            let (id, is_new) =
                keys.as_ref().map_or((0, true), |keys| self.seen.intern(groups[row].into(), keys.get(row)));
            is_new.then_some((row as u32, id))
        });
        let (kept, ids): (Vec<_>, Vec<_>) = kept.collect();
        for ((slot, id), &row) in self.store.add(&rows.only(&kept)?)?.into_iter().zip(ids).zip(&kept) {
            self.rows[groups[row as usize] as usize].push((slot, id));
        }
        self.store.compact()
    }

    fn take(&mut self, groups: &[Id]) -> Result<Vec<ArrayRef>> {
        let lists = Vec::from_iter(groups.iter().map(|&group| std::mem::take(&mut self.rows[group as usize])));
        let (slots, ids): (Vec<_>, Vec<_>) = lists.iter().flatten().copied().collect();
        ids.into_iter().filter(|_| self.function.distinct_width().is_some()).for_each(|id| self.seen.remove(id));
        let (all, mut start) = (self.store.take(&slots)?, 0);
        self.store.compact()?;
        let results = lists.iter().map(|list| {
            start += list.len();
            self.function.fold(&all.slice(start - list.len(), list.len()))
        });
        Ok(vec![self.function.column(results.collect::<Result<_>>()?)?])
    }

    fn bytes(&self) -> usize {
        let lists = self.store.len() * size_of::<(Slot, Id)>() + size_of_val(&self.rows[..]);
        self.store.bytes() + self.seen.bytes() + lists
    }

    fn save(&self, groups: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()> {
        let rows = groups.iter().flat_map(|&group| self.rows[group as usize].iter().map(move |row| (group, row.0)));
        self.store.save(rows, keyed, save)
    }

    fn restore(&mut self, section: &Section, groups: &[Id]) -> Result<()> {
        self.add(&Arguments::all(section.rows(&self.store.schema)?), groups)
    }
}
