//! Each limit of `docs/limits.md`: just under it a statement works, and over it there is an error that names it.

use std::io::{Read, Write};
use std::pin::pin;

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use itertools::Itertools;
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

use crate::support::{Client, Server};

async fn refuses(client: &Client, sql: &str, message: &str) {
    let error = client.error(sql).await;
    assert!(error.message().contains(message) && error.code().code().starts_with("54"), "{message}: {error:?}");
    assert_eq!(client.run("SELECT 1").await, ["1"]);
}

/// `statement` of `most` gives one row, and that of one more is refused.
async fn check(client: &Client, most: usize, message: &str, statement: impl Fn(usize) -> String) {
    assert_eq!(client.run(&statement(most)).await.len(), 1, "{message}");
    refuses(client, &statement(most + 1), message).await;
}

fn pattern(pattern: &str) -> String {
    format!(
        "SELECT count(*) FROM range(3) MATCH_RECOGNIZE (ORDER BY value MEASURES count(*) AS n PATTERN ({pattern}) DEFINE V0 AS true)"
    )
}

#[tokio::test]
async fn the_size_of_a_statement() {
    let server = Server::start();
    let client = server.connect().await;
    check(&client, 64 << 20, "a statement can have at most 64 MB", |bytes| {
        format!("SELECT length('{}') AS n", "x".repeat(bytes - "SELECT length('') AS n\0".len()))
    })
    .await;
    check(&client, 4_999_999, "at most 5000000 words, values and symbols", |blanks| {
        format!("SELECT{}1", " ".repeat(blanks))
    })
    .await;
    let list = |count: usize| (1..=count).map(|number| format!("${number}")).join(",");
    client.run("CREATE TABLE t (n INT)").await;
    let insert = |count| format!("INSERT INTO t VALUES ({})", list(count).replace(',', "),("));
    assert_eq!(client.prepare(&insert(65_535)).await.unwrap().params().len(), 65_535);
    assert!(client.prepare(&insert(65_536)).await.unwrap_err().as_db_error().unwrap().message().contains("65535"));
}

#[tokio::test]
async fn long_lists_are_ordinary() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP, k TEXT, n INT, WATERMARK FOR ts AS ts)").await;
    let rows = (0..100_000).map(|n| format!("('2026-01-01', 'k{n}', {n})")).join(", ");
    assert_eq!(client.try_run(&format!("INSERT INTO s VALUES {rows}")).await.unwrap().1, 100_000);
    let (numbers, texts) =
        ((0..100_000).map(|n| 2 * n).join(", "), (0..100_000).map(|n| format!("'k{}'", 4 * n)).join(", "));
    assert_eq!(client.run(&format!("SELECT count(*) FROM s WHERE n IN ({numbers})")).await, ["50000"]);
    let matches = format!("s MATCH_RECOGNIZE (ORDER BY ts MEASURES n AS n PATTERN (A) DEFINE A AS k IN ({texts}))");
    assert_eq!(client.run(&format!("SELECT count(*) FROM {matches}")).await, ["25000"]);
}

#[tokio::test]
async fn the_depth_of_a_statement() {
    let server = Server::start();
    let client = server.connect().await;
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    check(&client, 200, "nested too deeply", nested).await;
    check(&client, 200, "nested too deeply", |depth| {
        format!("{}SELECT 1{}", "SELECT * FROM (".repeat(depth), ")".repeat(depth))
    })
    .await;
    check(&client, 1_000, "at most 1000 operators", |count| format!("SELECT 1{} AS n", " + 1".repeat(count))).await;
    let choices = |count| (0..count).map(|at| format!(" OR value = {}", 2 * at + 1)).join("");
    check(&client, 5_000, "at most 5000 operators", |count| {
        format!("SELECT 1 FROM range(2) WHERE false{}", choices(count))
    })
    .await;
    let branches = (0..300).map(|at| format!("SELECT {at} AS n")).join(" UNION ALL ");
    assert_eq!(client.run(&format!("SELECT sum(n) FROM ({branches})")).await, ["44850"]);
    let doubled =
        |depth| format!("SELECT {}value{} AS n FROM range(1)", "coalesce(".repeat(depth), ", 1)".repeat(depth));
    assert_eq!(client.run(&doubled(10)).await, ["0"]);
    refuses(&client, &doubled(40), "nested too deeply in coalesce").await;
    check(&client, 10, "at most 10 deep", |depth| format!("SELECT {}1{}", "(SELECT ".repeat(depth), ")".repeat(depth)))
        .await;
    refuses(&client, &format!("SELECT 1 GROUP BY CUBE(1{})", ", 1".repeat(12)), "at most 12 keys").await;
    for link in [
        " % 1",
        " = true",
        " IS NULL",
        "::INT",
        "[1]",
        " -> 'a'",
        " LIKE 'a'",
        ".a",
        ", 1 UNION SELECT 1",
        " AT TIME ZONE 'UTC'",
    ] {
        refuses(&client, &format!("SELECT a{}", link.repeat(20_000)), "000 operators").await;
    }
    let chains = format!("SELECT {}1{}", "(".repeat(100), format!("{})", " + 1".repeat(900)).repeat(100));
    refuses(&client, &chains, "at most 5000 operators").await;
    for opening in ["- ", "CASE WHEN ", "CAST(", "ARRAY[", "INTERVAL "] {
        client.error(&format!("SELECT {}1", opening.repeat(20_000))).await;
        client.error(&format!("SELECT {}1 1 1", opening.repeat(60))).await;
    }
}

