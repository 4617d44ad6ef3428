//! What all the values of a column can be read as.

use std::net::Ipv4Addr;
use std::ops::Range;

use arrow::datatypes::{DataType, Field, TimeUnit};
use chrono::Datelike;
use itertools::Itertools;

use super::cells::{self, Column, MARKERS, Markers, Reading};
use super::numbers::{self, Style};
use super::split::Cell;
use super::times::{Moment, Order, Rule, Zone};
use super::{EpochUnit, FileOptions};
use crate::error::{Code, Error, Result, abbreviate};
use crate::time::{self, MICROSECOND, SECOND};

/// A number is a time only in these years, unless the column's type says that it is one.
const LIKELY_YEARS: Range<i32> = 1980..2200;
const UNITS: [(i64, &str); 4] =
    [(SECOND, "seconds"), (1_000 * MICROSECOND, "milliseconds"), (MICROSECOND, "microseconds"), (1, "nanoseconds")];

/// The ways to read a column that are still open.
#[derive(Clone)]
struct Candidates<T> {
    /// Once none is left, these are the last that there were. They tell which value is at fault.
    ways: Vec<T>,
    is_open: bool,
    /// A value that two of them read differently.
    witness: Option<String>,
}

impl<T: Copy + PartialEq> Candidates<T> {
    fn new(ways: Vec<T>) -> Self {
        Self { is_open: !ways.is_empty(), ways, witness: None }
    }

    /// Keeps the ways that can read `text`, and returns what the first of them makes of it.
    fn narrow<V: PartialEq>(&mut self, text: &str, mut read: impl FnMut(T, Option<&V>) -> Option<V>) -> Option<V> {
        let (mut first, mut fitting) = (None, 0_u32);
        for (index, &way) in self.ways.iter().enumerate().filter(|_| self.is_open) {
            let Some(value) = read(way, first.as_ref()) else { continue };
            fitting |= 1 << index;
            match &first {
                Some(first) if *first != value => _ = self.witness.get_or_insert_with(|| abbreviate(text)),
                Some(_) => {}
                None => first = Some(value),
            }
        }
        self.is_open = fitting != 0;
        if self.is_open && fitting.count_ones() as usize != self.ways.len() {
            self.ways =
                self.ways.iter().enumerate().filter(|(index, _)| fitting >> index & 1 == 1).map(|it| *it.1).collect();
        }
        first
    }

    fn merge(&mut self, later: Self) {
        let common = self.ways.iter().copied().filter(|way| later.ways.contains(way)).collect_vec();
        let was_open = std::mem::replace(&mut self.is_open, false);
        if was_open && !common.is_empty() {
            (self.ways, self.is_open, self.witness) = (common, later.is_open, self.witness.take().or(later.witness));
        }
    }

    /// A value that the remaining ways disagree on.
    fn doubt(&self) -> Option<&str> {
        self.witness.as_deref().filter(|_| self.ways.len() > 1)
    }
}

#[derive(Clone)]
pub(super) struct Guess {
    name: String,
    given: Option<Field>,
    has_values: bool,
    markers: Markers,
    is_boolean: bool,
    numbers: Candidates<Style>,
    /// The points that some value has had.
    points: [bool; 2],
    has_code: bool,
    has_only_addresses: bool,
    /// The first value that was not of the type of those before it.
    misfit: Option<String>,
    /// Whether a whole number has been too long for a double.
    has_long_number: bool,
    times: Candidates<Rule>,
    has_clock: bool,
    has_far_time: bool,
    has_short_year: bool,
    /// A time with a zone, one with none, and one whose zone is unclear.
    zoned: [Option<String>; 3],
}

/// A count since 1970, in the one unit that makes it a time in the likely years.
pub(in crate::ingest) fn likely_time(count: &str) -> Option<chrono::NaiveDateTime> {
    let readings = UNITS.iter().filter_map(|&(unit, _)| Rule::Epoch(unit).read(count, None));
    readings.map(|moment| moment.local).find(|time| LIKELY_YEARS.contains(&time.year()))
}

