//! Random nestings that are started late, replaced, paused and crashed while their table changes, against twins that
//! only run.

use std::collections::BTreeSet;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use regex::Regex;

use super::nesting::{COLUMNS, TABLE, random_queries, random_rows, seconds};
use super::sorted;
use crate::support::{Client, Server, seeds};

/// Each row must be judged by the table as it was when the row was released.
const LISTED: &str = "SELECT _position AS id FROM a WHERE k IN (SELECT k FROM t WHERE w > 15)";

/// A query that things happen to.
struct Subject {
    name: String,
    text: String,
    /// It must hold the results of this query after this position.
    twin: (String, i64),
}

struct Run<'a> {
    client: Client,
    random: StdRng,
    /// The twins `q0`, `q1` and so on.
    queries: &'a [String],
    subjects: Vec<Subject>,
    /// A query that is started afterwards has another history than its twin.
    has_table_changed: bool,
    /// The positions in `a` that have been released, and those of them that [`LISTED`] gave at that moment.
    released: BTreeSet<String>,
    listed: Vec<String>,
    history: Vec<String>,
}

impl Run<'_> {
    async fn run(&mut self, sql: String) -> Vec<String> {
        self.history.push(sql.clone());
        self.client.run(&sql).await
    }

    async fn create(&mut self, name: String, start: &str, text: String, twin: (String, i64)) {
        self.run(format!("CREATE CONTINUOUS QUERY {name} {start} AS {text}")).await;
        self.subjects.push(Subject { name, text, twin });
    }

    async fn start_from_now(&mut self) {
        let number = self.random.random_range(0..self.queries.len());
        let stored = self.run(format!("FLUSH; SELECT count(*) FROM q{number}")).await[0].parse().unwrap();
        let (name, text) = (format!("now{}", self.subjects.len()), self.queries[number].clone());
        self.create(name, "FROM NOW", text, (format!("q{number}"), stored)).await;
    }

    async fn disturb(&mut self) {
        let Subject { name, text, .. } = self.subjects.choose(&mut self.random).unwrap();
        let (k, w) = (self.random.random_range(0..3), self.random.random_range(1..5) * 10);
        let sql = match self.random.random_range(0..12) {
            0 | 1 if !self.has_table_changed => return self.start_from_now().await,
            2 if !self.has_table_changed => {
                format!("CREATE OR REPLACE CONTINUOUS QUERY {name} AS SELECT * FROM ({text}) AS v{w}")
            }
            3 | 4 => {
                let stored = format!("SELECT definition FROM reprise.queries WHERE name = '{name}'");
                let start = ["", "FROM START"].choose(&mut self.random).unwrap();
                format!("CREATE OR REPLACE CONTINUOUS QUERY {name} {start} AS {}", self.client.run(&stored).await[0])
            }
            5 | 6 => format!("ALTER CONTINUOUS QUERY {name} PAUSE"),
            7 => format!("ALTER CONTINUOUS QUERY {name} RESUME"),
            8 if self.has_table_changed || self.random.random_bool(0.4) => {
                self.has_table_changed = true;
                let changes = [
                    format!("INSERT INTO t VALUES ({k}, {w})"),
                    format!("UPDATE t SET w = {w} WHERE k = {k}"),
                    format!("DELETE FROM t WHERE k = {k}"),
                ];
                changes.choose(&mut self.random).unwrap().clone()
            }
            9 => "FLUSH".into(),
            10 => "CHECKPOINT".into(),
            _ => return,
        };
        self.run(sql).await;
    }

    async fn note_released(&mut self) {
        let released = "SELECT _position FROM a, reprise.streams WHERE name = 'a' AND ts <= watermark";
        let (released, listed) = (self.client.run(released).await, self.client.run(LISTED).await);
        self.listed.extend(released.into_iter().filter(|id| self.released.insert(id.clone()) && listed.contains(id)));
    }

    async fn check(&mut self, seed: u64) {
        let resumes = self.subjects.iter().map(|it| format!("ALTER CONTINUOUS QUERY {} RESUME;", it.name)).join(" ");
        let unfinished = "FLUSH; SELECT name, state, error FROM reprise.queries WHERE state <> 'finished'";
        let failures = self.run(format!("{resumes} {unfinished}")).await;
        let story = format!("seed {seed}\n{}", self.history.join(";\n"));
        assert!(failures.is_empty(), "{failures:?}, {story}");
        for Subject { name, twin: (twin, after), .. } in &self.subjects {
            let expected = sorted(&self.client, &format!("SELECT * FROM {twin} WHERE _position > {after}")).await;
            assert_eq!(sorted(&self.client, &format!("SELECT * FROM {name}")).await, expected, "{name}, {story}");
        }
        self.listed.sort();
        assert_eq!(sorted(&self.client, "SELECT * FROM listed").await, self.listed, "{story}");
        for (number, query) in self.queries.iter().enumerate().filter(|_| !self.has_table_changed) {
            let live = sorted(&self.client, &format!("SELECT * FROM q{number}")).await;
            assert_eq!(live, sorted(&self.client, query).await, "q{number}, {story}");
        }
    }
}

#[tokio::test]
async fn no_start_replacement_pause_or_crash_changes_a_result() {
    let (mut server, twins) = (Server::start(), Regex::new(r"\bq(\d+)").unwrap());
    for seed in seeds(0..60) {
        let mut random = StdRng::seed_from_u64(seed);
        let queries = random_queries(&mut random);
        let mut inputs = Vec::from_iter(["a", "b"].map(|name| (name, random_rows(&mut random))));
        let (subjects, released, listed, history) = Default::default();
        let client = server.connect().await;
        let mut run =
            Run { client, random, queries: &queries, subjects, has_table_changed: false, released, listed, history };
        run.run(format!("DROP STREAM IF EXISTS a, b CASCADE; DROP TABLE IF EXISTS t; {TABLE}")).await;
        for name in ["a", "b"] {
            let delay = seconds(*[0, 0, 2].choose(&mut run.random).unwrap());
            run.run(format!("CREATE STREAM {name} ({COLUMNS}, WATERMARK FOR ts AS ts - {delay})")).await;
        }
        for (number, query) in queries.iter().enumerate() {
            run.run(format!("CREATE CONTINUOUS QUERY q{number} FROM START AS {query}")).await;
            run.create(format!("p{number}"), "", twins.replace_all(query, "p$1").into(), (format!("q{number}"), 0))
                .await;
        }
        run.create("listed".into(), "", LISTED.into(), ("listed".into(), 0)).await;
        while let Some(next) = (!inputs.is_empty()).then(|| run.random.random_range(0..inputs.len())) {
            let (name, rows) = &mut inputs[next];
            let write =
                rows.drain(..run.random.random_range(1..8).min(rows.len())).map(|(_, it)| format!("({it})")).join(", ");
            run.run(format!("INSERT INTO {name} VALUES {write}")).await;
            if rows.is_empty() {
                run.run(format!("ALTER STREAM {} CLOSE", inputs.remove(next).0)).await;
            }
            run.note_released().await;
            for _ in 0..run.random.random_range(0..4) {
                run.disturb().await;
            }
            if run.random.random_bool(0.06) {
                server.restart();
                run.history.push("RESTART".into());
                run.client = server.connect().await;
            }
        }
        run.check(seed).await;
    }
}
