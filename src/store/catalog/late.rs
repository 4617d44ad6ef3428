//! What becomes of a write that has rows from before the watermark.
//!
//! Nearly every query of a stream skips each of its late rows. So a query has no count of its own, which a write would
//! have to raise in all of them. It has the counts of its inputs, and an offset for the rows that it did not want.

use datafusion::common::utils::quote_identifier;
use itertools::Itertools;

use super::version::Catalog;
use crate::error::{Code, Result};
use crate::store::change::Receipt;
use crate::store::options::OnLate;
use crate::store::stream::{LateRows, Stream};
use crate::store::write::{Edit, Target};
use crate::types::time;

impl Catalog {
    /// Fails if the choice of the session, or else that of the stream, is to refuse the late rows of `edit`.
    pub(super) fn accept_late(&mut self, edit: &Edit, late: LateRows, receipt: &mut Receipt) -> Result<()> {
        if late.count == 0 {
            return Ok(());
        }
        let (stream, name) = (self.stream(&edit.target)?, &edit.target.name);
        let reason = match (edit.on_late.unwrap_or(stream.options.on_late), self.first_to_miss(name, late)) {
            (OnLate::Error, _) => format!("stream \"{name}\" refuses late rows"),
            (OnLate::Auto, Some(query)) => format!("continuous query \"{query}\" would miss a late row of \"{name}\""),
            _ => {
                receipt.late.push((name.clone(), late.count, stream.watermark));
                return self.discount_unwanted(name, late);
            }
        };
        let lateness = stream.watermark.saturating_sub(late.earliest);
        let [earliest, watermark] = [late.earliest, stream.watermark].map(time::describe);
        let length = time::describe_length(lateness);
        let message = format!("{reason}: the row at {earliest} is {length} before the watermark, {watermark}");
        let seconds = stream.options.delay.saturating_add(lateness) / time::SECOND + 1;
        Err(Code::BadData.error(message).with_hint(format!(
            "Nothing was stored. To wait for such rows, give the stream a longer delay: ALTER STREAM {} SET (delay = \
             '{seconds} seconds'). To store them although running queries skip them, SET reprise.on_late = 'warn', or \
             give the stream on_late = 'warn'.",
            quote_identifier(name)
        )))
    }

    /// A stored query that would have read one of the rows, had it been on time.
    fn first_to_miss(&self, stream: &str, late: LateRows) -> Option<&str> {
        let wanting = self.index.readers.get(stream)?.iter().take_while(|(first_time, _)| *first_time <= late.latest);
        wanting.map(|(_, query)| &**query).find(|query| self.stream_named(query).is_some_and(|it| !it.closed))
    }

    /// How many late rows a query has not read.
    pub fn rows_skipped(&self, results: &Stream) -> u64 {
        let offset = results.query.as_ref().map_or(0, |query| query.skipped_offset);
        let counted = if results.closed { 0 } else { self.late_rows_of_inputs(results) };
        counted.saturating_add_signed(offset)
    }

    pub(super) fn set_rows_skipped(&self, results: &mut Stream, count: u64) {
        let counted = if results.closed { 0 } else { self.late_rows_of_inputs(results) };
        results.query.iter_mut().for_each(|query| query.skipped_offset = count as i64 - counted as i64);
    }

    /// If a query has just finished, puts all that it has skipped in its offset, since its inputs no longer count.
    pub(super) fn freeze_rows_skipped(&mut self, query: &Target) -> Result<()> {
        let results = self.stream(query)?;
        if results.closed {
            let counted = self.late_rows_of_inputs(results);
            self.stream_mut(query)?.query_mut()?.skipped_offset += counted as i64;
        }
        Ok(())
    }

    /// Takes late rows that a stream has stored out of the count of each query that starts after them.
    pub(super) fn discount_unwanted(&mut self, stream: &str, late: LateRows) -> Result<()> {
        let Some(readers) = self.index.readers.get(stream).filter(|_| late.count > 0).cloned() else { return Ok(()) };
        for (_, query) in readers.iter().rev().take_while(|(first_time, _)| *first_time > late.latest) {
            let results = self.stream_mut(&self.target(query)?)?;
            if !results.closed {
                results.query_mut()?.skipped_offset -= late.count as i64;
            }
        }
        Ok(())
    }

    fn late_rows_of_inputs(&self, results: &Stream) -> u64 {
        self.inputs_of(results).unique_by(|(_, stream)| stream.id).map(|(_, stream)| stream.late_count).sum()
    }
}
