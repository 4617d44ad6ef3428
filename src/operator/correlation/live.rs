//! A correlation in a continuous query. Its strategy can change between any two steps.
//!
//! With `archive_first`, the left side's rows pass a gate, which can be opened or closed at any time.
//!
//! With `live_first`, the right side's matcher stands empty, and its stream is probed instead. What keeps a change
//! of that exact is the *floor*. Every precedent that starts before the floor and can still pair is at hand, and is
//! in snapshots. Every row from the floor on is kept from retention. So the precedents from the floor on can be
//! dropped at any time, and found again by either strategy.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::adaptive::{Adaptive, Effort};
use super::choice::Obstacles;
use super::correlator::Correlator;
use super::plan::{LEFT, RIGHT};
use super::prober::{Prober, too_many_matches};
use super::side::Side;
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::operator::matcher::{Unsettled, Wanted};
use crate::operator::runtime::{
    Delta, Operator, Probed, Resources, Save, Section, SourceView, Stats, Watermark, known_at, mismatch, with_known,
};
use crate::operator::spans::{KeySpans, Span};
use crate::operator::stamps::{STAMP_NAMES, Stamps};
use crate::pattern::strategy::{Choice, Strategy};
use crate::store::format::snapshot::{self, SIDES, TOTALS};
use crate::store::{Key, Scan};
use crate::types::time::{END, MIN_TIME, Time};

/// Why the right side cannot be matched lazily.
pub(crate) const PREV_AND_RETENTION: &str =
    "PREV reads before the right match, where retention could have deleted the row";

/// Takes the rows of both sides, matches them, and emits the pairs of each left match once the right side has passed it.
pub(crate) struct Live {
    sides: [Side; 2],
    /// Those of the inputs.
    watermarks: [Watermark; 2],
    correlator: Correlator,
    choice: Arc<Choice>,
    /// Present if the strategy can change.
    adaptive: Option<Adaptive>,
    /// Which of the query's sources the right side probes.
    source: usize,
    /// In place of the correlator's, where only a snapshot from before the stream had a retention can call for it.
    spare_prober: Option<Prober>,
    /// With `archive_first`, the starts that the precedents want of the left side.
    wanted: KeySpans,
    /// No left match that is ready from now on ends before this, unless one of its attempts is open.
    reached: Time,
    /// When the floor is next raised for the sake of retention.
    next_raise: Time,
    /// Whether the last piece of a step has come, and the step has not been reviewed yet.
    is_step_over: bool,
    /// Present while the right side's matcher reads the rows that it has missed, with the scan until that has ended.
    catch_up: Option<Option<Scan>>,
    /// Those of the correlator's output that it emits.
    columns: Vec<usize>,
    round_bytes: usize,
}

impl Live {
    /// The correlator has a prober for `source`, unless the right side has an obstacle other than retention. The output
    /// has `width` columns.
    pub fn new(
        sides: [Side; 2],
        mut correlator: Correlator,
        source: usize,
        obstacles: Obstacles,
        width: usize,
        resources: &Resources,
    ) -> Self {
        let spare_prober = correlator.prober.take_if(|_| !obstacles.allow(RIGHT));
        let settled = obstacles.settle(correlator.plan.spec.settings.strategy);
        let adaptive = settled.is_none().then(|| Adaptive::new(obstacles));
        // Starting lazily costs nothing up front, however long the history is.
        let strategy = if correlator.prober.is_some() { Strategy::LiveFirst } else { Strategy::Eager };
        let choice = settled.unwrap_or(Choice { strategy, reason: "it starts so, until the rates are known".into() });
        correlator.prober.take_if(|_| choice.strategy != Strategy::LiveFirst);
        Self {
            sides,
            watermarks: Default::default(),
            columns: (0..width).chain([correlator.plan.schema.fields().len() - 1]).collect(),
            correlator,
            choice: Arc::new(choice),
            adaptive,
            source,
            spare_prober,
            wanted: KeySpans::default(),
            reached: MIN_TIME,
            next_raise: MIN_TIME,
            is_step_over: false,
            catch_up: None,
            round_bytes: resources.round_bytes(),
        }
    }

    fn is_lazy(&self) -> bool {
        self.choice.strategy == Strategy::LiveFirst
    }

