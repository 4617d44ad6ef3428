//! Very many keys in one continuous query, and very many continuous queries on one stream.

use bytes::Bytes;

use crate::server::Server;
use crate::support::{Result, median, scratch, seconds};
use crate::workloads::{Workload, tables};
use crate::{targets, ticks};

const SYMBOLS: usize = 1_000;
const WRITE_ROWS: usize = 100_000;

pub fn users(rows: u64) -> Result<()> {
    const USERS: usize = 1_000_000;
    let data = tempfile::tempdir_in(scratch(""))?;
    let server = Server::start(data.path(), data.path(), &[])?;
    server.run(
        "CREATE STREAM clicks (ts TIMESTAMP, user_id BIGINT, action TEXT, amount BIGINT, WATERMARK FOR ts AS ts)",
    )?;
    server.run(&format!("CREATE CONTINUOUS QUERY q AS {}; FLUSH", Workload::named(rows, "funnel")?.continuous()?))?;
    let before = server.resident_bytes()?;
    for first in (0..USERS).step_by(WRITE_ROWS) {
        let views = (first..first + WRITE_ROWS).map(|user| format!("2026-01-01 00:00:00.{user:06},{user},view,100\n"));
        server.copy_in("clicks", &views.collect::<String>().into())?;
    }
    server.expect("FLUSH; SELECT open_attempts FROM reprise.queries", &USERS.to_string())?;
    let each = (server.resident_bytes()? - before) / USERS as f64;
    targets::print(
        "`funnel`, live, with a million users who have viewed once: resident bytes a user",
        &[each],
        0.0..=400.0,
    );
    Ok(())
}

/// From the first write until the queries have matched the last.
fn feed(rows: u64, queries: &[String], writes: &[Bytes]) -> Result<f64> {
    let data = tempfile::tempdir_in(scratch(""))?;
    let server = Server::start(data.path(), &tables(rows)?, &[])?;
    ticks::create(&server, "")?;
    for (number, query) in queries.iter().enumerate() {
        server.run(&format!("CREATE CONTINUOUS QUERY q{number} AS {query}"))?;
    }
    let time = seconds(|| {
        writes.iter().try_for_each(|csv| server.copy_in("ticks", csv).map(drop)).and_then(|()| server.run("FLUSH"))
    })?;
    server.run("ALTER STREAM ticks CLOSE; FLUSH")?;
    let total = |figure: &str| -> Result<i64> {
        (0..queries.len())
            .map(|number| Ok(server.run(&format!("SELECT {figure} FROM q{number}"))?.parse::<i64>()?))
            .sum()
    };
    let answer = format!("{},{}", total("count(*)")?, total("coalesce(sum(value), 0)")?);
    if answer == Workload::named(rows, "v_shape")?.answer {
        Ok(time)
    } else {
        Err(format!("the queries gave {answer}").into())
    }
}

pub fn queries(rows: u64) -> Result<()> {
    let (whole, csv) = (Workload::named(rows, "v_shape")?.continuous()?, ticks::csv(rows)?);
    let on_one =
        |symbol| whole.replace("FROM ticks", &format!("FROM (SELECT * FROM ticks WHERE symbol = 'S{symbol:03}')"));
    let (many, mut ratios) = (Vec::from_iter((0..SYMBOLS).map(on_one)), Vec::new());
    for write_rows in [rows as usize, WRITE_ROWS] {
        let ends = memchr::memchr_iter(b'\n', &csv).skip(write_rows - 1).step_by(write_rows);
        let writes =
            Vec::from_iter(ends.scan(0, |start, end| Some(csv.slice(std::mem::replace(start, end + 1)..=end))));
        ratios
            .push(median(3, || Ok(feed(rows, &many, &writes)? / feed(rows, std::slice::from_ref(&whole), &writes)?))?);
    }
    let work =
        "1,000 queries of one symbol each, fed by one write and by writes of 100,000 rows: times as long as one query";
    targets::print(work, &ratios, 0.0..=3.0);
    Ok(())
}
