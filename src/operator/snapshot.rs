//! The state of the operators, as it is stored.
//!
//! It has rows and counters, and nothing of how they are searched or sharded. So it can be read by another
//! version, engine or number of threads. It comes in pieces, so that there is never a second copy of it in memory.

use arrow::array::RecordBatch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::error::Result;
use crate::pattern::Bookmark;
use crate::store::Batch;
use crate::strategy::Strategy;
use crate::time::Time;

/// About how many rows a piece has.
pub(super) const PIECE_ROWS: usize = 65_536;

/// Each operator gives its pieces after those of its inputs. Its last one has its counters.
#[derive(Serialize, Deserialize)]
pub(crate) enum Piece {
    /// `keys` has a row for each bookmark. `rows` has the rows of each in turn: ordinal, time and input columns.
    Partitions {
        keys: Batch,
        bookmarks: Vec<Bookmark>,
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
pub(crate) type Restore<'a> = &'a mut dyn FnMut() -> Result<Piece>;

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
    let Piece::Part { counters, rows } = next()? else { return Err(misfit()) };
    let rows: [Batch; N] = rows.try_into().map_err(|_| misfit())?;
    Ok((postcard::from_bytes(&counters).map_err(|_| misfit())?, rows.map(|Batch(rows)| rows)))
}
