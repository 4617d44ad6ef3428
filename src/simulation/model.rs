//! What the database should hold, worked out in the plainest way.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::types::time::{MIN_TIME, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub time: Time,
    pub position: i64,
    pub key: i64,
    pub value: i64,
}

/// One of the continuous queries in [`Kind::sql`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Falls,
    Silences,
    /// It reads the results of an earlier `Falls`, which has this number.
    Chained(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub kind: Kind,
    /// The rows that it could see when it was created.
    pub history: Vec<Row>,
    pub created_after: i64,
}

pub const SILENCE: Time = 7;

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub delay: Time,
    /// In order of arrival, each with whether it was late.
    pub rows: Vec<(Row, bool)>,
    pub watermark: Time,
    /// Each write also adds its number of rows to a table.
    pub table: Vec<i64>,
    pub last_write_id: u64,
    pub queries: Vec<Query>,
}

impl Kind {
    /// Each gives the columns `k`, `a` and `b`.
    pub fn sql(self) -> String {
        match self {
            Self::Falls => {
                "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES MATCH_NUMBER() AS a, count(*) AS b
                            PATTERN (A B+) DEFINE B AS v < PREV(v))"
                    .into()
            }
            Self::Silences => format!(
                "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES A._position AS a, A.v AS b
                 PATTERN (A TIMEOUT) WITHIN INTERVAL '{SILENCE} nanoseconds' DEFINE A AS v > 1)"
            ),
            Self::Chained(source) => format!(
                "SELECT * FROM q{source} MATCH_RECOGNIZE (PARTITION BY k ORDER BY _time MEASURES A.a AS a, B.b AS b PATTERN (A B))"
            ),
        }
    }
}

impl Model {
    pub fn new(delay: Time) -> Self {
        Self { delay, rows: Vec::new(), watermark: MIN_TIME, table: Vec::new(), last_write_id: 0, queries: Vec::new() }
    }

    pub fn write(&mut self, id: Option<u64>, rows: &[Row]) {
        if id.is_some_and(|id| id <= self.last_write_id) {
            return;
        }
        for row in rows {
            self.rows.push((Row { position: self.rows.len() as i64 + 1, ..*row }, row.time < self.watermark));
        }
        self.watermark = rows.iter().map(|row| row.time - self.delay).fold(self.watermark, Time::max);
        self.table.push(rows.len() as i64);
        self.last_write_id = id.unwrap_or(self.last_write_id);
    }

    /// By key, in order: the results of a query that has caught up.
    pub fn results(&self, query: usize) -> BTreeMap<i64, Vec<(i64, i64)>> {
        let Query { kind, history, created_after } = &self.queries[query];
        let later =
            self.rows.iter().filter(|(row, is_late)| row.position > *created_after && !is_late).map(|(row, _)| row);
        let input = history
            .iter()
            .chain(later)
            .filter(|row| row.time <= self.watermark)
            .sorted()
            .into_group_map_by(|row| row.key);
        let results: Vec<(i64, Vec<_>)> = match *kind {
            Kind::Falls => input.into_iter().map(|(key, rows)| (key, falls(&rows))).collect(),
            Kind::Silences => input.into_iter().map(|(key, rows)| (key, self.silences(&rows))).collect(),
            Kind::Chained(source) => {
                let pairs = |falls: Vec<(i64, i64)>| {
                    falls.into_iter().tuples().map(|(first, second)| (first.0, second.1)).collect()
                };
                self.results(source).into_iter().map(|(key, falls)| (key, pairs(falls))).collect()
            }
        };
        results.into_iter().filter(|(_, results)| !results.is_empty()).collect()
    }

    fn silences(&self, rows: &[&Row]) -> Vec<(i64, i64)> {
        let heard_again = rows.iter().skip(1).map(|row| row.time).chain([self.watermark]);
        let silent = rows.iter().zip(heard_again).filter(|(row, again)| row.value > 1 && row.time + SILENCE <= *again);
        silent.map(|(row, _)| (row.position, row.value)).collect()
    }
}

/// The number and length of each run of falling values that a later row has ended.
fn falls(rows: &[&Row]) -> Vec<(i64, i64)> {
    let runs = rows.chunk_by(|before, after| after.value < before.value).dropping_back(1);
    (1..).zip(runs.map(|run| run.len() as i64).filter(|&length| length > 1)).collect()
}
