//! The join of a stream with a table.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{take, take_arrays, take_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use parking_lot::Mutex;

use super::{BLOCK_PAIRS, FIRST_APPETITE, JoinKey, JoinSpec, Residual, appetite_after};
use crate::error::{Error, Result};
use crate::kernels::keys::KeyIndex;
use crate::operator::row_errors::RowErrors;
use crate::operator::stage::{Operator, Purpose, exactly, known, known_at, own_columns, with_known};
use crate::operator::{Compiler, Delta, Load, Resources, Stage};
use crate::store::bytes_of;

/// Where a join is handed its table: before its first step, and whenever the table has changed.
pub(crate) type TableCell = Arc<Mutex<Option<RecordBatch>>>;

/// Gives pairs in the order of the stream, and then of the table.
pub(crate) struct Lookup {
    /// Which side the stream is.
    side: usize,
    /// The stream's, then the table's.
    keys: [JoinKey; 2],
    residual: Option<Residual>,
    errors: RowErrors,
    keeps_unpaired: bool,
    cell: TableCell,
    table: Option<(RecordBatch, KeyIndex)>,
    table_bytes: usize,
    appetite: usize,
    schema: SchemaRef,
}

impl Lookup {
    pub fn stage(
        spec: &JoinSpec,
        (side, cell): (usize, TableCell),
        inputs: &[Compiler<'_>; 2],
        output: &Schema,
        resources: &Resources,
    ) -> Result<Stage> {
        let lookup = Self {
            side,
            keys: [spec.key(side, &inputs[side])?, spec.key(1 - side, &inputs[1 - side])?],
            // A row of the stream is left out as a whole.
            residual: Residual::new(spec, inputs, RowErrors::default())?,
            errors: resources.errors.clone(),
            keeps_unpaired: spec.keeps_unpaired[side],
            cell,
            table: None,
            table_bytes: 0,
            appetite: FIRST_APPETITE,
            schema: with_known(output.fields()),
        };
        Ok(Stage::new(lookup, Purpose("a join with a table", "Make the table smaller"), resources))
    }

    fn join(&self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let (table, index) = self.table.as_ref().ok_or_else(|| Error::internal("a join was given no table"))?;
        let (keys, mut pairs, mut first, mut output) = (self.keys[0].of(batch)?, Vec::new(), 0, Vec::new());
        for row in 0..batch.num_rows() as u32 {
            let partners = keys.get(row as usize).map_or(&[][..], |key| index.rows_of(key));
            pairs.extend(partners.iter().map(|&partner| (row, partner)));
            if pairs.len() >= BLOCK_PAIRS || row as usize + 1 == batch.num_rows() {
                let mut kept = self.tested([batch, table], std::mem::take(&mut pairs))?.into_iter().peekable();
                let mut all = Vec::new();
                for row in first..=row {
                    let before = all.len();
                    all.extend(
                        std::iter::from_fn(|| kept.next_if(|pair| pair.0 == row)).map(|pair| (row, Some(pair.1))),
                    );
                    all.extend((self.keeps_unpaired && all.len() == before).then_some((row, None)));
                }
                output.push(self.rows([batch, table], &all)?);
                first = row + 1;
            }
        }
        Ok(output)
    }

    fn tested(&self, sources: [&RecordBatch; 2], pairs: Vec<(u32, u32)>) -> Result<Vec<(u32, u32)>> {
        let Some(residual) = self.residual.as_ref().filter(|_| !pairs.is_empty()) else { return Ok(pairs) };
        let holds = residual.test(pairs.len(), |side, columns| {
            let is_table = side != self.side;
            let rows = UInt32Array::from_iter_values(pairs.iter().map(|pair| if is_table { pair.1 } else { pair.0 }));
            columns
                .iter()
                .map(|&column| Ok(take(sources[usize::from(is_table)].column(column), &rows, None)?))
                .collect()
        })?;
        Ok(holds.values().set_indices().map(|pair| pairs[pair]).collect())
    }

    fn rows(&self, [batch, table]: [&RecordBatch; 2], pairs: &[(u32, Option<u32>)]) -> Result<RecordBatch> {
        let own = take_record_batch(batch, &UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0)))?;
        let partners = take_arrays(table.columns(), &UInt32Array::from_iter(pairs.iter().map(|pair| pair.1)), None)?;
        let mut sides: [Vec<ArrayRef>; 2] = [own_columns(&own).collect(), partners];
        sides.rotate_left(self.side);
        known_at(&self.schema, sides.concat(), known(&own).to_vec())
    }
}

impl Operator for Lookup {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        if let Some(table) = self.cell.lock().take() {
            let index = KeyIndex::new(self.keys[1].of(&table)?.with_nulls(), table.num_rows());
            (self.table_bytes, self.table) = (bytes_of(&table), Some((table, index)));
        }
        let ([input], mut rows) = (exactly(inputs)?, Vec::new());
        for batch in &input.rows {
            rows.extend(self.errors.sift(batch, |batch| self.join(batch))?.concat());
        }
        let (count, output) = (input.row_count(), Delta { rows, ..input });
        self.appetite = appetite_after(self.appetite, count, output.row_count());
        Ok(output)
    }

    fn add_to(&self, load: &mut Load) {
        load.bytes += self.table_bytes;
    }

    fn appetite(&self) -> usize {
        self.appetite
    }
}
