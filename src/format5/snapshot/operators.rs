//! Turns the pieces of each kind of operator into sections.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::DataType;
use itertools::Itertools;
use serde::Deserialize;

use super::pieces::{Bookmark, Id, KeyTable, NO_ROW, Piece, Pieces, Pool, at};
use super::summaries::Saved;
use super::values::{Casts, FrozenColumn};
use crate::error::Result;
use crate::expr::summary::Wanted;
use crate::operator::aggregate::{self, Method};
use crate::operator::{ASKED_FOR, Compiler, GroupSpec, SECTION_ROWS, Section, SlidingFunction, SlidingSpec};
use crate::operator::{known, known_at, mismatch, own_columns, with_sequence};
use crate::pattern::strategy::Strategy;
use crate::store::Batch;
use crate::store::format::snapshot::{self, Counter, INDEXED, KEYS, QUEUED, ROWS, TOTALS};
use crate::types::time::{MIN_TIME, Time};

/// By their numbers in format 5.
const STRATEGIES: [Strategy; 3] = [Strategy::Eager, Strategy::LiveFirst, Strategy::ArchiveFirst];

/// Reads the pieces of one operator, and restores that.
pub(super) struct Reader<'a, 'b> {
    pub pieces: &'a mut Pieces<'b>,
    pub restore: &'a mut dyn FnMut(Section) -> Result<()>,
    /// What precedes the names of the operator's tables.
    pub prefix: &'a str,
    pub changed_types: &'a [DataType],
    pub frozen: &'a [FrozenColumn],
    /// Format 5 has no sequence numbers. They are given in the order in which the old operator would have emitted.
    pub next_sequence: i64,
}

/// Rows of a pool, each after its number in its partition.
type NumberedRows = Vec<(u64, Id)>;
/// Its start, its end, its number and its rows.
type Session = (Time, Time, u64, Vec<Id>);

/// What one call keeps, by the number of a group or a partition.
enum CallState {
    Summaries(Vec<snapshot::Stacks>),
    Rows(Pool, Vec<NumberedRows>),
    Ranks(Vec<(u64, u64)>),
}

#[derive(Deserialize)]
struct Cursor {
    rows: u64,
    done: u64,
    positions: Vec<i64>,
    last_position: i64,
    frame_ends: Vec<[u64; 2]>,
}

/// What a sliding window keeps beside its rows. The fields that start with an underscore follow from the others.
#[derive(Deserialize)]
struct Progress {
    cursors: Vec<Cursor>,
    pending: Vec<Vec<Id>>,
    _pending_times: BTreeMap<Time, usize>,
    queued: Vec<(Id, i64)>,
    _last: (i64, Time, Time),
}

/// Puts `sequence` before the last column.
fn numbered_with(rows: &RecordBatch, sequence: impl Iterator<Item = i64>) -> Result<RecordBatch> {
    let schema = with_sequence(&rows.schema_ref().fields()[..rows.num_columns() - 1].into());
    let sequence: ArrayRef = Arc::new(Int64Array::from_iter_values(sequence.take(rows.num_rows())));
    known_at(&schema, own_columns(rows).chain([sequence]), known(rows).to_vec())
}

impl Reader<'_, '_> {
    fn emit(&mut self, section: Section) -> Result<()> {
        self.emit_as(section, false)
    }

    fn emit_as(&mut self, mut section: Section, is_matcher: bool) -> Result<()> {
        section.name.insert_str(0, self.prefix);
        section.upgrade = Some(Arc::new(Casts { frozen: self.frozen.to_vec(), is_matcher }));
        (self.restore)(section)
    }

    fn numbered(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        self.next_sequence += rows.num_rows() as i64;
        numbered_with(rows, self.next_sequence - rows.num_rows() as i64..)
    }

    /// Ends the state of a keyed operator.
    fn sharding(&mut self) -> Result<()> {
        let record = snapshot::Sharding { next_sequence: self.next_sequence, is_split: false };
        self.emit(Section::new(snapshot::SHARDING).with_records([record]))
    }

    fn reorder(&mut self) -> Result<impl Iterator<Item = RecordBatch> + use<>> {
        let Piece::Reorder { held } = self.pieces.next()? else { return Err(mismatch()) };
        Ok(held.into_iter().map(|Batch(rows)| rows))
    }

