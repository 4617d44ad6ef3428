//! Random patterns, conditions and rows, against a plain backtracking matcher.
//!
//! `SEEDS=5000..9000` runs other cases, or more of them.

mod case;
mod correlation;
mod lifecycle;
mod nesting;
mod oracle;
mod plain_sql;
mod shared_scan;
mod spread;
mod types;

use std::ops::Range;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Client, Server, seeds};
use case::{COLUMNS, Case, Row, timestamp, values};
use oracle::{CLOSED, Failure, answer};

const ENGINES: [&str; 3] = ["general", "backtrack", "auto"];

async fn sorted(client: &Client, query: &str) -> Vec<String> {
    client.run(query).await.into_iter().sorted().collect()
}

fn describe(seed: u64, case: &Case) -> String {
    format!("seed {seed}\n{}\n{}", case.query("t"), values(&case.rows))
}

#[tokio::test]
async fn every_engine_agrees_with_the_oracle() {
    let server = Server::start();
    let (client, mut with_rows) = (server.connect().await, 0);
    for seed in seeds(0..400) {
        let case = Case::new(seed, false);
        let expected = answer(&case, &case.rows, CLOSED)
            .map(|lines| lines.into_iter().map(|(line, _)| line).sorted().collect_vec());
        with_rows += usize::from(expected.as_ref().is_ok_and(|lines| !lines.is_empty()));
        client.run(&format!("CREATE OR REPLACE TABLE t ({COLUMNS}); INSERT INTO t {}", values(&case.rows))).await;
        for engine in ENGINES {
            let query = format!("SET reprise.engine = {engine}; {}", case.query("t"));
            match &expected {
                Ok(lines) => assert_eq!(&sorted(&client, &query).await, lines, "{engine}, {}", describe(seed, &case)),
                Err(Failure::CannotSkip) => assert!(client.error(&query).await.message().contains("SKIP cannot go to")),
                Err(Failure::TooSlow) => {}
            }
        }
    }
    assert!(with_rows > seeds(0..400).count() / 2, "only {with_rows} cases have any match");
}

/// The rows in an order of arrival that makes none of them late, and keeps the order of ties.
fn out_of_order(rows: &[Row], delay: i64, random: &mut StdRng) -> Vec<Row> {
    let by_time =
        rows.chunk_by(|a, b| a.time == b.time).map(|ties| (ties[0].time + random.random_range(0..=delay), ties));
    by_time.sorted_by_key(|(arrival, _)| *arrival).flat_map(|(_, ties)| ties).copied().collect()
}

/// Feeds a case to the continuous query `q` in writes of `sizes` rows. After each, `check` gets the
/// rows that have been released, the watermark, and the results so far. Returns the final results.
async fn run_live(
    server: &mut Server,
    seed: u64,
    case: &Case,
    sizes: Range<usize>,
    check: impl Fn(&[Row], i64, Vec<String>),
) -> Vec<String> {
    let (random, mut client) = (&mut StdRng::seed_from_u64(!seed), server.connect().await);
    let (delay, engine) = (*[0, 0, 3].choose(random).unwrap(), ENGINES.choose(random).unwrap());
    let arrivals = out_of_order(&case.rows, delay, random);
    let (mut written, mut watermark, mut is_created) = (0, i64::MIN, false);
    client.run("DROP STREAM IF EXISTS t CASCADE").await;
    client.run(&format!("CREATE STREAM t ({COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND)")).await;
    while written < arrivals.len() {
        let write = &arrivals[written..arrivals.len().min(written + random.random_range(sizes.clone()))];
        client.run(&format!("INSERT INTO t {}", values(write))).await;
        written += write.len();
        watermark = write.iter().map(|row| row.time - delay).fold(watermark, i64::max);
        if random.random_bool(0.3) {
            watermark =
                arrivals[written..].iter().map(|row| row.time).min().unwrap_or(watermark + random.random_range(0..6));
            client.run(&format!("ALTER STREAM t ADVANCE WATERMARK TO TIMESTAMP {}", timestamp(watermark))).await;
        }
        if !std::mem::replace(&mut is_created, true) {
            client
                .run(&format!(
                    "SET reprise.engine = {engine}; CREATE CONTINUOUS QUERY q FROM START AS {}",
                    case.query("t")
                ))
                .await;
        }
        if random.random_bool(0.2) {
            client.run("CHECKPOINT").await;
        }
        if random.random_bool(0.1) {
            server.restart();
            client = server.connect().await;
        }
        let released = case
            .rows
            .iter()
            .filter(|row| row.time <= watermark && arrivals[..written].iter().any(|known| known.id == row.id));
        check(&released.copied().collect_vec(), watermark, sorted(&client, "FLUSH; SELECT * FROM q").await);
    }
    sorted(&client, "ALTER STREAM t CLOSE; FLUSH; SELECT * FROM q").await
}

#[tokio::test]
async fn a_continuous_query_holds_the_matches_decided_so_far() {
    let mut server = Server::start();
    for seed in seeds(1_000..1_120) {
        let case = Case::new(seed, false);
        let Ok(all) = answer(&case, &case.rows, CLOSED) else { continue };
        let check = |released: &[Row], watermark: i64, held: Vec<String>| {
            // A match that only the end of these rows makes may have nowhere to skip to.
            let Ok(lines) = answer(&case, released, watermark) else { return };
            let decided =
                lines.into_iter().filter(|(_, is_decided)| *is_decided).map(|(line, _)| line).sorted().collect_vec();
            assert_eq!(held, decided, "{} rows, watermark {watermark}, {}", released.len(), describe(seed, &case));
        };
        let held = run_live(&mut server, seed, &case, 1..5, check).await;
        assert_eq!(held, all.into_iter().map(|(line, _)| line).sorted().collect_vec(), "{}", describe(seed, &case));
    }
}

/// On long inputs the quick engines run out of credit, and hand over to the general one and back.
#[tokio::test]
async fn engines_agree_where_they_hand_over() {
    let mut server = Server::start();
    for seed in seeds(2_000..2_030) {
        let mut case = Case::new(seed, true);
        if let case::Skip::To { .. } = case.skip {
            case.skip = case::Skip::PastLastRow;
        }
        let live = run_live(&mut server, seed, &case, 1..100, |_, _, _| {}).await;
        let client = server.connect().await;
        for engine in ENGINES {
            let once = sorted(&client, &format!("SET reprise.engine = {engine}; {}", case.query("t"))).await;
            assert!(once == live, "{engine} differs from the continuous query, seed {seed}\n{}", case.query("t"));
        }
    }
}
