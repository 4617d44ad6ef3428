//! The properties of a clause that the engines ask about often, and so work out once.

use crate::pattern::aggregate::{Aggregate, Fold};
use crate::pattern::clause::{Accessor, Clause, Measure, RowsPerMatch, Skip};
use crate::pattern::mapping::{Field, Mapping, VariableSet};
use crate::pattern::program::{Instruction, Pc};
use crate::pattern::scalar::Scalar;
use crate::pattern::syntax::{Anchor, Variable};
use crate::pattern::tape::Tape;

/// About how many steps of an engine take as long as one call of an external function or aggregate.
const CALL_STEPS: u64 = 512;
/// A heavier step would leave a slice of the [`Meter`](super::meter::Meter) with no steps at all.
const MAX_STEP_WEIGHT: u32 = 12;

/// What follows from a clause alone. Its costs are estimates, in steps of the [`Meter`](super::meter::Meter).
#[derive(Debug)]
pub(in crate::pattern) struct Analysis {
    /// Whether an attempt's match is decided without waiting for earlier attempts.
    pub independent: bool,
    /// Whether a partition with no open attempt and no match still differs from a new one.
    pub remembers_partitions: bool,
    /// Whether the output depends on more than where a match starts and ends.
    pub reads_labels: bool,
    pub has_empty_matches: bool,
    /// By instruction: a bit for each of the first 64 accessors, which is set if a condition can read it from there on.
    pub live_accessors: Vec<u64>,
    /// The steps that each row earns for the DFA and the backtracker: about what the Pike VM would spend on it.
    pub fuel_per_row: i64,
    /// By variable: the cost of evaluating its condition once.
    pub test_cost: Vec<u64>,
    /// By variable: what the aggregates that its condition reads cost for each row of a mapping, or 0 if it reads none.
    pub fold_cost: Vec<u64>,
    /// The cost of adding one row to all the aggregates that conditions read.
    pub record_cost: u64,
    /// The cost of the measures of a match, and the further cost for each of its rows.
    match_cost: u64,
    match_row_cost: u64,
    /// How many plain steps the largest condition is worth, even as machine code.
    pub steps_per_test: u64,
}

impl Analysis {
    pub fn new(clause: &Clause) -> Self {
        let takes = clause.program.instructions.iter().filter(|step| matches!(step, Instruction::Take(_))).count();
        let fold_cost =
            |variable| clause.accessors_of(variable).iter().map(|&at| row_cost(&clause.accessors[at])).sum();
        let measured = clause.measures.iter().filter_map(|measure| match measure {
            Measure::Accessor { accessor, .. } => Some(accessor),
            _ => None,
        });
        let (has_all_rows, measures) = (clause.rows_per_match != RowsPerMatch::One, clause.measures.len() as u64);
        let largest_condition = clause.conditions.iter().map(|it| Scalar::nodes(&it.by_row).count()).max().unwrap_or(0);
        let skips_to_variable = matches!(clause.skip, Skip::ToVariable { .. });
        let shows_unmatched = clause.rows_per_match == RowsPerMatch::AllWithUnmatched;
        let has_start_anchor = clause.program.instructions.contains(&Instruction::Assert(Anchor::Start));
        Self {
            independent: clause.skip == Skip::ToNextRow && !clause.reads_match_number && !shows_unmatched,
            remembers_partitions: clause.reads_before_match || has_start_anchor,
            reads_labels: has_all_rows || skips_to_variable || measured.clone().any(reads_labels),
            has_empty_matches: clause.program.least_rows() == 0,
            live_accessors: live_accessors(clause),
            fuel_per_row: 48 + 4 * takes as i64,
            test_cost: clause.conditions.iter().map(|it| cost(it.by_row.iter().chain(&it.by_column))).collect(),
            fold_cost: (0..clause.conditions.len() as Variable).map(fold_cost).collect(),
            record_cost: clause.accessors.iter().map(|accessor| 1 + row_cost(accessor)).sum(),
            match_cost: 1 + measures,
            match_row_cost: measured.map(row_cost).sum::<u64>() + u64::from(has_all_rows) * measures,
            steps_per_test: 1 + (largest_condition + clause.accessors.len()) as u64 / 32,
        }
    }

    /// The cost of reporting a match.
    #[inline]
    pub fn cost_of(&self, mapping: Mapping<'_>) -> u64 {
        self.match_cost * (1 + mapping.runs.len() as u64) + self.match_row_cost * (mapping.end - mapping.start)
    }

    /// The base 2 logarithm of how much slower than usual a step on this tape is, for large conditions or long texts.
    #[inline]
    pub fn step_weight(&self, tape: &Tape) -> u32 {
        (self.steps_per_test + tape.text_bytes_per_row() / 256).ilog2().min(MAX_STEP_WEIGHT)
    }
}

fn reads_labels(accessor: &Accessor) -> bool {
    match accessor {
        Accessor::Row(navigation) => navigation.rows != VariableSet::All || navigation.field == Field::Classifier,
        Accessor::Aggregate(aggregate) => aggregate.rows != VariableSet::All || !aggregate.counts_rows(),
    }
}

/// A liveness analysis, which goes backwards over the program until nothing changes.
fn live_accessors(clause: &Clause) -> Vec<u64> {
    let program = &clause.program;
    let bits = |variable| clause.accessors_of(variable).into_iter().filter(|&at| at < 64).map(|at| 1 << at).sum();
    let read: Vec<u64> = (0..clause.conditions.len() as Variable).map(bits).collect();
    let mut live = vec![0; program.instructions.len()];
    let mut changed = !clause.accessors.is_empty();
    while std::mem::take(&mut changed) {
        for pc in (0..live.len() as Pc).rev() {
            let own = if let Instruction::Take(label) = program.at(pc) { read[usize::from(label.variable)] } else { 0 };
            let needed = program.successors(pc).fold(own, |bits, next| bits | live[next as usize]);
            changed |= std::mem::replace(&mut live[pc as usize], needed) != needed;
        }
    }
    live
}

fn cost<'a>(scalars: impl Iterator<Item = &'a Scalar>) -> u64 {
    let is_call = |node: &Scalar| matches!(node, Scalar::Call(..) | Scalar::Fallback { .. });
    Scalar::nodes(scalars).map(|node| if is_call(node) { CALL_STEPS } else { 1 }).sum()
}

/// What an accessor costs for each row of the mapping that it reads.
fn row_cost(accessor: &Accessor) -> u64 {
    match accessor {
        Accessor::Aggregate(aggregate @ Aggregate { fold, arguments, filter, .. }) if !aggregate.counts_rows() => {
            let is_external = matches!(fold, Fold::Other(_) | Fold::Distinct { .. } | Fold::Stepwise(_));
            cost(arguments.iter().chain(filter)) + if is_external { CALL_STEPS } else { 1 }
        }
        _ => 0,
    }
}
