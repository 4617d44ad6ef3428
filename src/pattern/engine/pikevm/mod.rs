//! The Pike VM: it steps all the mappings of many attempts over each row together, as *threads*.
//!
//! It is used for clauses that the faster engines do not accept, and for the stretches of rows on which they run out
//! of fuel. It accepts every clause and never takes exponential time in the pattern, because of two threads that have
//! the same future it keeps only the preferred one.
//!
//! A row starts an attempt before it is known whether an earlier match will skip it, so that rows need not be read
//! again. Three things keep the number of threads from growing with the rows:
//!
//! - With `SKIP PAST LAST ROW`, a thread is dropped if an earlier attempt has the same one. Should it succeed there,
//!   that match skips this attempt; should it fail, it would fail here too.
//! - With any other skip both attempts may count, so attempts whose threads are all the same merge into one group, and
//!   are told apart again when it ends.
//! - Attempts that differ in their registers or deadlines share nothing, and running them early is wasted if an earlier
//!   one matches. So no more are started while there are many threads. If those attempts are needed after all, the VM
//!   goes back for them, and allows several times as many threads. The rows read twice then cost a constant factor.

mod attempts;
mod groups;
mod history;
mod registers;
mod threads;

use std::collections::VecDeque;

use super::meter::Searched;
use super::progress::{Progress, Reporter};
use super::search::{Next, Search};
use crate::error::Result;
use crate::pattern::clause::Skip;
use crate::pattern::tape::Row;
use crate::types::time::{END, MIN_TIME, Time};
use attempts::Attempts;
use groups::GroupQueue;
use history::{ByteCounter, Ending, Members, Resolver};
pub(in crate::pattern) use threads::Scratch;
use threads::{Group, Step};

/// An attempt of at most this many rows is cheap to make again.
const SHORT_ATTEMPT: Row = 16;
/// How many times as many threads are allowed after each return to an earlier row.
const THREAD_LIMIT_GROWTH: usize = 4;

/// What the VM does at each row, in this order. Each phase is a loop of small units, and can stop after any of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    /// End the groups that cannot take the row.
    #[default]
    Settle,
    /// Report what the groups have found.
    Report,
    /// Offer the row to every thread.
    Step,
}

/// What the members of a group have found, waiting for the next [`Phase::Report`].
struct Found {
    members: Members,
    ending: Option<Ending>,
    at: Time,
    /// False for an incremental match, after which the group goes on.
    is_final: bool,
}

/// The threads and attempts of one partition. Unlike the other engines it keeps them from one search to the next.
#[derive(Default)]
pub(in crate::pattern) struct PikeVm {
    /// The next row to read.
    row: Row,
    phase: Phase,
    pub attempts: Attempts,
    /// The groups that the phase has yet to visit, and those that it has visited and kept.
    groups: GroupQueue,
    visited: GroupQueue,
    /// While they are reported, these are in order of time. The resolver has the members of the first.
    found: VecDeque<Found>,
    resolver: Resolver,
    /// No attempt that may be skipped is started while there are more threads than this.
    thread_limit: usize,
    /// The row after the last that has ever been read.
    furthest: Row,
    /// The rows before this have been given to [`Self::start_untestable`].
    looked_ahead: Row,
    /// The last row at which this search has settled the groups.
    settled: Option<Row>,
    history_bytes: ByteCounter,
    /// The memory of the registers that the last complete step made.
    register_bytes: usize,
    parked: Option<Box<Scratch>>,
}

impl PikeVm {
    /// Takes over from `progress`, whose open attempts it will run again.
    pub fn resume(search: &Search<'_>, progress: &mut Progress) -> Self {
        let attempts = Attempts::resume(progress);
        let (row, thread_limit) = (attempts.oldest, initial_thread_limit(search));
        Self { row, attempts, thread_limit, furthest: row, looked_ahead: row, ..Self::default() }
    }

    /// Whether the open attempts, which reach as far as `end`, would be cheap to make again.
    pub fn has_only_short_attempts(&self, end: Row) -> bool {
        end.saturating_sub(self.attempts.oldest) <= SHORT_ATTEMPT
    }

    /// The next deadline that can decide something.
    pub fn next_deadline(&self, horizon: Time) -> Time {
        self.groups.iter().map(|group| group.deadline).find(|&deadline| deadline > horizon).unwrap_or(END)
    }

