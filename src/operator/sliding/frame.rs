//! Which rows of its partition are in each row's frame.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::operator::buffers::Id;
use crate::store::format::snapshot::WindowPartition;
use crate::types::time;

/// One end of a frame. An offset is negative before the current row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Bound {
    Unbounded,
    Rows(i64),
    /// By position: the time or number that rows are ordered by, or else a number that only peers share.
    Range(i64),
}

/// The rows that a window function sees, from `start` through `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub start: Bound,
    pub end: Bound,
}

impl Frame {
    pub fn has_range(self) -> bool {
        matches!(self.start, Bound::Range(_)) || matches!(self.end, Bound::Range(_))
    }
}

/// The rows in a frame, by their number in their partition. In one partition, neither end ever moves back.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub partition: Id,
    pub start: u64,
    pub end: u64,
}

/// How far one partition has come.
#[derive(Default)]
pub(super) struct Cursor {
    /// How many rows it has had, and how many of them have been given their frames.
    pub rows: u64,
    pub done: u64,
    /// Those of its last rows, if a frame has a range.
    pub positions: VecDeque<i64>,
    pub last_position: i64,
    /// By frame: where its ends were last.
    ends: SmallVec<[[u64; 2]; 1]>,
}

impl Cursor {
    pub fn to_record(&self) -> WindowPartition {
        let (&Self { rows, done, last_position, .. }, positions) = (self, self.positions.iter().copied().collect());
        WindowPartition { rows, done, positions, last_position, frame_ends: self.ends.concat() }
    }

    pub fn from_record(WindowPartition { rows, done, positions, last_position, frame_ends }: WindowPartition) -> Self {
        Self { rows, done, positions: positions.into(), last_position, ends: frame_ends.as_chunks().0.into() }
    }

    /// Adds to each list the span of that frame, for the next row.
    #[inline]
    pub fn advance(&mut self, partition: Id, frames: &[Frame], spans: &mut [Vec<Span>]) {
        let (row, first_kept) = (self.done, self.rows - self.positions.len() as u64);
        self.ends.resize(frames.len(), [0; 2]);
        self.done += 1;
        let mut needed = self.done;
        for ((frame, [start, end]), spans) in frames.iter().zip(&mut self.ends).zip(spans) {
            let mut reach = |bound, at: &mut u64, is_end: bool| match bound {
                Bound::Unbounded => *at = if is_end { self.rows } else { 0 },
                Bound::Rows(offset) => *at = (row + u64::from(is_end)).saturating_add_signed(offset).min(self.rows),
                Bound::Range(offset) => {
                    let position = |row: u64| self.positions[(row - first_kept) as usize];
                    let limit = time::shifted(position(row), offset);
                    while *at < self.rows && (position(*at) < limit || is_end && position(*at) == limit) {
                        *at += 1;
                    }
                    needed = needed.min(*at);
                }
            };
            reach(frame.start, start, false);
            reach(frame.end, end, true);
            spans.push(Span { partition, start: *start, end: (*end).max(*start) });
        }
        for _ in first_kept..needed {
            self.positions.pop_front();
        }
    }
}
