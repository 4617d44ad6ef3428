//! Encodes fields for the wire protocol and for binary `COPY`. Each field is a length, followed by the value.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use bytes::{BufMut, BytesMut};
use postgres_types::{Kind, Type};

use super::types::pg_type_of;
use crate::error::{Code, Error, Result};
use crate::types::time::{self, DAY, MICROSECOND};
use crate::types::{ColumnText, Type as SqlType, Zone, arrow_cast};

/// The byte that precedes the text of a binary `jsonb`.
pub(crate) const JSONB_VERSION: u8 = 1;
/// PostgreSQL counts time from 2000.
const DAYS_BEFORE_2000: i64 = 10_957;

/// The format in which a client wants the values of a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Text,
    TextToMicroseconds,
    Binary,
}

/// Encodes the values of one column of a batch, a row at a time. Conversions that apply to the whole column are done
/// once, when it is made.
pub(crate) struct ColumnEncoder {
    text: ColumnText,
    form: Form,
    scratch: String,
}

/// A column, converted so that its values are quick to encode.
enum Form {
    Text,
    Jsonb,
    Numeric,
    Bytes(ArrayRef),
    /// Values of a fixed width. Each is sent as this many of its low bytes, in big-endian order.
    Bits(ScalarBuffer<i64>, usize),
    Interval(ArrayRef),
    /// The offsets of the arrays, the OID of their elements, and the encoder of those.
    Array(OffsetBuffer<i32>, u32, Box<ColumnEncoder>),
}

impl Form {
    fn binary(column: &ArrayRef, pg_type: &Type) -> Result<Self> {
        let integers =
            |column| Ok::<_, Error>(arrow_cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone());
        // Counts from PostgreSQL's epoch in `unit`, rounding down as the text format does.
        let since_2000 = |unit: i64| {
            let tick = i128::from(time::tick(column.data_type()).unwrap_or(1));
            let convert = |&ticks: &i64| (i128::from(ticks) * tick).div_euclid(unit.into()) as i64;
            let start = DAYS_BEFORE_2000 * (DAY / unit);
            Ok::<_, Error>(integers(column)?.iter().map(|ticks| convert(ticks).saturating_sub(start)).collect())
        };
        Ok(match *pg_type {
            _ if let DataType::Dictionary(_, values) = column.data_type() => {
                Self::binary(&arrow_cast(column, values)?, pg_type)?
            }
            Type::BOOL => Self::Bits(integers(column)?, 1),
            Type::INT2 => Self::Bits(integers(column)?, 2),
            Type::INT4 => Self::Bits(integers(column)?, 4),
            Type::INT8 => Self::Bits(integers(column)?, 8),
            Type::FLOAT4 => {
                let floats = column.as_primitive::<Float32Type>().values();
                Self::Bits(floats.iter().map(|float| float.to_bits().into()).collect(), 4)
            }
            Type::FLOAT8 => Self::Bits(column.as_primitive::<Float64Type>().values().inner().clone().into(), 8),
            Type::DATE => Self::Bits(since_2000(DAY)?, 4),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Self::Bits(since_2000(MICROSECOND)?, 8),
            Type::TIME => Self::Bits(integers(&arrow_cast(column, &DataType::Time64(TimeUnit::Microsecond))?)?, 8),
            Type::INTERVAL => Self::Interval(arrow_cast(column, &SqlType::Interval.data_type())?),
            Type::BYTEA => Self::Bytes(arrow_cast(column, &DataType::LargeBinary)?),
            Type::NUMERIC => Self::Numeric,
            Type::JSONB => Self::Jsonb,
            _ if let (Kind::Array(element), Some(lists)) = (pg_type.kind(), column.as_list_opt::<i32>()) => {
                let form = Self::binary(lists.values(), element)?;
                let elements = ColumnEncoder::with_form(lists.values(), form, 9, &Zone::default())?;
                Self::Array(lists.offsets().clone(), element.oid(), Box::new(elements))
            }
            _ => Self::Text,
        })
    }
}

impl ColumnEncoder {
    /// Prepares to encode `column`. `described` is the field that the client was told to expect.
    pub fn new(column: &ArrayRef, described: &Field, encoding: Encoding, zone: &Zone) -> Result<Self> {
        let form = match encoding {
            Encoding::Binary => {
                let is_as_described = column.data_type().equals_datatype(described.data_type());
                let data_type = if is_as_described { described.data_type() } else { column.data_type() };
                Form::binary(column, &pg_type_of(&described.clone().with_data_type(data_type.clone())))?
            }
            _ => Form::Text,
        };
        Self::with_form(column, form, if encoding == Encoding::TextToMicroseconds { 6 } else { 9 }, zone)
    }

    fn with_form(column: &ArrayRef, form: Form, digits: usize, zone: &Zone) -> Result<Self> {
        Ok(Self { text: ColumnText::with(column, digits, zone)?, form, scratch: String::new() })
    }

    pub fn encode(&mut self, row: usize, out: &mut BytesMut) -> Result<()> {
        let start = out.len();
        out.put_i32(-1);
        match &mut self.form {
            _ if self.text.is_null(row) => return Ok(()),
            Form::Bits(values, bytes) => out.put_slice(&values[row].to_be_bytes()[8 - *bytes..]),
            Form::Bytes(values) => out.put_slice(values.as_binary::<i64>().value(row)),
            Form::Interval(values) => {
                let interval = values.as_primitive::<IntervalMonthDayNanoType>().value(row);
                out.put_i64(interval.nanoseconds / MICROSECOND);
                out.put_i32(interval.days);
                out.put_i32(interval.months);
            }
            Form::Array(offsets, element_oid, elements) => {
                let mut rows = offsets[row] as usize..offsets[row + 1] as usize;
                out.put_i32((!rows.is_empty()).into());
                out.put_i32(rows.clone().any(|row| elements.text.is_null(row)).into());
                out.put_u32(*element_oid);
                // The length and the first index of its one dimension.
                [rows.len() as i32, 1].into_iter().filter(|_| !rows.is_empty()).for_each(|word| out.put_i32(word));
                rows.try_for_each(|row| elements.encode(row, out))?;
            }
            form @ (Form::Text | Form::Jsonb | Form::Numeric) => {
                self.scratch.clear();
                self.text.write(row, &mut self.scratch)?;
                out.extend(matches!(form, Form::Jsonb).then_some(JSONB_VERSION));
                match form {
                    Form::Numeric => put_numeric(&self.scratch, out),
                    _ => out.put_slice(self.scratch.as_bytes()),
                }
            }
        }
        let length =
            i32::try_from(out.len() - start - 4).map_err(|_| Code::LimitExceeded.error("a value is over 2 GB"))?;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}

/// Writes the text of a number as a binary `numeric`: a header, and then digits in base 10,000.
fn put_numeric(text: &str, out: &mut BytesMut) {
    let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| 10 * value + u16::from(digit - b'0'));
    let mut groups: Vec<u16> = padded.as_bytes().chunks(4).map(value).collect();
    while groups.pop_if(|last| *last == 0).is_some() {}
    let zeros = groups.iter().take_while(|&&group| group == 0).count();
    out.put_u16((groups.len() - zeros) as u16);
    out.put_i16(if groups.is_empty() { 0 } else { (before / 4) as i16 - 1 - zeros as i16 });
    out.put_u16(if text.starts_with('-') { 0x4000 } else { 0 });
    out.put_u16(fraction.len() as u16);
    groups[zeros..].iter().for_each(|&group| out.put_u16(group));
}
