//! Reads PostgreSQL's binary values. Each is converted to text, so that one parser checks both formats.

use std::error::Error as StdError;

use bytes::Buf;
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use itertools::Itertools;
use postgres_types::{FromSql, Kind, Type};
use uuid::Uuid;

use crate::error::{Code, Result};
use crate::render::JSONB_VERSION;
use crate::types::array;

type Decoded<T> = Result<T, Box<dyn StdError + Send + Sync>>;

/// Returns the text form of a value that a client has sent in the binary format.
pub(crate) fn binary_to_text(pg_type: &Type, bytes: &[u8]) -> Result<String> {
    let invalid = |error| Code::InvalidText.error(format!("invalid binary value for type {}: {error}", pg_type.name()));
    AsText::from_sql(pg_type, bytes).map(|AsText(text)| text).map_err(invalid)
}

/// The text form of a binary value of any supported type, decoded by `postgres-types`.
struct AsText(String);

impl<'a> FromSql<'a> for AsText {
    fn from_sql(pg_type: &Type, mut bytes: &'a [u8]) -> Decoded<Self> {
        fn show<'a, T: FromSql<'a> + ToString>(pg_type: &Type, bytes: &'a [u8]) -> Decoded<String> {
            Ok(T::from_sql(pg_type, bytes)?.to_string())
        }
        Ok(Self(match *pg_type {
            Type::BOOL => show::<bool>(pg_type, bytes)?,
            Type::INT2 => show::<i16>(pg_type, bytes)?,
            Type::INT4 => show::<i32>(pg_type, bytes)?,
            Type::INT8 => show::<i64>(pg_type, bytes)?,
            Type::OID => show::<u32>(pg_type, bytes)?,
            Type::UUID => Uuid::from_slice(bytes)?.to_string(),
            Type::FLOAT4 => show::<f32>(pg_type, bytes)?,
            Type::FLOAT8 => show::<f64>(pg_type, bytes)?,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::UNKNOWN => show::<&str>(pg_type, bytes)?,
            Type::JSON => show::<&str>(pg_type, bytes)?,
            Type::JSONB => show::<&str>(pg_type, bytes.strip_prefix(&[JSONB_VERSION]).ok_or("its version is not 1")?)?,
            Type::DATE => show::<NaiveDate>(pg_type, bytes)?,
            Type::TIME => show::<NaiveTime>(pg_type, bytes)?,
            Type::TIMESTAMP => show::<NaiveDateTime>(pg_type, bytes)?,
            Type::TIMESTAMPTZ => show::<NaiveDateTime>(pg_type, bytes)? + "Z",
            Type::BYTEA => format!("\\x{:02x}", bytes.iter().format("")),
            Type::NUMERIC => numeric(bytes)?,
            Type::INTERVAL => {
                let (microseconds, days, months) = (bytes.try_get_i64()?, bytes.try_get_i32()?, bytes.try_get_i32()?);
                format!("{months} months {days} days {microseconds} microseconds")
            }
            _ if matches!(pg_type.kind(), Kind::Array(_)) => {
                // The library reserves room for as many elements as the header claims, so that count is checked first.
                // An element takes at least four bytes.
                let count = bytes.get(12..16).map_or(0, |mut count| count.get_u32());
                if count as usize > bytes.len() / 4 {
                    return Err("the array is shorter than it says".into());
                }
                let (elements, mut text) = (Vec::<Option<Self>>::from_sql(pg_type, bytes)?, String::new());
                array::write(elements.into_iter().map(|element| Some(element?.0)).collect(), false, &mut text);
                text
            }
            _ => return Err("this type can be sent only as text".into()),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Converts a binary `numeric`, whose digits are in base 10,000, to text. `rust_decimal` is not used, because it keeps
/// only 28 of the 38 digits that a column can have.
fn numeric(mut bytes: &[u8]) -> Decoded<String> {
    let (count, weight) = (bytes.try_get_u16()?, i32::from(bytes.try_get_i16()?));
    let (sign, scale) = (bytes.try_get_u16()?, usize::from(bytes.try_get_u16()?));
    let digits: Vec<u16> = (0..count).map(|_| bytes.try_get_u16()).try_collect()?;
    let digit = |power: i32| usize::try_from(weight - power).ok().and_then(|at| digits.get(at)).copied().unwrap_or(0);
    let sign = match sign {
        0 if digits.iter().all(|&digit| digit < 10_000) => "",
        0x4000 if digits.iter().all(|&digit| digit < 10_000) => "-",
        _ => return Err("it is not a finite number".into()),
    };
    let whole = format!("{:04}", (0..=weight).rev().map(digit).format(""));
    let fraction = format!("{:04}", (1..=scale.div_ceil(4) as i32).map(|place| digit(-place)).format(""));
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Ok(if scale == 0 { format!("{sign}{whole}") } else { format!("{sign}{whole}.{}", &fraction[..scale]) })
}
