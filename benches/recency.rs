//! The live throughput of `every_fall`, against its recency.

use std::time::Instant;

use bytes::Bytes;
use plotters::prelude::*;
use tempfile::TempDir;

use crate::server::Server;
use crate::support::{Result, against, middle, scratch};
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
/// Each write has one second of the feed. The ways take turns, so that a slow spell of the machine hits them alike.
const TURN_WRITES: usize = 20;
const UNTIMED_TURNS: usize = 10;
const TURNS: usize = 25;

/// A server that runs the query in one way.
struct Contestant {
    server: Server,
    rates: Vec<f64>,
    _data: TempDir,
}

impl Contestant {
    /// Also returns the second of the feed that comes next.
    fn start(rows: u64, settings: &str, query: &str) -> Result<(Self, u64)> {
        let data = tempfile::tempdir_in(scratch(""))?;
        let server = Server::start(data.path(), &tables(rows)?, &[])?;
        ticks::create(&server, "")?;
        let next = ticks::load(&server, HISTORY_ROWS)?;
        server.run(&format!(
            "CHECKPOINT; {settings}; CREATE CONTINUOUS QUERY q FROM NOW WITHOUT HISTORY AS {query}; FLUSH"
        ))?;
        Ok((Self { server, rates: Vec::new(), _data: data }, next))
    }

    fn take_turn(&mut self, writes: &[Bytes]) -> Result<()> {
        let (started, mut rows) = (Instant::now(), 0);
        for csv in writes {
            rows += self.server.copy_in("ticks", csv)?;
            self.server.run("FLUSH")?;
        }
        self.rates.push(rows as f64 / started.elapsed().as_secs_f64());
        Ok(())
    }
}

/// Thousands of rows a second, by way.
fn measure(rows: u64, recency: u64) -> Result<[f64; 3]> {
    let query = Workload::named(rows, "every_fall")?.continuous()?;
    let query = query.replace("INTERVAL '60' SECOND", &format!("INTERVAL '{recency}' SECOND"));
    let started = WAYS.iter().map(|(_, settings, _)| Contestant::start(rows, settings, &query));
    let (mut ways, starts): (Vec<_>, Vec<_>) = started.collect::<Result<_>>()?;
    let seconds = (starts[0]..).take(TURNS * TURN_WRITES);
    let writes = seconds.map(|second| ways[0].server.copy_out(&ticks::during(second..second + 1)));
    for turn in writes.collect::<Result<Vec<_>>>()?.chunks(TURN_WRITES) {
        ways.iter_mut().try_for_each(|way| way.take_turn(turn))?;
    }
    let answers = ways.iter().map(|way| way.server.run("SELECT count(*), sum(value) FROM q"));
    let answers = answers.collect::<Result<Vec<_>>>()?;
    if answers.iter().any(|answer| *answer != answers[0]) {
        return Err(format!("the answers differ at a recency of {recency} s: {answers:?}").into());
    }
    Ok([0, 1, 2].map(|way| middle(ways[way].rates.split_off(UNTIMED_TURNS)) / 1e3))
}

pub fn run(rows: u64) -> Result<()> {
    println!(
        "\n| Recency | {} | Gain from the cache |\n|---|---|---|---|---|",
        WAYS.map(|(name, ..)| name).join(" | ")
    );
    let mut rates = Vec::new();
    for (recency, name) in RECENCIES {
        let [eager, lazy, cached] = measure(rows, recency)?;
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
