//! The four columns that follow those of every match, and say where it came from and when.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef};

use crate::pattern::Stamp;
use crate::types::time::Time;

pub(crate) const STAMP_NAMES: [&str; 4] =
    ["__reprise_ordinal", "__reprise_start", "__reprise_end", "__reprise_decided"];

pub(crate) fn stamp_fields() -> impl Iterator<Item = FieldRef> {
    STAMP_NAMES.into_iter().map(|name| Arc::new(Field::new(name, DataType::Int64, true)))
}

pub(super) fn stamped(schema: &Schema) -> SchemaRef {
    stamped_with(schema, STAMP_NAMES.len())
}

/// With only the first `count` of them.
pub(super) fn stamped_with(schema: &Schema, count: usize) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().cloned().chain(stamp_fields().take(count)).collect::<Vec<_>>()))
}

pub(super) fn stamp_columns(stamps: &[Stamp]) -> impl Iterator<Item = ArrayRef> {
    (0..STAMP_NAMES.len()).map(|index| {
        let part = |stamp: &Stamp| [stamp.ordinal as i64, stamp.start, stamp.end, stamp.decided][index];
        Arc::new(Int64Array::from_iter_values(stamps.iter().map(part))) as ArrayRef
    })
}

pub(super) struct Stamps<'a> {
    pub ordinal: &'a [i64],
    pub start: &'a [Time],
    pub end: &'a [Time],
    pub decided: &'a [Time],
}

impl<'a> Stamps<'a> {
    /// Those that follow the first `width` columns.
    pub fn of(batch: &'a RecordBatch, width: usize) -> Self {
        let part = |index: usize| &batch.column(width + index).as_primitive::<Int64Type>().values()[..];
        Self { ordinal: part(0), start: part(1), end: part(2), decided: part(3) }
    }
}
