//! Searches partitions, and evaluates by column what many of them need at once: conditions before, and measures after.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampNanosecondArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{FieldRef, Schema};
use itertools::Itertools;

use super::packing::reject;
use super::plan::{MatchPlan, OutputColumn};
use crate::error::{Code, Error, Result};
use crate::kernels::budget::Budget;
use crate::kernels::keys::Key;
use crate::operator::expression::batch_of;
use crate::operator::runtime::{RowErrors, pick};
use crate::operator::stamps::stamp_columns;
use crate::pattern::{ConditionError, Frontier, Limits, Output, Partition, Scratch, Searched, Stamp, UNEVALUATED};
use crate::types::ColumnText;
use crate::types::size::one_batch;

/// Partitions are searched in groups of about this many rows, so that their tapes stay in cache between
/// the conditions and the search.
pub(super) const GROUP_ROWS: u64 = 4_096;

/// The keys that some output rows are of, in order, each with how many rows it has.
type RowCounts = Vec<(Key, usize)>;

/// Searches partitions on one thread, and collects their matches.
pub(super) struct Collector<'a> {
    plan: &'a MatchPlan,
    errors: &'a RowErrors,
    /// They collect the errors of conditions, if those are not to end the query.
    limits: Limits,
    pub scratch: &'a mut Scratch,
    /// By fresh row of the partitions that have been tested and not yet searched: the flags that it loses, and
    /// [`UNEVALUATED`] if it gains that.
    rejected: std::vec::IntoIter<u64>,
    pub output: Output,
    pub keys: RowCounts,
}

impl<'a> Collector<'a> {
    pub fn new(plan: &'a MatchPlan, limits: &Limits, errors: &'a RowErrors, scratch: &'a mut Scratch) -> Self {
        let limits = Limits { condition_errors: errors.is_tolerant().then(Default::default), ..limits.clone() };
        let output = Output::new(&plan.measured.codecs, &limits);
        Self { plan, errors, limits, scratch, rejected: Default::default(), output, keys: Vec::new() }
    }

    /// Evaluates the terms that read neighbouring rows for a group, which must be searched next, in the same order.
    pub fn test<'p>(&mut self, group: impl Iterator<Item = &'p Partition> + Clone, frontier: Frontier) -> Result<()> {
        let (terms, engines) = (&self.plan.by_neighbours, &self.plan.engines);
        if terms.terms.is_empty() {
            return Ok(());
        }
        let fresh = group.map(|partition| (&partition.tape, partition.fresh_rows(engines, frontier)));
        let count: usize = fresh.clone().map(|(_, rows)| rows.count()).sum();
        let columns = terms.reads.iter().zip(&terms.shape.codecs).map(|(&(column, offset), codec)| {
            let (mut builder, cell) = (codec.builder(), engines.clause.layout.cell(column));
            fresh.clone().for_each(|(tape, rows)| builder.push_neighbours(tape, rows, offset, cell));
            builder.finish()
        });
        let batch = batch_of(&terms.shape.schema, columns.collect::<Result<Vec<_>>>()?, count)?;
        let mut rejected = vec![0; count.next_multiple_of(64)];
        for (flag, term) in &terms.terms {
            match term.test(&batch) {
                Ok(passed) => reject(&mut rejected, *flag, &passed),
                // It may have failed on a row that no attempt will ask it about.
                Err(_) => rejected.iter_mut().for_each(|flags| *flags |= UNEVALUATED),
            }
        }
        self.rejected = rejected.into_iter();
        Ok(())
    }

    /// Searches the next partition of the group, or one that was suspended. Returns whether it is now suspended.
    #[inline]
    pub fn search(&mut self, key: &Key, partition: &mut Partition, frontier: Frontier, budget: Budget) -> Result<bool> {
        let (plan, before) = (self.plan, self.output.rows());
        if self.rejected.len() > 0 {
            let rows = partition.tape.flags_mut(partition.fresh_rows(&plan.engines, frontier));
            rows.zip(&mut self.rejected).for_each(|(flags, it)| *flags = *flags & !it | it & UNEVALUATED);
        }
        let searched = partition.search(&plan.engines, frontier, &self.limits, budget, self.scratch, &mut self.output);
        let searched = searched.map_err(|error| name_partition(plan, key, error))?;
        record_condition_errors(plan, key, &self.limits, self.errors)?;
        if self.output.rows() > before {
            self.keys.push((Key::from_slice(key), self.output.rows() - before));
        }
        Ok(searched == Searched::Suspended)
    }

    /// The stamped matches, if there are any, and how many of them each entry of `keys` then has.
    pub fn finish(self) -> Result<(Option<RecordBatch>, RowCounts)> {
        let Self { plan, errors, output, mut keys, .. } = self;
        Ok(((output.rows() > 0).then(|| measure(plan, output, &mut keys, errors)).transpose()?, keys))
    }
}

