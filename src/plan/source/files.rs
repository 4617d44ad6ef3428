//! A file, or a glob of files, as a table.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use tokio::task::spawn_blocking;

use super::location::Location;
use super::{FileAccess, ParquetTable, text};
use crate::bucket::{Object, SCHEME};
use crate::error::{Code, Error, Result};
use crate::ingest::{EpochUnit, FileOptions, inner_extension};
use crate::plan::Planner;

pub(super) async fn open(planner: &Planner, name: &str) -> Result<Arc<dyn TableProvider>> {
    if name.starts_with(SCHEME) && matches!(planner.files, FileAccess::Anywhere) {
        let (bucket, own_name) = (Object::at(name)?, name.to_owned());
        planner.state.runtime_env().register_object_store(&bucket.url()?, bucket.client);
        return parquet(planner, name, spawn_blocking(move || Location::in_bucket(&own_name)).await??).await;
    }
    let paths = planner.files.list(name)?;
    let options = match inner_extension(&paths[0]).map_err(|error| error.within(paths[0].display()))?.as_str() {
        "parquet" => return parquet(planner, name, paths.into_iter().map(Location::Path).collect()).await,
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
    text::open(planner, name, paths, options)
}

async fn parquet(planner: &Planner, name: &str, files: Vec<Location>) -> Result<Arc<dyn TableProvider>> {
    let options = ListingOptions::new(Arc::new(ParquetFormat::default())).with_file_extension("");
    let (mut urls, mut schema, mut value_types) = (Vec::new(), None::<Schema>, Vec::new());
    for file in &files {
        let in_file = |error: Error| error.within(file);
        let url = ListingTableUrl::try_new(file.url()?, None)?;
        let own = options.infer_schema(&*planner.state, &url).await.map_err(|error| in_file(error.into()))?;
        let fields = Vec::from_iter(own.fields().iter().map(|field| without_dictionaries(field, &mut value_types)));
        schema = Some(merge(schema, Schema::new(fields)).map_err(in_file)?);
        urls.push(url);
    }
    let schema = schema.filter(|schema| !schema.fields().is_empty());
    let schema = schema.ok_or_else(|| Code::BadData.error(format!("'{name}' is empty, so it has no columns")))?;
    // DataFusion's scan first decodes a dictionary as one, which fails for these.
    if value_types.iter().any(|values| *values == DataType::Boolean || values.is_decimal()) {
        let (schema, files) = (schema.into(), files.into());
        return Ok(Arc::new(ParquetTable { listing: None, schema, files, groups: 0..usize::MAX, wanted: None }));
    }
    let config =
        ListingTableConfig::new_with_multi_paths(urls).with_listing_options(options).with_schema(Arc::new(schema));
    Ok(Arc::new(ListingTable::try_new(config)?))
}

/// The keys of a dictionary are only wide enough for its own file: pandas gives a few categories one byte.
fn without_dictionaries(field: &FieldRef, value_types: &mut Vec<DataType>) -> FieldRef {
    let mut plain = |field| without_dictionaries(field, value_types);
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        DataType::List(element) => DataType::List(plain(element)),
        DataType::LargeList(element) => DataType::LargeList(plain(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(plain(entries), *is_sorted),
        DataType::Dictionary(_, values) => {
            value_types.push(DataType::clone(values));
            if values.is_string() { DataType::Utf8View } else { DataType::clone(values) }
        }
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// The columns of the files so far, together with those of one more.
fn merge(known: Option<Schema>, next: Schema) -> Result<Schema> {
    let Some(known) = known else { return Ok(next) };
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
