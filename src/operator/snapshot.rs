//! The state of the operators, as it is stored.
//!
//! It has rows and counters, and nothing of how they are searched or sharded. So it can be read by another
//! version, engine or number of threads. It comes in pieces, so that there is never a second copy of it in memory.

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
}

pub(crate) type Save<'a> = &'a mut dyn FnMut(Piece) -> Result<()>;
pub(crate) type Restore<'a> = &'a mut dyn FnMut() -> Result<Piece>;

pub(super) fn misfit() -> Error {
    Error::internal("a snapshot does not fit its query")
}
