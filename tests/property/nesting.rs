//! Random nestings of windows, joins, unions and patterns: live, with random writes and restarts, against one run.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::sorted;
use crate::support::{Client, Server, seeds};

pub const COLUMNS: &str = "ts TIMESTAMP, k INT, v BIGINT, x DOUBLE PRECISION";
pub const TABLE: &str = "CREATE TABLE t (k INT, w INT); INSERT INTO t VALUES (1, 10), (0, 20), (1, 30), (NULL, 40)";
pub const AGGREGATES: [&str; 13] = [
    "count(#)",
    "sum(#)",
    "avg(#)",
    "min(#)",
    "max(#)",
    "median(#)",
    "variance(#)",
    "stddev(#)",
    "avedev(#)",
    "first(#)",
    "last(#)",
    "count(DISTINCT #)",
    "sum(#) FILTER (WHERE k <> 1)",
];

pub fn seconds(count: i64) -> String {
    format!("INTERVAL '{count}' SECOND")
}

/// Each row's second, and its values in SQL. Times often tie, and now and then leap.
pub fn random_rows(random: &mut StdRng) -> Vec<(i64, String)> {
    let mut time = 0;
    let rows = (0..random.random_range(5..40)).map(|_| {
        time += [0, 0, 1, 1, 1, 2, 3, 9].choose(random).unwrap();
        let values = [
            random.random_range(0..3).to_string(),
            random.random_range(-3..10).to_string(),
            format!("{:e}", random.random_range(-1.0..9.0)),
        ];
        let [k, v, x] = values.map(|value| if random.random_bool(0.08) { "NULL".into() } else { value });
        (time, format!("'2026-01-01 00:{:02}:{:02}', {k}, {v}, {x}", time / 60, time % 60))
    });
    rows.collect()
}

/// Writes queries that all have the columns of [`COLUMNS`], so that any can read any other.
struct Author<'a> {
    random: &'a mut StdRng,
    /// The definitions of the continuous queries `q0`, `q1` and so on. Each may read those before it.
    stored: Vec<String>,
    /// Whether the query is the input of a pattern, which refuses one that looks ahead.
    is_causal: bool,
}

