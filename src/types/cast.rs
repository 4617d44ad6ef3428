//! Which types can be cast to which, and what the casts do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit, i256};
use bigdecimal::{BigDecimal, RoundingMode};

use super::engine::in_engine_type;
use super::format::{ColumnText, to_json_texts};
use super::json_type::Json;
use super::parse::{digits_for, fit, parse_column};
use super::rows::{self, arrow_cast, out_of_range};
use super::size::ColumnSize;
use super::sql_type::{Type, element_of, engine_type, has_declared_scale, max_length, same_type, type_name};
use super::temporal::{self, Zone};
use super::{array, float, numeric, record};
use crate::error::{Code, Error, Result, abbreviate};

/// The context in which a cast is applied. Each kind allows all the casts that the one before it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum CastKind {
    /// An operator or a function needs its argument in another type.
    Implicit,
    /// A value is stored in a column.
    Assignment,
    /// The statement has `CAST` or `::`.
    Explicit,
}

/// Whether a cast is allowed. The rules are PostgreSQL's, except that text can be assigned to a column of any type,
/// because files have so much of it.
pub(crate) fn can_cast(from: Type, to: Type, kind: CastKind) -> bool {
    use Type::*;
    let rank = |number| [Int2, Int4, Int8, Numeric, Float4, Float8].iter().position(|&known| known == number);
    let needed = match (from, to) {
        _ if from == to => CastKind::Implicit,
        (Unknown, _) | (Text, Char) | (Char, Text) => CastKind::Implicit,
        (Date, Timestamp | TimestampTz) | (Timestamp, TimestampTz) | (Time, Interval) => CastKind::Implicit,
        (Array(from), Array(to)) => return can_cast(*from, *to, kind),
        _ if from.is_number() && to.is_number() && rank(from) < rank(to) => CastKind::Implicit,
        _ if from.is_number() && to.is_number() => CastKind::Assignment,
        (Timestamp | TimestampTz, Date | Time | Timestamp) | (Interval, Time) => CastKind::Assignment,
        (Text | Char, _) | (_, Text | Char | Json | Jsonb) | (Json | Jsonb, Other) => CastKind::Assignment,
        (Jsonb, _) if to == Bool || to.is_number() => CastKind::Explicit,
        // The next casts are extensions. PostgreSQL casts only `INTEGER` to and from `BOOLEAN`, and has no cast between
        // times and numbers.
        (Bool | Date | Timestamp | TimestampTz, _) if to.is_number() => CastKind::Explicit,
        (_, Bool | Timestamp | TimestampTz) if from.is_number() => CastKind::Explicit,
        (Int4 | Int8, Date) => CastKind::Explicit,
        _ => return false,
    };
    kind >= needed
}

pub(crate) fn no_cast(from: &Field, to: &Field, kind: CastKind) -> Error {
    let (from, to) = (type_name(from), type_name(to));
    match kind {
        CastKind::Assignment => Code::TypeMismatch
            .error(format!("the column is of type {to}, and the value is of type {from}"))
            .with_hint("Convert it with CAST, or with a function such as to_timestamp."),
        _ => Code::CannotCast.error(format!("cannot cast type {from} to {to}")),
    }
}

/// Converts `values`, which are of the type of `from`, to the type of `to`.
pub(crate) fn cast(values: &ArrayRef, from: &Field, to: &Field, kind: CastKind, zone: &Zone) -> Result<ArrayRef> {
    if values.data_type() == to.data_type() && same_type(from, to) {
        return Ok(values.clone());
    }
    if !can_cast(Type::of(from), Type::of(to), kind) {
        return Err(no_cast(from, to, kind));
    }
    let held_as = to.clone().with_data_type(engine_type(to.data_type()));
    let converted = Cast { from, to: &held_as, kind, zone }.apply(&in_engine_type(values)?)?;
    if converted.data_type() == to.data_type() { Ok(converted) } else { arrow_cast(&converted, to.data_type()) }
}

/// Casts values for storing them in the column `to`. Their SQL type is taken from their Arrow type alone.
pub(crate) fn assign(values: &ArrayRef, to: &Field, zone: &Zone) -> Result<ArrayRef> {
    cast(values, &Field::new("", values.data_type().clone(), true), to, CastKind::Assignment, zone)
}

