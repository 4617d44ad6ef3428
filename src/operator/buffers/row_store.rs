//! Rows that an operator holds, and lets go of in any order.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;

use crate::error::Result;
use crate::operator::expression::batch_of;
use crate::operator::runtime::{SECTION_ROWS, Save, Section};
use crate::store::bytes_of;

/// Names a row for as long as it is held.
pub(in crate::operator) type Slot = u32;

/// Stands for a row of NULLs.
pub(in crate::operator) const NO_SLOT: Slot = Slot::MAX;

/// Starts a section that has an entry for each of some owners, such as the ids of keys.
pub(in crate::operator) type Keyed<'a, T> = &'a dyn Fn(&[T]) -> Result<Section>;

/// A batch and a row in it.
type Place = (u32, u32);
const NULL_ROW: Place = (0, 0);

/// Keeps rows in the batches that they came in, and gives each a [`Slot`] by which it can be read or released.
///
/// Released rows stay in memory until [`Self::compact`] finds that they outnumber the others.
pub(in crate::operator) struct RowStore {
    pub schema: SchemaRef,
    /// Each with the slots that its rows were given. The first is one row of NULLs.
    batches: Vec<(RecordBatch, Vec<Slot>)>,
    /// By slot.
    places: Vec<Place>,
    free: Vec<Slot>,
    /// Of the batches, with the rows that have been released.
    stored_rows: usize,
    stored_bytes: usize,
}

impl RowStore {
    pub fn new(schema: &Schema) -> Result<Self> {
        let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let nulls = batch_of(&schema, schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)), 1)?;
        let batches = vec![(nulls, Vec::new())];
        Ok(Self { schema, batches, places: Vec::new(), free: Vec::new(), stored_rows: 0, stored_bytes: 0 })
    }

    pub fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// More than any slot.
    pub fn capacity(&self) -> usize {
        self.places.len()
    }

    pub fn bytes(&self) -> usize {
        self.stored_bytes + self.places.len() * size_of::<Place>() + self.stored_rows * size_of::<Slot>()
    }

    /// The mean size of a row.
    pub fn row_bytes(&self) -> usize {
        self.stored_bytes / self.stored_rows.max(1)
    }

    /// Returns the slot of each row.
    pub fn add(&mut self, rows: &RecordBatch) -> Result<Vec<Slot>> {
        let mut slots = self.free.split_off(self.free.len().saturating_sub(rows.num_rows()));
        slots.extend((self.places.len() as Slot..).take(rows.num_rows() - slots.len()));
        self.put(rows, slots.clone())?;
        Ok(slots)
    }

    fn put(&mut self, rows: &RecordBatch, slots: Vec<Slot>) -> Result<()> {
        let Some(&highest) = slots.iter().max() else { return Ok(()) };
        self.places.resize(self.places.len().max(highest as usize + 1), NULL_ROW);
        for (row, &slot) in (0..).zip(&slots) {
            self.places[slot as usize] = (self.batches.len() as u32, row);
        }
        self.stored_rows += slots.len();
        self.stored_bytes += bytes_of(rows);
        self.batches.push((batch_of(&self.schema, rows.columns().iter().cloned(), slots.len())?, slots));
        Ok(())
    }

    pub fn release(&mut self, slot: Slot) {
        if slot != NO_SLOT {
            self.places[slot as usize] = NULL_ROW;
            self.free.push(slot);
        }
    }

    pub fn rows(&self, slots: &[Slot]) -> Result<RecordBatch> {
        batch_of(&self.schema, self.columns(slots, 0..self.schema.fields().len())?, slots.len())
    }

    pub fn columns(&self, slots: &[Slot], columns: impl IntoIterator<Item = usize>) -> Result<Vec<ArrayRef>> {
        let places = slots.iter().map(|&slot| self.places.get(slot as usize).unwrap_or(&NULL_ROW));
        let places = Vec::from_iter(places.map(|&(batch, row)| (batch as usize, row as usize)));
        let column = |column| {
            let parts = Vec::from_iter(self.batches.iter().map(|(batch, _)| batch.column(column).as_ref()));
            Ok(interleave(&parts, &places)?)
        };
        columns.into_iter().map(column).collect()
    }

    /// Returns the rows, and releases them.
    pub fn take(&mut self, slots: &[Slot]) -> Result<RecordBatch> {
        let rows = self.rows(slots)?;
        slots.iter().for_each(|&slot| self.release(slot));
        Ok(rows)
    }

    fn held_slots(&self) -> Vec<Slot> {
        let slots = (0..).zip(&self.batches).flat_map(|(batch, (_, slots))| {
            (0..).zip(slots).filter(move |&(row, &slot)| self.places[slot as usize] == (batch, row))
        });
        slots.map(|(_, &slot)| slot).collect()
    }

    /// Copies the rows together, if released ones or small batches have piled up.
    pub fn compact(&mut self) -> Result<()> {
        let held = self.len();
        if held == 0 && self.stored_rows > 0 {
            *self = Self::new(&self.schema)?;
        }
        if self.stored_rows <= 2 * held + 1_024 && self.batches.len() <= 32 + held / 2_048 {
            return Ok(());
        }
        let slots = self.held_slots();
        let parts = slots.chunks(SECTION_ROWS).map(|slots| Ok((self.copy(slots)?, slots.to_vec())));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.batches.truncate(1);
        (self.stored_rows, self.stored_bytes) = (0, 0);
        parts.into_iter().try_for_each(|(rows, slots)| self.put(&rows, slots))
    }

    /// Saves some rows in order, each with what it belongs to. `keyed` makes the rest of a section from those.
    pub fn save<T>(&self, rows: impl Iterator<Item = (T, Slot)>, keyed: Keyed<'_, T>, save: Save<'_>) -> Result<()> {
        rows.chunks(SECTION_ROWS).into_iter().try_for_each(|rows| {
            let (owners, slots): (Vec<_>, Vec<_>) = rows.unzip();
            save(keyed(&owners)?.with_rows(self.copy(&slots)?))
        })
    }

    /// Like [`Self::rows`], but it shares no memory. A view would keep alive the whole buffer that it points into.
    pub fn copy(&self, slots: &[Slot]) -> Result<RecordBatch> {
        let own = |column: ArrayRef| match column.data_type() {
            DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => column,
        };
        batch_of(&self.schema, self.columns(slots, 0..self.schema.fields().len())?.into_iter().map(own), slots.len())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn a_slot_names_its_row_across_a_compaction() {
        let rows =
            RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..5_000)) as ArrayRef)]).unwrap();
        let mut store = RowStore::new(rows.schema_ref()).unwrap();
        let (slots, full) = (store.add(&rows).unwrap(), store.bytes());
        store.take(&slots[2..4_999]).unwrap();
        store.compact().unwrap();
        assert!(store.len() == 3 && store.bytes() < full / 2);
        let left = store.rows(&[slots[4_999], NO_SLOT, slots[1]]).unwrap();
        assert_eq!(left.column(0).as_primitive::<Int64Type>(), &Int64Array::from(vec![Some(4_999), None, Some(1)]));
    }
}
