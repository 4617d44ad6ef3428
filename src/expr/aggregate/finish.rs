//! Computes the results of the aggregates that buffer their rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{Field, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use itertools::Itertools;

use super::buffered::{Groups, comparable};
use super::state::GroupIndices;
use super::summarized;
use crate::error::{Code, Error, Result};
use crate::types::json_type::Json;
use crate::types::rows::{self, Output};
use crate::types::size::{byte_size, check_value_size};
use crate::types::temporal::interval;
use crate::types::{Type, element_of};

fn lists(result: &Field, offsets: OffsetBuffer<i32>, elements: ArrayRef, nulls: NullBuffer) -> Result<ArrayRef> {
    let element = element_of(result).ok_or_else(|| Error::internal("an aggregate has no array to return"))?;
    let elements = arrow::compute::cast(&elements, element.data_type())?;
    Ok(Arc::new(ListArray::try_new(element.clone(), offsets, elements, Some(nulls))?))
}

pub(super) fn array(groups: &Groups<'_>) -> Result<ArrayRef> {
    groups.ranges().try_for_each(|rows| check_value_size(byte_size(&groups.columns[0], rows)))?;
    let nulls = groups.ranges().map(|rows| !rows.is_empty()).collect();
    lists(groups.result, groups.offsets.clone(), groups.columns[0].clone(), nulls)
}

/// Returns the first argument in each of `rows`, or NULL for `None`.
fn values_at(groups: &Groups<'_>, rows: impl Iterator<Item = Option<usize>>) -> Result<ArrayRef> {
    Ok(take(&groups.columns[0], &UInt32Array::from_iter(rows.map(|row| Some(row? as u32))), None)?)
}

/// Returns the one row of each group, or NULL for a group that has none.
pub(super) fn only_value(groups: &Groups<'_>) -> Result<ArrayRef> {
    values_at(groups, groups.ranges().map(|mut rows| rows.next()))
}

/// Computes a summary, for a call that first had to sort its rows or drop duplicates.
pub(super) fn summary(groups: &Groups<'_>) -> Result<ArrayRef> {
    let state = summarized::state(groups.name, groups.fields, groups.result, false);
    let mut state = state.ok_or_else(|| Error::internal("an aggregate was not bound"))?;
    let of_rows = Vec::from_iter(groups.ranges().enumerate().flat_map(|(group, rows)| rows.map(move |_| group)));
    let count = groups.offsets.len() - 1;
    state.update(groups.columns, None, GroupIndices { groups: Some(&of_rows), count })?;
    state.results(count)
}

/// Builds a text or bytes for each group that has rows. `write` is given a row, the rows of its group, and the output
/// so far.
fn written<T: Output + Default>(
    groups: &Groups<'_>,
    mut write: impl FnMut(usize, &Range<usize>, &mut T) -> Result<()>,
) -> Result<ArrayRef> {
    let group = |rows: Range<usize>| {
        let mut out = T::default();
        rows.clone().try_for_each(|row| write(row, &rows, &mut out).and_then(|()| check_value_size(out.byte_len())))?;
        Ok((!rows.is_empty()).then_some(out))
    };
    T::column(groups.ranges().map(group).collect::<Result<_>>()?, groups.result.data_type())
}

/// `string_agg`. Each value but the first is preceded by the separator of its own row.
pub(super) fn joined(groups: &Groups<'_>) -> Result<ArrayRef> {
    let [values, separators] = [0, 1].map(|column| &*groups.columns[column]);
    if Type::of(groups.result) == Type::Bytea {
        let (value, separator) = (rows::read::<&[u8]>(values)?, rows::read::<&[u8]>(separators)?);
        return written(groups, |row, rows, out: &mut Vec<u8>| {
            out.extend(separator(row).filter(|_| row > rows.start).into_iter().chain(value(row)).flatten());
            Ok(())
        });
    }
    let (value, separator) = (rows::read::<&str>(values)?, rows::read::<&str>(separators)?);
    written(groups, |row, rows, out: &mut String| {
        out.extend(separator(row).filter(|_| row > rows.start).into_iter().chain(value(row)));
        Ok(())
    })
}

/// `json_agg`. Its arguments are a document, and whether that starts a new line.
pub(super) fn json_array(groups: &Groups<'_>) -> Result<ArrayRef> {
    let (document, starts_line) = (rows::read::<&str>(&*groups.columns[0])?, rows::read::<bool>(&*groups.columns[1])?);
    written(groups, |row, rows, out: &mut String| {
        let before = match (document(row), starts_line(row)) {
            _ if row == rows.start => "[",
            (Some(_), Some(true)) => ", \n ",
            _ => ", ",
        };
        out.extend([before, document(row).unwrap_or("null"), if row + 1 == rows.end { "]" } else { "" }]);
        Ok(())
    })
}

