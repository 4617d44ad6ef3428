//! Decodes the data of `COPY … FROM` by PostgreSQL's rules, in the text, CSV and binary formats.

use arrow::array::{Array, BinaryBuilder, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use bytes::Buf;
use postgres_types::Type;

use super::binary::binary_to_text;
use super::fields::{self, LineFinder};
use crate::error::{Code, Error, Result};
use crate::render::{BINARY_SIGNATURE, pg_type_of};
use crate::sql::{CopyFormat, CopyOptions};
use crate::types::{Zone, parse_column};

const BATCH_ROWS: usize = 65_536;
const BATCH_BYTES: usize = 16 << 20;
pub(crate) const MAX_ROW_BYTES: usize = 256 << 20;

/// An incremental decoder of `COPY` data, which may be cut into messages at any byte.
///
/// It collects the fields of some rows as text, and then parses them a column at a time. An error always names the
/// first bad line, even if a later line was the first to be found bad.
pub(crate) struct CopyDecoder {
    pub(super) options: CopyOptions,
    /// Data that does not make a whole row yet.
    pending: Vec<u8>,
    lines: LineFinder,
    expects_header: bool,
    has_ended: bool,
    rows: PendingRows,
}

/// Rows that have been split into fields, and whose fields have not been parsed yet.
struct PendingRows {
    relation: String,
    schema: SchemaRef,
    zone: Zone,
    columns: Vec<Column>,
    /// The line on which each row starts.
    line_numbers: Vec<u64>,
    bytes: usize,
    line: u64,
    scratch: Vec<u8>,
}

/// The fields of one column of [`PendingRows`], and the options that apply to it.
struct Column {
    texts: BinaryBuilder,
    pg_type: Type,
    forces_null: bool,
    forces_not_null: bool,
}

impl CopyDecoder {
    /// Makes a decoder for rows of `schema`, which has only the columns that are copied.
    pub fn new(relation: &str, schema: SchemaRef, options: CopyOptions, zone: Zone) -> Result<Self> {
        options.check_columns(|name| schema.index_of(name).is_ok())?;
        let columns = schema.fields().iter().map(|field| Column {
            texts: BinaryBuilder::new(),
            pg_type: pg_type_of(field),
            forces_null: options.force_null.contains(field.name()),
            forces_not_null: options.force_not_null.contains(field.name()),
        });
        let (relation, columns) = (relation.into(), columns.collect());
        let rows =
            PendingRows { relation, schema, zone, columns, line_numbers: vec![], bytes: 0, line: 1, scratch: vec![] };
        let expects_header = options.header || options.format == CopyFormat::Binary;
        Ok(Self { options, pending: Vec::new(), lines: LineFinder::default(), expects_header, has_ended: false, rows })
    }

    /// Moves this decoder past some whole lines, and returns another decoder that will decode them. This decoder must
    /// not have been given any data yet.
    pub(super) fn skip(&mut self, lines: &[u8]) -> Result<Self> {
        let PendingRows { relation, schema, zone, .. } = &self.rows;
        let mut after = Self::new(relation, schema.clone(), self.options.clone(), zone.clone())?;
        (after.expects_header, after.rows.line) =
            (false, self.rows.line + memchr::memchr_iter(b'\n', lines).count() as u64);
        Ok(std::mem::replace(self, after))
    }

    /// Takes more data, and returns the batches that it completes.
    pub fn push(&mut self, data: &[u8]) -> Result<Vec<RecordBatch>> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(data);
        let (mut used, mut batches) = (0, Vec::new());
        while !self.has_ended {
            match self.take_row(&pending[used..]).map_err(|error| self.rows.first_error(error))? {
                Some(length) => used += length,
                None if pending.len() - used <= MAX_ROW_BYTES => break,
                None => {
                    let error = Code::LimitExceeded.error(format!("a row can have at most {} MB", MAX_ROW_BYTES >> 20));
                    return Err(self.rows.first_error(error));
                }
            }
            if self.rows.line_numbers.len() >= BATCH_ROWS || self.rows.bytes >= BATCH_BYTES {
                batches.extend(self.rows.finish_batch()?);
            }
        }
        if self.has_ended && !pending[used..].trim_ascii().is_empty() {
            return Err(self.rows.first_error(Code::BadCopyFormat.error("there is data after the end-of-copy marker")));
        }
        pending.drain(..used);
        self.pending = pending;
        Ok(batches)
    }

    pub fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        let is_binary = self.options.format == CopyFormat::Binary;
        let mut batches = if self.pending.is_empty() || is_binary { Vec::new() } else { self.push(b"\n")? };
        if !self.has_ended && (!self.pending.is_empty() || is_binary && self.expects_header) {
            let fault = match self.lines.in_quotes {
                true => "a quoted field has no closing quote",
                false => "the data ends in the middle of a row",
            };
            return Err(self.rows.first_error(Code::BadCopyFormat.error(fault)));
        }
        batches.extend(self.rows.finish_batch()?);
        Ok(batches)
    }

    /// Decodes the row at the start of `data`, and returns its length. Returns `None` if the row is not complete yet.
    fn take_row(&mut self, data: &[u8]) -> Result<Option<usize>> {
        if self.options.format == CopyFormat::Binary {
            return if self.expects_header { self.take_binary_header(data) } else { self.take_binary_row(data) };
        }
        let Some((end, is_plain)) = self.lines.find_end(data, &self.options) else { return Ok(None) };
        let mut line = data[..end].strip_suffix(b"\r").unwrap_or(&data[..end]);
        if self.rows.line == 1 {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if memchr::memchr(b'\r', line).is_some() && fields::has_bare_return(line, &self.options) {
            let error = Code::BadCopyFormat.error("the line has a carriage return in it");
            return Err(error.with_hint("Lines must end with a line feed, with or without a carriage return."));
        }
        match std::mem::take(&mut self.expects_header) {
            _ if line == b"\\." => self.has_ended = true,
            true if self.options.check_header => self.rows.check_header(line, &self.options)?,
            true => {}
            false => self.rows.add_line(line, &self.options)?,
        }
        self.rows.line += 1 + if is_plain { 0 } else { memchr::memchr_iter(b'\n', line).count() as u64 };
        Ok(Some(end + 1))
    }

    fn take_binary_header(&mut self, data: &[u8]) -> Result<Option<usize>> {
        let Some((signature, mut rest)) = data.split_at_checked(BINARY_SIGNATURE.len()) else { return Ok(None) };
        let (Ok(flags), Ok(extension)) = (rest.try_get_u32(), rest.try_get_u32()) else { return Ok(None) };
        if signature != BINARY_SIGNATURE || flags >> 16 != 0 {
            return Err(Code::BadCopyFormat.error("the data does not start with the header of binary COPY"));
        }
        self.expects_header = rest.len() < extension as usize;
        Ok((!self.expects_header).then(|| data.len() - rest.len() + extension as usize))
    }

    fn take_binary_row(&mut self, data: &[u8]) -> Result<Option<usize>> {
        let mut rest = data;
        let Ok(count) = rest.try_get_i16() else { return Ok(None) };
        self.has_ended = count == -1;
        let width = self.rows.columns.len();
        if !self.has_ended && usize::try_from(count) != Ok(width) {
            return Err(Code::BadCopyFormat.error(format!("the row has {count} fields, not {width}")));
        }
        let mut values = Vec::new();
        for _ in 0..count {
            values.push(match rest.try_get_i32() {
                Ok(-1) => None,
                Ok(..-1) => return Err(Code::BadCopyFormat.error("a field has a negative length")),
                Ok(length) if length as usize <= rest.len() => rest.split_off(..length as usize),
                _ => return Ok(None),
            });
        }
        if !self.has_ended {
            self.rows.add_binary(&values)?;
        }
        Ok(Some(data.len() - rest.len()))
    }
}

