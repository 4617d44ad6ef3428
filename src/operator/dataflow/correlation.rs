//! A correlation in a dataflow. Its strategy can change between any two steps.
//!
//! With `archive_first`, the left side's rows pass a gate, which can be opened or closed at any time.
//!
//! With `live_first`, the right side's matcher stands empty, and its stream is probed instead. What keeps a change
//! of that exact is the *floor*. Every precedent that starts before the floor and can still pair is at hand, and is
//! in snapshots. Every row from the floor on is kept from retention. So the precedents from the floor on can be
//! dropped at any time, and found again by either strategy.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;

use super::steering::{Effort, Steering};
use super::{Arrival, Delta, Inputs, Load, Matching, Probed};
use crate::error::Result;
use crate::operator::correlator::{Choice, Correlator, LEFT, Obstacles, ProbeCounts, Prober, RIGHT};
use crate::operator::matcher::Unsettled;
use crate::operator::snapshot::{Piece, Restore, Save, misfit};
use crate::operator::spans::{KeySpans, Span};
use crate::operator::stamps::{STAMP_NAMES, Stamps};
use crate::operator::{Resources, Steps, Wanted};
use crate::pattern::strategy::Strategy;
use crate::store::{Key, Progress};
use crate::types::time::{END, MIN_TIME, Time};

/// Why the right side cannot be matched lazily.
pub(crate) const PREV_AND_RETENTION: &str =
    "PREV reads before the right match, where retention could have deleted the row";

/// A pattern, with the filters and projections of its stamped matches.
pub(crate) struct Side {
    pub matching: Matching,
    pub steps: Steps,
}

impl Side {
    fn find(&mut self, rows: &Delta, wanted: Option<&Wanted<'_>>) -> Result<Delta> {
        let matches = self.matching.find(rows, wanted)?;
        Ok(Delta { rows: self.steps.apply(matches.rows)?, ..matches })
    }
}

pub(crate) struct Correlation {
    left: Side,
    right: Side,
    correlator: Correlator,
    choice: Arc<Choice>,
    /// Whether `reprise.correlation` was `eager`. Its snapshots then say nothing of strategy.
    is_plain: bool,
    /// Present if the strategy can change.
    steering: Option<Steering>,
    /// Present if it is, or can become, `live_first`.
    probing: Option<Probing>,
    /// In place of that, where only a snapshot from before the stream was given a retention can call for it.
    spare_probing: Option<Probing>,
    /// With `archive_first`, the starts that the precedents want of the left side.
    wanted: KeySpans,
    /// No left match that is ready from now on ends before this, unless one of its attempts is open.
    reached: Time,
    /// With `live_first`, how many left rows the next step can have the precedents of.
    lazy_appetite: usize,
    resources: Resources,
}

struct Probing {
    input: usize,
    prober: Prober,
    floor: Time,
    /// When the floor is next raised for the sake of retention.
    next_raise: Time,
}

impl Correlation {
    /// `prober` comes with the input that it reads, unless the right side has an obstacle other than retention.
    pub fn new(
        [left, right]: [Side; 2],
        correlator: Correlator,
        asked: Option<Strategy>,
        obstacles: Obstacles,
        prober: Option<(usize, Prober)>,
        resources: &Resources,
    ) -> Self {
        let probing = prober.map(|(input, prober)| Probing { input, prober, floor: MIN_TIME, next_raise: MIN_TIME });
        let (probing, spare_probing) = if obstacles.allow(RIGHT) { (probing, None) } else { (None, probing) };
        let settled = obstacles.settle(asked);
        let steering = settled.is_none().then(|| Steering::new(obstacles));
        // Starting lazily costs nothing up front, however long the history is.
        let strategy = if probing.is_some() { Strategy::LiveFirst } else { Strategy::Eager };
        let choice = settled.unwrap_or(Choice { strategy, reason: "it starts so, until the rates are known".into() });
        let probing = probing.filter(|_| choice.strategy == Strategy::LiveFirst);
        Self {
            left,
            right,
            correlator,
            choice: Arc::new(choice),
            is_plain: asked == Some(Strategy::Eager),
            steering,
            probing,
            spare_probing,
            wanted: KeySpans::default(),
            reached: MIN_TIME,
            lazy_appetite: usize::MAX,
            resources: resources.clone(),
        }
    }

