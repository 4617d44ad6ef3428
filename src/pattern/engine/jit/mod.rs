//! The just-in-time compiler: it turns the backtracker for one clause into machine code, with Cranelift.
//!
//! It is used once a clause has had enough rows to repay the compilation. The code takes the common steps, with
//! aggregates and captured rows in registers. It stops at any other step, which the interpreter then takes: the end of
//! the rows, an anchor, a call to a function, a match. Machine code is worth its `unsafe` because a bytecode
//! interpreter spends most of its time on mispredicted dispatch.

mod abi;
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
use crate::pattern::mapping::Run;
use crate::pattern::program::Pc;
use crate::pattern::tape::Row;
use abi::Frame;
pub(super) use abi::{BACKTRACK, BAIL_OUT, EXHAUSTED, STACK_FULL, State};

/// The largest clause that is compiled, in instructions and nodes of expressions.
const MAX_SIZE: usize = 20_000;
/// Compiling one of those takes about as long as interpreting so many rows.
const ROWS_PER_SIZE: usize = 32;

/// Compiles a clause when it is due, and keeps the code.
#[derive(Debug)]
pub(in crate::pattern) struct Jit {
    /// The second also counts accepted rows, for `EXPLAIN ANALYZE`.
    variants: [OnceLock<Option<Code>>; 2],
    /// How many rows are to come before it is worth compiling.
    rows_due: AtomicUsize,
}

/// The function that the code is. It is passed the frame and where to go on, and returns where it stopped.
type Entry = unsafe extern "C" fn(&mut Frame, u64) -> u64;

/// The compiled backtracker of one clause.
pub(super) struct Code {
    entry: Entry,
    /// It owns the executable memory.
    module: Mutex<Option<JITModule>>,
    bytes: usize,
}

impl Jit {
    pub fn new(clause: &Clause, is_eager: bool) -> Self {
        let rows_due = if is_eager { 0 } else { ROWS_PER_SIZE * program::size(clause) };
        Self { variants: Default::default(), rows_due: rows_due.into() }
    }

    #[inline]
    pub fn note_rows(&self, rows: usize) {
        let count_down = |due: usize| (due > 0).then(|| due.saturating_sub(rows));
        _ = self.rows_due.try_update(Ordering::Relaxed, Ordering::Relaxed, count_down);
    }

    /// Whether the clause has had enough rows to be worth compiling.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.rows_due.load(Ordering::Relaxed) == 0
    }

    pub fn bytes(&self) -> usize {
        self.variants.iter().filter_map(|variant| variant.get()?.as_ref()).map(|code| code.bytes).sum()
    }

    /// Compiles the clause on first use. `None` if the clause is too large, or if the system forbids making code.
    #[inline]
    pub(super) fn code(&self, search: &Search<'_>) -> Option<&Code> {
        let (clause, counts_accepted) = (search.clause, search.accepted.is_some());
        let compile = || {
            let compiled = (program::size(clause) <= MAX_SIZE).then(|| Code::compile(clause, counts_accepted))?;
            debug_assert!(compiled.is_ok(), "{compiled:?}");
            compiled.inspect_err(|error| tracing::debug!("a pattern is left uncompiled: {error}")).ok()
        };
        self.variants[usize::from(counts_accepted)].get_or_init(compile).as_ref()
    }
}

impl Code {
    fn compile(clause: &Clause, counts_accepted: bool) -> Result<Self, Box<dyn std::error::Error>> {
        let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
        let flags = [("opt_level", "speed"), ("enable_nan_canonicalization", "true"), ("enable_verifier", verifies)];
        let mut module = JITModule::new(JITBuilder::with_flags(&flags, default_libcall_names())?);
        let (mut context, mut buffers) = (module.make_context(), FunctionBuilderContext::new());
        context.func.signature.params = vec![AbiParam::new(types::I64); 2];
        context.func.signature.returns = vec![AbiParam::new(types::I64)];
        let id = module.declare_anonymous_function(&context.func.signature)?;
        let builder = FunctionBuilder::new(&mut context.func, &mut buffers);
        program::emit(builder, clause, counts_accepted).finalize(module.target_config());
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        // SAFETY: that is the signature given above, in the host's calling convention.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
        let bytes = context.compiled_code().map_or(0, |code| code.code_buffer().len());
        Ok(Self { entry, module: Mutex::new(Some(module)), bytes })
    }

    /// Goes on from `pc`, taking only rows before `ready`, and returns where it stopped. It stops at a `Split`, or with
    /// [`BACKTRACK`], only when `state` has no fuel left.
    ///
    /// # Safety
    /// `search` has the clause that the code was made for. At first `pc` is 0, `state` is new and `runs` is empty.
    /// After that `pc` is [`BACKTRACK`], or the `Split` that the code stopped at, or the instruction after any other
    /// that it stopped at. Only that instruction has changed `runs` and `state`, fuel aside. `choices` is as the code
    /// left it.
    #[inline]
    pub unsafe fn run(
        &self,
        search: &Search<'_>,
        ready: Row,
        pc: Pc,
        state: &mut State,
        runs: &mut Vec<Run>,
        choices: &mut [u64],
    ) -> Pc {
        let tape = search.tape;
        assert!(tape.first() <= state.start && ready <= tape.end());
        runs.reserve(state.fuel.max(0) as usize + search.clause.program.instructions.len() + 2);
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
        // Each new run costs fuel, and between two checks of the fuel the code passes no instruction twice. So all runs
        // fit in what was reserved above, and it writes those that it counts.
        // The gain is in docs/architecture.md.
        unsafe {
            let stop = (self.entry)(&mut frame, pc.into());
            runs.set_len(frame.run_count);
            stop as Pc
        }
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().take() {
            // SAFETY: the code runs only while `self` is borrowed.
            unsafe { module.free_memory() }
        }
    }
}

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Code")
    }
}
