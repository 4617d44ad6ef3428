//! From a file's bytes to UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::unpack::{self, Bytes};
use crate::error::{Code, Error, Result};

const CHUNK_BYTES: u64 = 64 << 10;

/// Lines end with a line feed. What was taken for UTF-8 is not checked here.
pub(super) fn open(path: &Path, given: Option<&'static Encoding>) -> Result<Text> {
    let mut bytes = BufReader::new(unpack::open(path)?);
    let start = bytes.fill_buf()?;
    let said = given.or_else(|| utf_16_without_mark(start));
    let charset = if said.is_some() || Encoding::for_bom(start).is_some() { Charset::Utf8 } else { Charset::Ascii };
    let mut decoding = DecodeReaderBytesBuilder::new();
    decoding.encoding(said.filter(|&said| said != UTF_8)).utf8_passthru(true).strip_bom(true).bom_override(true);
    let source = BufReader::new(Box::new(decoding.build(bytes)) as Bytes);
    Ok(Text { source, charset, ends_with_returns: None, chunk: Cursor::default() })
}

/// Delimiters and digits are ASCII, so many of its every other bytes are zero.
fn utf_16_without_mark(start: &[u8]) -> Option<&'static Encoding> {
    let zeros = |first| start.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    [(UTF_16BE, 0), (UTF_16LE, 1)].into_iter().find(|&(_, first)| zeros(first) > start.len() / 4).map(|found| found.0)
}

pub(super) fn not_utf_8() -> Error {
    Code::NotInEncoding
        .error("it is not text in UTF-8")
        .with_hint("Give read_csv its encoding, such as 'windows-1251'.")
}

/// The first chunk that is not ASCII settles it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Charset {
    Ascii,
    Utf8,
    Windows1252,
}

pub(super) struct Text {
    source: BufReader<Bytes>,
    charset: Charset,
    /// As on an old Mac. The first chunk settles it.
    ends_with_returns: Option<bool>,
    chunk: Cursor<Vec<u8>>,
}

/// Western text has its accents here and there, and they seldom happen to be UTF-8, as `ß“` does.
fn may_be_windows_1252(chunk: &[u8]) -> bool {
    let as_utf_8 = chunk.utf8_chunks().flat_map(|part| part.valid().chars()).filter(|next| !next.is_ascii()).count();
    as_utf_8 < chunk.utf8_chunks().map(|part| part.invalid().len()).sum()
        && !chunk.windows(4).any(|run| run.iter().all(|byte| !byte.is_ascii()))
}

pub(super) fn count(text: &[u8], byte: u8) -> usize {
    memchr::memchr_iter(byte, text).count()
}

impl Text {
    pub fn is_taken_for_windows_1252(&self) -> bool {
        self.charset == Charset::Windows1252
    }

    fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize + 3);
        (&mut self.source).take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        // The rest of a character of UTF-8.
        let rest = self.source.fill_buf()?.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
        (&mut self.source).take(rest as u64).read_to_end(&mut chunk)?;
        if self.charset != Charset::Utf8 && !chunk.is_ascii() {
            if self.charset == Charset::Ascii && str::from_utf8(&chunk).is_ok() {
                self.charset = Charset::Utf8;
            } else if may_be_windows_1252(&chunk) {
                self.charset = Charset::Windows1252;
                chunk = WINDOWS_1252.decode_without_bom_handling(&chunk).0.into_owned().into_bytes();
            } else {
                return Err(io::Error::other(not_utf_8()));
            }
        }
        let only_returns =
            || !chunk.windows(2).any(|pair| pair == b"\r\n") && count(&chunk, b'\r') > count(&chunk, b'\n');
        if *self.ends_with_returns.get_or_insert_with(only_returns) {
            chunk.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(chunk)
    }
}

impl BufRead for Text {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.fill_buf()?.is_empty() {
            self.chunk = Cursor::new(self.next_chunk()?);
        }
        self.chunk.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.consume(amount);
    }
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.chunk.read(buffer)
    }
}
