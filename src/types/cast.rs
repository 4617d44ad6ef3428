//! Which types can be cast to which, and what the casts do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StructArray, new_null_array};
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit, i256};
use bigdecimal::{BigDecimal, RoundingMode};

use super::engine::{arrow_cast, in_engine_type};
use super::format::{ColumnText, to_json_texts};
use super::parse::{digits_for, fit, parse_column};
use super::rows::{self, out_of_range};
use super::sql_type::{Type, element_of, engine_type, has_declared_scale, max_length, same_type, type_name};
use super::temporal::{self, Zone};
use super::{array, float, numeric, record};
use crate::error::{Code, Error, Result};
use crate::types::json_type::Json;

/// Who asks for a cast. Each kind allows all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum CastKind {
    /// An operator or a function, for its argument.
    Implicit,
    /// A column, for a value that is stored in it.
    Assignment,
    /// `CAST` or `::`.
    Explicit,
}

/// These are PostgreSQL's casts. A text can also be stored in a column of any type, since files have much of it.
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
        // PostgreSQL casts only `INTEGER` to and from `BOOLEAN`, and has no cast between times and their counts.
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

/// Casts values as for storing them in `to`. They have no field, so their Arrow type must say what they are.
pub(crate) fn assign(values: &ArrayRef, to: &Field, zone: &Zone) -> Result<ArrayRef> {
    cast(values, &Field::new("", values.data_type().clone(), true), to, CastKind::Assignment, zone)
}

/// A cast that is allowed, on columns that have their engine types.
struct Cast<'a> {
    from: &'a Field,
    to: &'a Field,
    kind: CastKind,
    zone: &'a Zone,
}

