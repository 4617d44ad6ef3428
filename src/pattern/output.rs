//! Turns matches into output rows: the values that `MEASURES` read, by column.

use arrow::array::ArrayRef;

use super::aggregate::{Aggregate, Fold, Folding, Partial, listed};
use super::clause::{Clause, Recall, RowsPerMatch};
use super::column::{Codec, ColumnBuilder};
use super::limits::Limits;
use super::reading::{Edge, Field, Navigation, Reading, VariableSet};
use super::tape::{Row, Tape};
use super::value::Value;
use crate::error::{Code, Error, Result};
use crate::types::time::{END, MAX_TIME, Time};

/// One value of each output row. The clause's expressions are evaluated on these, by column.
#[derive(Debug)]
pub(crate) enum Measure {
    /// A column of the output row itself, with `ALL ROWS PER MATCH`.
    Column(usize),
    MatchNumber,
    /// In units of `tick` nanoseconds.
    DecidedAt {
        tick: i64,
    },
    Recall {
        recall: Recall,
        running: bool,
    },
}

impl Measure {
    pub(super) fn reads_labels(&self) -> bool {
        match self {
            Self::Recall { recall: Recall::Row(navigation), .. } => {
                navigation.rows != VariableSet::All || navigation.field == Field::Classifier
            }
            Self::Recall { recall: Recall::Aggregate(aggregate), .. } => {
                aggregate.rows != VariableSet::All || !aggregate.counts_rows()
            }
            _ => false,
        }
    }
}

/// Where an output row came from, and when.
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

#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    pub reading: Reading<'a>,
    pub number: i64,
    pub decided: Time,
}

pub(crate) struct Output {
    columns: Vec<ColumnBuilder>,
    stamps: Vec<Stamp>,
    limits: Limits,
}

impl Output {
    /// `codecs` are those of the clause's measures.
    pub fn new(codecs: &[Codec], limits: &Limits) -> Self {
        let mut columns = Vec::from_iter(codecs.iter().map(Codec::builder));
        columns.iter_mut().for_each(|column| column.failures = limits.faults.as_ref().map(|_| Vec::new()));
        Self { columns, stamps: Vec::new(), limits: limits.clone() }
    }

    /// The rows in which an aggregate has failed, each with its error.
    pub fn take_failures(&mut self) -> Vec<(usize, Error)> {
        self.columns.iter_mut().filter_map(|column| column.failures.take()).flatten().collect()
    }

    pub fn rows(&self) -> usize {
        self.stamps.len()
    }

    pub fn finish(self) -> Result<(Vec<ArrayRef>, Vec<Stamp>)> {
        Ok((self.columns.into_iter().map(ColumnBuilder::finish).collect::<Result<_>>()?, self.stamps))
    }

    pub(super) fn add_match(&mut self, clause: &Clause, tape: &Tape, found: Match<'_>) -> Result<()> {
        let Reading { start, end, .. } = found.reading;
        let (first, last) = if start < end { (tape.time(start), tape.time(end - 1)) } else { (END, END) };
        let stamp =
            Stamp { ordinal: tape.ordinal(start), start: first, end: last, decided: found.decided, matched: true };
        match clause.rows_per_match {
            RowsPerMatch::AllOmitEmpty if start == end => return Ok(()),
            mode if mode == RowsPerMatch::One || start == end => {
                for (measure, column) in clause.measures.iter().zip(&mut self.columns) {
                    push_final(clause, tape, found, measure, start, column)?;
                }
                self.stamps.push(stamp);
            }
            _ => self.add_all_rows(clause, tape, found, stamp)?,
        }
        self.check_limits()
    }

    pub(super) fn add_unmatched(&mut self, clause: &Clause, tape: &Tape, row: Row, decided: Time) {
        for (measure, column) in clause.measures.iter().zip(&mut self.columns) {
            match measure {
                Measure::Column(index) => column.push_cell(tape, Some(row), clause.layout.cell(*index)),
                _ => column.push_null(),
            }
        }
        self.stamps.push(Stamp { ordinal: tape.ordinal(row), start: END, end: END, decided, matched: false });
    }

