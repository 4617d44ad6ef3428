//! Durable writes and the matches that they make, against PostgreSQL.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio_postgres::SimpleQueryMessage;

use crate::client::Client;
use crate::postgres::Postgres;
use crate::server::Server;
use crate::support::{Result, middle, scratch, seconds};
use crate::workloads::{Workload, tables};
use crate::{targets, ticks};

/// The two take turns, and the middle one of each figure counts.
const TURNS: usize = 3;
const CONNECTIONS: usize = 16;
const MATCHES: usize = 2_000;

fn insert(price: &str) -> String {
    format!("INSERT INTO ticks VALUES ('2026-01-01 00:00:00', 'S000', {price}, 100)")
}

/// For each figure that the two give, ours divided by PostgreSQL's. Each turn starts with no rows.
fn ratios<const N: usize>(
    rows: u64,
    ours: impl Fn(&Client) -> Result<[f64; N]>,
    theirs: impl Fn(&Client) -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let (postgres, mut turns) = (Postgres::start()?, Vec::new());
    for _ in 0..TURNS {
        let data = tempfile::tempdir_in(scratch(""))?;
        let server = Server::start(data.path(), &tables(rows)?, &[])?;
        ticks::create(&server, "")?;
        server.run(&format!("CREATE CONTINUOUS QUERY q AS {}", Workload::named(rows, "v_shape")?.continuous()?))?;
        let own = ours(&server)?;
        drop(server);
        postgres.client.run(&format!("CREATE TABLE ticks ({})", ticks::COLUMNS))?;
        turns.push([own, theirs(&postgres.client)?]);
        postgres.client.run("DROP TABLE ticks; CHECKPOINT")?;
    }
    let figure = |side: usize, index: usize| middle(turns.iter().map(|turn| turn[side][index]).collect());
    Ok(std::array::from_fn(|index| figure(0, index) / figure(1, index)))
}

/// Rows a second, as plain text and as a prepared statement.
fn insert_rates(client: &Client) -> Result<[f64; 2]> {
    const SPELL: Duration = Duration::from_secs(2);
    let connections = (0..CONNECTIONS).map(|_| Ok(client.another()?.0)).collect::<Result<Vec<_>>>()?;
    let write = async |connection: &tokio_postgres::Client, is_prepared| {
        let (prepared, started, mut rows) = (connection.prepare(&insert("$1")).await?, Instant::now(), 0_i64);
        while started.elapsed() < SPELL {
            match is_prepared {
                true => _ = connection.execute(&prepared, &[&(rows % 7)]).await?,
                false => connection.batch_execute(&insert(&(rows % 7).to_string())).await?,
            }
            rows += 1;
        }
        Ok::<_, tokio_postgres::Error>(rows)
    };
    let count = |is_prepared| {
        let writing = try_join_all(connections.iter().map(|connection| write(connection, is_prepared)));
        client.runtime.block_on(writing).map(|rows| rows.into_iter().sum::<i64>())
    };
    let counts = [count(false)?, count(true)?];
    client.expect("SELECT count(*) FROM ticks", &(counts[0] + counts[1]).to_string())?;
    Ok(counts.map(|rows| rows as f64 / SPELL.as_secs_f64()))
}

/// The median and the 99th percentile, in microseconds, from the last row of a V to `hear`ing of it.
fn latencies(client: &Client, then: &str, mut hear: impl AsyncFnMut() -> Result<()>) -> Result<[f64; 2]> {
    let (writer, mut times) = (client.another()?.0, Vec::new());
    for _ in 0..MATCHES {
        ["5", "3", "4"].into_iter().try_for_each(|price| client.run(&insert(price)).map(drop))?;
        let (last, started) = (insert("4") + then, Instant::now());
        let hearing = async { hear().await.map(|()| started.elapsed()) };
        let (written, heard) = client.runtime.block_on(async { tokio::join!(writer.batch_execute(&last), hearing) });
        written?;
        times.push(heard?.as_secs_f64() * 1e6);
    }
    times.sort_by(f64::total_cmp);
    Ok([times[MATCHES / 2], times[MATCHES * 99 / 100]])
}

fn our_latencies(client: &Client) -> Result<[f64; 2]> {
    let subscriber = client.another()?.0;
    let mut matches = pin!(client.runtime.block_on(subscriber.simple_query_raw("SUBSCRIBE q FROM START"))?);
    latencies(client, "", async || {
        loop {
            if let SimpleQueryMessage::Row(row) = matches.try_next().await?.ok_or("the subscription has ended")? {
                return if row.get(1) == Some("2") { Ok(()) } else { Err("a V has the wrong depth".into()) };
            }
        }
    })
}

fn their_latencies(client: &Client) -> Result<[f64; 2]> {
    let (listener, mut notified) = client.another()?;
    client.runtime.block_on(listener.batch_execute("LISTEN matches"))?;
    latencies(client, "; NOTIFY matches", async || Ok(notified.recv().await.ok_or("the listener has gone")?))
}

pub fn run(rows: u64) -> Result<()> {
    let (csv, answer): (Bytes, _) = (ticks::csv(rows)?, Workload::named(rows, "v_shape")?.answer);
    let rate = |client: &Client, then| {
        Ok([rows as f64 / seconds(|| client.copy_in("ticks", &csv).and_then(|_| client.run(then)))?])
    };
    let ours = |client: &Client| {
        let rate = rate(client, "FLUSH");
        client.expect("ALTER STREAM ticks CLOSE; FLUSH; SELECT count(*), sum(value) FROM q", &answer).and(rate)
    };
    let copies = ratios(rows, ours, |client| rate(client, ""))?;
    targets::print("`COPY` of CSV, with `v_shape` live: times PostgreSQL's rate", &copies, 2.0..=f64::MAX);
    let inserts = ratios(rows, insert_rates, insert_rates)?;
    targets::print(
        "One-row `INSERT`s from 16 connections, plain and prepared: times PostgreSQL's rate",
        &inserts,
        1.0..=f64::MAX,
    );
    let latencies = ratios(rows, our_latencies, their_latencies)?;
    let work = "From an `INSERT` to its match, median and 99th percentile: times PostgreSQL's `NOTIFY`";
    targets::print(work, &latencies, 0.0..=2.5);
    Ok(())
}