impl Author<'_> {
    fn pick<'o>(&mut self, options: &[&'o str]) -> &'o str {
        options.choose(self.random).unwrap()
    }

    /// The options that are `ahead` look at later rows.
    fn pick_causal<'o>(&mut self, causal: &[&'o str], ahead: &[&'o str]) -> &'o str {
        self.pick(&[causal, if self.is_causal { &[] } else { ahead }].concat())
    }

    fn span(&mut self, most: i64) -> String {
        seconds(self.random.random_range(1..=most))
    }

    fn relation(&mut self, depth: u32) -> String {
        if depth == 0 || self.random.random_bool(0.15) {
            return self.pick(&["a", "a", "b"]).into();
        }
        let query = self.query(depth);
        // A stored row that has waited for so many later ones can be of any age, so nothing can take its `ts` for a clock.
        if self.random.random_bool(0.8) || query.contains("lead(") || query.contains("BETWEEN 1 PRECEDING AND") {
            return format!("({query})");
        }
        self.stored.push(query);
        format!("q{}", self.stored.len() - 1)
    }

    fn query(&mut self, depth: u32) -> String {
        let (kind, was_causal) = (self.random.random_range(0..12), self.is_causal);
        self.is_causal |= matches!(kind, 5..=6);
        let input = self.relation(depth - 1);
        self.is_causal = was_causal;
        match kind {
            0..=2 => self.window(&input),
            3..=4 => self.sliding(&input),
            5..=6 => self.pattern(&input),
            7 => format!("SELECT * FROM {input} AS l UNION ALL SELECT * FROM {} AS r", self.relation(depth - 1)),
            8 => {
                let (kind, other, before, after) =
                    (self.pick(&["", "LEFT"]), self.relation(depth - 1), self.random.random_range(-1..3), self.span(4));
                let (on, time) = (
                    self.pick(&["l.k = r.k", "l.k = r.k AND l.v < r.v", "l.v > 6"]),
                    if kind.is_empty() { self.pick(&["l", "r"]) } else { "l" },
                );
                let (time, before, after) =
                    if self.is_causal { ("l", before.max(0), seconds(0)) } else { (time, before, after) };
                format!(
                    "SELECT {time}.ts, l.k, l.v - r.v AS v, l.x + r.x AS x FROM {input} AS l {kind} JOIN {other} AS r
                     ON {on} AND r.ts BETWEEN l.ts - {} AND l.ts + {after}",
                    seconds(before)
                )
            }
            9 => {
                let (other, on) = (self.relation(depth - 1), self.pick(&["", "ON l.k = r.k"]));
                let condition = format!(
                    "l.ts {} {} r.ts",
                    self.pick_causal(&["", "- INTERVAL '1' SECOND"], &["+ INTERVAL '2' SECOND"]),
                    self.pick(&[">=", ">"])
                );
                format!(
                    "SELECT l.ts, l.k, r.v, l.x - r.x AS x FROM {input} AS l ASOF JOIN {other} AS r MATCH_CONDITION ({condition}) {on}"
                )
            }
            10 => {
                let sides = [
                    format!("{input} AS l JOIN t"),
                    format!("{input} AS l LEFT JOIN t"),
                    format!("t JOIN {input} AS l"),
                ];
                format!(
                    "SELECT l.ts, l.k, l.v + t.w AS v, l.x FROM {} ON l.k = t.k",
                    sides.choose(self.random).unwrap()
                )
            }
            _ if self.random.random() => {
                format!("SELECT ts, k, unnest([v, v % 3]) AS v, x FROM {input} AS l WHERE v <> 4")
            }
            _ => format!("SELECT ts, k, e AS v, x FROM {input} AS l CROSS JOIN unnest(range(v % 3)) AS u (e)"),
        }
    }

    /// `suffix` follows each call.
    fn aggregates(&mut self, suffix: &str) -> String {
        let [v, x] = ["v", "x"].map(|column| self.pick(&AGGREGATES).replace('#', column));
        format!("CAST({v} {suffix} AS BIGINT) % 1000 AS v, CAST({x} {suffix} AS DOUBLE) AS x")
    }

    fn window(&mut self, input: &str) -> String {
        let (first, second, key) = (self.span(4), self.span(7), self.pick(&[", k", ""]));
        let windows = match self.random.random_range(0..4) {
            0 => format!("TUMBLE({input}, ts, {second})"),
            1 => format!("TUMBLE({input}, ts, {second}, {first})"),
            2 => format!("HOP({input}, ts, {first}, {second})"),
            _ => format!("SESSION({input}, ts, {first}{key})"),
        };
        let (k, having) = (if key.is_empty() { "min(k)" } else { "k" }, self.pick(&["", "", "HAVING count(*) > 1"]));
        let aggregates = self.aggregates("");
        let grouped = format!(
            "SELECT window_end AS ts, {k} AS k, {aggregates} FROM {windows} GROUP BY window_start, window_end{key} {having}"
        );
        match self.pick(&["", "", "row_number", "rank"]) {
            "" => grouped,
            rank => format!("SELECT * FROM ({grouped}) QUALIFY {rank}() OVER (PARTITION BY ts ORDER BY v DESC) <= 2"),
        }
    }

    fn sliding(&mut self, input: &str) -> String {
        let (order, rows, span) = (
            self.pick(&["PARTITION BY k ORDER BY ts", "ORDER BY ts", "PARTITION BY k ORDER BY ts, v"]),
            self.random.random_range(1..4),
            self.span(5),
        );
        let frames = [
            String::new(),
            "ROWS UNBOUNDED PRECEDING".into(),
            format!("ROWS {rows} PRECEDING"),
            format!("ROWS BETWEEN {rows} PRECEDING AND 1 PRECEDING"),
            format!("ROWS BETWEEN 1 PRECEDING AND {rows} FOLLOWING"),
            format!("RANGE {span} PRECEDING"),
            format!("RANGE BETWEEN {span} PRECEDING AND INTERVAL '2' SECOND FOLLOWING"),
        ];
        let frames = frames[..if order.ends_with("ts") { 7 } else { 5 }].iter().map(String::as_str);
        let (ahead, causal): (Vec<_>, Vec<_>) = frames.partition(|frame| frame.ends_with("FOLLOWING"));
        let frame = self.pick_causal(&causal, &ahead);
        let values = match self.pick_causal(&["", "", "", "lag(v)", "row_number()", "rank()"], &["lead(v, 2, 0)"]) {
            "" => self.aggregates(&format!("OVER ({order} {frame})")),
            call => format!("CAST({call} OVER ({order}) AS BIGINT) AS v, x"),
        };
        format!("SELECT ts, k, {values} FROM {input} AS l")
    }

    fn pattern(&mut self, input: &str) -> String {
        let pattern = self.pick(&[
            "(A B)",
            "(A B+)",
            "(A B* TIMEOUT) WITHIN INTERVAL '3' SECOND",
            "(A B{1,2}) WITHIN INTERVAL '6' SECOND",
        ]);
        let skip = self.pick(&["", "AFTER MATCH SKIP TO NEXT ROW"]);
        format!(
            "SELECT known AS ts, k, n AS v, total AS x FROM {input} MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts
             MEASURES MATCH_DECIDED_AT() AS known, A.v + count(*) AS n, sum(x) AS total {skip} PATTERN {pattern} DEFINE B AS v >= PREV(v))"
        )
    }
}

