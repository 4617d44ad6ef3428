//! The limits on the rows of a file.

use crate::error::{Code, Error, Result};

pub(super) const MAX_ROW_BYTES: usize = 64 << 20;
pub(super) const MAX_COLUMNS: usize = 10_000;
/// A longer cell is not examined for being an amount, a time or a label.
pub(super) const MAX_VALUE_BYTES: usize = 200;

pub(super) fn too_long() -> Error {
    Code::LimitExceeded.error(format!("a row of a file can have at most {} MB", MAX_ROW_BYTES >> 20))
}

pub(super) fn check_width(columns: usize) -> Result<()> {
    match columns > MAX_COLUMNS {
        true => Err(Code::LimitExceeded.error(format!("a file can have at most {MAX_COLUMNS} columns"))),
        false => Ok(()),
    }
}
