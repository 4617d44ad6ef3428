//! Aggregates over the rows of a match. They fold in row order, so floats come out the same every time.

use std::cmp::Ordering;
use std::fmt::Debug;
use std::sync::Arc;

use super::mapping::{Mapping, VariableSet};
use super::scalar::{Arithmetic, Scalar, Scope};
use super::tape::Tape;
use super::value::{Kind, Value};
use crate::error::Result;
use crate::types::float::{self, with_one_nan};

/// Any aggregate function that [`Fold`] has no case for.
pub(crate) trait ExternalAggregate: Debug + Send + Sync {
    fn start(&self) -> Result<ExternalAccumulator<'_>>;
    /// The state after one more row. That of no rows is empty.
    fn step(&self, state: &[Value], arguments: &[Value]) -> Result<Vec<Value>>;
    fn result(&self, state: &[Value]) -> Result<Value>;
}

/// One evaluation of an [`ExternalAggregate`]. Each call adds rows, given as their arguments one after another, and
/// returns the result so far.
pub(crate) type ExternalAccumulator<'a> = Box<dyn FnMut(&[Value]) -> Result<Value> + 'a>;

/// How an aggregate combines its rows.
#[derive(Debug)]
pub(crate) enum Fold {
    /// Of the rows whose argument is not NULL.
    Count,
    /// Of doubles, integers or the digits of decimals.
    Sum,
    /// Of doubles. An exact average is bound as a sum and a count.
    Average,
    /// Also `bool_and`.
    Min,
    /// Also `bool_or`.
    Max,
    /// An external aggregate. The arguments of all its rows are gathered, and passed to it at the end.
    Other(Arc<dyn ExternalAggregate>),
    /// An external `DISTINCT` aggregate in a condition. Each argument is gathered once, and in order of value if the
    /// order of rows does not matter, so that more threads of the Pike VM are equal.
    Distinct { function: Arc<dyn ExternalAggregate>, sorts: bool },
    /// Any other external aggregate in a condition. Only the function's own state is kept, for the same reason.
    Stepwise(Arc<dyn ExternalAggregate>),
}

/// An aggregate call over some of the rows of a mapping.
#[derive(Debug)]
pub(crate) struct Aggregate {
    pub rows: VariableSet,
    pub fold: Fold,
    /// None for `count(*)`.
    pub arguments: Vec<Scalar>,
    pub filter: Option<Scalar>,
}

/// An aggregate in progress: what it has gathered, and of how many rows where that matters.
pub(super) type Partial = [Value; 2];

impl Aggregate {
    /// Whether the result is the number of its rows, whatever they hold.
    pub(super) fn counts_rows(&self) -> bool {
        matches!(self.fold, Fold::Count) && self.arguments.is_empty() && self.filter.is_none()
    }

    /// Adds the current row.
    #[inline]
    pub(super) fn add(&self, [gathered, count]: &mut Partial, scope: &Scope<'_>) {
        if matches!(gathered, Value::Error(_)) {
            return;
        }
        match self.filter.as_ref().map(|filter| filter.evaluate(scope)) {
            None | Some(Value::Int(1)) => {}
            Some(error @ Value::Error(_)) => return *gathered = error,
            Some(_) => return,
        }
        if let Fold::Other(_) | Fold::Distinct { .. } | Fold::Stepwise(_) = self.fold {
            return self.gather(gathered, scope);
        }
        let value = self.arguments.first().map_or(Value::Int(0), |argument| argument.evaluate(scope));
        match (&self.fold, value) {
            (_, Value::Null) => {}
            (_, error @ Value::Error(_)) => *gathered = error,
            (Fold::Count, _) => add(count, Value::Int(1)),
            (Fold::Average, value) => {
                add(gathered, value);
                add(count, Value::Int(1));
            }
            (Fold::Sum, value) => add(gathered, value),
            (Fold::Min, value) if gathered.compare(&value).is_none_or(|order| order.is_gt()) => *gathered = value,
            (Fold::Max, value) if gathered.compare(&value).is_none_or(|order| order.is_lt()) => *gathered = value,
            _ => {}
        }
    }

