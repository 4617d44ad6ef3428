//! Many queries that each want a few keys, against twins that share no scan, since each filters by another expression.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::case::{COLUMNS, Case, Row, Skip, timestamp, values};
use super::sorted;
use crate::support::{Server, seeds};

/// With their twins, enough that small results and snapshots are kept in the manifest.
const QUERIES: usize = 20;
const KEYS: i64 = 5;

fn definitions(random: &mut StdRng, number: usize) -> String {
    let case = Case { skip: Skip::PastLastRow, ..Case::new(random.random(), false) };
    let keys = (0..random.random_range(1..3)).map(|_| random.random_range(0..=KEYS)).join(", ");
    let (low, high) = (random.random_range(0..KEYS), random.random_range(1..=KEYS));
    let tests = [format!("IN ({keys})"), format!("BETWEEN {low} AND {high}"), format!("> {low}"), format!("<= {low}")];
    let test = &tests[random.random_range(0..2) * random.random_range(1..4)];
    let origin =
        ["FROM START", "FROM START", "FROM NOW", "FROM NOW WITHOUT HISTORY", "FROM TIMESTAMP '1970-01-01 00:00:20'"]
            .choose(random)
            .unwrap();
    let filters_matches = random.random_bool(0.3);
    let define = |(name, key): (_, String)| {
        let query = match filters_matches {
            true => format!("{} WHERE {key} {test}", case.query("t")),
            false => case.query(&format!("(SELECT * FROM t WHERE {key} {test} AND id % 17 <> 0)")),
        };
        format!("CREATE CONTINUOUS QUERY {name}{number} {origin} AS {query};")
    };
    [("q", "k".into()), ("twin", format!("abs(k + {number}) - {number}"))].map(define).concat()
}

#[tokio::test]
async fn queries_that_share_a_scan_give_what_each_would_alone() {
    for seed in seeds(0..3) {
        let (random, mut server) = (&mut StdRng::seed_from_u64(seed), Server::start());
        let (mut client, mut created, mut time, mut ids) = (server.connect().await, 0, 0, 1..);
        client
            .run(&format!(
                "CREATE STREAM t ({COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND) WITH (on_late = 'warn')"
            ))
            .await;
        for write in 0..60 {
            let rows = ids.by_ref().take(random.random_range(1..8)).map(|id| {
                time += random.random_range(0..2);
                let (late_by, value) = (*[0, 0, 0, 0, 1, 9].choose(random).unwrap(), Some(random.random_range(0..5)));
                Row { id, key: random.random_range(0..KEYS), time: time - late_by, value }
            });
            client.run(&format!("INSERT INTO t {}", values(&rows.collect_vec()))).await;
            match random.random_range(0..12) {
                ..6 if created < QUERIES => {
                    client.run(&definitions(random, created)).await;
                    created += 1;
                }
                6 | 7 if created > 0 => {
                    let (number, verb) = (random.random_range(0..created), ["PAUSE", "RESUME"].choose(random).unwrap());
                    client.run(&format!("ALTER CONTINUOUS QUERY q{number} {verb}")).await;
                }
                8 => _ = client.run("CHECKPOINT").await,
                // Its checkpoint is like an automatic one.
                9 => _ = client.run(&format!("BACKUP TO '{write}'")).await,
                10 => {
                    _ = client.run(&format!("ALTER STREAM t ADVANCE WATERMARK TO TIMESTAMP {}", timestamp(time))).await
                }
                _ => {
                    server.restart();
                    client = server.connect().await;
                }
            }
        }
        client.run(&(0..created).map(|number| format!("ALTER CONTINUOUS QUERY q{number} RESUME;")).join("")).await;
        let mut results = 0;
        for ending in ["FLUSH; BACKUP TO 'last'", "ALTER STREAM t CLOSE; FLUSH"] {
            client.run(ending).await;
            server.restart();
            client = server.connect().await;
            for number in 0..created {
                let [shared, alone] = ["q", "twin"].map(|name| format!("SELECT * FROM {name}{number}"));
                let alone = sorted(&client, &alone).await;
                assert_eq!(sorted(&client, &shared).await, alone, "seed {seed}, q{number}, after {ending}");
                results += alone.len();
            }
        }
        assert!(results > 0, "seed {seed} has no match");
    }
}

