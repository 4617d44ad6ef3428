//! Converts a type as a statement spells it to an Arrow field.

use arrow::datatypes::{DataType, Field, TimeUnit};
use sqlparser::ast::{self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo};

use super::sql_type::{Type, bare_numeric_field, character_field, list_of, plain_field};
use crate::error::{Code, Result};

/// PostgreSQL's limit on the `n` of `VARCHAR(n)` and `CHAR(n)`.
const MAX_LENGTH: u64 = 10_485_760;

/// Returns a nameless field for a declared type. An unsigned type becomes a signed one that holds all its values.
pub(crate) fn declared_field(declared: &ast::DataType) -> Result<Field> {
    use ast::DataType as Sql;
    let unsupported = || Code::Unsupported.error(format!("the type {declared} is not supported"));
    let plain = match declared {
        Sql::Boolean | Sql::Bool => Type::Bool,
        Sql::TinyInt(_) | Sql::TinyIntUnsigned(_) | Sql::SmallInt(_) | Sql::Int2(_) => Type::Int2,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) | Sql::SmallIntUnsigned(_) | Sql::Int2Unsigned(_) => Type::Int4,
        Sql::BigInt(_) | Sql::Int8(_) => Type::Int8,
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) | Sql::Int4Unsigned(_) => Type::Int8,
        Sql::BigIntUnsigned(_) | Sql::Int8Unsigned(_) => return decimal(20, 0),
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(1..=24)) => Type::Float4,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => Type::Float8,
        Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => Type::Float8,
        Sql::Numeric(size) | Sql::Decimal(size) | Sql::Dec(size) => match *size {
            ExactNumberInfo::None => return Ok(bare_numeric_field()),
            ExactNumberInfo::Precision(digits) => return decimal(digits, 0),
            ExactNumberInfo::PrecisionAndScale(digits, scale) => return decimal(digits, scale),
        },
        Sql::Text | Sql::String(_) => Type::Text,
        Sql::Varchar(length) | Sql::CharacterVarying(length) | Sql::CharVarying(length) => {
            return Ok(character_field("varchar", length.as_ref().map(characters).transpose()?));
        }
        Sql::Char(length) | Sql::Character(length) => {
            return Ok(character_field("char", Some(length.as_ref().map_or(Ok(1), characters)?)));
        }
        Sql::Bytea => Type::Bytea,
        Sql::Date => Type::Date,
        Sql::Time(None | Some(6..=9), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Type::Time,
        Sql::Timestamp(digits, zone) => return timestamp(*digits, zone).ok_or_else(unsupported),
        Sql::Interval { fields: None, precision: None | Some(6..=9) } => Type::Interval,
        Sql::JSON => Type::Json,
        Sql::JSONB => Type::Jsonb,
        Sql::Array(ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::SquareBracket(element, _)) => {
            return Ok(list_of(&declared_field(element)?));
        }
        Sql::Struct(members, _) => {
            let member = |(index, member): (usize, &ast::StructField)| {
                let name = member.field_name.as_ref().map_or_else(|| format!("c{index}"), normalized);
                Ok(declared_field(&member.field_type)?.with_name(name))
            };
            let members = members.iter().enumerate().map(member).collect::<Result<Vec<_>>>()?;
            return Ok(Field::new_struct("", members, true));
        }
        Sql::Custom(name, modifiers)
            if let ([ast::ObjectNamePart::Identifier(name)], []) = (&name.0[..], &modifiers[..])
                && normalized(name) == "bpchar" =>
        {
            Type::Char
        }
        _ => return Err(unsupported()),
    };
    Ok(plain.field())
}

fn normalized(name: &ast::Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

fn decimal(digits: u64, scale: i64) -> Result<Field> {
    match (digits, u64::try_from(scale)) {
        (1..=38, Ok(scale)) if scale <= digits => Ok(plain_field(DataType::Decimal128(digits as u8, scale as i8))),
        _ => Err(Code::InvalidParameter
            .error(format!("numeric({digits},{scale}) is not supported"))
            .with_hint("The precision can be from 1 to 38, and the scale from 0 to the precision.")),
    }
}

fn characters(length: &CharacterLength) -> Result<u64> {
    match length {
        CharacterLength::IntegerLength { length: length @ 1..=MAX_LENGTH, unit: None } => Ok(*length),
        _ => Err(Code::InvalidParameter.error(format!("the length of a text type must be from 1 to {MAX_LENGTH}"))),
    }
}

fn timestamp(digits: Option<u64>, zone: &TimezoneInfo) -> Option<Field> {
    let unit = match digits {
        Some(0) => TimeUnit::Second,
        Some(3) => TimeUnit::Millisecond,
        Some(6) => TimeUnit::Microsecond,
        None | Some(9) => TimeUnit::Nanosecond,
        Some(_) => return None,
    };
    let has_zone = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
    Some(super::temporal::in_unit(if has_zone { Type::TimestampTz } else { Type::Timestamp }, unit))
}
