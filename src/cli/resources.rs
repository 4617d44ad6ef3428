//! The options that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::database::Config;

const SIZE_HINT: &str = "write a size such as 512MB or 2GB";

/// The options that say how much of the machine a database may use. Several commands share them.
#[derive(Args)]
pub(super) struct Resources {
    /// How many threads run queries [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// How much memory the database may use, such as 512MB [default: 4GB, or half of a container's limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<usize>,
    /// How much of that the result cache of correlations may use, up to half [default: a sixteenth]
    #[arg(long, value_name = "SIZE", value_parser = parse_size_or_zero)]
    cache_size: Option<usize>,
    /// The workers to spread one-time queries over
    #[arg(long, value_name = "ADDR,…", value_delimiter = ',')]
    workers: Vec<String>,
}

impl Resources {
    pub fn config(self, data: Option<PathBuf>) -> Config {
        let Self { threads, memory_limit, cache_size, workers } = self;
        Config { data, threads: threads.map(usize::from), memory_limit, cache_size, workers, ..Config::default() }
    }
}

pub(super) fn parse_size(text: &str) -> Result<usize, String> {
    Some(parse_size_or_zero(text)?).filter(|&size| size > 0).ok_or_else(|| SIZE_HINT.into())
}

/// Parses a size such as `512MB`. As in PostgreSQL, a kilobyte is 1,024 bytes.
fn parse_size_or_zero(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_uppercase();
    let power =
        ["", "K", "M", "G", "T"].iter().position(|prefix| *prefix == unit.trim_end_matches('B').trim_end_matches('I'));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024_f64.powi(power as i32)) as usize),
        _ => Err(SIZE_HINT.into()),
    }
}
