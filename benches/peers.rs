//! The five patterns beside DuckDB's window functions, and beside Flink.

use std::collections::HashMap;

use plotters::prelude::*;

use crate::support::{Result, best_time, output, python, python_with, scratch, sql, workload_file};
use crate::workloads::{Workload, peer_rates, tables};

/// Flink is too slow for more.
const CSV_ROWS: u64 = 1_000_000;
const SERIES: [(&str, RGBColor); 4] = [
    ("reprise, Parquet", RGBColor(0, 114, 178)),
    ("DuckDB window SQL, Parquet", RGBColor(230, 159, 0)),
    ("reprise, CSV", RGBColor(86, 180, 233)),
    ("Flink, CSV", RGBColor(120, 120, 120)),
];

/// Rows a second, by workload.
type Rates = HashMap<String, f64>;

/// Ours, and Flink's.
fn on_csv() -> Result<[Rates; 2]> {
    let (folder, workloads) = (tempfile::tempdir_in(scratch(""))?, Workload::patterns(CSV_ROWS)?);
    let files = folder.path();
    output(
        python()?
            .arg(workload_file("generate.py"))
            .args(["--csv", "--rows", &CSV_ROWS.to_string(), "--out"])
            .arg(files),
    )?;
    let table = |name, columns| {
        let location = format!("LOCATION '{}/{name}.csv' OPTIONS ('has_header' 'false')", files.display());
        format!("CREATE EXTERNAL TABLE {name} (ts TIMESTAMP, {columns}) STORED AS CSV {location};")
    };
    let tables = table("ticks", "symbol TEXT, price BIGINT, size BIGINT")
        + &table("clicks", "user_id BIGINT, action TEXT, amount BIGINT");
    let ours = workloads.iter().map(|Workload { name, sql: query, answer }| {
        Ok((name.clone(), CSV_ROWS as f64 / best_time(&mut sql(&(tables.clone() + query)), answer)?))
    });
    let mut flink = python_with("pyflink", &["apache-flink"])?;
    flink.arg(workload_file("flink_peer.py")).arg(files).args(workloads.iter().map(|workload| &workload.name));
    Ok([ours.collect::<Result<_>>()?, peer_rates(&mut flink, &workloads)?])
}

pub fn run(rows: u64) -> Result<()> {
    let (workloads, files) = (Workload::patterns(rows)?, tables(rows)?);
    let duckdb = peer_rates(python()?.arg(workload_file("duckdb_peer.py")).arg(&files), &workloads)?;
    let ours = workloads.iter().map(|workload| Ok((workload.name.clone(), rows as f64 / workload.backtest(&files)?)));
    let (ours, scan, [from_csv, flink]) = (ours.collect::<Result<_>>()?, duckdb["scan"] / 1e6, on_csv()?);
    let (all, names): ([Rates; 4], Vec<_>) =
        ([ours, duckdb, from_csv, flink], workloads.iter().map(|workload| &*workload.name).collect());
    println!("\n| Million rows a second | {} |\n|---|---|---|---|---|", SERIES.map(|(name, _)| name).join(" | "));
    for name in &names {
        let rates = all.iter().map(|rates| rates.get(*name).map_or(String::new(), |rate| format!("{:.2}", rate / 1e6)));
        println!("| `{name}` | {} |", rates.collect::<Vec<_>>().join(" | "));
    }
    println!("\nDuckDB's bare scan runs at {scan:.0} million rows a second.");
    plot(&names, &all, scan)
}

fn plot(names: &[&str], all: &[Rates; 4], scan: f64) -> Result<()> {
    let path = scratch("backtests.svg");
    let picture = SVGBackend::new(&path, (760, 420)).into_drawing_area();
    picture.fill(&WHITE)?;
    let (middles, end) =
        (Vec::from_iter((0..names.len() as i32).map(|group| 20 * group + 10)), 20 * names.len() as i32);
    let mut chart = ChartBuilder::on(&picture)
        .margin(16)
        .x_label_area_size(32)
        .y_label_area_size(56)
        .build_cartesian_2d((0..end).with_key_points(middles), 0.0..1.08 * scan)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|at| names.get(*at as usize / 20).copied().unwrap_or_default().into())
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .y_desc("Million rows a second")
        .draw()?;
    let line = chart.draw_series(LineSeries::new([(0, scan), (end, scan)], BLACK))?;
    line.label("DuckDB's bare scan").legend(|(x, y)| PathElement::new([(x, y), (x + 14, y)], BLACK));
    for ((offset, (label, colour)), rates) in (2..).step_by(4).zip(SERIES).zip(all) {
        let bars = (offset..).step_by(20).zip(names).filter_map(|(left, name)| Some((left, rates.get(*name)? / 1e6)));
        let drawn = chart.draw_series(
            bars.clone().map(|(left, rate)| Rectangle::new([(left, 0.0), (left + 4, rate)], colour.filled())),
        )?;
        drawn.label(label).legend(move |(x, y)| Rectangle::new([(x, y - 6), (x + 14, y + 6)], colour.filled()));
        chart.draw_series(bars.map(|(left, rate)| {
            let text = format!("{rate:.*}", if rate < 1.0 { 2 } else { usize::from(rate < 10.0) });
            EmptyElement::at((left, rate)) + Text::new(text, (3, -14), ("sans-serif", 13))
        }))?;
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::Coordinate(430, 44))
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    picture.present()?;
    println!("\nThe chart is in {}", path.display());
    Ok(())
}
