//! A continuous query's operators, wired into a tree that takes what is new and gives what follows.

mod correlation;
mod matching;
mod steering;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::gt;

use super::correlator::Choice;
use super::row_errors::RowErrors;
use super::snapshot::{Restore, Save};
use super::stage::{KNOWN, Stage, known};
use super::stamps::STAMP_NAMES;
use super::steps::{Step, Steps};
use crate::error::Result;
use crate::store::{Chunk, History, Key, Progress};
use crate::types::time::{END, MIN_TIME, Time};
pub(crate) use correlation::{Correlation, PREV_AND_RETENTION, Side};
pub(crate) use matching::Matching;

/// What is new on one edge of the tree.
#[derive(Clone, Debug)]
pub(crate) struct Delta {
    /// After its own columns, each batch has one more: the time at which each row was known.
    pub rows: Vec<RecordBatch>,
    /// No later row is known before this.
    pub watermark: Time,
    pub finished: bool,
}

/// One input, at one step.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub new: Delta,
    /// By batch of `new`, the positions of its rows.
    positions: Vec<ScalarBuffer<i64>>,
    /// How far it has been read, with those.
    pub progress: Progress,
    pub history: History,
}

impl Arrival {
    pub fn new(mut chunks: Vec<Chunk>, progress: Progress, history: History) -> Result<Self> {
        chunks.retain(|chunk| !chunk.is_empty());
        let positions = chunks.iter().map(|chunk| chunk.positions.clone()).collect();
        Ok(Self { new: Delta::new(chunks, progress)?, positions, progress, history })
    }

    /// Some rows of one batch, also with the columns that the query does not read.
    fn whole_rows(&self, batch: usize, rows: &[usize]) -> Result<RecordBatch> {
        let (times, positions) = (known(&self.new.rows[batch]), &self.positions[batch]);
        self.history
            .rows_at(&Vec::from_iter(rows.iter().map(|&row| Key { time: times[row], position: positions[row] })))
    }
}

type Inputs = [Arrival];

/// An input whose earlier rows a correlation may ask for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probed {
    pub input: usize,
    /// It will ask for none before this.
    pub from: Time,
    /// Whether it wants no other rows of the input for now, only its watermark.
    pub is_lazy: bool,
}

/// What the operators hold, and how they work.
#[derive(Clone, Debug, Default)]
pub(crate) struct Load {
    pub bytes: usize,
    pub open_attempts: usize,
    /// Rows that wait for a watermark to move past them.
    pub held_rows: usize,
    /// Rows that wait for later ones of their partition, as for `lead`.
    pub rows_awaiting_more: usize,
    pub next_deadline: Option<Time>,
    pub next_window_end: Option<Time>,
    /// For each correlation.
    pub choices: Vec<Arc<Choice>>,
    pub probed: Vec<Probed>,
}

impl Load {
    /// Whether a later watermark alone would decide something.
    pub fn waits_on_time(&self) -> bool {
        self.held_rows > 0 || self.next_deadline.is_some() || self.next_window_end.is_some()
    }

    pub(super) fn await_end(&mut self, end: Option<Time>) {
        self.next_window_end = self.next_window_end.into_iter().chain(end.filter(|&end| end != END)).min();
    }
}

pub(crate) enum Dataflow {
    /// The delta that has this index.
    Input(usize),
    Steps(Box<Dataflow>, Steps),
    Stage(Vec<Dataflow>, Stage),
    Match {
        matching: Box<Matching>,
        keeps_stamps: bool,
    },
    Correlate {
        correlation: Box<Correlation>,
        keeps_stamps: bool,
    },
}

impl Dataflow {
    /// With further steps after it.
    pub fn then(self, mut more: Vec<Step>, errors: &RowErrors) -> Self {
        let (input, mut steps) = match self {
            Self::Steps(input, steps) => (input, steps),
            other => (Box::new(other), Steps { steps: Vec::new(), errors: errors.clone() }),
        };
        steps.steps.append(&mut more);
        Self::Steps(input, steps)
    }

    /// Like [`Self::step`], for input whose results are not wanted. They are not computed to the end, and so cannot fail there.
    pub fn warm_up(&mut self, inputs: &Inputs) -> Result<Delta> {
        let output = if let Self::Steps(input, _) = self { input.step(inputs) } else { self.step(inputs) }?;
        Ok(Delta { rows: Vec::new(), ..output })
    }

