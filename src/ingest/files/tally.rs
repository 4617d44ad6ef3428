//! Counts the kinds of values in a column, to explain why a column that is mostly numbers or times is text.

use std::sync::LazyLock;

use regex::Regex;

use super::limits::MAX_VALUE_BYTES;
use super::numbers::{self, Amount};
use super::options::FileOptions;
use super::rules::TimeRule;
use super::times::DateOrder;
use crate::error::abbreviate;

/// The most different outliers that are kept for a hint.
pub(super) const MAX_OUTLIERS: usize = 20;
/// After this many outliers in a row, only one value in this many is classified. That keeps a column of text cheap.
const SAMPLE_INTERVAL: u64 = 64;

/// The file and the line of a value.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin<'a> {
    pub file: &'a str,
    pub line: u64,
}

/// A value that a message may have to name.
#[derive(Clone)]
pub(super) struct Example {
    pub file: String,
    pub line: u64,
    pub text: String,
}

impl Origin<'_> {
    pub fn example(self, text: &str) -> Example {
        Example { file: self.file.into(), line: self.line, text: abbreviate(text) }
    }
}

/// What a single value looks like.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Kind {
    Number,
    Time,
    /// A number with a unit that is no currency, as in `21.5 kg`.
    Measure,
    /// A length of time or a time of day in a form that no rule reads, as in `9 days 01:00:00` or `1:02.5`.
    Duration,
    #[default]
    Text,
}

/// How many values of each kind a column has, with examples of the outliers: those that are neither numbers nor times.
#[derive(Clone, Default)]
pub(super) struct Tally {
    counts: [u64; 5],
    /// The first different outliers.
    pub outliers: Vec<Example>,
    /// The kind of the latest outlier, and how many outliers have come in a row.
    streak: (Kind, u64),
}

/// Returns the unit of a measurement, such as the `kg` of `21.5 kg`.
pub(super) fn unit_of_measure(text: &str) -> Option<&str> {
    let (number, unit) = text.split_at(text.rfind(|next: char| next.is_ascii_digit())? + 1);
    Some(unit.trim()).filter(|unit| (1..=5).contains(&unit.chars().count()) && number.parse::<f64>().is_ok())
}

fn kind_of(text: &str, options: &FileOptions) -> Kind {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static DURATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(-?\d+ days?,? \+?)?\d+(:\d\d){1,2}(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)?$").expect("it is a constant")
    });
    if text.len() > MAX_VALUE_BYTES || !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return Kind::Text;
    }
    let amount = Amount::of(text);
    let number = amount.as_ref().map_or(text, |amount| &amount.number);
    let mut rules = DateOrder::ALL.map(TimeRule::Ordered).into_iter().chain([TimeRule::Format, TimeRule::Clock]);
    if numbers::styles(options).iter().any(|style| style.plain(number).is_some()) {
        Kind::Number
    } else if rules.any(|rule| rule.read(text, &options.timestamp_formats).is_some()) {
        Kind::Time
    } else if DURATION.is_match(text) {
        Kind::Duration
    } else {
        unit_of_measure(text).map_or(Kind::Text, |_| Kind::Measure)
    }
}

impl Tally {
    pub fn count(&self, kind: Kind) -> u64 {
        self.counts[kind as usize]
    }

    /// Whether at least half of the values are of these kinds.
    pub fn is_mostly(&self, kinds: &[Kind]) -> bool {
        let count: u64 = kinds.iter().map(|&kind| self.count(kind)).sum();
        count > 0 && 2 * count >= self.counts.iter().sum()
    }

    /// Counts a number or a time.
    #[inline]
    pub fn add(&mut self, kind: Kind) {
        self.counts[kind as usize] += 1;
        self.streak.1 = 0;
    }

    /// Counts a value whose kind is not known yet.
    #[inline]
    pub fn observe(&mut self, text: &str, origin: Origin<'_>, options: &FileOptions) {
        if self.streak.1 < SAMPLE_INTERVAL || self.streak.1.is_multiple_of(SAMPLE_INTERVAL) {
            match kind_of(text, options) {
                kind @ (Kind::Number | Kind::Time) => return self.add(kind),
                kind => self.streak.0 = kind,
            }
            if self.outliers.len() < MAX_OUTLIERS {
                self.keep(origin.example(text));
            }
        }
        self.counts[self.streak.0 as usize] += 1;
        self.streak.1 += 1;
    }

    fn keep(&mut self, outlier: Example) {
        if self.outliers.len() < MAX_OUTLIERS && self.outliers.iter().all(|known| known.text != outlier.text) {
            self.outliers.push(outlier);
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.counts = std::array::from_fn(|kind| self.counts[kind] + later.counts[kind]);
        later.outliers.into_iter().for_each(|outlier| self.keep(outlier));
    }
}
