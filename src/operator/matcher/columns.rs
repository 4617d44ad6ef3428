//! What is evaluated by column for many partitions at once: conditions before a search, and measures after it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampNanosecondArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Schema;
use itertools::Itertools;

use super::packing::Toggles;
use super::plan::{MatchPlan, OutputColumn};
use crate::error::{Code, Error, Result};
use crate::kernels::keys::Key;
use crate::operator::expression::batch_of;
use crate::operator::runtime::{RowErrors, pick};
use crate::operator::stamps::stamp_columns;
use crate::pattern::{ConditionError, Frontier, Limits, Output, Partition, Stamp, UNEVALUATED};
use crate::types::ColumnText;

/// Partitions are searched in groups of about this many rows, so that their tapes stay in cache between
/// the conditions and the search.
pub(super) const GROUP_ROWS: u64 = 4_096;

/// How many of `partitions` the next group has.
pub(super) fn group_length<'a>(
    plan: &MatchPlan,
    partitions: impl Iterator<Item = &'a Partition>,
    frontier: Frontier,
) -> usize {
    let mut rows = 0;
    let group = partitions.take_while(|partition| {
        let (fresh, has_room) = (partition.fresh_rows(&plan.engines, frontier), rows < GROUP_ROWS);
        rows += fresh.end - fresh.start;
        has_room
    });
    group.count()
}

/// Evaluates, for the fresh rows of a group, the terms that read neighbouring rows.
pub(super) fn test_neighbours<'a, 'p>(
    plan: &'a MatchPlan,
    partitions: impl Iterator<Item = &'p Partition> + Clone,
    frontier: Frontier,
) -> Result<NeighbourFlags<'a>> {
    let (terms, engines, mut toggles) = (&plan.by_neighbours, &plan.engines, Toggles::new(0));
    if !terms.terms.is_empty() {
        let rows = partitions.clone().map(|partition| partition.fresh_rows(engines, frontier).count()).sum();
        let columns = terms.reads.iter().zip(&terms.codecs).map(|(&(column, offset), codec)| {
            let (mut builder, cell) = (codec.builder(), engines.clause.layout.cell(column));
            partitions.clone().for_each(|partition| {
                builder.push_neighbours(&partition.tape, partition.fresh_rows(engines, frontier), offset, cell)
            });
            builder.finish()
        });
        let batch = batch_of(&terms.schema, columns.collect::<Result<Vec<_>>>()?, rows)?;
        toggles = Toggles::new(rows);
        for (flag, term) in &terms.terms {
            match term.test(&batch) {
                Ok(passed) => toggles.reject(*flag, &passed),
                // It may have failed on a row that no attempt will ask it about.
                Err(_) => toggles.is_unsure = true,
            }
        }
    }
    Ok(NeighbourFlags {
        plan,
        frontier,
        unevaluated: if toggles.is_unsure { UNEVALUATED } else { 0 },
        rejected: toggles.rejected.into_iter(),
    })
}

/// The flags that [`test_neighbours`] found for the fresh rows of a group. They must be applied to each of its
/// partitions, in the same order.
pub(super) struct NeighbourFlags<'a> {
    plan: &'a MatchPlan,
    frontier: Frontier,
    /// [`UNEVALUATED`] if a term failed for the group, and otherwise 0.
    unevaluated: u64,
    rejected: std::vec::IntoIter<u64>,
}

impl NeighbourFlags<'_> {
    /// Sets the flags of the group's next partition.
    #[inline]
    pub fn apply_to(&mut self, partition: &mut Partition) {
        if self.rejected.len() == 0 {
            return;
        }
        let flags = partition.tape.flags_mut(partition.fresh_rows(&self.plan.engines, self.frontier));
        flags.zip(&mut self.rejected).for_each(|(flags, rejected)| *flags = *flags & !rejected | self.unevaluated);
    }
}

