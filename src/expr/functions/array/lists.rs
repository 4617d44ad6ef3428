//! Reads and makes columns of arrays, whatever the type of their elements.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, new_empty_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType;

use crate::error::{Code, Result};
use crate::expr::function::Args;
use crate::expr::functions::kernel::{array_column, position};
use crate::types::size::{byte_size, check_column_size, check_value_size};
use crate::types::{array, order};

/// An argument that is an array. If it is a constant, every row has its one value.
pub(super) struct Lists(pub ListArray);

impl Lists {
    pub fn of(args: &Args<'_>, index: usize) -> Result<Self> {
        let not_an_array = || Code::TypeMismatch.error("could not determine the type of an array");
        array::compact(args.columns[index].as_list_opt().ok_or_else(not_an_array)?).map(Self)
    }

    /// The elements of all dimensions, one after another.
    pub fn flat(args: &Args<'_>, index: usize) -> Result<Self> {
        array::flatten(&Self::of(args, index)?.0).map(Self)
    }

    pub fn values(&self) -> &ArrayRef {
        self.0.values()
    }

    /// Where the elements of a row are in [`Self::values`], or `None` for NULL.
    pub fn range(&self, row: usize) -> Option<Range<usize>> {
        let row = position(&self.0, row);
        self.0.is_valid(row).then(|| array::range(&self.0, row))
    }

    /// The length of each dimension. An array that is empty or NULL has none.
    pub fn dimensions(&self, row: usize) -> Result<Vec<usize>> {
        array::dimensions(&self.0, position(&self.0, row))
            .ok_or_else(|| Code::ArraySubscript.error("multidimensional arrays must have matching dimensions"))
    }

    /// A key for each of [`Self::values`]. Keys compare as the elements do.
    pub fn keys(&self) -> Result<BinaryArray> {
        order::check_comparable(array::element_field(self.0.data_type())?)?;
        order::byte_keys(self.values(), array::element_field(self.0.data_type())?)
    }

    /// The keys of an argument that is compared with the elements.
    pub fn keys_of(&self, column: &ArrayRef) -> Result<BinaryArray> {
        order::byte_keys(&cast(column, self.values().data_type())?, array::element_field(self.0.data_type())?)
    }
}

/// Builds a column of arrays, row by row, from the values of other columns.
///
/// It records only which values to take, and copies them at the end. So the limits on size are checked before any value
/// is copied.
pub(super) struct Builder {
    sources: Vec<ArrayRef>,
    /// The source and the index of each element.
    picks: Vec<(usize, usize)>,
    row_bytes: usize,
    column_bytes: usize,
}

impl Builder {
    /// Makes a column of the type `to`. `rule` adds the elements of a row, or adds none and returns `false` for NULL.
    pub fn for_rows<'a>(
        rows: usize,
        to: &DataType,
        sources: impl IntoIterator<Item = &'a ArrayRef>,
        mut rule: impl FnMut(usize, &mut Self) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let (element, mut lengths) = (array::element_field(to)?.data_type(), Vec::with_capacity(rows));
        let sources = sources.into_iter().map(|source| cast(source, element)).collect::<Result<_, _>>()?;
        let mut builder = Self { sources, picks: Vec::new(), row_bytes: 0, column_bytes: 0 };
        for row in 0..rows {
            let start = builder.picks.len();
            lengths.push(rule(row, &mut builder)?.then_some(builder.picks.len() - start));
            builder.column_bytes += std::mem::take(&mut builder.row_bytes);
        }
        let values = match builder.picks.is_empty() {
            true => new_empty_array(element),
            false => interleave(&Vec::from_iter(builder.sources.iter().map(AsRef::as_ref)), &builder.picks)?,
        };
        array_column(to, &lengths, values)
    }

    pub fn extend(&mut self, source: usize, range: Range<usize>) -> Result<()> {
        self.count(source, range.clone(), 1).map(|()| self.picks.extend(range.map(|index| (source, index))))
    }

    /// Adds the value that the argument `source` has in `row`, `times` times.
    pub fn repeat(&mut self, source: usize, row: usize, times: usize) -> Result<()> {
        let index = position(&self.sources[source], row);
        self.count(source, index..index + 1, times)?;
        self.picks.extend(std::iter::repeat_n((source, index), times));
        Ok(())
    }

    /// Counts the memory that it takes to copy some values so many `times`, including the index of each.
    fn count(&mut self, source: usize, range: Range<usize>, times: usize) -> Result<()> {
        let bytes = range.len() * size_of::<(usize, usize)>() + byte_size(&self.sources[source], range);
        self.row_bytes = self.row_bytes.saturating_add(bytes.saturating_mul(times));
        check_value_size(self.row_bytes).and_then(|()| check_column_size(self.column_bytes + self.row_bytes))
    }
}
