//! The bytes of a file that may be compressed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use itertools::Itertools;
use zip::{CompressionMethod, ZipArchive};

use crate::error::{Code, Result};

pub(super) type Bytes = Box<dyn Read + Send>;

pub(super) fn open(path: &Path) -> Result<Bytes> {
    let (file, extension) = (File::open(path)?, path.extension().unwrap_or_default().to_ascii_lowercase());
    let compression = match extension.to_str() {
        Some("zip") => return only_entry(file),
        Some("gz") => FileCompressionType::GZIP,
        Some("zst") => FileCompressionType::ZSTD,
        Some("bz2") => FileCompressionType::BZIP2,
        Some("xz") => FileCompressionType::XZ,
        _ => FileCompressionType::UNCOMPRESSED,
    };
    Ok(compression.convert_read(file)?)
}

/// The archive's own reader would borrow it.
fn only_entry(file: File) -> Result<Bytes> {
    let damaged = |error| Code::BadData.error(format!("it cannot be read as a zip: {error}"));
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let is_file = |name: &str| !name.ends_with('/') && !name.starts_with("__MACOSX/");
    let entries = (0..archive.len()).filter(|&index| archive.name_for_index(index).is_some_and(is_file)).collect_vec();
    let [index] = entries[..] else {
        return Err(Code::Unsupported.error(format!("a zip must have one file in it, and this has {}", entries.len())));
    };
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
