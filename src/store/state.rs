//! The saved state of a query's operators: frames in a file of their own or, if they are few, in the manifest.

use std::sync::Arc;

use bytes::Bytes;

use super::file::{Files, Kind, NewFile, StoredFile};
use super::format::{damaged, frame, record, stored_enum};
use crate::error::Result;

/// The frames that a [`NewState`] has written. The store checks them, and leaves their meaning to the operators.
#[derive(Clone, Debug)]
pub(crate) enum State {
    File(Arc<StoredFile>),
    Inline(Bytes),
}

stored_enum!(State, StateKind { File(file), Inline(frames) });

impl State {
    pub(super) fn file(&self) -> Option<&Arc<StoredFile>> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    /// Where its last frame ends.
    pub fn size(&self) -> u64 {
        match self {
            Self::File(file) => file.size,
            Self::Inline(frames) => frames.len() as u64,
        }
    }

    /// The checked payloads of all its frames.
    pub fn frames(&self) -> impl Iterator<Item = Result<Bytes>> {
        let mut offset = 0;
        std::iter::from_fn(move || (offset < self.size()).then(|| self.read_frame(&mut offset)))
    }

    /// The checked payload of the frame at `offset`, which is moved past it.
    pub fn read_frame(&self, offset: &mut u64) -> Result<Bytes> {
        match self {
            Self::File(file) => file.read_frame(offset),
            Self::Inline(frames) => {
                let payload = frames.get(*offset as usize..).and_then(frame::payload);
                let payload = payload.ok_or_else(|| damaged("a snapshot ends early"))?;
                *offset += (frame::HEADER_BYTES + payload.len()) as u64;
                Ok(frames.slice_ref(payload))
            }
        }
    }
}

/// A [`State`] that is being written. It stays in memory while it is small enough for the manifest.
pub(crate) struct NewState {
    pub(super) files: Arc<Files>,
    pub(super) query: u64,
    pub(super) most_inline_bytes: usize,
    pub(super) inline: Vec<u8>,
    pub(super) file: Option<NewFile>,
}

impl NewState {
    pub fn write_frame(&mut self, payload: &[u8]) -> Result<()> {
        if self.file.is_none() && self.inline.len() + frame::HEADER_BYTES + payload.len() > self.most_inline_bytes {
            let file = self.file.insert(self.files.create(Kind::SNAPSHOT, self.query)?);
            file.write_bytes(&std::mem::take(&mut self.inline))?;
        }
        match &mut self.file {
            Some(file) => _ = file.write_frame(payload)?,
            None => self.inline.extend(frame::header(payload).iter().chain(payload)),
        }
        Ok(())
    }

    /// Syncs the file, if there is one, so that a manifest may name it.
    pub fn finish(self) -> Result<State> {
        self.file.map_or_else(|| Ok(State::Inline(self.inline.into())), |file| file.finish().map(State::File))
    }
}
