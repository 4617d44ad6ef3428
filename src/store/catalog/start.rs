//! Where in its inputs a new continuous query starts to read, and where it starts to store results.
//!
//! Both are settled as the query is committed, by position and not by time. So no row falls between its planning and
//! its commit, or between an old query and the one that replaces it.

use std::sync::Arc;

use super::version::Catalog;
use crate::error::{Code, Result};
use crate::store::chunk::Key;
use crate::store::query::{Handover, Input, Progress, Reach, Start};
use crate::store::stream::Stream;
use crate::types::time::{self, Time};

impl Catalog {
    /// Fills in the inputs of the query of `results`, if it has one. `old` has the query that it replaces.
    pub fn settle_start(&self, results: &mut Stream, old: Option<&Stream>) -> Result<()> {
        let definition = results.query.as_mut().map(|query| &mut query.definition);
        let Some(query) = definition.filter(|query| query.start != Start::Settled) else { return Ok(()) };
        let (query, mut seen) = (Arc::make_mut(query), Vec::new());
        let read_by_old = Vec::from_iter(old.into_iter().flat_map(|old| self.processed_by(old)));
        let shares_input = query.inputs.iter().any(|input| read_by_old.iter().any(|(it, _)| it.stream == input.stream));
        let old_watermark = earliest_watermark(read_by_old.iter().map(|(_, processed)| *processed));
        if let Some(old) = old.filter(|_| shares_input && query.start != Start::NowWithoutHistory) {
            let has_same_inputs =
                query.inputs.iter().map(|it| &it.stream).eq(read_by_old.iter().map(|(it, _)| &it.stream));
            // The watermark of a query that has yet to warm up says nothing.
            let has_begun = read_by_old.iter().zip(old.progress()).all(|((_, processed), own)| own.covers(*processed));
            // Results from before an earlier handover may still be waiting in the operators.
            let earlier = old.definition().and_then(|old| old.handover).map(|handover| handover.watermark);
            let earlier = earlier.filter(|&earlier| !has_begun || earlier >= old.watermark);
            query.handover = (!has_same_inputs && has_begun || earlier.is_some()).then(|| Handover {
                watermark: earlier.into_iter().fold(old.watermark.max(old.latest), Time::max),
                last_position: old.last_position,
            });
        }
        for input in &mut query.inputs {
            let stream = self.stream(&self.target(&input.stream)?)?;
            // A stream that both read several times is matched up in order.
            let nth = seen.iter().filter(|name| **name == input.stream).count();
            let same = || read_by_old.iter().filter(|(it, _)| it.stream == input.stream);
            let same = same().nth(nth).or_else(|| same().min_by_key(|(_, processed)| *processed));
            seen.push(input.stream.clone());
            // The late rows that the stored results lack stay out of the later ones too.
            input.known_through = same.map_or(stream.last_position, |(old, _)| old.known_through);
            match (query.start, same) {
                (Start::NowWithoutHistory, _) if input.is_history => {}
                (Start::NowWithoutHistory, Some((old, processed))) => {
                    (input.first_position, input.skipped_through) = (old.first_position, processed.through);
                }
                (Start::NowWithoutHistory, None) => input.first_position = stream.last_position + 1,
                (_, Some((_, processed))) => input.warm_up = *processed,
                // What this input would have added to the old results is not wanted either.
                (_, None) if shares_input => {
                    input.warm_up =
                        stream.released().min(Progress { through: Key::after(old_watermark), finished: false });
                }
                (Start::Now, None) => input.warm_up = stream.released(),
                (Start::Beginning | Start::Settled, None) => {}
            }
        }
        let watermark = earliest_watermark(query.inputs.iter().map(|input| input.warm_up));
        let watermark = query.handover.map_or(watermark, |handover| watermark.min(handover.watermark));
        for input in &mut query.inputs {
            input.skipped_through = input.skipped_through.max(match input.reach {
                Reach::None if query.handover.is_some() => Key::before(watermark),
                Reach::All => Key::MIN,
                Reach::Within(reach) => Key::before(watermark.saturating_sub(reach)),
                Reach::None => input.warm_up.through,
            });
        }
        query.tables_as_of = self.table_log.last_number;
        Ok(())
    }

    /// Fails if the query `name` would go over to streams that are all behind its results, which `reader` would then skip.
    pub(super) fn check_not_behind(&self, name: &str, old: &Stream, new: &Stream, reader: &str) -> Result<()> {
        // Format 5 had no such rule, and its log must be replayed as it was committed.
        let is_exempt = new.definition().is_some_and(|definition| definition.start == Start::Settled);
        let is_shared = |(input, _): (&Input, _)| self.inputs_of(old).any(|(own, _)| own.stream == input.stream);
        let behind = self.inputs_of(new).find(|(_, stream)| !stream.closed && stream.watermark < old.watermark);
        let (Some((input, _)), false) = (behind, is_exempt || self.inputs_of(new).any(is_shared)) else {
            return Ok(());
        };
        let message = format!(
            "\"{}\" is behind the results of \"{name}\", which have come to {}, so \"{reader}\" would miss what it gives",
            input.stream,
            time::describe(old.watermark)
        );
        Err(Code::WrongState.error(message).with_hint("Advance its watermark first, or create the queries anew."))
    }

    /// Each input of a query, with how much of it will give the query no further result.
    fn processed_by<'a>(&'a self, results: &'a Stream) -> impl Iterator<Item = (&'a Input, Progress)> {
        // An input that waits for a quiet one can be behind its warm-up after the others have gone on from theirs.
        let mut inputs = self.inputs_of(results).zip(results.progress());
        let is_warm = results.revision() == 0 && inputs.any(|((input, _), progress)| !input.warm_up.covers(*progress));
        self.inputs_of(results).zip(results.progress()).map(move |((input, stream), &progress)| {
            let unwanted = Progress { through: input.unread(Key::MIN).after, finished: false };
            let processed = if is_warm { progress } else { input.warm_up.max(progress) };
            (input, processed.max(unwanted.min(stream.released())))
        })
    }
}

/// An input that has ended holds nothing back.
fn earliest_watermark(inputs: impl Iterator<Item = Progress>) -> Time {
    let earliest = inputs.min_by_key(|input| (input.finished, input.watermark()));
    earliest.unwrap_or_default().watermark()
}
