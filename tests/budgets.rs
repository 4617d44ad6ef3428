//! Continuous queries work in bounded pieces, take turns, and give one answer on any number of threads.

use futures::TryStreamExt;

use crate::support::{Server, sql_on};

const STATES: &str = "SELECT name, state FROM reprise.queries ORDER BY name";

#[tokio::test]
async fn rows_that_fan_out_after_a_quiet_stretch_fit_a_small_limit() {
    let mut server = Server::with(&["--memory-limit", "16MB"]);
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM s (ts TIMESTAMP, k INT, WATERMARK FOR ts AS ts);
             CREATE TABLE wide (k INT, n BIGINT, pad TEXT);
             INSERT INTO wide SELECT 1, value, repeat('x', 200) FROM generate_series(1, 2000);
             CREATE CONTINUOUS QUERY joined AS SELECT n, pad FROM s JOIN wide USING (k);
             CREATE CONTINUOUS QUERY unnested AS SELECT unnest(string_to_array(repeat('a,', 2000 * k), ',')) AS part FROM s",
        )
        .await;
    // Only the last hundred rows give anything, and that is several times the limit.
    client.run("INSERT INTO s SELECT to_timestamp(value), (value > 20000)::INT FROM generate_series(1, 20100)").await;
    let totals = "FLUSH; SELECT count(*), sum(n), (SELECT count(*) FROM unnested WHERE part = 'a') FROM joined";
    assert_eq!(client.run(totals).await, ["200000 200100000 200000"]);
    server.restart();
    let client = server.connect().await;
    assert_eq!(client.run(totals).await, ["200000 200100000 200000"]);
    assert_eq!(client.run(STATES).await, ["joined running", "unnested running"]);
}

#[tokio::test]
async fn rows_that_wait_for_a_quiet_input_stay_in_their_stream() {
    let mut server = Server::with(&["--memory-limit", "16MB"]);
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM busy (ts TIMESTAMP, k BIGINT, pad TEXT, WATERMARK FOR ts AS ts);
             CREATE STREAM quiet (ts TIMESTAMP, k BIGINT, pad TEXT, WATERMARK FOR ts AS ts);
             CREATE CONTINUOUS QUERY both_ways AS SELECT k, pad FROM busy UNION ALL SELECT k, pad FROM quiet;
             CREATE CONTINUOUS QUERY latest AS SELECT b.pad, q.k FROM busy b
                 ASOF JOIN quiet q MATCH_CONDITION (b.ts >= q.ts) ON b.k = q.k;
             CREATE CONTINUOUS QUERY near AS SELECT b.pad, q.k FROM busy b
                 JOIN quiet q ON b.k = q.k AND q.ts BETWEEN b.ts - INTERVAL '10' SECOND AND b.ts;
             INSERT INTO quiet VALUES (to_timestamp(0), 1, '')",
        )
        .await;
    client
        .run("INSERT INTO busy SELECT to_timestamp(value), value % 2, repeat('x', 400) FROM generate_series(1, 80000)")
        .await;
    let held = "FLUSH; SELECT count(*) FROM reprise.queries WHERE state = 'running' AND state_bytes < 4000000";
    assert_eq!(client.run(held).await, ["3"]);
    client.run("CHECKPOINT").await;
    server.restart();
    let client = server.connect().await;
    assert_eq!(client.run(held).await, ["3"]);
    client.run("ALTER STREAM quiet CLOSE; ALTER STREAM busy CLOSE").await;
    let counts = "FLUSH; SELECT (SELECT count(*) FROM both_ways), (SELECT count(k) FROM latest), count(*) FROM near";
    assert_eq!(client.run(counts).await, ["80001 40000 5"]);
}

#[tokio::test]
async fn a_query_that_would_run_for_hours_holds_up_no_other_and_can_be_stopped() {
    let server = Server::with(&["--threads", "1"]);
    let client = server.connect().await;
    client.run("CREATE STREAM a (ts TIMESTAMP, v DOUBLE PRECISION, WATERMARK FOR ts AS ts)").await;
    client.run("CREATE STREAM b (ts TIMESTAMP, v DOUBLE PRECISION, WATERMARK FOR ts AS ts)").await;
    for name in ["slow1", "slow2", "slow3"] {
        let pattern = "ORDER BY ts MEASURES count(*) AS n PATTERN (A+ Z) DEFINE Z AS v < avg(A.v) - 1e9";
        client.run(&format!("CREATE CONTINUOUS QUERY {name} AS SELECT * FROM a MATCH_RECOGNIZE ({pattern})")).await;
    }
    client.run("CREATE CONTINUOUS QUERY quick AS SELECT v FROM b").await;
    client.run("INSERT INTO a SELECT to_timestamp(value), value FROM generate_series(1, 200000)").await;
    client.run("INSERT INTO b VALUES (to_timestamp(1), 7)").await;
    client.wait_for("SELECT v FROM quick", &["7"]).await;
    // `FLUSH` waits for every query that still runs.
    client
        .run("ALTER CONTINUOUS QUERY slow1 PAUSE; ALTER CONTINUOUS QUERY slow2 PAUSE; DROP CONTINUOUS QUERY slow3")
        .await;
    client.run("FLUSH").await;
    assert_eq!(client.run(STATES).await, ["quick running", "slow1 paused", "slow2 paused"]);
}