#[tokio::test]
async fn the_size_of_a_plan() {
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v0 AS SELECT 1 AS n").await;
    let joins = |count| (1..=count).map(|at| format!(" JOIN t t{at} ON t{at}.n = t.n")).join("");
    check(&client, 100, "at most 100 joins", |count| format!("SELECT t.n FROM t{}", joins(count))).await;
    let doubling = |depth: usize| {
        let steps =
            (1..=depth).map(|at| format!(", w{at} AS (SELECT n FROM w{0} UNION ALL SELECT n FROM w{0})", at - 1));
        format!("WITH w0 AS (SELECT 1 AS n){} SELECT count(*) FROM w{depth}", steps.format(""))
    };
    check(&client, 10, "at most 10000 steps", doubling).await;
    refuses(&client, &doubling(60), "at most 5000 relations").await;
    for depth in 1..=50 {
        client.run(&format!("CREATE VIEW v{depth} AS SELECT * FROM v{}", depth - 1)).await;
    }
    check(&client, 49, "nested in more than 50", |depth| format!("SELECT * FROM v{depth}")).await;
}

#[tokio::test]
async fn the_size_of_a_pattern() {
    let server = Server::start();
    let client = server.connect().await;
    let variables = |count: usize, mark: &str| (0..count).map(|at| format!("V{at}")).join(mark);
    check(&client, 8, "the pattern is too large", |count| pattern(&format!("PERMUTE({})", variables(count, ","))))
        .await;
    check(&client, 499_999, "the pattern is too large", |bound| pattern(&format!("V0{{{bound}}}"))).await;
    check(&client, 99, "nested more than 100", |depth| {
        pattern(&format!("{}V0{}", "(".repeat(depth), ")".repeat(depth)))
    })
    .await;
    check(&client, 10_000, "at most 10000 variables", |count| pattern(&variables(count, " "))).await;
    for huge in [
        "((V0{4000000000}){4000000000})".into(),
        "V0{1,99999999999}".into(),
        format!("PERMUTE({})", variables(5_000, ",")),
    ] {
        refuses(&client, &pattern(&huge), "too large").await;
    }
}

#[tokio::test]
async fn the_size_of_a_row() {
    const MOST: usize = 256 << 20;
    let server = Server::start();
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP, t TEXT, WATERMARK FOR ts AS ts)").await;
    for (bytes, fits) in [(MOST - 100, true), (MOST + (2 << 20), false)] {
        let text = "x".repeat(bytes);
        let mut sink = pin!(client.copy_in("COPY s FROM STDIN").await.unwrap());
        sink.send(Bytes::from(format!("2026-01-01\t{text}\n"))).await.unwrap();
        let (copied, bound) = (sink.finish().await, client.execute("SELECT octet_length($1)", &[&text]).await);
        for result in [copied, bound] {
            let message = result.map_err(|error| error.as_db_error().unwrap().message().to_owned());
            assert!(
                if fits { message == Ok(1) } else { message.clone().unwrap_err().contains("at most 256 MB") },
                "{message:?}"
            );
        }
    }
    assert_eq!(client.run("SELECT octet_length(repeat('x', 1000000))").await, ["1000000"]);
    for huge in
        ["repeat('x', 300000000)", "lpad('', 2000000000)", "range(1000000000000)", "array_repeat(1, 1000000000000)"]
    {
        refuses(&client, &format!("SELECT {huge}"), "at most 256 MB").await;
    }
    std::fs::write(server.files().join("fits.csv"), format!("t\n{}\n", "x".repeat((64 << 20) - 1))).unwrap();
    std::fs::write(server.files().join("long.csv"), format!("t\n{}\n", "x".repeat(65 << 20))).unwrap();
    assert_eq!(client.run("SELECT count(*) FROM 'fits.csv'").await, ["1"]);
    refuses(&client, "SELECT count(*) FROM 'long.csv'", "line 2: a row of a file can have at most 64 MB").await;
}

