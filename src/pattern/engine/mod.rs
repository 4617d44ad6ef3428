//! The engines that search a tape. All give the same answers.
//!
//! | Engine | `reprise.engine` | Accepts | Tries |
//! |---|---|---|---|
//! | [`dfa`] | `table` | Conditions that are all evaluated by column | One attempt at a time |
//! | [`backtrack`], compiled by [`jit`] | `backtrack` | Patterns with no loop that can match nothing | One at a time |
//! | [`pikevm`] | `general` | Every clause | Many attempts at once |
//!
//! The first two are several times faster, but read rows again for each attempt, and so can take quadratic time or
//! worse. They therefore run on *fuel*, which each new row earns. When a partition has used up its fuel, the Pike VM
//! takes over from the same [`Progress`], and hands back once the hard stretch is behind it.
//!
//! Fuel chooses the engine. The [`Meter`] is a separate matter: it tells whichever engine runs when to suspend.

mod analysis;
mod backtrack;
mod dfa;
mod jit;
mod meter;
mod pikevm;
mod prefilter;
mod progress;
mod search;
mod sequential;

use std::fmt;

pub(super) use meter::Meter;
pub(crate) use meter::Searched;
pub(super) use pikevm::PikeVm;
pub(super) use progress::Reporter;
pub(crate) use progress::{Open, Progress};
pub(super) use search::Search;
pub(crate) use search::{AcceptedRows, Frontier};
pub(super) use sequential::Sequential;

use super::aggregate::{Aggregate, Fold};
use super::clause::{Accessor, Clause};
use crate::kernels::budget::Budget;
use analysis::Analysis;
use dfa::Dfa;
use jit::Jit;
use prefilter::Prefilter;

/// A choice of engine, from slowest to fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) enum Engine {
    /// The Pike VM.
    General,
    Backtrack,
    /// The DFA.
    #[default]
    Table,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::General => "general",
            Self::Backtrack => "backtrack",
            Self::Table => "table",
        })
    }
}

/// A clause, with all that its engines work out ahead of the first row. All partitions and threads of a query share it.
#[derive(Debug)]
pub(crate) struct Engines {
    pub clause: Clause,
    /// The fastest engine that is allowed and accepts the clause.
    pub chosen: Engine,
    pub(super) analysis: Analysis,
    pub(super) sequential: sequential::Compiled,
}

impl Engines {
    pub fn new(clause: Clause, fastest: Engine) -> Self {
        // A step of such an aggregate is too slow to do again for each test, as the backtracker would.
        let is_stepwise =
            |accessor: &Accessor| matches!(accessor, Accessor::Aggregate(Aggregate { fold: Fold::Stepwise(_), .. }));
        let backtracks =
            fastest >= Engine::Backtrack && !clause.program.has_empty_loop && !clause.accessors.iter().any(is_stepwise);
        let dfa = (backtracks && fastest == Engine::Table).then(|| Dfa::build(&clause)).flatten();
        let chosen = match (&dfa, backtracks) {
            (Some(_), _) => Engine::Table,
            (None, true) => Engine::Backtrack,
            (None, false) => Engine::General,
        };
        // One who asks for the backtracker by name gets its machine code from the first row.
        let jit = Jit::new(&clause, fastest == Engine::Backtrack);
        let sequential = sequential::Compiled { dfa, jit, prefilter: Prefilter::build(&clause) };
        Self { chosen, analysis: Analysis::new(&clause), sequential, clause }
    }

    /// The memory of the program, and of the tables and the machine code that have been made from it so far.
    pub fn bytes(&self) -> usize {
        let sequential::Compiled { dfa, prefilter, jit } = &self.sequential;
        let tables = dfa.as_ref().map_or(0, Dfa::bytes) + prefilter.as_ref().map_or(0, Prefilter::bytes);
        self.clause.program.bytes() + size_of_val(&self.analysis.live_accessors[..]) + tables + jit.bytes()
    }
}

/// Buffers that the partitions of one clause use in turn, on one thread.
///
/// It keeps nothing that a suspended search needs, so a search can go on with any other. Between calls it holds at
/// most a few megabytes.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Present if the rows that each variable accepts are to be counted.
    pub accepted: Option<AcceptedRows>,
    pub(super) dfa: dfa::Scratch,
    pub(super) pikevm: pikevm::Scratch,
    /// The steps taken since the clock was last read.
    pub(super) steps: u64,
}

impl Scratch {
    /// For the caller to ask between partitions. It reads the clock only if enough work has been done since last time.
    pub fn is_out_of_time(&mut self, budget: Budget) -> bool {
        let is_due = self.steps >= meter::STEPS_PER_CHECK;
        self.steps = if is_due { 0 } else { self.steps };
        is_due && budget.is_out_of_time()
    }
}
