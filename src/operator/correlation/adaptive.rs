//! Decides when a continuous correlation under `auto` changes its strategy.
//!
//! While it is eager, both sides' rates can be seen, and a survey of them picks the strategy. While it is lazy,
//! only the cost can. It goes back once laziness has lost as much as going back will cost, so it never loses more
//! than about twice that.

use super::choice::{Obstacles, Survey};
use super::plan::CorrelationPlan;
use crate::pattern::strategy::{Choice, Strategy};

/// How many rows a survey takes, at first and at most. It takes longer after each choice that did not last.
const SURVEY_ROWS: std::ops::RangeInclusive<usize> = 8_192..=4_194_304;
/// A loss of fewer rows than this is not worth a change.
const SMALL_LOSS: f64 = 4_096.0;

/// Keeps the accounts by which the strategy is changed.
pub(super) struct Adaptive {
    obstacles: Obstacles,
    pub survey: Survey,
    survey_rows: usize,
    /// In rows that eager matching could have done instead.
    loss: f64,
    gain: f64,
}

/// What some lazy matching took, in rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    pub read: u64,
    pub matched: u64,
    /// What an eager one would have matched.
    pub passed: u64,
    /// A probe is a hit if any of it was known, and a miss if any was not.
    pub hits: u64,
    pub misses: u64,
}

impl Adaptive {
    pub fn new(obstacles: Obstacles) -> Self {
        Self { obstacles, survey: Survey::default(), survey_rows: *SURVEY_ROWS.start(), loss: 0.0, gain: 0.0 }
    }

    /// After an eager step: the choice, if the survey is complete.
    pub fn conclude(&mut self, plan: &CorrelationPlan) -> Option<Choice> {
        (self.survey.rows() >= self.survey_rows).then(|| std::mem::take(&mut self.survey).choose(plan, &self.obstacles))
    }

    /// After a lazy step: the choice to be eager, if that is due. `catching_up` is how many rows that would take.
    pub fn weigh(&mut self, strategy: Strategy, effort: Effort, catching_up: impl FnOnce() -> u64) -> Option<Choice> {
        let loss = 0.25 * effort.read as f64 + 2.0 * effort.matched as f64 - effort.passed as f64;
        (self.loss, self.gain) = ((self.loss + loss).max(0.0), self.gain + (-loss).max(0.0));
        if self.loss <= SMALL_LOSS || self.loss <= SMALL_LOSS + catching_up() as f64 {
            return None;
        }
        let has_paid = self.gain > 4.0 * self.loss;
        self.survey_rows = if has_paid { *SURVEY_ROWS.start() } else { (2 * self.survey_rows).min(*SURVEY_ROWS.end()) };
        (self.loss, self.gain) = (0.0, 0.0);
        Some(Choice { strategy: Strategy::Eager, reason: format!("{strategy} had come to match most rows") })
    }
}
