//! Collects evidence about the types that all values of a column can be read as.

use std::net::Ipv4Addr;

use arrow::datatypes::Field;
use chrono::Datelike;

use super::candidates::Candidates;
use super::cells::{self, NullMarkers};
use super::digits::Digits;
use super::numbers::{self, Amount, CREDIT_OR_DEBIT, NumberStyle};
use super::options::{EpochUnit, FileOptions};
use super::rules::{LIKELY_YEARS, TimeRule};
use super::split::Cell;
use super::tally::{Example, Kind, Origin, Tally};
use super::times::{ParsedTime, ParsedZone};

/// What the survey has learnt about one column: which types and formats fit all its values so far.
///
/// Call [`Self::observe`] for each cell in order. To profile a file in parallel, [`Self::fork`] the profile for each
/// chunk, and [`Self::merge`] the forks in the order of their chunks.
#[derive(Clone, Default)]
pub(super) struct ColumnProfile {
    pub name: String,
    /// The type that the statement gives the column, if any.
    pub given: Option<Field>,
    pub has_values: bool,
    pub markers: NullMarkers,
    /// The NULL markers that were seen, as the file spells them.
    pub marker_texts: Vec<String>,
    pub is_boolean: bool,
    pub numbers: NumberEvidence,
    pub times: TimeEvidence,
    pub tally: Tally,
    /// The first value after which only the type text was left.
    pub mismatch: Option<Example>,
}

/// The evidence for reading a column as numbers.
#[derive(Clone, Default)]
pub(super) struct NumberEvidence {
    pub styles: Candidates<NumberStyle>,
    /// Whether some value has a fraction after a point, and after a comma.
    fractions: [bool; 2],
    pub digits: Digits,
    /// The first value that a double would change.
    pub long: Option<Example>,
    /// The first value that is written like an identifier.
    pub code: Option<Example>,
    pub has_only_addresses: bool,
    pub has_only_labels: bool,
    /// The first two different currency or percent signs, each with a value that has it.
    pub units: Vec<(String, Example)>,
    /// The first value other than zero that has no unit.
    pub bare: Option<Example>,
}

/// The evidence for reading a column as times.
#[derive(Clone, Default)]
pub(super) struct TimeEvidence {
    pub rules: Candidates<TimeRule>,
    pub has_clock: bool,
    pub has_far_time: bool,
    pub has_short_year: bool,
    /// Whether some time is after 1970-01-01, which for a time of day means 24 hours or more.
    pub passes_first_day: bool,
    /// The first time that has a zone, the first that has none, and the first whose zone is ambiguous.
    pub zoned: [Option<String>; 3],
    /// One example of each length of text, which is a cheap way to keep one of each format.
    pub examples: Vec<String>,
    /// A bit for the length of each example.
    lengths: u64,
}

