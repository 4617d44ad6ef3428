//! The engine that accepts every clause: a Pike machine that runs all attempts at once.
//!
//! Every row starts an attempt, before it is known whether an earlier match will skip it, so no row
//! is read twice. Two things keep the number of threads from growing with the rows:
//!
//! - With `SKIP PAST LAST ROW`, a thread is dropped if an earlier attempt has the same one. Should it
//!   succeed there, that match skips this attempt; should it fail, it would fail here too.
//! - With any other skip both attempts may count, so attempts whose threads are all the same merge
//!   into one group, and are told apart again when it ends.

mod history;
mod registers;
mod threads;

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::progress::{Open, Progress};
use super::search::{Next, Search};
use crate::error::{Error, Result};
use crate::pattern::clause::Skip;
use crate::pattern::output::Output;
use crate::pattern::reading::{Reading, Run};
use crate::pattern::tape::Row;
use crate::types::time::{END, Time};
use history::{Census, Ending, Finding, LINK_BYTES, Members, Part, Trail};
pub(super) use registers::Registers;
use threads::Group;
pub(super) use threads::Scratch;

/// What has become of the attempt at one row.
#[derive(Default)]
struct Attempt {
    /// As in [`Open`].
    reported: Row,
    /// Ends and labels of matches that wait for earlier attempts.
    matches: Vec<(Row, Vec<Run>)>,
    fault: Option<Error>,
    over: Option<Time>,
}

pub(in crate::pattern) struct General {
    /// The next row to read.
    row: Row,
    /// From the oldest that is not concluded. There is one for each row up to `row`, at least.
    attempts: VecDeque<Attempt>,
    oldest: Row,
    /// How many of them are not over.
    pub open_count: usize,
    /// In order of their earliest starts, and so of their deadlines.
    groups: Vec<Group>,
    census: Census,
    thread_bytes: usize,
    waiting_match_bytes: usize,
}

/// The arguments that every step passes on.
struct Pass<'a> {
    search: &'a Search<'a>,
    progress: &'a mut Progress,
    scratch: &'a mut Scratch,
    output: &'a mut Output,
}

impl General {
    /// Takes over from `progress`, whose open attempts it will run again.
    pub fn resume(progress: &mut Progress) -> Self {
        let oldest = progress.oldest();
        let open_count = progress.open.len();
        let mut attempts: VecDeque<_> = (oldest..progress.next).map(|_| Attempt::concluded()).collect();
        for open in progress.open.drain(..) {
            attempts[(open.start - oldest) as usize] = Attempt { reported: open.reported, ..Attempt::default() };
        }
        let census = Census::default();
        Self {
            row: oldest,
            attempts,
            oldest,
            open_count,
            groups: Vec::new(),
            census,
            thread_bytes: 0,
            waiting_match_bytes: 0,
        }
    }

    /// Records in `progress` what another engine needs to take over.
    pub fn hand_over(&self, independent: bool, progress: &mut Progress) {
        let counted = if independent { self.attempts.len() } else { self.attempts.len().min(1) };
        let open =
            (self.oldest..).zip(&self.attempts).take(counted).filter(|(_, at)| !independent || at.over.is_none());
        progress.open = open.map(|(start, attempt)| Open { start, reported: attempt.reported }).collect();
        progress.next = self.oldest + counted as Row;
    }

    pub fn oldest(&self) -> Row {
        self.oldest
    }

    /// The next deadline that can decide something.
    pub fn alarm(&self, horizon: Time) -> Time {
        self.groups.iter().map(|group| group.deadline).find(|&deadline| deadline > horizon).unwrap_or(END)
    }

    pub fn bytes(&self) -> usize {
        // Each attempt may also be part of a merge.
        let attempts = self.attempts.len() * (size_of::<Attempt>() + 2 * size_of::<Part>());
        let groups = self.groups.len() * size_of::<Group>();
        attempts
            + groups
            + self.thread_bytes
            + self.waiting_match_bytes
            + self.census.load(Ordering::Relaxed) * LINK_BYTES
    }

    pub fn run(
        &mut self,
        search: &Search<'_>,
        progress: &mut Progress,
        scratch: &mut super::Scratch,
        output: &mut Output,
    ) -> Result<()> {
        let pass = &mut Pass { search, progress, scratch: &mut scratch.general, output };
        loop {
            pass.scratch.begin_step(search);
            self.settle_groups(pass)?;
            if self.release(pass)? {
                continue;
            }
            if self.row >= search.ready {
                if self.start_early(pass)? {
                    continue;
                }
                return Ok(());
            }
            self.start_attempt(pass);
            self.step_groups(pass)?;
            self.row += 1;
            self.thread_bytes = pass.scratch.bytes;
            search.limits.check(self.bytes())?;
        }
    }

