//! `operands op ANY (subquery)`, with SQL's rules for NULL. `IN`, `NOT IN` and `ALL` are all made from it.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, DynComparator, UInt32Array, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use itertools::Itertools;

use super::results::Results;
use crate::error::Result;
use crate::kernels::keys::{KeyCodec, KeyIndex, with_one_zero};
use crate::types::in_engine_type;

/// The rows of a subquery, prepared for many comparisons.
#[derive(Debug)]
pub(super) struct Members {
    op: Operator,
    columns: Vec<ArrayRef>,
    /// For `=`: the rows by their id and values.
    index: Option<(KeyCodec, KeyIndex)>,
    /// By id, the rows that can decide a comparison with operands that have no NULL and are not in the index.
    candidates: Vec<Vec<u32>>,
}

/// Converts a column to values for which Arrow's order is SQL's.
fn comparable(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(with_one_zero(&in_engine_type(column)?))
}

fn nulls_of(columns: &[ArrayRef]) -> Option<NullBuffer> {
    columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()))
}

fn is_null(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
}

/// One operand, and the column that it is compared with.
struct Pair {
    nulls: [Option<NullBuffer>; 2],
    order: DynComparator,
}

impl Members {
    pub fn new(op: Operator, results: &Results) -> Result<Self> {
        /// What the index takes for a row, beside its values.
        const ENTRY_BYTES: usize = 64;
        let columns: Vec<_> = results.columns.iter().map(comparable).try_collect()?;
        let (nulls, mut index) = (nulls_of(&columns), None);
        if op == Operator::Eq {
            results.memory.try_grow(results.memory.size() / 2 + results.ids.len() * ENTRY_BYTES)?;
            let codec = KeyCodec::new(columns.iter().map(|it| it.data_type().clone()).chain([DataType::UInt32]))?;
            let keys = codec.encode(columns.iter().chain([&(Arc::new(results.ids.clone()) as ArrayRef)]))?;
            index = Some((codec, KeyIndex::new(&keys, results.ids.len())));
        }
        let only = columns.iter().exactly_one().ok();
        let order = only.map(|only| make_comparator(only, only, SortOptions::default())).transpose()?;
        let candidates = (0..results.ends.len() as u32).map(|id| {
            let rows = results.rows_of(id).iter().copied();
            let mut with_nulls = rows.clone().filter(|&row| is_null(&nulls, row as usize));
            match (op, &order) {
                (Operator::Eq, Some(_)) => with_nulls.next().into_iter().collect(),
                (Operator::Eq, None) => with_nulls.collect(),
                // Of single values, only the lowest, the highest and a NULL can matter.
                (_, Some(order)) => {
                    let values = rows.filter(|&row| !is_null(&nulls, row as usize));
                    let ends = values.minmax_by(|&a, &b| order(a as usize, b as usize)).into_option();
                    ends.into_iter().flat_map(<[u32; 2]>::from).chain(with_nulls.next()).collect()
                }
                (_, None) => rows.collect(),
            }
        });
        Ok(Self { op, candidates: candidates.collect(), columns, index })
    }

    /// `ids` says which rows of `results` each row of `operands` is compared with.
    pub fn test(&self, operands: &[ArrayRef], ids: &UInt32Array, results: &Results) -> Result<BooleanArray> {
        let typed = |(operand, column): (_, &ArrayRef)| Ok(cast(&comparable(operand)?, column.data_type())?);
        let operands: Vec<_> = operands.iter().zip(&self.columns).map(typed).collect::<Result<_>>()?;
        let pairs = operands.iter().zip(&self.columns).map(|(operand, column)| {
            let order = make_comparator(operand, column, SortOptions::default())?;
            Ok(Pair { nulls: [operand.logical_nulls(), column.logical_nulls()], order })
        });
        let (pairs, nulls) = (pairs.collect::<Result<Vec<_>>>()?, nulls_of(&operands));
        let id_column: ArrayRef = Arc::new(ids.clone());
        let keys =
            self.index.as_ref().map(|(codec, _)| codec.encode(operands.iter().chain([&id_column]))).transpose()?;
        let truths = ids.values().iter().enumerate().map(|(row, &id)| {
            let is_found =
                || self.index.iter().zip(&keys).any(|((_, index), keys)| !index.rows_of(keys.get(row)).is_empty());
            let members = match is_null(&nulls, row) {
                true if pairs.len() == 1 => return results.rows_of(id).is_empty().then_some(false),
                true => results.rows_of(id),
                false if is_found() => return Some(true),
                false => &self.candidates[id as usize],
            };
            let mut truth = Some(false);
            for &member in members {
                match self.compare(&pairs, [row, member as usize]) {
                    Some(true) => return Some(true),
                    // The index has shown that no row is equal.
                    None if self.op == Operator::Eq => return None,
                    None => truth = None,
                    Some(false) => {}
                }
            }
            truth
        });
        Ok(truths.collect())
    }

    fn compare(&self, pairs: &[Pair], rows: [usize; 2]) -> Option<bool> {
        let mut orders = pairs.iter().map(|Pair { nulls, order }| {
            (!is_null(&nulls[0], rows[0]) && !is_null(&nulls[1], rows[1])).then(|| order(rows[0], rows[1]))
        });
        // Any unequal members make two rows unequal. Their order is that of the first that are not known to be equal.
        let order = match self.op {
            Operator::Eq | Operator::NotEq if let Some(order) = orders.clone().flatten().find(|it| it.is_ne()) => order,
            _ => orders.find(|order| *order != Some(Ordering::Equal)).unwrap_or(Some(Ordering::Equal))?,
        };
        Some(match self.op {
            Operator::Eq => order.is_eq(),
            Operator::Lt => order.is_lt(),
            Operator::LtEq => order.is_le(),
            Operator::Gt => order.is_gt(),
            Operator::GtEq => order.is_ge(),
            _ => order.is_ne(),
        })
    }
}
