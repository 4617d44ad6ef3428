//! The saved state of a query's operators: frames in a file of their own or, if they are few, in the manifest.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::Store;
use super::change::Target;
use super::encoding::{FORMAT_VERSION, HEADER_BYTES, damaged, decode, encode_frame, frame_payload, version};
use super::file::{Kind, NewFile, StoredFile};
use crate::error::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum State {
    File(Arc<StoredFile>),
    Inline(Arc<[u8]>),
}

impl State {
    /// Before format 3 it was always a file.
    pub(super) fn of_any_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if version() < 3 {
            Deserialize::deserialize(deserializer).map(Self::File)
        } else {
            Self::deserialize(deserializer)
        }
    }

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

    /// The value at `offset`, which is moved past it.
    pub fn read_frame<T: DeserializeOwned>(&self, offset: &mut u64) -> Result<T> {
        match self {
            Self::File(file) => file.read_frame(offset),
            Self::Inline(frames) => {
                let payload =
                    frame_payload(&frames[*offset as usize..]).ok_or_else(|| damaged("a snapshot ends early"))?;
                *offset += (HEADER_BYTES + payload.len()) as u64;
                decode(payload, FORMAT_VERSION)
            }
        }
    }
}

/// A state that is being saved.
pub(crate) struct NewState {
    owner: u64,
    /// The frames, for as long as they fit in `room`.
    held: Vec<u8>,
    room: usize,
    file: Option<NewFile>,
}

impl NewState {
    pub fn new(store: &Store, query: &Target) -> Self {
        Self { owner: query.id, held: Vec::new(), room: store.budget.inline_bytes(&store.catalog()), file: None }
    }

    pub fn write_frame(&mut self, store: &Store, value: &impl Serialize) -> Result<()> {
        self.held.append(&mut encode_frame(value)?);
        if self.file.is_none() && self.held.len() > self.room {
            self.file = Some(store.files.create(Kind::SNAPSHOT, self.owner)?);
        }
        self.file.as_mut().map_or(Ok(()), |file| file.write_bytes(&std::mem::take(&mut self.held)))
    }

    /// Makes it fit to be named in a manifest.
    pub fn finish(self) -> Result<State> {
        self.file.map_or_else(|| Ok(State::Inline(self.held.into())), |file| file.finish().map(State::File))
    }
}
