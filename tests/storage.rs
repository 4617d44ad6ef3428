//! Memory limits, and the archive over many checkpoints.

use std::pin::pin;

use bytes::Bytes;
use futures::SinkExt;
use itertools::Itertools;

use crate::support::{Client, Server};

const STREAM: &str = "CREATE STREAM s (ts TIMESTAMP, k TEXT, n BIGINT, WATERMARK FOR ts AS ts)";
const SMALL: [&str; 2] = ["--memory-limit", "16MB"];

fn numbers(from: u64, to: u64, seconds: &str) -> String {
    format!(
        "INSERT INTO s SELECT to_timestamp_seconds({seconds}), 'k' || (value % 50), value FROM generate_series({from}, {to})"
    )
}

fn count_files(server: &Server, folder: &str) -> usize {
    glob::glob(&format!("{}/{folder}/*/*", server.data().display())).unwrap().count()
}

async fn copy(client: &Client, rows: u64, last_line: &str) -> Result<u64, tokio_postgres::Error> {
    let mut sink = pin!(client.copy_in("COPY s FROM STDIN CSV").await?);
    for part in &(1..=rows).chunks(1_000) {
        // Far out of order, and wide.
        let line = |n: u64| {
            format!(
                "{},{:0>100},{n}\n",
                chrono::DateTime::from_timestamp((n * 7_919 % rows) as i64, 0).unwrap().naive_utc(),
                n % 50
            )
        };
        sink.feed(Bytes::from(part.map(line).join(""))).await?;
    }
    sink.send(Bytes::from(last_line.to_owned())).await?;
    sink.finish().await
}

#[tokio::test]
async fn a_copy_larger_than_memory_is_all_or_nothing() {
    let mut server = Server::with(&SMALL);
    let client = server.connect().await;
    client.run(&format!("{STREAM}; INSERT INTO s VALUES ('1970-01-01 00:01:40', 'first', 0); CREATE CONTINUOUS QUERY q AS SELECT n FROM s")).await;
    client.run("SET reprise.on_late = 'warn'").await;
    assert!(copy(&client, 150_000, "bad\n").await.is_err());
    assert_eq!(client.run("SELECT count(*) FROM s").await, ["1"]);
    assert_eq!((count_files(&server, "spill"), count_files(&server, "archive")), (0, 0));

    assert_eq!(copy(&client, 150_000, "").await.unwrap(), 150_000);
    assert!(client.notices()[0].starts_with("WARNING: 100 late rows"));
    server.restart();
    let client = server.connect().await;
    assert_eq!(
        client.run("SELECT count(*), count(*) FILTER (WHERE _position = n + 1) FROM s").await,
        ["150001 150001"]
    );
    let steps_back = "SELECT count(*) FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES count(*) AS c PATTERN (A) DEFINE A AS ts < PREV(ts))";
    assert_eq!(client.run(steps_back).await, ["0"]);
    assert_eq!(
        client.run("FLUSH; SELECT count(*), count(DISTINCT _position) FILTER (WHERE _position > 149000) FROM q").await,
        ["149900 900"]
    );
}

#[tokio::test]
async fn a_transaction_sees_the_rows_that_it_has_spilled() {
    let server = Server::with(&SMALL);
    let client = server.connect().await;
    client.run(&format!("{STREAM}; BEGIN; {}; {}", numbers(1, 60_000, "value"), numbers(60_001, 60_002, "0"))).await;
    assert_eq!((client.run("SELECT count(*) FROM s").await, count_files(&server, "spill")), (vec!["60002".into()], 1));
    client.run("COMMIT").await;
    assert_eq!(client.run("SELECT n FROM s LIMIT 3").await, ["60001", "60002", "1"]);
    assert!(
        client
            .error("CREATE TABLE t AS SELECT * FROM generate_series(1, 2000000)")
            .await
            .message()
            .contains("a quarter of --memory-limit")
    );
}

#[tokio::test]
async fn rows_that_wait_long_for_the_watermark_leave_memory() {
    let mut server = Server::with(&SMALL);
    let client = server.connect().await;
    client.run(&STREAM.replace("AS ts", "AS ts - INTERVAL '1' DAY")).await;
    client.run("CREATE CONTINUOUS QUERY q AS SELECT n FROM s").await;
    for part in 0..12 {
        client.run(&numbers(10_000 * part + 1, 10_000 * (part + 1), "value")).await;
    }
    server.restart();
    let (client, in_order) =
        (server.connect().await, "FLUSH; SELECT count(*), count(*) FILTER (WHERE n = _position) FROM q");
    assert_eq!(client.run(in_order).await, ["33600 33600"]);
    assert_eq!(client.run(&format!("ALTER STREAM s CLOSE; {in_order}")).await, ["120000 120000"]);
}

