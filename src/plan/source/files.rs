//! A file, or a glob of files, as a table.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use url::Url;

use super::csv::CsvTable;
use crate::error::{Code, Error, Result};
use crate::ingest::{CsvFiles, CsvOptions};
use crate::plan::Planner;

/// How many rows of a CSV file settle the types of its columns.
const SAMPLE_ROWS: usize = 20_000;

pub(super) async fn open(planner: &Planner, name: &str) -> Result<Arc<dyn TableProvider>> {
    let paths = planner.files.list(name)?;
    if paths[0].extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip")) {
        return Ok(Arc::new(CsvTable(Arc::new(CsvFiles::open(paths, CsvOptions::default())?))));
    }
    let options = ListingOptions::new(format_of(&paths[0])?).with_file_extension("");
    let (mut urls, mut schema) = (Vec::new(), None::<Schema>);
    for path in &paths {
        let in_file = |error: Error| error.within(path.display());
        let url = Url::from_file_path(path).map_err(|()| Error::internal("a path is not absolute"))?;
        let url = ListingTableUrl::try_new(url, None)?;
        let own = options.infer_schema(&*planner.state, &url).await.map_err(|error| in_file(error.into()))?;
        schema = Some(merge(schema, Schema::clone(&own), &options).map_err(in_file)?);
        urls.push(url);
    }
    let schema = schema.filter(|schema| !schema.fields().is_empty());
    let schema = schema.ok_or_else(|| Code::BadData.error(format!("'{name}' is empty, so it has no columns")))?;
    let config =
        ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options).with_schema(Arc::new(schema));
    Ok(Arc::new(ListingTable::try_new(config)?))
}

/// The columns of the files so far, together with those of one more.
fn merge(known: Option<Schema>, next: Schema, options: &ListingOptions) -> Result<Schema> {
    let Some(known) = known else { return Ok(next) };
    let names = |schema: &Schema| schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
    // CSV is read by position.
    if options.format.get_ext() == "csv" && !next.fields().is_empty() && names(&known) != names(&next) {
        return Err(Code::BadData.error("its header differs from that of the files before it"));
    }
    // Prices may happen to be whole numbers in one file.
    let widen = |schema: &Schema, other: &Schema| {
        let fields = schema.fields().iter().map(|field| match other.field_with_name(field.name()) {
            Ok(twin) if field.data_type().is_integer() && twin.data_type().is_floating() => twin.clone(),
            Ok(_) => field.as_ref().clone(),
            Err(_) => field.as_ref().clone().with_nullable(true),
        });
        Schema::new(fields.collect::<Vec<_>>())
    };
    Ok(Schema::try_merge([widen(&known, &next), widen(&next, &known)])?)
}

fn format_of(path: &Path) -> Result<Arc<dyn FileFormat>> {
    let name = path.to_string_lossy().to_lowercase();
    let suffixes = [
        (".gz", FileCompressionType::GZIP),
        (".zst", FileCompressionType::ZSTD),
        (".bz2", FileCompressionType::BZIP2),
        (".xz", FileCompressionType::XZ),
    ];
    let compressed =
        suffixes.into_iter().find_map(|(suffix, compression)| Some((name.strip_suffix(suffix)?, compression)));
    let (name, compression) = compressed.unwrap_or((&name, FileCompressionType::UNCOMPRESSED));
    let csv = || {
        CsvFormat::default()
            .with_has_header(true)
            .with_schema_infer_max_rec(SAMPLE_ROWS)
            .with_file_compression_type(compression)
    };
    Ok(match name.rsplit('.').next() {
        Some("parquet") if !compression.is_compressed() => Arc::new(ParquetFormat::default()),
        Some("csv") => Arc::new(csv()),
        Some("tsv") => Arc::new(csv().with_delimiter(b'\t')),
        Some("json" | "jsonl" | "ndjson") => Arc::new(
            // All rows, since the reader would cut a later 1.5 down to an integer without a word.
            JsonFormat::default().with_schema_infer_max_rec(usize::MAX).with_file_compression_type(compression),
        ),
        _ => {
            let error = Code::Unsupported.error(format!("the name of {} does not tell its format", path.display()));
            return Err(
                error.with_hint("Files must end in .csv, .tsv, .jsonl or .parquet. Text files may add .gz or .zst. For any other delimited file, use read_csv(…).")
            );
        }
    })
}
