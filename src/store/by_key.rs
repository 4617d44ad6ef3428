//! Rows that are read once and indexed by one column, for many readers that each want a few of its values.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::interleave_record_batch;
use itertools::Itertools;
use rayon::prelude::*;

use super::chunk::{self, Chunk, enclosing};
use super::probes::Indexes;
use super::scan::Selection;
use crate::error::{Error, Result};
use crate::kernels::keys::{Key, KeyCodec, KeyIndex};
use crate::kernels::parallel::grain;

/// That a column has one of some values.
#[derive(Debug)]
pub(crate) struct KeyCondition {
    pub column: String,
    keys: Vec<Key>,
}

impl KeyCondition {
    /// `values` have the type of the column.
    pub fn new(column: String, values: &ArrayRef) -> Result<Arc<Self>> {
        let encoded = KeyCodec::new([values.data_type().clone()].into_iter())?.encode([values])?;
        Ok(Arc::new(Self {
            column,
            keys: (0..values.len()).map(|row| Key::from_slice(encoded.get(row))).unique().collect(),
        }))
    }
}

pub(crate) struct RowsByKey {
    chunks: Vec<Chunk>,
    indexes: Vec<KeyIndex>,
}

impl RowsByKey {
    /// The chunks follow one another, and have the same columns.
    pub fn new(chunks: Vec<Chunk>, column: &str) -> Result<Self> {
        const PARALLEL_ROWS: usize = 16_384;
        let grain = grain(chunks.iter().map(Chunk::len).sum::<usize>() >= PARALLEL_ROWS);
        let indexing = chunks.par_iter().with_min_len(grain).map(|chunk| {
            let values = chunk.rows.column_by_name(column).ok_or_else(|| Error::internal("an index has no column"))?;
            Ok(KeyIndex::new(&KeyCodec::new([values.data_type().clone()].into_iter())?.encode([values])?, chunk.len()))
        });
        Ok(Self { indexes: indexing.collect::<Result<_>>()?, chunks })
    }

    /// Those that meet `condition`, among the keys and the on-time positions of `selection`.
    pub fn select(&self, condition: &KeyCondition, selection: &Selection, columns: &[String]) -> Result<Option<Chunk>> {
        let mut places = Vec::new();
        for (number, (chunk, index)) in self.chunks.iter().zip(&self.indexes).enumerate() {
            let rows = condition.keys.iter().flat_map(|key| index.rows_of(key)).map(|&row| row as usize);
            let is_selected = |key: chunk::Key| {
                selection.after < key && key <= selection.through && selection.on_time.contains(&key.position)
            };
            places.extend(rows.filter(|&row| is_selected(chunk.key(row))).map(|row| (number, row)));
        }
        let Some(&(first, _)) = places.first() else { return Ok(None) };
        if condition.keys.len() > 1 {
            places.sort_unstable();
        }
        let batches = self.chunks.iter().map(|chunk| &chunk.rows).collect_vec();
        let columns: Vec<_> = columns.iter().map(|name| batches[first].schema_ref().index_of(name)).try_collect()?;
        Ok(Some(Chunk {
            rows: interleave_record_batch(&batches, &places)?.project(&columns)?,
            times: places.iter().map(|&(chunk, row)| self.chunks[chunk].times[row]).collect(),
            positions: places.iter().map(|&(chunk, row)| self.chunks[chunk].positions[row]).collect(),
            span: enclosing(self.chunks.iter().map(|chunk| &chunk.span)),
            indexes: Indexes::default(),
        }))
    }
}