    /// Its batches end in the stamps of the left matches.
    pub(super) fn step(&mut self, inputs: &Inputs) -> Result<Delta> {
        let (strategy, recency) = (self.choice.strategy, self.correlator.plan().recency);
        let (counts, left_rows_matched) = (self.probe_counts(), self.left.matching.matcher.rows_in());
        let (left_rows, right_rows) = (self.left.matching.read(inputs)?, self.right.matching.read(inputs)?);

        let past = self.right.find(&right_rows, None)?;
        past.rows.iter().try_for_each(|batch| self.correlator.push_right(batch))?;
        let new = if strategy == Strategy::ArchiveFirst {
            self.wanted.merge(self.correlator.wanted_by(RIGHT, &past.rows)?);
            let unsettled =
                Unsettled { matcher: &self.right.matching.matcher, watermark: past.complete_before(), recency };
            self.left.find(&left_rows, Some(&Wanted::so_far(&self.wanted, unsettled)))?
        } else {
            self.left.find(&left_rows, None)?
        };
        let ready = self.correlator.take_ready(new.rows.clone(), past.complete_before())?;
        if strategy == Strategy::LiveFirst {
            self.probe(inputs, &self.correlator.wanted_by(LEFT, &ready)?)?;
            self.lazy_appetite = self.correlator.next_round(left_rows.row_count()).unwrap_or(self.lazy_appetite);
        }
        let rows = self.pair(&ready)?;
        let watermark = new.watermark.min(self.correlator.waiting_since());
        let output = Delta { rows, watermark, finished: new.finished && past.finished };
        if output.finished {
            return Ok(output);
        }

        let passed = self.reached..new.complete_before().min(past.complete_before()).max(self.reached);
        self.reached = passed.end;
        self.tidy(inputs, new.complete_before())?;
        self.yield_to_retention(inputs)?;
        let ProbeCounts { rows_read, rows_matched, .. } = self.probe_counts();
        let (plan, floor) = (self.correlator.plan(), self.reached.saturating_sub(recency));
        let choice = match (&mut self.steering, strategy, &self.probing) {
            (None, ..) => None,
            (Some(steering), Strategy::LiveFirst, Some(Probing { input, prober, .. })) => {
                let (history, from) = (&inputs[*input].history, first_needed(prober, floor));
                let (read, matched) = (rows_read - counts.rows_read, rows_matched - counts.rows_matched);
                let effort = Effort { read, matched, passed: history.rows_within(passed) };
                steering.weigh(strategy, effort, || history.rows_within(from..self.reached))
            }
            (Some(steering), Strategy::ArchiveFirst, _) => {
                let (passed, matched) =
                    (left_rows.row_count() as u64, self.left.matching.matcher.rows_in() - left_rows_matched);
                steering.weigh(strategy, Effort { read: passed, matched, passed }, || 0)
            }
            (Some(steering), ..) => {
                for (side, pattern, rows, matches) in
                    [(LEFT, &self.left, left_rows, new), (RIGHT, &self.right, right_rows, past)]
                {
                    steering.survey.note_rows(side, pattern.matching.plan(), &rows.rows)?;
                    steering.survey.note_matches(side, plan, &matches.rows)?;
                }
                steering.conclude(plan)
            }
        };
        choice.map(|choice| self.adopt(choice, inputs)).transpose()?;
        Ok(output)
    }

    /// A left match can be left out if the sum or the like of its pairs raises an error.
    fn pair(&mut self, ready: &[RecordBatch]) -> Result<Vec<RecordBatch>> {
        let errors = &self.resources.errors;
        if !errors.is_tolerant() {
            return self.correlator.pair(ready);
        }
        let paired =
            ready.iter().map(|batch| errors.sift(batch, |left| self.correlator.pair(std::slice::from_ref(left))));
        Ok(paired.collect::<Result<Vec<_>>>()?.concat().concat())
    }

    /// Probes that read `PREV` keep every row of their stream, so they end once that has been given a retention.
    fn yield_to_retention(&mut self, inputs: &Inputs) -> Result<()> {
        let keeps_all = |Probing { input, prober, .. }: &Probing| {
            prober.plan().pattern.context_rows() > 0 && inputs[*input].history.stream.options.retention.is_some()
        };
        if self.probing.as_ref().is_some_and(keeps_all) {
            if self.choice.strategy == Strategy::LiveFirst {
                self.adopt(Choice { strategy: Strategy::Eager, reason: PREV_AND_RETENTION.into() }, inputs)?;
            }
            (self.probing, self.steering) = (None, None);
        }
        Ok(())
    }

