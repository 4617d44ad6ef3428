//! Turns the columns of a key into bytes that are equal when SQL says that the keys are.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array, StringArray, make_view};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::error::Result;
use crate::kernels::counting_sort::by_bucket;
use crate::types::float::with_one_nan;

/// Short keys, which are most, need no allocation.
pub(crate) type Key = SmallVec<[u8; VIEW_BYTES]>;

/// An Arrow view holds a text of up to 12 bytes, after its length.
const VIEW_BYTES: usize = 16;
const INLINE_BYTES: usize = 12;

/// The two most common kinds of key are encoded as Arrow holds them, so that mostly nothing is copied. For those,
/// NULL has no bytes.
#[derive(Debug)]
pub(crate) enum KeyCodec {
    NoColumns,
    /// As 64 bits.
    Integer(DataType),
    /// A short text is its view. A longer one is itself, padded to be longer than any view.
    Text(DataType),
    Rows(RowConverter),
}

/// The encoded keys of a batch. Where their lengths vary, the last of the `starts` is the end of the last key.
pub(crate) enum Keys {
    Fixed { bytes: Buffer, width: usize },
    Varying { bytes: Vec<u8>, starts: Vec<usize> },
    Rows(Rows),
}

impl Keys {
    #[inline(always)]
    pub fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Fixed { bytes, width } => &bytes[row * width..][..*width],
            Self::Varying { bytes, starts } => &bytes[starts[row]..starts[row + 1]],
            Self::Rows(rows) => rows.row(row).data(),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        fn take<const WIDTH: usize>(bytes: &[u8], rows: &[u32]) -> Keys {
            let taken = Vec::from_iter(rows.iter().map(|&row| bytes.as_chunks::<WIDTH>().0[row as usize]));
            Keys::Fixed { bytes: taken.into_flattened().into(), width: WIDTH }
        }
        match self {
            Self::Fixed { bytes, width: 8 } => take::<8>(bytes, rows),
            Self::Fixed { bytes, width: VIEW_BYTES } => take::<VIEW_BYTES>(bytes, rows),
            _ => Self::written(rows.len(), |index, bytes| bytes.extend(self.get(rows[index] as usize))),
        }
    }

    fn written(count: usize, write: impl Fn(usize, &mut Vec<u8>)) -> Self {
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        for index in 0..count {
            write(index, &mut bytes);
            starts.push(bytes.len());
        }
        Self::Varying { bytes, starts }
    }

    fn varying(column: &dyn Array, write: impl Fn(usize, &mut Vec<u8>)) -> Self {
        Self::written(column.len(), |row, bytes| {
            if column.is_valid(row) {
                write(row, bytes);
            }
        })
    }

    fn of_integers(column: &ArrayRef) -> Result<Self> {
        let column = cast(column, &DataType::Int64)?;
        let values = column.as_primitive::<Int64Type>().values();
        Ok(match column.null_count() {
            0 => Self::Fixed { bytes: values.inner().clone(), width: size_of::<i64>() },
            _ => Self::varying(&column, |row, bytes| bytes.extend(values[row].to_ne_bytes())),
        })
    }

    fn of_texts(column: &ArrayRef) -> Result<Self> {
        if let Some(views) = column.as_string_opt().and_then(short_views) {
            return Ok(Self::Fixed { bytes: Buffer::from_vec(views), width: VIEW_BYTES });
        }
        let column = cast(column, &DataType::Utf8View)?;
        let (texts, is_short) = (column.as_string_view(), |view: &u128| *view as u32 as usize <= INLINE_BYTES);
        if texts.null_count() == 0 && texts.views().iter().all(is_short) {
            return Ok(Self::Fixed { bytes: texts.views().inner().clone(), width: VIEW_BYTES });
        }
        Ok(Self::varying(texts, |row, bytes| match &texts.views()[row] {
            view if is_short(view) => bytes.extend(view.to_ne_bytes()),
            _ => {
                bytes.extend(texts.value(row).as_bytes());
                bytes.extend([0; VIEW_BYTES - INLINE_BYTES]);
            }
        }))
    }
}