/// One cast that is known to be allowed. It applies to columns that have their engine types.
struct Cast<'a> {
    from: &'a Field,
    to: &'a Field,
    kind: CastKind,
    zone: &'a Zone,
}

impl Cast<'_> {
    fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (from, to, data_type) = (Type::of(self.from), Type::of(self.to), self.to.data_type());
        let limits_elements = element_of(self.to).is_some_and(|element| max_length(element).is_some());
        match (from, to) {
            (Type::Unknown, _) => Ok(new_null_array(data_type, values.len())),
            (_, Type::Text | Type::Char) => self.to_text(values),
            // In an explicit cast, elements that are too long for their type are cut, not refused.
            (Type::Text | Type::Char, _) if limits_elements && self.kind == CastKind::Explicit => {
                self.parse_through(Type::Text.array(), values)
            }
            (Type::Text | Type::Char, Type::Date) if self.kind != CastKind::Assignment => {
                temporal::parse_utc_dates(arrow_cast(values, &DataType::Utf8)?.as_string())
            }
            (Type::Text | Type::Char, _) | (Type::Json | Type::Jsonb, Type::Other) => self.parse_texts(values),
            _ if let Some(kind) = Json::of(self.to) => {
                kind.convert(&to_json_texts(values, self.from, self.zone)?).map_err(|(_, error)| error)
            }
            (Type::Jsonb, _) => self.unpack_documents(values),
            _ if let Some((from, to)) = element_of(self.from).zip(element_of(self.to)) => self.lists(values, from, to),
            (Type::Other, _) if let (Some(rows), DataType::Struct(members)) = (values.as_struct_opt(), data_type) => {
                self.members(rows, members)
            }
            _ if from.is_temporal() && to.is_temporal() => temporal::cast(values, data_type, self.zone),
            _ if from.is_number() && to.is_number() => self.number(values),
            (_, Type::Timestamp | Type::TimestampTz) => {
                let in_seconds = temporal::in_unit(to, TimeUnit::Second);
                let seconds = arrow_cast(&arrow_cast(values, &DataType::Int64)?, in_seconds.data_type())?;
                temporal::cast(&seconds, data_type, self.zone)
            }
            _ if can_cast_types(values.data_type(), data_type) => arrow_cast(values, data_type),
            _ => Err(no_cast(self.from, self.to, self.kind)),
        }
    }

    fn to_text(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (from, to) = (Type::of(self.from), self.to.data_type());
        let texts = match from {
            Type::Bool => rows::map(values, to, |truth: bool| Ok(if truth { "true" } else { "false" }))?,
            Type::Char if Type::of(self.to) == Type::Text => {
                rows::map(values, to, |text: &str| Ok(text.trim_end_matches(' ')))?
            }
            _ if values.data_type().is_string() => values.clone(),
            _ => ColumnText::with(values, 9, self.zone)?.to_column()?,
        };
        if max_length(self.to).is_none() {
            return Ok(texts);
        }
        let (text, may_cut) = (rows::read(&texts)?, self.kind == CastKind::Explicit);
        let fitted = (0..texts.len()).map(|row| text(row).map(|text| fit(text, self.to, may_cut)).transpose());
        rows::collect(fitted, ColumnSize::new(std::slice::from_ref(&texts)), to)
    }

    fn parse_texts(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        parse_column(arrow_cast(texts, &DataType::Utf8)?.as_string(), self.to, self.zone).map_err(|(_, error)| error)
    }

    /// Parses texts as values of the type `through`, and then casts those.
    fn parse_through(&self, through: Type, texts: &ArrayRef) -> Result<ArrayRef> {
        let field = through.field();
        cast(&Cast { to: &field, ..*self }.parse_texts(texts)?, &field, self.to, self.kind, self.zone)
    }

    /// Casts JSONB numbers and booleans, which have the same text as in SQL.
    fn unpack_documents(&self, documents: &ArrayRef) -> Result<ArrayRef> {
        let (to, name) = (Type::of(self.to), type_name(self.to));
        let refusal = |text: &str| format!("cannot cast the jsonb value {} to type {name}", abbreviate(text));
        let texts = rows::map(documents, &DataType::Utf8, |text: &str| match text.bytes().next() {
            Some(b't' | b'f') if to == Type::Bool => Ok(text),
            Some(b'-' | b'0'..=b'9') if to != Type::Bool => Ok(text),
            _ => Err(Code::InvalidParameter.error(refusal(text))),
        })?;
        if to.is_integer() { self.parse_through(Type::Numeric, &texts) } else { self.parse_texts(&texts) }
    }

    fn lists(&self, lists: &ArrayRef, from: &Field, to: &FieldRef) -> Result<ArrayRef> {
        // A slice or a NULL can hide elements that are no row's, and those must not raise an error.
        let (_, offsets, elements, nulls) = array::compact(lists.as_list())?.into_parts();
        let from = from.clone().with_data_type(elements.data_type().clone());
        let elements = cast(&elements, &from, to, self.kind, self.zone)?;
        Ok(Arc::new(ListArray::try_new(to.clone(), offsets, elements, nulls)?))
    }

    /// Casts a struct. Members are matched by name if the target has all the names, and otherwise by position.
    fn members(&self, rows: &StructArray, to: &Fields) -> Result<ArrayRef> {
        let is_by_name = !record::is_record(to) && rows.fields().iter().all(|member| to.find(member.name()).is_some());
        if !is_by_name && rows.num_columns() != to.len() {
            return Err(no_cast(self.from, self.to, self.kind));
        }
        let kind = self.kind.max(CastKind::Assignment);
        let member = |(position, to): (usize, &FieldRef)| {
            let found = if is_by_name { rows.fields().find(to.name()).map(|(index, _)| index) } else { Some(position) };
            let Some(index) = found else { return Ok(new_null_array(to.data_type(), rows.len())) };
            cast(rows.column(index), &rows.fields()[index], to, kind, self.zone)
        };
        let members = to.iter().enumerate().map(member).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new_with_length(to.clone(), members, rows.nulls().cloned(), rows.len())?))
    }

    fn number(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (from, to, data_type) = (Type::of(self.from), Type::of(self.to), self.to.data_type());
        let scale = numeric::scale_of(values.data_type());
        match to {
            _ if from.is_integer() && (to.is_integer() || to.is_float()) => {
                arrow_cast(values, data_type).map_err(|_| out_of_range(data_type))
            }
            Type::Float4 | Type::Float8 if from.is_float() => rows::map(values, data_type, |value: f64| Ok(value)),
            // The digits are parsed directly, because rounding to a double first could move a value across a tie.
            Type::Float4 => self.parse_texts(&ColumnText::new(values)?.to_column()?),
            Type::Float8 => rows::map(values, data_type, |digits| Ok(numeric::to_double(digits, scale))),
            Type::Numeric if from.is_float() => {
                let significant = if from == Type::Float4 { 6 } else { 15 };
                rows::map(values, data_type, |value| digits_for(&numeric::from_float(value, significant)?, self.to))
            }
            Type::Numeric => self.rescale(values),
            _ if from.is_float() => {
                rows::map(values, data_type, |value| float::to_integer(value).ok_or_else(|| out_of_range(data_type)))
            }
            _ => {
                let one = numeric::power_of_ten(scale).ok_or_else(numeric::overflow)?;
                let whole = |digits| i64::try_from(numeric::divide_rounding(digits, one).to_i128()?).ok();
                rows::map(values, data_type, |digits| whole(digits).ok_or_else(|| out_of_range(data_type)))
            }
        }
    }

    fn rescale(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (from, to) = (values.data_type(), self.to.data_type());
        let (precision, scale) = numeric::shape(to).unwrap_or_default();
        let factor = scale.checked_sub(numeric::scale_of(from)).and_then(numeric::power_of_ten);
        let limit = numeric::power_of_ten(precision).unwrap_or(i256::MAX);
        rows::map(values, to, |digits: i256| match factor.and_then(|factor| digits.checked_mul(factor)) {
            Some(digits) if digits.wrapping_abs() < limit => Ok(digits),
            _ => digits_for(&self.shortened(numeric::value_of(digits, from), scale), self.to),
        })
    }

    /// Rounds a quotient to the `scale` of a bare `NUMERIC`, if enough of its digits remain. It is not exact to begin
    /// with. Any other value is returned as it is.
    fn shortened(&self, value: BigDecimal, scale: u8) -> BigDecimal {
        let may_round = *self.from.data_type() == numeric::QUOTIENT && !has_declared_scale(self.to);
        let rounded = may_round.then(|| numeric::round(&value, scale.into(), RoundingMode::HalfUp));
        rounded.filter(numeric::is_accurate).unwrap_or(value)
    }
}
