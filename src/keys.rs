//! Turns the columns of a key into bytes that are equal when SQL says that the keys are.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::error::Result;

/// Short keys, which are most, need no allocation.
pub(crate) type Key = SmallVec<[u8; 16]>;

#[derive(Debug)]
pub(crate) struct KeyCodec {
    /// `None` if the key has no columns.
    format: Option<RowConverter>,
}

pub(crate) struct Keys(Option<Rows>);

impl Keys {
    /// Quicker than one [`Self::get`] for each.
    pub fn all(&self, rows: usize) -> Vec<&[u8]> {
        self.0.as_ref().map_or_else(|| vec![&[][..]; rows], |keys| keys.iter().map(|key| key.data()).collect())
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl KeyCodec {
    pub fn new(types: impl Iterator<Item = DataType>) -> Result<Self> {
        let fields: Vec<_> = types.map(SortField::new).collect();
        Ok(Self { format: (!fields.is_empty()).then(|| RowConverter::new(fields)).transpose()? })
    }

    pub fn encode<'a>(&self, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Keys> {
        let columns: Vec<_> = columns.into_iter().map(with_one_zero).collect();
        Ok(Keys(self.format.as_ref().map(|format| format.convert_columns(&columns)).transpose()?))
    }

    pub fn decode<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Result<Vec<ArrayRef>> {
        let Some(format) = &self.format else { return Ok(Vec::new()) };
        let parser = format.parser();
        Ok(format.convert_rows(keys.map(|key| parser.parse(key)))?)
    }
}

/// The rows of a batch, by key.
#[derive(Debug)]
pub(crate) struct KeyIndex {
    hasher: foldhash::fast::RandomState,
    ids: HashTable<u32>,
    /// By id.
    keys: Vec<Key>,
    /// By id, where its rows start, and then where the last one's end.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl KeyIndex {
    pub fn new(encoded: &Keys, rows: usize) -> Self {
        let (hasher, mut ids, mut keys) = (foldhash::fast::RandomState::default(), HashTable::new(), Vec::<Key>::new());
        let (mut id_of_row, mut starts) = (Vec::with_capacity(rows), Vec::new());
        for key in encoded.all(rows) {
            let hash = hasher.hash_one(key);
            let id = ids.find(hash, |&id: &u32| is_same(&keys[id as usize], key)).copied().unwrap_or_else(|| {
                keys.push(Key::from_slice(key));
                starts.push(0);
                *ids.insert_unique(hash, keys.len() as u32 - 1, |&id| hasher.hash_one(&keys[id as usize][..])).get()
            });
            starts[id as usize] += 1;
            id_of_row.push(id);
        }
        // Each count becomes the end of its group, and moves to the start as the rows are placed from the back.
        starts.push(0);
        starts.iter_mut().fold(0, |end, count| {
            *count += end;
            *count
        });
        let mut placed = vec![0; rows];
        for (row, &id) in id_of_row.iter().enumerate().rev() {
            starts[id as usize] -= 1;
            placed[starts[id as usize] as usize] = row as u32;
        }
        Self { hasher, ids, keys, starts, rows: placed }
    }

    /// In order.
    pub fn rows_of(&self, key: &[u8]) -> &[u32] {
        let id = self.ids.find(self.hasher.hash_one(key), |&id| is_same(&self.keys[id as usize], key));
        id.map_or(&[], |&id| self.group(id as usize))
    }

    /// Each key, with its rows in order.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u32])> {
        self.keys.iter().enumerate().map(|(id, key)| (&key[..], self.group(id)))
    }

    fn group(&self, id: usize) -> &[u32] {
        &self.rows[self.starts[id] as usize..self.starts[id + 1] as usize]
    }
}

/// Adding zero turns -0.0 into 0.0.
pub(crate) fn with_one_zero(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| value + 0.0))
        }
        DataType::Float64 => {
            Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| value + 0.0))
        }
        _ => column.clone(),
    }
}

/// `a == b`, but with no call for the lengths that most keys have.
#[inline]
pub(crate) fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        8..=16 => {
            a.len() == b.len() && a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk()
        }
        _ => a == b,
    }
}
