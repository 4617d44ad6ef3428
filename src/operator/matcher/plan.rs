//! Decides where each part of a clause is evaluated.
//!
//! A condition is split at its `AND`s, and each term goes to the cheapest place that can take it:
//!
//! - *On arrival*, by column, if it reads only its own row and cannot fail. What only such terms read
//!   is never copied to a tape.
//! - *On the tape*, if it only compares a column with one of a neighbouring row. See [`NeighbourComparisons`].
//! - *By neighbours*, by column, if it otherwise reads `PREV` or `NEXT`. Its columns are gathered from the
//!   tapes. If it fails for some row, the engines evaluate it instead, for the rows that they test.
//! - *By row*, in the engine, if it reads the match so far.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::split_conjunction_owned;
use itertools::Itertools;

use super::foreign::Shape;
use super::lower::{Lowering, is_infallible};
use super::spec::{MatchSpec, Slot, Source};
use crate::error::{Error, Result};
use crate::kernels::keys::{KeyCodec, KeyIndex, Keys};
use crate::operator::expression::{Compiler, Expression, batch_of};
use crate::operator::stamps::{STAMP_NAMES, stamped_with};
use crate::pattern::{
    CONDITION_BITS, Clause, Codec, Condition, Engine, Engines, Layout, Measure, NeighbourComparisons, Program, Value,
};
use crate::types::time;

/// Terms that are evaluated on batches of the same slots.
#[derive(Debug)]
pub(super) struct ColumnTerms {
    /// For each column of a batch: the column that it reads, and how many rows away.
    pub reads: Vec<(usize, i64)>,
    pub shape: Shape,
    /// Each clears its flag in the rows that it is not true for.
    pub terms: Vec<(u64, Expression)>,
}

/// How an output column is computed.
#[derive(Debug)]
pub(super) enum OutputColumn {
    Key(usize),
    /// A column of the measured slots, as it is.
    Input(usize),
    Measure(Expression),
}

/// A [`MatchSpec`] compiled for running: the engines, and the expressions that are evaluated by column around them. It
/// never changes, so all threads of a query share it.
#[derive(Debug)]
pub(crate) struct MatchPlan {
    pub(super) spec: MatchSpec,
    pub(super) engines: Engines,
    pub(in crate::operator) keys: Arc<KeyCodec>,
    /// The input column that has the time, if anything needs it.
    pub(super) time_column: Option<usize>,
    /// The input columns that tapes have.
    pub(super) stored: Vec<(usize, Codec)>,
    pub(super) on_arrival: ColumnTerms,
    /// These read the columns of tapes, and not those of the input.
    pub(super) by_neighbours: ColumnTerms,
    /// The slots that the output reads.
    pub(super) measured: Shape,
    pub(super) outputs: Vec<OutputColumn>,
    /// The output columns, and then the stamps, or only the ordinal.
    pub(in crate::operator) schema: SchemaRef,
}

/// What a matcher must be able to do. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Purpose {
    Matches,
    /// To give the times in the stamps.
    Stamps,
    /// To give back, for a snapshot, every column that its expressions read.
    Snapshots,
}

/// The terms of all conditions, each with its variable.
#[derive(Default)]
struct Terms {
    on_arrival: Vec<(usize, Expr)>,
    by_neighbours: Vec<(usize, Expr)>,
    by_row: Vec<(usize, Expr)>,
    /// By variable.
    flags: Vec<u64>,
}