/// Evaluates the output columns. `keys` has the key of each partition and how many rows of `output` it has. A row whose
/// measure fails is recorded in `errors` and left out, and its count in `keys` is lowered.
pub(super) fn measure(
    plan: &MatchPlan,
    mut output: Output,
    keys: &mut [(Key, usize)],
    errors: &RowErrors,
) -> Result<RecordBatch> {
    let mut failures = output.take_failures();
    let (columns, mut stamps) = output.finish()?;
    let mut measured = batch_of(&plan.measured_schema, columns, stamps.len())?;
    let whole = evaluate(plan, &measured, &stamps, keys);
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
    let owners =
        Vec::from_iter(keys.iter().enumerate().flat_map(|(owner, (_, rows))| std::iter::repeat_n(owner, *rows)));
    for (&row, error) in &failures {
        let (key, count) = &mut keys[owners[row]];
        *count -= 1;
        errors.record_once((&*key, stamps[row].ordinal), error.clone(), || {
            with_key(plan, key, &measured.slice(row, 1))
        })?;
    }
    let kept = Vec::from_iter((0..stamps.len()).filter(|row| !failures.contains_key(row)));
    (measured, stamps) = (pick(&measured, &kept)?, kept.iter().map(|&row| stamps[row]).collect());
    evaluate(plan, &measured, &stamps, keys)
}

fn evaluate(plan: &MatchPlan, measured: &RecordBatch, stamps: &[Stamp], keys: &[(Key, usize)]) -> Result<RecordBatch> {
    let mut key_columns = Vec::new();
    if plan.outputs.iter().any(|output| matches!(output, OutputColumn::Key(_))) {
        let mut key_of_row = Vec::with_capacity(stamps.len());
        (0..).zip(keys).for_each(|(index, (_, rows))| key_of_row.resize(key_of_row.len() + rows, index));
        let keys = plan.keys.decode(keys.iter().map(|(key, _)| key))?;
        key_columns = take_arrays(&keys, &UInt32Array::from(key_of_row), None)?;
    }
    let matched = stamps
        .iter()
        .any(|stamp| !stamp.matched)
        .then(|| stamps.iter().map(|stamp| stamp.matched).collect::<BooleanArray>());
    let columns = plan.outputs.iter().map(|output| match (output, &matched) {
        (OutputColumn::Key(index), _) => Ok(key_columns[*index].clone()),
        (OutputColumn::Input(index), _) => Ok(measured.column(*index).clone()),
        (OutputColumn::Measure(expression), None) => expression.evaluate(measured),
        (OutputColumn::Measure(expression), Some(matched)) => expression.evaluate_where(measured, matched),
    });
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    batch_of(&plan.schema, columns.into_iter().chain(stamp_columns(stamps)), stamps.len())
}

/// The limits for the searches of one thread. They collect data errors, if those are not to end the query.
pub(super) fn limits_for(limits: &Limits, errors: &RowErrors) -> Limits {
    Limits { condition_errors: errors.is_tolerant().then(Default::default), ..limits.clone() }
}

/// Records the rows that have failed a condition by an error, in the search of the partition that has this key.
#[inline]
pub(super) fn record_condition_errors(plan: &MatchPlan, key: &Key, limits: &Limits, errors: &RowErrors) -> Result<()> {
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
    let fields = plan.spec.partition_by.iter().map(|&column| plan.spec.input.fields()[column].clone());
    let key =
        fields.zip(plan.keys.decode([key].into_iter())?).filter(|(it, _)| row.column_by_name(it.name()).is_none());
    let own = row.schema_ref().fields().iter().cloned().zip(row.columns().iter().cloned());
    let (fields, columns): (Vec<_>, Vec<_>) = key.chain(own).unzip();
    batch_of(&Arc::new(Schema::new(fields)), columns, 1)
}

/// Names the key of a partition in its error.
pub(super) fn name_partition(plan: &MatchPlan, key: &Key, error: Error) -> Error {
    let describe = || {
        let names = plan.spec.partition_by.iter().map(|&column| plan.spec.input.field(column).name());
        let pairs = names.zip(plan.keys.decode([key].into_iter())?).map(|(name, column)| {
            Ok(format!("{name} = {}", ColumnText::new(&column)?.get(0)?.as_deref().unwrap_or("NULL")))
        });
        pairs.collect::<Result<Vec<_>>>()
    };
    match describe() {
        Ok(pairs) if !pairs.is_empty() && error.code() != Code::Cancelled => {
            error.within(format!("in the partition {}", pairs.join(", ")))
        }
        _ => error,
    }
}