/// Whether one of `cells` is a number, a time or a boolean.
pub(super) fn has_value(cells: &[Cell<'_>], options: &FileOptions) -> bool {
    cells.iter().any(|cell| ColumnProfile::of([cell], options).is_typed())
}

pub(super) fn has_time(cells: &[Cell<'_>], options: &FileOptions) -> bool {
    cells.iter().any(|cell| ColumnProfile::of([cell], options).is_time())
}

impl ColumnProfile {
    pub fn new(name: &str, given: Option<&Field>, options: &FileOptions) -> Self {
        let styles = Candidates::new(numbers::styles(options));
        let numbers = NumberEvidence { styles, has_only_addresses: true, has_only_labels: true, ..Default::default() };
        let rules = Candidates::new(TimeRule::all_for(name, given, options));
        let times = TimeEvidence { rules, ..Default::default() };
        Self { name: name.into(), given: given.cloned(), is_boolean: true, numbers, times, ..Self::default() }
    }

    /// Returns the profile of a column that has just these cells.
    pub fn of<'a>(cells: impl IntoIterator<Item = &'a Cell<'a>>, options: &FileOptions) -> Self {
        let mut profile = Self::new("", None, options);
        cells.into_iter().for_each(|cell| profile.observe(cell, Origin::default(), options));
        profile
    }

    /// Whether the column has values, and they are all booleans, all numbers or all times.
    pub fn is_typed(&self) -> bool {
        self.has_values && (self.is_boolean || self.numbers.styles.is_open || self.times.rules.is_open)
    }

    pub fn is_time(&self) -> bool {
        self.has_values && self.times.rules.is_open
    }

    pub fn observe(&mut self, cell: &Cell<'_>, origin: Origin<'_>, options: &FileOptions) {
        let Some(text) = cells::value(cell, options) else { return };
        if let marker @ 1.. = cells::marker(text, options) {
            self.markers |= marker;
            return self.keep_marker(text);
        }
        self.has_values = true;
        self.is_boolean = self.is_boolean && cells::boolean(text).is_some();
        let is_number = self.numbers.styles.is_open && self.numbers.observe(text, origin);
        let is_time = self.times.rules.is_open && self.times.observe(text, self.given.is_some(), options);
        if is_number || is_time {
            return self.tally.add(if is_number { Kind::Number } else { Kind::Time });
        }
        self.tally.observe(text, origin, options);
        if self.mismatch.is_none() && !self.is_boolean {
            self.mismatch = Some(origin.example(text));
        }
    }

    fn keep_marker(&mut self, text: &str) {
        if !self.marker_texts.iter().any(|known| known == text) {
            self.marker_texts.push(text.into());
        }
    }

    /// Returns a profile for later rows. It does not try the formats that this profile has already ruled out.
    pub fn fork(&self) -> Self {
        Self { tally: Tally::default(), ..self.clone() }
    }

    /// Adds what a fork has seen.
    pub fn merge(&mut self, later: Self) {
        self.has_values |= later.has_values;
        self.markers |= later.markers;
        later.marker_texts.iter().for_each(|text| self.keep_marker(text));
        self.is_boolean &= later.is_boolean;
        self.numbers.merge(later.numbers);
        self.times.merge(later.times);
        self.tally.merge(later.tally);
        self.mismatch = self.mismatch.take().or(later.mismatch);
    }
}

impl NumberEvidence {
    pub fn has_fractions(&self, style: NumberStyle) -> bool {
        self.fractions[usize::from(style.point == ',')]
    }

    /// Whether the values are in different units, so that the numbers alone could not be compared.
    pub fn has_mixed_units(&self) -> bool {
        // A bare 0.05 among percentages may mean 5%, and a bare amount among credits may be a debit.
        self.units.len() > 1
            || self.bare.is_some() && self.units.iter().any(|(unit, _)| unit == "%" || unit == CREDIT_OR_DEBIT)
    }

    /// Takes `text` into account, and returns whether it is a number in one of the remaining styles.
    fn observe(&mut self, text: &str, origin: Origin<'_>) -> bool {
        let amount = Amount::of(text);
        let written = amount.as_ref().map_or(text, |amount| &amount.number);
        let (fractions, digits, mut is_long) = (&mut self.fractions, &mut self.digits, false);
        // Every style reads digits alone in the same way.
        let number = if numbers::is_whole(written) {
            is_long = digits.observe(written);
            Some(written.into())
        } else {
            self.styles.narrow(written, |style, _| {
                let plain = style.plain(written)?;
                let has_fractions = &mut fractions[usize::from(style.point == ',')];
                *has_fractions = *has_fractions || !numbers::is_whole(&plain);
                is_long |= digits.observe(&plain);
                Some(plain)
            })
        };
        let Some(number) = number else { return false };
        if is_long {
            self.long.get_or_insert_with(|| origin.example(text));
        }
        if self.code.is_none() && numbers::is_code(&number) {
            self.code = Some(origin.example(text));
        }
        self.has_only_addresses = self.has_only_addresses && text.parse::<Ipv4Addr>().is_ok();
        self.has_only_labels &= amount.as_ref().is_some_and(|amount| amount.may_be_label);
        match amount.as_ref().map(|amount| &amount.unit).filter(|unit| !unit.is_empty()) {
            Some(unit) if self.is_new_unit(unit) => self.units.push((unit.clone(), origin.example(text))),
            None if self.bare.is_none() && number.parse() != Ok(0.0) => self.bare = Some(origin.example(text)),
            _ => {}
        }
        true
    }

    fn is_new_unit(&self, unit: &str) -> bool {
        self.units.len() < 2 && self.units.iter().all(|(known, _)| known != unit)
    }

    fn merge(&mut self, later: Self) {
        self.styles.merge(later.styles);
        self.fractions = [0, 1].map(|point| self.fractions[point] || later.fractions[point]);
        self.digits.merge(later.digits);
        self.long = self.long.take().or(later.long);
        self.code = self.code.take().or(later.code);
        self.bare = self.bare.take().or(later.bare);
        self.has_only_addresses &= later.has_only_addresses;
        self.has_only_labels &= later.has_only_labels;
        for unit in later.units {
            self.units.extend(self.is_new_unit(&unit.0).then_some(unit));
        }
    }
}

impl TimeEvidence {
    /// Whether `rule` is the preferred one of those that fit.
    pub fn is_by(&self, rule: TimeRule) -> bool {
        self.rules.is_open && self.rules.remaining.first() == Some(&rule)
    }

    /// Takes `text` into account, and returns whether it is a time by one of the remaining rules.
    fn observe(&mut self, text: &str, has_given_type: bool, options: &FileOptions) -> bool {
        let is_declared = has_given_type && options.epoch_unit != EpochUnit::Unknown;
        let is_plausible = |rule, time: &ParsedTime| match rule {
            // The format `%s` would fit every column of whole numbers, so it too counts only for likely years.
            TimeRule::Format if has_given_type || time.zone != ParsedZone::Absolute => true,
            TimeRule::Digits | TimeRule::Epoch(_) | TimeRule::SerialDays if is_declared => true,
            TimeRule::Iso | TimeRule::Ordered(_) | TimeRule::Clock => true,
            _ => LIKELY_YEARS.contains(&time.local.year()),
        };
        let read = |rule: TimeRule, first: Option<&ParsedTime>| match rule {
            // Once `timestamp_format` has fitted one value of a column, it must fit all of them.
            _ if first.is_some() && !options.timestamp_formats.is_empty() => None,
            TimeRule::Ordered(_) if first.is_some_and(|first| first.is_in_any_order) => first.copied(),
            _ => rule.read(text, &options.timestamp_formats).filter(|time| is_plausible(rule, time)),
        };
        let Some(moment) = self.rules.narrow(text, read) else { return false };
        self.has_clock |= moment.has_clock;
        self.has_short_year |= moment.has_short_year;
        self.has_far_time |= !(1678..2262).contains(&moment.local.year());
        self.passes_first_day = self.passes_first_day || (moment.local.year(), moment.local.ordinal()) > (1970, 1);
        let kind = match moment.zone {
            ParsedZone::Unnamed => 1,
            ParsedZone::Unclear => 2,
            _ => 0,
        };
        self.zoned[kind].get_or_insert_with(|| text.into());
        self.keep_example(text);
        true
    }

    #[inline]
    fn keep_example(&mut self, text: &str) {
        let bit = 1 << (text.len() % 64);
        if self.lengths & bit == 0 {
            self.lengths |= bit;
            self.examples.push(text.into());
        }
    }

    fn merge(&mut self, later: Self) {
        self.rules.merge(later.rules);
        self.has_clock |= later.has_clock;
        self.has_far_time |= later.has_far_time;
        self.has_short_year |= later.has_short_year;
        self.passes_first_day |= later.passes_first_day;
        self.zoned.iter_mut().zip(later.zoned).for_each(|(own, later)| *own = own.take().or(later));
        later.examples.iter().for_each(|text| self.keep_example(text));
    }
}
