//! Encodes the data of `COPY … TO`.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::{BufMut, Bytes, BytesMut};
use itertools::Itertools;

use super::binary::{ColumnEncoder, Encoding};
use crate::error::Result;
use crate::sql::{CopyFormat, CopyOptions};
use crate::types::{ColumnText, Zone};

pub(crate) const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

/// Encodes batches in one of the formats of `COPY`. Send its [`Self::header`], then the [`Self::rows`] of each batch,
/// and then its [`Self::trailer`].
pub(crate) struct CopyEncoder {
    schema: SchemaRef,
    options: CopyOptions,
    zone: Zone,
    /// Output that has not been returned yet. The binary header waits here, because clients expect it in one message
    /// with what follows.
    buffer: BytesMut,
}

impl CopyEncoder {
    pub fn new(schema: SchemaRef, options: CopyOptions, zone: Zone) -> Result<Self> {
        options.check_columns(|name| schema.index_of(name).is_ok())?;
        let mut buffer = BytesMut::new();
        if options.format == CopyFormat::Binary {
            buffer.put_slice(BINARY_SIGNATURE);
            buffer.put_u64(0);
        }
        Ok(Self { schema, options, zone, buffer })
    }

    pub fn is_binary(&self) -> bool {
        self.options.format == CopyFormat::Binary
    }

    pub fn header(&mut self) -> Option<Bytes> {
        self.options.header.then(|| {
            for (index, field) in self.schema.clone().fields().iter().enumerate() {
                self.put_field(index, Some(field.name()), false);
            }
            self.end_line()
        })
    }

    pub fn trailer(&mut self) -> Option<Bytes> {
        self.is_binary().then(|| {
            self.buffer.put_i16(-1);
            self.buffer.split().freeze()
        })
    }

    /// Encodes a batch, as one message for each row.
    pub fn rows(&mut self, batch: &RecordBatch) -> Result<Vec<Bytes>> {
        if self.is_binary() {
            let encoder = |(column, field)| ColumnEncoder::new(column, field, Encoding::Binary, &self.zone);
            let fields = self.schema.fields().iter().map(|field| &**field);
            let mut columns: Vec<_> = batch.columns().iter().zip(fields).map(encoder).try_collect()?;
            let encode = |row| {
                self.buffer.put_i16(columns.len() as i16);
                columns.iter_mut().try_for_each(|column| column.encode(row, &mut self.buffer))?;
                Ok(self.buffer.split().freeze())
            };
            return (0..batch.num_rows()).map(encode).collect();
        }
        let columns: Vec<_> = batch.columns().iter().map(|it| ColumnText::with(it, 9, &self.zone)).try_collect()?;
        let forced = self.schema.fields().iter().map(|it| self.options.force_quote.contains(it.name())).collect_vec();
        let encode = |row| {
            for (index, column) in columns.iter().enumerate() {
                self.put_field(index, column.get(row)?.as_deref(), forced[index]);
            }
            Ok(self.end_line())
        };
        (0..batch.num_rows()).map(encode).collect()
    }

    fn end_line(&mut self) -> Bytes {
        self.buffer.put_u8(b'\n');
        self.buffer.split().freeze()
    }

    fn put_field(&mut self, index: usize, value: Option<&str>, forces_quote: bool) {
        let (options, out) = (&self.options, &mut self.buffer);
        let (delimiter, quote, escape) = (options.delimiter(), options.quote(), options.escape());
        out.extend((index > 0).then_some(delimiter));
        let Some(value) = value else { return out.put_slice(options.null().as_bytes()) };
        if options.format == CopyFormat::Text {
            for byte in value.bytes() {
                match byte {
                    b'\n' => out.put_slice(b"\\n"),
                    b'\r' => out.put_slice(b"\\r"),
                    b'\t' => out.put_slice(b"\\t"),
                    _ if byte == b'\\' || byte == delimiter => out.put_slice(&[b'\\', byte]),
                    _ => out.put_u8(byte),
                }
            }
            return;
        }
        let is_special = |byte| byte == delimiter || byte == quote || byte == b'\n' || byte == b'\r';
        if !(forces_quote || value == options.null() || value == "\\." || value.bytes().any(is_special)) {
            return out.put_slice(value.as_bytes());
        }
        out.put_u8(quote);
        for byte in value.bytes() {
            out.extend((byte == quote || byte == escape).then_some(escape));
            out.put_u8(byte);
        }
        out.put_u8(quote);
    }
}
