//! The standard's search, written as plainly as it can be: try every reading, in order of preference.

use itertools::Itertools;

use super::case::{Case, Condition, Mode, Of, Pattern, Row, Skip, Term};

/// When something is decided if only the end of input decides it.
const END: i64 = i64::MAX;
/// The horizon of closed input.
pub const CLOSED: i64 = END - 1;
const MAX_STEPS: usize = 100_000;

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// `AFTER MATCH SKIP` has nowhere to go, which is an error.
    CannotSkip,
    TooSlow,
}

/// An output row of [`Case::query`], and whether anything but the end of input has decided it.
pub type Line = (String, bool);

/// A pattern with its bounds and permutations written out, so that each node is one point of it.
enum Node {
    Take(char, bool),
    Anchor(Pattern),
    Sequence(Vec<Node>),
    FirstOf(Vec<Node>),
    OneOrMore(Box<Node>, bool),
}

fn expand(pattern: &Pattern, excluded: bool) -> Node {
    let all = |parts: &mut dyn Iterator<Item = &Pattern>| parts.map(|part| expand(part, excluded)).collect();
    match pattern {
        Pattern::Variable(name) => Node::Take(*name, excluded),
        Pattern::Start | Pattern::End | Pattern::Timeout => Node::Anchor(pattern.clone()),
        Pattern::Sequence(parts) => Node::Sequence(all(&mut parts.iter())),
        Pattern::Alternatives(parts) => Node::FirstOf(all(&mut parts.iter())),
        Pattern::Permute(parts) => Node::FirstOf(
            parts.iter().permutations(parts.len()).map(|order| Node::Sequence(all(&mut order.into_iter()))).collect(),
        ),
        Pattern::Exclude(body) => expand(body, true),
        &Pattern::Repeat { ref body, min, max, greedy } => {
            let repeat = |min, max| expand(&Pattern::Repeat { body: body.clone(), min, max, greedy }, excluded);
            match (min, max) {
                (_, Some(0)) => Node::Sequence(Vec::new()),
                (1, None) => Node::OneOrMore(Box::new(expand(body, excluded)), greedy),
                (0, _) if greedy => Node::FirstOf(vec![repeat(1, max), Node::Sequence(Vec::new())]),
                (0, _) => Node::FirstOf(vec![Node::Sequence(Vec::new()), repeat(1, max)]),
                _ => Node::Sequence(vec![expand(body, excluded), repeat(min - 1, max.map(|max| max - 1))]),
            }
        }
    }
}

/// The variable of each row so far, and whether the row is excluded.
type Labels = Vec<(char, bool)>;
/// What follows a node. It returns whether the search is over.
type Rest<'r> = &'r dyn Fn(&mut Attempt) -> bool;

struct Attempt<'a> {
    case: &'a Case,
    rows: &'a [Row],
    horizon: i64,
    look_ahead: usize,
    start: usize,
    number: i64,
    labels: Labels,
    /// The points that this path has been at, each with its row.
    path: Vec<(*const Node, bool, usize)>,
    /// The time of the latest thing that the search has learned.
    clock: i64,
    steps: usize,
    found: Vec<Labels>,
}

