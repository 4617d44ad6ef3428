//! The state of an aggregate that needs its rows: to join them, to sort them, to drop duplicates, or to pick one.
//!
//! Sorts are stable, so rows that tie keep the order in which they arrived.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, concat, filter, take, take_arrays};
use arrow::datatypes::{Field, FieldRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use itertools::Itertools;

use super::state::{AggregateState, GroupIndices, StateAccumulator};
use crate::error::Result;
use crate::kernels::counting_sort::by_bucket;
use crate::types::order;
use crate::types::size::{byte_size, check_value_size};

/// The arguments of some groups, with the rows of each group together and in order.
pub(super) struct Groups<'a> {
    /// The name of the aggregate.
    pub name: &'a str,
    pub columns: &'a [ArrayRef],
    pub fields: &'a [FieldRef],
    pub offsets: OffsetBuffer<i32>,
    pub result: &'a Field,
}

impl Groups<'_> {
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }
}

/// Computes the result of each group from its rows.
pub(super) type Finish = Box<dyn Fn(&Groups<'_>) -> Result<ArrayRef> + Send + Sync>;

/// Which rows of a group matter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    All,
    /// The first of each set of rows that have the same arguments.
    Distinct,
    /// Only the one that comes first in the order, or last.
    First,
    Last,
}

/// How one aggregate call treats the rows that it buffers.
pub(super) struct BufferSpec {
    pub name: &'static str,
    /// The fields of the arguments, followed by those of the keys of `ORDER BY`.
    pub fields: Vec<FieldRef>,
    /// The number of arguments.
    pub width: usize,
    /// The arguments that `DISTINCT` looks at.
    pub compared: std::ops::Range<usize>,
    /// Columns to sort by.
    pub order: Vec<(usize, SortOptions)>,
    pub keep: Keep,
    /// Whether a row does not count if its first argument is NULL.
    pub skips_nulls: bool,
    /// Whether the oldest rows can be taken back, so that all must be held.
    pub slides: bool,
    pub result: FieldRef,
    pub finish: Finish,
}

/// An [`AggregateState`] that buffers the rows of all groups in shared columns, and sorts them by group when results
/// are asked for. Rows that cannot affect a result are dropped from time to time.
pub(super) struct BufferedState {
    spec: BufferSpec,
    /// The arrays that make up each column.
    parts: Vec<Vec<ArrayRef>>,
    /// The group of each row.
    groups: Vec<u32>,
    bytes: usize,
    /// The size of the values of the first argument.
    value_bytes: usize,
    /// How many rows were left when those that do not matter were last dropped.
    pruned_to: usize,
}

/// Returns an accumulator for an aggregate that is not in the table. `compute` is given the arguments of all its rows,
/// in the order in which they arrived, and returns a column of one value.
pub(crate) fn gathering_accumulator(
    call: &AccumulatorArgs<'_>,
    compute: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Box<dyn Accumulator> {
    let (fields, result) = (call.expr_fields.to_vec(), call.return_field.clone());
    let (width, order, keep, slides) = (fields.len(), Vec::new(), Keep::All, true);
    let finish: Finish = Box::new(move |groups| compute(groups.columns));
    let spec =
        BufferSpec { name: "", fields, width, compared: 0..0, order, keep, skips_nulls: false, slides, result, finish };
    StateAccumulator::boxed(BufferedState::boxed(spec), slides)
}

/// Encodes the columns that `order` names as rows of bytes, which compare as PostgreSQL compares the values.
pub(super) fn comparable(columns: &[ArrayRef], fields: &[FieldRef], order: &[(usize, SortOptions)]) -> Result<Rows> {
    let keys: Vec<_> = order.iter().map(|&(at, _)| order::row_keys(&columns[at], &fields[at])).try_collect()?;
    let format = keys.iter().zip(order).map(|(keys, by)| SortField::new_with_options(keys.data_type().clone(), by.1));
    Ok(RowConverter::new(format.collect())?.convert_columns(&keys)?)
}

/// Copies the strings of a view array. A view would otherwise keep alive the whole buffer that it points into.
fn compact(column: ArrayRef) -> ArrayRef {
    column.as_string_view_opt().map_or(column.clone(), |views| Arc::new(views.gc()))
}

fn lists(values: ArrayRef, offsets: OffsetBuffer<i32>) -> Result<ArrayRef> {
    let element = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(element, offsets, values, None)?))
}

impl BufferedState {
    pub fn boxed(spec: BufferSpec) -> Box<dyn AggregateState> {
        let parts = vec![Vec::new(); spec.fields.len()];
        Box::new(Self { spec, parts, groups: Vec::new(), bytes: 0, value_bytes: 0, pruned_to: 0 })
    }