/// As in `ts`, `EventTime` and `created_at`.
fn names_a_time(name: &str) -> bool {
    const ALIKE: [&str; 9] =
        ["update", "candidate", "validate", "mandate", "runtime", "uptime", "downtime", "lifetime", "timeout"];
    let name = name.to_lowercase();
    let rest = ALIKE.iter().fold(name.clone(), |name, word| name.replace(word, " "));
    let mut words = name.split(|next: char| !next.is_alphabetic());
    ["time", "date", "epoch"].iter().any(|part| rest.contains(part))
        || words.any(|word| matches!(word, "ts" | "at" | "day" | "created" | "updated"))
}

fn rules(name: &str, given: Option<&Field>, options: &FileOptions) -> Vec<Rule> {
    let spelled = match options.timestamp_format {
        Some(_) => vec![Rule::Format],
        None => [Order::Dmy, Order::Mdy, Order::Ymd].map(Rule::Ordered).into(),
    };
    let counted = match options.epoch_unit {
        EpochUnit::Nanoseconds(unit) => vec![Rule::Epoch(unit)],
        EpochUnit::Unknown if given.is_some() || names_a_time(name) => {
            UNITS.iter().map(|&(unit, _)| Rule::Epoch(unit)).chain([Rule::Digits]).collect()
        }
        _ => Vec::new(),
    };
    let is_time = given.is_none_or(|field| time::tick(field.data_type()).is_some());
    [spelled, counted].into_iter().flatten().filter(|_| is_time).collect()
}

impl Guess {
    pub fn new(name: &str, given: Option<&Field>, options: &FileOptions) -> Self {
        Self {
            name: name.into(),
            given: given.cloned(),
            has_values: false,
            markers: 0,
            is_boolean: true,
            numbers: Candidates::new(numbers::styles(options)),
            points: [false; 2],
            has_code: false,
            has_only_addresses: true,
            misfit: None,
            has_long_number: false,
            times: Candidates::new(rules(name, given, options)),
            has_clock: false,
            has_far_time: false,
            has_short_year: false,
            zoned: Default::default(),
        }
    }

    pub fn has_values(&self) -> bool {
        self.has_values
    }

    pub fn is_typed(&self) -> bool {
        self.has_values && (self.is_boolean || self.numbers.is_open || self.times.is_open)
    }

    /// Whether some whole number would change as a double.
    pub fn has_long_number(&self) -> bool {
        self.has_long_number
    }

    pub fn see(&mut self, cell: &Cell<'_>, options: &FileOptions) {
        let Some(text) = cells::value(cell, options).map(str::trim).filter(|text| !text.is_empty()) else { return };
        if let marker @ 1.. = cells::marker(text, options) {
            self.markers |= marker;
            return;
        }
        let was_typed = self.is_typed();
        self.has_values = true;
        self.has_only_addresses = self.has_only_addresses && text.parse::<Ipv4Addr>().is_ok();
        self.is_boolean = self.is_boolean && cells::boolean(text).is_some();
        let points = &mut self.points;
        let number = self.numbers.narrow(text, |style, _| {
            style.plain(text).inspect(|plain| points[usize::from(style.point == ',')] |= !numbers::is_whole(plain))
        });
        if let Some(number) = number {
            self.has_code |= numbers::is_code(&number);
            self.has_long_number |= numbers::is_beyond_doubles(&number);
        }
        self.see_time(text, options);
        if was_typed && !self.is_typed() {
            self.misfit = Some(abbreviate(text));
        }
    }

    fn see_time(&mut self, text: &str, options: &FileOptions) {
        let is_said = self.given.is_some() && options.epoch_unit != EpochUnit::Unknown;
        let read = |rule: Rule, first: Option<&Moment>| match rule {
            Rule::Ordered(_) if first.is_some_and(|first| first.is_in_any_order) => first.copied(),
            Rule::Epoch(_) | Rule::Digits => {
                rule.read(text, None).filter(|it| is_said || LIKELY_YEARS.contains(&it.local.year()))
            }
            _ => rule.read(text, options.timestamp_format.as_deref()),
        };
        let Some(moment) = self.times.narrow(text, read) else { return };
        self.has_clock |= moment.has_clock;
        self.has_short_year |= moment.has_short_year;
        self.has_far_time |= !(1678..2262).contains(&moment.local.year());
        let kind = match moment.zone {
            Zone::Unnamed => 1,
            Zone::Unclear => 2,
            _ => 0,
        };
        self.zoned[kind].get_or_insert_with(|| text.into());
    }