#[tokio::test]
async fn a_correlation_gives_a_match_that_is_decided_long_after_its_right_stream_went_quiet() {
    let server = Server::with(&["--memory-limit", "16MB"]);
    let client = server.connect().await;
    let runs = "MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES count(*) AS n PATTERN (A+) DEFINE A AS v = 1)";
    client
        .run(&format!(
            "CREATE STREAM l (ts TIMESTAMP, k INT, v INT, WATERMARK FOR ts AS ts);
             CREATE STREAM r (ts TIMESTAMP, k INT, v INT, WATERMARK FOR ts AS ts);
             CREATE CONTINUOUS QUERY q AS SELECT a.n, b.n AS m FROM l {runs} a JOIN r {runs} b
                 ON a.k = b.k RECENCY INTERVAL '10' MINUTE;
             INSERT INTO r VALUES (to_timestamp(1), 1, 1), (to_timestamp(2), 1, 0), (to_timestamp(20), 9, 0);
             INSERT INTO l VALUES (to_timestamp(10), 1, 1)"
        ))
        .await;
    client.run("INSERT INTO l SELECT to_timestamp(100 + value), 2, 0 FROM range(50000)").await;
    client.run("INSERT INTO l VALUES (to_timestamp(200000), 1, 0)").await;
    assert_eq!(client.run("FLUSH; SELECT n, m FROM q").await, ["1 1"]);
}

#[tokio::test]
async fn a_query_skips_any_number_of_bad_rows_however_wide_they_are() {
    let server = Server::with(&["--memory-limit", "16MB"]);
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM s (ts TIMESTAMP, k INT, v INT, note TEXT, WATERMARK FOR ts AS ts);
             CREATE CONTINUOUS QUERY shared WITH (on_error = 'skip') AS SELECT 1 / v AS x FROM s WHERE k = 1;
             CREATE CONTINUOUS QUERY wide WITH (on_error = 'skip') AS SELECT 1 / v AS x FROM s WHERE k <> 1",
        )
        .await;
    client.run("INSERT INTO s SELECT to_timestamp(value), 1, (value = 7)::INT, '' FROM range(20000)").await;
    client
        .run(
            "INSERT INTO s SELECT to_timestamp(20000 + value), 2, (value = 7)::INT, repeat('x', 3000) FROM range(2000)",
        )
        .await;
    let counts = "FLUSH; SELECT state, rows_out FROM reprise.queries";
    assert_eq!(client.run(counts).await, ["running 1", "running 1"]);
}

#[tokio::test]
async fn a_query_on_a_shared_scan_reads_its_late_rows_again_when_it_resumes() {
    let server = Server::start();
    let client = server.connect().await;
    for statement in [
        "CREATE STREAM s (ts TIMESTAMP, k INT, v INT, WATERMARK FOR ts AS ts)",
        "INSERT INTO s VALUES (to_timestamp(10), 1, 1)",
        "INSERT INTO s VALUES (to_timestamp(5), 1, 1)",
        "CREATE CONTINUOUS QUERY q FROM START AS SELECT sum(10 / v) OVER (ORDER BY ts ROWS UNBOUNDED PRECEDING) AS total
         FROM s WHERE k = 1",
        "FLUSH",
        "INSERT INTO s VALUES (to_timestamp(20), 1, 0), (to_timestamp(30), 1, 1), (to_timestamp(40), 2, 1)",
    ] {
        client.run(statement).await;
    }
    client.wait_for(STATES, &["q failed"]).await;
    client.run("ALTER CONTINUOUS QUERY q SET (on_error = 'skip')").await;
    client.run("ALTER CONTINUOUS QUERY q RESUME").await;
    assert_eq!(client.run("FLUSH; SELECT total FROM q ORDER BY _position").await, ["10", "20", "30"]);
}

