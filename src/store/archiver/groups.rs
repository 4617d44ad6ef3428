//! Writes the row groups of a Parquet file, with their columns encoded side by side.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use crate::error::Result;
use crate::store::archive::to_parquet;
use crate::store::file::NewFile;

/// Fewer rows are not worth starting a thread for.
const PARALLEL_ROWS: usize = 16_384;

/// A Parquet writer that is given whole row groups.
pub(super) struct GroupWriter<'a> {
    pub file: SerializedFileWriter<&'a mut NewFile>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
}

impl<'a> GroupWriter<'a> {
    pub fn new(file: &'a mut NewFile, schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        let schema = to_parquet(&RecordBatch::new_empty(schema))?.schema();
        let (file, factory) = ArrowWriter::try_new(file, schema.clone(), Some(properties))?.into_serialized_writer()?;
        Ok(Self { file, factory, schema })
    }

    /// How many it has written.
    pub fn groups(&self) -> usize {
        self.file.flushed_row_groups().len()
    }

    /// Each group is given as batches.
    pub fn write(&mut self, groups: &[Vec<RecordBatch>]) -> Result<()> {
        let mut columns = Vec::new();
        for (number, batches) in (self.groups()..).zip(groups) {
            let first = columns.len();
            columns.extend(self.factory.create_column_writers(number)?.into_iter().map(|writer| (writer, Vec::new())));
            for batch in batches {
                let (batch, mut own) = (to_parquet(batch)?, columns[first..].iter_mut());
                for (field, values) in self.schema.fields().iter().zip(batch.columns()) {
                    for (leaf, (_, leaves)) in compute_leaves(field, values)?.into_iter().zip(&mut own) {
                        leaves.push(leaf);
                    }
                }
            }
        }
        let rows: usize = groups.iter().flatten().map(RecordBatch::num_rows).sum();
        let threads = if rows < PARALLEL_ROWS { 1 } else { rayon::current_num_threads() };
        let (width, mut encoded) = (columns.len() / groups.len(), encode(columns, threads)?.into_iter());
        for _ in groups {
            let mut group = self.file.next_row_group()?;
            encoded.by_ref().take(width).try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }
}

/// The threads are its own, not the shared pool's, so that no query can hold up a write.
fn encode(columns: Vec<(ArrowColumnWriter, Vec<ArrowLeafColumn>)>, threads: usize) -> Result<Vec<ArrowColumnChunk>> {
    let (helpers, done) = (threads.min(columns.len()).saturating_sub(1), Mutex::new(Vec::new()));
    let waiting = Mutex::new(columns.into_iter().enumerate());
    let work = || {
        while let Some((number, (mut writer, leaves))) = { waiting.lock().next() } {
            let chunk = leaves.iter().try_for_each(|leaf| writer.write(leaf)).and_then(|()| writer.close());
            done.lock().push((number, chunk));
        }
    };
    std::thread::scope(|scope| {
        // If a thread cannot be started, the others do its part.
        (0..helpers).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
    done.into_inner().into_iter().sorted_by_key(|(number, _)| *number).map(|(_, chunk)| Ok(chunk?)).collect()
}
