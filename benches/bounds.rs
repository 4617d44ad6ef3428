//! Work that tempts the server to use memory without end, to ignore a cancel, or to keep others waiting.
//!
//! `BOUNDS_DIVISOR=10` makes all sizes a tenth, for a debug build. `BOUNDS_ONLY=cursors` runs the trials whose name
//! has that text.

use std::pin::pin;
use std::thread::sleep;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::future::{join_all, try_join_all};
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;

use crate::client::in_words;
use crate::support::{Result, median, seconds};
use crate::targets;
use crate::trial::{Trial, last_line, print_outcome};

/// Twice as many as the server has threads.
const SLOW_QUERIES: usize = 4;
const STOP_SECONDS: std::ops::RangeInclusive<f64> = 0.0..=0.2;
const WAIT_SECONDS: std::ops::RangeInclusive<f64> = 0.0..=1.0;
const TENFOLD_COST: std::ops::RangeInclusive<f64> = 0.0..=15.0;

/// It is given the divisor of its sizes.
type Run = fn(u64) -> Result<()>;

const TRIALS: [(&str, Run); 14] = [
    ("live join", |divisor| fan_out(divisor, "A live join with 2,000 table rows of one key", JOINED)),
    ("live unnest", |divisor| fan_out(divisor, "A live `unnest` of 2,000 elements", UNNESTED)),
    ("nested bounds", nested_bounds),
    ("cursors", cursors),
    ("subscribers", subscribers),
    ("cross join", |_| stopping("A cross join", CROSS_JOIN)),
    ("non-equi join", |_| stopping("A non-equi join that finds no pair", NON_EQUI_JOIN)),
    ("planning", |_| stopping("A statement that is slow to plan", &slow_to_plan())),
    ("slow pattern", slow_pattern),
    ("restart", restart),
    ("quiet union", |divisor| quiet_input(divisor, "A live union with one quiet input", QUIET_UNION)),
    ("quiet join", |divisor| quiet_input(divisor, "A live join with one quiet input", QUIET_JOIN)),
    ("range filters", range_filters),
    ("creation", creation),
];

const JOINED: &str = "SELECT ts, note, x FROM s JOIN t ON s.v = t.k";
const UNNESTED: &str = "SELECT ts, note, x FROM s, unnest(range(1, v + 1)) AS u(x)";
const QUIET_UNION: &str = "SELECT ts, v, note FROM s UNION ALL SELECT ts, v, note FROM quiet";
const QUIET_JOIN: &str = "SELECT s.ts, s.v, s.note FROM s
    LEFT JOIN quiet ON s.v = quiet.v AND quiet.ts BETWEEN s.ts AND s.ts + INTERVAL '1' SECOND";
const CROSS_JOIN: &str = "SELECT max(a.value # b.value) FROM range(1000000) a, range(1000000) b";
const NON_EQUI_JOIN: &str = "SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.value + b.value < 0";

pub fn run() -> Result<()> {
    let divisor = std::env::var("BOUNDS_DIVISOR").map_or(Ok(1), |divisor| divisor.parse())?;
    let only = std::env::var("BOUNDS_ONLY").unwrap_or_default();
    if divisor != 1 {
        println!("\nThe sizes are those named, divided by {divisor}.");
    }
    targets::print_heading();
    for (name, run) in TRIALS.into_iter().filter(|(name, _)| name.contains(&only)) {
        if let Err(error) = run(divisor) {
            println!("| The trial `{name}` did not end | {} | | **missed** |", last_line(&error.to_string()));
        }
    }
    Ok(())
}

fn create_stream(trial: &Trial, name: &str) -> Result<()> {
    let columns = "ts TIMESTAMP, v BIGINT, note TEXT, WATERMARK FOR ts AS ts";
    trial.server.run(&format!("CREATE STREAM {name} ({columns})")).map(drop)
}

/// Starts a server that has the stream `s`.
fn with_stream() -> Result<Trial> {
    let trial = Trial::start()?;
    create_stream(&trial, "s").map(|()| trial)
}

/// Writes to `s` a row for each of these seconds, with a note of 64 bytes. `v` can read the second as `value`.
fn write(trial: &Trial, rows: std::ops::Range<u64>, v: &str) -> Result<()> {
    let (time, note) = ("TIMESTAMP '2020-01-01' + value * INTERVAL '1' SECOND", "repeat(md5(value::TEXT), 2)");
    let insert = format!("INSERT INTO s SELECT {time}, {v}, {note} FROM range({}, {})", rows.start, rows.end);
    trial.server.run(&insert).map(drop)
}

