//! What a statement leaves for its caller to do.

use arrow::array::RecordBatch;
use tokio::io::AsyncReadExt;

use super::destination::Writer;
use super::rows::Rows;
use crate::error::Result;
use crate::ingest::CopyReader;
use crate::plan::Reservation;
use crate::render::CopyEncoder;

/// The result of [`super::Session::execute`]. Unless it is `Done`, the statement is still under way.
pub(crate) enum Outcome {
    /// The statement has ended, with this completion tag.
    Done(String),
    Rows(Rows),
    /// The caller is to push the client's data, and then call [`super::Session::finish_copy`].
    CopyIn(Box<CopyIn>),
    CopyOut(Rows, Box<CopyEncoder>),
}

/// A `COPY … FROM` that is under way.
pub(crate) struct CopyIn {
    pub is_binary: bool,
    pub(super) writer: Writer,
    pub(super) reader: CopyReader,
    /// How many bytes have been pushed since the reader last returned rows.
    pub(super) undecoded: usize,
    pub(super) memory: Reservation,
}

impl CopyIn {
    pub fn width(&self) -> usize {
        self.writer.destination.listed.len()
    }

    pub async fn push(&mut self, data: &[u8]) -> Result<()> {
        self.undecoded += data.len();
        // The reader holds them as they came and as columns. It goes on holding as much as before its first rows.
        self.memory.grow_to(3 * self.undecoded)?;
        let batches = self.reader.push(data).await?;
        self.undecoded = if batches.is_empty() { self.undecoded } else { 0 };
        self.keep(&batches)
    }

    pub(super) fn keep(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let added = batches.iter().try_for_each(|batch| self.writer.add_listed(batch, batch.schema_ref()));
        added.map_err(|error| error.within(format!("COPY {}", self.writer.destination.target.name)))
    }

    /// Takes all that `source` has.
    pub async fn read_from(&mut self, mut source: impl AsyncReadExt + Unpin) -> Result<()> {
        let mut buffer = vec![0; 256 << 10];
        while let length @ 1.. = source.read(&mut buffer).await? {
            self.push(&buffer[..length]).await?;
        }
        Ok(())
    }
}