/// The views of a column in which every text is short. Arrow's cast makes them with a branch on each length.
fn short_views(texts: &StringArray) -> Option<Vec<u128>> {
    let (bytes, spans) = (texts.value_data(), texts.value_offsets().windows(2));
    let longest = spans.clone().fold(0, |longest, span| longest.max(span[1] - span[0]));
    let views = spans.map(|span| {
        let (rest, length) = (&bytes[span[0] as usize..], (span[1] - span[0]) as usize);
        match rest.first_chunk() {
            Some(first) => (u128::from_le_bytes(*first) & ((1 << (8 * length)) - 1)) << u32::BITS | length as u128,
            None => make_view(&rest[..length], 0, 0),
        }
    });
    (texts.null_count() == 0 && longest as usize <= INLINE_BYTES).then(|| views.collect())
}

impl KeyCodec {
    pub fn new(types: impl Iterator<Item = DataType>) -> Result<Self> {
        Ok(match &Vec::from_iter(types)[..] {
            [] => Self::NoColumns,
            [only] if only.is_integer() && *only != DataType::UInt64 => Self::Integer(only.clone()),
            [only] if only.is_string() => Self::Text(only.clone()),
            types => Self::Rows(RowConverter::new(types.iter().cloned().map(SortField::new).collect())?),
        })
    }

    pub fn encode<'a>(&self, columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Keys> {
        let columns: Vec<_> = columns.into_iter().map(with_one_zero).collect();
        match self {
            Self::NoColumns => Ok(Keys::Fixed { bytes: Buffer::default(), width: 0 }),
            Self::Integer(_) => Keys::of_integers(&columns[0]),
            Self::Text(_) => Keys::of_texts(&columns[0]),
            Self::Rows(format) => Ok(Keys::Rows(format.convert_columns(&columns)?)),
        }
    }

    pub fn decode<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Result<Vec<ArrayRef>> {
        Ok(match self {
            Self::NoColumns => Vec::new(),
            Self::Integer(data_type) => {
                let values = keys.map(|key| key.first_chunk().copied().map(i64::from_ne_bytes));
                vec![cast(&Int64Array::from_iter(values), data_type)?]
            }
            Self::Text(data_type) => {
                let texts = keys.map(|key| match key.len() {
                    0 => None,
                    VIEW_BYTES => {
                        key.split_first_chunk().map(|(length, text)| &text[..u32::from_le_bytes(*length) as usize])
                    }
                    padded => Some(&key[..padded - (VIEW_BYTES - INLINE_BYTES)]),
                });
                vec![cast(&BinaryViewArray::from_iter(texts).to_string_view()?, data_type)?]
            }
            Self::Rows(format) => {
                let parser = format.parser();
                format.convert_rows(keys.map(|key| parser.parse(key)))?
            }
        })
    }
}

/// The rows of a batch, by key.
#[derive(Debug)]
pub(crate) struct KeyIndex {
    hasher: foldhash::fast::RandomState,
    ids: HashTable<u32>,
    /// By id.
    keys: Vec<Key>,
    /// By id, where its rows end.
    ends: Vec<u32>,
    rows: Vec<u32>,
}

impl KeyIndex {
    pub fn new(encoded: &Keys, rows: usize) -> Self {
        let (hasher, mut ids, mut keys) = (foldhash::fast::RandomState::default(), HashTable::new(), Vec::<Key>::new());
        let id_of_row = Vec::from_iter((0..rows).map(|row| {
            let (key, hash) = (encoded.get(row), hasher.hash_one(encoded.get(row)));
            ids.find(hash, |&id: &u32| is_same(&keys[id as usize], key)).copied().unwrap_or_else(|| {
                keys.push(Key::from_slice(key));
                *ids.insert_unique(hash, keys.len() as u32 - 1, |&id| hasher.hash_one(&keys[id as usize][..])).get()
            })
        }));
        let (rows, ends) = by_bucket(keys.len(), id_of_row.iter().map(|&id| id as usize).zip(0..));
        Self { hasher, ids, keys, ends, rows }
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
        &self.rows[id.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[id] as usize]
    }
}

/// Gives all zeros the same bits, and all NaNs those that Arrow sorts last. Adding zero turns -0.0 into 0.0.
pub(crate) fn with_one_zero(column: &ArrayRef) -> ArrayRef {
    let single = |value: f32| if value.is_nan() { f32::NAN } else { value + 0.0 };
    let double = |value: f64| with_one_nan(value + 0.0);
    match column.data_type() {
        DataType::Float32 => Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(single)),
        DataType::Float64 => Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(double)),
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
