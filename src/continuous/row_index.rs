//! Rows that are read once and indexed by one value, for many queries that each want a few of them.

use arrow::array::ArrayRef;
use arrow::compute::interleave_record_batch;
use arrow::row::{OwnedRow, Rows};
use itertools::Itertools;
use rayon::prelude::*;

use crate::error::Result;
use crate::kernels::keys::{KeyCodec, KeyIndex};
use crate::kernels::parallel::grain;
use crate::plan::{RowCondition, Test, sort_format};
use crate::store::{Chunk, Key, Selection};

/// Chunks that follow one another, each with a hash index for equalities and a sorted one for ranges.
pub(super) struct RowIndex(Vec<Indexed>);

struct Indexed {
    chunk: Chunk,
    by_key: Option<KeyIndex>,
    /// The values, and the rows that have one in their order.
    sorted: Option<(Rows, Vec<u32>)>,
}

impl RowIndex {
    /// It builds only the indexes that `conditions` need. Those all test the same value, and there is at least one.
    pub fn new(chunks: Vec<Chunk>, conditions: &[&RowCondition]) -> Result<Self> {
        const PARALLEL_ROWS: usize = 16_384;
        let [has_keys, has_ranges] =
            [true, false].map(|it| conditions.iter().any(|c| matches!(c.test, Test::OneOf(_)) == it));
        let grain = grain(chunks.iter().map(Chunk::len).sum::<usize>() >= PARALLEL_ROWS);
        let indexing = chunks.into_par_iter().with_min_len(grain).map(|chunk| {
            let values = conditions[0].values(&chunk.rows)?;
            let by_key = has_keys.then(|| by_key(&values)).transpose()?;
            Ok(Indexed { chunk, by_key, sorted: has_ranges.then(|| sorted(&values)).transpose()? })
        });
        indexing.collect::<Result<_>>().map(Self)
    }

    /// Whether any row passes the test. That takes a few look-ups, however many rows there are.
    pub fn has_any(&self, test: &Test) -> bool {
        self.0.iter().any(|indexed| indexed.rows(test).any(|rows| !rows.is_empty()))
    }

    /// The rows that pass the test, among the keys and the on-time positions of `selection`.
    pub fn select(&self, test: &Test, selection: &Selection, columns: &[String]) -> Result<Option<Chunk>> {
        let is_selected =
            |key: Key| selection.after < key && key <= selection.through && selection.on_time.contains(&key.position);
        let places = self.0.iter().enumerate().flat_map(|(number, indexed)| {
            let rows = indexed.rows(test).flatten().map(|&row| row as usize);
            rows.filter(|&row| is_selected(indexed.chunk.key(row))).map(move |row| (number, row))
        });
        let places = places.sorted_unstable().dedup().collect_vec();
        let Some(&(first, _)) = places.first() else { return Ok(None) };
        let schema = self.0[first].chunk.rows.schema_ref();
        let columns: Vec<_> = columns.iter().map(|name| schema.index_of(name)).try_collect()?;
        let batches: Vec<_> = self.0.iter().map(|indexed| indexed.chunk.rows.project(&columns)).try_collect()?;
        let rows = interleave_record_batch(&batches.iter().collect_vec(), &places)?;
        let keys = places.iter().map(|&(number, row)| self.0[number].chunk.key(row));
        Chunk::new(rows, keys.clone().map(|key| key.time).collect(), keys.map(|key| key.position).collect()).map(Some)
    }
}

fn by_key(values: &ArrayRef) -> Result<KeyIndex> {
    Ok(KeyIndex::new(&KeyCodec::new([values.data_type().clone()].into_iter())?.encode([values])?, values.len()))
}

fn sorted(values: &ArrayRef) -> Result<(Rows, Vec<u32>)> {
    let encoded = sort_format(values)?;
    let present = (0..values.len() as u32).filter(|&row| values.is_valid(row as usize));
    let order = present.sorted_unstable_by_key(|&row| encoded.row(row as usize)).collect();
    Ok((encoded, order))
}

impl Indexed {
    /// The rows that pass the test, in runs that may overlap.
    fn rows<'a>(&'a self, test: &'a Test) -> impl Iterator<Item = &'a [u32]> {
        let (keys, ranges) = match test {
            Test::OneOf(keys) => (&keys[..], &[][..]),
            Test::Within(ranges) => (&[][..], &ranges[..]),
        };
        let of_keys = keys.iter().filter_map(|key| Some(self.by_key.as_ref()?.rows_of(key)));
        of_keys.chain(ranges.iter().filter_map(|[low, high]: &[Option<OwnedRow>; 2]| {
            let (values, order) = self.sorted.as_ref()?;
            let value = |row: &u32| values.row(*row as usize);
            let rest = &order[order.partition_point(|row| low.as_ref().is_some_and(|low| value(row) < low.row()))..];
            Some(&rest[..rest.partition_point(|row| high.as_ref().is_none_or(|high| value(row) <= high.row()))])
        }))
    }
}
