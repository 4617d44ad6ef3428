//! Parts of a stream, for a worker to read. The worker finds the archive by itself, and is sent the other rows.

use std::io;
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};

use super::archive::{Archive, ArchiveFile};
use super::chunk::{Chunk, Key};
use super::disk::{Disk, File};
use super::format::{Batch, Stored, decode};
use super::scan::Selection;
use super::stream::{Buffers, Stream};
use crate::bucket::{Object, SCHEME};
use crate::error::Result;

/// The rows after one key, through another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct KeyRange {
    pub after: Key,
    pub through: Key,
}

impl KeyRange {
    pub const ALL: Self = Self { after: Key::MIN, through: Key::MAX };
}

/// What another process needs in order to scan some ranges of a stream.
#[derive(Serialize, Deserialize)]
pub(crate) struct PortableStream {
    /// The record of the stream, with only the files that those ranges need.
    stream: Vec<u8>,
    /// Where the files are.
    address: Option<String>,
    /// The rows that are in no file. Each batch is in order.
    rows: Vec<Batch>,
}

impl Stream {
    /// The rows in memory that no file has, in chunks.
    fn unarchived(&self) -> impl Iterator<Item = Chunk> {
        let Buffers { live, recent, late, .. } = &self.buffers;
        let released = recent.iter().map(|chunk| chunk.split(self.archive.released_through).1);
        released.chain(live.iter().chain(late).map(|chunk| Chunk::clone(chunk))).filter(|chunk| !chunk.is_empty())
    }

    /// Each block and chunk: its first key, its last, and how many rows it has.
    pub fn extents(&self) -> Vec<(Key, Key, u64)> {
        let blocks = self.archive.released.iter().chain(&self.archive.unordered).flat_map(|file| &file.blocks);
        let chunks = self.unarchived().map(|chunk| (chunk.key(0), chunk.last_key(), chunk.len() as u64));
        blocks.map(|block| (block.first, block.last, block.rows)).chain(chunks).collect()
    }

    /// The files stay for only as long as this version of the stream is held.
    pub fn to_portable(&self, ranges: &[KeyRange]) -> Result<PortableStream> {
        let (mut archive, mut rows) = (Archive { live: None, ..Archive::clone(&self.archive) }, Vec::new());
        let address = archive.released.iter().chain(&archive.unordered).next().and_then(|file| file.stored.address());
        let is_needed =
            |file: &ArchiveFile| ranges.iter().any(|it| it.after < file.last() && file.first() <= it.through);
        for files in [&mut archive.released, &mut archive.unordered] {
            files.retain(|file| address.is_some() && is_needed(file));
        }
        for &KeyRange { after, through } in ranges {
            // Files that have no address are in this process's memory.
            let chunks = match address {
                Some(_) => self.unarchived().map(|chunk| chunk.between(after, through)).collect(),
                None => self.scan(&Selection { after, through, ..self.everything() })?.collect::<Result<Vec<_>>>()?,
            };
            rows.extend(chunks.into_iter().filter(|chunk| !chunk.is_empty()).map(|chunk| Batch(chunk.rows)));
        }
        let mut stream = Self { archive: Arc::new(archive), ..self.clone() };
        stream.query.iter_mut().for_each(|query| (query.snapshot, query.lookups) = (None, Vec::new()));
        Ok(PortableStream { stream: stream.to_record()?.encode_to_vec(), address, rows })
    }
}

impl PortableStream {
    /// Only its ranges can be scanned.
    pub fn open(self) -> Result<Stream> {
        let mut stream = Stream::from_record(decode(self.stream.into())?)?;
        let disk: Arc<dyn Disk> = Arc::new(RemoteArchive(self.address.unwrap_or_default()));
        stream.files().for_each(|file| file.stored.find_on(&disk));
        let chunks =
            self.rows.into_iter().map(|Batch(rows)| Chunk::of_stored(rows, stream.time_field().name()).map(Arc::new));
        let (live, recent_after) = (chunks.collect::<Result<_>>()?, stream.archive.released_through);
        stream.buffers = Buffers { live, recent_after, ..Buffers::default() };
        Ok(stream)
    }
}

/// The archive of another process, by its address. It can only be read.
#[derive(Debug)]
struct RemoteArchive(String);

impl Disk for RemoteArchive {
    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(match self.0.starts_with(SCHEME) {
            true => Arc::new(Object::at(&self.0)?.join(path)?),
            false => Arc::new(std::fs::File::open(self.locate(path))?),
        })
    }

    fn locate(&self, path: &str) -> String {
        format!("{}/{path}", self.0.trim_end_matches('/'))
    }
}
