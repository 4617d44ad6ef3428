//! Parquet files as the input of a pattern.
//!
//! DataFusion reads a file either in order or in parallel. This does both, and finds out from the time
//! column alone whether the rows need sorting.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::ListingTable;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use rayon::prelude::*;

use super::location::Location;
use super::parquet_file::ParquetFile;
use super::scan::ordered_scan;
use super::survey::Survey;
use super::{provider_of, rescan};
use crate::error::{Code, Error, Result};
use crate::operator::{PACK_ROWS, Resources, batch_of};
use crate::time;

/// What one thread decodes of a row group in one round. A group can have many millions of rows.
const ROUND_BATCHES: usize = 8;

#[derive(Clone, Debug)]
pub(in crate::plan) struct ParquetTable {
    /// Reads the files instead if their schemas differ.
    pub(super) listing: Option<Arc<dyn TableProvider>>,
    pub(super) schema: SchemaRef,
    pub(super) files: Arc<[Location]>,
    /// Which of their row groups it has, counted through all of them.
    pub(super) groups: Range<usize>,
    /// The column that the pattern wants rising.
    pub(super) wanted: Option<usize>,
}

impl ParquetTable {
    /// The scan that should replace `scan`, if that is of Parquet files.
    pub fn in_place_of(scan: &LogicalPlan, wanted: Option<usize>) -> Result<Option<LogicalPlan>> {
        let table = provider_of(scan).and_then(|listing| {
            let table =
                listing.downcast_ref::<ListingTable>().filter(|table| table.options().format.get_ext() == "parquet")?;
            let (files, schema) =
                (table.table_paths().iter().map(Location::of).collect::<Option<_>>()?, table.schema());
            Some(Self { listing: Some(listing), schema, files, groups: 0..usize::MAX, wanted })
        });
        table.map(|table| rescan(scan, table)).transpose()
    }

    pub(super) fn open(&self, index: usize) -> Result<ParquetFile> {
        let (file, schema) =
            (ParquetFile::open(&self.files[index]).map_err(|error| error.within(&self.files[index]))?, self.schema());
        let names = |schema: &SchemaRef| schema.fields().iter().map(|field| field.name().clone()).collect_vec();
        if names(file.schema()) != names(&schema) {
            return Err(Code::Unsupported.error("its files have different columns"));
        }
        file.with_schema(schema)
    }

    /// Each row group, with where its file is.
    fn groups(self) -> impl Iterator<Item = Result<(ParquetFile, usize, Location)>> {
        let wanted = self.groups.clone();
        let groups = (0..self.files.len()).map(move |index| {
            let (file, path) = (self.open(index)?, self.files[index].clone());
            Ok((0..file.metadata().num_row_groups()).map(move |group| (file.clone(), group, path.clone())))
        });
        // An error must not be skipped.
        groups
            .flatten_ok()
            .take(wanted.end)
            .enumerate()
            .filter(move |(at, group)| *at >= wanted.start || group.is_err())
            .map(|(_, group)| group)
    }

    /// The column that is wanted, if it has times or whole numbers.
    pub(super) fn wanted_number(&self) -> Option<usize> {
        let data_type = self.schema.field(self.wanted?).data_type();
        self.wanted.filter(|_| time::tick(data_type).is_some() || data_type.is_signed_integer())
    }

    /// `None` unless the column that is wanted rises.
    fn survey(&self, resources: &Resources) -> Result<Option<Survey>> {
        let Some(column) = self.wanted_number() else { return Ok(None) };
        let groups = self.clone().groups().map_ok(|(file, group, _)| (file, group));
        Survey::of(groups, column, resources.reserve("event times"), (resources.memory_limit() / 8).min(256 << 20))
    }
}

/// The batches of a row group, which is the `number`th of the survey.
fn read_group(
    (file, group): (ParquetFile, usize),
    columns: &[usize],
    schema: SchemaRef,
    survey: Option<(Arc<Survey>, usize)>,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let survey = survey.filter(|(survey, number)| *number < survey.kept.len());
    let decoded =
        columns.iter().copied().filter(|&column| survey.as_ref().is_none_or(|(kept, _)| kept.column != column));
    Ok(file.read_group(group, decoded.collect_vec(), PACK_ROWS)?.enumerate().map(move |(index, batch)| {
        let (batch, rise) = (batch?, survey.as_ref().and_then(|(survey, number)| survey.kept[*number].get(index)));
        let columns = schema
            .fields()
            .iter()
            .filter_map(|field| batch.column_by_name(field.name()).cloned().or_else(|| Some(Arc::new(rise?.values()))));
        batch_of(&schema, columns, batch.num_rows())
    }))
}

/// A row group that is being read, and the batches that are decoded but not yet due.
struct Reading {
    rest: Option<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>>,
    ready: Vec<RecordBatch>,
    path: Location,
}

impl Reading {
    fn decode(&mut self) -> Result<()> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.ready.len() < ROUND_BATCHES) {
            match rest.next() {
                Some(batch) => self.ready.push(batch.map_err(|error| error.within(&self.path))?),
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
    survey: Option<Arc<Survey>>,
) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let (mut groups, mut readings) = (table.groups().enumerate(), Vec::new());
    let mut round = move || -> Result<Option<Vec<RecordBatch>>> {
        for (number, group) in groups.by_ref().take(rayon::current_num_threads() - readings.len()) {
            let (file, group, path) = group?;
            let rest = read_group((file, group), &columns, schema.clone(), survey.clone().zip(Some(number)))?;
            readings.push(Reading { rest: Some(Box::new(rest)), ready: Vec::new(), path });
        }
        if readings.is_empty() {
            return Ok(None);
        }
        readings.par_iter_mut().try_for_each(Reading::decode)?;
        let finished = readings.iter().take_while(|reading| reading.rest.is_none()).count();
        let mut batches = readings.drain(..finished).flat_map(|reading| reading.ready).collect_vec();
        if let Some(first) = readings.first_mut() {
            batches.append(&mut first.ready);
        }
        Ok(Some(batches))
    };
    std::iter::from_fn(move || round().transpose())
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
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
        let (table, resources) = (self.clone(), Resources::new(state.task_ctx()));
        let surveying = tokio::task::spawn_blocking(move || {
            (0..table.files.len()).try_for_each(|index| table.open(index).map(drop))?;
            // Reading the whole time column is not worth it for a few rows.
            if limit.is_none() { table.survey(&resources) } else { Ok(None) }
        });
        let survey = match (surveying.await.map_err(Error::from)?, &self.listing) {
            (Err(_), Some(listing)) => return listing.scan(state, projection, &[], limit).await,
            (survey, _) => survey?.map(Arc::new),
        };
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let (table, schema) = (self.clone(), Arc::new(self.schema().project(&columns)?));
        let rising = columns.iter().position(|&column| survey.is_some() && Some(column) == self.wanted);
        ordered_scan(schema.clone(), rising, move || {
            Ok(Box::new(read_in_order(table.clone(), columns.clone(), schema.clone(), survey.clone())))
        })
    }
}
