//! The live throughput of `every_fall`, against its recency.

use std::time::Instant;

use plotters::prelude::*;

use crate::server::Server;
use crate::support::{Result, against, scratch};
use crate::ticks;
use crate::workloads::{Workload, tables};

const RECENCIES: [(u64, &str); 5] = [(1, "1 s"), (10, "10 s"), (60, "1 min"), (600, "10 min"), (3_600, "1 h")];
const WAYS: [(&str, &str, RGBColor); 3] = [
    ("eager", "SET reprise.correlation = eager", RGBColor(120, 120, 120)),
    ("lazy", "SET reprise.correlation = live_first; SET reprise.result_cache = off", RGBColor(213, 94, 0)),
    ("lazy, with the cache", "SET reprise.correlation = live_first", RGBColor(0, 114, 178)),
];
/// More than the longest recency.
const HISTORY_ROWS: u64 = 1_900_000;
/// Each write has one second of the feed. The first ones are not timed.
const WRITES: u64 = 400;
const FIRST_WRITES: usize = 100;

/// Rows a second, and the count and sum of the results.
fn measure(rows: u64, settings: &str, recency: u64) -> Result<(f64, String)> {
    let (data, query) = (tempfile::tempdir_in(scratch(""))?, Workload::named(rows, "every_fall")?.continuous()?);
    let server = Server::start(data.path(), &tables(rows)?, &[])?;
    ticks::create(&server, "")?;
    let start = ticks::load(&server, HISTORY_ROWS)?;
    let writes = (start..start + WRITES).map(|second| server.copy_out(&ticks::during(second..second + 1)));
    let writes = writes.collect::<Result<Vec<_>>>()?;
    let query = query.replace("INTERVAL '60' SECOND", &format!("INTERVAL '{recency}' SECOND"));
    server.run(&format!("{settings}; CREATE CONTINUOUS QUERY q AS {query}; FLUSH"))?;
    let feed = |writes: &[_]| -> Result<u64> {
        writes
            .iter()
            .map(|rows| server.copy_in("ticks", rows).and_then(|count| server.run("FLUSH").map(|_| count)))
            .sum()
    };
    feed(&writes[..FIRST_WRITES])?;
    let started = Instant::now();
    let rate = feed(&writes[FIRST_WRITES..])? as f64 / started.elapsed().as_secs_f64();
    Ok((rate, server.run("SELECT count(*), sum(value) FROM q")?))
}

pub fn run(rows: u64) -> Result<()> {
    println!(
        "\n| Recency | {} | Gain from the cache |\n|---|---|---|---|---|",
        WAYS.map(|(name, ..)| name).join(" | ")
    );
    let mut rates = Vec::new();
    for (recency, name) in RECENCIES {
        let runs = WAYS.iter().map(|(_, settings, _)| measure(rows, settings, recency)).collect::<Result<Vec<_>>>()?;
        if runs.iter().any(|(_, answer)| *answer != runs[0].1) {
            return Err(format!("the answers differ at a recency of {name}: {runs:?}").into());
        }
        let [eager, lazy, cached] = [0, 1, 2].map(|way| runs[way].0 / 1e3);
        let gain =
            if recency == 600 { against(cached / lazy, 10.0..=f64::MAX) } else { format!("{:.2}", cached / lazy) };
        println!("| {name} | {eager:.0} | {lazy:.0} | {cached:.0} | {gain} |");
        rates.push([eager, lazy, cached]);
    }
    plot(&rates)
}

/// `rates` are in thousands, by recency and then by way.
fn plot(rates: &[[f64; 3]]) -> Result<()> {
    let path = scratch("recency.svg");
    let picture = SVGBackend::new(&path, (680, 400)).into_drawing_area();
    picture.fill(&WHITE)?;
    let (lowest, highest) =
        rates.iter().flatten().fold((f64::MAX, 0.0), |(low, high), &rate| (rate.min(low), rate.max(high)));
    let seconds = (0.8..4_500.0).log_scale().with_key_points(RECENCIES.map(|(seconds, _)| seconds as f64).into());
    let mut chart = ChartBuilder::on(&picture)
        .caption("every_fall, live", ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(60)
        .build_cartesian_2d(seconds, (lowest / 1.5..highest * 1.5).log_scale())?;
    let name_of =
        |at: &f64| RECENCIES.iter().find(|(seconds, _)| *seconds as f64 == *at).map_or("", |(_, name)| name).to_owned();
    chart
        .configure_mesh()
        .label_style(("sans-serif", 15))
        .x_label_formatter(&name_of)
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .x_desc("Recency")
        .y_desc("Thousand rows a second")
        .draw()?;
    for (way, (name, _, colour)) in WAYS.into_iter().enumerate() {
        let points = RECENCIES.iter().zip(rates).map(|((seconds, _), rates)| (*seconds as f64, rates[way]));
        let line = chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
        line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    picture.present()?;
    println!("\nThe plot is in {}", path.display());
    Ok(())
}