impl MatchPlan {
    pub fn new(spec: &MatchSpec, state: &SessionState, fastest: Engine, purpose: Purpose) -> Result<Self> {
        let compiler = &Compiler::new(state, &spec.slot_schema);
        let mut terms = Terms::split(spec, compiler)?;
        let passed_on = spec.sources.iter().filter_map(|it| if let Source::Input(it) = it { Some(*it) } else { None });
        let measured = passed_on.chain(compiler.columns_of(spec.measures())?).sorted().dedup().collect_vec();
        let tested = compiler.columns_of(terms.by_neighbours.iter().chain(&terms.by_row).map(|(_, term)| term))?;
        let measure_reads = with_arguments(spec, compiler, &measured)?;
        let condition_reads = with_arguments(spec, compiler, &tested)?;

        let only_on_arrival = spec.slots.iter().filter(|_| purpose == Purpose::Snapshots);
        let read = measure_reads.iter().chain(&condition_reads).copied().chain(only_on_arrival);
        let stored = read.filter_map(|slot| slot.reach().0).sorted().dedup().collect_vec();
        let codecs: Vec<_> = stored.iter().map(|&it| Codec::new(spec.input.field(it).data_type())).try_collect()?;
        let has_times = spec.is_ordered_by_time && (purpose >= Purpose::Stamps || spec.reads_time());
        let layout = Layout::new(&codecs.iter().map(Codec::kind).collect::<Vec<_>>(), has_times);
        let mut lowering = Lowering { spec, compiler, stored: &stored, layout: &layout, accessed: Vec::new() };

        let (conditions, comparisons) = terms.lower(&mut lowering)?;
        let accessors = lowering.accessed.clone().into_iter().map(|slot| lowering.access(slot, true)).try_collect()?;
        let measures = measured.iter().map(|&slot| measure(&mut lowering, slot)).collect::<Result<_>>()?;
        let on_arrival = ColumnTerms::new(&lowering, &terms.on_arrival, &terms.flags)?;
        let mut by_neighbours = ColumnTerms::new(&lowering, &terms.by_neighbours, &terms.flags)?;
        for (column, _) in &mut by_neighbours.reads {
            *column = lowering.stored_index(*column)?;
        }
        let offsets = || spec.slots.iter().map(|slot| slot.reach().1).chain([0]);
        let program = Program::compile(&spec.pattern)?;
        let clause = Clause {
            reads_before_match: reads_before_match(spec, compiler, &program)?,
            program,
            layout,
            names: spec.variables.iter().map(|name| Value::Bytes(name.as_bytes().into())).collect(),
            conditions,
            comparisons,
            accessors,
            measures,
            rows_per_match: spec.rows_per_match,
            skip: spec.skip.clone(),
            incremental: spec.incremental,
            within: spec.within,
            look_behind: offsets().min().unwrap_or(0).unsigned_abs(),
            look_ahead: offsets().max().unwrap_or(0).unsigned_abs(),
            reads_match_number: measure_reads.iter().chain(&condition_reads).contains(&&Slot::MatchNumber),
            conditions_read_match_number: condition_reads.contains(&&Slot::MatchNumber),
        };

        let measuring = compiler.narrowed(&measured)?;
        let outputs = spec.sources.iter().map(|source| match source {
            Source::Key(index) => Ok(OutputColumn::Key(*index)),
            Source::Input(slot) => Ok(OutputColumn::Input(measured.partition_point(|known| known < slot))),
            Source::Measure(expr) => measuring.compile(expr).map(OutputColumn::Measure),
        });
        Ok(Self {
            spec: spec.clone(),
            engines: Engines::new(clause, fastest),
            keys: Arc::new(KeyCodec::new(spec.key_types())?),
            time_column: has_times.then(|| spec.order_by[0].0),
            stored: stored.into_iter().zip(codecs).collect(),
            on_arrival,
            by_neighbours,
            measured: Shape::of(&measuring)?,
            outputs: outputs.collect::<Result<_>>()?,
            schema: stamped_with(&spec.output, if purpose >= Purpose::Stamps { STAMP_NAMES.len() } else { 1 }),
        })
    }

    pub fn spec(&self) -> &MatchSpec {
        &self.spec
    }

    pub fn engine(&self) -> Engine {
        self.engines.chosen
    }

    pub fn automaton(&self) -> String {
        self.engines.clause.program.describe(&self.spec.variables)
    }

    /// How many of the rows before an attempt it can read.
    pub fn context_rows(&self) -> u64 {
        let clause = &self.engines.clause;
        if clause.reads_before_match { clause.look_behind } else { 0 }
    }

    /// The input columns of `batch`, with their types.
    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        batch_of(&self.spec.input, batch.columns().iter().cloned(), batch.num_rows())
    }

    /// The partition keys of a batch that has been through [`Self::conform`].
    pub(in crate::operator) fn keys_of(&self, batch: &RecordBatch) -> Result<Keys> {
        self.keys.encode(self.spec.partition_by.iter().map(|&column| batch.column(column)))
    }

    pub(super) fn index(&self, batch: &RecordBatch) -> Result<KeyIndex> {
        Ok(KeyIndex::new(&self.keys_of(batch)?, batch.num_rows()))
    }
}

