//! The interface between the generated code and Rust: what the code is passed, what it returns, and what it calls.

use super::registers::MAX_REGISTERS;
use crate::pattern::engine::search::Search;
use crate::pattern::mapping::Run;
use crate::pattern::program::Pc;
use crate::pattern::syntax::Variable;
use crate::pattern::tape::{RawTape, Row};
use crate::types::time::Time;

// The code is passed and returns the place of an instruction, or one of these.

/// The last choice is to be taken next.
pub(in crate::pattern::engine) const BACKTRACK: Pc = Pc::MAX;
/// No choice is left, so the attempt has failed.
pub(in crate::pattern::engine) const EXHAUSTED: Pc = Pc::MAX - 1;
/// The code met an overflow, or something else that only the interpreter gets right. That must make the attempt again.
pub(in crate::pattern::engine) const BAIL_OUT: Pc = Pc::MAX - 2;
/// The attempt must be made again with a larger stack of choices.
pub(in crate::pattern::engine) const STACK_FULL: Pc = Pc::MAX - 3;

/// How far an attempt has got. The code goes on from it, and leaves it up to date.
#[repr(C)]
#[derive(Default)]
pub(in crate::pattern::engine) struct State {
    pub row: Row,
    /// The rows before this have been tested.
    pub tested: Row,
    pub fuel: i64,
    pub start: Row,
    /// The latest time that a row of the attempt can have.
    pub latest: Time,
    pub match_number: i64,
    /// How much of the stack of choices is in use, in bytes.
    pub choices_used: usize,
    pub registers: [u64; MAX_REGISTERS],
}

/// All that the code reads and writes, for one call.
#[repr(C)]
pub(super) struct Frame<'a> {
    pub state: &'a mut State,
    pub search: &'a Search<'a>,
    pub tape: RawTape,
    pub ready: Row,
    pub runs: *mut Run,
    pub run_count: usize,
    pub choices: *mut u64,
    /// The size of the stack of choices, in bytes.
    pub choices_room: usize,
}

/// Called by the code to count an accepted row.
pub(super) extern "C" fn count_accepted(search: &Search<'_>, variable: u64, row: Row) {
    search.count_accepted(variable as Variable, row);
}

/// Called by the code to compare two texts. It returns -1, 0 or 1.
///
/// # Safety
/// A text that is not empty lies in a tape, or in a constant of the clause.
pub(super) unsafe extern "C" fn compare_texts(a: *const u8, a_length: usize, b: *const u8, b_length: usize) -> i64 {
    // SAFETY: as above.
    let text = |start, length| if length == 0 { &[][..] } else { unsafe { std::slice::from_raw_parts(start, length) } };
    text(a, a_length).cmp(text(b, b_length)) as i64
}