impl PendingRows {
    fn add_line(&mut self, line: &[u8], options: &CopyOptions) -> Result<()> {
        let (width, mut columns) = (self.columns.len(), self.columns.iter_mut());
        fields::split(line, options, &mut self.scratch, |field| {
            let extra = || Code::BadCopyFormat.error(format!("there is extra data after the last of {width} columns"));
            let column = columns.next().ok_or_else(extra)?;
            let is_null =
                field.spells_null && if field.was_quoted { column.forces_null } else { !column.forces_not_null };
            column.texts.append_option((!is_null).then_some(field.value));
            Ok(())
        })?;
        if columns.len() > 0 {
            let name = self.schema.field(width - columns.len()).name();
            return Err(Code::BadCopyFormat.error(format!("missing data for column \"{name}\"")));
        }
        self.line_numbers.push(self.line);
        self.bytes += line.len();
        Ok(())
    }

    fn add_binary(&mut self, values: &[Option<&[u8]>]) -> Result<()> {
        for ((column, field), value) in self.columns.iter_mut().zip(self.schema.fields()).zip(values) {
            let text = value.map(|bytes| binary_to_text(&column.pg_type, bytes)).transpose();
            let text = text.map_err(|error| error.within(format!("column {}", field.name())))?;
            self.bytes += text.as_ref().map_or(0, String::len);
            column.texts.append_option(text);
        }
        self.line_numbers.push(self.line);
        self.line += 1;
        Ok(())
    }