/// 100,000 rows that give no result, and then rows that each give 2,000.
fn fan_out(divisor: u64, work: &str, query: &str) -> Result<()> {
    const BARREN: u64 = 100_000;
    let (trial, fertile) = (with_stream()?, 10_000 / divisor);
    trial.server.run("CREATE TABLE t AS SELECT 2000::BIGINT AS k, value AS x FROM range(1, 2001)")?;
    trial.server.run(&format!("CREATE CONTINUOUS QUERY q AS {query}"))?;
    write(&trial, 0..BARREN, "0").and_then(|()| trial.flush())?;
    write(&trial, BARREN..BARREN + fertile, "2000")?;
    let check = |trial: &Trial, work: &str| {
        let answer = format!("{},{}", fertile * 2_000, fertile * 2_001_000);
        print_outcome(
            work,
            trial.flush().and_then(|()| trial.server.expect("SELECT count(*), sum(x) FROM q", &answer)),
        );
        trial.print_memory(work)
    };
    check(&trial, work)?;
    check(&trial.restart()?, &format!("{work}, after a restart"))
}

fn nested_bounds(divisor: u64) -> Result<()> {
    let (trial, work) = (Trial::start()?, "`(A{1,100}){1,100} Z` on 20,000 rows");
    let query = format!(
        "SELECT count(*) FROM range({}) MATCH_RECOGNIZE (ORDER BY value MEASURES count(*) AS n
         PATTERN ((A{{1,100}}){{1,100}} Z) DEFINE A AS value >= 0, Z AS value < 0)",
        20_000 / divisor
    );
    print_outcome(work, trial.server.expect(&query, "0"));
    trial.print_memory(work)
}

/// Starts a server anew on so many archived rows, so that its peak is not that of writing them.
fn with_archive(rows: u64) -> Result<Trial> {
    let trial = with_stream()?;
    write(&trial, 0..rows, "value")?;
    trial.server.run("CHECKPOINT")?;
    trial.restart()
}

fn cursors(divisor: u64) -> Result<()> {
    const CURSORS: u64 = 40;
    let (rows, work) = (4_000_000 / divisor, "40 open cursors");
    let trial = with_archive(rows)?;
    let fetch = |cursor: u64, count: u64, last: u64| {
        let row = trial.server.run(&format!("FETCH {count} FROM c{cursor}"))?;
        if row.starts_with(&format!("{last},")) { Ok(()) } else { Err(format!("row {last} is {row}").into()) }
    };
    let read_in_turns = || {
        trial.server.run("BEGIN")?;
        for cursor in 0..CURSORS {
            trial.server.run(&format!("DECLARE c{cursor} CURSOR FOR SELECT v, ts, note FROM s"))?;
            fetch(cursor, 1, 0)?;
        }
        (0..CURSORS).try_for_each(|cursor| fetch(cursor, rows / CURSORS, rows / CURSORS))
    };
    print_outcome(work, read_in_turns());
    trial.print_memory(work)
}

fn subscribers(divisor: u64) -> Result<()> {
    let (rows, work) = (4_000_000 / divisor, "200 subscribers that do not read, of which two then read all");
    let trial = with_archive(rows)?;
    let (server, subscribe) = (&trial.server, format!("COPY (SUBSCRIBE s FROM START LIMIT {rows}) TO STDOUT"));
    let clients = (0..200).map(|_| Ok(server.another()?.0)).collect::<Result<Vec<_>>>()?;
    let mut streams = server.runtime.block_on(try_join_all(clients.iter().map(|it| it.copy_out(&subscribe))))?;
    trial.seconds_until_idle(Instant::now())?;
    let read_all = |stream: tokio_postgres::CopyOutStream| {
        let mut lines = pin!(stream);
        for position in 1..=rows {
            let line = server.runtime.block_on(lines.try_next()).map_err(in_words)?;
            if !line.is_some_and(|line| line.starts_with(format!("{position}\t").as_bytes())) {
                return Err(format!("position {position} is missing").into());
            }
        }
        Ok(())
    };
    print_outcome(work, streams.drain(..2).try_for_each(read_all));
    trial.print_memory(work)
}

/// A short text that has 256 copies of a wide projection once its `WITH` queries are written out.
fn slow_to_plan() -> String {
    let columns = Vec::from_iter((0..8).map(|at| format!("CASE WHEN value % 7 = {at} THEN value + {at} END AS c{at}")));
    let doubled = (1..=8).map(|at| format!(", w{at} AS (SELECT * FROM w{0} UNION ALL SELECT * FROM w{0})", at - 1));
    let joins = (1..=90).map(|at| format!(" JOIN range(9) r{at} ON r{at}.value = c{}", at % 8));
    let (columns, doubled, joins) = (columns.join(", "), doubled.collect::<String>(), joins.collect::<String>());
    format!("WITH w0 AS (SELECT {columns} FROM range(9)){doubled} SELECT * FROM w8{joins}")
}