/// Evaluates the output columns. A row whose measure fails is recorded in `errors` and left out, and its count in
/// `keys` is lowered.
fn measure(plan: &MatchPlan, mut output: Output, keys: &mut [(Key, usize)], errors: &RowErrors) -> Result<RecordBatch> {
    let mut failures = output.take_failures();
    let (columns, stamps) = output.finish()?;
    let measured = batch_of(&plan.measured.schema, columns, stamps.len())?;
    let whole = one_batch(|| evaluate(plan, &measured, &stamps, keys));
    if failures.is_empty() && (whole.is_ok() || !errors.is_tolerant()) {
        return whole;
    }
    let matched = Vec::from_iter(stamps.iter().positions(|stamp| stamp.matched));
    let of_measures = errors.split(&pick(&measured, &matched)?, |rows| {
        plan.outputs.iter().try_for_each(|output| match output {
            OutputColumn::Measure(expression) => expression.evaluate(rows).map(drop),
            _ => Ok(()),
        })
    });
    failures.extend(of_measures?.1.into_iter().map(|(nth, error)| (matched[nth], error)));
    let failures = BTreeMap::from_iter(failures);
    let owners = key_of_row(keys);
    for (&row, error) in &failures {
        let (key, count) = &mut keys[owners[row] as usize];
        *count -= 1;
        let describe = || with_key(plan, key, &measured.slice(row, 1));
        errors.record_once((&*key, stamps[row].ordinal), error.clone(), describe)?;
    }
    let kept = Vec::from_iter((0..stamps.len()).filter(|row| !failures.contains_key(row)));
    evaluate(plan, &pick(&measured, &kept)?, &kept.iter().map(|&row| stamps[row]).collect_vec(), keys)
}

/// By output row: its place in `keys`.
fn key_of_row(keys: &[(Key, usize)]) -> Vec<u32> {
    let mut places = Vec::with_capacity(keys.iter().map(|(_, rows)| rows).sum());
    (0..).zip(keys).for_each(|(place, (_, rows))| places.resize(places.len() + rows, place));
    places
}

fn evaluate(plan: &MatchPlan, measured: &RecordBatch, stamps: &[Stamp], keys: &[(Key, usize)]) -> Result<RecordBatch> {
    let mut keys_by_row = Vec::new();
    if plan.outputs.iter().any(|output| matches!(output, OutputColumn::Key(_))) {
        let distinct = plan.keys.decode(keys.iter().map(|(key, _)| key))?;
        keys_by_row = take_arrays(&distinct, &UInt32Array::from(key_of_row(keys)), None)?;
    }
    let matched = stamps.iter().map(|stamp| stamp.matched);
    let matched = matched.clone().contains(&false).then(|| matched.collect::<BooleanArray>());
    let columns = plan.outputs.iter().map(|output| match (output, &matched) {
        (OutputColumn::Key(index), _) => Ok(keys_by_row[*index].clone()),
        (OutputColumn::Input(index), _) => Ok(measured.column(*index).clone()),
        (OutputColumn::Measure(expression), None) => expression.evaluate(measured),
        (OutputColumn::Measure(expression), Some(matched)) => expression.evaluate_where(measured, matched),
    });
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    batch_of(&plan.schema, columns.into_iter().chain(stamp_columns(stamps)), stamps.len())
}

/// Records the rows that have failed a condition by an error, in the search of the partition that has this key.
#[inline]
fn record_condition_errors(plan: &MatchPlan, key: &Key, limits: &Limits, errors: &RowErrors) -> Result<()> {
    let Some(condition_errors) = &limits.condition_errors else { return Ok(()) };
    for ConditionError { error, ordinal, time, values } in condition_errors.lock().take() {
        errors.record_once((key, ordinal, time), error, || {
            let (mut fields, mut columns) = (Vec::new(), Vec::new());
            if let Some(column) = plan.time_column.filter(|time| plan.stored.iter().all(|(it, _)| it != time)) {
                fields.push(plan.spec.input.field(column).clone());
                columns.push(Arc::new(TimestampNanosecondArray::from(vec![time])) as ArrayRef);
            }
            for ((column, codec), value) in plan.stored.iter().zip(&values) {
                fields.push(plan.spec.input.field(*column).clone());
                columns.push(codec.column([value])?);
            }
            with_key(plan, key, &batch_of(&Arc::new(Schema::new(fields)), columns, 1)?)
        })?;
    }
    Ok(())
}

/// One row, after the columns of its partition's key that it lacks.
fn with_key(plan: &MatchPlan, key: &Key, row: &RecordBatch) -> Result<RecordBatch> {
    let key = key_columns(plan, key)?.filter(|(field, _)| row.column_by_name(field.name()).is_none());
    let own = row.schema_ref().fields().iter().cloned().zip(row.columns().iter().cloned());
    let (fields, columns): (Vec<_>, Vec<_>) = key.chain(own).unzip();
    batch_of(&Arc::new(Schema::new(fields)), columns, 1)
}

/// The columns of one key, each with one row.
fn key_columns(plan: &MatchPlan, key: &Key) -> Result<impl Iterator<Item = (FieldRef, ArrayRef)>> {
    let fields = plan.spec.partition_by.iter().map(|&column| plan.spec.input.fields()[column].clone());
    Ok(fields.zip(plan.keys.decode([key].into_iter())?))
}

/// Names the key of a partition in its error.
pub(super) fn name_partition(plan: &MatchPlan, key: &Key, error: Error) -> Error {
    let describe = |(field, column): (FieldRef, ArrayRef)| -> Result<_> {
        Ok(format!("{} = {}", field.name(), ColumnText::new(&column)?.get(0)?.as_deref().unwrap_or("NULL")))
    };
    match key_columns(plan, key).and_then(|columns| columns.map(describe).collect::<Result<Vec<_>>>()) {
        Ok(pairs) if !pairs.is_empty() && error.code() != Code::Cancelled => {
            error.within(format!("in the partition {}", pairs.join(", ")))
        }
        _ => error,
    }
}
