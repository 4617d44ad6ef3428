//! The join of a stream with a table.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{take, take_arrays, take_record_batch};
use arrow::datatypes::{Schema, SchemaRef};

use super::condition::{JoinKey, JoinSpec, Residual};
use crate::error::{Error, Result};
use crate::kernels::keys::KeyIndex;
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    BLOCK_ROWS, Handoff, Inbox, Operator, Output, Resources, RowErrors, Streaming, Transform, known, known_at,
    own_columns, row_bytes, with_known,
};
use crate::store::bytes_of;
use crate::types::time::{END, Time};

/// A row of the stream, and its partner in the table if it has one.
type Pair = (u32, Option<u32>);

/// Looks each row of a stream up in a table, and emits the pairs in the order of the stream and then of the table.
pub(crate) struct Lookup {
    /// Which side the stream is.
    side: usize,
    /// The stream's, then the table's.
    keys: [JoinKey; 2],
    residual: Option<Residual>,
    errors: RowErrors,
    keeps_unpaired: bool,
    /// The driver leaves the table here before the first push, and again whenever it has changed.
    next_table: Handoff<RecordBatch>,
    table: Option<Table>,
    /// The rows that have been looked up, with the pairs of theirs that are still to be emitted.
    found: Option<(RecordBatch, VecDeque<Pair>)>,
    /// How many rows to evaluate the key of at once. More would be wasted where a few fill a block of pairs.
    probe_rows: usize,
    schema: SchemaRef,
}

struct Table {
    rows: RecordBatch,
    index: KeyIndex,
    bytes: usize,
}

impl Lookup {
    pub fn boxed(
        spec: &JoinSpec,
        (side, next_table): (usize, Handoff<RecordBatch>),
        inputs: &[Compiler<'_>],
        output: &Schema,
        resources: &Resources,
    ) -> Result<Box<dyn Operator>> {
        Ok(Streaming::boxed(Self {
            side,
            keys: [spec.key(side, &inputs[side])?, spec.key(1 - side, &inputs[1 - side])?],
            // A row of the stream is left out as a whole.
            residual: Residual::new(spec, inputs, RowErrors::default())?,
            errors: resources.errors.clone(),
            keeps_unpaired: spec.keeps_unpaired[side],
            next_table,
            table: None,
            found: None,
            probe_rows: BLOCK_ROWS,
            schema: with_known(output.fields()),
        }))
    }

    /// The pairs of the first rows of `batch`, and how many rows those are. It takes rows for as long as they have
    /// fewer than `most` candidates.
    fn pairs(&self, batch: &RecordBatch, table: &Table, most: usize) -> Result<(VecDeque<Pair>, usize)> {
        let (keys, mut candidates, mut rows) = (self.keys[0].of(batch)?, Vec::new(), 0);
        while rows < batch.num_rows() as u32 && candidates.len() < most {
            let partners = keys.get(rows as usize).map_or(&[][..], |key| table.index.rows_of(key));
            candidates.extend(partners.iter().map(|&partner| (rows, partner)));
            rows += 1;
        }
        let mut kept = Vec::new();
        for block in candidates.chunks(most) {
            kept.extend(self.tested([batch, &table.rows], block)?);
        }
        let (mut kept, mut pairs) = (kept.into_iter().peekable(), VecDeque::new());
        for row in 0..rows {
            let before = pairs.len();
            pairs.extend(std::iter::from_fn(|| kept.next_if(|pair| pair.0 == row)).map(|pair| (row, Some(pair.1))));
            pairs.extend((self.keeps_unpaired && pairs.len() == before).then_some((row, None)));
        }
        Ok((pairs, rows as usize))
    }

    fn tested(&self, sources: [&RecordBatch; 2], pairs: &[(u32, u32)]) -> Result<Vec<(u32, u32)>> {
        let Some(residual) = &self.residual else { return Ok(pairs.into()) };
        let holds = residual.test(pairs.len(), |side, columns| {
            let is_table = side != self.side;
            let rows = UInt32Array::from_iter_values(pairs.iter().map(|pair| if is_table { pair.1 } else { pair.0 }));
            columns.iter().map(|&it| Ok(take(sources[usize::from(is_table)].column(it), &rows, None)?)).collect()
        })?;
        Ok(holds.values().set_indices().map(|pair| pairs[pair]).collect())
    }

    fn rows(&self, [batch, table]: [&RecordBatch; 2], pairs: &[Pair]) -> Result<RecordBatch> {
        let own = take_record_batch(batch, &UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0)))?;
        let partners = take_arrays(table.columns(), &UInt32Array::from_iter(pairs.iter().map(|pair| pair.1)), None)?;
        let mut sides: [Vec<ArrayRef>; 2] = [own_columns(&own).collect(), partners];
        sides.rotate_left(self.side);
        known_at(&self.schema, sides.concat(), known(&own).to_vec())
    }
}

impl Transform for Lookup {
    const PURPOSE: (&str, &str) = ("a join with a table", "Make the table smaller");

    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()> {
        if let Some(rows) = self.next_table.lock().take() {
            let index = KeyIndex::new(&self.keys[1].of(&rows)?.with_nulls, rows.num_rows());
            self.table = Some(Table { bytes: bytes_of(&rows), rows, index });
        }
        let table = self.table.as_ref().ok_or_else(|| Error::internal("a join was given no table"))?;
        let fitting = |batch: &RecordBatch| {
            output.rows_that_fit(row_bytes(batch) + table.bytes / table.rows.num_rows().max(1), BLOCK_ROWS)
        };
        if let Some((batch, mut pairs)) = self.found.take() {
            let block = Vec::from_iter(pairs.drain(..pairs.len().min(fitting(&batch))));
            output.push(self.rows([&batch, &table.rows], &block)?);
            self.found = (!pairs.is_empty()).then_some((batch, pairs));
        } else if let Some(batch) = inbox.peek() {
            let (batch, most) = (batch.slice(0, self.probe_rows.min(batch.num_rows())), fitting(batch));
            let (pairs, count) = self.errors.on_first_rows(batch, |rows| self.pairs(rows, table, most))?;
            self.found = inbox.take(count).zip(pairs.filter(|pairs| !pairs.is_empty()));
            self.probe_rows = if inbox.is_empty() { BLOCK_ROWS } else { (4 * count).min(BLOCK_ROWS) };
        }
        Ok(())
    }

    fn pending(&self) -> Option<Time> {
        let (batch, pairs) = self.found.as_ref()?;
        Some(known(batch)[pairs.front()?.0 as usize..].iter().copied().fold(END, Time::min))
    }

    fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.bytes)
    }
}