    fn check_header(&mut self, line: &[u8], options: &CopyOptions) -> Result<()> {
        let mut names = Vec::new();
        fields::split(line, options, &mut self.scratch, |field| {
            names.push(String::from_utf8_lossy(field.value).into_owned());
            Ok(())
        })?;
        let expected: Vec<_> = self.schema.fields().iter().map(|field| field.name().clone()).collect();
        let message = || format!("the header names {}, not {}", names.join(", "), expected.join(", "));
        if names == expected { Ok(()) } else { Err(Code::BadCopyFormat.error(message())) }
    }

    /// Returns the error to report when the current line fails with `error`. The pending rows are parsed first, since
    /// an earlier line may be bad too.
    fn first_error(&mut self, error: Error) -> Error {
        self.finish_batch().err().unwrap_or_else(|| error.within(format!("COPY {}, line {}", self.relation, self.line)))
    }

    /// Parses the pending rows, if there are any.
    fn finish_batch(&mut self) -> Result<Option<RecordBatch>> {
        let lines = std::mem::take(&mut self.line_numbers);
        self.bytes = 0;
        let (mut columns, mut errors) = (Vec::new(), Vec::new());
        for (column, field) in self.columns.iter_mut().zip(self.schema.fields()) {
            let bytes = column.texts.finish();
            let parsed = match StringArray::try_from_binary(bytes.clone()) {
                Ok(texts) if memchr::memchr(0, texts.value_data()).is_some() => {
                    let row = texts.iter().position(|text| text.is_some_and(|text| text.contains('\0')));
                    Err((row.unwrap_or(0), Code::NotInEncoding.error("a text cannot have the byte 0x00")))
                }
                Ok(texts) => parse_column(&texts.slice(0, lines.len()), field, &self.zone),
                Err(_) => {
                    let row = bytes.iter().position(|value| value.is_some_and(|value| str::from_utf8(value).is_err()));
                    Err((row.unwrap_or(0), Code::InvalidText.error("the value is not valid UTF-8")))
                }
            };
            match parsed {
                Ok(values) if !field.is_nullable() && values.null_count() > 0 => {
                    let row = (0..values.len()).find(|&row| values.is_null(row)).unwrap_or(0);
                    errors.push((row, field, Code::NotNull.error("the value cannot be NULL")));
                }
                Ok(values) => columns.push(values),
                Err((row, error)) => errors.push((row, field, error)),
            }
        }
        if let Some((row, field, error)) = errors.into_iter().min_by_key(|(row, ..)| *row) {
            let line = lines.get(row).unwrap_or(&self.line);
            return Err(error.within(format!("COPY {}, line {line}, column {}", self.relation, field.name())));
        }
        Ok(if lines.is_empty() { None } else { Some(RecordBatch::try_new(self.schema.clone(), columns)?) })
    }
}