impl Attempt<'_> {
    fn time(&self, row: usize) -> i64 {
        self.rows.get(row).map_or(END, |row| row.time)
    }

    /// `Err` has when it became certain that there is no further row for this attempt.
    fn next_row(&self) -> Result<usize, i64> {
        let row = self.start + self.labels.len();
        let deadline = self.case.within.map_or(END, |within| self.time(self.start) + within);
        match self.time(row) < deadline {
            true => Ok(row),
            false => Err(if deadline <= self.horizon { deadline } else { END }),
        }
    }

    fn learn(&mut self, time: i64, holds: bool) -> bool {
        self.clock = self.clock.max(time);
        holds
    }

    /// Goes on from a point, unless the path has come back to it on the same row.
    fn visit(&mut self, node: &Node, is_after: bool, rest: Rest) -> bool {
        let point = (node as *const Node, is_after, self.labels.len());
        self.steps += 1;
        if self.steps > MAX_STEPS || self.path.contains(&point) {
            return self.steps > MAX_STEPS;
        }
        self.path.push(point);
        let is_over = rest(self);
        self.path.pop();
        is_over
    }

    fn search(&mut self, node: &Node, rest: Rest) -> bool {
        self.visit(node, false, &|this| match node {
            Node::Take(variable, excluded) => this.take(*variable, *excluded, rest),
            Node::Anchor(anchor) => this.anchor(anchor) && rest(this),
            Node::Sequence(parts) => this.sequence(parts, rest),
            Node::FirstOf(branches) => branches.iter().any(|branch| this.search(branch, rest)),
            Node::OneOrMore(body, greedy) => this.search(body, &|this| {
                this.visit(node, true, &|this| match greedy {
                    true => this.search(node, rest) || rest(this),
                    false => rest(this) || this.search(node, rest),
                })
            }),
        })
    }

    fn sequence(&mut self, parts: &[Node], rest: Rest) -> bool {
        match parts {
            [] => rest(self),
            [first, others @ ..] => self.search(first, &|this| this.sequence(others, rest)),
        }
    }

    fn take(&mut self, variable: char, excluded: bool, rest: Rest) -> bool {
        match self.next_row() {
            Ok(row) => self.learn(self.time(row + self.look_ahead), true),
            Err(time) => return self.learn(time, false),
        };
        self.labels.push((variable, excluded));
        let condition = self.case.conditions.iter().find(|(defined, _)| *defined == variable);
        let is_over = condition.is_none_or(|(_, condition)| self.holds(condition)) && rest(self);
        self.labels.pop();
        is_over
    }

    fn anchor(&mut self, anchor: &Pattern) -> bool {
        let row = self.start + self.labels.len();
        match (anchor, self.next_row()) {
            (Pattern::Start, _) => row == 0,
            (Pattern::End, _) => self.learn(self.time(row), row == self.rows.len()),
            (_, Ok(row)) => self.learn(self.time(row), false),
            (_, Err(time)) => self.learn(time, time != END),
        }
    }

    fn holds(&self, condition: &Condition) -> bool {
        match condition {
            Condition::And(left, right) => self.holds(left) && self.holds(right),
            Condition::Or(left, right) => self.holds(left) || self.holds(right),
            Condition::Compare(left, operator, right) => {
                match (self.value(left, &self.labels), self.value(right, &self.labels)) {
                    (Some(left), Some(right)) => {
                        operator.contains(["<", "=", ">"][(left.cmp(&right) as isize + 1) as usize])
                    }
                    _ => false,
                }
            }
        }
    }

    fn rows_of(&self, of: Of, labels: &[(char, bool)]) -> Vec<usize> {
        let is_member = |label: char| {
            of == Of::All || of == Of::Variable(label) || of == Of::Subset && self.case.subset().contains(&label)
        };
        labels.iter().positions(|(label, _)| is_member(*label)).map(|at| self.start + at).collect()
    }

    fn value(&self, term: &Term, labels: &[(char, bool)]) -> Option<i64> {
        let values = |of| self.rows_of(of, labels).into_iter().filter_map(|row| self.rows[row].value);
        match *term {
            Term::Constant(value) => Some(value),
            Term::Value { of, first, skip, offset } => {
                let mut rows = self.rows_of(of, labels).into_iter();
                let row = if first { rows.nth(skip) } else { rows.nth_back(skip) };
                self.rows.get(row?.checked_add_signed(offset)?)?.value
            }
            Term::Sum(of) => values(of).reduce(|sum, value| sum + value),
            Term::Max(of) => values(of).max(),
            Term::Count(of) => Some(self.rows_of(of, labels).len() as i64),
            Term::LabelCode(skip) => labels.iter().nth_back(skip).map(|(label, _)| *label as i64 - 64),
            Term::MatchNumber => Some(self.number),
        }
    }

    /// The output row for `row`, or for the whole match. `labels` is `None` for an unmatched row.
    fn line(&self, row: Option<usize>, labels: Option<&Labels>, decided: i64) -> Line {
        let mut values = vec![Some(self.rows[0].key)];
        values.extend(row.map(|row| Some(self.rows[row].id)));
        let width = values.len() + self.case.measures.len() + 3;
        if let Some(labels) = labels {
            let running = &labels[..row.map_or(labels.len(), |row| labels.len().min(row + 1 - self.start))];
            values.extend([running.first().map(|_| self.rows[self.start].id), Some(running.len() as i64)]);
            values.extend(
                self.case
                    .measures
                    .iter()
                    .map(|(term, is_final)| self.value(term, if *is_final { labels } else { running })),
            );
            values.push((decided != END).then_some(decided));
        }
        values.resize(width, None);
        (values.iter().map(|value| value.map_or("NULL".into(), |value| value.to_string())).join(" "), decided != END)
    }

    fn lines(&self, labels: &Labels, floor: i64) -> Vec<Line> {
        let decided = self.clock.max(floor);
        match self.case.mode {
            Mode::OneRow => vec![self.line(None, Some(labels), decided)],
            Mode::Incremental => vec![self.line(
                None,
                Some(labels),
                self.time(self.start + labels.len() - 1 + self.look_ahead).max(floor),
            )],
            Mode::ShowEmpty | Mode::WithUnmatched if labels.is_empty() => {
                vec![self.line(Some(self.start), Some(labels), decided)]
            }
            _ => labels
                .iter()
                .positions(|(_, excluded)| !excluded)
                .map(|at| self.line(Some(self.start + at), Some(labels), decided))
                .collect(),
        }
    }
}

