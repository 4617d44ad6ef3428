//! Opens a file that may be compressed.

use std::fs::File;
use std::io::{self, BufRead, Cursor, Read, Seek};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use itertools::Itertools;
use zip::ZipArchive;
use zip::result::ZipError;

use crate::error::{Code, Error, Result};

pub(super) type Bytes = Box<dyn Read + Send>;

/// Returns the uncompressed bytes of a file. The compression is recognised by the first bytes, not by the name.
pub(super) fn open(path: &Path) -> Result<Bytes> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    (&mut file).take(10).read_to_end(&mut start)?;
    file.rewind()?;
    let compression = match &start[..] {
        _ if start.starts_with(b"PK\x03\x04") || extension(path) == "zip" => return only_entry(file),
        [0x1f, 0x8b, ..] => FileCompressionType::GZIP,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => FileCompressionType::ZSTD,
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => FileCompressionType::BZIP2,
        [0xfd, b'7', b'z', b'X', b'Z', ..] => FileCompressionType::XZ,
        _ => FileCompressionType::UNCOMPRESSED,
    };
    Ok(compression.convert_read(file)?)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The extension of the file once it is unpacked, in lower case.
pub(crate) fn inner_extension(path: &Path) -> Result<String> {
    Ok(match extension(path).as_str() {
        "gz" | "gzip" | "zst" | "zstd" | "bz2" | "xz" => extension(&path.with_extension("")),
        "zip" => {
            let (archive, index) = archive_of_one(File::open(path)?)?;
            extension(Path::new(archive.name_for_index(index).unwrap_or_default()))
        }
        other => other.into(),
    })
}

fn damaged(error: ZipError) -> Error {
    Code::BadData.error(format!("it cannot be read as a zip: {error}"))
}

/// Opens a zip, and finds the index of its one file.
fn archive_of_one(file: File) -> Result<(ZipArchive<File>, usize)> {
    let archive = ZipArchive::new(file).map_err(damaged)?;
    let is_file = |name: &str| !name.ends_with('/') && !name.starts_with("__MACOSX/") && !name.ends_with(".DS_Store");
    let entries = (0..archive.len()).filter(|&index| archive.name_for_index(index).is_some_and(is_file)).collect_vec();
    match entries[..] {
        [index] => Ok((archive, index)),
        _ => Err(Code::Unsupported.error(format!("a zip must have one file in it, and this has {}", entries.len()))),
    }
}

/// Returns the bytes of the one file in a zip. The reader of an entry borrows its archive, so a thread owns both and
/// sends the bytes through a channel.
fn only_entry(file: File) -> Result<Bytes> {
    let ((archive, index), (sender, chunks)) = (archive_of_one(file)?, sync_channel(2));
    thread::Builder::new().name("unzip".into()).spawn(move || {
        if let Err(error) = send_entry(archive, index, &sender) {
            _ = sender.send(Err(error));
        }
    })?;
    Ok(Box::new(ChannelReader { chunks, chunk: Cursor::default() }))
}

/// Sends the bytes of an entry in chunks. It stops early if the receiver is dropped.
fn send_entry(mut archive: ZipArchive<File>, index: usize, sender: &SyncSender<Result<Vec<u8>>>) -> Result<()> {
    const CHUNK_BYTES: u64 = 256 << 10;
    let mut entry = archive.by_index(index).map_err(damaged)?;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        let length = (&mut entry).take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(|error| damaged(error.into()))?;
        if length == 0 || sender.send(Ok(chunk)).is_err() {
            return Ok(());
        }
    }
}

/// A reader of the chunks that another thread sends.
struct ChannelReader {
    chunks: Receiver<Result<Vec<u8>>>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for ChannelReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty()
            && let Ok(next) = self.chunks.recv()
        {
            self.chunk = Cursor::new(next?);
        }
        self.chunk.read(buffer)
    }
}
