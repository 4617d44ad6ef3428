//! The manifest: the catalog as of the last checkpoint, with the files that hold its rows.
//!
//! It is one small file, replaced whole by a rename.

use std::io;

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::disk::{Disk, InFile};
use super::encoding::{FORMAT_VERSION, damaged, decode, encode_frame, frame_payload};
use super::file::ARCHIVE;
use super::log;
use crate::error::{Code, Result};

pub(super) const PATH: &str = "manifest";
/// A backup has this file from its first moment until it is whole.
pub(crate) const UNFINISHED: &str = "unfinished-backup";
const DRAFT_PATH: &str = "manifest.new";
/// The manifest's first line is this and the version of the format of the whole folder.
pub(super) const MAGIC: &str = "reprise data format ";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub catalog: Catalog,
    /// The log from this segment on holds what came after.
    pub first_segment: u64,
    pub next_file: u64,
}

impl Manifest {
    /// Reads the manifest, or gives a new folder its first. Also returns the version of its format and the log's.
    pub fn open(disk: &dyn Disk) -> Result<(Self, u32)> {
        if disk.open(UNFINISHED).is_ok() {
            let error = Code::Corrupt.error("this is a backup that was cut short, so it lacks some of the data");
            return Err(error.with_hint("Delete the folder, and use another backup.")).in_file(disk, UNFINISHED);
        }
        let file = match disk.open(PATH) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok((Self::initialize(disk)?, FORMAT_VERSION));
            }
            file => file,
        };
        let bytes = file.and_then(|file| file.read(0, file.size()? as usize)).in_file(disk, PATH)?;
        let manifest = Self::parse(&bytes).in_file(disk, PATH)?;
        // The last process may have stopped between the rename and its sync.
        disk.sync_name(PATH).in_file(disk, PATH)?;
        Ok(manifest)
    }

    fn initialize(disk: &dyn Disk) -> Result<Self> {
        if log::has_history(disk)? || !disk.list(ARCHIVE).in_file(disk, ARCHIVE)?.is_empty() {
            return Err(Code::Corrupt.error("the file is missing, though the folder has a log or an archive"))
                .in_file(disk, PATH);
        }
        let empty = Self { catalog: Catalog::default(), first_segment: 1, next_file: 1 };
        empty.install(disk).map(|()| empty)
    }

    /// Makes it the manifest of a folder that has its files, and no log.
    pub fn install(&self, disk: &dyn Disk) -> Result<()> {
        log::create_segment(disk, self.first_segment)?;
        self.draft(disk)?;
        Self::publish(disk)
    }

    /// Writes it under another name, where it has no effect yet.
    pub fn draft(&self, disk: &dyn Disk) -> Result<()> {
        let bytes = [format!("{MAGIC}{FORMAT_VERSION}\n").into_bytes(), encode_frame(self)?].concat();
        disk.create(DRAFT_PATH)
            .and_then(|file| file.write(0, &bytes).and_then(|()| file.sync()))
            .in_file(disk, DRAFT_PATH)
    }

    /// Makes the draft the manifest. After an error, a restart may find either.
    pub fn publish(disk: &dyn Disk) -> Result<()> {
        disk.rename(DRAFT_PATH, PATH).and_then(|()| disk.sync_name(PATH)).in_file(disk, PATH)
    }

    fn parse(bytes: &[u8]) -> Result<(Self, u32)> {
        let (line, frame) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
        let version =
            str::from_utf8(line).ok().and_then(|line| line.strip_prefix(MAGIC)?.trim_end().parse::<u32>().ok());
        match version {
            Some(version @ 1..=FORMAT_VERSION) => {
                let payload = frame_payload(frame).ok_or_else(|| damaged("it fails its checksum"))?;
                Ok((decode(payload, version)?, version))
            }
            Some(newer) if newer > FORMAT_VERSION => Err(Code::Unsupported
                .error(format!(
                    "the data has format version {newer}, and this program reads only up to {FORMAT_VERSION}"
                ))
                .with_hint("Use the version of reprise that wrote it, or a later one.")),
            _ => Err(damaged("it does not start with a format version")),
        }
    }
}
