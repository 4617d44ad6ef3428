//! Writes the files of a stream's archive, and merges them.

mod compaction;
mod groups;
mod write;

pub(super) use write::Archiver;
