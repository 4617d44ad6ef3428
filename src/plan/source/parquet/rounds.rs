//! Decodes row groups on several threads, and returns their batches in order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use rayon::prelude::*;

use super::reader::{FileReader, TableFile};
use super::statistics::Pruner;
use super::survey::Survey;
use crate::error::Result;
use crate::operator::batch_of;
use crate::plan::source::scan::Batches;

/// What one thread decodes of a row group in one round. A group can have many millions of rows.
const ROUND_BATCHES: usize = 8;

/// The rows and columns that a scan reads of a table.
#[derive(Clone, Debug)]
pub(super) struct Selection {
    pub table_schema: SchemaRef,
    pub files: Arc<[TableFile]>,
    /// Row groups are counted through all files. Every `step`th of these is read, unless it is pruned.
    pub groups: Range<usize>,
    pub step: usize,
    pub pruner: Pruner,
    pub columns: Vec<usize>,
    pub batch_rows: usize,
}

impl Selection {
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.table_schema.project(&self.columns)?))
    }

    /// Each row group with its file, which is opened only when its turn comes.
    pub fn groups(&self) -> impl Iterator<Item = Result<(Arc<FileReader>, usize)>> + Send + use<> {
        let (Self { table_schema, files, groups, step, pruner, .. }, mut passed) = (self.clone(), 0);
        let by_file = (0..files.len()).map(move |index| {
            let (file, first) = (&files[index], passed);
            passed += file.groups;
            let own = (first..passed).filter(|at| groups.contains(at) && (at - groups.start) % step == 0);
            let own = own.map(|at| at - first).collect_vec();
            if own.is_empty() {
                return Ok(Vec::new());
            }
            let reader = FileReader::open(file, &table_schema)?;
            let is_kept = pruner.keeps(&reader);
            Ok(own.into_iter().filter(|&group| is_kept[group]).map(|group| (reader.clone(), group)).collect_vec())
        });
        by_file.flatten_ok()
    }

    /// Decodes a row group on each of `threads` threads. A `survey` must be of the same selection.
    pub fn read(self, threads: usize, survey: Option<Arc<Survey>>) -> Batches {
        let (mut groups, mut readings) = (self.groups().enumerate(), Vec::new());
        let mut round = move || -> Result<Option<Vec<RecordBatch>>> {
            for (number, group) in groups.by_ref().take(threads - readings.len()) {
                let survey = survey.clone().filter(|survey| number < survey.kept.len());
                readings.push(Reading { rest: Some(self.read_group(group?, survey, number)?), ready: Vec::new() });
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
        Box::new(std::iter::from_fn(move || round().transpose()))
    }

    /// The batches of a row group, which is the `number`th of the survey. The surveyed column is not decoded again.
    fn read_group(
        &self,
        (reader, group): (Arc<FileReader>, usize),
        survey: Option<Arc<Survey>>,
        number: usize,
    ) -> Result<GroupBatches> {
        let (mut columns, schema) = (self.columns.clone(), self.schema()?);
        let place = survey.as_ref().and_then(|survey| columns.iter().position(|&column| column == survey.column));
        let (Some(survey), Some(place)) = (survey, place) else {
            return Ok(Box::new(reader.read_group(group, columns, self.batch_rows)?));
        };
        columns.remove(place);
        Ok(Box::new(reader.read_group(group, columns, self.batch_rows)?.enumerate().map(move |(index, batch)| {
            let (_, mut columns, rows) = batch?.into_parts();
            if let Some(rise) = survey.kept[number].get(index) {
                columns.insert(place, Arc::new(rise.values()));
            }
            batch_of(&schema, columns, rows)
        })))
    }
}

type GroupBatches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A row group that is being read, and the batches that are decoded but not yet due.
struct Reading {
    rest: Option<GroupBatches>,
    ready: Vec<RecordBatch>,
}

impl Reading {
    fn decode(&mut self) -> Result<()> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.ready.len() < ROUND_BATCHES) {
            match rest.next() {
                Some(batch) => self.ready.push(batch?),
                None => self.rest = None,
            }
        }
        Ok(())
    }
}
