//! What a name in the catalog can stand for.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Deserializer, Serialize};

use super::encoding::{Batch, since, since_6};
use super::stream::Stream;
use super::table::Table;
use crate::error::Result;
use crate::types::Zone;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Relation {
    /// Also the results of a continuous query.
    Stream(Arc<Stream>),
    Table(Arc<Table>),
    View(Arc<View>),
}

impl Relation {
    pub fn id(&self) -> u64 {
        match self {
            Self::Stream(stream) => stream.id,
            Self::Table(table) => table.id,
            Self::View(view) => view.id,
        }
    }

    pub(super) fn set_id(&mut self, id: u64) {
        match self {
            Self::Stream(stream) => Arc::make_mut(stream).id = id,
            Self::Table(table) => Arc::make_mut(table).id = id,
            Self::View(view) => Arc::make_mut(view).id = id,
        }
    }

    /// What a user calls it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Stream(stream) if stream.query.is_some() => "continuous query",
            Self::Stream(_) => "stream",
            Self::View(view) if !view.is_external_table => "view",
            Self::Table(_) | Self::View(_) => "table",
        }
    }

    /// The relations that its definition names.
    pub fn reads(&self) -> &[String] {
        match self {
            Self::Stream(stream) => stream.query.as_ref().map_or(&[], |query| &query.reads),
            Self::View(view) => &view.reads,
            Self::Table(_) => &[],
        }
    }
}

/// The columns that a user declared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Columns {
    /// No rows, for the sake of its schema.
    shape: Batch,
    /// The SQL of each default, by column name.
    pub defaults: BTreeMap<String, String>,
    /// One row, with what the rows from before a column was added read in it, unless that is NULL.
    #[serde(deserialize_with = "since_6")]
    pub older_values: Option<Batch>,
}

impl Columns {
    pub fn new(fields: Vec<Field>, defaults: BTreeMap<String, String>) -> Self {
        Self { shape: Batch(RecordBatch::new_empty(Arc::new(Schema::new(fields)))), defaults, older_values: None }
    }

    pub fn schema(&self) -> &SchemaRef {
        self.shape.0.schema_ref()
    }

    pub(super) fn followed_by(&self, more: &Self) -> Result<Self> {
        let fields = self.schema().fields().iter().chain(more.schema().fields()).map(|field| Field::clone(field));
        let mut all =
            Self::new(fields.collect(), self.defaults.clone().into_iter().chain(more.defaults.clone()).collect());
        let values = self.older_values.iter().chain(&more.older_values);
        let values = Vec::from_iter(values.flat_map(|Batch(row)| {
            row.schema_ref().fields().iter().map(|field| field.name()).zip(row.columns().iter().cloned())
        }));
        all.older_values = (!values.is_empty()).then(|| RecordBatch::try_from_iter(values).map(Batch)).transpose()?;
        Ok(all)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub id: u64,
    /// A query, or the statement that defines an external table.
    pub sql: String,
    pub is_external_table: bool,
    /// New names for the query's columns, if any.
    pub column_names: Vec<String>,
    pub reads: Vec<String>,
    /// How many columns each stream among those had.
    pub widths: BTreeMap<String, usize>,
    /// The time zone of the session that created it.
    #[serde(deserialize_with = "creators_zone")]
    pub zone: Zone,
}

/// Before format 6, every query computed in UTC.
pub(super) fn creators_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Zone, D::Error> {
    since(6, Zone::default(), deserializer)
}
