//! The engines that search a tape.
//!
//! The general engine accepts every clause and reads each row once. The table and the backtracker
//! are several times faster, but try one attempt at a time, so they can go quadratic or worse. They
//! therefore run on credit: when a partition has used up its steps, the general engine takes over
//! from the same [`Progress`], and hands back once the hard stretch is behind it.

mod backtrack;
mod general;
mod native;
mod progress;
mod quick;
mod search;
mod sieve;
mod table;

use std::fmt;

pub(super) use general::General;
pub(super) use progress::Progress;
pub(super) use quick::{Verdict, run as run_quick};
pub(super) use search::Search;
pub(crate) use search::{Frontier, Tally};

use super::aggregate::{Aggregate, Fold};
use super::clause::{Clause, Recall};
use super::program::Instruction;
use super::syntax::Variable;
use general::Registers;
use native::Native;
use sieve::Sieve;
use table::Table;

/// From slowest to fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) enum Engine {
    General,
    Backtrack,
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

/// A clause, with all that its engines work out ahead of the first row.
#[derive(Debug)]
pub(crate) struct Engines {
    pub clause: Clause,
    /// The fastest engine that is allowed and accepts the clause.
    pub chosen: Engine,
    table: Option<Table>,
    sieve: Option<Sieve>,
    native: Native,
    registers: Registers,
    /// By variable: whether testing it reads every row of the match so far.
    reads_whole_match: Vec<bool>,
    reads_labels: bool,
    pub(super) independent: bool,
    pub(super) remembers_partitions: bool,
    pub(super) numbers_matches: bool,
    /// The steps that each row earns for the quick engines: about what the general one would spend.
    pub(super) credit_per_row: i64,
}

impl Engines {
    pub fn new(clause: Clause, fastest: Engine) -> Self {
        // A step of such an aggregate is too slow to do again for each test, as the backtracker would.
        let is_stepwise =
            |recall: &Recall| matches!(recall, Recall::Aggregate(Aggregate { fold: Fold::Stepwise(_), .. }));
        let backtracks =
            fastest >= Engine::Backtrack && !clause.program.has_empty_loop && !clause.recalls.iter().any(is_stepwise);
        let table = (backtracks && fastest == Engine::Table).then(|| Table::build(&clause)).flatten();
        let chosen = match (&table, backtracks) {
            (Some(_), _) => Engine::Table,
            (None, true) => Engine::Backtrack,
            (None, false) => Engine::General,
        };
        let folds = |recall: usize| matches!(&clause.recalls[recall], Recall::Aggregate(all) if !all.counts_rows());
        let variables = 0..clause.conditions.len() as Variable;
        let takes = clause.program.instructions.iter().filter(|step| matches!(step, Instruction::Take(_))).count();
        Self {
            chosen,
            table,
            sieve: Sieve::build(&clause),
            // One who asks for the backtracker by name gets its machine code from the first row.
            native: Native::new(&clause, fastest == Engine::Backtrack),
            registers: Registers::plan(&clause),
            reads_whole_match: variables.map(|variable| clause.recalls_of(variable).into_iter().any(folds)).collect(),
            reads_labels: clause.reads_labels(),
            independent: clause.has_independent_attempts(),
            remembers_partitions: clause.remembers_partitions(),
            numbers_matches: clause.numbers_matches(),
            credit_per_row: 48 + 4 * takes as i64,
            clause,
        }
    }

    #[inline]
    pub(super) fn note_rows(&self, rows: u64) {
        self.native.note_rows(rows as usize);
    }
}

/// Buffers that the partitions of one thread use in turn.
#[derive(Default)]
pub(crate) struct Scratch {
    backtrack: backtrack::Scratch,
    labels: table::LabelCache,
    general: general::Scratch,
}