/// Each is the definition of `q0`, `q1` and so on. They read the streams `a` and `b`, and the table of [`TABLE`].
pub fn random_queries(random: &mut StdRng) -> Vec<String> {
    let (depth, mut author) = (random.random_range(1..=3), Author { random, stored: Vec::new(), is_causal: false });
    let last = author.query(depth);
    [author.stored, vec![last]].concat()
}

/// Returns those that there are by now.
async fn create_queries(client: &Client, queries: &[String], existing: usize, count: usize) -> usize {
    for (number, query) in queries.iter().enumerate().take(count).skip(existing) {
        client.run(&format!("CREATE CONTINUOUS QUERY q{number} FROM START AS {query}")).await;
    }
    count.max(existing)
}

#[tokio::test]
async fn a_nesting_gives_the_same_rows_live() {
    let (mut server, mut with_rows) = (Server::start(), 0);
    let mut client = server.connect().await;
    client.run(TABLE).await;
    for seed in seeds(0..120) {
        let random = &mut StdRng::seed_from_u64(seed);
        let queries = random_queries(random);
        let mut inputs = Vec::new();
        for name in ["a", "b"] {
            let delay = seconds(*[0, 0, 2].choose(random).unwrap());
            client.run(&format!("DROP STREAM IF EXISTS {name} CASCADE; CREATE STREAM {name} ({COLUMNS}, WATERMARK FOR ts AS ts - {delay})")).await;
            inputs.push((name, random_rows(random)));
        }
        let mut created = 0;
        while let Some(next) = (!inputs.is_empty()).then(|| random.random_range(0..inputs.len())) {
            created = create_queries(&client, &queries, created, random.random_range(0..=queries.len())).await;
            let (name, rows) = &mut inputs[next];
            let write = rows
                .drain(..random.random_range(1..8).min(rows.len()))
                .map(|(_, values)| format!("({values})"))
                .join(", ");
            client.run(&format!("INSERT INTO {name} VALUES {write}")).await;
            match rows.first() {
                Some((time, _)) if random.random_bool(0.2) => {
                    client
                        .run(&format!(
                            "ALTER STREAM {name} ADVANCE WATERMARK TO TIMESTAMP '2026-01-01' + {}",
                            seconds(*time)
                        ))
                        .await;
                }
                Some(_) => {}
                None => _ = client.run(&format!("ALTER STREAM {} CLOSE", inputs.remove(next).0)).await,
            }
            client.run(["FLUSH", "FLUSH", "FLUSH; CHECKPOINT", ""].choose(random).unwrap()).await;
            if random.random_bool(0.08) {
                server.restart();
                client = server.connect().await;
            }
        }
        create_queries(&client, &queries, created, queries.len()).await;
        let failures =
            client.run("FLUSH; SELECT name, state, error FROM reprise.queries WHERE state <> 'finished'").await;
        assert!(failures.is_empty(), "seed {seed}: {failures:?}\n{}", queries.join("\n"));
        for (number, query) in queries.iter().enumerate() {
            let (live, once) =
                (sorted(&client, &format!("SELECT * FROM q{number}")).await, sorted(&client, query).await);
            assert_eq!(live, once, "seed {seed}, q{number} of\n{}", queries.join("\n"));
            with_rows += usize::from(!once.is_empty());
        }
    }
    assert!(with_rows > seeds(0..120).count() * 3 / 4, "only {with_rows} queries have any row");
}
