//! Reads one file of a table as rows of the table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, SchemaRef};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::convert::convert;
use super::file::{GroupBatches, ParquetFile};
use super::hive::{self, Partition};
use super::location::Location;
use super::types::position_in;
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;

/// What planning found out about a file. Its footer is not kept, since a table may have any number of files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::plan::source) struct TableFile {
    pub location: Location,
    pub size: u64,
    pub groups: usize,
    pub rows: u64,
    pub(super) partition: Partition,
}

/// Where the values of a table's column come from in one file.
pub(super) enum Origin {
    /// The file's column with this index.
    Stored(usize),
    /// The one value in this array: that of a partition, or NULL if the file lacks the column.
    Constant(ArrayRef),
}

/// An open file whose batches have the columns and types of its table. Several threads can share one.
pub(in crate::plan::source) struct FileReader {
    pub file: ParquetFile,
    pub(super) schema: SchemaRef,
    /// The origin of each column of the table.
    pub(super) origins: Vec<Origin>,
    location: Location,
}

/// An open file, and the index of one of its row groups.
pub(super) type RowGroup = (Arc<FileReader>, usize);

impl FileReader {
    pub fn open(planned: &TableFile, schema: &SchemaRef) -> Result<Arc<Self>> {
        Self::try_new(planned, schema).map(Arc::new).map_err(|error| error.within(&planned.location))
    }

    fn try_new(planned: &TableFile, schema: &SchemaRef) -> Result<Self> {
        let file = ParquetFile::open(&planned.location)?;
        if (file.source.size, file.metadata().num_row_groups()) != (planned.size, planned.groups) {
            return Err(Code::UndefinedFile.error("it is not the file that the query was planned on"));
        }
        let origin = |field: &Field| {
            if let Some(index) = position_in(&file.fields, field.name(), schema.fields()) {
                return Ok(Origin::Stored(index));
            }
            let value = hive::value_in(&planned.partition, field.name()).flatten();
            hive::parse_value(value, field.data_type()).map(Origin::Constant).map_err(in_column(field))
        };
        let origins = schema.fields().iter().map(|field| origin(field)).try_collect()?;
        Ok(Self { file, schema: schema.clone(), origins, location: planned.location.clone() })
    }

    /// The batches of a row group, with the given columns of the table.
    pub fn read_group(self: &Arc<Self>, group: usize, columns: Vec<usize>, batch_rows: usize) -> Result<GroupBatches> {
        let stored = columns.iter().filter_map(|&column| match self.origins[column] {
            Origin::Stored(index) => Some(index),
            Origin::Constant(_) => None,
        });
        let (stored, schema) = (stored.sorted().dedup().collect_vec(), Arc::new(self.schema.project(&columns)?));
        let (reader, name) = (self.clone(), self.location.to_string());
        let batches = self.file.read_group(group, stored.clone(), batch_rows).map_err(|error| error.within(&name))?;
        let to_table = move |batch: RecordBatch| {
            let arrays = columns.iter().map(|&column| reader.column_of(&batch, &stored, column));
            batch_of(&schema, arrays.collect::<Result<Vec<_>>>()?, batch.num_rows())
        };
        Ok(Box::new(batches.map(move |batch| batch.and_then(&to_table).map_err(|error| error.within(&name)))))
    }

    /// Returns a column of the table for the rows of `batch`, which has the file's columns with the indexes `stored`.
    fn column_of(&self, batch: &RecordBatch, stored: &[usize], column: usize) -> Result<ArrayRef> {
        let field = self.schema.field(column);
        match &self.origins[column] {
            Origin::Stored(index) => {
                let decoded = batch.column(stored.partition_point(|other| other < index));
                convert(decoded, field.data_type()).map_err(in_column(field))
            }
            Origin::Constant(value) => repeated(value, batch.num_rows()),
        }
    }
}

pub(super) fn repeated(value: &dyn Array, count: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, count), None)?)
}

fn in_column(field: &Field) -> impl Fn(Error) -> Error {
    move |error| error.within(format!("column \"{}\"", field.name()))
}
