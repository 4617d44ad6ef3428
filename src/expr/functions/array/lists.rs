//! Reads and makes columns of arrays, whatever the type of their elements.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray, NullBufferBuilder, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, FieldRef};

use crate::error::{Code, Error, Result};
use crate::expr::function::Args;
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
        order::check_comparable(array::element_field(&self.0))?;
        order::byte_keys(self.values(), array::element_field(&self.0))
    }

    /// The keys of an argument that is compared with the elements.
    pub fn keys_of(&self, column: &ArrayRef) -> Result<BinaryArray> {
        order::byte_keys(&cast(column, self.values().data_type())?, array::element_field(&self.0))
    }
}

/// Where the value of a row is in an argument, which may be a constant.
pub(super) fn position(column: &dyn Array, row: usize) -> usize {
    if column.len() == 1 { 0 } else { row }
}

/// Builds a column of arrays, row by row, from the values of other columns.
///
/// It records only which values to take, and copies them in [`Self::finish`]. So the limits on size are checked before
/// any value is copied.
pub(super) struct Builder {
    element: FieldRef,
    sources: Vec<ArrayRef>,
    /// The source and the index of each element.
    picks: Vec<(usize, usize)>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    row_bytes: usize,
    column_bytes: usize,
}

impl Builder {
    pub fn new<'a>(to: &DataType, sources: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        let DataType::List(element) = to else { return Err(Error::internal(format!("{to} is no array type"))) };
        let sources = sources.into_iter().map(|source| cast(source, element.data_type())).collect::<Result<_, _>>()?;
        let (element, nulls) = (element.clone(), NullBufferBuilder::new(0));
        Ok(Self { element, sources, picks: Vec::new(), offsets: vec![0], nulls, row_bytes: 0, column_bytes: 0 })
    }

    pub fn extend(&mut self, source: usize, range: Range<usize>) -> Result<()> {
        self.count(size(&self.sources[source], range.clone()))?;
        self.picks.extend(range.map(|index| (source, index)));
        Ok(())
    }

    /// Adds the value that the argument `source` has in `row`, `times` times.
    pub fn repeat(&mut self, source: usize, row: usize, times: usize) -> Result<()> {
        let index = position(&self.sources[source], row);
        self.count(size(&self.sources[source], index..index + 1).saturating_mul(times))?;
        self.picks.extend(std::iter::repeat_n((source, index), times));
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.row_bytes = self.row_bytes.saturating_add(bytes);
        check_value_size(self.row_bytes).and_then(|()| check_column_size(self.column_bytes + self.row_bytes))
    }

    pub fn end_row(&mut self, is_valid: bool) {
        self.column_bytes += std::mem::take(&mut self.row_bytes);
        self.offsets.push(self.picks.len() as i32);
        self.nulls.append(is_valid);
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        let values = match self.picks.is_empty() {
            true => new_empty_array(self.element.data_type()),
            false => interleave(&Vec::from_iter(self.sources.iter().map(AsRef::as_ref)), &self.picks)?,
        };
        let offsets = OffsetBuffer::new(self.offsets.into());
        Ok(Arc::new(ListArray::try_new(self.element, offsets, values, self.nulls.finish())?))
    }
}

/// The memory that it takes to copy some values, including the index of each.
fn size(values: &dyn Array, range: Range<usize>) -> usize {
    range.len() * size_of::<(usize, usize)>() + byte_size(values, range)
}