/// Runs several copies of `slow` at once, and ends them by a timeout, by a cancel and by disconnecting.
fn stopping(work: &str, slow: &str) -> Result<()> {
    const RUNNING: Duration = Duration::from_millis(500);
    let trial = Trial::start()?;
    let (server, mut stops, mut waits) = (&trial.server, Vec::new(), Vec::new());
    for ending in ["timeout", "cancel", "disconnect"] {
        let (clients, connections): (Vec<_>, Vec<_>) =
            (0..SLOW_QUERIES).map(|_| server.another_to_abandon()).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let timeout = if ending == "timeout" { RUNNING.as_millis() } else { 0 };
        let text = format!("SET statement_timeout = {timeout}; {slow}");
        let mut running = pin!(join_all(clients.iter().map(|client| client.batch_execute(&text))));
        let (started, early) = (Instant::now(), async { tokio::time::timeout(RUNNING / 2, &mut running).await });
        if let Ok(results) = server.runtime.block_on(early) {
            results.into_iter().try_for_each(|result| result.map_err(in_words))?;
            return Err("the statement is too quick to be stopped".into());
        }
        waits.push(seconds(|| server.expect("SELECT 1", "1"))?);
        sleep(RUNNING.saturating_sub(started.elapsed()));
        let stopped = if ending == "timeout" { started + RUNNING } else { Instant::now() };
        match ending {
            "cancel" => {
                let tokens = Vec::from_iter(clients.iter().map(|client| client.cancel_token()));
                server.runtime.block_on(try_join_all(tokens.iter().map(|token| token.cancel_query(NoTls))))?;
            }
            "disconnect" => connections.iter().for_each(|connection| connection.abort()),
            _ => {}
        }
        let is_stop =
            |error: tokio_postgres::Error| error.is_closed() || error.code() == Some(&SqlState::QUERY_CANCELED);
        if !server.runtime.block_on(running).into_iter().all(|result| result.is_err_and(is_stop)) {
            return Err(format!("the statement was not ended by its {ending}").into());
        }
        stops.push(trial.seconds_until_idle(stopped)?);
    }
    targets::print(&format!("{work}: seconds of work after a timeout, a cancel, a disconnect"), &stops, STOP_SECONDS);
    let longest = waits.into_iter().fold(0.0, f64::max);
    targets::print(&format!("{work}: seconds for `SELECT 1` beside {SLOW_QUERIES} of them"), &[longest], WAIT_SECONDS);
    trial.print_memory(work)
}

/// Each attempt has an average of its own, so none can be merged, and the work is quadratic.
fn slow_pattern(divisor: u64) -> Result<()> {
    const SLOW: &str = "SELECT * FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES count(*) AS n
        PATTERN (A+ Z) DEFINE A AS avg(A.v) >= 0, Z AS v < 0)";
    let (trial, work) = (with_stream()?, "A live `A+ Z` with `avg` in `DEFINE`");
    let server = &trial.server;
    create_stream(&trial, "other")?;
    server.run(
        "CREATE CONTINUOUS QUERY quick AS
         SELECT * FROM other MATCH_RECOGNIZE (ORDER BY ts MEASURES A.v AS v PATTERN (A) DEFINE A AS v > 0)",
    )?;
    let for_each_slow = |statement: &str| {
        let statements = (0..SLOW_QUERIES).map(|number| statement.replace('@', &format!("slow{number}")));
        server.run(&statements.collect::<Vec<_>>().join("; ")).map(drop)
    };
    for_each_slow(&format!("CREATE CONTINUOUS QUERY @ AS {SLOW}"))?;
    write(&trial, 0..200_000 / divisor, "value")?;
    sleep(Duration::from_secs(1));
    let mut longest: f64 = 0.0;
    for number in 1..=5 {
        longest = longest.max(seconds(|| {
            server.run(&format!("INSERT INTO other VALUES ('2020-01-0{number}', {number}, '')"))?;
            server.expect(&format!("SUBSCRIBE quick AFTER {} LIMIT 1", number - 1), &format!("{number},{number}"))
        })?);
    }
    targets::print(&format!("{work}: seconds for a match beside {SLOW_QUERIES} of them"), &[longest], WAIT_SECONDS);
    let stop = |statement: &str| {
        let stopped = Instant::now();
        for_each_slow(statement).and_then(|()| trial.seconds_until_idle(stopped))
    };
    let after_pause = stop("ALTER CONTINUOUS QUERY @ PAUSE")?;
    for_each_slow("ALTER CONTINUOUS QUERY @ RESUME")?;
    sleep(Duration::from_secs(1));
    let stops = [after_pause, stop("DROP CONTINUOUS QUERY @")?];
    targets::print(&format!("{work}: seconds of work after `PAUSE`, `DROP`"), &stops, STOP_SECONDS);
    trial.print_memory(work)
}