    /// The left side's rows wait for the end of the step, by when the right side has come as far. The gate then knows
    /// best which of them are wanted.
    fn has_work(&self, side: usize) -> bool {
        let is_due = |input: &Delta| side == RIGHT || !input.has_more || input.bytes() >= self.round_bytes;
        self.sides[side].is_busy.contains(&true) || self.sides[side].input.as_ref().is_some_and(is_due)
    }

    /// Has one side go on, and gives its matches to the correlator.
    fn advance(&mut self, side: usize, budget: Budget) -> Result<()> {
        let ([left, right], plan, strategy) = (&mut self.sides, self.correlator.plan.clone(), self.choice.strategy);
        let is_surveyed = strategy == Strategy::Eager && self.catch_up.is_none();
        let mut survey = self.adaptive.as_mut().filter(|_| is_surveyed).map(|adaptive| &mut adaptive.survey);
        let matches = if side == RIGHT {
            right.poll(budget, None, survey.as_deref_mut())?
        } else {
            let (shards, watermark) = (&right.matcher.shards, right.watermark.complete_before());
            let unsettled = Some(Unsettled { shards, watermark, recency: plan.spec.recency });
            let wanted = Wanted { starts: &self.wanted, unsettled };
            left.poll(budget, Some(&wanted).filter(|_| strategy == Strategy::ArchiveFirst), survey.as_deref_mut())?
        };
        survey.map(|survey| survey.note_matches(side, &plan, &matches)).transpose()?;
        if side == LEFT {
            return self.correlator.push_left(matches, right.watermark.complete_before());
        }
        if strategy == Strategy::ArchiveFirst {
            self.wanted = take(&mut self.wanted).union(self.correlator.wanted_by(RIGHT, &matches)?);
        }
        let floor = if self.catch_up.is_some() { self.floor() } else { MIN_TIME };
        matches.iter().try_for_each(|batch| self.correlator.push_right(&starting_from(batch, floor)?))
    }

    fn floor(&self) -> Time {
        self.correlator.prober.as_ref().map_or(MIN_TIME, |prober| prober.floor)
    }

    /// The earliest row that the attempts from `floor` on can read. The row before one of them can be of any age.
    fn first_needed(&self, floor: Time) -> Time {
        if self.sides[RIGHT].matcher.plan().context_rows() > 0 { MIN_TIME } else { floor }
    }

    /// At the end of a step: drops what is no longer needed, and changes the strategy if that is due.
    fn review(&mut self) -> Result<()> {
        let [left, right] = self.sides.each_ref().map(|side| side.watermark.complete_before());
        let passed = self.reached..left.min(right).max(self.reached);
        let view = self.correlator.prober.as_ref().map(|prober| SourceView::in_slot(&prober.source)).transpose()?;
        let retention = view.as_ref().and_then(|view| view.history.stream.options.retention);
        self.reached = passed.end;
        self.release(left, retention)?;
        // Probes that read `PREV` keep every row of their stream, so they end once that has been given a retention.
        if retention.is_some() && self.first_needed(END) == MIN_TIME {
            self.adaptive = None;
            if self.is_lazy() {
                return self.adopt(Choice { strategy: Strategy::Eager, reason: PREV_AND_RETENTION.into() });
            }
            self.correlator.prober = None;
        }
        let probes = self.correlator.prober.as_mut().map(|prober| take(&mut prober.effort)).unwrap_or_default();
        let (gated, strategy) = (take(&mut self.sides[LEFT].effort), self.choice.strategy);
        let missed = self.first_needed(self.reached.saturating_sub(self.correlator.plan.spec.recency))..self.reached;
        let choice = self.adaptive.as_mut().and_then(|adaptive| match (strategy, view) {
            (Strategy::LiveFirst, Some(SourceView { history, .. })) => {
                let effort = Effort { passed: history.rows_within(passed), ..probes };
                adaptive.weigh(strategy, effort, || history.rows_within(missed))
            }
            (Strategy::ArchiveFirst, _) => adaptive.weigh(strategy, Effort { read: gated.passed, ..gated }, || 0),
            _ => adaptive.conclude(&self.correlator.plan),
        });
        choice.map_or(Ok(()), |choice| self.adopt(choice))
    }

    /// The precedents that start before this could not be found again.
    fn irreplaceable_before(&self) -> Time {
        if self.is_lazy() { self.floor() } else { END }
    }

