//! A continuous query's operators, wired into a tree that takes what is new and gives what follows.

use arrow::array::{Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::gt;
use arrow::datatypes::SchemaRef;

use super::correlator::Correlator;
use super::expression::{Expression, batch_of};
use super::matcher::Matcher;
use super::reorder::Reorder;
use super::snapshot::{Restore, Save};
use super::stamps::STAMP_NAMES;
use crate::error::Result;
use crate::pattern::Frontier;
use crate::time::{END, FOREVER, Time};

/// What is new on one edge of the tree.
#[derive(Clone, Debug)]
pub(crate) struct Delta {
    /// After its own columns, each batch has one more: the time at which each row was known.
    pub rows: Vec<RecordBatch>,
    /// No later row is known before this.
    pub watermark: Time,
    pub finished: bool,
}

/// What the operators hold.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub bytes: usize,
    pub open_attempts: usize,
    /// Rows that wait for a watermark to move past them.
    pub held_rows: usize,
    pub next_deadline: Option<Time>,
}

pub(crate) enum Dataflow {
    /// The delta that has this index.
    Input(usize),
    Filter(Box<Dataflow>, Expression),
    /// The schema has the known time too.
    Project(Box<Dataflow>, Vec<Expression>, SchemaRef),
    Match {
        input: Box<Dataflow>,
        reorder: Option<Reorder>,
        matcher: Box<Matcher>,
        keeps_stamps: bool,
    },
    Correlate {
        left: Box<Dataflow>,
        right: Box<Dataflow>,
        correlator: Box<Correlator>,
        keeps_stamps: bool,
    },
}

impl Dataflow {
    pub fn step(&mut self, inputs: &[Delta]) -> Result<Delta> {
        match self {
            Self::Input(index) => Ok(inputs[*index].clone()),
            Self::Filter(input, condition) => {
                input.step(inputs)?.map(|batch| Ok(filter_record_batch(batch, &condition.test(batch)?)?))
            }
            Self::Project(input, expressions, schema) => input.step(inputs)?.map(|batch| {
                let columns: Vec<_> =
                    expressions.iter().map(|expression| expression.evaluate(batch)).collect::<Result<_>>()?;
                batch_of(schema, columns.into_iter().chain(batch.columns().last().cloned()), batch.num_rows())
            }),
            Self::Match { input, reorder, matcher, keeps_stamps } => {
                let Delta { mut rows, watermark, finished } = input.step(inputs)?;
                if let Some(reorder) = reorder {
                    rows = reorder.push(rows, (!finished).then_some(watermark))?;
                }
                let matches = matcher
                    .push(&rows, Frontier { horizon: if finished { FOREVER } else { watermark }, ended: finished })?;
                Delta { rows: Vec::from_iter(matches), watermark, finished }
                    .map(|batch| known_when_decided(batch, *keeps_stamps))
            }
            Self::Correlate { left, right, correlator, keeps_stamps } => {
                let (new, past) = (left.step(inputs)?, right.step(inputs)?);
                past.rows.iter().try_for_each(|batch| correlator.push_right(batch))?;
                let rows = correlator.push_left(new.rows, if past.finished { END } else { past.watermark })?;
                correlator.sweep(if new.finished { END } else { new.watermark }, || left.undecided())?;
                let watermark = new.watermark.min(correlator.waiting_since());
                let delta = Delta { rows, watermark, finished: new.finished && past.finished };
                delta.map(|batch| known_when_decided(batch, *keeps_stamps))
            }
        }
    }

    /// How many rows an input should have in the next step, at most.
    pub fn appetite(&self) -> usize {
        match self {
            Self::Input(_) => usize::MAX,
            Self::Filter(input, _) | Self::Project(input, ..) => input.appetite(),
            Self::Match { input, matcher, .. } => input.appetite().min(matcher.appetite()),
            Self::Correlate { left, right, .. } => left.appetite().min(right.appetite()),
        }
    }

    pub fn save(&self, save: Save<'_>) -> Result<()> {
        match self {
            Self::Input(_) => Ok(()),
            Self::Filter(input, _) | Self::Project(input, ..) => input.save(save),
            Self::Match { input, reorder, matcher, .. } => {
                input.save(save)?;
                reorder.iter().try_for_each(|reorder| reorder.save(save))?;
                matcher.save(save)
            }
            Self::Correlate { left, right, correlator, .. } => {
                left.save(save)?;
                right.save(save)?;
                correlator.save(save)
            }
        }
    }

    /// For a dataflow that has taken no step yet.
    pub fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        match self {
            Self::Input(_) => Ok(()),
            Self::Filter(input, _) | Self::Project(input, ..) => input.restore(next),
            Self::Match { input, reorder, matcher, .. } => {
                input.restore(next)?;
                reorder.iter_mut().try_for_each(|reorder| reorder.restore(next))?;
                matcher.restore(next)
            }
            Self::Correlate { left, right, correlator, .. } => {
                left.restore(next)?;
                right.restore(next)?;
                correlator.restore(next)
            }
        }
    }

    pub fn add_to(&self, load: &mut Load) {
        match self {
            Self::Input(_) => {}
            Self::Filter(input, _) | Self::Project(input, ..) => input.add_to(load),
            Self::Match { input, reorder, matcher, .. } => {
                input.add_to(load);
                matcher.add_to(load);
                load.held_rows += reorder.as_ref().map_or(0, Reorder::rows);
            }
            Self::Correlate { left, right, correlator, .. } => {
                left.add_to(load);
                right.add_to(load);
                correlator.add_to(load);
            }
        }
    }

    /// The spans of the open attempts of the pattern that this filters and projects.
    fn undecided(&self) -> Vec<(Time, Time)> {
        match self {
            Self::Filter(input, _) | Self::Project(input, ..) => input.undecided(),
            Self::Match { matcher, .. } => matcher.undecided().collect(),
            Self::Input(_) | Self::Correlate { .. } => Vec::new(),
        }
    }
}

impl Delta {
    pub fn known_after(self, time: Time) -> Result<Self> {
        self.map(|batch| {
            Ok(filter_record_batch(batch, &gt(batch.column(batch.num_columns() - 1), &Int64Array::new_scalar(time))?)?)
        })
    }

    fn map(self, convert: impl Fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Self> {
        let mut rows = self.rows.iter().map(convert).collect::<Result<Vec<_>>>()?;
        rows.retain(|batch| batch.num_rows() > 0);
        Ok(Self { rows, ..self })
    }
}

fn known_when_decided(stamped: &RecordBatch, keeps_stamps: bool) -> Result<RecordBatch> {
    let all = stamped.num_columns();
    let kept = if keeps_stamps { all } else { all - STAMP_NAMES.len() };
    Ok(stamped.project(&Vec::from_iter((0..kept).chain([all - 1])))?)
}