/// What the query gives on `rows`, when deadlines up to `horizon` have passed.
pub fn answer(case: &Case, rows: &[Row], horizon: i64) -> Result<Vec<Line>, Failure> {
    let partitions = rows.iter().copied().into_group_map_by(|row| row.key);
    partitions.values().map(|rows| answer_partition(case, rows, horizon)).flatten_ok().collect()
}

fn answer_partition(case: &Case, rows: &[Row], horizon: i64) -> Result<Vec<Line>, Failure> {
    let terms = || {
        case.conditions
            .iter()
            .flat_map(|(_, condition)| condition.terms())
            .chain(case.measures.iter().map(|(term, _)| term))
    };
    let look_ahead = terms()
        .map(|term| if let Term::Value { offset, .. } = term { *offset } else { 0 })
        .fold(0, isize::max) as usize;
    let is_independent = case.skip == Skip::NextRow
        && case.mode != Mode::WithUnmatched
        && !terms().any(|term| matches!(term, Term::MatchNumber));
    let (pattern, mut lines) = (expand(&case.pattern, false), Vec::new());
    let (mut start, mut number, mut covered, mut floor) = (0, 1, 0, 0);
    while start < rows.len() {
        let (labels, path, found, clock) = (Vec::new(), Vec::new(), Vec::new(), rows[start].time);
        let mut attempt =
            Attempt { case, rows, horizon, look_ahead, start, number, labels, path, clock, steps: 0, found };
        attempt.search(&pattern, &|this| {
            let is_incremental = case.mode == Mode::Incremental;
            if !is_incremental
                || !this.labels.is_empty() && this.found.iter().all(|known| known.len() != this.labels.len())
            {
                this.found.push(this.labels.clone());
            }
            !is_incremental
        });
        if attempt.steps > MAX_STEPS {
            return Err(Failure::TooSlow);
        }
        lines.extend(attempt.found.iter().flat_map(|labels| attempt.lines(labels, floor)));
        if !is_independent {
            floor = floor.max(attempt.clock);
        }
        let longest = attempt.found.iter().max_by_key(|labels| labels.len());
        if longest.is_none() && case.mode == Mode::WithUnmatched && start >= covered {
            lines.push(attempt.line(Some(start), None, floor));
        }
        number += i64::from(longest.is_some());
        covered = covered.max(start + longest.map_or(0, Vec::len));
        start = match (longest.filter(|labels| !labels.is_empty()), case.skip) {
            (None, _) | (_, Skip::NextRow) => start + 1,
            (Some(labels), Skip::PastLastRow) => start + labels.len(),
            (Some(labels), Skip::To { of, first }) => {
                let rows = attempt.rows_of(of, labels);
                *if first { rows.first() } else { rows.last() }
                    .filter(|&&row| row > start)
                    .ok_or(Failure::CannotSkip)?
            }
        };
    }
    Ok(lines)
}
