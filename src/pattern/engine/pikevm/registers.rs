//! What a thread of the Pike VM remembers of its rows: only what conditions will read.
//!
//! Registers hold values, not row numbers, so mappings that differ in their rows but agree on those
//! values are one thread.

use std::sync::Arc;

use crate::pattern::aggregate::{Partial, listed};
use crate::pattern::clause::{Accessor, Clause};
use crate::pattern::engine::search::Search;
use crate::pattern::mapping::{Edge, Field, Navigation};
use crate::pattern::program::Pc;
use crate::pattern::syntax::Variable;
use crate::pattern::tape::Row;
use crate::pattern::value::Value;

/// The registers of a thread: one for each accessor of the clause. Threads whose registers are equal share them.
pub(super) type Registers = Arc<[Partial]>;

/// Blanks the registers that no condition reads from `pc` on, so that they keep no threads apart. Those after the
/// first 64 always count as live.
pub(super) fn clear_dead(search: &Search<'_>, registers: &mut [Partial], pc: Pc) {
    for (index, register) in registers.iter_mut().enumerate().take(64) {
        if search.analysis.live_accessors[pc as usize] & 1 << index == 0 {
            *register = Partial::default();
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
            Accessor::Row(to) if reads_earlier_label(to) => capture_earlier_label(to, register, variable, clause),
            Accessor::Row(to) if needs_all_labels(to) => append(&mut register[0], Value::Int(variable.into())),
            Accessor::Row(to) if to.rows.contains(variable) => {
                let value = || match (to.field, search.tape.neighbour(row, to.offset)) {
                    (_, None) => Value::Null,
                    (Field::Column(column), Some(row)) => search.tape.value(row, clause.layout.cell(column)),
                    (Field::Classifier, _) => clause.names[usize::from(variable)].clone(),
                };
                capture(to, register, value);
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
        (Edge::Last, skip) => *captured = delay(rest, value(), skip),
    }
}

fn append(list: &mut Value, value: Value) {
    match list {
        Value::List(values) => Arc::make_mut(values).push(value),
        _ => *list = Value::List(Arc::new(vec![value])),
    }
}

/// Appends `value` to a queue that keeps `length` values. Returns the one that leaves it, or NULL while it fills.
fn delay(queue: &mut Value, value: Value, length: u64) -> Value {
    append(queue, value);
    match queue {
        Value::List(values) if values.len() as u64 > length => Arc::make_mut(values).remove(0),
        _ => Value::Null,
    }
}

fn reads_earlier_label(navigation: &Navigation) -> bool {
    navigation.field == Field::Classifier && navigation.offset < 0
}

/// Keeps as many of the last labels as `PREV` goes back, beside what [`capture`] keeps.
fn capture_earlier_label(navigation: &Navigation, [recent, kept]: &mut Partial, variable: Variable, clause: &Clause) {
    let earlier = delay(recent, clause.names[usize::from(variable)].clone(), navigation.offset.unsigned_abs());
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
    let register @ [first, second] = &registers[index];
    match &clause.accessors[index] {
        Accessor::Aggregate(aggregate) => aggregate.result(register),
        Accessor::Row(to) if needs_all_labels(to) => {
            let labels = listed(first);
            let variable_at = |at: usize| Some(labels.get(at)?.digits()? as Variable);
            let mut members = (0..labels.len()).filter(|&at| variable_at(at).is_some_and(|it| to.rows.contains(it)));
            let skip = to.skip as usize;
            let from = if to.from == Edge::First { members.nth(skip) } else { members.nth_back(skip) };
            let target = from.and_then(|at| variable_at(at.checked_add_signed(to.offset as isize)?));
            target.map_or(Value::Null, |variable| clause.names[usize::from(variable)].clone())
        }
        Accessor::Row(to) if reads_earlier_label(to) => listed(second).first().cloned().unwrap_or_default(),
        Accessor::Row(_) => first.clone(),
    }
}
