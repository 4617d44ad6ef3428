//! Drives the table and the backtracker: one attempt after another, each from its first row.
//!
//! They keep nothing between calls. An attempt that runs out of rows is simply tried again later.

use super::Scratch;
use super::backtrack::{self, Outcome};
use super::progress::{Open, Progress};
use super::search::Search;
use super::sieve::Starts;
use crate::error::Result;
use crate::pattern::output::Output;
use crate::pattern::reading::Reading;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pattern) enum Verdict {
    /// Everything that the rows decide has been reported.
    Done,
    OutOfCredit,
}

pub(in crate::pattern) fn run(
    search: &Search<'_>,
    progress: &mut Progress,
    credit: &mut i64,
    scratch: &mut Scratch,
    output: &mut Output,
) -> Result<Verdict> {
    let mut earlier = std::mem::take(&mut progress.open).into_iter();
    // A tally counts the rows that failed attempts accept.
    let (sieve, mut starts) = (search.engines.sieve.as_ref().filter(|_| search.tally.is_none()), Starts::default());
    loop {
        let mut open = match earlier.next() {
            Some(open) => open,
            None => {
                let start = sieve.map_or(progress.next, |sieve| starts.next(sieve, search, progress.next));
                if start >= search.tape.end() {
                    progress.next = start;
                    return Ok(Verdict::Done);
                }
                progress.next = start + 1;
                Open::at(start)
            }
        };
        let number = progress.match_number();
        let outcome = match &search.engines.table {
            Some(table) => table.attempt(search, open.start, credit, &mut scratch.backtrack, &mut scratch.labels)?,
            None => backtrack::attempt(search, open, number, credit, &mut scratch.backtrack)?,
        };
        if search.clause.incremental && outcome != Outcome::OutOfCredit {
            for reading in scratch.backtrack.growth(open.start) {
                progress.grow(search, &mut open, reading, output)?;
            }
        }
        match outcome {
            Outcome::Over { end, at } => {
                let found = end.map(|end| Reading { start: open.start, end, runs: &scratch.backtrack.runs });
                progress.next = progress.next.max(progress.conclude(search, open, found, at, output)?);
            }
            Outcome::Waiting => {
                progress.open.push(open);
                if !search.engines.independent {
                    return Ok(Verdict::Done);
                }
            }
            Outcome::OutOfCredit => {
                progress.open.push(open);
                progress.open.extend(earlier);
                return Ok(Verdict::OutOfCredit);
            }
        }
    }
}
