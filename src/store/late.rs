//! What becomes of a write that has rows from before the watermark.

use std::ops::AddAssign;

use datafusion::common::utils::quote_identifier;

use super::catalog::Catalog;
use super::change::{Receipt, Target};
use super::options::OnLate;
use crate::error::{Code, Result};
use crate::types::time::{self, END, MIN_TIME, Time};

/// How many rows of one write are late in one stream, and the range of their times.
#[derive(Clone, Copy, Debug)]
pub(super) struct LateRows {
    pub count: u64,
    earliest: Time,
    latest: Time,
}

impl LateRows {
    pub fn new(count: u64, earliest: Time, latest: Time) -> Self {
        Self { count, earliest, latest }
    }
}

impl Default for LateRows {
    fn default() -> Self {
        Self::new(0, END, MIN_TIME)
    }
}

impl AddAssign for LateRows {
    fn add_assign(&mut self, more: Self) {
        *self = Self::new(self.count + more.count, self.earliest.min(more.earliest), self.latest.max(more.latest));
    }
}

impl Catalog {
    /// Fails if `on_late` refuses the rows. `overruling` is the session's choice.
    pub(super) fn accept_late(
        &mut self,
        target: &Target,
        late: LateRows,
        overruling: Option<OnLate>,
        receipt: &mut Receipt,
    ) -> Result<()> {
        if late.count == 0 {
            return Ok(());
        }
        let (stream, name) = (self.stream(target)?, &target.name);
        let missing = self.missing(name, late).next();
        let reason = match (overruling.unwrap_or(stream.options.on_late), missing) {
            (OnLate::Error, _) => format!("stream \"{name}\" refuses late rows"),
            (OnLate::Auto, Some(query)) => {
                format!("continuous query \"{}\" would miss a late row of \"{name}\"", query.name)
            }
            _ => {
                receipt.late.push((name.clone(), late.count, stream.watermark));
                return self.count_skipped(name, late);
            }
        };
        let lateness = stream.watermark.saturating_sub(late.earliest);
        let message = format!(
            "{reason}: the row at {} is {} before the watermark, {}",
            time::describe(late.earliest),
            time::describe_length(lateness),
            time::describe(stream.watermark)
        );
        let seconds = stream.options.delay.saturating_add(lateness) / time::SECOND + 1;
        Err(Code::BadData.error(message).with_hint(format!(
            "Nothing was stored. To wait for such rows, give the stream a longer delay: ALTER STREAM {} SET (delay = \
             '{seconds} seconds'). To store them although running queries skip them, SET reprise.on_late = 'warn', or \
             give the stream on_late = 'warn'.",
            quote_identifier(name)
        )))
    }

    /// Adds late rows that have been stored to the count of each query that skips them.
    pub(super) fn count_skipped(&mut self, stream: &str, late: LateRows) -> Result<()> {
        let queries = Vec::from_iter((late.count > 0).then(|| self.missing(stream, late)).into_iter().flatten());
        queries.iter().try_for_each(|query| self.stream_mut(query).map(|results| results.rows_skipped += late.count))
    }

    /// The stored queries that would have read one of the rows, had it been on time.
    fn missing(&self, stream: &str, late: LateRows) -> impl Iterator<Item = Target> {
        let wanting = self.queries().filter(move |(_, results)| {
            let mut inputs = results.query.iter().flat_map(|query| &query.inputs);
            !results.closed && inputs.any(|input| input.stream == stream && input.first_time <= late.latest)
        });
        wanting.map(|(query, _)| query)
    }
}