    pub fn sort(&mut self) -> Result<()> {
        self.reorder()?.try_for_each(|rows| self.emit(Section::new(QUEUED[0]).with_rows(rows)))
    }

    pub fn numbering(&mut self) -> Result<()> {
        let value = self.pieces.counters::<u64>()? as i64;
        self.emit(Section::new(TOTALS).with_records([Counter { value }]))
    }

    pub fn union(&mut self, branches: usize) -> Result<()> {
        (0..branches as i64).try_for_each(|branch| {
            let mut held = self.reorder()?.map(|rows| numbered_with(&rows, std::iter::repeat(branch)));
            held.try_for_each(|rows| self.emit(Section::new(ROWS).with_rows(rows?)))
        })
    }

    pub fn matcher(&mut self) -> Result<()> {
        loop {
            match self.pieces.next()? {
                Piece::Partitions { keys, bookmarks, rows } => self.partitions(&keys.0, bookmarks, rows.0)?,
                Piece::Matcher { rows_in, latest } => {
                    return self.emit(Section::new(TOTALS).with_records([snapshot::Matcher { rows_in, latest }]));
                }
                _ => return Err(mismatch()),
            }
        }
    }

    fn partitions(&mut self, keys: &RecordBatch, bookmarks: Vec<Bookmark>, rows: RecordBatch) -> Result<()> {
        let owners = bookmarks.iter().zip(0..).flat_map(|(bookmark, key)| bookmark.rows.clone().map(move |_| key));
        let keys_of_rows = take_arrays(keys.columns(), &UInt32Array::from_iter_values(owners), None)?;
        let records = bookmarks.into_iter().map(|Bookmark { rows, untested, open, next, matches, floor, covered }| {
            let open = open.into_iter().map(|(start, reported)| snapshot::Attempt { start, reported }).collect();
            snapshot::Bookmark { first_row: rows.start, untested, open, next, matches, floor, covered }
        });
        self.emit(
            Section::new(KEYS).with_keys(keys.columns().into(), vec![0; keys.num_rows()])?.with_records(records),
        )?;
        self.emit_as(Section::new(ROWS).with_keys(keys_of_rows, vec![0; rows.num_rows()])?.with_rows(rows), true)
    }

    pub fn side(&mut self) -> Result<()> {
        if let Some(Piece::Reorder { held }) = self.pieces.next_if(|piece| matches!(piece, Piece::Reorder { .. }))? {
            held.into_iter().try_for_each(|Batch(rows)| self.emit(Section::new(QUEUED[0]).with_rows(rows)))?;
        }
        self.matcher()
    }

    pub fn correlation(&mut self) -> Result<()> {
        let (waiting, paired) = loop {
            match self.pieces.next()? {
                Piece::Precedents(Batch(rows)) => self.emit(Section::new(snapshot::PRECEDENTS).with_rows(rows))?,
                Piece::Correlator { waiting, paired } => break (waiting, paired),
                _ => return Err(mismatch()),
            }
        };
        waiting.into_iter().try_for_each(|Batch(rows)| self.emit(Section::new(snapshot::WAITING).with_rows(rows)))?;
        let (strategy, reason, floor) = match self.pieces.next_if(|piece| matches!(piece, Piece::Laziness { .. }))? {
            Some(Piece::Laziness { strategy, reason, floor }) => (*at(&STRATEGIES, strategy)?, reason, floor),
            _ => (Strategy::Eager, ASKED_FOR.into(), MIN_TIME),
        };
        let record = snapshot::Correlation { paired, strategy: strategy.name().into(), reason, floor };
        self.emit(Section::new(TOTALS).with_records([record]))
    }

    pub fn sessions(&mut self) -> Result<()> {
        let (pool, keys) = (self.pieces.pool()?, self.pieces.key_table()?);
        let (open, begun): (Vec<Session>, u64) = self.pieces.counters()?;
        let sessions: Vec<_> =
            keys.ids.iter().map(|&id| at(&open, id).map(|it| (id, it.2 as i64, &it.3))).try_collect()?;
        let rows =
            sessions.into_iter().flat_map(|(id, number, slots)| slots.iter().map(move |&slot| (id, number, slot)));
        for part in &rows.chunks(SECTION_ROWS) {
            let (ids, numbers, slots): (Vec<_>, Vec<_>, Vec<_>) = part.collect();
            self.emit(keys.section(ROWS, ids)?.with_rows(numbered_with(&pool.rows(slots)?, numbers.into_iter())?))?;
        }
        self.next_sequence = begun as i64 + 1;
        self.sharding()
    }

