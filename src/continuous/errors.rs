//! The stream in which a query with `on_error = 'skip'` keeps the rows that it has left out.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field};

use crate::error::{Error, Result};
use crate::operator::RowError;
use crate::store::{Catalog, Stream, Write};
use crate::types::json_type::Json;
use crate::types::{Type, time};

/// For a query whose results have this retention.
pub(crate) fn error_stream(retention: Option<i64>) -> Stream {
    let fields = vec![
        Type::TimestampTz.field().with_name("failed_at").with_nullable(false),
        Field::new("sqlstate", DataType::Utf8, true),
        Field::new("error", DataType::Utf8, true),
        Json::Plain.field("row"),
    ];
    Stream::for_rejects(fields, retention)
}

/// The write that adds `errors` to the stream of the query that has these `results`. `None` if there are none.
pub(super) fn write_of(catalog: &Catalog, results: &Stream, errors: &[RowError]) -> Result<Option<Write>> {
    if errors.is_empty() {
        return Ok(None);
    }
    let name = results.options.error_stream.as_ref().ok_or_else(|| Error::internal("errors have no stream"))?;
    let texts =
        |text: fn(&RowError) -> &str| Arc::new(StringArray::from_iter_values(errors.iter().map(text))) as ArrayRef;
    let columns = vec![texts(|it| it.error.code().sqlstate()), texts(|it| it.error.message()), texts(|it| &it.row)];
    catalog.write_of_rejects(name, columns, time::now()).map(Some)
}
