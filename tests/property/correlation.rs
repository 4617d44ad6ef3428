//! Random correlations give one answer, whatever the strategy, the cache and the driver.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::case::{COLUMNS, Case, Mode, Row, Skip, timestamp, values};
use super::sorted;
use crate::support::{CORRELATION_SETTINGS, Client, Server, seeds};

/// A side with the columns `k`, `opening`, `n` and `decided`. Most can be matched lazily.
fn side(random: &mut StdRng) -> String {
    let wants_lazy = random.random_bool(0.85);
    let (case, query) = std::iter::repeat_with(|| Case::new(random.random(), true))
        .map(|case| Case { skip: if wants_lazy { Skip::NextRow } else { Skip::PastLastRow }, ..case })
        .map(|case| (case.mode, case.query("$stream")))
        .find(|(mode, query)| {
            matches!(mode, Mode::OneRow | Mode::Incremental)
                && !(wants_lazy && (query.contains('^') || query.contains("MATCH_NUMBER")))
        })
        .unwrap();
    let source =
        ["$stream", "$stream", "(SELECT id, k, ts, v + 1 AS v FROM $stream WHERE id % 5 > 0)"].choose(random).unwrap();
    let order = if random.random_bool(0.2) { "ORDER BY ts, id DESC" } else { "ORDER BY ts" };
    let filter = match case {
        Mode::Incremental => "n < 4",
        _ => ["true", "opening % 2 = 0", "opening % 7 = 0"].choose(random).unwrap(),
    };
    format!("(SELECT * FROM ({}) WHERE {filter})", query.replace("$stream", source).replace("ORDER BY ts", order))
}

/// It reads the relations `$left` and `$right`.
pub fn correlation(random: &mut StdRng) -> impl Fn(i64) -> String + use<> {
    let (left, right) = (side(random).replace("$stream", "$left"), side(random).replace("$stream", "$right"));
    let join = *["JOIN", "JOIN", "LEFT JOIN"].choose(random).unwrap();
    let on = *["", "", " AND live.n = past.n", " AND live.n <> past.n"].choose(random).unwrap();
    let (columns, grouping) = match random.random() {
        true => ("array_to_string(array_agg(past.opening * 100 + past.n), ' ') AS precedents", "GROUP BY live"),
        false => ("past.opening AS precedent, past.decided AS known", ""),
    };
    move |recency| {
        format!(
            "SELECT live.opening, live.n, {columns} FROM {left} AS live {join} {right} AS past
             ON live.k = past.k{on} RECENCY INTERVAL '{recency}' SECOND {grouping}"
        )
    }
}

/// One stream, and what has been written to it.
struct Written {
    name: &'static str,
    clock: i64,
    watermark: i64,
    /// Those that the continuous queries can see.
    rows: Vec<Row>,
}

impl Written {
    async fn write(&mut self, client: &Client, delay: i64, ids: &mut i64, keeps_late_rows: bool, random: &mut StdRng) {
        let mut row = || {
            (*ids, self.clock) = (*ids + 1, self.clock + [0, 0, 1, 1, 2, 5].choose(random).unwrap());
            let time = self.clock - if random.random_bool(0.1) { random.random_range(0..12) } else { 0 };
            let (key, value) = (*[0, 0, 0, 1, 1, 2].choose(random).unwrap(), random.random_range(0..5));
            Row { id: *ids, key, time, value: random.random_bool(0.95).then_some(value) }
        };
        let count = [1, 2, 5, 12][self.rows.len() % 4];
        let rows = (0..count).map(|_| row()).collect_vec();
        client.run(&format!("INSERT INTO {} {}", self.name, values(&rows))).await;
        self.rows.extend(rows.iter().filter(|row| keeps_late_rows || row.time >= self.watermark));
        self.watermark = rows.iter().map(|row| row.time - delay).fold(self.watermark, i64::max);
        if random.random_bool(0.1) {
            self.clock += 6;
            self.watermark = self.clock;
            client
                .run(&format!("ALTER STREAM {} ADVANCE WATERMARK TO TIMESTAMP {}", self.name, timestamp(self.clock)))
                .await;
        }
    }
}

