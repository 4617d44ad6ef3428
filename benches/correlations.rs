//! The correlations in `benches/workloads` on a stream, by each strategy.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::server::Server;
use crate::support::{RUNS, Result, against, best_times, median, output, scratch, sql};
use crate::ticks;
use crate::workloads::{Workload, tables};

const FIXED: [&str; 3] = ["eager", "live_first", "archive_first"];

fn on_stream(data: &Path, strategy: &str, statements: &str) -> Command {
    let mut command = sql(&format!("SET reprise.correlation = {strategy}; {statements}"));
    command.arg("--data").arg(data);
    command
}

/// What the last of so many runs of `EXPLAIN ANALYZE` in one process shows for `name`.
fn explained(data: &Path, strategy: &str, workload: &Workload, runs: usize, name: &str) -> Result<String> {
    let plans = output(&mut on_stream(data, strategy, &format!("EXPLAIN ANALYZE {};", workload.sql).repeat(runs)))?;
    let value = plans.rsplit_once(&format!("{name}=")).and_then(|(_, rest)| rest.split(',').next());
    Ok(value.ok_or(format!("the plan has no {name}"))?.into())
}

pub fn strategies(rows: u64) -> Result<()> {
    let folder = tempfile::tempdir_in(scratch(""))?;
    let (data, server) = (folder.path(), Server::start(folder.path(), &tables(rows)?, &[])?);
    ticks::create(&server, "")?;
    ticks::load(&server, rows)?;
    server.run("CHECKPOINT")?;
    drop(server);

    let [every_fall, rare_fall, rare_precedent, tick_shape] =
        ["every_fall", "rare_fall", "rare_precedent", "tick_shape"].map(|name| Workload::named(rows, name));
    let (every_fall, rare_fall, rare_precedent, tick_shape) = (every_fall?, rare_fall?, rare_precedent?, tick_shape?);
    println!("\n| Rows matched, of {rows} | Side | Share of the input |\n|---|---|---|");
    for (workload, strategy, runs, side, most) in [
        (&rare_fall, "live_first", 1, "right", 0.1),
        (&rare_precedent, "archive_first", 1, "left", 0.1),
        (&every_fall, "live_first", 1, "right", 1.5),
        (&every_fall, "live_first", 2, "right", 0.01),
    ] {
        let matched: f64 = explained(data, strategy, workload, runs, &format!("{side}_rows_matched"))?.parse()?;
        let again = if runs > 1 { ", run again" } else { "" };
        println!(
            "| `{}`, `{strategy}`{again} | {side} | {} |",
            workload.name,
            against(matched / rows as f64, 0.0..=most)
        );
    }

    let command = |strategy, workload: &Workload| on_stream(data, strategy, &workload.sql);
    println!(
        "\n| Seconds | `{}` | `auto` | Its choice | Times as long as the best fixed one |\n|---|---|---|---|---|---|---|",
        FIXED.join("` | `")
    );
    for workload in [&rare_fall, &rare_precedent, &every_fall] {
        let mut commands = [FIXED[0], FIXED[1], FIXED[2], "auto"].map(|strategy| command(strategy, workload));
        let [fixed @ .., auto] = best_times(commands.each_mut().map(|command| (command, &*workload.answer)), RUNS)?;
        let best = fixed.iter().copied().fold(f64::MAX, f64::min);
        let (fixed, choice) =
            (fixed.iter().map(|seconds| format!("{seconds:.2} | ")), explained(data, "auto", workload, 1, "strategy")?);
        println!(
            "| `{}` | {}{auto:.2} | `{choice}` | {} |",
            workload.name,
            fixed.collect::<String>(),
            against(auto / best, 0.0..=1.25)
        );
    }
    let [mut both, mut one] = [&every_fall, &tick_shape].map(|workload| command("auto", workload));
    let [both, one] = best_times([(&mut both, &every_fall.answer), (&mut one, &tick_shape.answer)], RUNS)?;
    println!("\n`every_fall` takes {} times as long as `tick_shape`.", against(both / one, 0.0..=4.0));
    Ok(())
}

/// From `CREATE` to the answer at a subscriber, just after a restart, in seconds.
fn first_answer(data: &Path, files: &Path, query: &str) -> Result<f64> {
    let server = Server::start(data, files, &[])?;
    let at = server.run(
        "SELECT watermark + INTERVAL '1 millisecond', watermark + INTERVAL '2 milliseconds' FROM reprise.streams",
    )?;
    let (block_trade, fall) = at.split_once(',').ok_or("the stream has no watermark")?;
    let started = Instant::now();
    server.run(&format!("CREATE CONTINUOUS QUERY q FROM NOW WITHOUT HISTORY AS {query}"))?;
    server.run(&format!("INSERT INTO ticks VALUES ('{block_trade}', 'S000', 2, 100001), ('{fall}', 'S000', 1, 1)"))?;
    let (answer, seconds) = (server.run("SUBSCRIBE q FROM START LIMIT 1")?, started.elapsed().as_secs_f64());
    let recent = format!("SELECT * FROM ticks WHERE ts >= TIMESTAMP '{fall}' - INTERVAL '1' MINUTE");
    let once = query
        .replace("ticks MATCH", &format!("({recent}) MATCH"))
        .replace("GROUP BY live", "GROUP BY live HAVING live.low = 1");
    let expected = server.run(&format!("SET reprise.correlation = eager; {once}"))?;
    server.run("DROP CONTINUOUS QUERY q; CHECKPOINT")?;
    if answer == format!("1,{expected}") {
        Ok(seconds)
    } else {
        Err(format!("the answer is {answer}, not {expected}").into())
    }
}

pub fn first_answers(rows: u64) -> Result<()> {
    const RESTARTS: usize = 20;
    let mut medians = Vec::new();
    for rows in [rows / 10, rows * 10] {
        let (data, files) = (tempfile::tempdir_in(scratch(""))?, tables(rows)?);
        let (server, query) =
            (Server::start(data.path(), &files, &[])?, Workload::named(rows, "rare_fall")?.continuous()?);
        ticks::create(&server, "cluster_by = 'symbol',")?;
        ticks::load(&server, rows)?;
        server.run("CHECKPOINT")?;
        drop(server);
        medians.push(median(RESTARTS, || first_answer(data.path(), &files, &query))?);
    }
    println!("\n| | {} rows | {} rows | Ratio |\n|---|---|---|---|", rows / 10, rows * 10);
    let (few, many) = (medians[0], medians[1]);
    println!(
        "| From `CREATE` to the first answer, ms | {:.1} | {:.1} | {} |",
        1e3 * few,
        1e3 * many,
        against(many / few, 0.0..=1.5)
    );
    Ok(())
}
