//! A file, or a glob of files, as a table.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tokio::task::block_in_place;

use super::access::FileAccess;
use super::parquet::{Overrides, ParquetTable, partition_columns};
use super::provider::Provider;
use crate::bucket::SCHEME;
use crate::error::{Code, Result};
use crate::ingest::{EpochUnit, FileOptions, Surveys, inner_extension};
use crate::plan::Planner;
use crate::types::Type;

pub(super) async fn open(planner: &Planner, name: &str) -> Result<Provider> {
    if name.starts_with(SCHEME) && matches!(planner.files, FileAccess::Anywhere) {
        return ParquetTable::of_objects(name).await.map(Provider::Parquet);
    }
    let paths = planner.files.list(name)?;
    let extension = format_of(&paths[0]).map_err(|error| error.within(paths[0].display()))?;
    if extension == "parquet" {
        return ParquetTable::of_paths(planner, name, paths, Overrides::default()).await.map(Provider::Parquet);
    }
    let mut options = FileOptions::default();
    match extension.as_str() {
        "json" | "jsonl" | "ndjson" => (options.is_json, options.epoch_unit) = (true, EpochUnit::None),
        "tsv" => options.delimiter = Some(b'\t'),
        "csv" | "txt" | "psv" | "tab" | "dat" | "" => {}
        _ => {
            return Err(Code::Unsupported
                .error(format!("the name of {} does not tell its format", paths[0].display()))
                .with_hint("It can end in .csv, .tsv, .json, .jsonl or .parquet. read_csv(…) takes any name."));
        }
    }
    options.partition_columns = if options.is_json { Vec::new() } else { partition_columns(name, &paths) };
    open_text(planner, name, paths, options)
}

/// Surveys delimited files or JSON files, and sends the notices about them. `name` is what the statement calls them.
pub(super) fn open_text(planner: &Planner, name: &str, paths: Vec<PathBuf>, options: FileOptions) -> Result<Provider> {
    // Sessions in different zones share a survey, unless a column depends on the zone.
    let needs_zone = options.types.iter().any(|field| Type::of(field) == Type::TimestampTz);
    let options = if needs_zone { FileOptions { session_zone: planner.zone.clone(), ..options } } else { options };
    let surveys = planner.state.config().get_extension::<Surveys>().unwrap_or_default();
    let files = block_in_place(|| surveys.open(paths, options))?;
    if let Some(system) = &planner.system {
        files.notes.iter().for_each(|note| system.notify(format!("{name}: {note}")));
    }
    Ok(Provider::Text(files))
}

/// Returns the usual extension for a file's format. Parquet is recognised by the magic bytes at both its ends, since
/// its files are also named `a.parq`, `a.pq` and, by Hive, `000000_0`.
fn format_of(path: &Path) -> Result<String> {
    const MAGIC: [u8; 4] = *b"PAR1";
    let file = File::open(path)?;
    let is_marked_at = |offset| {
        let mut mark = [0; MAGIC.len()];
        file.read_exact_at(&mut mark, offset).is_ok() && mark == MAGIC
    };
    let end = file.metadata()?.len().saturating_sub(MAGIC.len() as u64);
    if is_marked_at(0) && is_marked_at(end) { Ok("parquet".into()) } else { inner_extension(path) }
}
