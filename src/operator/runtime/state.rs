//! The form in which an operator's state is saved: tables whose rows start with a key.
//!
//! A section says nothing of how the state was laid out in memory, or sharded. So it can be read by another version,
//! engine or number of threads, and it can be split by key group with no code in the operator.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use prost::Message;

use crate::error::{Error, Result};
use crate::operator::expression::batch_of;
use crate::store::format::{self, snapshot};
use crate::store::{decode_batch, encode_batch};

/// About how many entries a section has at most, so that saving never makes a second copy of the whole state.
pub(crate) const SECTION_ROWS: usize = 65_536;

pub(crate) type Save<'a> = &'a mut dyn FnMut(Section) -> Result<()>;

/// Some entries of one of an operator's tables. An entry can have a key, a stored record and a row of values. Each of
/// those that a section has, it has for all its entries.
#[derive(Clone, Default)]
pub(crate) struct Section {
    /// Which of the operator's tables it is part of.
    pub name: String,
    keys: Option<RecordBatch>,
    /// The tag of each key, such as the end of its window.
    pub tags: Vec<i64>,
    records: Vec<Bytes>,
    rows: Option<RecordBatch>,
    /// Present if an earlier release saved the values, whose types may since have changed.
    pub upgrade: Option<Arc<dyn Upgrade>>,
}

/// Gives values that an earlier release saved the types that they have now.
pub(crate) trait Upgrade: Send + Sync {
    fn keys(&self, keys: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch>;
    fn rows(&self, rows: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch>;
}

/// The error for a snapshot that is not of this plan. The query then rebuilds its state from its input.
pub(crate) fn mismatch() -> Error {
    Error::internal("a snapshot does not fit its query")
}

impl Section {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// There is a tag for each entry, even if the key has no columns.
    pub fn with_keys(self, columns: Vec<ArrayRef>, tags: Vec<i64>) -> Result<Self> {
        let fields = Vec::from_iter(columns.iter().map(|column| Field::new("key", column.data_type().clone(), true)));
        Ok(Self { keys: Some(batch_of(&Arc::new(Schema::new(fields)), columns, tags.len())?), tags, ..self })
    }

    pub fn with_records(self, records: impl IntoIterator<Item = impl Message>) -> Self {
        Self { records: records.into_iter().map(|record| record.encode_to_vec().into()).collect(), ..self }
    }

    pub fn with_rows(self, rows: RecordBatch) -> Self {
        Self { rows: Some(rows), ..self }
    }

    pub fn keys(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let keys = self.keys.as_ref().ok_or_else(mismatch)?;
        self.upgrade.as_ref().map_or_else(|| fitting(keys, schema), |it| it.keys(keys, schema)).ok_or_else(mismatch)
    }

    pub fn records<M: Message + Default>(&self) -> Result<Vec<M>> {
        self.records.iter().cloned().map(format::decode).collect()
    }

    /// The record of a section that has just one.
    pub fn record<M: Message + Default>(&self) -> Result<M> {
        self.records()?.pop().ok_or_else(mismatch)
    }

    pub fn rows(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let rows = self.rows.as_ref().ok_or_else(mismatch)?;
        self.upgrade.as_ref().map_or_else(|| fitting(rows, schema), |it| it.rows(rows, schema)).ok_or_else(mismatch)
    }

    /// The entries that have these indices.
    pub(super) fn select(&self, entries: &[u32]) -> Result<Self> {
        let indices = UInt32Array::from(entries.to_vec());
        let take = |batch: &RecordBatch| {
            batch_of(batch.schema_ref(), take_arrays(batch.columns(), &indices, None)?, indices.len())
        };
        Ok(Self {
            name: self.name.clone(),
            keys: self.keys.as_ref().map(take).transpose()?,
            tags: entries.iter().map(|&entry| self.tags[entry as usize]).collect(),
            records: entries.iter().filter_map(|&entry| self.records.get(entry as usize).cloned()).collect(),
            rows: self.rows.as_ref().map(take).transpose()?,
            upgrade: self.upgrade.clone(),
        })
    }

    pub(super) fn into_record(self, operator: &str, version: u32) -> Result<snapshot::Section> {
        let Self { name, keys, tags, records, rows, .. } = self;
        let [keys, rows] = [keys, rows].map(|batch| batch.map(|it| encode_batch(&it).map(Bytes::from)).transpose());
        Ok(snapshot::Section { operator: operator.into(), version, name, keys: keys?, tags, records, rows: rows? })
    }

    pub(super) fn from_record(record: snapshot::Section) -> Result<Self> {
        let snapshot::Section { name, keys, tags, records, rows, .. } = record;
        let [keys, rows] = [keys, rows].map(|bytes| bytes.map(|bytes| decode_batch(&bytes)).transpose());
        Ok(Self { name, keys: keys?, tags, records, rows: rows?, upgrade: None })
    }
}

/// `None` unless the columns have the names and types of `schema`.
fn fitting(batch: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
    let is_same = |(a, b): (&FieldRef, &FieldRef)| a.name() == b.name() && a.data_type() == b.data_type();
    let (own, wanted) = (batch.schema_ref().fields(), schema.fields());
    (own.len() == wanted.len() && own.iter().zip(wanted).all(is_same)).then(|| batch.clone())
}
