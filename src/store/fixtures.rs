//! Small relations and changes, for the store's unit tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampNanosecondArray};
use arrow::datatypes::{DataType, Field, TimeUnit};

use super::catalog::Catalog;
use super::change::Change;
use super::chunk::Key;
use super::columns::Columns;
use super::options::{OnLate, StreamOptions};
use super::query::{Input, Progress, QueryDefinition, Reach, Start};
use super::relation::Relation;
use super::stream::Stream;
use super::table::Table;
use super::write::{Edit, NewRows, Write};
use crate::types::time::Time;

/// Every relation here has the one column `ts`.
fn columns() -> Columns {
    Columns::new(vec![Field::new("ts", DataType::Timestamp(TimeUnit::Nanosecond, None), false)], BTreeMap::new())
}

pub fn rows(times: impl IntoIterator<Item = Time>) -> RecordBatch {
    let times: ArrayRef = Arc::new(TimestampNanosecondArray::from_iter_values(times));
    RecordBatch::try_from_iter([("ts", times)]).unwrap()
}

fn create(name: &str, relation: Relation) -> Change {
    Change::Create { name: name.into(), relation, replaces: true, reads: Vec::new() }
}

pub fn create_stream(name: &str) -> Change {
    let options = StreamOptions { on_late: OnLate::Warn, ..StreamOptions::default() };
    create(name, Relation::Stream(Arc::new(Stream::new(columns(), 0, options, None))))
}

pub fn create_table(name: &str) -> Change {
    create(name, Relation::Table(Arc::new(Table { id: 0, columns: columns(), rows: Vec::new(), version: 0 })))
}

/// Creates or replaces a query that reads `stream` from `first_time` on, and joins it with `tables`.
pub fn create_query(name: &str, stream: &str, first_time: Time, tables: &[&str]) -> Change {
    let input = Input {
        stream: stream.into(),
        width: 1,
        known_through: 0,
        first_position: 1,
        first_time,
        reach: Reach::All,
        is_history: false,
        skipped_through: Key::MIN,
        warm_up: Progress::default(),
    };
    let definition = QueryDefinition {
        sql: String::new(),
        reads: tables.iter().chain([&stream]).map(|name| name.to_string()).collect(),
        engine: Default::default(),
        inputs: vec![input],
        constants: Vec::new(),
        time_columns: Vec::new(),
        revision: 0,
        replaced_at: None,
        correlation: Default::default(),
        zone: Default::default(),
        start: Start::Beginning,
        tables_as_of: 0,
        looks_ahead: false,
        handover: None,
    };
    create(name, Relation::Stream(Arc::new(Stream::new(columns(), 0, StreamOptions::default(), Some(definition)))))
}

pub fn write(catalog: &Catalog, name: &str, times: &[Time]) -> Change {
    let edit = Edit::new(catalog.target(name).unwrap(), rows(times.iter().copied()).into());
    Change::Writes { writes: vec![Write { edits: vec![edit], time: 0 }] }
}

/// The results of a query that has read all that its input has released.
pub fn results(catalog: &Catalog, name: &str, rows: NewRows) -> Change {
    let results = catalog.stream_named(name).unwrap();
    let progress = Vec::from_iter(catalog.inputs_of(results).map(|(_, input)| input.released()));
    let (query, watermark) = (catalog.target(name).unwrap(), progress[0].watermark());
    Change::Results { query, revision: results.revision(), rows, progress, watermark, errors: None }
}
