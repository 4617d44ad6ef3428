//! Turns matches into output rows: the values that `MEASURES` read, by column.

use arrow::array::ArrayRef;

use super::aggregate::{Aggregate, Fold, Partial, listed};
use super::clause::{Accessor, Clause, Measure, RowsPerMatch};
use super::column::{Codec, ColumnBuilder};
use super::limits::Limits;
use super::mapping::{Edge, Field, Mapping, Navigation};
use super::tape::{Row, Tape};
use super::value::Value;
use crate::error::{Code, Error, Result};
use crate::types::time::{END, MAX_TIME, Time};

/// Where an output row came from, and when it was decided. Later operators order and pair matches by it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    /// The ordinal of the match's first row.
    pub ordinal: u64,
    /// The times of its first and last rows. An empty match has [`END`] for both.
    pub start: Time,
    pub end: Time,
    pub decided: Time,
    /// False for the rows of `WITH UNMATCHED ROWS`.
    pub matched: bool,
}

/// A match that is ready to be reported.
#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    pub clause: &'a Clause,
    pub tape: &'a Tape,
    pub mapping: Mapping<'a>,
    pub number: i64,
    pub decided: Time,
}

/// Collects the matches of any number of partitions: a column for each [`Measure`], and a [`Stamp`] for each row.
///
/// It fails, while it grows, once it is larger than the memory limit.
pub(crate) struct Output {
    columns: Vec<ColumnBuilder>,
    stamps: Vec<Stamp>,
    bytes: usize,
    limits: Limits,
}

impl Output {
    /// `codecs` are those of the clause's measures.
    pub fn new(codecs: &[Codec], limits: &Limits) -> Self {
        let mut columns = Vec::from_iter(codecs.iter().map(Codec::builder));
        columns.iter_mut().for_each(|column| column.failures = limits.condition_errors.as_ref().map(|_| Vec::new()));
        Self { columns, stamps: Vec::new(), bytes: 0, limits: limits.clone() }
    }

    /// The rows in which an aggregate has failed, each with its error.
    pub fn take_failures(&mut self) -> Vec<(usize, Error)> {
        self.columns.iter_mut().filter_map(|column| column.failures.take()).flatten().collect()
    }

    pub fn rows(&self) -> usize {
        self.stamps.len()
    }

    /// The size of the rows so far.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn finish(self) -> Result<(Vec<ArrayRef>, Vec<Stamp>)> {
        Ok((self.columns.into_iter().map(ColumnBuilder::finish).collect::<Result<_>>()?, self.stamps))
    }

    pub(super) fn add_match(&mut self, found: &Match<'_>) -> Result<()> {
        let Match { clause, tape, mapping: Mapping { start, end, .. }, decided, .. } = *found;
        let (first, last) = if start < end { (tape.time(start), tape.time(end - 1)) } else { (END, END) };
        let stamp = Stamp { ordinal: tape.ordinal(start), start: first, end: last, decided, matched: true };
        match clause.rows_per_match {
            RowsPerMatch::AllOmitEmpty if start == end => return Ok(()),
            mode if mode == RowsPerMatch::One || start == end => {
                for (measure, column) in clause.measures.iter().zip(&mut self.columns) {
                    found.push_final(measure, start, column)?;
                }
                self.stamps.push(stamp);
            }
            _ => self.add_all_rows(found, stamp)?,
        }
        self.count_bytes()
    }

    pub(super) fn add_unmatched(&mut self, clause: &Clause, tape: &Tape, row: Row, decided: Time) -> Result<()> {
        for (measure, column) in clause.measures.iter().zip(&mut self.columns) {
            match measure {
                Measure::Column(index) => column.push_cell(tape, Some(row), clause.layout.cell(*index)),
                _ => column.push_null(),
            }
        }
        self.stamps.push(Stamp { ordinal: tape.ordinal(row), start: END, end: END, decided, matched: false });
        self.count_bytes()
    }

    fn add_all_rows(&mut self, found: &Match<'_>, stamp: Stamp) -> Result<()> {
        let spans = || found.mapping.spans().filter(|(label, _)| !label.excluded).map(|(_, span)| span);
        let rows: usize = spans().map(Iterator::count).sum();
        let mut total = self.bytes + rows * size_of::<Stamp>();
        for (measure, column) in found.clause.measures.iter().zip(&mut self.columns) {
            // One match can be larger than the limit, so the size is checked after each value.
            let others = total - column.bytes();
            let check = |column: &ColumnBuilder| check_size(&self.limits, others + column.bytes());
            let mut push = |value: &Value| column.push(value).and_then(|()| check(column));
            let mut shown = spans().flatten();
            match measure {
                Measure::Accessor { accessor, running: true } => match accessor {
                    Accessor::Row(navigation) => found.running_rows(navigation, push)?,
                    Accessor::Aggregate(aggregate) => found.running_aggregate(aggregate, push)?,
                },
                Measure::Accessor { accessor, running: false } => {
                    let value = found.clause.access(accessor, found.tape, found.mapping, found.number);
                    shown.try_for_each(|_| push(&value))?;
                }
                _ => shown.try_for_each(|row| found.push_final(measure, row, column).and_then(|()| check(column)))?,
            }
            total = others + column.bytes();
        }
        self.stamps.extend(std::iter::repeat_n(stamp, rows));
        Ok(())
    }

    #[inline]
    fn count_bytes(&mut self) -> Result<()> {
        self.bytes = self.columns.iter().map(ColumnBuilder::bytes).sum::<usize>() + size_of_val(&self.stamps[..]);
        check_size(&self.limits, self.bytes)
    }
}

