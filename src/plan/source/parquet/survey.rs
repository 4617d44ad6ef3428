//! Finds out whether a column of Parquet files rises, and keeps its values so that they need no second decoding.

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;
use rayon::prelude::*;

use super::reader::FileReader;
use crate::error::Result;
use crate::operator::PACK_ROWS;

/// The proof that a column never falls and has no NULL, in the row groups of one scan.
pub(super) struct Survey {
    pub column: usize,
    /// By row group, for as many as there was room for: its batches.
    pub kept: Vec<Vec<Rise>>,
    _memory: MemoryReservation,
}

/// Rising values, as the first and the steps from it, each in as few bytes as the largest needs.
pub(super) struct Rise {
    first: i64,
    last: i64,
    width: usize,
    steps: Vec<u8>,
}

impl Survey {
    /// `None` if the column falls somewhere, or has a NULL.
    pub fn of(
        groups: impl Iterator<Item = Result<(Arc<FileReader>, usize)>>,
        column: usize,
        memory: MemoryReservation,
        most_bytes: usize,
    ) -> Result<Option<Self>> {
        /// Larger groups are decoded twice, since several are in hand before their room is asked for.
        const MAX_KEPT_ROWS: i64 = 1 << 21;
        let (mut last, mut kept, mut has_room) = (i64::MIN, Vec::new(), true);
        for round in &groups.chunks(8 * rayon::current_num_threads()) {
            let round: Vec<_> = round.try_collect()?;
            has_room &= round
                .iter()
                .all(|(reader, group)| reader.file.metadata().row_group(*group).num_rows() <= MAX_KEPT_ROWS);
            let reading = round.par_iter().with_max_len(1).map(|(file, group)| rises(file, *group, column, has_room));
            let Some(round) = reading.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
            for group in round {
                if !group.iter().all(|rise| std::mem::replace(&mut last, rise.last) <= rise.first) {
                    return Ok(None);
                }
                let bytes = group.iter().map(|rise| rise.steps.len()).sum();
                has_room = has_room && memory.size() + bytes <= most_bytes && memory.try_grow(bytes).is_ok();
                kept.extend(has_room.then_some(group));
            }
        }
        Ok(Some(Self { column, kept, _memory: memory }))
    }
}

fn rises(file: &Arc<FileReader>, group: usize, column: usize, keeps_steps: bool) -> Result<Option<Vec<Rise>>> {
    let rises = file.read_group(group, vec![column], PACK_ROWS)?.map(|batch| {
        let values = cast(batch?.column(0), &DataType::Int64)?;
        Ok((values.null_count() == 0)
            .then(|| Rise::of(values.as_primitive::<Int64Type>().values(), keeps_steps))
            .flatten())
    });
    rises.collect()
}

impl Rise {
    fn of(values: &[i64], keeps_steps: bool) -> Option<Self> {
        fn narrow<const WIDTH: usize>(steps: impl Iterator<Item = u64>) -> Vec<u8> {
            let narrowed = steps.map(|step| std::array::from_fn::<_, WIDTH, _>(|byte| step.to_le_bytes()[byte]));
            narrowed.collect::<Vec<_>>().into_flattened()
        }
        let steps = values.array_windows().map(|&[a, b]| b.wrapping_sub(a) as u64);
        let (first, last, largest) = (*values.first()?, *values.last()?, steps.clone().fold(0, |all, step| all | step));
        // A fall wraps round to a large step, and small steps can wrap only by ending below their start.
        let (width, narrow): (_, fn(_) -> _) = match largest {
            _ if last < first => return None,
            0..0x100 => (1, narrow::<1>),
            0x100..0x1_0000 => (2, narrow::<2>),
            0x1_0000..0x1_0000_0000 => (4, narrow::<4>),
            _ if values.is_sorted() => (8, narrow::<8>),
            _ => return None,
        };
        Some(Self { first, last, width, steps: if keeps_steps { narrow(steps) } else { Vec::new() } })
    }

    pub fn values(&self) -> Int64Array {
        fn widen<const WIDTH: usize>(mut value: i64, steps: &[u8]) -> Vec<i64> {
            let mut values = Vec::with_capacity(steps.len() / WIDTH + 1);
            values.push(value);
            values.extend(steps.as_chunks::<WIDTH>().0.iter().map(|step| {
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
        widen(self.first, &self.steps).into()
    }
}
