//! Fields as the protocol and binary `COPY` have them: a length, then the value.

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use arrow_pg::encoder::{Encoder, encode_value};
use bytes::{BufMut, BytesMut};
use pgwire::api::results::{FieldFormat, FieldInfo};
use pgwire::error::PgWireResult;
use pgwire::types::ToSqlText;
use postgres_types::{ToSql, Type};

use super::text::ColumnText;
use super::types::{pg_type, pg_type_of};
use crate::error::{Code, Result};

/// It comes before the text of a binary `jsonb`.
pub(crate) const JSONB_VERSION: u8 = 1;

pub(crate) struct ColumnEncoder {
    text: ColumnText,
    /// `None` if the values go as text, which is also the binary form of the type `text`.
    binary: Option<(ArrayRef, Field, FieldInfo)>,
    prefix: Option<u8>,
    scratch: String,
}

impl ColumnEncoder {
    pub fn new(column: &ArrayRef, described: &Field, is_binary: bool) -> Result<Self> {
        let pg_type = pg_type(column.data_type());
        let binary = match is_binary && pg_type != Type::TEXT {
            false => None,
            true => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                let values = match column.data_type() {
                    DataType::UInt64 => cast_with_options(column, &DataType::Int64, &strict)?,
                    DataType::Dictionary(_, values) => {
                        return Self::new(&cast_with_options(column, values, &strict)?, described, true);
                    }
                    _ => column.clone(),
                };
                let field = Field::new("", values.data_type().clone(), true);
                Some((values, field, FieldInfo::new(String::new(), None, None, pg_type, FieldFormat::Binary)))
            }
        };
        let prefix = (is_binary && pg_type_of(described) == Type::JSONB).then_some(JSONB_VERSION);
        Ok(Self { text: ColumnText::new(column)?, binary, prefix, scratch: String::new() })
    }

    pub fn encode(&mut self, row: usize, out: &mut BytesMut) -> Result<()> {
        let start = out.len();
        out.put_i32(-1);
        match &self.binary {
            _ if self.text.is_null(row) => return Ok(()),
            Some((values, field, info)) => encode_value(&mut Appender(out), values, row, field, info)
                .map_err(|error| Code::BadData.error(format!("a value cannot be sent in binary: {error}")))?,
            None => {
                self.scratch.clear();
                self.text.write(row, &mut self.scratch)?;
                out.extend(self.prefix);
                out.put_slice(self.scratch.as_bytes());
            }
        }
        let length =
            i32::try_from(out.len() - start - 4).map_err(|_| Code::LimitExceeded.error("a value is over 2 GB"))?;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}

struct Appender<'a>(&'a mut BytesMut);

impl Encoder for Appender<'_> {
    type Item = ();

    fn encode_field<T: ToSql + ToSqlText>(&mut self, value: &T, field: &FieldInfo) -> PgWireResult<()> {
        value.to_sql(field.datatype(), self.0)?;
        Ok(())
    }

    fn take_row(&mut self) {}
}
