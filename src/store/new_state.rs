//! Saves the state of a query's operators.

use super::file::{Kind, NewFile};
use super::format::frame;
use super::shared::Store;
use super::state::State;
use super::target::Target;
use crate::error::Result;

/// A [`State`] that is being written. It stays in memory while it is small enough for the manifest.
pub(crate) struct NewState {
    query: u64,
    inline: Vec<u8>,
    most_inline_bytes: usize,
    file: Option<NewFile>,
}

impl NewState {
    pub fn new(store: &Store, query: &Target) -> Self {
        let most_inline_bytes = store.limits.inline_bytes(store.catalog().relation_count());
        Self { query: query.id, inline: Vec::new(), most_inline_bytes, file: None }
    }

    pub fn write_frame(&mut self, store: &Store, payload: &[u8]) -> Result<()> {
        if self.file.is_none() && self.inline.len() + frame::HEADER_BYTES + payload.len() > self.most_inline_bytes {
            let file = self.file.insert(store.files.create(Kind::SNAPSHOT, self.query)?);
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
