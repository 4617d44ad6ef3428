//! Checks whether a column of Parquet files is sorted, and keeps its values so that they need not be decoded again.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;
use rayon::prelude::*;

use super::reader::RowGroup;
use crate::error::Result;
use crate::operator::{PACK_ROWS, Resources};

/// Proof that a column is in ascending order and has no NULL, in the row groups of one scan.
///
/// It also holds the decoded values, for as many leading row groups as the memory pool had room for.
pub(super) struct SortedColumn {
    pub column: usize,
    /// The batches of each row group whose values were kept.
    pub kept: Vec<Vec<DeltaBatch>>,
    _memory: MemoryReservation,
}

/// A batch of ascending values, stored as the first value and the differences. Each difference takes as few bytes as
/// the largest needs.
pub(super) struct DeltaBatch {
    first: i64,
    last: i64,
    width: usize,
    differences: Vec<u8>,
}

impl SortedColumn {
    /// Reads `column` of the row groups. Returns `None` as soon as a value is out of order or NULL.
    pub fn of(groups: impl Iterator<Item = Result<RowGroup>>, column: usize, pool: Resources) -> Result<Option<Self>> {
        /// The values of a larger row group are not kept, because several groups are decoded before memory is reserved
        /// for them.
        const MAX_KEPT_ROWS: i64 = 1 << 21;
        let (memory, most_bytes) = (pool.reserve("event times"), (pool.memory_limit() / 8).min(256 << 20));
        let (mut last, mut kept, mut has_room) = (i64::MIN, Vec::new(), true);
        for round in &groups.chunks(8 * rayon::current_num_threads()) {
            let round: Vec<_> = round.try_collect()?;
            let rows_of = |(reader, group): &RowGroup| reader.file.metadata().row_group(*group).num_rows();
            has_room &= round.iter().all(|group| rows_of(group) <= MAX_KEPT_ROWS);
            let reading = round.par_iter().with_max_len(1).map(|group| delta_batches(group, column, has_room));
            let Some(round) = reading.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
            for group in round {
                if !group.iter().all(|deltas| std::mem::replace(&mut last, deltas.last) <= deltas.first) {
                    return Ok(None);
                }
                let bytes = group.iter().map(|deltas| deltas.differences.len()).sum();
                has_room = has_room && memory.size() + bytes <= most_bytes && memory.try_grow(bytes).is_ok();
                kept.extend(has_room.then_some(group));
            }
        }
        Ok(Some(Self { column, kept, _memory: memory }))
    }
}

/// Reads `column` of one row group. Returns `None` if a batch has a NULL, or is out of order in itself.
fn delta_batches((file, group): &RowGroup, column: usize, keeps_values: bool) -> Result<Option<Vec<DeltaBatch>>> {
    let delta_batches = file.read_group(*group, vec![column], PACK_ROWS)?.map(|batch| {
        let values = cast(batch?.column(0), &DataType::Int64)?;
        let values = Some(values.as_primitive::<Int64Type>()).filter(|values| values.null_count() == 0);
        Ok(values.and_then(|values| DeltaBatch::of(values.values(), keeps_values)))
    });
    delta_batches.collect()
}

impl DeltaBatch {
    fn of(values: &[i64], keeps_values: bool) -> Option<Self> {
        fn narrow<const WIDTH: usize>(differences: impl Iterator<Item = u64>) -> Vec<u8> {
            let narrowed = differences.map(|step| std::array::from_fn::<_, WIDTH, _>(|byte| step.to_le_bytes()[byte]));
            narrowed.collect::<Vec<_>>().into_flattened()
        }
        let differences = values.array_windows().map(|&[a, b]| b.wrapping_sub(a) as u64);
        let (first, last) = (*values.first()?, *values.last()?);
        let largest = differences.clone().fold(0, |all, step| all | step);
        // A descent wraps around to a large difference, so only the widest case must check the order. Small differences
        // can wrap only if the last value is below the first.
        let (width, narrow): (_, fn(_) -> _) = match largest {
            _ if last < first => return None,
            0..0x100 => (1, narrow::<1>),
            0x100..0x1_0000 => (2, narrow::<2>),
            0x1_0000..0x1_0000_0000 => (4, narrow::<4>),
            _ if values.is_sorted() => (8, narrow::<8>),
            _ => return None,
        };
        Some(Self { first, last, width, differences: if keeps_values { narrow(differences) } else { Vec::new() } })
    }

    pub fn values(&self) -> Int64Array {
        fn widen<const WIDTH: usize>(mut value: i64, differences: &[u8]) -> Vec<i64> {
            let mut values = Vec::with_capacity(differences.len() / WIDTH + 1);
            values.push(value);
            values.extend(differences.as_chunks::<WIDTH>().0.iter().map(|step| {
                let mut bytes = [0; 8];
                bytes[..WIDTH].copy_from_slice(step);
                value = value.wrapping_add(i64::from_le_bytes(bytes));
                value
            }));
            values
        }
        let widen = match self.width {
            1 => widen::<1>,
            2 => widen::<2>,
            4 => widen::<4>,
            _ => widen::<8>,
        };
        widen(self.first, &self.differences).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ascending_values_take_the_narrowest_differences() {
        for (values, width) in
            [([-5, -5, 250], 1), ([0, 256, 257], 2), ([0, 1, 1 << 16 | 1], 4), ([i64::MIN, 0, i64::MAX], 8)]
        {
            let batch = DeltaBatch::of(&values, true).unwrap();
            assert_eq!((batch.width, batch.values()), (width, Int64Array::from(values.to_vec())));
        }
    }

    #[test]
    fn a_descent_is_found_even_if_it_wraps_around() {
        for values in [[1, 3, 2], [i64::MAX - 1, i64::MAX, i64::MIN], [0, i64::MIN, 1]] {
            assert!(DeltaBatch::of(&values, true).is_none());
        }
    }
}