impl Cast<'_> {
    fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (from, to, data_type) = (Type::of(self.from), Type::of(self.to), self.to.data_type());
        match (from, to) {
            (Type::Unknown, _) => Ok(new_null_array(data_type, values.len())),
            (_, Type::Text | Type::Char) => self.to_text(values),
            (Type::Text | Type::Char, Type::Array(_)) if self.kind == CastKind::Explicit => {
                self.parse_array_text(values)
            }
            (Type::Text | Type::Char, Type::Date) if self.kind != CastKind::Assignment => {
                temporal::parse_utc_dates(arrow_cast(values, &DataType::Utf8)?.as_string())
            }
            (Type::Text | Type::Char, _) | (Type::Json | Type::Jsonb, Type::Other) => self.parse_texts(values),
            _ if let Some(kind) = Json::of(self.to) => {
                kind.convert(&to_json_texts(values, self.from, self.zone)?).map_err(|(_, error)| error)
            }
            (Type::Jsonb, _) => self.unpack_documents(values),
            _ if let Some((from, to)) = element_of(self.from).zip(element_of(self.to)) => {
                self.elements(values, from, to)
            }
            (Type::Other, _) if let (Some(rows), DataType::Struct(members)) = (values.as_struct_opt(), data_type) => {
                self.members(rows, members)
            }
            _ if from.is_temporal() && to.is_temporal() => temporal::cast(values, data_type, self.zone),
            _ if from.is_number() && to.is_number() => self.number(values),
            (_, Type::Timestamp | Type::TimestampTz) => {
                let seconds = arrow_cast(
                    &arrow_cast(values, &DataType::Int64)?,
                    temporal::in_unit(to, TimeUnit::Second).data_type(),
                )?;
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
            _ => {
                let texts = ColumnText::with(values, 9, self.zone)?;
                rows::Output::column((0..values.len()).map(|row| texts.get(row)).collect::<Result<_>>()?, to)?
            }
        };
        match max_length(self.to) {
            Some(_) => rows::map(&texts, to, |text| fit(text, self.to, self.kind == CastKind::Explicit)),
            None => Ok(texts),
        }
    }

    fn parse_texts(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        parse_column(arrow_cast(texts, &DataType::Utf8)?.as_string(), self.to, self.zone).map_err(|(_, error)| error)
    }

    /// An explicit cast cuts elements that are too long, which reading them into their type would refuse.
    fn parse_array_text(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        if element_of(self.to).is_none_or(|element| max_length(element).is_none()) {
            return self.parse_texts(texts);
        }
        let plain = Type::Text.array().field();
        cast(&Cast { to: &plain, ..*self }.parse_texts(texts)?, &plain, self.to, self.kind, self.zone)
    }

    /// A JSON number or truth value has the same text in SQL.
    fn unpack_documents(&self, documents: &ArrayRef) -> Result<ArrayRef> {
        let wants_truth = Type::of(self.to) == Type::Bool;
        let texts = rows::map(documents, &DataType::Utf8, |text: &str| match text.bytes().next() {
            Some(b't' | b'f') if wants_truth => Ok(text),
            Some(b'-' | b'0'..=b'9') if !wants_truth => Ok(text),
            _ => Err(Code::InvalidParameter.error(format!(
                "cannot cast the jsonb value {} to type {}",
                crate::error::abbreviate(text),
                type_name(self.to)
            ))),
        })?;
        match Type::of(self.to).is_integer() {
            true => {
                let exact = Type::Numeric.field();
                cast(&Cast { to: &exact, ..*self }.parse_texts(&texts)?, &exact, self.to, self.kind, self.zone)
            }
            false => self.parse_texts(&texts),
        }
    }

    fn elements(&self, lists: &ArrayRef, from: &Field, to: &FieldRef) -> Result<ArrayRef> {
        // A slice or a NULL can hide elements that are no row's, and those must not raise an error.
        let (_, offsets, elements, nulls) = array::compact(lists.as_list())?.into_parts();
        let from = from.clone().with_data_type(elements.data_type().clone());
        let elements = cast(&elements, &from, to, self.kind, self.zone)?;
        Ok(Arc::new(ListArray::try_new(to.clone(), offsets, elements, nulls)?))
    }

    /// Members go by name if the names agree, and otherwise by position.
    fn members(&self, rows: &StructArray, to: &Fields) -> Result<ArrayRef> {
        let is_by_name = !record::is_record(to) && rows.fields().iter().all(|member| to.find(member.name()).is_some());
        if !is_by_name && rows.num_columns() != to.len() {
            return Err(no_cast(self.from, self.to, self.kind));
        }
        let member = |(position, to): (usize, &FieldRef)| {
            let found = if is_by_name { rows.fields().find(to.name()).map(|(index, _)| index) } else { Some(position) };
            match found {
                Some(index) => {
                    cast(rows.column(index), &rows.fields()[index], to, self.kind.max(CastKind::Assignment), self.zone)
                }
                None => Ok(new_null_array(to.data_type(), rows.len())),
            }
        };
        let members = to.iter().enumerate().map(member).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new_with_length(to.clone(), members, rows.nulls().cloned(), rows.len())?))
    }

    fn number(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let (from, to, data_type) = (Type::of(self.from), Type::of(self.to), self.to.data_type());
        match to {
            _ if from.is_integer() && (to.is_integer() || to.is_float()) => {
                arrow_cast(values, data_type).map_err(|_| out_of_range(data_type))
            }
            Type::Float4 | Type::Float8 if from.is_float() => rows::map(values, data_type, |value: f64| Ok(value)),
            // Rounding to a double first could move a value over a tie.
            Type::Float4 => {
                let texts = ColumnText::new(values)?;
                self.parse_texts(
                    &(Arc::new((0..values.len()).map(|row| texts.get(row)).collect::<Result<StringArray>>()?) as _),
                )
            }
            Type::Float8 => {
                let scale = numeric::scale_of(values.data_type());
                rows::map(values, data_type, |digits| Ok(numeric::to_double(digits, scale)))
            }
            Type::Numeric if from.is_float() => {
                let significant = if from == Type::Float4 { 6 } else { 15 };
                rows::map(values, data_type, |value| digits_for(&numeric::from_float(value, significant)?, self.to))
            }
            Type::Numeric => self.rescale(values),
            _ if from.is_float() => {
                rows::map(values, data_type, |value| float::to_integer(value).ok_or_else(|| out_of_range(data_type)))
            }
            _ => {
                let one = numeric::power_of_ten(numeric::scale_of(values.data_type())).ok_or_else(numeric::overflow)?;
                rows::map(values, data_type, |digits| {
                    let whole =
                        numeric::divide_rounding(digits, one).to_i128().and_then(|whole| i64::try_from(whole).ok());
                    whole.ok_or_else(|| out_of_range(data_type))
                })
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

    /// A quotient has been rounded already, so a bare `NUMERIC` may keep fewer of its places if enough digits remain.
    fn shortened(&self, value: BigDecimal, scale: u8) -> BigDecimal {
        let may_round = *self.from.data_type() == numeric::QUOTIENT && !has_declared_scale(self.to);
        let rounded = may_round.then(|| numeric::round(&value, scale.into(), RoundingMode::HalfUp));
        rounded.filter(numeric::is_accurate).unwrap_or(value)
    }
}
