//! `CREATE EXTERNAL TABLE … STORED AS PARQUET`, which reads its files as `FROM 'path'` does.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Cast, CreateExternalTable, Expr, LogicalPlanBuilder, ident, lit};
use itertools::Itertools;

use super::parquet::{Overrides, ParquetTable, position_in, scanned_type};
use super::provider::Provider;
use crate::error::{Code, Result};
use crate::plan::Planner;
use crate::types::{Type, engine_type, max_length, with_type_of};

/// Opens the files of an external table. Its `WITH ORDER` is ignored, since a scan detects the order of the rows.
pub(super) async fn open(planner: &Planner, definition: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
    let declared = definition.schema.fields();
    let mut overrides = Overrides { declared: declared.clone(), binary_as_string: false };
    for (key, value) in definition.options.iter().sorted() {
        overrides.binary_as_string = match (key.strip_prefix("format.").unwrap_or(key), value.to_lowercase().parse()) {
            ("binary_as_string", Ok(is_on)) => is_on,
            ("binary_as_string", _) => return Err(Code::InvalidParameter.error("binary_as_string is true or false")),
            (other, _) => return Err(Code::Unsupported.error(format!("a Parquet table has no option \"{other}\""))),
        };
    }
    let (mut paths, is_parquet) = (Vec::new(), |path: &PathBuf| path.extension() == Some("parquet".as_ref()));
    for location in &definition.locations {
        let mut found = planner.files.list(location)?;
        // Hive gives its files no extension. Where files have one, the others are notes and manifests.
        if found.iter().any(is_parquet) && !location.contains(['*', '?', '[']) {
            found.retain(is_parquet);
        }
        paths.extend(found);
    }
    if let Some(path) = paths.iter().duplicates().next() {
        return Err(Code::InvalidParameter.error(format!("{} is in more than one location", path.display())));
    }
    let table = ParquetTable::of_paths(planner, &definition.locations.join("', '"), paths, overrides).await?;
    let is_missing = |name: &&String| position_in(table.schema.fields(), name, &Fields::empty()).is_none();
    if let Some(name) = definition.table_partition_cols.iter().find(is_missing) {
        return Err(Code::UndefinedColumn.error(format!("no folder is named after the partition column \"{name}\"")));
    }
    if declared.is_empty() { Ok(Arc::new(Provider::Parquet(table))) } else { with_columns(table, declared) }
}

/// Returns a view of `table` that has the declared columns. A column that no file has yet is NULL.
fn with_columns(table: ParquetTable, declared: &Fields) -> Result<Arc<dyn TableProvider>> {
    let found = table.schema.fields();
    let cast = |value, to| Expr::Cast(Cast::new_from_field(Box::new(value), Arc::new(to)));
    let columns = declared.iter().map(|field| {
        let to = with_type_of(field, Field::new("", engine_type(field.data_type()), true));
        let value = match position_in(found, field.name(), declared).map(|index| &found[index]) {
            Some(own) if is_same_in_sql(own, &to) => ident(own.name()),
            Some(own) => cast(ident(own.name()), to),
            None => cast(lit(ScalarValue::Null), to),
        };
        value.alias(field.name())
    });
    let columns = columns.collect_vec();
    let scan = LogicalPlanBuilder::scan("files", provider_as_source(Arc::new(Provider::Parquet(table))), None)?;
    Ok(Arc::new(ViewTable::new(scan.project(columns)?.build()?, None)))
}

/// Whether a column needs no cast to have its declared type. A plain `TIMESTAMP` accepts any unit, because a cast to
/// nanoseconds would not reach all the years of a coarser one.
fn is_same_in_sql(own: &Field, declared: &Field) -> bool {
    match (own.data_type(), declared.data_type()) {
        (DataType::Timestamp(_, zone), DataType::Timestamp(TimeUnit::Nanosecond, other)) => zone == other,
        (found, wanted) => {
            *found == scanned_type(wanted) && Type::of(own) == Type::of(declared) && max_length(declared).is_none()
        }
    }
}