    fn summaries(&mut self, wanted: &Wanted, has_stacks: bool) -> Result<CallState> {
        let Piece::Part { counters, .. } = self.pieces.next()? else { return Err(mismatch()) };
        let converted = Saved { bytes: &counters, has_stacks }.convert(wanted, self.changed_types);
        converted.map(CallState::Summaries).ok_or_else(mismatch)
    }

    /// Restores one call for the groups or partitions `ids`.
    fn call(&mut self, table: &str, state: &CallState, keys: &KeyTable, ids: &[Id], is_sliding: bool) -> Result<()> {
        let section = keys.section(table, ids.iter().copied())?;
        match state {
            CallState::Summaries(all) => {
                let own: Vec<_> = ids.iter().map(|&id| at(all, id).cloned()).try_collect()?;
                match is_sliding {
                    true => self.emit(section.with_records(own)),
                    false => self.emit(section.with_records(own.into_iter().map(|stacks| stacks.back))),
                }
            }
            // Only a dense rank keeps any.
            CallState::Ranks(all) if all.is_empty() => Ok(()),
            CallState::Ranks(all) => {
                let own = ids.iter().map(|&id| at(all, id).map(|&(plain, dense)| snapshot::Rank { plain, dense }));
                self.emit(section.with_records(own.collect::<Result<Vec<_>>>()?))
            }
            CallState::Rows(pool, lists) => {
                let rows_of = |&id: &Id| lists.get(id as usize).into_iter().flatten().map(move |it| (id, it.0, it.1));
                ids.iter().flat_map(rows_of).chunks(SECTION_ROWS).into_iter().try_for_each(|part| {
                    let (ids, numbers, slots): (Vec<_>, Vec<_>, Vec<_>) = part.collect();
                    let numbers = numbers.into_iter().map(|number| Counter { value: number as i64 });
                    self.emit(keys.section(table, ids)?.with_records(numbers).with_rows(pool.rows(slots)?))
                })
            }
        }
    }

    fn group_call(&mut self, method: &Method) -> Result<CallState> {
        if let Method::Summed(wanted) = method {
            return self.summaries(wanted, false);
        }
        let (pool, lists) = (
            self.pieces.pool()?,
            if let Method::Foreign(_) = method {
                let (_seen, lists): (_, Vec<Vec<(Id, Id)>>) = (self.pieces.key_table()?, self.pieces.counters()?);
                lists.into_iter().map(|list| list.into_iter().map(|(slot, _)| (0, slot)).collect()).collect()
            } else {
                let slots = self.pieces.counters::<Vec<Id>>()?.into_iter();
                slots.map(|slot| Vec::from_iter((slot != NO_ROW).then_some((0, slot)))).collect()
            },
        );
        Ok(CallState::Rows(pool, lists))
    }

    pub fn groups(&mut self, spec: &GroupSpec, input: &Compiler<'_>) -> Result<()> {
        let methods = spec.calls(input)?.into_iter().map(|(_, method)| method).enumerate();
        let calls: Vec<_> =
            methods.map(|(index, it)| self.group_call(&it).map(|state| (it.table(index), state))).try_collect()?;
        let (keys, open): (_, BTreeMap<Time, Vec<Id>>) = (self.pieces.key_table()?, self.pieces.counters()?);
        let ids = open.into_values().flatten().collect_vec();
        self.next_sequence = ids.len() as i64;
        if !ids.is_empty() {
            let records = (0..self.next_sequence).map(|sequence| snapshot::Group { sequence });
            self.emit(keys.section(KEYS, ids.iter().copied())?.with_records(records))?;
            calls.iter().try_for_each(|(table, state)| self.call(table, state, &keys, &ids, false))?;
        }
        self.sharding()
    }