    fn start_attempt(&mut self, pass: &mut Pass<'_>) {
        let index = (self.row - self.oldest) as usize;
        if index == self.attempts.len() {
            self.add_attempt(self.row);
        }
        if self.attempts[index].over.is_none() {
            self.groups.push(Group::start(pass.search, self.row, pass.scratch));
        }
    }

    fn add_attempt(&mut self, start: Row) {
        self.attempts.push_back(Attempt { reported: start, ..Attempt::default() });
        self.open_count += 1;
    }

    /// A row that waits for what its `NEXT` reads cannot be tested, but an attempt there may be over
    /// without testing it. Returns whether there was such a row to look at.
    fn start_early(&mut self, pass: &mut Pass<'_>) -> Result<bool> {
        let start = self.oldest + self.attempts.len() as Row;
        if start >= pass.search.tape.end() {
            return Ok(false);
        }
        self.add_attempt(start);
        let mut group = Group::start(pass.search, start, pass.scratch);
        if group.settle(pass.search, start, pass.scratch).is_some() {
            group
                .members
                .resolve(group.ending.as_ref(), |start, finding| self.note(pass, start, finding, Some(group.clock)))?;
        }
        Ok(true)
    }

    /// Ends the groups that can take no further row.
    fn settle_groups(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        let (search, row) = (pass.search, self.row);
        for index in 0..self.groups.len() {
            let group = &mut self.groups[index];
            match search.next(row, group.deadline) {
                // Later groups have later deadlines, and the step sees to their anchors.
                Next::Row if row < search.ready => break,
                Next::Row if group.wants_row(search) => continue,
                _ => {}
            }
            if group.settle(search, row, pass.scratch) == Some(true) && search.clause.skip == Skip::PastLastRow {
                self.groups.truncate(index + 1);
                break;
            }
        }
        self.retire_groups(pass)
    }

    fn step_groups(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        let (search, row) = (pass.search, self.row);
        let past_last_row = search.clause.skip == Skip::PastLastRow;
        let mut groups = std::mem::take(&mut self.groups);
        let mut previous_deadline = None;
        for index in 0..groups.len() {
            let group = &mut groups[index];
            if search.next(row, group.deadline) != Next::Row {
                // A row with no time is past even its own attempt's deadline.
                group.settle(search, row, pass.scratch);
                previous_deadline = None;
                continue;
            }
            if !past_last_row || previous_deadline.replace(group.deadline) != Some(group.deadline) {
                pass.scratch.begin_scope();
            }
            let Some(ending) = group.step(search, row, pass.progress.match_number(), &self.census, pass.scratch)?
            else {
                continue;
            };
            match (search.clause.incremental, &ending) {
                (true, Ending::Match { .. }) => {
                    group.members.resolve(Some(&ending), |start, finding| self.note(pass, start, finding, None))?;
                }
                (true, Ending::Fault(_)) => {
                    group.threads.clear();
                    group.ending = Some(ending);
                }
                (false, _) => group.ending = Some(ending),
            }
            // Whatever this attempt ends with now reaches past the start of every later one.
            if past_last_row {
                groups.truncate(index + 1);
                break;
            }
        }
        self.groups = groups;
        self.retire_groups(pass)?;
        if !past_last_row && self.groups.len() > 1 {
            self.merge_groups(search.engines.reads_labels);
        }
        Ok(())
    }

    /// Removes the groups that have no thread left, or no member that still counts.
    fn retire_groups(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        let (mut groups, oldest) = (std::mem::take(&mut self.groups), self.oldest);
        for group in groups.extract_if(.., |group| group.threads.is_empty() || group.latest_start < oldest) {
            let over = Some(group.clock);
            group.members.resolve(group.ending.as_ref(), |start, finding| self.note(pass, start, finding, over))?;
        }
        self.groups = groups;
        Ok(())
    }