    /// No attempt that the rest of a suspended search ends, or extends by a match, is decided before this.
    pub fn earliest_decision(&self, search: &Search<'_>) -> Time {
        let (Some(row), tape) = (self.settled, search.tape) else { return MIN_TIME };
        let mut earliest = if row < tape.end() { tape.time(row) } else { END };
        if row > tape.first() && !search.analysis.has_empty_matches {
            earliest = earliest.max(search.tested_at(row - 1));
        }
        // What was found since that row was settled is no earlier, and what was found before is in order.
        self.found.front().map_or(earliest, |found| found.at.min(earliest))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.attempts.bytes()
            + self.groups.bytes()
            + self.visited.bytes()
            + self.found.capacity() * size_of::<Found>()
            + self.resolver.bytes()
            + self.history_bytes.get()
            + self.register_bytes
            + self.parked.as_deref().map_or(0, Scratch::bytes)
    }

    pub fn run(&mut self, reporter: &mut Reporter<'_>, scratch: &mut Scratch) -> Result<Searched> {
        let search = reporter.search;
        if let Some(parked) = self.parked.take() {
            *scratch = *parked;
        }
        loop {
            search.meter.spend(2);
            let phase = self.phase;
            match phase {
                Phase::Settle => self.settle_next(search, scratch),
                Phase::Report if self.report_next(reporter)? => {}
                Phase::Report if self.row < search.ready => self.begin_step(search, scratch),
                Phase::Report if self.start_untestable(search, scratch) => {}
                Phase::Report => break,
                Phase::Step => self.step_next(search, reporter.progress.match_number(), scratch),
            }
            // Memory grows only with the steps that the meter counts, so it cannot grow much between two checks.
            if search.meter.is_due() {
                search.limits.check_memory(self.bytes() + scratch.bytes())?;
            }
            if search.meter.is_out_of_budget(reporter.output)? {
                self.parked = (self.phase == Phase::Step).then(|| Box::new(std::mem::take(scratch)));
                return Ok(Searched::Suspended);
            }
        }
        // A partition may now rest for a long time, so it keeps little spare room.
        (self.phase, self.settled) = (Phase::Settle, None);
        (self.visited, self.found, self.resolver) = Default::default();
        self.attempts.shrink();
        self.groups.shrink();
        Ok(Searched::Done)
    }

    /// Ends the next group, if it can take no further row.
    fn settle_next(&mut self, search: &Search<'_>, scratch: &mut Scratch) {
        let row = self.row;
        let has_row = |group: &Group| search.next(row, group.deadline) == Next::Row;
        // Once a group can take the row, so can all later ones, and the step sees to their anchors.
        let Some(mut group) = self.groups.pop_front_if(|group| row >= search.ready || !has_row(group)) else {
            self.groups.prepend(&mut self.visited);
            self.found.make_contiguous().sort_by_key(|found| found.at);
            (self.phase, self.settled) = (Phase::Report, Some(row));
            return;
        };
        let waits_for_test = has_row(&group) && group.wants_row(search);
        if !waits_for_test && group.settle(search, row, scratch) == Some(true) {
            self.drop_skipped_groups(search);
        }
        match group.threads.is_empty() {
            true => self.retire(group),
            false => self.visited.push_back(group),
        }
    }

    /// Called when the group being visited has a new ending, which reaches past the start of every later group.
    fn drop_skipped_groups(&mut self, search: &Search<'_>) {
        if search.clause.skip == Skip::PastLastRow {
            self.groups.clear();
        }
    }

    fn retire(&mut self, Group { members, ending, clock, .. }: Group) {
        self.found.push_back(Found { members, ending, at: clock, is_final: true });
    }

    /// Reports one match, or comes one step nearer to that. Returns false if there is nothing left to report.
    fn report_next(&mut self, reporter: &mut Reporter<'_>) -> Result<bool> {
        let (search, number) = (reporter.search, reporter.progress.match_number());
        if self.attempts.release(reporter)? {
            if search.clause.conditions_read_match_number && reporter.progress.match_number() != number {
                // The later attempts were tested with a match number that has just been taken.
                self.attempts.clear();
                self.go_to_oldest(initial_thread_limit(search));
            } else if self.attempts.end() == self.attempts.oldest {
                let growth = if self.attempts.oldest < self.row { THREAD_LIMIT_GROWTH } else { 1 };
                self.go_to_oldest(self.thread_limit.saturating_mul(growth));
            }
            self.row = self.row.max(self.attempts.oldest);
            return Ok(true);
        }
        let Some(found) = self.found.front_mut() else { return Ok(false) };
        if self.resolver.is_finished() {
            self.resolver.start(std::mem::replace(&mut found.members, Members::One(0)), found.ending.take());
        }
        if let Some(member) = self.resolver.step() {
            search.meter.spend(if let Ok(Some(mapping)) = &member.1 { mapping.runs.len() as u64 } else { 0 });
            self.attempts.note(reporter, member, found.is_final.then_some(found.at))?;
        }
        if self.resolver.is_finished() {
            self.found.pop_front();
        }
        Ok(true)
    }

