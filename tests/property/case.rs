//! Random clauses and rows, and their SQL.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub const VARIABLES: [char; 3] = ['A', 'B', 'C'];

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub id: i64,
    pub key: i64,
    /// In seconds.
    pub time: i64,
    pub value: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Variable(char),
    Start,
    End,
    Timeout,
    Sequence(Vec<Pattern>),
    Alternatives(Vec<Pattern>),
    Permute(Vec<Pattern>),
    Exclude(Box<Pattern>),
    Repeat { body: Box<Pattern>, min: usize, max: Option<usize>, greedy: bool },
}

/// Whose rows a term reads. The subset `U` has the first two variables of the pattern.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Of {
    All,
    Variable(char),
    Subset,
}

#[derive(Clone, Debug)]
pub enum Term {
    Constant(i64),
    /// `PREV` or `NEXT` by `offset`, of `FIRST` or `LAST`.
    Value {
        of: Of,
        first: bool,
        skip: usize,
        offset: isize,
    },
    Sum(Of),
    Max(Of),
    Count(Of),
    /// Of the row this far before the last.
    LabelCode(usize),
    MatchNumber,
}

#[derive(Clone, Debug)]
pub enum Condition {
    Compare(Term, &'static str, Term),
    And(Box<Condition>, Box<Condition>),
    Or(Box<Condition>, Box<Condition>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    PastLastRow,
    NextRow,
    To { of: Of, first: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    OneRow,
    Incremental,
    ShowEmpty,
    OmitEmpty,
    WithUnmatched,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub pattern: Pattern,
    pub variables: Vec<char>,
    pub conditions: Vec<(char, Condition)>,
    /// Each with whether it is `FINAL`.
    pub measures: Vec<(Term, bool)>,
    pub within: Option<i64>,
    pub skip: Skip,
    pub mode: Mode,
    pub rows: Vec<Row>,
}

struct Maker {
    random: StdRng,
    variables: Vec<char>,
    mode: Mode,
    has_within: bool,
    /// Whether conditions may read the match so far, and not only neighbouring rows.
    reads_match: bool,
}

impl Case {
    /// With `is_long`, the case is too large for the oracle, but small enough for the engines.
    pub fn new(seed: u64, is_long: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let modes = [
            Mode::OneRow,
            Mode::OneRow,
            Mode::OneRow,
            Mode::Incremental,
            Mode::ShowEmpty,
            Mode::OmitEmpty,
            Mode::WithUnmatched,
        ];
        let (mode, within) =
            (*modes.choose(&mut random).unwrap(), random.random_bool(0.5).then(|| random.random_range(1..9)));
        let reads_match = random.random_bool(0.5) && (!is_long || within.is_some());
        let mut maker = Maker { random, variables: Vec::new(), mode, has_within: within.is_some(), reads_match };
        let pattern = loop {
            let pattern = maker.pattern(3);
            if !maker.variables.is_empty() {
                break pattern;
            }
        };
        let defined = maker.variables.clone().into_iter().filter(|_| maker.random.random_bool(0.85)).collect_vec();
        let conditions = defined.into_iter().map(|variable| (variable, maker.condition())).collect();
        let measures =
            (0..maker.random.random_range(0..4)).map(|_| (maker.term(true), maker.random.random())).collect();
        let skip = match maker.random.random_range(0..8) {
            0 if mode != Mode::Incremental => Skip::To { of: maker.of_a_variable(), first: maker.random.random() },
            ..4 => Skip::NextRow,
            _ => Skip::PastLastRow,
        };
        let count = if is_long { 400 } else { maker.random.random_range(1..20) };
        Self {
            pattern,
            conditions,
            measures,
            within,
            skip,
            mode,
            rows: maker.rows(count, is_long),
            variables: maker.variables,
        }
    }

    pub fn subset(&self) -> &[char] {
        &self.variables[..self.variables.len().min(2)]
    }

    /// Its columns are the key, the row's id if all rows are given, the first row's id, the number of
    /// rows, the measures, and the second at which the match was decided.
    pub fn query(&self, source: &str) -> String {
        let has_all_rows = !matches!(self.mode, Mode::OneRow | Mode::Incremental);
        let measures = self
            .measures
            .iter()
            .enumerate()
            .map(|(at, (term, is_final))| format!("{} AS m{at}, ", term.sql(*is_final)))
            .join("");
        let selected = (0..self.measures.len()).map(|at| format!("m{at}, ")).join("");
        let rows_per_match = match self.mode {
            Mode::OneRow | Mode::Incremental => "ONE ROW PER MATCH",
            Mode::ShowEmpty => "ALL ROWS PER MATCH",
            Mode::OmitEmpty => "ALL ROWS PER MATCH OMIT EMPTY MATCHES",
            Mode::WithUnmatched => "ALL ROWS PER MATCH WITH UNMATCHED ROWS",
        };
        let skip = match self.skip {
            Skip::PastLastRow => "PAST LAST ROW".into(),
            Skip::NextRow => "TO NEXT ROW".into(),
            Skip::To { of, first } => {
                format!("TO {} {}", if first { "FIRST" } else { "LAST" }, of.prefix().trim_end_matches('.'))
            }
        };
        let definitions =
            self.conditions.iter().map(|(variable, condition)| format!("{variable} AS {}", condition.sql())).join(", ");
        format!(
            "SELECT k, {}opening, n, {selected}to_unixtime(decided) AS decided FROM {source} MATCH_RECOGNIZE (
               PARTITION BY k ORDER BY ts
               MEASURES FIRST(id) AS opening, count(*) AS n, {measures}MATCH_DECIDED_AT() AS decided
               {rows_per_match} AFTER MATCH SKIP {skip} {}
               PATTERN ({}) {}
               SUBSET U = ({}) {} {definitions})",
            if has_all_rows { "id, " } else { "" },
            if self.mode == Mode::Incremental { "INCREMENTAL MATCH" } else { "" },
            self.pattern.sql(),
            self.within.map(|seconds| format!("WITHIN INTERVAL '{seconds}' SECOND")).unwrap_or_default(),
            self.subset().iter().join(", "),
            if definitions.is_empty() { "" } else { "DEFINE" },
        )
    }
}

pub const COLUMNS: &str = "id BIGINT, k BIGINT, ts TIMESTAMP, v BIGINT";

pub fn timestamp(seconds: i64) -> String {
    format!("'{}'", chrono::DateTime::from_timestamp(seconds, 0).unwrap().naive_utc())
}

pub fn values(rows: &[Row]) -> String {
    let value = |row: &Row| row.value.map_or("NULL".into(), |value| value.to_string());
    format!(
        "VALUES {}",
        rows.iter().map(|row| format!("({}, {}, {}, {})", row.id, row.key, timestamp(row.time), value(row))).join(", ")
    )
}

impl Maker {
    fn pattern(&mut self, depth: u32) -> Pattern {
        let parts = |maker: &mut Self, most| {
            (0..maker.random.random_range(2..=most)).map(|_| maker.pattern(depth - 1)).collect()
        };
        let pattern = match self.random.random_range(if depth == 0 { 0..20 } else { 12 + 2 * depth..44 }) {
            0 => Pattern::Start,
            1 if self.mode != Mode::Incremental => Pattern::End,
            2 | 3 if self.mode != Mode::Incremental && self.has_within => Pattern::Timeout,
            4 => Pattern::Sequence(Vec::new()),
            kind if kind < 26 => {
                let variable = *VARIABLES.choose(&mut self.random).unwrap();
                self.variables.extend((!self.variables.contains(&variable)).then_some(variable));
                Pattern::Variable(variable)
            }
            26 if depth == 1 => Pattern::Permute(parts(self, 3)),
            27 if self.mode != Mode::WithUnmatched => Pattern::Exclude(Box::new(self.pattern(depth - 1))),
            28..33 => Pattern::Alternatives(parts(self, 2)),
            _ => Pattern::Sequence(parts(self, 3)),
        };
        let bounds =
            [(0, None), (1, None), (1, None), (0, Some(1)), (2, None), (1, Some(2)), (0, Some(3)), (2, Some(2))];
        let (min, max) = *bounds.choose(&mut self.random).unwrap();
        match self.random.random_bool(0.4) {
            true => Pattern::Repeat { body: Box::new(pattern), min, max, greedy: self.random.random_bool(0.7) },
            false => pattern,
        }
    }

    fn of_a_variable(&mut self) -> Of {
        if self.random.random_bool(0.2) {
            Of::Subset
        } else {
            Of::Variable(*self.variables.choose(&mut self.random).unwrap())
        }
    }

    fn term(&mut self, reads_match: bool) -> Term {
        let of = if self.random.random_bool(0.3) { Of::All } else { self.of_a_variable() };
        let offset = *[-2, -1, -1, -1, 0, 0, 0, 0, 1].choose(&mut self.random).unwrap();
        match self.random.random_range(0..if reads_match { 13 } else { 4 }) {
            0 | 1 => Term::Constant(self.random.random_range(0..5)),
            2 | 3 => Term::Value { of: Of::All, first: false, skip: 0, offset },
            4..8 => {
                Term::Value { of, first: self.random.random(), skip: usize::from(self.random.random_bool(0.2)), offset }
            }
            8 => Term::Sum(of),
            9 => Term::Max(of),
            10 => Term::Count(of),
            11 => Term::LabelCode(self.random.random_range(0..2)),
            _ => Term::MatchNumber,
        }
    }

    fn condition(&mut self) -> Condition {
        let own_value = Term::Value { of: Of::All, first: false, skip: 0, offset: 0 };
        match self.random.random_range(0..10) {
            0 => Condition::And(Box::new(self.condition()), Box::new(self.condition())),
            1 | 2 => Condition::Or(Box::new(self.condition()), Box::new(self.condition())),
            kind => Condition::Compare(
                if kind == 3 { self.term(self.reads_match) } else { own_value },
                ["<", "<=", "<=", ">", ">=", ">=", "=", "<>", "<>"].choose(&mut self.random).unwrap(),
                self.term(self.reads_match),
            ),
        }
    }

    /// Long inputs have long runs of one value, which is what makes searches hard.
    fn rows(&mut self, count: i64, has_runs: bool) -> Vec<Row> {
        let (mut time, mut value) = (0, Some(2));
        let mut row = |id| {
            time += *[0, 1, 1, 1, 2, 5].choose(&mut self.random).unwrap();
            if !has_runs || self.random.random_bool(0.04) {
                value = self.random.random_bool(0.95).then(|| self.random.random_range(0..5));
            }
            Row { id, key: self.random.random_bool(0.25).into(), time, value }
        };
        (1..=count).map(&mut row).collect()
    }
}

impl Pattern {
    fn sql(&self) -> String {
        let list = |parts: &[Self], separator| parts.iter().map(Self::sql).join(separator);
        match self {
            Self::Variable(name) => name.to_string(),
            Self::Start => "^".into(),
            Self::End => "$".into(),
            Self::Timeout => "TIMEOUT".into(),
            Self::Sequence(parts) => format!("({})", list(parts, " ")),
            Self::Alternatives(parts) => format!("({})", list(parts, " | ")),
            Self::Permute(parts) => format!("PERMUTE({})", list(parts, ", ")),
            Self::Exclude(body) => format!("{{- {} -}}", body.sql()),
            Self::Repeat { body, min, max, greedy } => {
                format!(
                    "{}{{{min},{}}}{}",
                    body.sql(),
                    max.map(|max| max.to_string()).unwrap_or_default(),
                    if *greedy { "" } else { "?" }
                )
            }
        }
    }
}

impl Of {
    fn prefix(self) -> String {
        match self {
            Self::All => String::new(),
            Self::Variable(name) => format!("{name}."),
            Self::Subset => "U.".into(),
        }
    }
}

impl Term {
    fn sql(&self, is_final: bool) -> String {
        let semantics = if is_final { "FINAL " } else { "" };
        match *self {
            Self::Constant(value) => value.to_string(),
            Self::Value { of, first, skip, offset } => {
                let value = match (first, skip, is_final) {
                    (false, 0, false) => format!("{}v", of.prefix()),
                    _ => format!("{semantics}{}({}v, {skip})", if first { "FIRST" } else { "LAST" }, of.prefix()),
                };
                match offset {
                    0 => value,
                    _ => format!("{}({value}, {})", if offset < 0 { "PREV" } else { "NEXT" }, offset.abs()),
                }
            }
            Self::Sum(of) => format!("{semantics}sum({}v)", of.prefix()),
            Self::Max(of) => format!("{semantics}max({}v)", of.prefix()),
            Self::Count(of) => format!("{semantics}count({}*)", of.prefix()),
            Self::LabelCode(skip) => format!("ascii({semantics}LAST(CLASSIFIER(), {skip})) - 64"),
            Self::MatchNumber => "MATCH_NUMBER()".into(),
        }
    }
}

impl Condition {
    fn sql(&self) -> String {
        match self {
            Self::Compare(left, operator, right) => format!("{} {operator} {}", left.sql(false), right.sql(false)),
            Self::And(left, right) => format!("({} AND {})", left.sql(), right.sql()),
            Self::Or(left, right) => format!("({} OR {})", left.sql(), right.sql()),
        }
    }

    pub fn terms(&self) -> Vec<&Term> {
        match self {
            Self::Compare(left, _, right) => vec![left, right],
            Self::And(left, right) | Self::Or(left, right) => [left.terms(), right.terms()].concat(),
        }
    }
}