    fn sliding_call(
        &mut self,
        index: usize,
        function: &SlidingFunction,
        input: &Compiler<'_>,
    ) -> Result<(String, CallState)> {
        match function {
            SlidingFunction::Rank { .. } => {
                Ok((snapshot::call(index, snapshot::RANKS), CallState::Ranks(self.pieces.counters()?)))
            }
            SlidingFunction::Aggregate(call)
                if let (_, method @ Method::Summed(wanted)) = &aggregate::compile(input, call)? =>
            {
                Ok((method.table(index), self.summaries(wanted, true)?))
            }
            _ => {
                let (pool, lists): (_, Vec<(u64, NumberedRows)>) = (self.pieces.pool()?, self.pieces.counters()?);
                Ok((
                    snapshot::call(index, ROWS),
                    CallState::Rows(pool, lists.into_iter().map(|(_, rows)| rows).collect()),
                ))
            }
        }
    }

    pub fn sliding(&mut self, spec: &SlidingSpec, input: &Compiler<'_>) -> Result<()> {
        let calls = spec.calls.iter().enumerate().map(|(index, call)| self.sliding_call(index, &call.function, input));
        let calls: Vec<_> = calls.try_collect()?;
        let (keys, queue, pool) = (self.pieces.key_table()?, self.pieces.queue()?, self.pieces.pool()?);
        let Progress { cursors, pending, queued, .. } = self.pieces.counters()?;
        if !keys.ids.is_empty() {
            let records = keys.ids.iter().map(|&id| at(&cursors, id)).map_ok(|it| snapshot::WindowPartition {
                rows: it.rows,
                done: it.done,
                positions: it.positions.clone(),
                last_position: it.last_position,
                frame_ends: it.frame_ends.concat(),
            });
            self.emit(keys.section(KEYS, keys.ids.clone())?.with_records(records.collect::<Result<Vec<_>>>()?))?;
            calls.iter().try_for_each(|(table, state)| self.call(table, state, &keys, &keys.ids, true))?;
        }
        self.pooled_rows(ROWS, &keys, &pool, &pending)?;
        let mut queued = queued.into_iter();
        for rows in queue {
            let (ids, positions): (Vec<_>, Vec<_>) =
                queued.by_ref().take(rows.num_rows()).map(|(id, value)| (id, Counter { value })).unzip();
            let section = keys.section(QUEUED[0], ids)?.with_records(positions).with_rows(self.numbered(&rows)?);
            self.emit(section)?;
        }
        self.sharding()
    }

    /// Restores the rows that `lists` has for each key.
    fn pooled_rows(&mut self, table: &str, keys: &KeyTable, pool: &Pool, lists: &[Vec<Id>]) -> Result<()> {
        let rows = lists.iter().zip(0..).flat_map(|(slots, id)| slots.iter().map(move |&slot| (id, slot)));
        rows.chunks(SECTION_ROWS).into_iter().try_for_each(|part| {
            let (ids, slots): (Vec<_>, Vec<_>) = part.unzip();
            let section = keys.section(table, ids)?.with_rows(self.numbered(&pool.rows(slots)?)?);
            self.emit(section)
        })
    }

    /// A join with a single shard finds the keys of its rows by itself.
    fn join_queues(&mut self, queues: [Vec<RecordBatch>; 2]) -> Result<()> {
        for (table, rows) in
            QUEUED.iter().zip(queues).flat_map(|(table, queue)| queue.into_iter().map(move |it| (table, it)))
        {
            let section = Section::new(*table).with_rows(self.numbered(&rows)?);
            self.emit(section)?;
        }
        self.sharding()
    }

    pub fn as_of_join(&mut self) -> Result<()> {
        let (queues, keys, pool) =
            ([self.pieces.queue()?, self.pieces.queue()?], self.pieces.key_table()?, self.pieces.pool()?);
        let stored: Vec<Vec<Id>> = self.pieces.counters()?;
        self.pooled_rows(INDEXED[1], &keys, &pool, &stored)?;
        self.join_queues(queues)
    }

    pub fn time_join(&mut self) -> Result<()> {
        let mut queues = [Vec::new(), Vec::new()];
        for (table, queue) in INDEXED.iter().zip(&mut queues) {
            *queue = self.pieces.queue()?;
            let mut missing: usize = self.pieces.counters()?;
            while missing > 0 {
                let (are_paired, [rows]): (Vec<bool>, _) = self.pieces.part()?;
                missing = missing.checked_sub(rows.num_rows()).ok_or_else(mismatch)?;
                let records = are_paired.into_iter().map(|is_paired| snapshot::JoinRow { is_paired });
                let section = Section::new(*table).with_records(records).with_rows(self.numbered(&rows)?);
                self.emit(section)?;
            }
        }
        self.join_queues(queues)
    }
}
