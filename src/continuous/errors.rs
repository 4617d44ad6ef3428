//! The stream in which a query with `on_error = 'skip'` keeps the rows that it has left out.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field};

use crate::error::{Error, Result};
use crate::operator::RowError;
use crate::store::{Catalog, Columns, Edit, Stream, StreamOptions, Write};
use crate::types::Type;
use crate::types::json_type::Json;
use crate::types::time;

/// For a query whose results have this retention.
pub(crate) fn error_stream(retention: Option<i64>) -> Stream {
    let fields = vec![
        Type::TimestampTz.field().with_name("failed_at").with_nullable(false),
        Field::new("sqlstate", DataType::Utf8, true),
        Field::new("error", DataType::Utf8, true),
        Json::Plain.field("row"),
    ];
    let options = StreamOptions { stamps_rows: true, retention, ..StreamOptions::default() };
    Stream::new(Columns::new(fields, BTreeMap::new()), 0, options, None)
}

/// The write that adds `errors` to the stream of the query that has these `results`. `None` if there are none.
pub(super) fn write_of(catalog: &Catalog, results: &Stream, errors: &[RowError]) -> Result<Option<Write>> {
    if errors.is_empty() {
        return Ok(None);
    }
    let name = results.options.error_stream.as_ref().ok_or_else(|| Error::internal("errors have no stream"))?;
    let target = catalog.target(name)?;
    let fields = catalog.stream(&target)?.columns.schema().fields();
    let texts =
        |text: fn(&RowError) -> &str| Arc::new(StringArray::from_iter_values(errors.iter().map(text))) as ArrayRef;
    let columns = [
        new_null_array(fields[0].data_type(), errors.len()),
        texts(|it| it.error.code().sqlstate()),
        texts(|it| it.error.message()),
        texts(|it| &it.row),
    ];
    let rows = RecordBatch::try_from_iter_with_nullable(
        fields.iter().zip(columns).map(|(field, it)| (field.name(), it, true)),
    )?;
    Ok(Some(Write::new(vec![Edit::new(target, rows.into())], time::now())))
}