#[tokio::test]
async fn a_subscription_to_a_quiet_stream_keeps_up_with_the_changes_to_its_table() {
    let server = Server::with(&["--memory-limit", "16MB"]);
    let (client, subscriber) = (server.connect().await, server.connect().await);
    client.run("CREATE STREAM s (ts TIMESTAMP, k INT, WATERMARK FOR ts AS ts)").await;
    client.run("CREATE TABLE t AS SELECT 1 AS k, 0 AS version, '' AS pad").await;
    let subscribe = "COPY (SUBSCRIBE (SELECT version FROM s JOIN t USING (k)) FROM START LIMIT 1) TO STDOUT";
    let rows = subscriber.copy_out(subscribe).await.unwrap();
    // Together, the changes are three times as large as what is kept for a subscription that is behind.
    for version in 1..=30 {
        client.run(&format!("UPDATE t SET version = {version}, pad = repeat('x', 100000)")).await;
        client.run("CHECKPOINT").await;
    }
    client.run("INSERT INTO s VALUES (to_timestamp(1), 1)").await;
    let lines: Vec<_> = rows.try_collect().await.unwrap();
    assert_eq!(lines.concat(), b"1\t30\n");
}

#[tokio::test]
async fn a_paused_query_shows_its_state_after_a_restart() {
    let mut server = Server::start();
    let client = server.connect().await;
    client
        .run(
            "CREATE STREAM s (ts TIMESTAMP, k INT, v INT, WATERMARK FOR ts AS ts);
             CREATE CONTINUOUS QUERY q AS SELECT * FROM s MATCH_RECOGNIZE (
                 PARTITION BY k ORDER BY ts MEASURES count(*) AS n PATTERN (A+ B) DEFINE A AS v = 0, B AS v = 1);
             INSERT INTO s SELECT to_timestamp(value), value % 10, 0 FROM range(100)",
        )
        .await;
    for statement in ["FLUSH", "ALTER CONTINUOUS QUERY q PAUSE", "CHECKPOINT"] {
        client.run(statement).await;
    }
    server.restart();
    let state = "SELECT state, open_attempts, state_bytes > 0 FROM reprise.queries";
    server.connect().await.wait_for(state, &["paused 10 t"]).await;
}

#[test]
fn keyed_operators_give_the_same_rows_in_the_same_order_on_any_number_of_threads() {
    let queries = [
        "SELECT k, window_end, count(*) AS n, median(v) AS m FROM TUMBLE(s, ts, INTERVAL '7' SECOND) GROUP BY k, window_end",
        "SELECT k, v, window_start FROM SESSION(s, ts, INTERVAL '1' SECOND, k)",
        "SELECT k, sum(v) OVER w AS total, lead(v) OVER w AS later, until(v > 9, v > 80) OVER w AS held FROM s
         WINDOW w AS (PARTITION BY k ORDER BY ts ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING)",
        "SELECT a.v, b.v AS w FROM s a ASOF JOIN s b MATCH_CONDITION (a.ts > b.ts) ON a.k = b.k",
        "SELECT a.v, b.v AS w FROM s a LEFT JOIN s b ON a.k = b.k AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '1' SECOND",
    ];
    let write = |part: i64| {
        format!(
            "INSERT INTO s SELECT to_timestamp(value / 100), value * value % 9973 % 300, value * 31 % 101
             FROM generate_series({}, {}); FLUSH;",
            10_000 * part + 1,
            10_000 * (part + 1),
        )
    };
    let results = |threads: [&str; 3]| {
        let folder = tempfile::TempDir::new().unwrap();
        let run = |threads, sql: &str| sql_on(folder.path(), &["--threads", threads], sql).unwrap();
        let created = (0..).zip(queries).map(|(number, it)| format!("CREATE CONTINUOUS QUERY q{number} AS {it};"));
        let stream = "CREATE STREAM s (ts TIMESTAMP, k BIGINT, v BIGINT, WATERMARK FOR ts AS ts);";
        // Operators divide their state at the second write, so that two restarts change how it is divided.
        run(threads[0], &format!("{stream} {} {} {} CHECKPOINT", String::from_iter(created), write(0), write(1)));
        run(threads[1], &format!("{} CHECKPOINT", write(2)));
        let all = (0..queries.len()).map(|number| format!("SELECT *, _time FROM q{number} ORDER BY _position;"));
        run(threads[2], &format!("{} ALTER STREAM s CLOSE; FLUSH; {}", write(3), String::from_iter(all)))
    };
    let (alone, shared) = (results(["1", "1", "1"]), results(["4", "2", "1"]));
    assert!(alone.lines().count() > 160_000);
    assert_eq!(alone.lines().zip(shared.lines()).enumerate().find(|(_, (a, b))| a != b), None);
    assert_eq!(alone.len(), shared.len());
}