    fn hold(&mut self, columns: Vec<ArrayRef>, groups: impl Iterator<Item = u32>) {
        self.groups.extend(groups);
        self.value_bytes += byte_size(&columns[0], 0..columns[0].len());
        for (parts, column) in self.parts.iter_mut().zip(columns) {
            self.bytes += column.to_data().get_slice_memory_size().unwrap_or(0) + size_of::<ListArray>();
            parts.push(column);
        }
    }

    fn replace(&mut self, columns: Vec<ArrayRef>, groups: Vec<u32>) {
        self.parts.iter_mut().for_each(Vec::clear);
        (self.groups, self.bytes, self.value_bytes) = (groups, 0, 0);
        self.hold(columns, std::iter::empty());
    }

    /// Fails as soon as the result of the only group is sure to be too large, before more rows are buffered for it.
    fn check_size(&self, indices: GroupIndices<'_>) -> Result<()> {
        // The result of an aggregate such as `string_agg` holds all the values of its group.
        let is_one_value = self.spec.name.ends_with("_agg") && self.spec.keep == Keep::All && indices.count == 1;
        if is_one_value { check_value_size(self.value_bytes) } else { Ok(()) }
    }

    /// Joins the parts of each column.
    fn columns(&mut self) -> Result<Vec<ArrayRef>> {
        let join = |(parts, field): (&mut Vec<ArrayRef>, &FieldRef)| {
            if parts.is_empty() {
                return Ok(new_empty_array(field.data_type()));
            }
            *parts = vec![concat(&parts.iter().map(AsRef::as_ref).collect_vec())?];
            Ok(parts[0].clone())
        };
        self.parts.iter_mut().zip(&self.spec.fields).map(join).collect()
    }

    fn keys(&self, columns: &[ArrayRef], order: &[(usize, SortOptions)]) -> Result<Option<Rows>> {
        (!order.is_empty()).then(|| comparable(columns, &self.spec.fields, order)).transpose()
    }

    /// Returns the rows that can affect a result. The rows of each group are in the order in which they arrived.
    fn kept(&self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        // A sliding frame buffers its NULLs too, because it removes rows by count. So they are skipped here.
        let counts = |&row: &u32| !self.spec.skips_nulls || columns[0].is_valid(row as usize);
        let all = (0..self.groups.len() as u32).filter(counts);
        match self.spec.keep {
            Keep::All => Ok(all.collect()),
            Keep::Distinct => {
                let arguments = self.spec.compared.clone().map(|column| (column, SortOptions::default())).collect_vec();
                let (keys, mut seen) = (self.keys(columns, &arguments)?, hashbrown::HashSet::new());
                let key = |row: u32| (self.groups[row as usize], keys.as_ref().map(|keys| keys.row(row as usize)));
                Ok(all.filter(|&row| seen.insert(key(row))).collect())
            }
            edge => {
                let keys = self.keys(columns, &self.spec.order)?;
                let key = |row: u32| keys.as_ref().map(|keys| keys.row(row as usize));
                let mut best = vec![None; self.groups.iter().max().map_or(0, |&last| last as usize + 1)];
                for row in all {
                    let best = &mut best[self.groups[row as usize] as usize];
                    if best.is_none_or(|best| (key(row) < key(best)) == (edge == Keep::First)) {
                        *best = Some(row);
                    }
                }
                Ok(best.into_iter().flatten().collect())
            }
        }
    }

    fn retain(&mut self, columns: &[ArrayRef], rows: Vec<u32>, first_group: u32) -> Result<()> {
        let groups = rows.iter().map(|&row| self.groups[row as usize] - first_group).collect();
        self.replace(take_arrays(columns, &UInt32Array::from(rows), None)?.into_iter().map(compact).collect(), groups);
        self.pruned_to = self.groups.len();
        Ok(())
    }

    /// Drops the rows that cannot affect a result, once the buffer has doubled since the last time, plus `slack` rows.
    fn prune(&mut self, slack: usize) -> Result<()> {
        if self.spec.keep == Keep::All || self.spec.slides || self.groups.len() <= 2 * self.pruned_to + slack {
            return Ok(());
        }
        let columns = self.columns()?;
        self.retain(&columns, self.kept(&columns)?, 0)
    }