    /// Starts afresh at the oldest attempt, once no started attempt is left.
    fn go_to_oldest(&mut self, thread_limit: usize) {
        (self.row, self.looked_ahead, self.thread_limit) = (self.attempts.oldest, self.attempts.oldest, thread_limit);
        self.groups.clear();
        self.found.clear();
        self.resolver.clear();
    }

    /// A row that waits for what its `NEXT` reads cannot be tested, but an attempt there may be over without a test.
    /// Looks at the next such row, and returns false if there is none.
    fn start_untestable(&mut self, search: &Search<'_>, scratch: &mut Scratch) -> bool {
        let start = self.looked_ahead.max(self.row);
        if start >= search.tape.end() || start > self.attempts.end() {
            return false;
        }
        self.looked_ahead = start + 1;
        if self.attempts.start(start) {
            let mut group = Group::start(search, start, scratch);
            if group.settle(search, start, scratch).is_some() {
                self.retire(group);
            }
        }
        true
    }

    fn begin_step(&mut self, search: &Search<'_>, scratch: &mut Scratch) {
        scratch.begin_step();
        self.furthest = self.furthest.max(self.row + 1);
        if self.has_only_short_attempts(self.furthest) {
            self.thread_limit = initial_thread_limit(search);
        }
        let is_needed =
            search.analysis.independent || self.row == self.attempts.oldest || self.row < self.attempts.end();
        if (is_needed || self.groups.threads <= self.thread_limit) && self.attempts.start(self.row) {
            self.groups.push_back(Group::start(search, self.row, scratch));
        }
        self.phase = Phase::Step;
    }

    /// Offers the row to the threads of the next group, or to as many of them as the meter allows.
    fn step_next(&mut self, search: &Search<'_>, match_number: i64, scratch: &mut Scratch) {
        let (row, shadows) = (self.row, search.clause.skip == Skip::PastLastRow);
        let Some(mut group) = self.groups.pop_front_if(|_| true) else {
            self.groups.prepend(&mut self.visited);
            (self.row, self.phase, self.register_bytes) = (row + 1, Phase::Settle, scratch.register_bytes);
            return;
        };
        if group.latest_start < self.attempts.oldest {
            return;
        }
        if search.next(row, group.deadline) == Next::Row {
            if scratch.unstepped == 0 {
                scratch.unstepped = group.threads.len();
                if !shadows || scratch.scope_deadline.replace(group.deadline) != Some(group.deadline) {
                    scratch.begin_scope(search);
                }
            }
            group.step(Step { search, counter: &self.history_bytes, row, match_number }, scratch);
            if scratch.unstepped > 0 {
                return self.groups.push_front(group);
            }
            if let Some(ending) = scratch.ending.take() {
                self.note_ending(search, &mut group, ending);
            }
        } else {
            // A row with no time is past even its own attempt's deadline.
            group.settle(search, row, scratch);
            scratch.scope_deadline = None;
        }
        let is_alone = self.groups.is_empty() && self.visited.is_empty();
        match group.threads.is_empty() {
            true => self.retire(group),
            false if shadows || is_alone => self.visited.push_back(group),
            false => match self.visited.twin_of(&group, &mut scratch.futures) {
                Some(twin) => twin.absorb(group, search.analysis.reads_labels, &self.history_bytes),
                None => self.visited.push_back(group),
            },
        }
    }

    fn note_ending(&mut self, search: &Search<'_>, group: &mut Group, ending: Ending) {
        match (search.clause.incremental, &ending) {
            (true, Ending::Match { .. }) => {
                let (members, at) = (group.members.clone(), search.tested_at(self.row));
                self.found.push_back(Found { members, ending: Some(ending), at, is_final: false });
            }
            (true, Ending::Error(_)) => {
                group.threads.clear();
                group.ending = Some(ending);
            }
            (false, _) => group.ending = Some(ending),
        }
        self.drop_skipped_groups(search);
    }
}

/// Threads that differ only in their instruction never number more than this, and so are never held back.
fn initial_thread_limit(search: &Search<'_>) -> usize {
    search.clause.program.instructions.len()
}