/// Prints the seconds that `cost` takes for a tenth of `size` and for all of it, and their ratio.
fn print_scaling(work: &str, size: u64, mut cost: impl FnMut(u64) -> Result<f64>) -> Result<()> {
    let (small, large) = (cost(size / 10)?, cost(size)?);
    let work = format!("{work}: {large:.4} s, and {small:.4} s for a tenth; times as long");
    targets::print(&work, &[large / small], TENFOLD_COST);
    Ok(())
}

fn restart(divisor: u64) -> Result<()> {
    let work = "A restart with one open attempt of 200,000 rows, `A B*? C`";
    print_scaling(work, 200_000 / divisor, |rows| {
        let trial = with_stream()?;
        trial.server.run(
            "CREATE CONTINUOUS QUERY q AS SELECT * FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES count(*) AS n
             PATTERN (A B*? C) DEFINE A AS v = 0, C AS v > A.v + 5000)",
        )?;
        write(&trial, 0..rows, "least(value, 1)")?;
        trial.server.run("FLUSH; CHECKPOINT")?;
        let started = Instant::now();
        let trial = trial.restart()?;
        write(&trial, rows..rows + 1, "6000").and_then(|()| trial.flush())?;
        let time = started.elapsed().as_secs_f64();
        trial.server.expect("SELECT n FROM q", &(rows + 1).to_string())?;
        trial.print_memory(&format!("A restart with one open attempt of {rows} rows")).map(|()| time)
    })
}

/// The query gives one result for each row of `s`, but only once `quiet` has been closed.
fn quiet_input(divisor: u64, work: &str, query: &str) -> Result<()> {
    let (trial, rows) = (with_stream()?, 10_000_000 / divisor);
    create_stream(&trial, "quiet")?;
    trial.server.run(&format!("CREATE CONTINUOUS QUERY q AS {query}"))?;
    let feed = || {
        for part in 0..10 {
            write(&trial, part * rows / 10..(part + 1) * rows / 10, "value").and_then(|()| trial.flush())?;
        }
        trial.server.run("ALTER STREAM quiet CLOSE; ALTER STREAM s CLOSE").and_then(|_| trial.flush())?;
        trial.server.expect("SELECT count(*), sum(v) FROM q", &format!("{rows},{}", rows * (rows - 1) / 2))
    };
    let work = format!("{work}, and 10 million rows on the other");
    print_outcome(&work, feed());
    trial.print_memory(&work)
}

/// Query `n` takes the rows whose `v` is from `10 n` to `10 n + 9`.
fn create_range_queries(trial: &Trial, count: u64) -> Result<()> {
    (0..count).try_for_each(|number| {
        let query = format!("SELECT ts, v FROM s WHERE v >= {} AND v < {}", 10 * number, 10 * number + 10);
        trial.server.run(&format!("CREATE CONTINUOUS QUERY q{number} AS {query}")).map(drop)
    })?;
    trial.flush()
}

fn range_filters(divisor: u64) -> Result<()> {
    const WRITES: usize = 21;
    print_scaling("One row, with 4,000 queries that filter by a range", 4_000 / divisor, |count| {
        let (trial, mut day) = (with_stream()?, 0);
        create_range_queries(&trial, count)?;
        let time = median(WRITES, || {
            day += 1;
            seconds(|| trial.server.run(&format!("INSERT INTO s VALUES ('2020-01-{day:02}', 15, ''); FLUSH")))
        })?;
        trial.server.expect("SELECT count(*), (SELECT count(*) FROM q2) FROM q1", &format!("{WRITES},0"))?;
        let work = format!("{count} queries that filter by a range, on {} threads", trial.server.threads()?);
        trial.print_memory(&work).map(|()| time)
    })
}

fn creation(divisor: u64) -> Result<()> {
    print_scaling("Creating 8,000 queries", 8_000 / divisor, |count| {
        let trial = with_stream()?;
        let time = seconds(|| create_range_queries(&trial, count))?;
        trial.server.expect("SELECT count(*) FROM reprise.queries", &count.to_string())?;
        trial.print_memory(&format!("Creating {count} queries")).map(|()| time)
    })
}
