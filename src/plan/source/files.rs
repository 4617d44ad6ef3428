//! A file, or a glob of files, as a table.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProvider;

use super::parquet::{Overrides, open_objects, open_paths, partition_columns};
use super::{FileAccess, text};
use crate::bucket::SCHEME;
use crate::error::{Code, Result};
use crate::ingest::{EpochUnit, FileOptions, inner_extension};
use crate::plan::Planner;

pub(super) async fn open(planner: &Planner, name: &str) -> Result<Arc<dyn TableProvider>> {
    if name.starts_with(SCHEME) && matches!(planner.files, FileAccess::Anywhere) {
        return Ok(Arc::new(open_objects(planner, name).await?));
    }
    let paths = planner.files.list(name)?;
    let extension = format_of(&paths[0]).map_err(|error| error.within(paths[0].display()))?;
    let options = match extension.as_str() {
        "parquet" => return Ok(Arc::new(open_paths(planner, name, paths, Overrides::default()).await?)),
        "json" | "jsonl" | "ndjson" => {
            FileOptions { is_json: true, epoch_unit: EpochUnit::None, ..FileOptions::default() }
        }
        "tsv" => FileOptions { delimiter: Some(b'\t'), ..FileOptions::default() },
        "csv" | "txt" | "psv" | "tab" | "dat" | "" => FileOptions::default(),
        _ => {
            let error = Code::Unsupported.error(format!("the name of {} does not tell its format", paths[0].display()));
            return Err(
                error.with_hint("It can end in .csv, .tsv, .json, .jsonl or .parquet. read_csv(…) takes any name.")
            );
        }
    };
    let partition_columns = if options.is_json { Vec::new() } else { partition_columns(name, &paths) };
    text::open(planner, name, paths, FileOptions { partition_columns, ..options })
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
