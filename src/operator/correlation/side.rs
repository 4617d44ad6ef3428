//! One side of a continuous correlation: its rows are put in order and matched, and its matches filtered and projected.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::adaptive::Effort;
use super::choice::Survey;
use crate::error::Result;
use crate::kernels::budget::Budget;
use crate::operator::matcher::{MatchPlan, Matcher, Wanted};
use crate::operator::ordering::Ordering;
use crate::operator::runtime::{Delta, Operator, Resources, Save, Section, Stats, Watermark};
use crate::operator::spec::Mode;
use crate::operator::steps::Steps;
use crate::store::format::snapshot::{QUEUED, SIDES};
use crate::types::time::MAX_TIME;

/// A small dataflow of its own, whose matcher the correlation can look into, steer and clear.
pub(crate) struct Side {
    /// Which side it is.
    index: usize,
    /// What has been pushed and not yet been put in order.
    pub(super) input: Option<Delta>,
    ordering: Ordering,
    pub(super) matcher: Matcher,
    steps: Steps,
    /// Whether the ordering and the matcher have more to emit.
    pub(super) is_busy: [bool; 2],
    /// Whether its input will soon have more.
    expects_more: bool,
    /// That of its matches.
    pub(super) watermark: Watermark,
    /// The rows that have been offered to the matcher since this was last taken, and those that it has matched.
    pub(super) effort: Effort,
    resources: Resources,
}

impl Side {
    pub fn new(index: usize, ordering: Ordering, plan: Arc<MatchPlan>, steps: Steps, resources: &Resources) -> Self {
        Self {
            index,
            input: None,
            ordering,
            matcher: matcher(plan, resources),
            steps,
            is_busy: [false; 2],
            expects_more: false,
            watermark: Watermark::default(),
            effort: Effort::default(),
            resources: resources.clone(),
        }
    }

    pub(super) fn push(&mut self, delta: Delta) {
        self.input.get_or_insert_default().append(delta);
    }

    /// Returns the next stamped matches, and shows `survey` the rows that the matcher is offered.
    pub(super) fn poll(
        &mut self,
        budget: Budget,
        wanted: Option<&Wanted<'_>>,
        survey: Option<&mut Survey>,
    ) -> Result<Vec<RecordBatch>> {
        if let Some(input) = self.input.take_if(|_| self.is_busy == [false; 2]) {
            self.expects_more = input.has_more;
            self.ordering.push(0, input)?;
        }
        if !self.is_busy[1] {
            let ordered = self.ordering.poll(budget)?;
            survey.map(|survey| survey.note_rows(self.index, self.matcher.plan(), &ordered.rows)).transpose()?;
            self.effort.passed += ordered.row_count() as u64;
            self.is_busy[0] = ordered.has_more;
            self.matcher.push(0, Delta { has_more: ordered.has_more || self.expects_more, ..ordered })?;
        }
        let matched_before = self.matcher.shards.rows_in;
        let matches = self.matcher.poll_wanted(budget, wanted)?;
        self.effort.matched += self.matcher.shards.rows_in - matched_before;
        (self.is_busy[1], self.watermark) = (matches.has_more, matches.watermark);
        self.steps.apply(&matches.rows)
    }

    /// Forgets all that it has read.
    pub(super) fn clear(&mut self) {
        self.matcher = matcher(self.matcher.plan().clone(), &self.resources);
        self.ordering.clear();
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        stats.bytes += self.input.as_ref().map_or(0, Delta::bytes);
        self.ordering.add_to(stats);
        self.matcher.add_to(stats);
    }

    pub(super) fn save(&self, save: Save<'_>) -> Result<()> {
        let mut prefixed = |mut section: Section| {
            section.name.insert_str(0, SIDES[self.index]);
            save(section)
        };
        self.ordering.save(&mut prefixed)?;
        self.matcher.save(&mut prefixed)
    }

    /// For a section whose name has the prefix of this side.
    pub(super) fn restore(&mut self, mut section: Section) -> Result<()> {
        section.name.drain(..SIDES[self.index].len());
        if section.name == QUEUED[0] { self.ordering.restore(section) } else { self.matcher.restore(section) }
    }

    pub(super) fn finish_restore(&mut self) -> Result<()> {
        self.is_busy[1] = true;
        self.matcher.finish_restore()
    }
}

fn matcher(plan: Arc<MatchPlan>, resources: &Resources) -> Matcher {
    Matcher::new(plan, MAX_TIME, &Mode { is_live: true, ..Mode::default() }, resources)
}
