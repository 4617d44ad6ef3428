//! Windows and joins by time, against the same questions in plain joins and `GROUP BY`, which DataFusion runs itself.
//!
//! Those read the time as the number `s`, which no operator of ours takes for a time, and the order of rows as `n`.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::nesting::{AGGREGATES, COLUMNS, random_rows, seconds};
use super::sorted;
use crate::support::{Server, seeds};

/// A query, and its plain twin.
type Twins = [String; 2];

/// The plain call reads the rows `r`. Floats are rounded, since DataFusion adds them in another order.
fn aggregate(random: &mut StdRng, suffix: &str) -> Twins {
    let (call, column) = (*AGGREGATES.choose(random).unwrap(), ["v", "x"].choose(random).unwrap());
    let plain = match call {
        "first(#)" => "first_value(# ORDER BY r.n)",
        "last(#)" => "last_value(# ORDER BY r.n)",
        other => &other.replace("WHERE k", "WHERE r.k"),
    };
    [format!("{} {suffix}", call.replace('#', column)), plain.replace('#', &format!("r.{column}"))]
        .map(|call| format!("round(CAST({call} AS DOUBLE), 7) + 0.0"))
}

fn second_of(column: &str) -> String {
    format!("to_unixtime({column}) - to_unixtime('2026-01-01')")
}

fn hop(random: &mut StdRng) -> Twins {
    let (slide, offset, [own, plain]) =
        (*[1, 2, 3, 5].choose(random).unwrap(), random.random_range(-2..4), aggregate(random, ""));
    let size = if random.random() { slide } else { random.random_range(1..8) };
    let windows = match size == slide {
        true => format!("TUMBLE(a, ts, {}, {})", seconds(size), seconds(offset)),
        false => format!("HOP(a, ts, {}, {}, {})", seconds(slide), seconds(size), seconds(offset)),
    };
    [
        format!("SELECT {}, {}, k, {own} FROM {windows} GROUP BY window_start, window_end, k", second_of("window_start"), second_of("window_end")),
        format!(
            "SELECT w, w + {size}, k, {plain} FROM a AS r JOIN generate_series({offset} - 30, 400, {slide}) AS starts (w)
             ON s >= w AND s < w + {size} GROUP BY w, k"
        ),
    ]
}

fn session(random: &mut StdRng) -> Twins {
    let (gap, [own, plain]) = (random.random_range(1..6), aggregate(random, ""));
    [
        format!(
            "SELECT {}, {}, k, {own} FROM SESSION(a, ts, {}, k) GROUP BY window_start, window_end, k",
            second_of("window_start"),
            second_of("window_end"),
            seconds(gap)
        ),
        format!(
            "SELECT min(s), max(s) + {gap}, k, {plain} FROM (
               SELECT *, count(*) FILTER (WHERE leap >= {gap}) OVER (PARTITION BY k ORDER BY n) AS session
               FROM (SELECT *, s - lag(s) OVER (PARTITION BY k ORDER BY n) AS leap FROM a)
             ) AS r GROUP BY k, session"
        ),
    ]
}

fn sliding(random: &mut StdRng) -> Twins {
    let (first, is_by_rows) = (random.random_range(-4..3), random.random_bool(0.5));
    let last = first + random.random_range(0..5);
    let bound = |offset: i64| {
        let length = if is_by_rows { offset.abs().to_string() } else { seconds(offset.abs()) };
        format!("{length} {}", if offset < 0 { "PRECEDING" } else { "FOLLOWING" })
    };
    let (units, measure) = if is_by_rows { ("ROWS", "place") } else { ("RANGE", "s") };
    let [own, plain] = aggregate(
        random,
        &format!("OVER (PARTITION BY k ORDER BY ts {units} BETWEEN {} AND {})", bound(first), bound(last)),
    );
    [
        format!("SELECT n, {own} FROM a"),
        format!(
            "WITH p AS (SELECT *, CAST(row_number() OVER (PARTITION BY k ORDER BY n) AS INT) AS place FROM a)
             SELECT l.n, {plain} FROM p AS l LEFT JOIN p AS r
             ON coalesce(l.k, -1) = coalesce(r.k, -1) AND r.{measure} - l.{measure} BETWEEN {first} AND {last} GROUP BY l.n"
        ),
    ]
}

fn join(random: &mut StdRng) -> Twins {
    let (kind, on) = (
        ["", "LEFT", "RIGHT", "FULL"].choose(random).unwrap(),
        ["a.k = b.k", "a.k = b.k AND a.v < b.v", "true"].choose(random).unwrap(),
    );
    let (first, length) = (random.random_range(-4..3), random.random_range(1..5));
    [
        format!("b.ts >= a.ts + {} AND b.ts < a.ts + {}", seconds(first), seconds(first + length)),
        format!("b.s - a.s BETWEEN {first} AND {}", first + length - 1),
    ]
    .map(|bound| format!("SELECT a.n, b.n FROM a {kind} JOIN b ON {on} AND {bound}"))
}

fn asof(random: &mut StdRng) -> Twins {
    let (operator, offset, is_keyed) =
        (*[">=", ">", "<=", "<"].choose(random).unwrap(), random.random_range(-2..3), random.random());
    let (winner, [on, and]) = (
        if operator.starts_with('>') { "max" } else { "min" },
        if is_keyed { ["ON a.k = b.k", "AND a.k = b.k"] } else { ["", ""] },
    );
    [
        format!("SELECT a.n, b.n FROM a ASOF JOIN b MATCH_CONDITION (a.ts + {} {operator} b.ts) {on}", seconds(offset)),
        format!("SELECT a.n, {winner}(b.n) FROM a LEFT JOIN b ON a.s + {offset} {operator} b.s {and} GROUP BY a.n"),
    ]
}

#[tokio::test]
async fn windows_and_joins_agree_with_plain_sql() {
    let server = Server::start();
    let client = server.connect().await;
    for seed in seeds(0..60) {
        let random = &mut StdRng::seed_from_u64(seed);
        for name in ["a", "b"] {
            let mut rows = random_rows(random)
                .into_iter()
                .enumerate()
                .map(|(n, (s, values))| (s, format!("({values}, {s}, {n})")))
                .collect_vec();
            // Out of order, but for ties.
            rows.sort_by_key(|(s, _)| s * (seed as i64 % 3 * 50 + 1) % 401);
            let values = rows.into_iter().map(|(_, values)| values).join(", ");
            client
                .run(&format!(
                    "CREATE OR REPLACE TABLE {name} ({COLUMNS}, s BIGINT, n BIGINT); INSERT INTO {name} VALUES {values}"
                ))
                .await;
        }
        for write in [hop, session, sliding, join, asof] {
            let [own, plain] = write(random);
            assert_eq!(sorted(&client, &own).await, sorted(&client, &plain).await, "seed {seed}\n{own}\n{plain}");
        }
    }
}
