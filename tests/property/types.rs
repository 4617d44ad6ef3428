//! Conditions on each type of value, and keys of each kind, against plain SQL on the same rows.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{ENGINES, sorted};
use crate::support::{Server, seeds};

const TYPES: [(&str, &[&str]); 6] = [
    ("BIGINT", &["0", "1", "2", "-3", "7", "2000000000000000000"]),
    ("INT", &["0", "1", "2", "-3", "7"]),
    ("DOUBLE", &["0", "0.5", "1", "-2.25", "7", "1e150"]),
    ("DECIMAL(12, 2)", &["0", "0.01", "1", "1.05", "-3.33", "7", "9999999999.99"]),
    ("DECIMAL(28, 4)", &["0", "0.0001", "1", "-3.3333", "7", "922337203685477.5807", "-99999999999999999.5"]),
    ("TEXT", &["", "a", "ab", "b", "a text that is long"]),
];

/// What the last of three rows can read: as a pattern says it, and as an aggregate of the three does.
const READINGS: [(&str, &str); 9] = [
    ("v", "max(v) FILTER (WHERE n = 2)"),
    ("PREV(v)", "max(v) FILTER (WHERE n = 1)"),
    ("A.v", "max(v) FILTER (WHERE n = 1)"),
    ("FIRST(A.v)", "max(v) FILTER (WHERE n = 0)"),
    ("min(A.v)", "min(v) FILTER (WHERE n < 2)"),
    ("max(v)", "max(v)"),
    ("sum(A.v)", "sum(v) FILTER (WHERE n < 2)"),
    ("avg(v)", "avg(v)"),
    ("count(v) FILTER (WHERE v > 0)", "count(v) FILTER (WHERE v > 0)"),
];
const READINGS_OF_TEXT: usize = 6;

/// `#3` stands for a reading.
fn value(random: &mut StdRng, is_text: bool, depth: u32) -> String {
    match random.random_range(0..if depth == 0 { 5 } else { 9 }) {
        0 if is_text => "'ab'".into(),
        0 => (*["2", "1.05", "0.5::DOUBLE", "-1"].choose(random).unwrap()).into(),
        5..8 if !is_text => {
            let operator = ["+", "-", "*", "/"].choose(random).unwrap();
            format!("({} {operator} {})", value(random, false, depth - 1), value(random, false, depth - 1))
        }
        8 => {
            let [then, otherwise] = [(); 2].map(|()| value(random, is_text, 0));
            format!("CASE WHEN {} THEN {then} ELSE {otherwise} END", condition(random, is_text, 0))
        }
        _ => format!("#{}", random.random_range(0..if is_text { READINGS_OF_TEXT } else { READINGS.len() })),
    }
}

fn condition(random: &mut StdRng, is_text: bool, depth: u32) -> String {
    let part = |random: &mut StdRng| condition(random, is_text, depth - 1);
    match random.random_range(0..if depth == 0 { 5 } else { 9 }) {
        5 => format!("({} AND {})", part(random), part(random)),
        6 => format!("({} OR {})", part(random), part(random)),
        7 => format!("NOT ({} OR {} IS NULL)", part(random), value(random, is_text, 0)),
        _ => {
            let operator = ["<", "<=", ">", ">=", "=", "<>"].choose(random).unwrap();
            format!("{} {operator} {}", value(random, is_text, depth), value(random, is_text, depth))
        }
    }
}

#[tokio::test]
async fn conditions_mean_what_they_do_in_plain_sql() {
    let server = Server::start();
    let (client, mut compared) = (server.connect().await, 0);
    for seed in seeds(0..180) {
        let (random, (data_type, samples)) = (&mut StdRng::seed_from_u64(seed), TYPES[seed as usize % TYPES.len()]);
        // Zero is left out of half the cases, so that a division can succeed.
        let samples = &samples[random.random_range(0..2)..];
        let mut sample =
            || if random.random_bool(0.1) { "NULL".into() } else { format!("'{}'", samples.choose(random).unwrap()) };
        let rows = (0..120).map(|row| format!("({}, {}, {})", row / 3, row % 3, sample())).join(", ");
        client
            .run(&format!("CREATE OR REPLACE TABLE t (k INT, n INT, v {data_type}); INSERT INTO t VALUES {rows}"))
            .await;
        let condition = condition(random, data_type == "TEXT", 2);
        let (mut in_pattern, mut in_sql) = (condition.clone(), condition);
        for (index, (of_pattern, of_sql)) in READINGS.into_iter().enumerate() {
            in_pattern = in_pattern.replace(&format!("#{index}"), of_pattern);
            in_sql = in_sql.replace(&format!("#{index}"), of_sql);
        }
        // By column, a row can fail that the other terms have settled.
        let Ok((expected, _)) = client.try_run(&format!("SELECT k FROM t GROUP BY k HAVING {in_sql}")).await else {
            continue;
        };
        compared += 1;
        for engine in ENGINES {
            let query = format!(
                "SET reprise.engine = {engine};
                 SELECT k FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY n MEASURES count(*) AS c PATTERN (A A B) DEFINE B AS {in_pattern})"
            );
            let expected = expected.concat().into_iter().sorted().collect_vec();
            assert_eq!(sorted(&client, &query).await, expected, "seed {seed}, {data_type}\n{query}\n{rows}");
        }
    }
    assert!(compared > seeds(0..180).count() / 2, "only {compared} cases could be compared");
}

/// Enough rows and keys for several rounds, and for shards to be split. Times rise by steps of each size.
#[tokio::test]
async fn keys_of_every_kind_are_kept_apart_in_a_large_file() {
    let server = Server::start();
    let client = server.connect().await;
    let cases = [
        ("nullif(h % 20000, 7)", "0", 1_i64),
        ("(h % 100)::SMALLINT", "0", 300),
        ("repeat('x', h % 14) || (h % 300)", "0", 70_000),
        ("CASE WHEN value > 50000 THEN nullif(repeat('y', h % 15), 'yy') ELSE repeat('y', h % 13) END", "0", 1),
        ("'k' || (h % 50)", "h % 3", 5_000_000_000),
    ];
    for (number, (key, second_key, step)) in cases.into_iter().enumerate() {
        client
            .run(&format!(
                "COPY (SELECT to_timestamp_micros(value * {step}) AS ts, {key} AS k, {second_key} AS j, h % 11 AS v
                       FROM (SELECT value, value * value % 1000003 AS h FROM generate_series(1, 70000)) ORDER BY ts)
                 TO '{number}.parquet' STORED AS PARQUET OPTIONS ('max_row_group_size' '40000')"
            ))
            .await;
        let keys = if second_key == "0" { "k" } else { "k, j" };
        let totals = |falls: &str| format!("SELECT k, count(*), sum(fall), max(ts) FROM {falls} GROUP BY k");
        let by_window = totals(&format!(
            "(SELECT k, ts, lag(v) OVER (PARTITION BY {keys} ORDER BY ts) - v AS fall FROM '{number}.parquet' QUALIFY fall > 0)"
        ));
        let by_pattern = totals(&format!(
            "'{number}.parquet' MATCH_RECOGNIZE (PARTITION BY {keys} ORDER BY ts MEASURES B.ts AS ts, A.v - B.v AS fall
             AFTER MATCH SKIP TO NEXT ROW PATTERN (A B) DEFINE B AS v < PREV(v))"
        ));
        assert!(sorted(&client, &by_pattern).await == sorted(&client, &by_window).await, "{key}");
    }
}