    /// `later` began as a copy of this, and has seen later rows.
    pub fn merge(&mut self, later: Self) {
        self.has_values |= later.has_values;
        self.markers |= later.markers;
        self.is_boolean &= later.is_boolean;
        self.numbers.merge(later.numbers);
        self.points = [0, 1].map(|point| self.points[point] || later.points[point]);
        self.has_code |= later.has_code;
        self.has_only_addresses &= later.has_only_addresses;
        self.misfit = self.misfit.take().or(later.misfit);
        self.has_short_year |= later.has_short_year;
        self.has_long_number |= later.has_long_number;
        self.times.merge(later.times);
        self.has_clock |= later.has_clock;
        self.has_far_time |= later.has_far_time;
        self.zoned.iter_mut().zip(later.zoned).for_each(|(own, later)| *own = own.take().or(later));
    }

    fn has_point(&self, style: Style) -> bool {
        self.points[usize::from(style.point == ',')]
    }

    fn ambiguous(&self, value: &str, doubt: &str, hint: String) -> Error {
        let message = format!("column \"{}\" is ambiguous: \"{value}\" {doubt}; give read_csv {hint}", self.name);
        Code::InvalidText.error(message)
    }

    fn time_reading(&self, options: &FileOptions) -> Result<Reading> {
        if let Some(value) = self.times.doubt().filter(|_| self.times.is_open) {
            let mark = if value.contains('/') { '/' } else { '-' };
            let year =
                if value.split([mark, ' ', 'T']).nth(2).is_some_and(|year| year.len() < 4) { "%y" } else { "%Y" };
            let clock = ["", " %H:%M", " %H:%M:%S"][value.matches(':').count().min(2)];
            let hint =
                format!("timestamp_format => '%d{mark}%m{mark}{year}{clock}' or '%m{mark}%d{mark}{year}{clock}'");
            return Err(self.ambiguous(value, "can have its day or its month first", hint));
        }
        match (&self.zoned, options.timezone) {
            ([_, _, Some(value)], None) => {
                Err(self.ambiguous(value, "has a zone that several places use", "a timezone".into()))
            }
            ([Some(_), Some(value), _], None) => {
                Err(self.ambiguous(value, "has no zone, and other times have one", "a timezone".into()))
            }
            _ => Ok(Reading::Time(self.times.ways[0])),
        }
    }

    /// `usual` is the decimal mark of the file, if that is known.
    fn style(&self, usual: Option<char>, delimiter: u8) -> Result<Style> {
        let (ways, doubt) = (&self.numbers.ways, self.numbers.doubt());
        match (doubt, usual) {
            (None, _) => Ok(ways[0]),
            (Some(_), Some(',')) if delimiter != b',' => Ok(ways[1]),
            (Some(_), Some('.')) => Ok(ways[0]),
            (Some(value), None) if value.contains('.') && delimiter == b',' => Ok(ways[0]),
            (Some(value), _) => {
                let hint = "decimal => ',' or decimal => '.', or the mark for thousands".into();
                Err(self.ambiguous(value, "can have a fraction or thousands", hint))
            }
        }
    }

