//! Saves a matcher as each key's pending rows and counters, and restores it from those.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Field, Int64Type, Schema};

use super::Matcher;
use super::parcel::tape_of;
use super::shard::Shard;
use crate::error::Result;
use crate::kernels::keys::Key;
use crate::operator::expression::batch_of;
use crate::operator::snapshot::{PIECE_ROWS, Piece, Pieces, Restore, Save, StoredBookmark, misfit};
use crate::pattern::{Bookmark, Frontier, Partition, Tape};
use crate::store::Batch;
use crate::types::time::MIN_TIME;

type Marked<'a> = (&'a Key, &'a Tape, Bookmark);

impl Matcher {
    pub(in crate::operator) fn save(&self, save: Save<'_>) -> Result<()> {
        let (mut part, mut rows) = (Vec::new(), 0);
        let mut partitions = self.shards.iter().flat_map(Shard::partitions).peekable();
        while let Some((key, partition)) = partitions.next() {
            let bookmark = partition.bookmark(&self.plan.engines);
            rows += bookmark.rows.clone().count() + 1;
            part.push((key, &partition.tape, bookmark));
            if rows >= PIECE_ROWS || partitions.peek().is_none() {
                save(self.piece_of(std::mem::take(&mut part))?)?;
                rows = 0;
            }
        }
        save(Piece::Matcher { rows_in: self.rows_in, latest: self.latest })
    }

    fn piece_of(&self, partitions: Vec<Marked<'_>>) -> Result<Piece> {
        let (plan, name) = (&*self.plan, |column: usize| self.plan.spec.input.field(column).name().as_str());
        let rows =
            || partitions.iter().flat_map(|(_, tape, bookmark)| bookmark.rows.clone().map(move |row| (*tape, row)));
        let ordinals: ArrayRef =
            Arc::new(Int64Array::from_iter_values(rows().map(|(tape, row)| tape.ordinal(row) as i64)));
        let times: ArrayRef = Arc::new(Int64Array::from_iter_values(rows().map(|(tape, row)| tape.time(row))));
        let (count, mut columns) = (times.len(), vec![("", ordinals), ("", times)]);
        for (index, (column, codec)) in plan.stored.iter().enumerate() {
            let (mut builder, cell) = (codec.builder(), plan.engines.clause.layout.cell(index));
            rows().for_each(|(tape, row)| builder.push_cell(tape, Some(row), cell));
            columns.push((name(*column), builder.finish()?));
        }
        let keys = plan
            .spec
            .partition_by
            .iter()
            .map(|&column| name(column))
            .zip(plan.keys.decode(partitions.iter().map(|(key, ..)| *key))?);
        let (keys, rows) = (named(keys.collect(), partitions.len())?, named(columns, count)?);
        let stored = |it: Bookmark| (it.rows, it.untested, it.open, it.next, it.matches, it.floor, it.covered);
        Ok(Piece::Partitions { keys, rows, bookmarks: partitions.into_iter().map(|(.., it)| stored(it)).collect() })
    }

    pub(in crate::operator) fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        loop {
            match next.read()? {
                Piece::Partitions { keys: Batch(keys), bookmarks, rows: Batch(rows) } => {
                    let schema = Arc::new(self.plan.spec.input.project(&self.plan.spec.partition_by)?);
                    self.restore_partitions(&next.keys(keys, &schema)?, bookmarks, &rows, next)?
                }
                Piece::Matcher { rows_in, latest } => {
                    (self.rows_in, self.latest) = (rows_in, latest);
                    // This runs the open attempts again, up to where they were.
                    let decided = self.run_round(&[], Frontier { horizon: MIN_TIME, ended: false }, true)?;
                    // A condition with a corrected meaning can end one in the past, for which results are final.
                    return if decided.is_none() || next.is_upgraded() { Ok(()) } else { Err(misfit()) };
                }
                _ => return Err(misfit()),
            }
        }
    }

    fn restore_partitions(
        &mut self,
        keys: &RecordBatch,
        bookmarks: Vec<StoredBookmark>,
        rows: &RecordBatch,
        source: &Pieces,
    ) -> Result<()> {
        self.split_shards(false);
        let (plan, layout, count) = (&*self.plan, &self.plan.engines.clause.layout, rows.num_rows());
        let [ordinals, times] = [0, 1].map(|column| rows.column(column).as_primitive::<Int64Type>().values());
        let input = |column| {
            let field = plan.spec.input.field(column);
            let values =
                rows.column_by_name(field.name()).cloned().or_else(|| source.frozen_column(rows, field.name()));
            source.column(&values.ok_or_else(misfit)?, field.data_type())
        };
        let tape =
            tape_of(plan, count, input, &Vec::from_iter(0..count as u32), |row| (ordinals[row] as u64, times[row]))?;
        let (keys, mut first) = (plan.keys.encode(keys.columns())?, 0);
        for (index, (rows, untested, open, next, matches, floor, covered)) in bookmarks.into_iter().enumerate() {
            let bookmark = Bookmark { rows, untested, open, next, matches, floor, covered };
            let (end, shard) = (first + bookmark.rows.end - bookmark.rows.start, self.shard_of(keys.get(index)));
            let mut partition = Partition::resume(&plan.engines, bookmark);
            partition.tape.extend(layout, &tape, std::mem::replace(&mut first, end)..end);
            self.shards[shard].adopt(plan, Key::from_slice(keys.get(index)), partition);
        }
        Ok(())
    }
}

fn named(columns: Vec<(&str, ArrayRef)>, rows: usize) -> Result<Batch> {
    let fields: Vec<_> =
        columns.iter().map(|(name, column)| Field::new(*name, column.data_type().clone(), true)).collect();
    batch_of(&Arc::new(Schema::new(fields)), columns.into_iter().map(|(_, column)| column), rows).map(Batch)
}
