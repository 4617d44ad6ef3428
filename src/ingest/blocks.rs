//! Decodes a long `COPY` in parallel, by giving each thread a block of whole lines.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use tokio::task::{JoinHandle, spawn_blocking};

use super::copy::CopyDecoder;
use super::fields::LineFinder;
use crate::error::Result;
use crate::sql::CopyFormat;

const BLOCK_BYTES: usize = 1 << 20;
const BOM_BYTES: usize = 3;

/// Turns the data of a `COPY … FROM` into batches, in the order of the input.
///
/// Call [`Self::push`] with each message of the client, and then [`Self::finish`]. Data that cannot be cut into blocks
/// of lines, such as the binary format, is decoded on the caller's thread.
pub(crate) struct CopyReader {
    /// The decoder for the data from the start of `pending` on. It decodes whatever is not handed to another thread.
    decoder: CopyDecoder,
    pending: Vec<u8>,
    can_cut: bool,
    blocks: VecDeque<JoinHandle<Result<Vec<RecordBatch>>>>,
}

impl CopyReader {
    pub fn new(decoder: CopyDecoder) -> Self {
        let can_cut = decoder.options.format != CopyFormat::Binary;
        Self { decoder, pending: Vec::new(), can_cut, blocks: VecDeque::new() }
    }

    /// Takes more data, and returns the batches that are complete so far.
    pub async fn push(&mut self, data: &[u8]) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for piece in data.chunks(BLOCK_BYTES) {
            self.pending.extend_from_slice(piece);
            if self.can_cut && self.pending.len() >= BLOCK_BYTES {
                self.can_cut = self.cut_block()?;
            }
            self.collect(if self.can_cut { rayon::current_num_threads() } else { 0 }, &mut batches).await?;
            if !self.can_cut {
                batches.append(&mut self.decoder.push(&std::mem::take(&mut self.pending))?);
            }
        }
        Ok(batches)
    }

    /// Returns the remaining batches. It fails if the data ends in the middle of a row.
    pub async fn finish(&mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.collect(0, &mut batches).await?;
        Ok([batches, self.decoder.push(&self.pending)?, self.decoder.finish()?].concat())
    }

    /// Waits for the oldest blocks until at most `left` are still being decoded, and appends their batches.
    async fn collect(&mut self, left: usize, batches: &mut Vec<RecordBatch>) -> Result<()> {
        while self.blocks.len() > left
            && let Some(block) = self.blocks.pop_front()
        {
            batches.append(&mut block.await??);
        }
        Ok(())
    }

    /// Hands the whole lines in `pending` to another thread. Returns false, and hands over nothing, if a line is longer
    /// than a block or may be the end-of-copy marker `\.`.
    fn cut_block(&mut self) -> Result<bool> {
        let has_mark =
            memchr::memmem::find_iter(&self.pending, b"\\.").any(|at| at <= BOM_BYTES || self.pending[at - 1] == b'\n');
        let length = LineFinder::whole_lines(&self.pending, &self.decoder.options);
        if has_mark || length == 0 {
            return Ok(false);
        }
        let mut rest = Vec::with_capacity(2 * BLOCK_BYTES);
        rest.extend(self.pending.drain(length..));
        let block = std::mem::replace(&mut self.pending, rest);
        let mut own = self.decoder.skip(&block)?;
        self.blocks.push_back(spawn_blocking(move || Ok([own.push(&block)?, own.finish()?].concat())));
        Ok(true)
    }
}
