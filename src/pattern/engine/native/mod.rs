//! The backtracker as machine code, made by Cranelift for one clause once that has had enough rows.
//!
//! The code takes the common steps, with aggregates and captured rows in registers. It stops at any other step, which
//! the backtracker then takes: the end of the rows, an anchor, a call to a function, a match. Bytecode was tried
//! first, and spent most of its time on mispredicted dispatch.

mod assembler;
mod expression;
mod program;
mod registers;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranelift_codegen::ir::{AbiParam, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use parking_lot::Mutex;

use super::search::Search;
use crate::pattern::clause::Clause;
use crate::pattern::program::Pc;
use crate::pattern::reading::Run;
use crate::pattern::syntax::Variable;
use crate::pattern::tape::{RawTape, Row};
use crate::types::time::Time;
use registers::{MAX_REGISTERS, Registers};

/// In instructions and nodes of expressions. Compiling one takes about as long as interpreting so many rows.
const MAX_SIZE: usize = 20_000;
const ROWS_PER_SIZE: usize = 32;

/// In place of an instruction: the last choice is to be taken.
pub(super) const BACK: Pc = Pc::MAX;
/// The code stops with one of these if it does not stop at an instruction. No choice is left:
pub(super) const EXHAUSTED: Pc = Pc::MAX - 1;
/// An overflow, or something else that only the backtracker gets right. It must make the attempt again.
pub(super) const IN_DOUBT: Pc = Pc::MAX - 2;
/// The attempt must be made again with more room for choices.
pub(super) const FULL: Pc = Pc::MAX - 3;

#[derive(Debug)]
pub(super) struct Native {
    /// The second keeps a tally.
    machines: [OnceLock<Option<Machine>>; 2],
    /// How many rows are to come before it is worth compiling.
    rows_due: AtomicUsize,
}

pub(super) struct Machine {
    entry: unsafe extern "C" fn(&mut Frame, u64) -> u64,
    /// Has the memory of the code.
    module: Mutex<Option<JITModule>>,
}

/// How far an attempt has got. The code goes on from it, and leaves it up to date.
#[repr(C)]
#[derive(Default)]
pub(super) struct State {
    pub row: Row,
    /// The rows before this have been tested.
    pub tested: Row,
    pub credit: i64,
    pub start: Row,
    /// The latest time that a row of the attempt can have.
    pub latest: Time,
    pub match_number: i64,
    /// In bytes.
    choices_used: usize,
    registers: [u64; MAX_REGISTERS],
}

/// All that the code reads and writes, for one call.
#[repr(C)]
struct Frame<'a> {
    state: &'a mut State,
    search: &'a Search<'a>,
    tape: RawTape,
    ready: Row,
    runs: *mut Run,
    run_count: usize,
    choices: *mut u64,
    /// In bytes.
    choices_room: usize,
}

impl Native {
    pub fn new(clause: &Clause, is_eager: bool) -> Self {
        let rows_due = if is_eager { 0 } else { ROWS_PER_SIZE * program::size(clause) };
        Self { machines: Default::default(), rows_due: rows_due.into() }
    }

    #[inline]
    pub fn note_rows(&self, rows: usize) {
        let count_down = |due: usize| (due > 0).then(|| due.saturating_sub(rows));
        _ = self.rows_due.try_update(Ordering::Relaxed, Ordering::Relaxed, count_down);
    }

    /// `None` until it is due, and for good if the clause is too large or the system forbids making code.
    #[inline]
    pub fn machine(&self, search: &Search<'_>) -> Option<&Machine> {
        let (clause, tallies) = (search.clause, search.tally.is_some());
        let compile = || {
            let compiled = (program::size(clause) <= MAX_SIZE).then(|| Machine::compile(clause, tallies))?;
            debug_assert!(compiled.is_ok(), "{compiled:?}");
            compiled.inspect_err(|error| tracing::debug!("a pattern is left uncompiled: {error}")).ok()
        };
        let is_due = self.rows_due.load(Ordering::Relaxed) == 0;
        is_due.then(|| self.machines[usize::from(tallies)].get_or_init(compile))?.as_ref()
    }
}

