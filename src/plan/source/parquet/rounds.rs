//! Decodes row groups on several threads, and returns their batches in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use itertools::Itertools;
use rayon::prelude::*;

use super::file::GroupBatches;
use super::reader::{FileReader, RowGroup};
use super::sorted::SortedColumn;
use super::table::ParquetTable;
use crate::error::Result;
use crate::ingest::Rounds;
use crate::operator::batch_of;

/// The most batches that one thread decodes in one round. A row group can have millions of rows, so it may take several
/// rounds.
const ROUND_BATCHES: usize = 8;

/// The rows and columns that a scan reads of a table.
#[derive(Clone, Debug)]
pub(super) struct Selection {
    pub table: ParquetTable,
    /// Every `step`th row group of the table is read, unless it is pruned.
    pub step: usize,
    pub pruner: Option<Arc<PruningPredicate>>,
    pub columns: Vec<usize>,
    /// The fields of `columns`.
    pub schema: SchemaRef,
    pub batch_rows: usize,
}

impl Selection {
    /// Returns each selected row group with its file. A file is opened only when the iterator reaches it.
    pub fn groups(&self) -> impl Iterator<Item = Result<RowGroup>> + Send + use<> {
        let Self { table: ParquetTable { schema, files, groups, .. }, step, pruner, .. } = self.clone();
        let mut passed = 0;
        let by_file = (0..files.len()).map(move |index| {
            let (file, first) = (&files[index], passed);
            passed += file.groups;
            let own = (first..passed).filter(|at| groups.contains(at) && (at - groups.start) % step == 0);
            let own = own.map(|at| at - first).collect_vec();
            if own.is_empty() {
                return Ok(Vec::new());
            }
            let reader = FileReader::open(file, &schema)?;
            // If pruning fails, every row group is read. A bound may overflow in an expression although no row does.
            let kept = pruner.as_ref().and_then(|pruner| pruner.prune(&*reader).ok());
            let is_kept = |&group: &usize| kept.as_ref().is_none_or(|kept| kept[group]);
            Ok(own.into_iter().filter(is_kept).map(|group| (reader.clone(), group)).collect_vec())
        });
        by_file.flatten_ok()
    }

    /// Reads the selection in order, with `threads` row groups being decoded at a time. If `sorted` is given, it must
    /// come from the same selection.
    pub fn read(self, threads: usize, sorted: Option<Arc<SortedColumn>>) -> Rounds {
        let (mut groups, mut pending) = (self.groups().enumerate(), Vec::new());
        let mut round = move || -> Result<Option<Vec<RecordBatch>>> {
            for (number, group) in groups.by_ref().take(threads - pending.len()) {
                let sorted = sorted.clone().filter(|sorted| number < sorted.kept.len());
                pending.push(PendingGroup { rest: Some(self.read_group(group?, sorted, number)?), ready: Vec::new() });
            }
            if pending.is_empty() {
                return Ok(None);
            }
            pending.par_iter_mut().try_for_each(PendingGroup::decode)?;
            let finished = pending.iter().take_while(|group| group.rest.is_none()).count();
            let mut batches = pending.drain(..finished).flat_map(|group| group.ready).collect_vec();
            if let Some(first) = pending.first_mut() {
                batches.append(&mut first.ready);
            }
            Ok(Some(batches))
        };
        Box::new(std::iter::from_fn(move || round().transpose()))
    }

    /// Reads the `number`th row group of the selection. The values of the `sorted` column are reused, not decoded
    /// again.
    fn read_group(&self, group: RowGroup, sorted: Option<Arc<SortedColumn>>, number: usize) -> Result<GroupBatches> {
        let ((reader, group), mut columns, schema) = (group, self.columns.clone(), self.schema.clone());
        let place = sorted.as_ref().and_then(|sorted| columns.iter().position(|&column| column == sorted.column));
        let (Some(sorted), Some(place)) = (sorted, place) else {
            return reader.read_group(group, columns, self.batch_rows);
        };
        columns.remove(place);
        Ok(Box::new(reader.read_group(group, columns, self.batch_rows)?.enumerate().map(move |(index, batch)| {
            let (_, mut columns, rows) = batch?.into_parts();
            if let Some(deltas) = sorted.kept[number].get(index) {
                columns.insert(place, Arc::new(deltas.values()));
            }
            batch_of(&schema, columns, rows)
        })))
    }
}

/// A row group that is being decoded, with the batches that wait for earlier row groups to finish.
struct PendingGroup {
    rest: Option<GroupBatches>,
    ready: Vec<RecordBatch>,
}

impl PendingGroup {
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