    fn probe_counts(&self) -> ProbeCounts {
        self.probing.as_ref().map(|probing| probing.prober.counts).unwrap_or_default()
    }

    fn probe(&mut self, inputs: &Inputs, wanted: &KeySpans) -> Result<()> {
        let Some(Probing { input, prober, floor, .. }) = &mut self.probing else { return Ok(()) };
        self.correlator.probe(prober, &inputs[*input].history, wanted, *floor)
    }

    /// Drops the precedents from the floor up to `until`.
    fn forget(&mut self, until: Time) -> Result<()> {
        let Some(Probing { prober, floor, .. }) = &mut self.probing else { return Ok(()) };
        self.correlator.forget(prober, *floor, until)
    }

    /// The precedents that start before this could not be found again.
    fn irreplaceable_before(&self) -> Time {
        self.probing
            .as_ref()
            .filter(|_| self.choice.strategy == Strategy::LiveFirst)
            .map_or(END, |probing| probing.floor)
    }

    /// Lets go of the rows and the precedents that are no longer needed.
    fn tidy(&mut self, inputs: &Inputs, left_watermark: Time) -> Result<()> {
        let (recency, is_lazy) = (self.correlator.plan().recency, self.choice.strategy == Strategy::LiveFirst);
        match &mut self.probing {
            Some(probing) if !is_lazy => probing.floor = probing.floor.max(self.reached.saturating_sub(recency)),
            Some(Probing { input, next_raise, .. }) if self.reached > *next_raise => {
                // Each left attempt that the floor passes costs a probe, so it stays behind most of them.
                if let Some(lag) =
                    inputs[*input].history.stream.options.retention.map(|retention| retention.max(recency) / 8)
                {
                    *next_raise = self.reached.saturating_add(lag);
                    self.raise_floor(inputs, self.reached.saturating_sub(lag))?;
                }
            }
            _ => {}
        }
        let prober = self.probing.as_ref().map(|probing| &probing.prober).filter(|_| is_lazy);
        let (is_due, is_uncached) =
            (self.correlator.is_due_to_sweep(prober), prober.is_some_and(|prober| !prober.has_cache()));
        if is_due {
            self.sweep(self.irreplaceable_before(), left_watermark)?;
        }
        match self.choice.strategy {
            Strategy::LiveFirst if is_uncached => self.forget(END),
            Strategy::LiveFirst if is_due => self.forget(self.reached.saturating_sub(recency)),
            Strategy::ArchiveFirst if is_due => {
                self.correlator.wanted_by_precedents().map(|wanted| self.wanted = wanted)
            }
            _ => Ok(()),
        }
    }

    fn sweep(&mut self, until: Time, left_watermark: Time) -> Result<()> {
        self.correlator.sweep(until, left_watermark, self.left.matching.matcher.undecided().map(|(_, times)| times))
    }

    /// Raises the floor to the recency before `end`, having fetched the precedents for open left attempts that can end
    /// earlier. Where the partition of those is not known, the floor stays below them.
    fn raise_floor(&mut self, inputs: &Inputs, mut end: Time) -> Result<()> {
        let (plan, mut wanted) = (self.correlator.plan().clone(), KeySpans::default());
        for (key, (first, last)) in self.left.matching.matcher.undecided() {
            if !plan.shares_keys {
                end = end.min(first);
            } else if first < end {
                wanted.add(key, Span::whole(first.saturating_sub(plan.recency)..last.min(end)));
            }
        }
        self.probe(inputs, &wanted)?;
        self.probing.iter_mut().for_each(|probing| probing.floor = probing.floor.max(end.saturating_sub(plan.recency)));
        Ok(())
    }