    fn merge_groups(&mut self, keep_labels: bool) {
        fn future(group: &Group) -> impl Iterator<Item = (u32, u32)> {
            group.threads.iter().map(|thread| (thread.pc, thread.memory_id))
        }
        let mut index_by_hash = HashMap::<u64, usize>::default();
        for mut group in std::mem::take(&mut self.groups) {
            let mut hasher = index_by_hash.hasher().build_hasher();
            group.deadline.hash(&mut hasher);
            future(&group).for_each(|thread| thread.hash(&mut hasher));
            let index = *index_by_hash.entry(hasher.finish()).or_insert(self.groups.len());
            match self.groups.get_mut(index) {
                Some(twin) if twin.deadline == group.deadline && future(twin).eq(future(&group)) => {
                    twin.members =
                        Members::Merged(vec![set_aside(twin, keep_labels), set_aside(&mut group, keep_labels)]);
                    twin.latest_start = twin.latest_start.max(group.latest_start);
                }
                _ => self.groups.push(group),
            }
        }
    }

    /// Takes in what the attempt at `start` found, and when it was over, if it is.
    fn note(&mut self, pass: &mut Pass<'_>, start: Row, finding: Finding<'_>, over: Option<Time>) -> Result<()> {
        let Some(attempt) = start.checked_sub(self.oldest).and_then(|index| self.attempts.get_mut(index as usize))
        else {
            return Ok(());
        };
        self.open_count -= usize::from(over.is_some());
        attempt.over = over;
        if pass.search.engines.independent {
            let (found, mut open) = (finding.map_err(Error::clone)?, Open { start, reported: attempt.reported });
            match (over, found) {
                (Some(over), _) => _ = pass.progress.conclude(pass.search, open, found, over, pass.output)?,
                (None, Some(reading)) => pass.progress.grow(pass.search, &mut open, reading, pass.output)?,
                (None, None) => {}
            }
            attempt.reported = open.reported;
            return Ok(());
        }
        match finding {
            Ok(Some(reading)) => {
                self.waiting_match_bytes += match_bytes(reading.runs);
                attempt.matches.push((reading.end, reading.runs.to_vec()));
            }
            Ok(None) => {}
            Err(error) => attempt.fault = Some(error.clone()),
        }
        pass.search.limits.check(self.waiting_match_bytes)
    }

    /// Reports what no earlier attempt holds up. Returns whether it went back to an earlier row.
    fn release(&mut self, pass: &mut Pass<'_>) -> Result<bool> {
        let Pass { search, progress, output, .. } = pass;
        while let Some(attempt) = self.attempts.front_mut() {
            let (start, number) = (self.oldest, progress.match_number());
            let mut open = Open { start, reported: attempt.reported };
            let matches = std::mem::take(&mut attempt.matches);
            self.waiting_match_bytes -= matches.iter().map(|(_, runs)| match_bytes(runs)).sum::<usize>();
            let mut readings = matches.iter().map(|(end, runs)| Reading { start, end: *end, runs });
            if search.clause.incremental {
                readings.try_for_each(|reading| progress.grow(search, &mut open, reading, output))?;
                attempt.reported = open.reported;
            }
            let resume = match (attempt.over, attempt.fault.take()) {
                (None, _) => break,
                (_, Some(error)) => return Err(error),
                (Some(_), None) if search.engines.independent => start + 1,
                (Some(over), None) => progress.conclude(search, open, readings.next(), over, output)?,
            };
            // The later attempts were tested with a match number that has just been taken.
            if search.clause.conditions_read_match_number && progress.match_number() != number {
                progress.next = resume;
                *self = Self::resume(progress);
                return Ok(true);
            }
            for skipped in self.attempts.drain(..(resume - start) as usize) {
                self.open_count -= usize::from(skipped.over.is_none());
                self.waiting_match_bytes -= skipped.matches.iter().map(|(_, runs)| match_bytes(runs)).sum::<usize>();
            }
            self.oldest = resume;
            self.row = self.row.max(resume);
        }
        Ok(false)
    }
}

impl Attempt {
    fn concluded() -> Self {
        Self { over: Some(END), ..Self::default() }
    }
}

fn match_bytes(runs: &[Run]) -> usize {
    size_of::<(Row, Vec<Run>)>() + size_of_val(runs)
}

/// Takes from a group all that makes it differ from its twin.
fn set_aside(group: &mut Group, keep_labels: bool) -> Part {
    let threads = (0..).zip(&mut group.threads).filter(|_| keep_labels);
    Part {
        trails: threads.map(|(index, thread)| std::mem::replace(&mut thread.trail, Trail::Origin(index))).collect(),
        members: std::mem::replace(&mut group.members, Members::One(0)),
        ending: group.ending.take(),
    }
}