#[tokio::test]
async fn small_files_are_merged_under_a_running_query() {
    let server = Server::start();
    let (client, reader) = (server.connect().await, server.connect().await);
    client.run(&format!("{STREAM}; {}; CHECKPOINT", numbers(1, 10, "value"))).await;
    reader.run("BEGIN; DECLARE c CURSOR FOR SELECT n FROM s").await;
    for part in 1..60 {
        client
            .run(&format!(
                "{}; {}; CHECKPOINT",
                numbers(10 * part + 1, 10 * part + 9, "value"),
                numbers(10 * part + 10, 10 * part + 10, "0")
            ))
            .await;
    }
    assert_eq!(reader.run("FETCH ALL c; COMMIT").await.len(), 10);
    assert_eq!(client.run("SELECT count(*) < 20, sum(row_count) FROM reprise.archive_files").await, ["t 600"]);
    assert_eq!(
        client.run("SELECT count(DISTINCT n) AS rows, (SELECT count(*) FROM late_rows('s')) FROM s").await,
        ["600 59"]
    );
    client.run("DROP STREAM s; CHECKPOINT").await;
    assert_eq!(count_files(&server, "archive"), 0);
}

#[tokio::test]
async fn a_query_reads_only_the_row_groups_that_can_have_its_key_and_time() {
    let mut server = Server::start();
    let client = server.connect().await;
    client.run(&format!("{STREAM} WITH (cluster_by = 'k'); {}; CHECKPOINT", numbers(1, 140_000, "value"))).await;
    let path = server.data().join(&client.run("SELECT path FROM reprise.archive_files").await[0]);
    std::fs::copy(&path, server.files().join("copy.parquet")).unwrap();
    let key_changes = "SELECT count(*) FROM 'copy.parquet' MATCH_RECOGNIZE (MEASURES count(*) AS c PATTERN (A) DEFINE A AS k <> PREV(k))";
    assert_eq!(client.run(key_changes).await, ["99"]);

    // The first row group has the keys k0 to k14, up to row 131,072. Whatever reads it now fails.
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[30] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    server.restart();
    let client = server.connect().await;
    for (filter, count) in [
        ("k = 'k7'", "2800"),
        ("k IN ('k7', 'k8', 'k9', 'k30')", "11200"),
        ("k = 'k0 is in range, but not in the Bloom filter'", "0"),
        ("ts > '1970-01-02 13:00' AND k = 'k0'", "136"),
        ("_position BETWEEN 139001 AND 139005", "5"),
    ] {
        assert_eq!(client.run(&format!("SELECT count(*) FROM s WHERE {filter}")).await, [count], "{filter}");
    }
    assert!(client.error("SELECT count(*) FROM s WHERE k = 'k1'").await.message().contains("the file is damaged"));
}

#[tokio::test]
async fn idle_keys_leave_no_state() {
    let server = Server::start();
    let client = server.connect().await;
    let falls = "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY n ORDER BY ts MEASURES MATCH_NUMBER() AS m PATTERN (A B+) WITHIN INTERVAL '1' HOUR DEFINE B AS k < PREV(k))";
    client.run(&format!("{STREAM}; CREATE CONTINUOUS QUERY q AS {falls}; {}; FLUSH", numbers(1, 5_000, "0"))).await;
    let load = "SELECT open_attempts, state_bytes > 0 FROM reprise.queries";
    assert_eq!(client.run(load).await, ["5000 t"]);
    assert_eq!(client.run(&format!("ALTER STREAM s ADVANCE WATERMARK TO '1970-01-02'; FLUSH; {load}")).await, ["0 f"]);
}

#[tokio::test]
async fn many_small_matches_need_little_memory() {
    let server = Server::with(&["--memory-limit", "32MB", "--threads", "2"]);
    let client = server.connect().await;
    let overlapping = "SELECT c FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES count(*) AS c ALL ROWS PER MATCH AFTER MATCH SKIP TO NEXT ROW PATTERN (A{8}))";
    client.run(&format!("{STREAM}; {}; ALTER STREAM s CLOSE", numbers(1, 50_007, "value"))).await;
    client.run(&format!("CREATE CONTINUOUS QUERY q FROM START AS {overlapping}; FLUSH")).await;
    assert_eq!(
        client.run(&format!("SELECT count(*) FROM q UNION ALL SELECT count(*) FROM ({overlapping})")).await,
        ["400000", "400000"]
    );
}

#[tokio::test]
async fn a_backlog_of_many_results_is_stored_once_across_pauses_and_a_crash() {
    let mut server = Server::with(&["--memory-limit", "256MB"]);
    let client = server.connect().await;
    let sums = "SELECT n, sum(n * 1e0) OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING) AS total FROM s";
    client.run(&format!("{STREAM}; {}; ALTER STREAM s CLOSE", numbers(1, 1_500_000, "value"))).await;
    client.run(&format!("CREATE CONTINUOUS QUERY q FROM START AS {sums}")).await;
    let has_passed = |rows| format!("SELECT count(*) > {rows} FROM q");
    client.wait_for(&has_passed(200_000), &["t"]).await;
    client.run("ALTER CONTINUOUS QUERY q PAUSE; CHECKPOINT; ALTER CONTINUOUS QUERY q RESUME").await;
    client.wait_for(&has_passed(700_000), &["t"]).await;
    server.restart();
    let check = "FLUSH; SELECT count(*), sum(n), count(*) FILTER (WHERE n > 100 AND total = 3 * (n - 50)) FROM q";
    assert_eq!(server.connect().await.run(check).await, ["1500000 1125000750000 1499900"]);
}

