//! Recognises tables of Delta Lake and Iceberg. Their folders keep files that have been replaced, and only their logs
//! tell which those are, so reading every file would return wrong rows.

use std::path::Path;

use serde_json::Value;

use crate::error::{Code, Result};

/// Fails if `folder` is part of such a table, unless that has only been appended to.
pub(super) fn check_only_appended(folder: &Path) -> Result<()> {
    let has_removals = |table: &&Path| has_delta_removals(&table.join("_delta_log")) || has_iceberg_removals(table);
    match folder.ancestors().find(has_removals) {
        Some(table) => Err(Code::Unsupported
            .error(format!("{} is a table of Delta Lake or Iceberg that may keep replaced files", table.display()))
            .with_hint("Its log is not followed. Name one file, or export the table as plain Parquet.")),
        None => Ok(()),
    }
}

/// Whether a Delta log may have removed a file, by "Add File and Remove File" in Delta's `PROTOCOL.md`. If the commits
/// before a checkpoint are gone, that is assumed.
fn has_delta_removals(log: &Path) -> bool {
    log.join("_last_checkpoint").exists() && !log.join("00000000000000000000.json").exists()
        || values_in(log, ".json").any(|action| action.get("remove").is_some())
}

/// Whether an Iceberg table has a snapshot that is not an append, by "Snapshots" in Iceberg's table specification.
fn has_iceberg_removals(table: &Path) -> bool {
    let removes = |snapshot: &Value| snapshot["summary"]["operation"] != "append";
    values_in(&table.join("metadata"), ".metadata.json")
        .any(|it| it["snapshots"].as_array().into_iter().flatten().any(removes))
}

/// The JSON values in the files of a folder whose names have this ending.
fn values_in(folder: &Path, ending: &'static str) -> impl Iterator<Item = Value> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries.filter(move |entry| entry.file_name().to_string_lossy().ends_with(ending));
    let readers = files.filter_map(|entry| std::fs::File::open(entry.path()).ok().map(std::io::BufReader::new));
    readers.flat_map(|reader| serde_json::Deserializer::from_reader(reader).into_iter().map_while(Result::ok))
}