    pub fn step(&mut self, inputs: &Inputs) -> Result<Delta> {
        match self {
            Self::Input(index) => Ok(inputs[*index].new.clone()),
            Self::Steps(input, steps) if let Self::Input(index) = **input => {
                let arrival = &inputs[index];
                let rows = steps.apply_describing(&arrival.new.rows, |batch, rows| arrival.whole_rows(batch, rows))?;
                Ok(Delta { rows, ..arrival.new })
            }
            Self::Steps(input, steps) => {
                let delta = input.step(inputs)?;
                Ok(Delta { rows: steps.apply(delta.rows)?, ..delta })
            }
            Self::Stage(below, stage) => stage.push(below.iter_mut().map(|it| it.step(inputs)).collect::<Result<_>>()?),
            Self::Match { matching, keeps_stamps } => {
                let rows = matching.read(inputs)?;
                matching.find(&rows, None)?.known_when_decided(*keeps_stamps)
            }
            Self::Correlate { correlation, keeps_stamps } => {
                correlation.step(inputs)?.known_when_decided(*keeps_stamps)
            }
        }
    }

    /// How many rows an input should have in the next step, at most.
    pub fn appetite(&self) -> usize {
        match self {
            Self::Input(_) => usize::MAX,
            Self::Steps(input, _) => input.appetite(),
            Self::Stage(inputs, stage) => inputs.iter().map(Self::appetite).fold(stage.appetite(), usize::min),
            Self::Match { matching, .. } => matching.appetite(),
            Self::Correlate { correlation, .. } => correlation.appetite(),
        }
    }

    pub fn save(&self, save: Save<'_>) -> Result<()> {
        match self {
            Self::Input(_) => Ok(()),
            Self::Steps(input, _) => input.save(save),
            Self::Stage(inputs, stage) => {
                inputs.iter().try_for_each(|input| input.save(save))?;
                stage.operator.save(save)
            }
            Self::Match { matching, .. } => matching.save(save),
            Self::Correlate { correlation, .. } => correlation.save(save),
        }
    }

    /// For a dataflow that has taken no step yet.
    pub fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        match self {
            Self::Input(_) => Ok(()),
            Self::Steps(input, _) => input.restore(next),
            Self::Stage(inputs, stage) => {
                inputs.iter_mut().try_for_each(|input| input.restore(next))?;
                stage.operator.restore(next)
            }
            Self::Match { matching, .. } => matching.restore(next),
            Self::Correlate { correlation, .. } => correlation.restore(next),
        }
    }

    pub fn add_to(&self, load: &mut Load) {
        match self {
            Self::Input(_) => {}
            Self::Steps(input, _) => input.add_to(load),
            Self::Stage(inputs, stage) => {
                inputs.iter().for_each(|input| input.add_to(load));
                stage.operator.add_to(load);
            }
            Self::Match { matching, .. } => matching.add_to(load),
            Self::Correlate { correlation, .. } => correlation.add_to(load),
        }
    }
}

impl Delta {
    fn new(chunks: Vec<Chunk>, progress: Progress) -> Result<Self> {
        let batch = |chunk: Chunk| {
            let (schema, known): (_, ArrayRef) = (chunk.rows.schema(), Arc::new(Int64Array::new(chunk.times, None)));
            let columns =
                schema.fields().iter().map(|field| field.name().as_str()).zip(chunk.rows.columns().iter().cloned());
            RecordBatch::try_from_iter_with_nullable(
                columns.chain([(KNOWN, known)]).map(|(name, column)| (name, column, true)),
            )
        };
        let rows = chunks.into_iter().map(batch).collect::<Result<_, _>>()?;
        Ok(Self { rows, watermark: progress.watermark(), finished: progress.finished })
    }

    pub fn row_count(&self) -> usize {
        self.rows.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn known_after(self, time: Time) -> Result<Self> {
        self.map(|batch| {
            Ok(filter_record_batch(batch, &gt(batch.column(batch.num_columns() - 1), &Int64Array::new_scalar(time))?)?)
        })
    }

    /// Its watermark, or [`END`] if there will be no more rows.
    pub fn complete_before(&self) -> Time {
        if self.finished { END } else { self.watermark }
    }

    /// Whether all rows that are known at `time` have come.
    pub(super) fn is_past(&self, time: Time) -> bool {
        self.finished || time < self.watermark
    }

    /// How far all of `inputs` have come, with no rows.
    pub(super) fn after_all(inputs: &[Self]) -> Self {
        let open = inputs.iter().filter(|input| !input.finished).map(|input| input.watermark).min();
        let last = inputs.iter().map(|input| input.watermark).fold(MIN_TIME, Time::max);
        Self { rows: Vec::new(), watermark: open.unwrap_or(last), finished: open.is_none() }
    }

    /// For batches that end in stamps instead.
    fn known_when_decided(self, keeps_stamps: bool) -> Result<Self> {
        self.map(|stamped| {
            let all = stamped.num_columns();
            let kept = if keeps_stamps { all } else { all - STAMP_NAMES.len() };
            Ok(stamped.project(&Vec::from_iter((0..kept).chain([all - 1])))?)
        })
    }

    fn map(self, convert: impl Fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Self> {
        let mut rows = self.rows.iter().map(convert).collect::<Result<Vec<_>>>()?;
        rows.retain(|batch| batch.num_rows() > 0);
        Ok(Self { rows, ..self })
    }
}