impl State {
    #[inline]
    pub fn new(start: Row, latest: Time, match_number: i64, credit: i64) -> Self {
        Self { row: start, tested: start, credit, start, latest, match_number, ..Self::default() }
    }
}

impl Machine {
    fn compile(clause: &Clause, tallies: bool) -> Result<Self, Box<dyn std::error::Error>> {
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        let flags = [("opt_level", "speed"), ("enable_nan_canonicalization", "true"), ("enable_verifier", verifies)];
        let mut module = JITModule::new(JITBuilder::with_flags(&flags, default_libcall_names())?);
        let (mut context, mut buffers) = (module.make_context(), FunctionBuilderContext::new());
        context.func.signature.params = vec![AbiParam::new(types::I64); 2];
        context.func.signature.returns = vec![AbiParam::new(types::I64)];
        let id = module.declare_anonymous_function(&context.func.signature)?;
        let builder = FunctionBuilder::new(&mut context.func, &mut buffers);
        program::emit(builder, clause, &Registers::plan(clause), tallies).finalize(module.target_config());
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        // SAFETY: that is the signature given above, in the host's calling convention.
        let entry = unsafe {
            std::mem::transmute::<*const u8, unsafe extern "C" fn(&mut Frame, u64) -> u64>(
                module.get_finalized_function(id),
            )
        };
        Ok(Self { entry, module: Mutex::new(Some(module)) })
    }

    /// Goes on from `pc`, and returns where it stopped.
    ///
    /// # Safety
    /// `search` is the one that gave the machine. At first `pc` is 0, `state` is new and `runs` is empty. After that
    /// `pc` is [`BACK`], or the instruction after the one that the code stopped at, and only that instruction has
    /// changed `state` and `runs`. `choices` is as the code left it.
    #[inline]
    pub unsafe fn run(
        &self,
        search: &Search<'_>,
        pc: Pc,
        state: &mut State,
        runs: &mut Vec<Run>,
        choices: &mut [u64],
    ) -> Pc {
        let (tape, ready) = (search.tape, search.ready);
        assert!(tape.first() <= state.start && ready <= tape.end());
        runs.reserve(ready.saturating_sub(state.row) as usize + 1);
        let mut frame = Frame {
            state,
            search,
            tape: tape.raw(),
            ready,
            runs: runs.as_mut_ptr(),
            run_count: runs.len(),
            choices: choices.as_mut_ptr(),
            choices_room: size_of_val(choices),
        };
        // SAFETY: the code was made for this clause, and so for the layout of its tapes. It reads the rows from
        // `start` to `ready`, and checks any other against the tape's bounds. It checks the room for each choice.
        // Each run has a row of its own, so all fit in what was reserved at the start, and it writes those it counts.
        // The gain is in docs/architecture.md.
        unsafe {
            let stop = (self.entry)(&mut frame, pc.into());
            runs.set_len(frame.run_count);
            stop as Pc
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().take() {
            // SAFETY: the code runs only while the machine is borrowed.
            unsafe { module.free_memory() }
        }
    }
}

impl std::fmt::Debug for Machine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Machine")
    }
}

/// For the code to call.
extern "C" fn count(search: &Search<'_>, variable: u64, row: Row) {
    search.count(variable as Variable, row);
}

/// Likewise. It gives -1, 0 or 1.
///
/// # Safety
/// A text that is not empty lies in a tape, or in a constant of the clause.
unsafe extern "C" fn compare_texts(a: *const u8, a_length: usize, b: *const u8, b_length: usize) -> i64 {
    // SAFETY: as above.
    let text = |start, length| if length == 0 { &[][..] } else { unsafe { std::slice::from_raw_parts(start, length) } };
    text(a, a_length).cmp(text(b, b_length)) as i64
}
