//! Which column types can be stored, and in what form.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int32Array, Int64Array, IntervalMonthDayNanoArray, ListArray, RecordBatch, StructArray,
    new_null_array,
};
use arrow::datatypes::{
    DataType, Field, Fields, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema,
};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use crate::error::{Code, Result};
use crate::store::chunk::conform;
use crate::types::{list_of, with_type_of};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// A column that can hold values like those of `source`, in a plain form that other tools can read.
pub(crate) fn stored_field(source: &Field) -> Result<Field> {
    fn plain(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Utf8View | DataType::LargeUtf8 | DataType::Null => DataType::Utf8,
            DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
            DataType::Dictionary(_, values) => plain(values),
            DataType::List(element) | DataType::LargeList(element) => {
                list_of(&Field::clone(element).with_data_type(plain(element.data_type()))).data_type().clone()
            }
            other => other.clone(),
        }
    }
    let field = with_type_of(source, Field::new(source.name(), plain(source.data_type()), true));
    // A type that cannot be archived must not come to light only at a checkpoint. The writer panics on a union.
    if has_union(field.data_type()) || round_trip(&field).is_err() {
        let message = format!("column \"{}\" cannot be stored with the type {}", field.name(), field.data_type());
        return Err(Code::Unsupported.error(message));
    }
    Ok(field)
}

/// Writes a value of this column to Parquet, and reads it back.
fn round_trip(field: &Field) -> Result<()> {
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let rows = to_parquet(&RecordBatch::try_new(schema.clone(), vec![new_null_array(field.data_type(), 1)])?)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None)?;
    writer.write(&rows)?;
    let mut reader = ParquetRecordBatchReader::try_new(Bytes::from(writer.into_inner()?), 1)?;
    reader.try_for_each(|rows| conform(&from_parquet(&rows?, &schema)?, &schema, None).map(drop))
}

fn has_union(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Union(..) => true,
        Struct(members) => members.iter().any(|member| has_union(member.data_type())),
        List(inner) | LargeList(inner) | ListView(inner) | LargeListView(inner) => has_union(inner.data_type()),
        FixedSizeList(inner, _) | Map(inner, _) | RunEndEncoded(_, inner) => has_union(inner.data_type()),
        Dictionary(_, values) => has_union(values),
        _ => false,
    }
}

fn map_columns(rows: &RecordBatch, convert: impl Fn(&Field, &ArrayRef) -> Option<ArrayRef>) -> Result<RecordBatch> {
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, column)| {
        (field.name(), convert(field, column).unwrap_or_else(|| column.clone()), field.is_nullable())
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Converts the elements of a list, or else the values themselves.
fn convert_values(column: &ArrayRef, convert: fn(&ArrayRef) -> Option<ArrayRef>) -> Option<ArrayRef> {
    let Some(lists) = column.as_list_opt::<i32>() else { return convert(column) };
    let values = convert(lists.values())?;
    let element = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Some(Arc::new(ListArray::new(element, lists.offsets().clone(), values, column.nulls().cloned())))
}

/// Replaces each interval by a struct of its three parts.
pub(in crate::store) fn to_parquet(rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(rows, |_, column| convert_values(column, split_intervals))
}

pub(super) fn from_parquet(rows: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let has_intervals = |field: &Field| match field.data_type() {
        DataType::List(element) => *element.data_type() == INTERVAL,
        other => *other == INTERVAL,
    };
    map_columns(rows, |field, column| {
        schema.field_with_name(field.name()).is_ok_and(has_intervals).then(|| convert_values(column, join_intervals))?
    })
}

/// The fields of the struct that stands for an interval in a Parquet file. Parquet's own interval has only
/// milliseconds, and no sign.
pub(crate) fn interval_parts() -> Fields {
    let parts = [("months", DataType::Int32), ("days", DataType::Int32), ("nanoseconds", DataType::Int64)];
    parts.into_iter().map(|(name, data_type)| Field::new(name, data_type, false)).collect()
}

/// Converts intervals to structs of [`interval_parts`]. Returns `None` for a column of any other type.
pub(crate) fn split_intervals(column: &ArrayRef) -> Option<ArrayRef> {
    let intervals = column.as_primitive_opt::<IntervalMonthDayNanoType>()?;
    let parts: Vec<ArrayRef> = vec![
        Arc::new(Int32Array::from_iter_values(intervals.values().iter().map(|interval| interval.months))),
        Arc::new(Int32Array::from_iter_values(intervals.values().iter().map(|interval| interval.days))),
        Arc::new(Int64Array::from_iter_values(intervals.values().iter().map(|interval| interval.nanoseconds))),
    ];
    Some(Arc::new(StructArray::new(interval_parts(), parts, column.nulls().cloned())))
}

/// The inverse of [`split_intervals`].
pub(crate) fn join_intervals(column: &ArrayRef) -> Option<ArrayRef> {
    let [months, days, nanoseconds] = column.as_struct_opt()?.columns() else { return None };
    let (months, days) = (months.as_primitive_opt::<Int32Type>()?, days.as_primitive_opt::<Int32Type>()?);
    let nanoseconds = nanoseconds.as_primitive_opt::<Int64Type>()?;
    let values = (0..column.len())
        .map(|row| IntervalMonthDayNano::new(months.value(row), days.value(row), nanoseconds.value(row)));
    Some(Arc::new(IntervalMonthDayNanoArray::new(values.collect(), column.nulls().cloned())))
}