/// `json_object_agg`. Both its arguments are documents.
pub(super) fn json_object(groups: &Groups<'_>) -> Result<ArrayRef> {
    let (key, value) = (rows::read::<&str>(&*groups.columns[0])?, rows::read::<&str>(&*groups.columns[1])?);
    let objects = written(groups, |row, rows, out: &mut String| {
        let key = key(row).ok_or_else(|| Code::InvalidParameter.error("field name must not be null"))?;
        let (quote, before) =
            (if key.starts_with('"') { "" } else { "\"" }, if row == rows.start { "{ " } else { ", " });
        let after = if row + 1 == rows.end { " }" } else { "" };
        out.extend([before, quote, key, quote, " : ", value(row).unwrap_or("null"), after]);
        Ok(())
    })?;
    match Json::of(groups.result) {
        Some(Json::Normal) => Json::Normal.convert(&objects).map_err(|(_, error)| error),
        _ => Ok(objects),
    }
}

/// Returns the most frequent value of each group. A tie goes to the first in sort order.
pub(super) fn mode(groups: &Groups<'_>) -> Result<ArrayRef> {
    let keys = comparable(groups.columns, groups.fields, &[(0, SortOptions::default())])?;
    let most_frequent = |rows: Range<usize>| {
        let runs = rows.dedup_by_with_count(|&a, &b| keys.row(a) == keys.row(b));
        runs.min_by_key(|&(length, _)| std::cmp::Reverse(length)).map(|(_, row)| row)
    };
    values_at(groups, groups.ranges().map(most_frequent))
}

/// A percentile to compute: its fraction, and the rows of its group. It is `None` if the result is NULL.
type Percentile = Option<(f64, Range<usize>)>;

/// Computes percentiles with `find`. The aggregate's second argument is one fraction, or an array of them.
fn at_fractions(groups: &Groups<'_>, find: impl Fn(Vec<Percentile>) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let fractions = &groups.columns[1];
    let keys = comparable(groups.columns, groups.fields, &[(1, SortOptions::default())])?;
    if !groups.ranges().all(|rows| rows.map(|row| keys.row(row)).all_equal()) {
        let message = "the fraction of a percentile must be the same for all rows of a group";
        return Err(Code::InvalidParameter.error(message));
    }
    let (mut percentiles, mut lengths) = (Vec::new(), Vec::new());
    for rows in groups.ranges() {
        let own = (!rows.is_empty() && fractions.is_valid(rows.start)).then(|| match fractions.as_list_opt::<i32>() {
            Some(lists) => lists.value(rows.start),
            None => fractions.slice(rows.start, 1),
        });
        lengths.push(own.as_ref().map(|own| own.len()));
        let values = own.iter().flat_map(|own| own.as_primitive::<Float64Type>());
        percentiles.extend(values.map(|fraction| Some((fraction?, rows.clone()))));
        percentiles.extend((own.is_none() && fractions.data_type().is_floating()).then_some(None));
    }
    if let Some((fraction, _)) = percentiles.iter().flatten().find(|(fraction, _)| !(0.0..=1.0).contains(fraction)) {
        return Err(Code::OutOfRange.error(format!("percentile value {fraction} is not between 0 and 1")));
    }
    if fractions.data_type().is_floating() {
        return find(percentiles);
    }
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    lists(groups.result, offsets, find(percentiles)?, lengths.iter().map(Option::is_some).collect())
}

pub(super) fn discrete_percentile(groups: &Groups<'_>) -> Result<ArrayRef> {
    let row = |(fraction, rows): (f64, Range<usize>)| {
        rows.start + ((fraction * rows.len() as f64).ceil() as usize).saturating_sub(1)
    };
    at_fractions(groups, |percentiles| values_at(groups, percentiles.into_iter().map(|percentile| percentile.map(row))))
}

/// Computes the values that lie each fraction of the way through the sorted `values` of each group.
fn interpolated<T: Copy + Output>(
    groups: &Groups<'_>,
    values: &[T],
    between: impl Fn(T, T, f64) -> Result<T>,
) -> Result<ArrayRef> {
    let value = |(fraction, rows): (f64, Range<usize>)| {
        let position = fraction * (rows.len() - 1) as f64;
        let [low, high] = [position.floor(), position.ceil()].map(|row| values[rows.start + row as usize]);
        if position.fract() == 0.0 { Ok(low) } else { between(low, high, position.fract()) }
    };
    at_fractions(groups, |percentiles| {
        let results = percentiles.into_iter().map(|percentile| percentile.map(value).transpose());
        T::column(results.collect::<Result<_>>()?, groups.columns[0].data_type())
    })
}

pub(super) fn continuous_percentile(groups: &Groups<'_>) -> Result<ArrayRef> {
    let between_intervals = |low: IntervalMonthDayNano, high: IntervalMonthDayNano, share: f64| {
        let step = interval::scaled(high.checked_sub(low).ok_or_else(interval::out_of_range)?, |part| part * share)?;
        low.checked_add(step).ok_or_else(interval::out_of_range)
    };
    let between_doubles = |low: f64, high: f64, share: f64| Ok(low + share * (high - low));
    match groups.columns[0].as_primitive_opt::<IntervalMonthDayNanoType>() {
        Some(intervals) => interpolated(groups, intervals.values(), between_intervals),
        None => interpolated(groups, groups.columns[0].as_primitive::<Float64Type>().values(), between_doubles),
    }
}
