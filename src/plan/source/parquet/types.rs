//! The engine's type for each type in a file, and the common type of a column that differs between files.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, IntervalUnit};

use crate::error::{Code, Result};
use crate::types::{self, numeric, plain_field};

pub(super) const UTC: &str = "+00:00";
pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The type that a scan gives to a type that is not nested.
pub(in crate::plan::source) fn scanned_type(leaf: &DataType) -> DataType {
    use DataType::*;
    match leaf {
        UInt64 => Decimal128(20, 0),
        Decimal256(precision @ ..=DECIMAL128_MAX_PRECISION, scale) => Decimal128(*precision, *scale),
        Utf8 | LargeUtf8 => Utf8View,
        Dictionary(_, values) => scanned_type(values),
        other => types::engine_type(other),
    }
}

/// The name of a type in SQL, for messages.
pub(super) fn type_name(data_type: &DataType) -> String {
    types::type_name(&plain_field(data_type.clone()))
}

pub(super) fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

/// The types of the keys and of the values of a map with these entries.
pub(super) fn key_and_value(entries: &Field) -> Option<[&DataType; 2]> {
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Some([pair[0].data_type(), pair[1].data_type()]),
        _ => None,
    }
}

pub(super) fn with_type(field: &Field, data_type: DataType) -> FieldRef {
    Arc::new(field.clone().with_data_type(data_type))
}

/// Replaces the types at any depth of lists, structs and maps for which `replace` has another.
pub(super) fn replace_leaves(data_type: &DataType, replace: fn(&DataType) -> Option<DataType>) -> DataType {
    let within = |field: &FieldRef| with_type(field, replace_leaves(field.data_type(), replace));
    match data_type {
        DataType::List(element) => DataType::List(within(element)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(within).collect()),
        DataType::Map(entries, is_sorted) => DataType::Map(within(entries), *is_sorted),
        leaf => replace(leaf).unwrap_or_else(|| leaf.clone()),
    }
}

/// The index of the field of a file that holds the table's field `name`. Writers differ in letter case, so that is
/// ignored unless the table has both spellings.
pub(in crate::plan::source) fn position_in(file: &Fields, name: &str, table: &Fields) -> Option<usize> {
    let is_respelled = |field: &FieldRef| field.name().eq_ignore_ascii_case(name) && table.find(field.name()).is_none();
    file.find(name).map(|(index, _)| index).or_else(|| file.iter().position(is_respelled))
}

/// Merges the fields of one more file into those of the files before it.
pub(super) fn merge_fields(known: &Fields, next: &Fields) -> Result<Fields> {
    if known == next {
        return Ok(known.clone());
    }
    let (mut merged, mut is_new) = (Vec::new(), vec![true; next.len()]);
    for field in known {
        let Some(index) = position_in(next, field.name(), known) else {
            merged.push(Field::clone(field).with_nullable(true));
            continue;
        };
        is_new[index] = false;
        let common = common_type(field.data_type(), next[index].data_type())
            .map_err(|error| error.within(format!("column \"{}\"", field.name())))?;
        merged.push(Field::new(field.name(), common, field.is_nullable() || next[index].is_nullable()));
    }
    let added = next.iter().zip(is_new).filter(|(_, is_new)| *is_new);
    Ok(merged.into_iter().chain(added.map(|(field, _)| Field::clone(field).with_nullable(true))).collect())
}

/// Returns the type that holds the values of two types. If none holds them all, as for `BIGINT` and a float, a value
/// that does not fit is an error when it is read.
pub(super) fn common_type(known: &DataType, next: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match (known, next) {
        _ if known == next => known.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Timestamp(a, zone), Timestamp(b, other)) if zone == other => Timestamp(*a.max(b), zone.clone()),
        (Date32, timestamp @ Timestamp(_, None)) | (timestamp @ Timestamp(_, None), Date32) => timestamp.clone(),
        (List(a), List(b)) => DataType::new_list(common_type(a.data_type(), b.data_type())?, true),
        (Struct(a), Struct(b)) => Struct(merge_fields(a, b)?),
        (Map(a, _), Map(b, _)) if let (Some(a), Some(b)) = (key_and_value(a), key_and_value(b)) => {
            map_of(common_type(a[0], b[0])?, common_type(a[1], b[1])?)
        }
        (Int16 | Int32, wider @ (Int32 | Int64)) | (wider @ (Int32 | Int64), Int16 | Int32) => wider.clone(),
        _ if let (Some(a), Some(b)) = (digits(known), digits(next)) => {
            let (whole, scale) = (a.0.max(b.0), a.1.max(b.1));
            Decimal128(whole.saturating_add(scale).min(DECIMAL128_MAX_PRECISION), scale as i8)
        }
        (wide @ Decimal256(..), other) | (other, wide @ Decimal256(..)) if digits(other).is_some() => wide.clone(),
        _ if known.is_numeric() && next.is_numeric() => Float64,
        _ => {
            let message = format!("it is {} here, and {} in an earlier file", type_name(next), type_name(known));
            return Err(Code::TypeMismatch.error(message).with_hint("Read the files apart, and CAST the column."));
        }
    })
}

/// How many digits an exact number of at most 128 bits can have before the point and after it.
fn digits(data_type: &DataType) -> Option<(u8, u8)> {
    let (precision, scale) = numeric::shape(data_type).filter(|_| !matches!(data_type, DataType::Decimal256(..)))?;
    Some((precision.saturating_sub(scale), scale))
}
