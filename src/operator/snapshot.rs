//! The state of the operators, as it is stored.
//!
//! It has rows and counters, and nothing of how they are searched or sharded. So it can be read by another
//! version, engine or number of threads. It comes in pieces, so that there is never a second copy of it in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::batch_of;
use super::upgrade::{self, Layout, Upgrade};
use crate::error::{Error, Result};
use crate::expr::summary::Wanted;
use crate::pattern::strategy::Strategy;
use crate::store::{Batch, State};
use crate::types::time::Time;

/// About how many rows a piece has.
pub(super) const PIECE_ROWS: usize = 65_536;

/// The fields of a [`Bookmark`](crate::pattern::Bookmark), in order.
pub(super) type StoredBookmark = (std::ops::Range<u64>, u64, Vec<(u64, u64)>, u64, i64, Time, u64);

/// Each operator gives its pieces after those of its inputs. Its last one has its counters.
#[derive(Serialize, Deserialize)]
pub(crate) enum Piece {
    /// `keys` has a row for each bookmark. `rows` has the rows of each in turn: ordinal, time and input columns.
    Partitions {
        keys: Batch,
        bookmarks: Vec<StoredBookmark>,
        rows: Batch,
    },
    Matcher {
        rows_in: u64,
        latest: Time,
    },
    Reorder {
        held: Vec<Batch>,
    },
    /// Stamped matches of the right side.
    Precedents(Batch),
    Correlator {
        waiting: Vec<Batch>,
        paired: i64,
    },
    /// It follows the `Correlator` of a query whose strategy is not fixed as eager.
    Laziness {
        strategy: Strategy,
        reason: String,
        floor: Time,
    },
    /// Of a window, a join or a union. `counters` is the postcard of whatever that part keeps beside its rows.
    Part {
        counters: Vec<u8>,
        rows: Vec<Batch>,
    },
}

pub(crate) type Save<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;
pub(crate) type Restore<'a> = &'a mut Pieces;

/// A snapshot that is being read. Operators pass what they take from it through its methods, which convert the state
/// of an earlier format and leave any other as it is.
pub(crate) struct Pieces {
    state: State,
    offset: u64,
    upgrade: Option<Upgrade>,
}

impl Pieces {
    pub fn new(state: State, upgrade: Option<Upgrade>) -> Self {
        Self { state, offset: 0, upgrade }
    }

    /// Fails if the operators have not taken all pieces.
    pub fn finish(self) -> Result<()> {
        if self.offset == self.state.size() { Ok(()) } else { Err(misfit()) }
    }

    pub(super) fn read(&mut self) -> Result<Piece> {
        if self.offset < self.state.size() { decode(&self.state.read_frame(&mut self.offset)?) } else { Err(misfit()) }
    }

    pub(super) fn is_upgraded(&self) -> bool {
        self.upgrade.is_some()
    }

    pub(super) fn column(&self, values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
        match self.is_upgraded() {
            true => upgrade::column(values, data_type).ok_or_else(misfit),
            false => Ok(arrow::compute::cast(values, data_type)?),
        }
    }

    pub(super) fn rows(&self, rows: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        if !self.is_upgraded() {
            return Ok(rows);
        }
        let mut columns = rows.columns().to_vec();
        for (index, field) in schema.fields().iter().enumerate() {
            if let Some(values) = self.frozen_column(&rows, field.name()) {
                columns.insert(index.min(columns.len()), values);
            }
        }
        let fields = Vec::from_iter(columns.iter().map(|values| Field::new("", values.data_type().clone(), true)));
        upgrade::rows(&batch_of(&Arc::new(Schema::new(fields)), columns, rows.num_rows())?, schema).ok_or_else(misfit)
    }

    pub(super) fn frozen_column(&self, rows: &RecordBatch, name: &str) -> Option<ArrayRef> {
        self.upgrade.as_ref()?.frozen_columns.iter().find(|column| column.name == name)?.of(rows)
    }

    pub(super) fn keys(&self, keys: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        if self.is_upgraded() { upgrade::keys(&keys, schema).ok_or_else(misfit) } else { Ok(keys) }
    }

    /// Reads a part that has the summaries of one aggregate.
    pub(super) fn summaries<T: DeserializeOwned>(&mut self, layout: Layout, wanted: &Wanted) -> Result<T> {
        let Piece::Part { counters, .. } = self.read()? else { return Err(misfit()) };
        match &self.upgrade {
            Some(upgrade) => decode(&upgrade.summaries(&counters, layout, wanted).ok_or_else(misfit)?),
            None => decode(&counters),
        }
    }
}

fn decode<T: DeserializeOwned>(counters: &[u8]) -> Result<T> {
    match postcard::take_from_bytes(counters) {
        Ok((value, [])) => Ok(value),
        _ => Err(misfit()),
    }
}

pub(super) fn misfit() -> Error {
    Error::internal("a snapshot does not fit its query")
}

pub(super) fn save_part<const N: usize>(
    save: Save<'_>,
    counters: &impl Serialize,
    rows: [RecordBatch; N],
) -> Result<()> {
    save(Piece::Part {
        counters: postcard::to_stdvec(counters).map_err(Error::internal)?,
        rows: rows.map(Batch).into(),
    })
}

pub(super) fn restore_part<T: DeserializeOwned, const N: usize>(next: Restore<'_>) -> Result<(T, [RecordBatch; N])> {
    let Piece::Part { counters, rows } = next.read()? else { return Err(misfit()) };
    let rows: [Batch; N] = rows.try_into().map_err(|_| misfit())?;
    Ok((decode(&counters)?, rows.map(|Batch(rows)| rows)))
}