    fn add_all_rows(&mut self, clause: &Clause, tape: &Tape, found: Match<'_>, stamp: Stamp) -> Result<()> {
        let shown = || found.reading.spans().filter(|(label, _)| !label.excluded).flat_map(|(_, span)| span);
        for (measure, column) in clause.measures.iter().zip(&mut self.columns) {
            match measure {
                Measure::Recall { recall: Recall::Row(navigation), running: true } => {
                    push_running_rows(clause, tape, found.reading, navigation, column)?;
                }
                Measure::Recall { recall: Recall::Aggregate(aggregate), running: true } => {
                    push_running_aggregate(clause, tape, found, aggregate, column, &self.limits)?;
                }
                Measure::Recall { recall, running: false } => {
                    let value = clause.recall(recall, tape, found.reading, found.number);
                    shown().try_for_each(|_| {
                        column.push(&value).and_then(|()| check_size(&self.limits, column.bytes()))
                    })?;
                }
                _ => shown().try_for_each(|row| push_final(clause, tape, found, measure, row, column))?,
            }
        }
        self.stamps.extend(shown().map(|_| stamp));
        Ok(())
    }

    fn check_limits(&self) -> Result<()> {
        let bytes: usize = self.columns.iter().map(ColumnBuilder::bytes).sum();
        check_size(&self.limits, bytes + self.stamps.len() * size_of::<Stamp>())
    }
}

fn check_size(limits: &Limits, bytes: usize) -> Result<()> {
    if bytes > limits.memory {
        return Err(Code::OutOfMemory
            .error("the matches that are decided at one moment need more memory than --memory-limit allows")
            .with_hint("Bound the pattern with WITHIN INTERVAL '…', use ONE ROW PER MATCH, or raise the limit."));
    }
    limits.interrupt.check()
}

/// Appends a measure as it is at the end of the match, for the output row `row`.
#[inline]
fn push_final(
    clause: &Clause,
    tape: &Tape,
    found: Match<'_>,
    measure: &Measure,
    row: Row,
    column: &mut ColumnBuilder,
) -> Result<()> {
    match measure {
        Measure::Column(index) => column.push_cell(tape, Some(row), clause.layout.cell(*index)),
        Measure::Recall { recall: Recall::Row(to @ Navigation { field: Field::Column(index), .. }), .. } => {
            let row = found.reading.find(&to.rows, to.from, to.skip).and_then(|row| tape.neighbour(row, to.offset));
            column.push_cell(tape, row, clause.layout.cell(*index));
        }
        Measure::Recall { recall, .. } => column.push(&clause.recall(recall, tape, found.reading, found.number))?,
        Measure::MatchNumber => column.push(&Value::Int(found.number))?,
        Measure::DecidedAt { .. } if found.decided == END => column.push_null(),
        Measure::DecidedAt { .. } if found.decided == MAX_TIME => {
            return Err(Code::OutOfRange
                .error("MATCH_DECIDED_AT() would be after the year 2261")
                .with_hint("Shorten the WITHIN."));
        }
        Measure::DecidedAt { tick } => column.push(&Value::Int(found.decided.div_euclid(*tick)))?,
    }
    Ok(())
}

fn push_running_rows(
    clause: &Clause,
    tape: &Tape,
    reading: Reading<'_>,
    navigation: &Navigation,
    column: &mut ColumnBuilder,
) -> Result<()> {
    let (mut seen, skip) = (Vec::new(), navigation.skip as usize);
    for (label, row) in reading.spans().flat_map(|(label, span)| span.map(move |row| (label, row))) {
        if navigation.rows.contains(label.variable) {
            seen.push(row);
        }
        if !label.excluded {
            let from = if navigation.from == Edge::First { seen.get(skip) } else { seen.iter().nth_back(skip) };
            let target = from.and_then(|&row| tape.neighbour(row, navigation.offset));
            column.push(&clause.read(tape, reading, target, navigation.field))?;
        }
    }
    Ok(())
}

fn push_running_aggregate(
    clause: &Clause,
    tape: &Tape,
    found: Match<'_>,
    aggregate: &Aggregate,
    column: &mut ColumnBuilder,
    limits: &Limits,
) -> Result<()> {
    let mut partial = Partial::default();
    // Kept going from row to row, since folding each prefix afresh is quadratic.
    let mut folding: Option<Box<dyn Folding>> = match &aggregate.fold {
        Fold::Other(folder) => Some(folder.start()?),
        _ => None,
    };
    for (label, row) in found.reading.spans().flat_map(|(label, span)| span.map(move |row| (label, row))) {
        if aggregate.rows.contains(label.variable) {
            aggregate.add(&mut partial, &clause.scope(tape, row, label.variable, found.number));
        }
        if !label.excluded {
            let value = match &mut folding {
                Some(folding) if !matches!(partial[0], Value::Fault(_)) => {
                    folding.extend(listed(&std::mem::take(&mut partial[0])))?
                }
                _ => aggregate.result(&partial),
            };
            column.push(&value)?;
            check_size(limits, column.bytes())?;
        }
    }
    Ok(())
}
