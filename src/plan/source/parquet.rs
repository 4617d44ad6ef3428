//! Parquet files as the input of a pattern.
//!
//! DataFusion reads a file either in order or in parallel. This does both, and finds out from the time
//! column alone whether the rows need sorting.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::ListingTable;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use rayon::prelude::*;

use super::parquet_file::ParquetFile;
use super::scan::ordered_scan;
use super::{provider_of, rescan};
use crate::error::{Error, Result};
use crate::operator::batch_of;
use crate::time;

const BATCH_ROWS: usize = 8_192;
/// What one thread decodes of a row group in one round. A group can have many millions of rows.
const ROUND_BATCHES: usize = 32;

#[derive(Clone, Debug)]
pub(in crate::plan) struct ParquetTable {
    /// Reads the files instead if their schemas differ.
    listing: Arc<dyn TableProvider>,
    paths: Arc<[PathBuf]>,
    /// The column that the pattern wants rising.
    wanted: Option<usize>,
}

impl ParquetTable {
    /// The scan that should replace `scan`, if that is of Parquet files.
    pub fn in_place_of(scan: &LogicalPlan, wanted: Option<usize>) -> Result<Option<LogicalPlan>> {
        let table = provider_of(scan).and_then(|listing| {
            let table =
                listing.downcast_ref::<ListingTable>().filter(|table| table.options().format.get_ext() == "parquet")?;
            let paths =
                table.table_paths().iter().map(|url| url.get_url().to_file_path().ok().filter(|path| path.is_file()));
            Some(Self { paths: paths.collect::<Option<_>>()?, listing, wanted })
        });
        table.map(|table| rescan(scan, table)).transpose()
    }

    fn open(&self, index: usize) -> Result<ParquetFile> {
        let (file, schema) = (ParquetFile::open(&self.paths[index])?, self.schema());
        let names = |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect_vec();
        if names(file.schema()) != names(&schema) {
            return Err(Error::internal("the files have different columns"));
        }
        file.with_schema(schema)
    }

    /// Each row group, with the path of its file.
    fn groups(self) -> impl Iterator<Item = Result<(ParquetFile, usize, PathBuf)>> {
        let groups = (0..self.paths.len()).map(move |index| {
            let (file, path) = (self.open(index)?, self.paths[index].clone());
            Ok((0..file.metadata().num_row_groups()).map(move |group| (file.clone(), group, path.clone())))
        });
        groups.flatten_ok()
    }

    fn is_rising(&self, column: usize) -> Result<bool> {
        let data_type = self.schema().field(column).data_type().clone();
        if time::tick(&data_type).is_none() && !data_type.is_signed_integer() {
            return Ok(false);
        }
        let mut last = i64::MIN;
        for round in &self.clone().groups().chunks(8 * rayon::current_num_threads()) {
            let round: Vec<_> = round.try_collect()?;
            let ends: Vec<_> =
                round.par_iter().map(|(file, group, _)| ends_if_rising(file, *group, column)).collect::<Result<_>>()?;
            for ends in ends {
                match ends {
                    Some(ends) if [last].iter().chain(&ends).is_sorted() => last = ends.last().copied().unwrap_or(last),
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }
}

/// The first and last value of each batch, if each batch rises.
fn ends_if_rising(file: &ParquetFile, group: usize, column: usize) -> Result<Option<Vec<i64>>> {
    let mut ends = Vec::new();
    for batch in file.read_group(group, [column], BATCH_ROWS)? {
        let values = cast(batch?.column(0), &DataType::Int64)?;
        let values = values.as_primitive::<Int64Type>();
        if values.null_count() > 0 || !values.values().is_sorted() {
            return Ok(None);
        }
        ends.extend(values.values().first().into_iter().chain(values.values().last()));
    }
    Ok(Some(ends))
}

/// A row group that is being read, and the batches that are decoded but not yet due.
struct Reading {
    rest: Option<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>>,
    ready: Vec<RecordBatch>,
    path: PathBuf,
}

impl Reading {
    fn decode(&mut self) -> Result<()> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.ready.len() < ROUND_BATCHES) {
            match rest.next() {
                Some(batch) => self.ready.push(batch.map_err(|error| error.within(self.path.display()))?),
                None => self.rest = None,
            }
        }
        Ok(())
    }
}

/// Decodes a row group on each thread, and gives their batches in order.
fn read_in_order(
    table: ParquetTable,
    columns: Vec<usize>,
    schema: SchemaRef,
) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let (mut groups, mut readings) = (table.groups(), Vec::new());
    let mut round = move || -> Result<Option<Vec<RecordBatch>>> {
        for group in groups.by_ref().take(rayon::current_num_threads() - readings.len()) {
            let (file, group, path) = group?;
            readings.push(Reading {
                rest: Some(Box::new(file.read_group(group, columns.clone(), BATCH_ROWS)?)),
                ready: Vec::new(),
                path,
            });
        }
        if readings.is_empty() {
            return Ok(None);
        }
        readings.par_iter_mut().try_for_each(Reading::decode)?;
        let finished = readings.iter().take_while(|reading| reading.rest.is_none()).count();
        let mut batches = readings.drain(..finished).flat_map(|reading| reading.ready).collect_vec();
        readings.first_mut().into_iter().for_each(|reading| batches.append(&mut reading.ready));
        let arrange = |batch: &RecordBatch| {
            batch_of(
                &schema,
                schema.fields().iter().filter_map(|field| batch.column_by_name(field.name()).cloned()),
                batch.num_rows(),
            )
        };
        batches.iter().map(arrange).collect::<Result<_>>().map(Some)
    };
    std::iter::from_fn(move || round().transpose())
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.listing.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let table = self.clone();
        let survey = tokio::task::spawn_blocking(move || {
            (0..table.paths.len()).try_for_each(|index| table.open(index).map(drop))?;
            // Reading the whole time column is not worth it for a few rows.
            table.wanted.filter(|_| limit.is_none()).map_or(Ok(false), |column| table.is_rising(column))
        });
        let Ok(is_rising) = survey.await.map_err(Error::from)? else {
            return self.listing.scan(state, projection, &[], limit).await;
        };
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let (table, schema) = (self.clone(), Arc::new(self.schema().project(&columns)?));
        let rising = columns.iter().position(|&column| is_rising && Some(column) == self.wanted);
        ordered_scan(schema.clone(), rising, move || {
            Ok(Box::new(read_in_order(table.clone(), columns.clone(), schema.clone())))
        })
    }
}
