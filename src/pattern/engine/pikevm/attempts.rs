//! Keeps what each attempt has found until the attempts before it are over, and then reports it.

use std::collections::VecDeque;

use super::history::Finding;
use crate::error::{Error, Result};
use crate::pattern::engine::progress::{Open, Progress, Reporter};
use crate::pattern::mapping::{Mapping, Run};
use crate::pattern::tape::Row;
use crate::types::time::{END, Time};

/// The end and the labels of a match that waits for earlier attempts.
type WaitingMatch = (Row, Box<[Run]>);

/// What has become of the attempt at one row.
#[derive(Default)]
struct Attempt {
    /// As in [`Open`].
    reported: Row,
    /// More than one only if the clause is incremental.
    matches: VecDeque<WaitingMatch>,
    error: Option<Error>,
    /// When it was over, if it is.
    over: Option<Time>,
}

/// The attempts that the Pike VM has started, from the oldest that is not concluded: one for each row, with no gaps.
#[derive(Default)]
pub(in crate::pattern) struct Attempts {
    queue: VecDeque<Attempt>,
    /// The start of the first.
    pub oldest: Row,
    /// How many are not over.
    pub open_count: usize,
    waiting_match_bytes: usize,
}

impl Attempts {
    /// Takes the open attempts out of `progress`.
    pub fn resume(progress: &mut Progress) -> Self {
        let (oldest, open_count) = (progress.oldest(), progress.open.len());
        let mut queue: VecDeque<_> =
            (oldest..progress.next).map(|_| Attempt { over: Some(END), ..Attempt::default() }).collect();
        for Open { start, reported } in std::mem::take(&mut progress.open) {
            queue[(start - oldest) as usize] = Attempt { reported, ..Attempt::default() };
        }
        Self { queue, oldest, open_count, waiting_match_bytes: 0 }
    }

    /// Records in `progress` what another engine needs to take over.
    pub fn hand_over(&self, independent: bool, progress: &mut Progress) {
        let counted = if independent { self.queue.len() } else { self.queue.len().min(1) };
        let open = (self.oldest..).zip(&self.queue).take(counted).filter(|(_, it)| !independent || it.over.is_none());
        progress.open = open.map(|(start, attempt)| Open { start, reported: attempt.reported }).collect();
        progress.next = self.oldest + counted as Row;
    }

    /// The oldest attempt that is not concluded, which may not have started yet.
    pub fn first(&self) -> Open {
        Open { start: self.oldest, reported: self.queue.front().map_or(self.oldest, |attempt| attempt.reported) }
    }

    /// The first row at which no attempt has been started.
    pub fn end(&self) -> Row {
        self.oldest + self.queue.len() as Row
    }

    pub fn bytes(&self) -> usize {
        self.queue.capacity() * size_of::<Attempt>() + self.waiting_match_bytes
    }

    pub fn shrink(&mut self) {
        self.queue.shrink_to(4 * self.queue.len());
    }

    /// Starts the attempt at `row` if that is the next. Returns whether there is one at `row` that is not over.
    pub fn start(&mut self, row: Row) -> bool {
        if row == self.end() {
            self.queue.push_back(Attempt { reported: row, ..Attempt::default() });
            self.open_count += 1;
        }
        self.queue.get((row - self.oldest) as usize).is_some_and(|attempt| attempt.over.is_none())
    }

    /// Takes in the start and the finding of an attempt, and when it was over, if it is.
    pub fn note(&mut self, reporter: &mut Reporter<'_>, found: (Row, Finding<'_>), over: Option<Time>) -> Result<()> {
        let (start, finding) = found;
        // An earlier match may have skipped the attempt.
        let Some(attempt) = start.checked_sub(self.oldest).and_then(|at| self.queue.get_mut(at as usize)) else {
            return Ok(());
        };
        self.open_count -= usize::from(over.is_some());
        attempt.over = over;
        if reporter.search.analysis.independent {
            let mut open = Open { start, reported: attempt.reported };
            match (over, finding?) {
                (Some(over), found) => _ = reporter.conclude(open, found, over)?,
                (None, Some(mapping)) => reporter.report_incremental(&mut open, mapping)?,
                (None, None) => {}
            }
            attempt.reported = open.reported;
            return Ok(());
        }
        match finding {
            Ok(Some(mapping)) => {
                self.waiting_match_bytes += match_bytes(mapping.runs);
                // Most attempts have one match, for which the usual growth would make room four times over.
                attempt.matches.reserve_exact(usize::from(attempt.matches.is_empty()));
                attempt.matches.push_back((mapping.end, mapping.runs.into()));
            }
            Ok(None) => {}
            Err(error) => attempt.error = Some(error),
        }
        Ok(())
    }

    /// Reports the next match of the oldest attempt, or concludes that attempt and drops those that its match skips.
    /// Returns false if it can do neither yet.
    pub fn release(&mut self, reporter: &mut Reporter<'_>) -> Result<bool> {
        let Some(attempt) = self.queue.front_mut() else { return Ok(false) };
        let (mut open, waiting) =
            (Open { start: self.oldest, reported: attempt.reported }, attempt.matches.pop_front());
        let found = waiting.as_ref().map(|(end, runs)| Mapping { start: open.start, end: *end, runs });
        self.waiting_match_bytes -= found.map_or(0, |mapping| match_bytes(mapping.runs));
        if let Some(mapping) = found.filter(|_| reporter.search.clause.incremental) {
            reporter.report_incremental(&mut open, mapping)?;
            attempt.reported = open.reported;
            return Ok(true);
        }
        let Some(over) = attempt.over else { return Ok(false) };
        let next = match attempt.error.take() {
            Some(error) => return Err(error),
            None if reporter.search.analysis.independent => open.start + 1,
            None => reporter.conclude(open, found, over)?,
        };
        self.drop_first(self.queue.len().min((next - open.start) as usize));
        self.oldest = next;
        Ok(true)
    }

    /// Forgets every attempt, so that they can be started again from the oldest.
    pub fn clear(&mut self) {
        self.drop_first(self.queue.len());
    }

    fn drop_first(&mut self, count: usize) {
        for attempt in self.queue.drain(..count) {
            self.open_count -= usize::from(attempt.over.is_none());
            self.waiting_match_bytes -= attempt.matches.iter().map(|(_, runs)| match_bytes(runs)).sum::<usize>();
        }
    }
}

/// The queue that a match waits in has room for at most twice its matches.
fn match_bytes(runs: &[Run]) -> usize {
    2 * size_of::<WaitingMatch>() + size_of_val(runs)
}