    /// Every change is to or from eager.
    fn adopt(&mut self, choice: Choice, inputs: &Inputs) -> Result<()> {
        match (self.choice.strategy, choice.strategy) {
            (Strategy::LiveFirst, _) => {
                self.raise_floor(inputs, self.reached)?;
                self.forget(END)?;
                self.catch_up(inputs)?;
            }
            (_, Strategy::LiveFirst) => {
                self.right.matching.clear(&self.resources);
                self.forget(END)?;
            }
            (_, Strategy::ArchiveFirst) => self.wanted = self.correlator.wanted_by_precedents()?,
            (_, Strategy::Eager) => self.wanted = KeySpans::default(),
        }
        self.choice = Arc::new(choice);
        Ok(())
    }

    /// Gives the right side's matcher the rows from the floor up to where its input has got.
    fn catch_up(&mut self, inputs: &Inputs) -> Result<()> {
        let Some(Probing { input, prober, floor, .. }) = &self.probing else { return Ok(()) };
        let (Arrival { history, progress: goal, .. }, input, floor) = (&inputs[*input], *input, *floor);
        let mut scan =
            history.between(&prober.plan().columns, Key::before(first_needed(prober, floor)), goal.through)?;
        let mut inputs = inputs.to_vec();
        self.right.matching.clear(&self.resources);
        loop {
            let (chunks, is_last) = scan.next_round(self.right.matching.appetite(), self.resources.round_bytes())?;
            let reached =
                chunks.last().filter(|_| !is_last).map(|chunk| Progress { through: chunk.last_key(), finished: false });
            inputs[input] = Arrival::new(chunks, reached.unwrap_or(*goal), history.clone())?;
            let rows = self.right.matching.read(&inputs)?;
            for batch in self.right.find(&rows, None)?.rows {
                self.correlator.push_right(&starting_from(&batch, floor)?)?;
            }
            if is_last {
                return Ok(());
            }
            if self.correlator.is_due_to_sweep(None) {
                self.sweep(END, self.reached)?;
            }
        }
    }

    pub(super) fn appetite(&self) -> usize {
        let is_right_read = self.choice.strategy != Strategy::LiveFirst;
        self.left.matching.appetite().min(if is_right_read {
            self.right.matching.appetite()
        } else {
            self.lazy_appetite
        })
    }

    pub(super) fn save(&self, save: Save<'_>) -> Result<()> {
        self.left.matching.save(save)?;
        self.right.matching.save(save)?;
        self.correlator.save(self.irreplaceable_before(), save)?;
        let (Choice { strategy, reason }, floor) =
            (Choice::clone(&self.choice), self.probing.as_ref().map_or(MIN_TIME, |probing| probing.floor));
        if self.is_plain { Ok(()) } else { save(Piece::Laziness { strategy, reason, floor }) }
    }

    pub(super) fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.left.matching.restore(next)?;
        self.right.matching.restore(next)?;
        self.correlator.restore(next)?;
        if self.is_plain {
            return Ok(());
        }
        let Piece::Laziness { strategy, reason, floor } = next.read()? else { return Err(misfit()) };
        if strategy == Strategy::LiveFirst {
            self.probing = self.probing.take().or(self.spare_probing.take());
        }
        self.probing.iter_mut().for_each(|probing| probing.floor = floor);
        self.choice = Arc::new(Choice { strategy, reason });
        match strategy {
            Strategy::LiveFirst if self.probing.is_none() => return Err(misfit()),
            Strategy::ArchiveFirst => self.wanted = self.correlator.wanted_by_precedents()?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn add_to(&self, load: &mut Load) {
        self.left.matching.add_to(load);
        self.right.matching.add_to(load);
        self.correlator.add_to(load);
        load.choices.push(self.choice.clone());
        load.probed.extend(self.probing.iter().map(|Probing { input, prober, floor, .. }| Probed {
            input: *input,
            from: first_needed(prober, *floor),
            is_lazy: self.choice.strategy == Strategy::LiveFirst,
        }));
    }
}

/// The earliest row that the attempts from `floor` on can read. The row before one of them can be of any age.
fn first_needed(prober: &Prober, floor: Time) -> Time {
    if prober.plan().pattern.context_rows() > 0 { MIN_TIME } else { floor }
}

fn starting_from(stamped: &RecordBatch, time: Time) -> Result<RecordBatch> {
    let starts = Stamps::of(stamped, stamped.num_columns() - STAMP_NAMES.len()).start;
    Ok(filter_record_batch(stamped, &starts.iter().map(|&start| start >= time).collect::<BooleanArray>())?)
}