/// The answer that `query` gives under each setting. `query` is told the number of that.
async fn one_answer(client: &Client, query: impl Fn(usize) -> String, random: &mut StdRng, about: &str) -> Vec<String> {
    let (mut settings, mut answers) = (CORRELATION_SETTINGS.iter().enumerate().collect_vec(), Vec::new());
    settings.shuffle(random);
    for (number, setting) in settings {
        answers.push((setting, sorted(client, &format!("{setting}; {}", query(number))).await));
    }
    for ((setting, answer), (other, expected)) in answers.iter().tuple_windows() {
        assert_eq!(answer, expected, "{setting}\ndiffers from\n{other}\n{about}");
    }
    answers.remove(0).1
}

/// Returns whether there was any pair.
async fn run(server: &mut Server, seed: u64) -> bool {
    let (random, mut client) = (&mut StdRng::seed_from_u64(seed), server.connect().await);
    let (correlation, recency) = (correlation(random), *[2, 6, 15, 40].choose(random).unwrap());
    let (delay, retention, is_one_stream) =
        (*[0, 0, 3].choose(random).unwrap(), random.random_bool(0.3), random.random_bool(0.6));
    let on = |left, right, recency| {
        correlation(recency).replace("$left", left).replace("$right", if is_one_stream { left } else { right })
    };
    let about = format!("seed {seed}\n{}", on("l", "r", recency));
    let mut streams = ["l", "r"].map(|name| Written { name, clock: 100, watermark: 0, rows: Vec::new() });
    for Written { name, .. } in &streams {
        let options = if retention { "retention = '8 seconds'" } else { "cluster_by = 'k'" };
        let columns = format!("{COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND");
        client
            .run(&format!("DROP STREAM IF EXISTS {name} CASCADE; CREATE STREAM {name} ({columns}) WITH ({options}, on_late = 'warn')"))
            .await;
    }
    let (created_at, origin, mut ids) =
        (random.random_range(0..6), *["START", "START", "NOW WITHOUT HISTORY"].choose(random).unwrap(), 0);
    for turn in 0..14 {
        if turn == created_at {
            for (number, setting) in CORRELATION_SETTINGS.iter().enumerate() {
                client
                    .run(&format!(
                        "{setting}; CREATE CONTINUOUS QUERY q{number} FROM {origin} AS {}",
                        on("l", "r", recency)
                    ))
                    .await;
            }
        }
        streams[usize::from(!is_one_stream && random.random())]
            .write(&client, delay, &mut ids, turn < created_at, random)
            .await;
        if turn >= created_at && random.random_bool(0.6) {
            one_answer(&client, |number| format!("FLUSH; SELECT *, _time FROM q{number}"), random, &about).await;
        }
        if random.random_bool(0.15) {
            // Another recency finds part of what it wants in the cache.
            let recency = recency + random.random_range(-1..8);
            one_answer(&client, |_| on("l", "r", recency), random, &about).await;
        }
        if random.random_bool(0.35) {
            client.run("CHECKPOINT").await;
        }
        if random.random_bool(0.1) {
            server.restart();
            client = server.connect().await;
        }
    }
    client.run("ALTER STREAM l CLOSE; ALTER STREAM r CLOSE; FLUSH").await;
    let live = one_answer(&client, |number| format!("SELECT * FROM q{number}"), random, &about).await;
    if origin == "START" && !(retention && created_at > 0) {
        for Written { name, rows, .. } in &streams {
            client.run(&format!("CREATE OR REPLACE TABLE {name}_seen ({COLUMNS})")).await;
            if !rows.is_empty() {
                client.run(&format!("INSERT INTO {name}_seen {}", values(rows))).await;
            }
        }
        assert_eq!(live, one_answer(&client, |_| on("l_seen", "r_seen", recency), random, &about).await, "{about}");
    }
    !live.is_empty()
}

