//! The manifest: the catalog as of the last checkpoint, with the files that hold its rows.
//!
//! It is one small file, replaced whole by a rename.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::archive::{self, ArchiveFile, FileEntry};
use super::catalog::Catalog;
use super::disk::{Disk, InFile};
use super::encoding::{damaged, decode, encode_frame, frame_payload};
use super::log;
use super::relation::Relation;
use super::stream::{Archive, Stream};
use crate::error::{Code, Result};

const PATH: &str = "manifest";
const DRAFT_PATH: &str = "manifest.new";
/// The manifest's first line is this and the version of the format of the whole folder.
const MAGIC: &str = "reprise data format ";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    catalog: Catalog,
    /// By stream id.
    files: BTreeMap<u64, Files>,
    /// The log from this segment on holds what came after.
    first_segment: u64,
    next_file: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Files {
    released: Vec<FileEntry>,
    late: Vec<FileEntry>,
    live: Option<FileEntry>,
}

pub(super) struct Recovered {
    pub catalog: Catalog,
    pub first_segment: u64,
    pub next_file: u64,
}

/// Writes the manifest under another name, where it has no effect yet.
pub(super) fn draft(disk: &dyn Disk, catalog: &Catalog, first_segment: u64, next_file: u64) -> Result<()> {
    let entry = |file: &Arc<ArchiveFile>| file.entry.clone();
    let files = catalog.streams().map(|(_, stream)| {
        let Archive { released, late, live } = &*stream.rows.archive;
        let (released, late) = (released.iter().map(entry).collect(), late.iter().map(entry).collect());
        (stream.id, Files { released, late, live: live.as_ref().map(entry) })
    });
    let manifest = Manifest { catalog: catalog.clone(), files: files.collect(), first_segment, next_file };
    let bytes = [format!("{MAGIC}{FORMAT_VERSION}\n").into_bytes(), encode_frame(&manifest)?].concat();
    disk.create(DRAFT_PATH).and_then(|file| file.write(0, &bytes).and_then(|()| file.sync())).in_file(disk, DRAFT_PATH)
}

/// Makes the draft the manifest. After an error, a restart may find either.
pub(super) fn publish(disk: &dyn Disk) -> Result<()> {
    disk.rename(DRAFT_PATH, PATH).and_then(|()| disk.sync_name(PATH)).in_file(disk, PATH)
}

pub(super) fn recover(disk: &Arc<dyn Disk>) -> Result<Recovered> {
    let Manifest { mut catalog, mut files, first_segment, next_file } = match disk.open(PATH) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return initialize(&**disk),
        file => {
            let bytes = file.and_then(|file| file.read(0, file.size()? as usize)).in_file(&**disk, PATH)?;
            parse(&bytes).in_file(&**disk, PATH)?
        }
    };
    // The last process may have stopped between the rename and its sync.
    disk.sync_name(PATH).in_file(&**disk, PATH)?;
    for relation in catalog.relations.values_mut() {
        if let Relation::Stream(stream) = relation {
            let files = files.remove(&stream.id).unwrap_or_default();
            restore_rows(disk, Arc::make_mut(stream), files)?;
        }
    }
    let listed: HashSet<_> = catalog.streams().flat_map(|(_, stream)| stream.files()).map(|file| file.path()).collect();
    for path in disk.list(archive::FOLDER).in_file(&**disk, archive::FOLDER)? {
        if path.ends_with(".parquet") && !listed.contains(path.as_str()) {
            disk.remove(&path).in_file(&**disk, &path)?;
        }
    }
    Ok(Recovered { catalog, first_segment, next_file })
}

fn initialize(disk: &dyn Disk) -> Result<Recovered> {
    if log::has_history(disk)? || !disk.list(archive::FOLDER).in_file(disk, archive::FOLDER)?.is_empty() {
        return Err(Code::Corrupt.error("the file is missing, though the folder has a log or an archive"))
            .in_file(disk, PATH);
    }
    let empty = Recovered { catalog: Catalog::default(), first_segment: 1, next_file: 1 };
    log::create_segment(disk, empty.first_segment)?;
    draft(disk, &empty.catalog, empty.first_segment, empty.next_file)?;
    publish(disk)?;
    Ok(empty)
}

fn parse(bytes: &[u8]) -> Result<Manifest> {
    let (line, frame) = bytes.split_at(memchr::memchr(b'\n', bytes).map_or(0, |end| end + 1));
    let version = str::from_utf8(line).ok().and_then(|line| line.strip_prefix(MAGIC)?.trim_end().parse::<u32>().ok());
    match version {
        Some(FORMAT_VERSION) => decode(frame_payload(frame).ok_or_else(|| damaged("it fails its checksum"))?),
        Some(newer) if newer > FORMAT_VERSION => Err(Code::Unsupported
            .error(format!("the data has format version {newer}, and this program reads only up to {FORMAT_VERSION}"))
            .with_hint("Use the version of reprise that wrote it, or a later one.")),
        _ => Err(damaged("it does not start with a format version")),
    }
}

fn restore_rows(disk: &Arc<dyn Disk>, stream: &mut Stream, files: Files) -> Result<()> {
    let adopt = |entry| ArchiveFile::adopt(disk, entry);
    let archive = Archive {
        released: files.released.into_iter().map(adopt).collect::<Result<_>>()?,
        late: files.late.into_iter().map(adopt).collect::<Result<_>>()?,
        live: files.live.map(adopt).transpose()?,
    };
    if let Some(file) = &archive.live {
        let parquet = file.open()?;
        for group in 0..file.entry.groups.len() {
            let chunk = file.read(&parquet, group, &stream.stored_schema(), stream.time_field().name())?;
            stream.rows.live.push(Arc::new(chunk));
        }
    }
    stream.rows.recent_after = archive.released_through();
    stream.rows.archive = Arc::new(archive);
    Ok(())
}
