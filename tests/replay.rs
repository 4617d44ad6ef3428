//! `reprise replay`.

use std::time::{Duration, Instant};

use crate::support::{Server, reprise};

/// Returns whether it succeeded, and all that it printed.
fn replay(server: &Server, query: &str, stream: &str, speed: &str) -> (bool, String) {
    let dsn = format!("host=127.0.0.1 port={}", server.port);
    let output =
        reprise().args(["replay", "-c", query, "--into", stream, "--dsn", &dsn, "--speed", speed]).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn rows_arrive_in_time_order_and_no_sooner_than_they_are_due() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (note TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts)").await;
    let query = "SELECT * FROM (VALUES ('2026-01-01 00:01:00', 'z'), ('2026-01-01 00:00:30', ''), ('2026-01-01 00:00:00', 'a,\"b'),
        ('2026-01-01 00:00:30', NULL)) AS t (\"TS\", note)";
    let started = Instant::now();
    assert_eq!(replay(&server, query, "S", "60"), (true, "replayed 4 rows into s\n".into()));
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!(client.run("SELECT note FROM s ORDER BY _position").await, ["a,\"b", "", "NULL", "z"]);
    assert_eq!(client.run("SELECT late_count FROM reprise.streams").await, ["0"]);

    let (succeeded, printed) = replay(&server, "SELECT 'again', TIMESTAMP '2026-01-01'", "s", "inf");
    assert!(succeeded && printed.contains("WARNING:  1 late row"), "{printed}");
    for (query, stream, speed, message) in [
        ("SELECT now() AS ts", "other", "1", "the server has no stream \"other\""),
        ("SELECT 'a' AS note", "s", "1", "no column for the stream's event time, ts"),
        ("SELECT now() AS ts, 1 AS n", "s", "1", "the query has the columns ts, n, and the stream has note, ts"),
        ("SELECT NULL AS ts", "s", "1", "a row has no ts"),
        ("SELECT TIMESTAMP '2200-01-01' AS ts", "s", "1", "after 0 rows"),
        ("SELECT now() AS ts", "s", "0", "above zero"),
    ] {
        let (succeeded, printed) = replay(&server, query, stream, speed);
        assert!(!succeeded && printed.contains(message), "{query}: {printed}");
    }
}

#[tokio::test]
async fn nested_values_arrive_whole() {
    let server = Server::start();
    let client = server.connect().await;
    client
        .run("CREATE STREAM s (ts TIMESTAMP, a JSONB, b JSONB, c STRUCT<x TEXT, y INT>, WATERMARK FOR ts AS ts)")
        .await;
    let query = "SELECT TIMESTAMP '2026-01-01' AS ts, {n: 1} AS a, [1, 2] AS b, {x: 'p, y: q', y: NULL::INT} AS c";
    let dsn = format!("postgresql://127.0.0.1:{}", server.port);
    assert!(reprise().args(["replay", "--into", "s", "--dsn", &dsn, "-c", query]).output().unwrap().status.success());
    assert_eq!(client.run("SELECT a, b, c FROM s").await, [r#"{"n": 1} [1, 2] {"x":"p, y: q","y":null}"#]);
}
