//! The bytes of a file that may be compressed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use itertools::Itertools;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use crate::error::{Code, Error, Result};

pub(super) type Bytes = Box<dyn Read + Send>;

/// By how it starts, whatever it is called.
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

/// That of the file once it is unpacked, in lower case.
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

/// With the index of its file.
fn archive_of_one(file: File) -> Result<(ZipArchive<File>, usize)> {
    let archive = ZipArchive::new(file).map_err(damaged)?;
    let is_file = |name: &str| !name.ends_with('/') && !name.starts_with("__MACOSX/") && !name.ends_with(".DS_Store");
    let entries = (0..archive.len()).filter(|&index| archive.name_for_index(index).is_some_and(is_file)).collect_vec();
    match entries[..] {
        [index] => Ok((archive, index)),
        _ => Err(Code::Unsupported.error(format!("a zip must have one file in it, and this has {}", entries.len()))),
    }
}

/// The archive's own reader would borrow it.
fn only_entry(file: File) -> Result<Bytes> {
    let (mut archive, index) = archive_of_one(file)?;
    let entry = archive.by_index(index).map_err(damaged)?;
    let (start, length, method, checksum) =
        (entry.data_start(), entry.compressed_size(), entry.compression(), entry.crc32());
    drop(entry);
    let mut file = archive.into_inner();
    file.seek(SeekFrom::Start(start.unwrap_or(0)))?;
    let bytes: Bytes = match method {
        CompressionMethod::Stored => Box::new(file.take(length)),
        _ => Box::new(DeflateDecoder::new(file.take(length))),
    };
    Ok(Box::new(Checked { bytes: CrcReader::new(bytes), checksum }))
}

struct Checked {
    bytes: CrcReader<Bytes>,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.bytes.read(buffer)? {
            0 if !buffer.is_empty() && self.bytes.crc().sum() != self.checksum => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "the zip is damaged: its checksum is wrong"))
            }
            count => Ok(count),
        }
    }
}