    /// Lets go of the rows and the precedents that are no longer needed.
    fn release(&mut self, left_watermark: Time, retention: Option<i64>) -> Result<()> {
        let (recency, is_lazy) = (self.correlator.plan.spec.recency, self.is_lazy());
        match (&mut self.correlator.prober, retention) {
            (Some(prober), _) if !is_lazy => prober.floor = prober.floor.max(self.reached.saturating_sub(recency)),
            (Some(_), Some(retention)) if self.reached > self.next_raise => {
                // Each left attempt that the floor passes costs a probe, so it stays behind most of them.
                let lag = retention.max(recency) / 8;
                self.next_raise = self.reached.saturating_add(lag);
                self.raise_floor(self.reached.saturating_sub(lag))?;
            }
            _ => {}
        }
        let is_due = self.correlator.is_due_to_sweep(is_lazy);
        if is_due {
            self.sweep(self.irreplaceable_before(), left_watermark);
        }
        match self.choice.strategy {
            Strategy::LiveFirst if !self.correlator.has_cache() => self.correlator.forget(END),
            Strategy::LiveFirst if is_due => self.correlator.forget(self.reached.saturating_sub(recency)),
            Strategy::ArchiveFirst if is_due => self.wanted = self.correlator.wanted_by_precedents()?,
            _ => {}
        }
        Ok(())
    }

    fn sweep(&mut self, until: Time, left_watermark: Time) {
        let undecided = self.sides[LEFT].matcher.shards.undecided().map(|(_, times)| times);
        self.correlator.sweep(until, left_watermark, undecided);
    }

    /// Raises the floor to the recency before `end`, having fetched the precedents for open left attempts that can end
    /// earlier. Where the partition of those is not known, the floor stays below them.
    fn raise_floor(&mut self, mut end: Time) -> Result<()> {
        let (plan, mut wanted) = (self.correlator.plan.clone(), KeySpans::default());
        for (key, (first, last)) in self.sides[LEFT].matcher.shards.undecided() {
            if !plan.shares_keys {
                end = end.min(first);
            } else if first < end {
                wanted.add(key, Span::whole(first.saturating_sub(plan.spec.recency)..last.min(end)));
            }
        }
        self.correlator.probe(&wanted)?;
        self.correlator.prober.iter_mut().for_each(|it| it.floor = it.floor.max(end.saturating_sub(plan.spec.recency)));
        Ok(())
    }

    /// Every change is to or from eager.
    fn adopt(&mut self, choice: Choice) -> Result<()> {
        match (self.choice.strategy, choice.strategy) {
            (Strategy::LiveFirst, _) => {
                self.raise_floor(self.reached)?;
                self.correlator.forget(END);
                self.sides[RIGHT].clear();
                let Prober { plan, source, floor, .. } = self.correlator.prober.as_ref().ok_or_else(mismatch)?;
                let (SourceView { history, through }, from) = (SourceView::in_slot(source)?, self.first_needed(*floor));
                self.catch_up = Some(Some(history.between(&plan.columns, Key::before(from), through)?));
                // The step is reviewed again afterwards, under the new strategy.
                self.is_step_over = true;
            }
            (_, Strategy::LiveFirst) => {
                self.sides[RIGHT].clear();
                self.correlator.forget(END);
            }
            (_, Strategy::ArchiveFirst) => self.wanted = self.correlator.wanted_by_precedents()?,
            (_, Strategy::Eager) => self.wanted = KeySpans::default(),
        }
        self.choice = Arc::new(choice);
        Ok(())
    }

    /// Gives the right side the next of the rows from the floor up to where its input has got.
    fn read_missed_rows(&mut self) -> Result<()> {
        if self.correlator.is_due_to_sweep(false) {
            self.sweep(END, self.reached);
        }
        let Some(mut scan) = self.catch_up.take().flatten() else { return Ok(()) };
        let Some(prober) = &mut self.correlator.prober else { return Ok(()) };
        let (rows, reached) = prober.next_round(&mut scan)?;
        // The side finds the time of each row by itself.
        let schema = with_known(prober.plan.pattern.spec().input.fields());
        let rows = rows.iter().map(|batch| known_at(&schema, batch.columns().to_vec(), vec![0; batch.num_rows()]));
        let watermark = reached.map_or(self.watermarks[RIGHT], |time| Watermark { time, finished: false });
        self.sides[RIGHT].push(Delta { rows: rows.collect::<Result<_>>()?, watermark, has_more: false });
        self.catch_up = Some(reached.map(|_| scan));
        Ok(())
    }
}

