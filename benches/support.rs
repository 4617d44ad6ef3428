//! Runs and times programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub const RUNS: usize = 3;

pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

pub fn workload_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workloads").join(name)
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// A Python that has the packages that make the tables, and DuckDB.
pub fn python() -> Result<Command> {
    python_with("duckdb, numpy, pyarrow", &["duckdb", "numpy", "pyarrow"])
}

/// One that can import `modules`. If need be, `packages` are installed in the target folder.
pub fn python_with(modules: &str, packages: &[&str]) -> Result<Command> {
    let has_packages = |python: &Path| {
        let importing = Command::new(python).args(["-c", &format!("import {modules}")]).stderr(Stdio::null()).status();
        importing.is_ok_and(|status| status.success())
    };
    let (system, folder) = (Path::new("python3"), scratch(&format!("venv-{}", packages[0])));
    if has_packages(system) {
        return Ok(Command::new(system));
    }
    let own = folder.join("bin/python");
    if !has_packages(&own) {
        output(Command::new(system).args(["-m", "venv"]).arg(folder))?;
        output(Command::new(&own).args(["-m", "pip", "install", "--quiet"]).args(packages))?;
    }
    Ok(Command::new(own))
}

/// The binary that is measured: the one that `REPRISE_BINARY` names, or else this project's.
pub fn reprise() -> Command {
    Command::new(std::env::var_os("REPRISE_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_reprise").into()))
}

/// `reprise sql`, with two threads.
pub fn sql(statements: &str) -> Command {
    sql_with_threads(2, statements)
}

pub fn sql_with_threads(threads: usize, statements: &str) -> Command {
    let mut command = reprise();
    command.args(["sql", "--threads", &threads.to_string(), "--format", "csv", "-c", statements]);
    command
}

pub fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work().map(|_| started.elapsed().as_secs_f64())
}

/// What a process has used since its start, in user and kernel mode. Only Linux tells, in hundredths of a second.
pub fn processor_seconds(process: u32) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    status.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}

/// The best time of a few runs, in seconds. The last line of each must be `answer`.
pub fn best_time(command: &mut Command, answer: &str) -> Result<f64> {
    best_times([(command, answer)], RUNS).map(|[best]| best)
}

/// Likewise for several commands. They take turns, so that a slow spell of the machine hits them alike.
pub fn best_times<const N: usize>(mut commands: [(&mut Command, &str); N], runs: usize) -> Result<[f64; N]> {
    let mut bests = [f64::MAX; N];
    for _ in 0..runs {
        for ((command, answer), best) in commands.iter_mut().zip(&mut bests) {
            let started = Instant::now();
            let printed = output(command)?;
            *best = best.min(started.elapsed().as_secs_f64());
            // A sum of decimals has places.
            if printed.lines().last().map(|line| line.trim_end_matches(".00")) != Some(answer) {
                return Err(format!("{command:?}\nshould give {answer}, but gave:\n{printed}").into());
            }
        }
    }
    Ok(bests)
}

pub fn median(runs: usize, mut time: impl FnMut() -> Result<f64>) -> Result<f64> {
    (0..runs).map(|_| time()).collect::<Result<_>>().map(middle)
}

pub fn middle(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// A ratio, with whether it is within `target`.
pub fn against(ratio: f64, target: std::ops::RangeInclusive<f64>) -> String {
    let bound = if *target.start() > 0.0 {
        format!("at least {}", target.start())
    } else {
        format!("at most {}", target.end())
    };
    format!("{ratio:.3} ({bound}: {})", if target.contains(&ratio) { "met" } else { "MISSED" })
}