#[tokio::test]
async fn a_search_that_outgrows_memory_fails_alone_and_names_its_key() {
    let server = Server::with(&SMALL);
    let client = server.connect().await;
    let explosive =
        "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES count(*) AS c PATTERN (^ (A | B)+ C)
                     DEFINE A AS k = 'k7', C AS sum(power(2, A.n / 50)) < 0)";
    client
        .run(&format!(
            "{STREAM}; CREATE CONTINUOUS QUERY q AS {explosive}; CREATE CONTINUOUS QUERY r AS SELECT n FROM s"
        ))
        .await;
    client.run(&format!("{}; ALTER STREAM s CLOSE; FLUSH", numbers(1, 2_000, "value"))).await;
    let error = client.error(explosive).await;
    assert!(
        error.message().starts_with("in the partition k = k7: the search") && error.hint().unwrap().contains("WITHIN"),
        "{error:?}"
    );
    let states = "SELECT state, error LIKE '%k = k7%WITHIN%', rows_out FROM reprise.queries";
    assert_eq!(client.run(states).await, ["failed t 0", "finished NULL 2000"]);
}

#[tokio::test]
async fn a_subscriber_gets_every_row_in_order_when_rows_grow_wide() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (day DATE, note TEXT, WATERMARK FOR day AS day)").await;
    let write = "INSERT INTO s SELECT '2020-01-01', repeat('x', CASE WHEN value > 1100 THEN 20000 ELSE 1 END)";
    client.run(&format!("{write} FROM generate_series(1, 2000); ALTER STREAM s CLOSE")).await;
    let (rows, _) = client.try_run("SUBSCRIBE s FROM START").await.unwrap();
    assert!(rows.iter().map(|row| row[0].parse::<i32>().unwrap()).eq(1..=2000));
}

#[tokio::test]
async fn a_query_waits_for_memory_that_another_holds() {
    let server = Server::with(&["--memory-limit", "16MB"]);
    let client = server.connect().await;
    let pairs = "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY day PATTERN (A B))";
    // There is room for the keys of one query, but not of two.
    let write = "INSERT INTO s SELECT '2020-01-01', value FROM generate_series(1, 36000)";
    client.run(&format!("CREATE STREAM s (day DATE, k BIGINT, WATERMARK FOR day AS day); {write}")).await;
    client.run(&format!("CREATE CONTINUOUS QUERY one FROM START AS {pairs}; FLUSH")).await;
    client.run(&format!("CREATE CONTINUOUS QUERY two FROM START AS {pairs}")).await;
    let status = "SELECT state, waiting_for FROM reprise.queries WHERE name = 'two'";
    while client.run(status).await[0].starts_with("backfilling") {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    assert_eq!(client.run(status).await, ["running other queries to free memory"]);
    client.run("DROP CONTINUOUS QUERY one; FLUSH").await;
    assert_eq!(client.run("SELECT state, open_attempts FROM reprise.queries").await, ["running 36000"]);
}

/// Megabytes of it are decoded side by side.
#[tokio::test]
async fn a_long_copy_keeps_its_order_its_quotes_and_its_line_numbers() {
    let server = Server::start();
    let client = server.connect().await;
    client.run(STREAM).await;
    let line = |n| format!("2020-01-01 00:00:00,{},{n}\r\n", if n % 3 == 0 { "\"a,\n\"\"b\"\"\"" } else { "plain" });
    let rows = format!("ts,k,n\n{}", (1..=120_000).map(line).join(""));
    let copy = async |data: String| {
        let mut sink = pin!(client.copy_in("COPY s FROM STDIN CSV HEADER").await?);
        sink.send(Bytes::from(data)).await?;
        sink.finish().await
    };
    let fault = async |data| copy(data).await.unwrap_err().as_db_error().unwrap().message().to_owned();
    let two_faults = rows.replace(",90001\r", ",x\r").replace(",119000\r", "\r");
    assert_eq!(fault(two_faults).await, "COPY s, line 120002, column n: invalid input for type bigint: \"x\"");
    assert!(fault(format!("{rows}\\.\n{rows}")).await.contains("after the end-of-copy marker"));
    assert_eq!(copy(format!("{rows}\\.\n")).await.unwrap(), 120_000);
    let check = "SELECT count(*) FILTER (WHERE _position = n), count(*) FILTER (WHERE k = E'a,\\n\"b\"') FROM s";
    assert_eq!(client.run(check).await, ["120000 40000"]);
}
