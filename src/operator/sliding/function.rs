//! What the operator asks of each window function.

use arrow::array::{ArrayRef, RecordBatch};

use super::frame::Span;
use crate::error::Result;
use crate::operator::aggregate::Arguments;
use crate::operator::buffers::{Id, Keyed};
use crate::operator::runtime::{Save, Section};

/// The state of one call, for all partitions. A partition is named by its id.
pub(super) trait WindowFunction: Send {
    /// Makes room for the ids below `capacity`.
    fn grow(&mut self, capacity: usize);
    /// `places` has the partition of each row, and its number there.
    fn append(&mut self, rows: &Arguments, places: &[(Id, u64)]) -> Result<()>;
    /// The results for `rows`, whose frames are `spans`. One that `is_anchored` starts at its partition's first row.
    fn evaluate(&mut self, spans: &[Span], is_anchored: bool, rows: &RecordBatch) -> Result<ArrayRef>;
    /// Forgets a partition, so that its id can be used again.
    fn clear(&mut self, partition: Id);
    fn bytes(&self) -> usize;
    /// Saves the state of `partitions`. `keyed` starts a section whose entries are of the given partitions.
    fn save(&self, partitions: &[Id], keyed: Keyed<'_, Id>, save: Save<'_>) -> Result<()>;
    /// `partitions` has that of each entry.
    fn restore(&mut self, section: &Section, partitions: &[Id]) -> Result<()>;
}
