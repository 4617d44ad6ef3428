//! Casts stored values to the types that their expressions have today, and back.
//!
//! A query that the first release created has columns and constants in the types that expressions had then.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DurationNanosecondArray, ListArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNanoType, SchemaRef};
use itertools::Itertools;

use super::expression::batch_of;
use crate::error::Result;
use crate::types::rows::out_of_range;
use crate::types::{self, CastKind, Type, Zone, order};

fn plain(data_type: &DataType) -> Field {
    Field::new("", data_type.clone(), true)
}

/// Casts between the types that an expression had and has, in either direction. Only the former can be durations.
pub(crate) fn recast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match to {
        _ if values.data_type() == to => Ok(values.clone()),
        DataType::List(element) if let Some(lists) = values.as_list_opt::<i32>() => {
            let (_, offsets, elements, nulls) = lists.clone().into_parts();
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, recast(&elements, element.data_type())?, nulls)?))
        }
        DataType::Struct(members)
            if let Some(rows) = values.as_struct_opt().filter(|it| it.num_columns() == members.len()) =>
        {
            let columns = rows.columns().iter().zip(members).map(|(column, member)| recast(column, member.data_type()));
            let (columns, nulls) = (columns.try_collect()?, rows.nulls().cloned());
            Ok(Arc::new(StructArray::try_new_with_length(members.clone(), columns, nulls, rows.len())?))
        }
        DataType::Duration(_) if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() => {
            let lengths: DurationNanosecondArray =
                intervals.try_unary(|it| i64::try_from(order::interval_length(it)).map_err(|_| out_of_range(to)))?;
            Ok(arrow::compute::cast(&lengths, to)?)
        }
        _ => types::cast(values, &plain(values.data_type()), &plain(to), CastKind::Explicit, &Zone::default()),
    }
}

/// Whether an expression that had one type can now have the other. A sort key in its place is no such change.
fn is_successor(old: Type, new: Type) -> bool {
    match (old, new) {
        (Type::Array(old), Type::Array(new)) => is_successor(*old, *new),
        _ if old == new || old == Type::Unknown => true,
        _ => old.is_number() && new.is_number() || old.is_temporal() && new.is_temporal(),
    }
}

/// `None` unless the values can be those of an expression that now has the type `to`.
pub(crate) fn column(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    is_successor(Type::of(&plain(values.data_type())), Type::of(&plain(to))).then(|| recast(values, to).ok())?
}

/// Like [`column`], for each column.
pub(crate) fn rows(old: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
    let columns = old.columns().iter().zip(schema.fields()).map(|(values, field)| column(values, field.data_type()));
    let columns = columns.collect::<Option<Vec<_>>>().filter(|_| old.num_columns() == schema.fields().len())?;
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect_vec();
    batch_of(&Arc::new(arrow::datatypes::Schema::new(fields)), columns, old.num_rows()).ok()
}