    /// A fast path for the most common aggregates of a column of numbers. On overflow it returns `None`, and leaves the
    /// sum to [`Self::add`].
    #[inline]
    pub(super) fn of_plain_column(&self, tape: &Tape, mapping: Mapping<'_>) -> Option<Value> {
        let (&[Scalar::Cell { cell, offset: 0 }], None) = (&self.arguments[..], &self.filter) else { return None };
        let rows = mapping.spans_of(&self.rows).flat_map(|span| tape.few_rows(span));
        let words = rows.filter(|row| !cell.is_null(row)).map(|row| row[cell.word]);
        match (&self.fold, cell.kind) {
            (Fold::Count, _) => Some(Value::Int(words.count() as i64)),
            (Fold::Min, Kind::Int) => Some(words.map(|word| word as i64).min().map_or(Value::Null, Value::Int)),
            (Fold::Max, Kind::Int) => Some(words.map(|word| word as i64).max().map_or(Value::Null, Value::Int)),
            (Fold::Sum, Kind::Float) => {
                let sum = words.map(|word| Some(f64::from_bits(word))).reduce(|a, b| float::add(a?, b?).ok());
                sum.map_or(Some(Value::Null), |sum| sum.map(Value::Float))
            }
            (Fold::Sum, Kind::Int) => {
                let sum = words.map(|word| Some(word as i64)).reduce(|a, b| a?.checked_add(b?));
                sum.map_or(Some(Value::Null), |sum| sum.map(Value::Int))
            }
            _ => None,
        }
    }

    fn gather(&self, gathered: &mut Value, scope: &Scope<'_>) {
        let arguments: Vec<_> = self.arguments.iter().map(|argument| argument.evaluate(scope)).collect();
        let mut list = if let Value::List(list) = std::mem::take(gathered) { list } else { Arc::default() };
        match &self.fold {
            Fold::Stepwise(function) => {
                let state = function.step(&list, &arguments);
                return *gathered = state.map_or_else(Value::Error, |state| Value::List(state.into()));
            }
            Fold::Distinct { .. } if list.chunks(arguments.len()).any(|known| known == arguments) => {}
            Fold::Distinct { sorts: true, .. } => {
                let place = list.partition_point(|known| known.compare(&arguments[0]) == Some(Ordering::Less));
                Arc::make_mut(&mut list).splice(place..place, arguments);
            }
            _ => Arc::make_mut(&mut list).extend(arguments),
        }
        *gathered = Value::List(list);
    }

    #[inline]
    pub(super) fn result(&self, [gathered, count]: &Partial) -> Value {
        match (&self.fold, gathered, count) {
            (_, Value::Error(_), _) => gathered.clone(),
            (Fold::Count, _, Value::Null) => Value::Int(0),
            (Fold::Count, ..) => count.clone(),
            (Fold::Average, Value::Float(sum), Value::Int(count)) => Value::Float(with_one_nan(sum / *count as f64)),
            (Fold::Stepwise(function), ..) => function.result(listed(gathered)).unwrap_or_else(Value::Error),
            (Fold::Other(function) | Fold::Distinct { function, .. }, ..) => {
                function.start().and_then(|mut add_rows| add_rows(listed(gathered))).unwrap_or_else(Value::Error)
            }
            _ => gathered.clone(),
        }
    }
}

/// The values of a [`Value::List`], and none for anything else.
pub(super) fn listed(value: &Value) -> &[Value] {
    match value {
        Value::List(list) => list,
        _ => &[],
    }
}

#[inline]
fn add(total: &mut Value, value: Value) {
    *total = match (&*total, value) {
        (Value::Null, first) => first,
        (&Value::Int(a), Value::Int(b)) if let Some(sum) = a.checked_add(b) => Value::Int(sum),
        (Value::Float(_), value) => Arithmetic::Add.apply(total.clone(), value),
        (_, value) => Arithmetic::Add.apply_exactly(total.clone(), value),
    };
}
