//! Upgrades a data folder from format 5, which the first release wrote.
//!
//! This module turns the old manifest and the old log into records of the present format, and the
//! store then opens the folder as it does any other. Archive files are the same in both formats, so a bucket is not
//! touched. The state in a snapshot stays as it is, and is converted when its query starts, since that needs the plan.
//! What else such a query needs in order to go on is in `lookups` and `queries`.

mod convert;
mod lookups;
mod queries;
mod record;
mod snapshot;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::store::format::{self, Stored, damaged, frame};
use crate::store::{Disk, InFile, LogPosition, manifest, segment};
pub(crate) use lookups::LoggedLookups;
use lookups::LookupUsers;
pub(crate) use queries::{check_input, decided_after, keeps_stored_columns};
pub(crate) use snapshot::Converter;

/// The version that the old manifest has in its first line.
const VERSION: u32 = 5;
/// The converted log is in a segment so far beyond the first old one that it cannot be mistaken for an old one.
const SEGMENT_GAP: u64 = 1_000_000_000;

/// Converts a folder if it has format 5, and otherwise leaves it as it is.
///
/// The rename of the manifest is the one step that takes effect. After a crash before it, all is done again. After it,
/// the store deletes the old log when it opens the folder.
pub(crate) fn upgrade(disk: &dyn Disk) -> Result<()> {
    if let Some((VERSION, payload)) = manifest::read(disk)? {
        let old: record::Manifest = decode(&payload).in_file(disk, manifest::PATH)?;
        let segment = old.first_segment + SEGMENT_GAP;
        let drafted = convert_log(disk, &old, segment)
            .and_then(|()| manifest::draft(disk, &convert::manifest(old, segment, LogPosition::START.to_record()?)));
        // Without the new segment, the release that wrote the folder can still open it.
        drafted.inspect_err(|_| _ = disk.remove(&segment::path_of(segment)))?;
        manifest::publish(disk)?;
        tracing::info!("the data folder has been upgraded from format {VERSION}");
    }
    Ok(())
}

/// Writes all records of the log that follows the manifest `old` to the segment `new`.
fn convert_log(disk: &dyn Disk, old: &record::Manifest, new: u64) -> Result<()> {
    let (first, mut lookup_users) = (old.first_segment, LookupUsers::of(&old.catalog));
    let last = segment::list(disk)?.into_iter().filter(|&segment| segment < new).fold(first, u64::max);
    let (file, path) = (segment::create(disk, new)?, segment::path_of(new));
    let (mut position, mut length) = (LogPosition::START, 0);
    let mut append = |changes| {
        position = position.next();
        let frame = frame::encode(&format::record::LogRecord { position: position.to_record()?, changes })?;
        file.write(length, &frame).map(|()| length += frame.len() as u64).in_file(disk, &path)
    };
    segment::replay(disk, first, last, |payload| {
        let changes = convert::changes(decode(&payload)?);
        changes.iter().for_each(|change| lookup_users.follow(change));
        append(changes)
    })?;
    append(lookup_users.into_ends())?;
    file.sync().in_file(disk, &path)
}

fn decode<T: DeserializeOwned>(payload: &Bytes) -> Result<T> {
    postcard::from_bytes(payload).map_err(|error| damaged(format!("a record cannot be read ({error})")))
}
