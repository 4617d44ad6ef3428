//! The manifest: the catalog as of the last checkpoint, with the files that hold its rows.
//!
//! It is one file, replaced whole by a rename. It has a line with the version of the folder's format, and one frame.

use bytes::Bytes;

use super::catalog::Catalog;
use super::disk::{Disk, InFile};
use super::file::ARCHIVE;
use super::format::{FORMAT_VERSION, Stored, damaged, decode, frame, record, stored_struct};
use super::log::LogPosition;
use super::segment;
use crate::error::{Code, Error, Result};

pub(crate) const PATH: &str = "manifest";
/// A backup has this file from its first moment until it is whole.
pub(crate) const UNFINISHED: &str = "unfinished-backup";
const DRAFT_PATH: &str = "manifest.new";
/// The manifest's first line is this and the version.
pub(super) const MAGIC: &str = "reprise data format ";
/// The format of the first release. A folder is upgraded from it before it is opened.
const OLDEST_VERSION: u32 = 5;

/// A checkpoint. With the log that follows it, it gives the current catalog.
pub(super) struct Manifest {
    pub catalog: Catalog,
    /// The log from this segment on holds what came after.
    pub first_segment: u64,
    /// The number of the next file that is made.
    pub next_file: u64,
    /// The last record of the log that `catalog` includes.
    pub last_record: LogPosition,
}

stored_struct!(Manifest { catalog, first_segment, next_file, last_record });

impl Manifest {
    /// Reads the manifest, or gives a new folder its first.
    pub fn open(disk: &dyn Disk) -> Result<Self> {
        if disk.open(UNFINISHED).is_ok() {
            let error = Code::Corrupt.error("this is a backup that was cut short, so it lacks some of the data");
            return Err(error.with_hint("Delete the folder, and use another backup.")).in_file(disk, UNFINISHED);
        }
        let Some((version, payload)) = read(disk)? else { return Self::initialize(disk) };
        if version != FORMAT_VERSION {
            return Err(Error::internal(format!("data of format {version} has not been upgraded"))).in_file(disk, PATH);
        }
        let manifest = decode(payload).and_then(Self::from_record).in_file(disk, PATH)?;
        // The last process may have stopped between the rename and its sync.
        disk.sync_name(PATH).map(|()| manifest).in_file(disk, PATH)
    }

    fn initialize(disk: &dyn Disk) -> Result<Self> {
        if segment::has_history(disk)? || !disk.list(ARCHIVE).in_file(disk, ARCHIVE)?.is_empty() {
            return Err(Code::Corrupt.error("the file is missing, though the folder has a log or an archive"))
                .in_file(disk, PATH);
        }
        let empty =
            Self { catalog: Catalog::default(), first_segment: 1, next_file: 1, last_record: LogPosition::START };
        empty.install(disk).map(|()| empty)
    }

    /// Makes it the manifest of a folder that has its files, and no log.
    pub fn install(&self, disk: &dyn Disk) -> Result<()> {
        segment::create(disk, self.first_segment)?;
        draft(disk, &self.to_record()?)?;
        publish(disk)
    }
}

/// The version of the folder's format and the checked payload of its manifest, unless it has none.
pub(crate) fn read(disk: &dyn Disk) -> Result<Option<(u32, Bytes)>> {
    disk.read_whole(PATH)?.map(|bytes| parse(&bytes).in_file(disk, PATH)).transpose()
}

fn parse(bytes: &Bytes) -> Result<(u32, Bytes)> {
    let (line, frame) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
    let version = str::from_utf8(line).ok().and_then(|line| line.strip_prefix(MAGIC)?.trim_end().parse().ok());
    let version = version.ok_or_else(|| damaged("it does not start with a format version"))?;
    if !(OLDEST_VERSION..=FORMAT_VERSION).contains(&version) {
        let message = format!(
            "the data has format version {version}, and this program reads only {OLDEST_VERSION} to {FORMAT_VERSION}"
        );
        return Err(Code::Unsupported.error(message).with_hint("Use the version of reprise that wrote it."));
    }
    Ok((version, bytes.slice_ref(frame::payload(frame).ok_or_else(|| damaged("it fails its checksum"))?)))
}

/// Writes a manifest under another name, where it has no effect yet.
pub(crate) fn draft(disk: &dyn Disk, manifest: &record::Manifest) -> Result<()> {
    let (line, frame) = (format!("{MAGIC}{FORMAT_VERSION}\n"), frame::encode(manifest)?);
    disk.write_whole(DRAFT_PATH, &[line.as_bytes(), &frame])
}

/// Makes the draft the manifest. After an error, a restart may find either.
pub(crate) fn publish(disk: &dyn Disk) -> Result<()> {
    disk.replace(PATH, DRAFT_PATH)
}