impl Terms {
    fn split(spec: &MatchSpec, compiler: &Compiler<'_>) -> Result<Self> {
        let mut terms = Self { flags: vec![0; spec.variables.len()], ..Self::default() };
        let type_of = |slot: &_| Some(spec.slot_schema.qualified_field_from_column(slot).ok()?.1.data_type().clone());
        let offset_of = |slot: usize| if let Slot::Row { offset, .. } = spec.slots[slot] { Some(offset) } else { None };
        let mut flags_used = 0;
        for (variable, condition) in spec.conditions.iter().enumerate() {
            let Some(condition) = condition else { continue };
            let has_flag = flags_used < CONDITION_BITS;
            for term in split_conjunction_owned(compiler.simplify(condition.clone())?) {
                let offsets: Option<Vec<_>> = compiler.columns_of([&term])?.into_iter().map(offset_of).collect();
                let Some(offsets) = offsets.filter(|_| has_flag) else {
                    terms.by_row.push((variable, term));
                    continue;
                };
                if terms.flags[variable] == 0 {
                    terms.flags[variable] = 1 << flags_used;
                    flags_used += 1;
                }
                let is_early = offsets.iter().all(|&offset| offset == 0) && is_infallible(&term, &type_of);
                if is_early { &mut terms.on_arrival } else { &mut terms.by_neighbours }.push((variable, term));
            }
        }
        Ok(terms)
    }

    /// Lowers the terms that the engines evaluate, and moves plain comparisons out of `by_neighbours`.
    fn lower(&mut self, lowering: &mut Lowering<'_>) -> Result<(Vec<Condition>, NeighbourComparisons)> {
        let mut conditions = self.flags.iter().map(|&flag| Condition { flag, ..Condition::default() }).collect_vec();
        let mut comparisons = NeighbourComparisons::default();
        for (variable, term) in std::mem::take(&mut self.by_neighbours) {
            let scalar = lowering.scalar(&term)?;
            if !comparisons.adopt(&scalar, self.flags[variable]) {
                conditions[variable].by_column.push(scalar);
                self.by_neighbours.push((variable, term));
            }
        }
        for (variable, term) in &self.by_row {
            conditions[*variable].by_row.push(lowering.scalar(term)?);
        }
        Ok((conditions, comparisons))
    }
}

impl ColumnTerms {
    /// Its `reads` name input columns.
    fn new(lowering: &Lowering<'_>, terms: &[(usize, Expr)], flags: &[u64]) -> Result<Self> {
        let slots = lowering.compiler.columns_of(terms.iter().map(|(_, term)| term))?;
        let compiler = lowering.compiler.narrowed(&slots)?;
        let reads = slots.iter().map(|&slot| match lowering.spec.slots[slot] {
            Slot::Row { column, offset } => Ok((column, offset)),
            _ => Err(Error::internal("a term that reads the match is evaluated by column")),
        });
        let terms = terms.iter().map(|(variable, term)| compiler.compile(term).map(|term| (flags[*variable], term)));
        Ok(Self { reads: reads.try_collect()?, shape: Shape::of(&compiler)?, terms: terms.try_collect()? })
    }
}

/// `slots`, and those that the aggregates among them read.
fn with_arguments<'a>(spec: &'a MatchSpec, compiler: &Compiler<'_>, slots: &[usize]) -> Result<Vec<&'a Slot>> {
    let calls = slots.iter().filter_map(|&slot| spec.slots[slot].aggregate_call());
    Ok(slots.iter().copied().chain(compiler.columns_of(calls)?).map(|slot| &spec.slots[slot]).collect())
}

/// Whether some `PREV` can reach a row before the first of the match.
fn reads_before_match(spec: &MatchSpec, compiler: &Compiler<'_>, program: &Program) -> Result<bool> {
    let depths = program.least_depths(spec.variables.len());
    let reaches = |offset: i64, depth: u64| offset < 0 && offset.unsigned_abs() > depth;
    for (condition, &depth) in spec.conditions.iter().zip(&depths) {
        let looks_back = |slot: usize| matches!(spec.slots[slot], Slot::Row { offset, .. } if reaches(offset, depth));
        if compiler.columns_of(condition)?.into_iter().any(looks_back) {
            return Ok(true);
        }
    }
    Ok(spec.slots.iter().any(|slot| match slot {
        Slot::Navigate { to, .. } => {
            (0..).zip(&depths).any(|(variable, &depth)| to.rows.contains(variable) && reaches(to.offset, depth))
        }
        _ => false,
    }))
}

fn measure(lowering: &mut Lowering<'_>, slot: usize) -> Result<Measure> {
    Ok(match lowering.spec.slots[slot] {
        Slot::Row { column, .. } => Measure::Column(lowering.stored_index(column)?),
        Slot::MatchNumber => Measure::MatchNumber,
        Slot::DecidedAt => {
            Measure::DecidedAt { tick: time::tick(lowering.spec.slot_schema.field(slot).data_type()).unwrap_or(1) }
        }
        Slot::Navigate { running, .. } | Slot::Aggregate { running, .. } => {
            Measure::Accessor { accessor: lowering.access(slot, false)?, running }
        }
        Slot::Classifier => return Err(Error::internal("a measure that reads the row under test")),
    })
}
