//! Reads the frames of an old snapshot, and the containers that its operators were built from.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take_arrays};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::operator::{Section, batch_of, mismatch};
use crate::store::{Batch, State};
use crate::types::time::Time;

/// The number of a key in a [`KeyTable`], or of a row in a [`Pool`].
pub(super) type Id = u32;
pub(super) const NO_ROW: Id = Id::MAX;

/// One frame. Each operator gave its pieces after those of its inputs, and nothing says whose they are.
#[derive(Deserialize)]
pub(super) enum Piece {
    /// `keys` has a row for each bookmark. `rows` has the rows of each in turn: ordinal, time and input columns.
    Partitions {
        keys: Batch,
        bookmarks: Vec<Bookmark>,
        rows: Batch,
    },
    Matcher {
        rows_in: u64,
        latest: Time,
    },
    Reorder {
        held: Vec<Batch>,
    },
    Precedents(Batch),
    Correlator {
        waiting: Vec<Batch>,
        paired: i64,
    },
    /// It follows the `Correlator` of a query whose strategy is not fixed as eager.
    Laziness {
        strategy: u32,
        reason: String,
        floor: Time,
    },
    /// Of a window or a join. `counters` is the postcard of whatever that part keeps beside its rows.
    Part {
        counters: Vec<u8>,
        rows: Vec<Batch>,
    },
}

#[derive(Deserialize)]
pub(super) struct Bookmark {
    pub rows: Range<u64>,
    pub untested: u64,
    pub open: Vec<(u64, u64)>,
    pub next: u64,
    pub matches: i64,
    pub floor: Time,
    pub covered: u64,
}

/// The pieces that have not been read yet.
pub(super) struct Pieces<'a> {
    state: &'a State,
    offset: u64,
}

impl<'a> Pieces<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, offset: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.offset >= self.state.size()
    }

    pub fn next(&mut self) -> Result<Piece> {
        self.next_if(|_| true)?.ok_or_else(mismatch)
    }

    pub fn next_if(&mut self, is_wanted: impl Fn(&Piece) -> bool) -> Result<Option<Piece>> {
        if self.is_empty() {
            return Ok(None);
        }
        let mut offset = self.offset;
        let piece = Some(decode(&self.state.read_frame(&mut offset)?)?).filter(is_wanted);
        self.offset = if piece.is_some() { offset } else { self.offset };
        Ok(piece)
    }

    /// The next part, which has `N` batches.
    pub fn part<T: DeserializeOwned, const N: usize>(&mut self) -> Result<(T, [RecordBatch; N])> {
        let Piece::Part { counters, rows } = self.next()? else { return Err(mismatch()) };
        let rows: [Batch; N] = rows.try_into().map_err(|_| mismatch())?;
        Ok((decode(&counters)?, rows.map(|Batch(rows)| rows)))
    }

    pub fn counters<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.part().map(|(counters, [])| counters)
    }

    pub fn queue(&mut self) -> Result<Vec<RecordBatch>> {
        (0..self.counters::<usize>()?).map(|_| self.part().map(|((), [rows])| rows)).collect()
    }

    pub fn pool(&mut self) -> Result<Pool> {
        let (capacity, free): (usize, Vec<Id>) = self.counters()?;
        let (mut pool, mut missing) =
            (Pool { batches: Vec::new(), places: vec![None; capacity] }, capacity - free.len());
        while missing > 0 {
            let (slots, [rows]): (Vec<Id>, _) = self.part()?;
            for (row, &slot) in slots.iter().enumerate() {
                *pool.places.get_mut(slot as usize).ok_or_else(mismatch)? = Some((pool.batches.len(), row));
            }
            missing = missing.checked_sub(slots.len()).ok_or_else(mismatch)?;
            pool.batches.push(rows);
        }
        Ok(pool)
    }

    pub fn key_table(&mut self) -> Result<KeyTable> {
        let ((capacity, _free, tagged), [keys]) = self.part::<(usize, VecDeque<Id>, Vec<(Id, i64)>), 1>()?;
        let mut places = vec![None; capacity];
        for (&(id, tag), row) in tagged.iter().zip(0..) {
            *places.get_mut(id as usize).ok_or_else(mismatch)? = Some((row, tag));
        }
        Ok(KeyTable { keys, places, ids: tagged.into_iter().map(|(id, _)| id).collect() })
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    if let Ok((value, [])) = postcard::take_from_bytes(bytes) { Ok(value) } else { Err(mismatch()) }
}

/// Rows that an operator refers to by number.
pub(super) struct Pool {
    batches: Vec<RecordBatch>,
    /// By number: a batch, and a row of that.
    places: Vec<Option<(usize, usize)>>,
}

impl Pool {
    /// There is at least one slot.
    pub fn rows(&self, slots: impl IntoIterator<Item = Id>) -> Result<RecordBatch> {
        let places: Vec<_> =
            slots.into_iter().map(|slot| at(&self.places, slot)?.ok_or_else(mismatch)).try_collect()?;
        let schema = self.batches.first().ok_or_else(mismatch)?.schema_ref();
        let column =
            |index| interleave(&self.batches.iter().map(|it| it.column(index).as_ref()).collect_vec(), &places);
        batch_of(schema, (0..schema.fields().len()).map(column).collect::<Result<Vec<ArrayRef>, _>>()?, places.len())
    }
}

/// Keys that an operator refers to by number.
pub(super) struct KeyTable {
    pub ids: Vec<Id>,
    keys: RecordBatch,
    /// By number: a row of `keys`, and its tag.
    places: Vec<Option<(u32, i64)>>,
}

impl KeyTable {
    /// Starts a section whose entries have these keys.
    pub fn section(&self, name: &str, ids: impl IntoIterator<Item = Id>) -> Result<Section> {
        let places = ids.into_iter().map(|id| at(&self.places, id)?.ok_or_else(mismatch));
        let (rows, tags): (Vec<_>, Vec<_>) = places.collect::<Result<_>>()?;
        Section::new(name).with_keys(take_arrays(self.keys.columns(), &UInt32Array::from(rows), None)?, tags)
    }
}

/// The entry of a list that has one for each key or row.
pub(super) fn at<T>(list: &[T], id: Id) -> Result<&T> {
    list.get(id as usize).ok_or_else(mismatch)
}