impl Operator for Live {
    fn push(&mut self, side: usize, delta: Delta) -> Result<()> {
        (self.watermarks[side], self.is_step_over) = (delta.watermark, !delta.has_more);
        self.sides[side].push(delta);
        if self.is_step_over {
            self.sides[1 - side].push(Delta { watermark: self.watermarks[1 - side], ..Delta::default() });
        }
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let rows = loop {
            if self.correlator.pending().is_some() {
                break self.correlator.pair(budget, self.is_lazy())?;
            } else if let Some(side) = [RIGHT, LEFT].into_iter().find(|&side| self.has_work(side)) {
                self.advance(side, budget)?;
            } else if self.catch_up.is_some() {
                self.read_missed_rows()?;
            } else if take(&mut self.is_step_over) && !Watermark::of_all(&self.watermarks).finished {
                self.review()?;
            } else {
                break Vec::new();
            }
            if budget.is_out_of_time() {
                break Vec::new();
            }
        };
        let [left, right] = self.sides.each_ref().map(|side| side.watermark);
        let time = left.time.min(self.correlator.waiting_since());
        let watermark = Watermark { time, finished: left.finished && right.finished };
        let has_work = self.is_step_over || self.has_work(LEFT) || self.has_work(RIGHT);
        Delta::new(rows, watermark, self.correlator.pending().or(has_work.then_some(END))).project(&self.columns)
    }

    /// The left side never is: a row that comes much later can decide a match which ended long ago.
    fn is_ahead(&self, side: usize) -> bool {
        side == RIGHT && self.sides[RIGHT].watermark.time > self.watermarks[LEFT].complete_before()
    }

    fn add_to(&self, stats: &mut Stats) {
        self.sides.iter().for_each(|side| side.add_to(stats));
        self.correlator.add_to(stats);
        stats.choices.push(self.choice.clone());
        let probed = Probed { source: self.source, from: self.first_needed(self.floor()), is_lazy: self.is_lazy() };
        stats.probed.extend(self.correlator.prober.as_ref().map(|_| probed));
    }

    /// It blames the part that holds most.
    fn out_of_memory(&self) -> Error {
        let own = Stats::of(|stats| self.correlator.add_to(stats)).bytes;
        let sides = self.sides.iter().map(|side| (Stats::of(|stats| side.matcher.add_to(stats)).bytes, side));
        let largest = sides.max_by_key(|(bytes, _)| *bytes).filter(|(bytes, _)| *bytes > own);
        largest.map_or_else(too_many_matches, |(_, side)| side.matcher.out_of_memory())
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.sides.iter().try_for_each(|side| side.save(save))?;
        self.correlator.save(self.irreplaceable_before(), save)?;
        let (strategy, reason) = (self.choice.strategy.name().into(), self.choice.reason.clone());
        let record = snapshot::Correlation { paired: self.correlator.paired, strategy, reason, floor: self.floor() };
        save(Section::new(TOTALS).with_records([record]))
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        if let Some(side) = SIDES.iter().position(|prefix| section.name.starts_with(prefix)) {
            return self.sides[side].restore(section);
        } else if section.name != TOTALS {
            return self.correlator.restore(&section);
        }
        let snapshot::Correlation { paired, strategy, reason, floor } = section.record()?;
        let strategy = Strategy::ALL.into_iter().find(|it| it.name() == strategy).ok_or_else(mismatch)?;
        (self.choice, self.correlator.paired) = (Arc::new(Choice { strategy, reason }), paired);
        if self.is_lazy() && self.correlator.prober.is_none() {
            self.correlator.prober = Some(self.spare_prober.take().ok_or_else(mismatch)?);
        }
        self.correlator.prober.iter_mut().for_each(|prober| prober.floor = floor);
        Ok(())
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.sides.iter_mut().try_for_each(Side::finish_restore)?;
        if self.choice.strategy == Strategy::ArchiveFirst {
            self.wanted = self.correlator.wanted_by_precedents()?;
        }
        Ok(())
    }
}

fn starting_from(stamped: &RecordBatch, time: Time) -> Result<RecordBatch> {
    let starts = Stamps::of(stamped, stamped.num_columns() - STAMP_NAMES.len()).start;
    Ok(filter_record_batch(stamped, &starts.iter().map(|&start| start >= time).collect::<BooleanArray>())?)
}
