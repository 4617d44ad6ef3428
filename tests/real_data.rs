//! Real files, loaded with real psql. `REPRISE_TEST_DATA` is the folder that has them.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use itertools::Itertools;

use crate::support::{Server, reprise};

const TRADES: &str = "CREATE STREAM trades (
  ts TIMESTAMP, symbol TEXT, exchange TEXT, quote_type INT, price DOUBLE PRECISION, market_hours INT,
  change_percent DOUBLE PRECISION, day_volume DOUBLE PRECISION, change DOUBLE PRECISION, price_hint INT,
  WATERMARK FOR ts AS ts)";

const V_SHAPES: &str = "SELECT * FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES count(*) AS n, MATCH_DECIDED_AT() AS decided
  PATTERN (A DOWN{3,} UP{3,}) DEFINE DOWN AS price < PREV(price), UP AS price > PREV(price))";

const PRECEDENTS: &str = "SELECT live.symbol, live.low, count(past.gain) AS precedents, avg(past.gain) AS usual_gain
FROM trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES LAST(B.price) AS low
  INCREMENTAL MATCH PATTERN (A B+) DEFINE B AS price < PREV(price)
) AS live
LEFT JOIN trades MATCH_RECOGNIZE (
  PARTITION BY symbol ORDER BY ts MEASURES D.price - MIN(B.price) AS gain
  AFTER MATCH SKIP TO NEXT ROW PATTERN (A B+ C* D)
  DEFINE B AS price < PREV(price), C AS price >= PREV(price) AND price <= A.price, D AS price > A.price
) AS past ON live.symbol = past.symbol RECENCY INTERVAL '10' MINUTE
GROUP BY live";

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("REPRISE_TEST_DATA").expect("REPRISE_TEST_DATA is not set")).join(name)
}