#[tokio::test]
async fn every_strategy_gives_one_answer() {
    let mut servers = [Server::with(&["--cache-size", "3kB"]), Server::start()];
    let (seeds, mut with_pairs) = (seeds(0..24), 0);
    for seed in seeds.clone() {
        with_pairs += usize::from(run(&mut servers[seed as usize % 2], seed).await);
    }
    assert!(3 * with_pairs > seeds.count(), "only {with_pairs} cases have any row");
}

/// Phases in which the left pattern, the right one or neither is rare.
#[tokio::test]
async fn auto_follows_the_rates_and_keeps_its_answer() {
    const RIGHT_PATTERNS: [&str; 3] = [
        "PATTERN (A B* C) DEFINE A AS y = 0, B AS v > 1, C AS v <= 1",
        "PATTERN (A (B | TIMEOUT)) WITHIN INTERVAL '2' SECOND DEFINE A AS y = 0, B AS v > 2",
        "INCREMENTAL MATCH PATTERN (A B{0,2}) DEFINE A AS y = 0 AND v <> PREV(v, 2)",
    ];
    for seed in seeds(0..3) {
        let (random, mut server) = (&mut StdRng::seed_from_u64(seed), Server::start());
        let (mut client, mut seen, mut rows) = (server.connect().await, Vec::new(), 0);
        let (pattern, options) = (
            RIGHT_PATTERNS[seed as usize % 3],
            if seed % 3 == 2 { "cluster_by = 'k'" } else { "retention = '1 minute'" },
        );
        let measures = "MEASURES FIRST(id) AS id, count(*) AS n AFTER MATCH SKIP TO NEXT ROW";
        let query = format!(
            "SELECT live.id, array_to_string(array_agg(past.id * 10 + past.n), ' ') AS precedents
             FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts {measures} PATTERN (A B*) DEFINE A AS x = 0, B AS v > 2) AS live
             JOIN s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts {measures} {pattern}) AS past
             ON live.k = past.k RECENCY INTERVAL '8' SECOND GROUP BY live"
        );
        client
            .run(&format!(
                "CREATE STREAM s (id BIGINT, k BIGINT, ts TIMESTAMP, v BIGINT, x BIGINT, y BIGINT, WATERMARK FOR ts AS ts) WITH ({options});
                 CREATE CONTINUOUS QUERY steered AS {query}; SET reprise.correlation = eager; CREATE CONTINUOUS QUERY fixed AS {query}"
            ))
            .await;
        // The second phase is long, since for the last pattern a change to eager must read all the history.
        for (one_left_in, one_right_in, writes) in [(401, 3, 1), (3, 3, 12), (3, 401, 6), (401, 3, 8)] {
            for _ in 0..writes {
                let (first, last) = (rows + 1, rows + random.random_range(3_000..5_000));
                // Each key has tied rows, and some keys fall silent for long.
                let key = "CASE WHEN value % 97 = 0 THEN 10 + value / 97 % 100 ELSE value * value % 7 END";
                client
                    .run(&format!(
                        "INSERT INTO s SELECT value, {key}, to_timestamp(value / 6), value * value % 11 % 5, value % {one_left_in}, (value + 7) % {one_right_in}
                         FROM generate_series({first}, {last}); FLUSH"
                    ))
                    .await;
                rows = last;
                seen.extend(client.run("SELECT strategy FROM reprise.queries WHERE name = 'steered'").await);
                if random.random_bool(0.7) {
                    client.run("CHECKPOINT").await;
                }
            }
            server.restart();
            client = server.connect().await;
        }
        let lazy = seen.iter().filter(|strategy| *strategy != "eager").dedup().join(" ");
        assert_eq!(lazy, "live_first archive_first live_first", "seed {seed}: {seen:?}");
        client.run("ALTER STREAM s CLOSE; FLUSH").await;
        let [steered, fixed] =
            [sorted(&client, "SELECT * FROM steered").await, sorted(&client, "SELECT * FROM fixed").await];
        assert!(fixed.len() > 1_000 && steered == fixed, "seed {seed}: {} rows, and {}", steered.len(), fixed.len());
    }
}
