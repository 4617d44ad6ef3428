//! What a thread of the Pike VM remembers of its rows: only what conditions will read.
//!
//! Registers hold values, not row numbers, so mappings that differ in their rows but agree on those
//! values are one thread.

use std::sync::Arc;

use crate::pattern::aggregate::{Partial, listed};
use crate::pattern::clause::{Accessor, Clause};
use crate::pattern::engine::search::Search;
use crate::pattern::mapping::{Edge, Field, Navigation};
use crate::pattern::program::{Instruction, Pc};
use crate::pattern::syntax::Variable;
use crate::pattern::tape::Row;
use crate::pattern::value::Value;

/// The registers of a thread: one for each accessor of the clause. Threads whose registers are equal share them.
pub(super) type Registers = Arc<[Partial]>;

/// Liveness analysis of the registers: which of them a later condition can still read, at each instruction.
#[derive(Debug)]
pub(in crate::pattern) struct Liveness {
    /// By instruction, a bit for each of the first 64 registers. The others always count as live.
    live: Vec<u64>,
}

impl Liveness {
    pub fn new(clause: &Clause) -> Self {
        let program = &clause.program;
        let bits = |variable| clause.accessors_of(variable).into_iter().filter(|&at| at < 64).map(|at| 1 << at).sum();
        let read: Vec<u64> = (0..clause.conditions.len() as Variable).map(bits).collect();
        let mut live = vec![0; program.instructions.len()];
        let mut changed = !clause.accessors.is_empty();
        while std::mem::take(&mut changed) {
            for pc in (0..live.len() as Pc).rev() {
                let own = match program.at(pc) {
                    Instruction::Take(label) => read[usize::from(label.variable)],
                    _ => 0,
                };
                let needed = program.successors(pc).fold(own, |bits, next| bits | live[next as usize]);
                changed |= std::mem::replace(&mut live[pc as usize], needed) != needed;
            }
        }
        Self { live }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.live[..])
    }

    /// Blanks the registers that nothing reads from `pc` on, so that they keep no threads apart.
    pub(super) fn clear_dead(&self, pc: Pc, registers: &mut [Partial]) {
        for (index, register) in registers.iter_mut().enumerate().take(64) {
            if self.live[pc as usize] & 1 << index == 0 {
                *register = Partial::default();
            }
        }
    }
}

/// Adds `row`, labelled `variable`, to every register that it concerns.
pub(super) fn record(search: &Search<'_>, registers: &mut [Partial], row: Row, variable: Variable, match_number: i64) {
    let clause = search.clause;
    search.meter.spend(search.analysis.record_cost);
    for (accessor, register) in clause.accessors.iter().zip(registers) {
        match accessor {
            Accessor::Aggregate(aggregate) if aggregate.rows.contains(variable) => {
                aggregate.add(register, &clause.scope(search.tape, row, variable, match_number));
            }
            Accessor::Row(navigation) if reads_earlier_label(navigation) => {
                capture_earlier_label(navigation, register, variable, &clause.names);
            }
            Accessor::Row(navigation) if needs_all_labels(navigation) => {
                append(&mut register[0], Value::Int(variable.into()))
            }
            Accessor::Row(navigation) if navigation.rows.contains(variable) => {
                let value = || match (navigation.field, search.tape.neighbour(row, navigation.offset)) {
                    (_, None) => Value::Null,
                    (Field::Column(column), Some(row)) => search.tape.value(row, clause.layout.cell(column)),
                    (Field::Classifier, _) => clause.names[usize::from(variable)].clone(),
                };
                capture(navigation, register, value);
            }
            _ => {}
        }
    }
}

/// Updates the register of a navigation. For `FIRST` it holds the value, and how many rows were seen until that came.
/// For `LAST` it holds the value, and the values after it.
fn capture(navigation: &Navigation, [captured, rest]: &mut Partial, value: impl FnOnce() -> Value) {
    match (navigation.from, navigation.skip) {
        (Edge::First, skip) => {
            let seen = if let Value::Int(seen) = rest { *seen as u64 } else { 0 };
            if seen <= skip {
                *rest = Value::Int(seen as i64 + 1);
            }
            if seen == skip {
                *captured = value();
            }
        }
        (Edge::Last, 0) => *captured = value(),
        (Edge::Last, skip) => {
            append(rest, value());
            if let Value::List(later) = rest
                && later.len() as u64 > skip
            {
                *captured = Arc::make_mut(later).remove(0);
            }
        }
    }
}

fn append(list: &mut Value, value: Value) {
    match list {
        Value::List(values) => Arc::make_mut(values).push(value),
        _ => *list = Value::List(Arc::new(vec![value])),
    }
}

fn reads_earlier_label(navigation: &Navigation) -> bool {
    navigation.field == Field::Classifier && navigation.offset < 0
}

/// Keeps as many of the last labels as `PREV` goes back, beside what [`capture`] keeps.
fn capture_earlier_label(navigation: &Navigation, [recent, kept]: &mut Partial, variable: Variable, names: &[Value]) {
    append(recent, names[usize::from(variable)].clone());
    let earlier = match recent {
        Value::List(labels) if labels.len() as u64 > navigation.offset.unsigned_abs() => {
            Arc::make_mut(labels).remove(0)
        }
        _ => Value::Null,
    };
    if navigation.rows.contains(variable) {
        let mut captured = Partial::try_from(listed(kept).to_vec()).unwrap_or_default();
        capture(navigation, &mut captured, || earlier);
        *kept = Value::List(Arc::new(captured.into()));
    }
}

/// Whether this is a `NEXT` of a label, which can arrive at any row of the match, so that all labels must be kept.
fn needs_all_labels(navigation: &Navigation) -> bool {
    navigation.field == Field::Classifier && navigation.offset > 0
}

/// The value of the accessor that has this index.
pub(super) fn read(clause: &Clause, registers: &[Partial], index: usize) -> Value {
    match &clause.accessors[index] {
        Accessor::Aggregate(aggregate) => aggregate.result(&registers[index]),
        Accessor::Row(navigation) if needs_all_labels(navigation) => {
            let labels = listed(&registers[index][0]);
            let variable_at =
                |at: usize| if let Some(Value::Int(label)) = labels.get(at) { Some(*label as Variable) } else { None };
            let mut members =
                (0..labels.len()).filter(|&at| variable_at(at).is_some_and(|at| navigation.rows.contains(at)));
            let skip = navigation.skip as usize;
            let from = if navigation.from == Edge::First { members.nth(skip) } else { members.nth_back(skip) };
            let target = from.and_then(|at| variable_at(at.checked_add_signed(navigation.offset as isize)?));
            target.map_or(Value::Null, |variable| clause.names[usize::from(variable)].clone())
        }
        Accessor::Row(navigation) if reads_earlier_label(navigation) => {
            listed(&registers[index][1]).first().cloned().unwrap_or_default()
        }
        Accessor::Row(_) => registers[index][0].clone(),
    }
}
