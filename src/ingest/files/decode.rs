//! Converts a file's bytes to UTF-8. `chardetng` names the encoding, and `encoding_rs_io` decodes it.

use std::io::{self, BufRead, Cursor, Read};
use std::path::Path;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;

use super::unpack::{self, Bytes};
use crate::error::{Code, Error, Result};

const CHUNK_BYTES: u64 = 64 << 10;
/// How much of the file is read ahead, from its first byte that is not ASCII, to find samples for the detector.
const LOOKAHEAD_BYTES: u64 = 1 << 20;
/// The detector is slow, so it is given at most this many bytes.
const SAMPLE_BYTES: usize = 16 << 10;
/// A sample with fewer different non-ASCII bytes is too small for the detector to tell languages apart.
const MIN_DIFFERENT_BYTES: usize = 5;

/// A reader of a file's text in UTF-8, with lines that end in a line feed.
///
/// ASCII reads the same in every encoding that can be detected, so detection waits for the first byte that is not
/// ASCII. Text that is taken for UTF-8 is passed on unchecked: [`as_text`] validates it later, when its line is known.
pub(super) struct Utf8Reader {
    source: Bytes,
    /// The encoding of the file. It is `None` while none was given and all bytes so far have been ASCII.
    encoding: Option<&'static Encoding>,
    /// Whether lines end in a carriage return alone, as on an old Mac. This is decided from the first chunk.
    ends_with_returns: Option<bool>,
    chunk: Cursor<Vec<u8>>,
}

/// Opens a file, which may be compressed. Its encoding is detected unless it is `given`.
pub(super) fn open(path: &Path, given: Option<&'static Encoding>) -> Result<Utf8Reader> {
    let bytes = unpack::open(path)?;
    let source = if let Some(encoding) = given { decoded(bytes, encoding) } else { bytes };
    Ok(Utf8Reader { source, encoding: given, ends_with_returns: None, chunk: Cursor::default() })
}

/// Decodes `bytes` from `encoding`, or from the encoding that their byte order mark names.
fn decoded(bytes: impl Read + Send + 'static, encoding: &'static Encoding) -> Bytes {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(Some(encoding).filter(|&it| it != UTF_8)).utf8_passthru(true).strip_bom(true).bom_override(true);
    Box::new(builder.build(bytes))
}

/// Names the encoding of `bytes`. If they are fewer than [`LOOKAHEAD_BYTES`], they are the rest of the file.
fn detect(bytes: &[u8]) -> &'static Encoding {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.is_ascii());
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let sample = Vec::from_iter(lines.flatten().copied().take(SAMPLE_BYTES));
    detector.feed(&sample, sample.len() < SAMPLE_BYTES && (bytes.len() as u64) < LOOKAHEAD_BYTES);
    // The detector takes a top-level domain as a hint at the language. Without one, it reads a lone `£5` as Polish
    // `Ł5`.
    let is_small = sample.iter().filter(|byte| !byte.is_ascii()).unique().count() < MIN_DIFFERENT_BYTES;
    detector.guess(is_small.then_some(b"uk"), Utf8Detection::Allow)
}

/// Checks that `bytes` are UTF-8 with no NUL in them. They start on `first_line`, which an error counts from.
pub(super) fn as_text(bytes: &[u8], first_line: u64) -> Result<&str> {
    let at = |offset: usize, error: Error| {
        error.within(format!("line {}", first_line + count(&bytes[..offset], b'\n') as u64))
    };
    if let Some(offset) = memchr::memchr(0, bytes) {
        let hint = "If the file is UTF-16 with no byte order mark, give read_csv encoding => 'utf-16le' or \
                    encoding => 'utf-16be'. Otherwise remove the byte.";
        return Err(at(offset, Code::NotInEncoding.error("it has a NUL byte, which no text can have").with_hint(hint)));
    }
    str::from_utf8(bytes).map_err(|invalid| {
        let hint = "Give read_csv its encoding, such as encoding => 'windows-1252'.";
        at(invalid.valid_up_to(), Code::NotInEncoding.error("it is not text in UTF-8").with_hint(hint))
    })
}

pub(super) fn count(text: &[u8], byte: u8) -> usize {
    memchr::memchr_iter(byte, text).count()
}

impl Utf8Reader {
    /// Returns the encoding of the text so far, unless that is ASCII or a form of Unicode.
    pub fn legacy_encoding(&self) -> Option<&'static Encoding> {
        self.encoding.filter(|encoding| encoding.output_encoding() != UTF_8)
    }

    fn next_chunk(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        (&mut self.source).take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        if self.encoding.is_none() && !chunk.is_ascii() {
            (&mut self.source).take(LOOKAHEAD_BYTES).read_to_end(&mut chunk)?;
            let encoding = Encoding::for_bom(&chunk).map_or_else(|| detect(&chunk), |(marked, _)| marked);
            let rest = std::mem::replace(&mut self.source, Box::new(io::empty()));
            (self.source, self.encoding) = (decoded(Cursor::new(chunk).chain(rest), encoding), Some(encoding));
            return self.next_chunk();
        }
        let only_returns =
            || !chunk.windows(2).any(|pair| pair == b"\r\n") && count(&chunk, b'\r') > count(&chunk, b'\n');
        if *self.ends_with_returns.get_or_insert_with(only_returns) {
            chunk.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(chunk)
    }
}

impl BufRead for Utf8Reader {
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

impl Read for Utf8Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.chunk.read(buffer)
    }
}