#[tokio::test]
async fn a_row_reaches_only_the_queries_that_want_its_key_and_fails_no_other() {
    let mut server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM t (ts TIMESTAMP, k TEXT, v INT, WATERMARK FOR ts AS ts)").await;
    for key in 0..40 {
        client
            .run(&format!("CREATE CONTINUOUS QUERY q{key} AS SELECT 100 / v AS share FROM t WHERE k = 'k{key}'"))
            .await;
    }
    client.run("INSERT INTO t SELECT to_timestamp(value), 'k' || (value % 40), (value <> 207)::INT FROM generate_series(1, 400)").await;
    let states = "FLUSH; SELECT state, count(*), sum(rows_out) FROM reprise.queries GROUP BY state ORDER BY state";
    assert_eq!(client.run(states).await, ["failed 1 5", "running 39 390"]);
    assert_eq!(client.run("SELECT DISTINCT rows_in FROM reprise.queries WHERE state = 'running'").await, ["10"]);

    client.run("BACKUP TO 'copy'").await;
    let files = |folder| glob::glob(&format!("{}/{folder}/*/*", server.data().display())).unwrap().count();
    assert_eq!((files("archive"), files("state")), (1, 0));
    server.restart();
    let client = server.connect().await;
    client.run("INSERT INTO t SELECT to_timestamp(400 + value), 'k1', 2 FROM generate_series(1, 50000)").await;
    assert_eq!(
        client.run("FLUSH; CHECKPOINT; SELECT count(*), sum(share), max(_position) FROM q1").await,
        ["50010 2501000 50010"]
    );
    assert_eq!(client.run("SELECT count(*) FROM reprise.archive_files").await, ["42"]);
    server.restart();
    assert_eq!(server.connect().await.run(states).await, ["failed 1 5", "running 39 50390"]);
}

#[tokio::test]
async fn a_query_that_fails_keeps_what_the_rows_of_other_keys_decided() {
    let server = Server::start();
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM t (ts TIMESTAMP, k TEXT, v INT, WATERMARK FOR ts AS ts);
             CREATE CONTINUOUS QUERY q AS SELECT * FROM (SELECT ts, 100 / v AS share FROM t WHERE k = 'a')
             MATCH_RECOGNIZE (ORDER BY ts MEASURES A.share AS share PATTERN (A TIMEOUT) WITHIN INTERVAL '5' SECOND DEFINE A AS share > 0);
             INSERT INTO t SELECT to_timestamp(value), CASE WHEN value IN (1, 86400) THEN 'a' END, (value = 1)::INT FROM generate_series(1, 90000)",
        )
        .await;
    assert_eq!(client.run("FLUSH; SELECT * FROM q").await, ["100"]);
    assert!(client.run("SELECT error FROM reprise.queries").await[0].starts_with("at 1970-01-02 00:00:00: "));
}

#[tokio::test]
async fn a_key_that_every_match_must_have_keeps_other_rows_from_the_query() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM t (ts TIMESTAMP, k TEXT, v INT, WATERMARK FOR ts AS ts)").await;
    let cases = [
        ("PARTITION BY k ORDER BY ts PATTERN (A B)) WHERE (k = 'k1'", "10 5"),
        ("PARTITION BY k ORDER BY ts PATTERN (A B+?) DEFINE B AS v > 0 AND k IN ('k1', 'k2')", "20 10"),
        ("PARTITION BY k ORDER BY ts PATTERN (A B?) DEFINE B AS k = 'k1'", "40 35"),
        ("PARTITION BY k ORDER BY ts PATTERN (A | B) DEFINE A AS k = 'k1'", "40 40"),
        ("PARTITION BY k ORDER BY ts ALL ROWS PER MATCH WITH UNMATCHED ROWS PATTERN (A) DEFINE A AS k = 'k1'", "40 40"),
        ("ORDER BY ts PATTERN (A B) DEFINE B AS k = 'k1'", "40 9"),
    ];
    for (number, (clause, _)) in cases.iter().enumerate() {
        client
            .run(&format!(
                "CREATE CONTINUOUS QUERY q{number} AS SELECT 1 AS one FROM t MATCH_RECOGNIZE ({})",
                clause.replace("ORDER BY ts", "ORDER BY ts MEASURES count(*) AS n")
            ))
            .await;
    }
    client.run("INSERT INTO t SELECT to_timestamp(value), 'k' || (value % 4), 1 FROM generate_series(1, 40)").await;
    client.run("ALTER STREAM t CLOSE; FLUSH").await;
    let counts = client.run("SELECT rows_in, rows_out FROM reprise.queries ORDER BY name").await;
    assert_eq!(counts, cases.map(|(_, counts)| counts));
}