    fn found_type(&self, style: &Result<Style>, may_group_by_points: bool, options: &FileOptions) -> DataType {
        let unit = if self.has_far_time { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
        match style {
            _ if !self.has_values => DataType::Utf8,
            _ if self.is_boolean => DataType::Boolean,
            _ if self.times.is_open && !self.has_clock => DataType::Date32,
            _ if self.times.is_open => DataType::Timestamp(unit, options.timezone.map(|_| "+00:00".into())),
            _ if !self.numbers.is_open || self.has_code || self.has_only_addresses => DataType::Utf8,
            // 1.100.200 is more likely the number of a version.
            Ok(style) if style.point == ',' && !self.has_point(*style) && !may_group_by_points => DataType::Utf8,
            Ok(style) if !self.has_point(*style) => DataType::Int64,
            _ if self.has_long_number => DataType::Utf8,
            _ => DataType::Float64,
        }
    }

    pub fn column(&self, usual: Option<char>, delimiter: u8, options: &FileOptions) -> Column {
        let style = self.style(usual, delimiter);
        let is_said = options.decimal.is_some() || options.thousands.is_some();
        let found = self.found_type(&style, is_said || delimiter == b';' || usual == Some(','), options);
        let field = self.given.clone().unwrap_or_else(|| Field::new("", found, true)).with_name(&self.name);
        let (reading, mut missing) = match field.data_type() {
            of if time::tick(of).is_some() => (self.time_reading(options), self.markers),
            of if of.is_numeric() => (style.map(Reading::Number), self.markers),
            of => (Ok(Reading::Plain), if of.is_string() { 0 } else { self.markers }),
        };
        if self.given.as_ref().is_some_and(|field| field.data_type().is_floating()) {
            missing &= !cells::marker("NaN", options);
        }
        let mut column = Column { field, reading, missing, note: None };
        column.note = self.note(&column, options);
        column
    }

    fn note(&self, column: &Column, options: &FileOptions) -> Option<String> {
        let unit = match column.reading {
            _ if self.given.is_some() || options.epoch_unit != EpochUnit::Unknown => None,
            Ok(Reading::Time(Rule::Epoch(unit))) => {
                UNITS.iter().find(|it| it.0 == unit).map(|it| format!("{} since 1970", it.1))
            }
            Ok(Reading::Time(Rule::Digits)) => Some("dates".into()),
            _ => None,
        };
        let markers =
            MARKERS.iter().enumerate().filter(|(bit, _)| column.missing >> bit & 1 == 1).map(|it| it.1).join(", ");
        let of_unit = unit.map(|unit| format!("numbers are taken for {unit}; epoch_unit => 'none' would keep them"));
        let of_markers =
            (column.missing != 0).then(|| format!("{markers} is taken for NULL; null_values would say otherwise"));
        let of_misfit = self
            .misfit
            .as_ref()
            .filter(|_| self.given.is_none())
            .map(|value| format!("all is text because of \"{value}\"; null_values or skip could leave that out"));
        let has_guessed_years = self.has_short_year && self.times.is_open && options.timestamp_format.is_none();
        let of_years = has_guessed_years
            .then(|| "a year of two digits is taken to come last; timestamp_format would say otherwise".into());
        of_unit.or(of_misfit).or(of_years).or(of_markers).map(|note| format!("in column \"{}\", {note}", self.name))
    }
}

/// The columns of one file. Each may settle what another leaves open.
pub(super) fn settle(guesses: &mut [Guess], delimiter: u8, options: &FileOptions) -> Result<Vec<Column>> {
    // `epoch_unit` is meant for the columns that are said to be times, if there are any.
    let is_counted =
        |guess: &Guess| guess.has_values && guess.times.is_open && matches!(guess.times.ways[..], [Rule::Epoch(_)]);
    let is_said = |guess: &Guess| guess.given.is_some() || names_a_time(&guess.name);
    if guesses.iter().any(|guess| is_counted(guess) && is_said(guess)) {
        guesses
            .iter_mut()
            .filter(|guess| is_counted(guess) && !is_said(guess))
            .for_each(|guess| guess.times.is_open = false);
    }
    let guesses = &*guesses;
    let points = guesses.iter().filter(|guess| guess.numbers.is_open && !guess.times.is_open).filter_map(|guess| {
        guess
            .numbers
            .ways
            .iter()
            .exactly_one()
            .ok()
            .filter(|style| style.point == '.' || guess.has_point(**style))
            .map(|style| style.point)
    });
    let usual = points.unique().exactly_one().ok();
    let mut columns = guesses.iter().map(|guess| guess.column(usual, delimiter, options)).collect_vec();
    let proven = columns.iter().fold(cells::marker("\\N", options), |all, column| all | column.missing);
    for (column, guess) in columns.iter_mut().zip(guesses).filter(|(column, _)| column.field.data_type().is_string()) {
        column.missing = if guess.given.is_some() { 0 } else { guess.markers & proven & cells::NEVER_WORDS };
        column.note = guess.note(column, options);
    }
    let asked = [
        ("timestamp_format", options.timestamp_format.is_some()),
        ("epoch_unit", matches!(options.epoch_unit, EpochUnit::Nanoseconds(_))),
    ];
    match asked.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _))
            if guesses.iter().any(Guess::has_values)
                && !columns.iter().any(|it| it.field.data_type().is_temporal()) =>
        {
            Err(Code::InvalidText
                .error(format!("no column has only times that fit {option}"))
                .with_hint("Say which one has, with types => ['TIMESTAMP', …], to see the value that does not fit."))
        }
        _ => Ok(columns),
    }
}
