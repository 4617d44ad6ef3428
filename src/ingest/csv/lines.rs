//! From a file's bytes to the texts of its cells.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use arrow::array::{StringArray, StringBuilder};
use csv::{ByteRecord, Reader, ReaderBuilder};
use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;

use super::CsvOptions;
use super::unpack::{self, Bytes};
use crate::error::{Code, Error, Result};

const BLOCK_ROWS: usize = 8_192;
const BLOCK_BYTES: usize = 16 << 20;

/// It follows the last line. A file that ends inside quotes takes it for a part of that value.
const LAST_LINE: &[u8] = b"\0end";

pub(super) struct Block {
    pub columns: Vec<StringArray>,
    /// Where each row starts, from 1.
    pub lines: Vec<u64>,
}

impl Block {
    pub fn first_row(&self) -> Vec<String> {
        self.columns.iter().map(|cells| cells.value(0).into()).collect()
    }

    pub fn without_first_row(&self) -> Self {
        let columns = self.columns.iter().map(|cells| cells.slice(1, self.lines.len() - 1)).collect();
        Self { columns, lines: self.lines[1..].into() }
    }
}

pub(super) struct Lines {
    reader: Reader<Bytes>,
    skipped: u64,
    /// That of the first row.
    width: Option<usize>,
    record: ByteRecord,
}

impl Lines {
    pub fn open(path: &Path, options: &CsvOptions) -> Result<Self> {
        let encoding = options.encoding.filter(|&encoding| encoding != UTF_8);
        let mut decoding = DecodeReaderBytesBuilder::new();
        decoding.encoding(encoding).utf8_passthru(true).strip_bom(true).bom_override(true);
        let mut text = BufReader::new(decoding.build(unpack::open(path)?));
        let mut skipped = 0;
        while skipped < options.skip && text.skip_until(b'\n')? > 0 {
            skipped += 1;
        }
        let text: Bytes = Box::new(text.chain(&b"\n"[..]).chain(LAST_LINE));
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(options.delimiter.unwrap_or(b','));
        Ok(Self { reader: builder.from_reader(text), skipped: skipped as u64, width: None, record: ByteRecord::new() })
    }

    /// Reads a row into `record`, and returns its line.
    fn next_row(&mut self) -> Result<Option<u64>> {
        let has_row =
            self.reader.read_byte_record(&mut self.record).map_err(|error| Code::BadData.error(error.to_string()))?;
        // The reader counts a row from before the empty lines that precede it, so its end says more.
        let breaks = memchr::memchr_iter(b'\n', self.record.as_slice()).count() as u64;
        let first = self.record.position().map_or(1, |position| position.line());
        let line = self.skipped + first.max(self.reader.position().line().saturating_sub(breaks + 1));
        match self.record.as_slice().strip_suffix(LAST_LINE) {
            _ if !has_row => Ok(None),
            Some([]) => Ok(None),
            Some(_) => Err(Code::BadData.error(format!("line {line}: a quote is never closed"))),
            None => Ok(Some(line)),
        }
    }

    pub fn block(&mut self) -> Result<Option<Block>> {
        let (mut columns, mut lines, mut bytes) = (Vec::new(), Vec::new(), 0);
        while lines.len() < BLOCK_ROWS && bytes < BLOCK_BYTES {
            let Some(line) = self.next_row()? else { break };
            let (record, at_line) = (&self.record, |error: Error| error.within(format!("line {line}")));
            let width = *self.width.get_or_insert(record.len());
            if record.len() != width {
                let error =
                    Code::BadData.error(format!("it has {} values, and the first row has {width}", record.len()));
                return Err(at_line(error.with_hint("Check read_csv's delimiter, and skip the lines of a title.")));
            }
            columns.resize_with(width, StringBuilder::new);
            for (cells, cell) in columns.iter_mut().zip(record) {
                cells.append_value(
                    str::from_utf8(cell)
                        .ok()
                        .filter(|cell| !cell.contains('\0'))
                        .ok_or_else(|| at_line(not_utf_8()))?,
                );
            }
            lines.push(line);
            bytes += record.as_slice().len();
        }
        Ok((!lines.is_empty())
            .then(|| Block { columns: columns.iter_mut().map(StringBuilder::finish).collect(), lines }))
    }
}

fn not_utf_8() -> Error {
    Code::NotInEncoding.error("it is not text in UTF-8").with_hint("Give read_csv an encoding, such as 'windows-1252'.")
}

/// The delimiter that gives the first rows one width. A comma is the last choice, as numbers may have it too.
pub(super) fn delimiter_of(path: &Path, options: &CsvOptions) -> Result<u8> {
    let mut fitting = Vec::new();
    for delimiter in *b"\t;|," {
        let mut lines = Lines::open(path, &CsvOptions { delimiter: Some(delimiter), ..options.clone() })?;
        let widths = (0..100).map_while(|_| lines.next_row().ok().flatten().map(|_| lines.record.len())).collect_vec();
        if widths.first().is_some_and(|&width| width > 1) {
            fitting.push((!widths.iter().all_equal(), delimiter));
        }
    }
    Ok(fitting.into_iter().min_by_key(|(is_ragged, _)| *is_ragged).map_or(b',', |(_, delimiter)| delimiter))
}