#[inline]
fn check_size(limits: &Limits, bytes: usize) -> Result<()> {
    if bytes > limits.memory {
        return Err(Code::OutOfMemory
            .error("the matches that are decided at one moment need more memory than --memory-limit allows")
            .with_hint("Bound the pattern with WITHIN INTERVAL '…', use ONE ROW PER MATCH, or raise the limit."));
    }
    limits.interrupt.check()
}

impl Match<'_> {
    /// Appends a measure as it is at the end of the match, for the output row `row`.
    #[inline]
    fn push_final(&self, measure: &Measure, row: Row, column: &mut ColumnBuilder) -> Result<()> {
        let Self { clause, tape, mapping, number, decided } = *self;
        match measure {
            Measure::Column(index) => column.push_cell(tape, Some(row), clause.layout.cell(*index)),
            Measure::Accessor { accessor: Accessor::Row(to), .. } if let Field::Column(index) = to.field => {
                column.push_cell(tape, mapping.navigate(tape, to), clause.layout.cell(index));
            }
            Measure::Accessor { accessor, .. } => column.push(&clause.access(accessor, tape, mapping, number))?,
            Measure::MatchNumber => column.push(&Value::Int(number))?,
            Measure::DecidedAt { .. } if decided == END => column.push_null(),
            Measure::DecidedAt { .. } if decided == MAX_TIME => {
                let error = Code::OutOfRange.error("MATCH_DECIDED_AT() would be after the year 2261");
                return Err(error.with_hint("Shorten the WITHIN."));
            }
            Measure::DecidedAt { tick } => column.push(&Value::Int(decided.div_euclid(*tick)))?,
        }
        Ok(())
    }

    /// Gives `push` the value of a navigation at each row that is shown.
    fn running_rows(&self, navigation: &Navigation, mut push: impl FnMut(&Value) -> Result<()>) -> Result<()> {
        let (mut seen, skip) = (Vec::new(), navigation.skip as usize);
        for (label, row) in self.mapping.spans().flat_map(|(label, span)| span.map(move |row| (label, row))) {
            if navigation.rows.contains(label.variable) {
                seen.push(row);
            }
            if !label.excluded {
                let from = if navigation.from == Edge::First { seen.get(skip) } else { seen.iter().nth_back(skip) };
                let target = from.and_then(|&row| self.tape.neighbour(row, navigation.offset));
                push(&self.clause.read(self.tape, self.mapping, target, navigation.field))?;
            }
        }
        Ok(())
    }

    /// Gives `push` the value of an aggregate at each row that is shown.
    fn running_aggregate(&self, aggregate: &Aggregate, mut push: impl FnMut(&Value) -> Result<()>) -> Result<()> {
        let mut partial = Partial::default();
        // The accumulator is kept from row to row, since folding each prefix afresh is quadratic.
        let mut accumulator = if let Fold::Other(function) = &aggregate.fold { Some(function.start()?) } else { None };
        for (label, row) in self.mapping.spans().flat_map(|(label, span)| span.map(move |row| (label, row))) {
            if aggregate.rows.contains(label.variable) {
                aggregate.add(&mut partial, &self.clause.scope(self.tape, row, label.variable, self.number));
            }
            match accumulator.as_mut().filter(|_| !matches!(partial[0], Value::Error(_))) {
                _ if label.excluded => {}
                Some(add_rows) => push(&add_rows(listed(&std::mem::take(&mut partial[0])))?)?,
                None => push(&aggregate.result(&partial))?,
            }
        }
        Ok(())
    }
}