#[tokio::test]
async fn the_number_of_columns() {
    let server = Server::start();
    let client = server.connect().await;
    let each = |count: usize, pattern: &str| (0..count).map(|at| pattern.replace('@', &at.to_string())).join(",");
    check(&client, 1_664, "at most 1664 columns", |count| format!("SELECT {}", each(count, "1 AS c@"))).await;
    check(&client, 1_600, "at most 1600 columns", |count| {
        format!("CREATE TABLE t{count} ({}); SELECT 1", each(count, "c@ INT"))
    })
    .await;
    check(&client, 10_000, "at most 10000 columns", |count| {
        std::fs::write(server.files().join("wide.csv"), format!("{}\n{}\n", each(count, "c@"), each(count, "@")))
            .unwrap();
        "SELECT c0 FROM 'wide.csv'".into()
    })
    .await;
    client.run(&format!("BEGIN; {}", "SAVEPOINT s;".repeat(10_000))).await;
    assert!(client.error("SAVEPOINT s").await.message().contains("at most 10000 savepoints"));
    assert_eq!(client.run("ROLLBACK; SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn connections_and_the_time_to_log_in() {
    let server = Server::with(&["--max-connections", "2", "--login-timeout", "2"]);
    let (first, second, dsn) =
        (server.connect().await, server.connect().await, format!("host=127.0.0.1 port={} user=u", server.port));
    let refusal = tokio_postgres::connect(&dsn, NoTls).await.map(drop).unwrap_err();
    assert_eq!(refusal.code(), Some(&SqlState::TOO_MANY_CONNECTIONS));
    drop(second);
    // It takes no seat while it waits.
    let connect = || std::net::TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let (mut silent, mut slow) = (connect(), connect());
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    slow.write_all(b"\0\0\0\x10\0\x03\0\0user\0u\0\0").unwrap();
    let mut tag = [0];
    assert_eq!((slow.read(&mut tag).unwrap(), tag), (1, *b"R"));
    assert_eq!(silent.read(&mut tag).unwrap(), 0);
    assert_eq!(first.run("SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn statement_timeout() {
    let server = Server::with(&["--threads", "1"]);
    let client = server.connect().await;
    client.run("CREATE STREAM s (ts TIMESTAMP, WATERMARK FOR ts AS ts); SET statement_timeout = '1s'").await;
    for endless in [
        "SUBSCRIBE s",
        "SELECT sum(value) FROM range(1000000000000)",
        "INSERT INTO s SELECT '2020-01-01' FROM range(1000000000000) WHERE value % 1000000 = 1",
    ] {
        assert_eq!(client.error(endless).await.message(), "canceling statement due to statement timeout", "{endless}");
    }
    // Time between statements does not count.
    client.run("BEGIN; SET statement_timeout = '5s'; INSERT INTO s VALUES ('2020-01-01'); SET statement_timeout = '1s'; SHOW jit").await;
    tokio::time::sleep(std::time::Duration::from_millis(1_100)).await;
    assert_eq!(client.run("RESET statement_timeout; COMMIT; SELECT count(*) FROM s").await, ["1"]);
}

/// A server with one thread and little memory.
async fn small_server() -> (Server, Client) {
    let server = Server::with(&["--threads", "1", "--memory-limit", "64MB"]);
    let client = server.connect().await;
    (server, client)
}

async fn runs_out_of_memory(client: &Client, sql: &str) {
    let error = client.error(sql).await;
    assert!(error.message().contains("--memory-limit") && *error.code() == SqlState::OUT_OF_MEMORY, "{error:?}");
}

/// The most that the server has had resident, without the code of the program, which is large in a debug build.
fn peak_megabytes(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process_id())).unwrap();
    let kilobytes = |label| status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    let [peak, code] = ["VmHWM:", "RssFile:"].map(|label| kilobytes(label).unwrap().parse::<usize>().unwrap());
    (peak - code) / 1_024
}

/// Waits until the server uses no processor time. The work in these tests would take hours.
async fn wait_until_idle(server: &Server) {
    let ticks = || -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", server.process_id())).unwrap();
        status.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    for _ in 0..200 {
        let before = ticks();
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        if ticks() <= before + 1 {
            return;
        }
    }
    panic!("the server is still working");
}

const ENDLESS: [&str; 9] = [
    "SELECT max(m) FROM (SELECT avedev(value) OVER (ORDER BY value ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING) AS m
     FROM range(400000)) AS t",
    "SELECT max(a.value # b.value) FROM range(1000000) a, range(10000000) b",
    "SELECT count(*) FROM range(1000000) a JOIN range(10000000) b ON a.value + b.value < 0",
    "SELECT count(*) FROM range(200000) a JOIN range(10000000) b ON a.value / 1000000 = b.value / 100000000",
    "SELECT count(*) FROM range(200000) a JOIN range(10000000) b
     ON a.value / 1000000 = b.value / 100000000 AND a.value + b.value < 0",
    "SELECT count(*) FROM range(200000) a WHERE a.value / 1000000 IN (SELECT value / 100000000 FROM range(10000000))",
    "SELECT count(*) FROM range(1000000) a
     WHERE EXISTS (SELECT 1 FROM range(10000000) b WHERE a.value + b.value < 0)",
    "WITH RECURSIVE r(n) AS (SELECT 1::BIGINT UNION ALL SELECT n + 1 FROM r) SELECT count(*) FROM r",
    "SELECT count(*) FROM range(1000000000) a, generate_series(1, 100 + a.value % 2) AS u(x)",
];

#[tokio::test]
async fn a_cancel_stops_every_operator_and_others_are_served_meanwhile() {
    let (server, client) = small_server().await;
    let other = server.connect().await;
    for endless in ENDLESS {
        let cancelling = async {
            other.wait_for("SELECT count(*) FROM reprise.statements", &["2"]).await;
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            assert_eq!(other.run("SELECT sum(value) FROM range(100000)").await, ["4999950000"]);
            client.cancel_token().cancel_query(NoTls).await.unwrap();
        };
        let (error, ()) = tokio::join!(client.error(endless), cancelling);
        assert_eq!(*error.code(), SqlState::QUERY_CANCELED, "{endless}: {error:?}");
        wait_until_idle(&server).await;
    }
}

#[tokio::test]
async fn a_query_stops_when_its_client_leaves() {
    let (server, _) = small_server().await;
    for endless in [ENDLESS[1], "SELECT * FROM range(1000000000000)"] {
        let address = format!("host=127.0.0.1 port={} user=u", server.port);
        let (client, connection) = tokio_postgres::connect(&address, NoTls).await.unwrap();
        let running = async { tokio::join!(client.batch_execute(endless), connection) };
        assert!(tokio::time::timeout(std::time::Duration::from_secs(1), running).await.is_err());
        wait_until_idle(&server).await;
    }
}

#[tokio::test]
async fn planning_stops_at_a_timeout() {
    let server = Server::with(&["--threads", "1"]);
    let client = server.connect().await;
    let doubling = |width: usize| {
        let columns = (0..width).map(|at| format!("CASE WHEN value % 7 = {at} THEN value + {at} END AS c{at}"));
        let steps = (1..=9).map(|at| format!(", w{at} AS (SELECT * FROM w{0} UNION ALL SELECT * FROM w{0})", at - 1));
        format!("WITH w0 AS (SELECT {} FROM range(9)){} SELECT * FROM w9", columns.format(", "), steps.format(""))
    };
    let wide = (0..1_600).map(|at| format!("value AS c{at}")).join(", ");
    let large = format!("SELECT {wide} FROM range(1) WHERE value IN ({})", (0..13_000).join(","));
    refuses(&client, &format!("WITH w AS ({large}) SELECT * FROM w"), "can be at most 20000000").await;
    refuses(&client, &format!("SELECT 1 FROM (SELECT 1{})", ", 1".repeat(1_664)), "at most 1664 columns").await;
    let error = client.error(&format!("SET statement_timeout = '200ms'; {}", doubling(20))).await;
    assert_eq!(error.message(), "canceling statement due to statement timeout");
    assert_eq!(client.run("SELECT 1").await, ["1"]);
    wait_until_idle(&server).await;
}

#[tokio::test]
async fn what_joins_and_windows_hold_is_counted() {
    let (server, client) = small_server().await;
    client.run("CREATE TABLE wide AS SELECT value AS k, repeat(value::TEXT, 100000) AS t FROM range(2)").await;
    let lengths = |join: &str| format!("SELECT sum(octet_length(t) + value) FROM wide {join}");
    assert_eq!(client.run(&lengths("CROSS JOIN range(8192)")).await, ["1705500672"]);
    assert_eq!(client.run(&lengths("JOIN range(8192) ON k = value")).await, ["200001"]);
    runs_out_of_memory(&client, &lengths("JOIN range(8192) ON k = value % 2")).await;
    runs_out_of_memory(&client, &lengths("JOIN range(8192) ON k < value")).await;
    runs_out_of_memory(&client, "SELECT max(n) FROM (SELECT sum(value) OVER () AS n FROM range(100000000))").await;
    assert_eq!(
        client.run("SELECT max(n) FROM (SELECT sum(value) OVER () AS n FROM range(100000))").await,
        ["4999950000"]
    );
    assert!(peak_megabytes(&server) < 64 + 200);
}

#[tokio::test]
async fn statements_are_counted_while_they_run_and_while_they_are_prepared() {
    let (server, client) = small_server().await;
    let in_list = |count: usize| format!("SELECT count(*) FROM range(3) WHERE value IN ({})", (0..count).join(","));
    runs_out_of_memory(&client, &in_list(1_000_000)).await;
    runs_out_of_memory(&client, &format!("SELECT '{}'", "x".repeat(60 << 20))).await;
    let doubled = (1..=9).map(|at| format!(", w{at} AS (SELECT * FROM w{0} UNION ALL SELECT * FROM w{0})", at - 1));
    runs_out_of_memory(&client, &format!("WITH w0 AS ({}){} SELECT * FROM w9", in_list(5_000), doubled.format("")))
        .await;

    let mut prepared = 0;
    while client.try_run(&format!("PREPARE p{prepared} AS {}", in_list(2_000))).await.is_ok() {
        prepared += 1;
    }
    assert!(prepared > 10);
    runs_out_of_memory(&client, &format!("PREPARE another AS {}", in_list(2_000))).await;
    assert_eq!(client.run("SELECT 1").await, ["1"]);
    client.run("DEALLOCATE ALL").await;
    assert_eq!(client.run(&in_list(5_000)).await, ["3"]);
    assert!(peak_megabytes(&server) < 64 + 200);
}

/// The stream `s` has 20 MB in its archive. `v` counts its rows from 1.
async fn with_archive() -> (Server, Client) {
    let (server, client) = small_server().await;
    client
        .run(
            "CREATE STREAM s (ts TIMESTAMP, v BIGINT, note TEXT, WATERMARK FOR ts AS ts);
             INSERT INTO s SELECT '2020-01-01', value, repeat('x', 1000) FROM range(1, 20001); CHECKPOINT",
        )
        .await;
    (server, client)
}

#[tokio::test]
async fn many_cursors_go_on_where_they_paused() {
    const CURSORS: usize = 100;
    let (server, client) = with_archive().await;
    let fetch = async |cursor: usize, count: usize| {
        let (rows, _) = client.try_run(&format!("FETCH {count} FROM c{cursor}")).await.unwrap();
        rows.iter().map(|row| row[0].parse::<usize>().unwrap()).collect_vec()
    };
    for cursor in 0..CURSORS {
        client.run(&format!("DECLARE c{cursor} CURSOR WITH HOLD FOR SELECT v, note FROM s")).await;
        assert_eq!(fetch(cursor, 1).await, [1]);
    }
    client.run("INSERT INTO s VALUES ('2020-01-02', 0, 'too new for the cursors'); CHECKPOINT").await;
    for cursor in [0, CURSORS / 2, CURSORS - 1] {
        let mut values = Vec::new();
        for _ in 0..11 {
            values.extend(fetch(cursor, 2_000).await);
        }
        assert_eq!(values, (2..=20_000).collect_vec());
    }
    assert!(peak_megabytes(&server) < 64 + 200);

    client.run("CLOSE ALL; DECLARE huge CURSOR WITH HOLD FOR SELECT * FROM range(1000000000000)").await;
    runs_out_of_memory(&client, "FETCH ALL FROM huge").await;
}

#[tokio::test]
async fn subscribers_that_do_not_read_take_little_and_miss_nothing() {
    let (server, _) = with_archive().await;
    let mut subscribers = Vec::new();
    for _ in 0..100 {
        let client = server.connect().await;
        let lines = client.copy_out("COPY (SUBSCRIBE s FROM START LIMIT 20000) TO STDOUT").await.unwrap();
        subscribers.push((client, lines));
    }
    wait_until_idle(&server).await;
    assert!(peak_megabytes(&server) < 64 + 200);
    for (_client, lines) in subscribers.drain(..2) {
        let position =
            |line: Bytes| str::from_utf8(&line).unwrap().split('\t').next().unwrap().parse::<usize>().unwrap();
        assert_eq!(lines.map_ok(position).try_collect::<Vec<_>>().await.unwrap(), (1..=20_000).collect_vec());
    }
}

#[tokio::test]
async fn computed_values_are_limited_by_the_memory_limit() {
    let server = Server::with(&["--memory-limit", "256MB"]);
    let client = server.connect().await;
    for (start, doubled) in [
        ("repeat('x', n)", "v || v"),
        ("repeat('x', n)", "concat(v, v)"),
        ("repeat('x', n)", "replace(v, left(v, 100000), left(v, 100000) || left(v, 100000))"),
        ("repeat('x', n)", "ARRAY[v, v]::TEXT"),
        ("repeat('x', n)", "json_build_array(v, v)::TEXT"),
        ("ARRAY[repeat('x', n)]", "array_cat(v, v)"),
        ("ARRAY[repeat('x', n)]", "array_concat(v, v)"),
    ] {
        let first = format!("SELECT {start} AS v FROM (SELECT 10000000 + value AS n FROM range(1)) AS t");
        let doubling = (0..8).fold(first, |inner, _| format!("SELECT {doubled} AS v FROM ({inner} LIMIT 1) AS t"));
        refuses(&client, &doubling, "at most 32 MB under this --memory-limit").await;
    }
    for many in [
        "repeat('x', 1000000 + value)",
        "repeat('x', 1000000)",
        "CASE WHEN value > 0 THEN repeat('x', 1000000) END",
        "substr(repeat('x', 1000000), value)",
        "greatest(value::TEXT, repeat('x', 1000000))",
        "value::CHAR(1000000)",
        "string_agg(repeat('x', 1000000), '')",
        "array_agg(repeat('x', 1000000))",
        "array_repeat(repeat('x', 1000), 100 + value)",
    ] {
        refuses(&client, &format!("SELECT {many} FROM range(10000)"), "at most 32 MB under this --memory-limit").await;
    }
    // Each of these columns is within the limit, and a hundred of them would take gigabytes.
    for column in [
        "repeat('x', 3000 + value % 2 + @)",
        "repeat('x', 3000 + @)",
        "array_repeat(value + @, 300)",
        "CASE WHEN value > @ THEN repeat('x', 3000 + value % 2 + @) END",
    ] {
        let columns = (0..100).map(|number| format!("{} AS c{number}", column.replace('@', &number.to_string())));
        refuses(&client, &format!("SELECT {} FROM range(10000)", columns.format(", ")), "at most 96 MB under this")
            .await;
        let calls = (0..100).map(|number| format!("first_value({})", column.replace('@', &number.to_string())));
        let grouped = format!("SELECT {} FROM range(10000) GROUP BY value % 2", calls.format(", "));
        refuses(&client, &grouped, "at most 96 MB under this").await;
    }
    let few = "SELECT length(string_agg(repeat('x', 1000000), '')) FROM range(10)";
    assert_eq!(client.run(few).await, ["10000000"]);
    let export = "COPY (SELECT repeat('x', 20000 + value)::BYTEA AS b FROM range(1000)) TO 'bytes.csv'";
    refuses(&client, export, "at most 32 MB under this --memory-limit").await;
}