fn psql(server: &Server, command: &str) -> Command {
    let mut psql = Command::new("psql");
    psql.args(["-X", "-At", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", &server.port.to_string(), "-c", command]);
    psql
}

fn run(server: &Server, command: &str) -> String {
    let output = psql(server, command).output().unwrap();
    assert!(output.status.success(), "{command}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn sorted(server: &Server, query: &str) -> Vec<String> {
    run(server, query).lines().map(String::from).sorted().collect()
}

fn trades_in_parts(parts: usize) -> Vec<String> {
    let text = std::fs::read_to_string(data("nasdaq_trades.csv")).unwrap();
    let lines = text.lines().skip(1).collect_vec();
    lines.chunks(lines.len().div_ceil(parts)).map(|lines| lines.join("\n")).collect()
}

fn load(server: &Server, lines: &str) {
    let mut copying =
        psql(server, "\\copy trades FROM pstdin csv").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    copying.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    assert!(copying.wait().unwrap().success());
}

#[test]
#[ignore = "needs psql and the real data files"]
fn backtests_on_trades() {
    let server = &Server::start();
    run(server, TRADES);
    assert_eq!(
        run(server, &format!("\\copy trades FROM '{}' csv header", data("nasdaq_trades.csv").display())),
        "COPY 14842"
    );
    assert_eq!(run(server, &format!("SELECT count(*), sum(n) FROM ({V_SHAPES})")), "123|1049");
    assert_eq!(run(server, &format!("SELECT count(*), sum(precedents) FROM ({PRECEDENTS})")), "6675|419796");
}

#[test]
#[ignore = "needs psql and the real data files"]
fn continuous_queries_go_from_the_archive_through_a_restart() {
    let (server, halves) = (&mut Server::start(), trades_in_parts(2));
    run(server, TRADES);
    load(server, &halves[0]);
    run(server, "CHECKPOINT");
    run(server, &format!("CREATE CONTINUOUS QUERY shapes FROM START AS {V_SHAPES}"));
    run(server, &format!("CREATE CONTINUOUS QUERY signals FROM START AS {PRECEDENTS}"));
    run(server, "FLUSH");
    server.restart();
    load(server, &halves[1]);
    run(server, "ALTER STREAM trades CLOSE; FLUSH");
    assert_eq!(run(server, "SELECT count(*), sum(n) FROM shapes"), "123|1049");
    assert_eq!(run(server, "SELECT count(*), sum(precedents) FROM signals"), "6675|419796");
    assert_eq!(sorted(server, "SELECT * FROM shapes"), sorted(server, V_SHAPES));
    assert_eq!(sorted(server, "SELECT * FROM signals"), sorted(server, PRECEDENTS));
}

#[test]
#[ignore = "needs psql and the real data files"]
fn a_subscriber_has_every_match_that_is_decided() {
    let server = &Server::start();
    run(server, TRADES);
    run(server, &format!("CREATE CONTINUOUS QUERY shapes FROM START AS {V_SHAPES}"));
    // psql holds COPY's rows back when its output is not a terminal.
    let plain = psql(server, "COPY (SUBSCRIBE shapes FROM START) TO STDOUT (DELIMITER '|', NULL '')");
    let mut subscriber =
        Command::new("stdbuf").args(["-oL", "psql"]).args(plain.get_args()).stdout(Stdio::piped()).spawn().unwrap();
    let (lines, (sender, receiver)) = (BufReader::new(subscriber.stdout.take().unwrap()).lines(), mpsc::channel());
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let mut seen = Vec::new();
    let mut expect = |matches: Vec<String>| {
        while seen.len() < matches.len() {
            let line = receiver.recv_timeout(Duration::from_secs(60)).unwrap();
            seen.push(line.strip_prefix(&format!("{}|", seen.len() + 1)).unwrap().to_owned());
        }
        assert_eq!(seen.iter().cloned().sorted().collect_vec(), matches);
    };
    for part in trades_in_parts(10) {
        load(server, &part);
        expect(sorted(server, &format!("{V_SHAPES} WHERE decided IS NOT NULL")));
    }
    run(server, "ALTER STREAM trades CLOSE");
    expect(sorted(server, V_SHAPES));
    assert!(subscriber.wait().unwrap().success());
    assert_eq!((seen.len(), receiver.iter().count()), (123, 0));
}

#[test]
#[ignore = "needs psql, the real data files, and Python with duckdb and pyarrow"]
fn other_tools_read_the_archive() {
    let server = &Server::start();
    run(server, TRADES);
    for part in trades_in_parts(3) {
        load(server, &part);
        run(server, "CHECKPOINT");
    }
    let script = "import sys, duckdb, pyarrow.parquet as pq
print(sum(pq.read_table(path).num_rows for path in sys.argv[1:]))
print(*duckdb.read_parquet(sys.argv[1:]).aggregate('count(DISTINCT _position), count(DISTINCT symbol), max(ts), max(price)').fetchall()[0], sep='|')";
    let paths = run(server, "SELECT path FROM reprise.archive_files WHERE stream = 'trades'");
    let read =
        Command::new("python3").args(["-c", script]).args(paths.lines()).current_dir(server.data()).output().unwrap();
    assert!(read.status.success(), "{}", String::from_utf8_lossy(&read.stderr));
    let expected = run(server, "SELECT count(*), count(DISTINCT symbol), max(ts), max(price) FROM trades");
    assert_eq!(String::from_utf8(read.stdout).unwrap(), format!("14842\n{expected}\n"));
}

#[test]
#[ignore = "needs psql and the real data files"]
fn tickets_that_time_out() {
    let (server, file) = (&Server::start(), data("helpdesk.csv"));
    let query = |source: &str| {
        format!(
            "SELECT * FROM {source} MATCH_RECOGNIZE (
               PARTITION BY CaseID ORDER BY CompleteTimestamp MEASURES MATCH_DECIDED_AT() AS overdue
               PATTERN (^ opened other* TIMEOUT) WITHIN INTERVAL '1' HOUR
               DEFINE opened AS ActivityID = 1, other AS ActivityID <> 8)"
        )
    };
    std::fs::copy(&file, server.files().join("helpdesk.csv")).unwrap();
    let backtest = sorted(server, &query("'helpdesk.csv'"));
    assert_eq!(backtest.len(), 2_212);

    run(
        server,
        "CREATE STREAM events (CaseID INT, ActivityID INT, CompleteTimestamp TIMESTAMP, WATERMARK FOR CompleteTimestamp AS CompleteTimestamp)",
    );
    run(server, &format!("CREATE CONTINUOUS QUERY overdue AS {}", query("events")));
    run(server, &format!("\\copy events FROM '{}' csv header", file.display()));
    run(server, "ALTER STREAM events CLOSE; FLUSH");
    assert_eq!(sorted(server, "SELECT * FROM overdue"), backtest);
    assert_eq!(sorted(server, &query("events")), backtest);
}

/// Puts a file where the server can read it.
fn import(server: &Server, name: &str) {
    std::fs::copy(data(name), server.files().join(name)).unwrap();
}

#[test]
#[ignore = "needs psql and the real data files"]
fn bars_of_a_day_with_many_ties() {
    let server = &Server::start();
    import(server, "bac_20131007_trade.zip");
    let ticks = "SELECT to_timestamp_millis(1381104000000 + ms) AS ts, price, size
        FROM read_csv('bac_20131007_trade.zip', names => ['ms', 'price', 'size', 'exchange', 'condition', 'flag'])";
    let bars = |source: &str| {
        format!(
            "SELECT first(price) AS open, last(price) AS close, sum(size) AS volume FROM TUMBLE({source}, ts, INTERVAL '1' MINUTE)
             WHERE ts >= '2013-10-07 09:30:00' AND ts < '2013-10-07 16:00:00' GROUP BY window_start, window_end"
        )
    };
    run(server, "CREATE STREAM ticks (ts TIMESTAMP, price BIGINT, size BIGINT, WATERMARK FOR ts AS ts)");
    run(server, &format!("CREATE CONTINUOUS QUERY live AS {}; INSERT INTO ticks {ticks}; FLUSH", bars("ticks")));
    for bars in [bars(&format!("({ticks})")), bars("ticks"), "SELECT * FROM live".into()] {
        let sums = run(server, &format!("SELECT count(*), sum(open), sum(close), sum(volume) FROM ({bars})"));
        assert_eq!(sums, "390|54101200|54096500|60286316", "{bars}");
    }
}

#[test]
#[ignore = "needs psql and the real data files"]
fn a_toaster_makes_one_breakfast() {
    let (server, name) = (&Server::start(), "toaster_dev_98ABD2_2012.01.08.csv");
    import(server, name);
    let recipe = std::fs::read_to_string(crate::support::project("sql/signals/appliance_use.sql")).unwrap();
    run(server, &recipe.split(";\n").filter(|statement| statement.contains("CREATE")).join(";\n"));
    run(server, "CREATE CONTINUOUS QUERY live AS SELECT * FROM appliance_use");
    let trace =
        format!("read_csv('{name}', names => ['ts', 'watts', 'slow'], timestamp_format => '%d/%m/%Y %H:%M:%S')");
    run(server, &format!("INSERT INTO power SELECT ts, watts FROM {trace}; FLUSH"));
    let starts = ["11:02:57", "11:06:36", "11:10:35", "11:13:05", "11:14:44", "11:21:47", "20:28:44"];
    assert_eq!(sorted(server, "SELECT started FROM runs"), starts.map(|time| format!("2012-01-08 {time}")));
    let uses = ["2012-01-08 11:02:57|6", "2012-01-08 20:28:44|1"];
    assert_eq!(sorted(server, "SELECT started, runs FROM appliance_use"), uses);
    assert_eq!(sorted(server, "SELECT started, runs FROM live"), uses[..1]);
}

#[test]
#[ignore = "needs the real data files"]
fn each_file_can_be_queried_as_it_is() {
    let answer = |query: &str, name: &str| {
        let sql = query.replace('@', &data(name).to_string_lossy());
        let output = reprise().args(["sql", "--format", "csv", "-c", &sql]).output().unwrap();
        assert!(output.status.success(), "{sql}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().lines().skip(1).join("\n")
    };
    assert_eq!(
        answer("SELECT count(*), count(DISTINCT id), max(timestamp), count(dayvolume) FROM '@'", "nasdaq_trades.csv"),
        "14842,9,2023-09-05 16:59:59,14842"
    );
    let repeats = "SELECT count(*) FROM read_csv('@', names => ['ms', 'price', 'size', 'venue', 'sale', 'odd'])
        MATCH_RECOGNIZE (ORDER BY ms MEASURES ms AS ms PATTERN (A) DEFINE A AS price = PREV(price))";
    assert_eq!(answer(repeats, "bac_20131007_trade.zip"), "77410");
    assert_eq!(
        answer("SELECT count(*), count(DISTINCT caseid), min(completetimestamp)::DATE AS day FROM '@'", "helpdesk.csv"),
        "13710,3804,2010-01-13"
    );
    let toaster = "SELECT count(*), min(ts) FROM read_csv('@', names => ['ts', 'watts', 'mean'],
        timestamp_format => '%d/%m/%Y %H:%M:%S')";
    assert_eq!(answer(toaster, "toaster_dev_98ABD2_2012.01.08.csv"), "58916,2012-01-08 00:00:02");
}