    /// Returns the relevant rows of the first `count` groups, ordered by group, and the offsets of the groups.
    fn arranged(&mut self, count: usize, is_sorted: bool) -> Result<(Vec<ArrayRef>, OffsetBuffer<i32>)> {
        self.prune(16)?;
        let columns = self.columns()?;
        // The rows of a single frame or match are often arranged already, and then need no copy.
        let keeps_all = self.spec.keep == Keep::All && !self.spec.skips_nulls && self.spec.order.is_empty();
        if keeps_all && count == 1 && self.groups.iter().all(|&group| group == 0) {
            return Ok((columns, OffsetBuffer::from_lengths([self.groups.len()])));
        }
        let kept = self.kept(&columns)?;
        let kept = kept.iter().map(|&row| (self.groups[row as usize] as usize, row));
        let (mut rows, ends) = by_bucket(count, kept.filter(|&(group, _)| group < count));
        let starts = || [0].into_iter().chain(ends.iter().map(|&end| end as usize));
        if let Some(keys) = self.keys(&columns, if is_sorted { &self.spec.order } else { &[] })? {
            let groups = starts().tuple_windows();
            groups.for_each(|(start, end)| rows[start..end].sort_by_key(|&row| keys.row(row as usize)));
        }
        let offsets = OffsetBuffer::from_lengths(starts().tuple_windows().map(|(start, end)| end - start));
        Ok((take_arrays(&columns, &UInt32Array::from(rows), None)?, offsets))
    }
}

/// How many rows may be added beyond a doubling of the buffer before it is pruned.
const SLACK_ROWS: usize = 8_192;

impl AggregateState for BufferedState {
    fn update(&mut self, columns: &[ArrayRef], selected: Option<NullBuffer>, indices: GroupIndices<'_>) -> Result<()> {
        let present = columns[0].logical_nulls().filter(|_| self.spec.skips_nulls && !self.spec.slides);
        let group = |row| indices.group(row) as u32;
        match NullBuffer::union(selected.as_ref(), present.as_ref()) {
            None => self.hold(columns.iter().cloned().map(compact).collect(), (0..columns[0].len()).map(group)),
            Some(counted) => {
                let mask = BooleanArray::new(counted.inner().clone(), None);
                let columns = columns.iter().map(|column| filter(column, &mask).map(compact)).try_collect()?;
                self.hold(columns, counted.valid_indices().map(group));
            }
        }
        self.check_size(indices)?;
        self.prune(SLACK_ROWS)
    }

    fn merge(&mut self, states: &[ArrayRef], indices: GroupIndices<'_>) -> Result<()> {
        let lengths = states[0].as_list::<i32>().offsets().lengths();
        let groups =
            lengths.enumerate().flat_map(|(row, length)| std::iter::repeat_n(indices.group(row) as u32, length));
        let elements = |state: &ArrayRef| {
            let (lists, ends) = (state.as_list::<i32>(), state.as_list::<i32>().offsets());
            compact(lists.values().slice(ends[0] as usize, (ends[lists.len()] - ends[0]) as usize))
        };
        self.hold(states.iter().map(elements).collect(), groups);
        self.check_size(indices)?;
        self.prune(SLACK_ROWS)
    }

    fn results(&mut self, count: usize) -> Result<ArrayRef> {
        let (columns, offsets) = self.arranged(count, true)?;
        let BufferSpec { name, fields, width, result, finish, .. } = &self.spec;
        finish(&Groups { name, columns: &columns[..*width], fields: &fields[..*width], offsets, result })
    }

    fn states(&mut self, count: usize) -> Result<Vec<ArrayRef>> {
        let (columns, offsets) = self.arranged(count, false)?;
        columns.into_iter().map(|column| lists(column, offsets.clone())).collect()
    }

    fn rows_as_states(&self, columns: &[ArrayRef], selected: Option<NullBuffer>) -> Result<Vec<ArrayRef>> {
        let present = columns[0].logical_nulls().filter(|_| self.spec.skips_nulls);
        let counted = NullBuffer::union(selected.as_ref(), present.as_ref());
        let counted = counted.unwrap_or_else(|| NullBuffer::new_valid(columns[0].len()));
        let rows = UInt32Array::from_iter_values(counted.valid_indices().map(|row| row as u32));
        let offsets = OffsetBuffer::from_lengths(counted.iter().map(usize::from));
        columns.iter().map(|column| lists(take(column, &rows, None)?, offsets.clone())).collect()
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        let (columns, count) = (self.columns()?, count as u32);
        let later = self.groups.iter().positions(|&group| group >= count).map(|row| row as u32).collect();
        self.retain(&columns, later, count)
    }

    fn bytes(&self) -> usize {
        self.bytes + self.groups.capacity() * size_of::<u32>()
    }

    fn retract(&mut self, rows: usize) -> Result<()> {
        let left = self.groups.len().saturating_sub(rows);
        let columns = self.columns()?.iter().map(|column| column.slice(column.len() - left, left)).collect();
        self.replace(columns, vec![0; left]);
        Ok(())
    }
}
