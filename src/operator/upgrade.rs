//! Converts the state that operators saved before format 6, when expressions had DataFusion's types and not
//! PostgreSQL's.
//!
//! Rows say which types they have, and are cast. Summaries do not, so the kind that was saved is told from its bytes.
//! Each function returns `None` where it cannot be sure, and the state is then rebuilt from the query's input.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DurationNanosecondArray, ListArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNanoType, SchemaRef, i256};
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode};
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::expression::{Expression, batch_of};
use crate::error::Result;
use crate::expr::summary::{ExactMoments, ExactSum, Extreme, FloatSum, Moments, Wanted, Wide, WideSum};
use crate::kernels::keys::KeyCodec;
use crate::types::rows::{self, out_of_range};
use crate::types::{self, CastKind, Type, Zone, numeric, order};

fn plain(data_type: &DataType) -> Field {
    Field::new("", data_type.clone(), true)
}

/// Casts between the types that an expression had and has, in either direction. Only the former can be durations.
pub(crate) fn recast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match to {
        _ if values.data_type() == to => Ok(values.clone()),
        DataType::List(element) if let Some(lists) = values.as_list_opt::<i32>() => {
            let (_, offsets, elements, nulls) = lists.clone().into_parts();
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, recast(&elements, element.data_type())?, nulls)?))
        }
        DataType::Struct(members)
            if let Some(rows) = values.as_struct_opt().filter(|it| it.num_columns() == members.len()) =>
        {
            let columns = rows.columns().iter().zip(members).map(|(column, member)| recast(column, member.data_type()));
            Ok(Arc::new(StructArray::try_new_with_length(
                members.clone(),
                columns.try_collect()?,
                rows.nulls().cloned(),
                rows.len(),
            )?))
        }
        DataType::Duration(_) if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() => {
            let lengths: DurationNanosecondArray =
                intervals.try_unary(|it| i64::try_from(order::interval_length(it)).map_err(|_| out_of_range(to)))?;
            Ok(arrow::compute::cast(&lengths, to)?)
        }
        _ => types::cast(values, &plain(values.data_type()), &plain(to), CastKind::Explicit, &Zone::default()),
    }
}

/// Whether an expression that had one type can now have the other. A sort key in its place is no such change.
fn is_successor(old: Type, new: Type) -> bool {
    match (old, new) {
        (Type::Array(old), Type::Array(new)) => is_successor(*old, *new),
        _ => {
            old == new
                || old == Type::Unknown
                || old.is_number() && new.is_number()
                || old.is_temporal() && new.is_temporal()
        }
    }
}

pub(super) fn column(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    is_successor(Type::of(&plain(values.data_type())), Type::of(&plain(to))).then(|| recast(values, to).ok())?
}

/// A pattern's subquery of tables is now a column of its input. The rows in a snapshot lack that, and get the value that
/// the subquery had for them: that from the query's creation.
#[derive(Clone)]
pub(crate) struct FrozenColumn {
    pub name: String,
    pub operands: SchemaRef,
    pub value: Expression,
}

impl FrozenColumn {
    pub(super) fn of(&self, old: &RecordBatch) -> Option<ArrayRef> {
        let operands =
            self.operands.fields().iter().map(|field| column(old.column_by_name(field.name())?, field.data_type()));
        self.value.evaluate(&batch_of(&self.operands, operands.collect::<Option<Vec<_>>>()?, old.num_rows()).ok()?).ok()
    }
}

pub(crate) fn rows(old: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
    let columns = old.columns().iter().zip(schema.fields()).map(|(values, field)| column(values, field.data_type()));
    let columns = columns.collect::<Option<Vec<_>>>().filter(|_| old.num_columns() == schema.fields().len())?;
    let fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect_vec();
    batch_of(&Arc::new(arrow::datatypes::Schema::new(fields)), columns, old.num_rows()).ok()
}

/// An old snapshot has the value itself where its sort key now stands in. The only such text is `JSONB`.
fn as_key(saved: &ArrayRef, field: &Field) -> Option<ArrayRef> {
    let values = types::in_engine_type(saved).ok()?;
    let own = if values.data_type().is_string() {
        Type::Jsonb.field()
    } else {
        Field::new("", values.data_type().clone(), true)
    };
    match order::key_type(&own).as_ref() == Some(field.data_type()) {
        true => order::sort_keys(&values, &own).ok(),
        false => Some(saved.clone()),
    }
}

/// Keys must stay apart, and must be those that later rows will have. A quotient that was cut short is not.
pub(super) fn keys(old: &RecordBatch, schema: &SchemaRef) -> Option<RecordBatch> {
    let columns = old.columns().iter().zip(schema.fields()).map(|(saved, field)| Some(("key", as_key(saved, field)?)));
    let new = rows(
        &RecordBatch::try_from_iter(columns.collect::<Option<Vec<_>>>()?).unwrap_or_else(|_| old.clone()),
        schema,
    )?;
    for (before, after) in old.columns().iter().zip(new.columns()) {
        if matches!(after.data_type(), DataType::Decimal256(..)) && before.data_type() != after.data_type() {
            let value = rows::read::<BigDecimal>(after).ok()?;
            (0..after.len()).filter_map(value).all(|value| value.is_integer()).then_some(())?;
        }
    }
    let distinct = |keys: &RecordBatch| {
        let encoded =
            KeyCodec::new(keys.columns().iter().map(|it| it.data_type().clone())).ok()?.encode(keys.columns()).ok()?;
        Some((0..keys.num_rows()).map(|row| encoded.get(row)).unique().count())
    };
    (distinct(old)? == distinct(&new)?).then_some(new)
}

/// What the plan of a query tells of the summaries in its old snapshot.
#[derive(Clone)]
pub(crate) struct Upgrade {
    /// The types of the arguments that may have had another scale, or were floats where they are not, or the reverse.
    pub changed_types: Vec<DataType>,
    pub frozen_columns: Vec<FrozenColumn>,
}

/// How an operator lays out its summaries.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    ByGroup,
    Stacks,
}

/// As a sliding frame saves them for one partition.
type Stacks<S> = (Vec<S>, u64, u64, S, u64);

/// `None` unless `bytes` is just what saving a `T` gives.
fn exactly<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok().filter(|value: &T| postcard::to_stdvec(value).is_ok_and(|again| again == bytes))
}

struct Saved<'a> {
    bytes: &'a [u8],
    layout: Layout,
}

impl Saved<'_> {
    fn map<Old: Serialize + DeserializeOwned, New: Serialize>(
        &self,
        convert: impl Fn(Old) -> Option<New>,
    ) -> Option<Vec<u8>> {
        let all = |summaries: Vec<Old>| summaries.into_iter().map(&convert).collect::<Option<Vec<_>>>();
        let stacks =
            |(rows, first, split, back, end): Stacks<Old>| Some((all(rows)?, first, split, convert(back)?, end));
        match self.layout {
            Layout::ByGroup => postcard::to_stdvec(&all(exactly(self.bytes)?)?).ok(),
            Layout::Stacks => {
                let partitions = exactly::<Vec<_>>(self.bytes)?.into_iter().map(stacks);
                postcard::to_stdvec(&partitions.collect::<Option<Vec<_>>>()?).ok()
            }
        }
    }

    fn holds<Old: Serialize + DeserializeOwned>(&self, is_possible: impl Fn(Old) -> bool) -> bool {
        self.map(|summary| is_possible(summary).then_some(())).is_some()
    }
}

/// The digits that a float stands for in a column of the exact type `of`.
fn digits(value: f64, of: &DataType) -> Option<i256> {
    let (_, scale) = numeric::shape(of)?;
    let value = match of {
        DataType::Decimal256(..) => numeric::from_float(value, 15).ok()?,
        _ => numeric::parse(&format!("{value:e}"))?,
    };
    numeric::digits_in(
        &numeric::round(&value, scale.into(), RoundingMode::HalfUp),
        &DataType::Decimal256(76, scale as i8),
    )
    .ok()
}

fn exact_moments(Moments { count, mean, squares }: Moments, of: &DataType) -> Option<ExactMoments> {
    let (sum, count, (_, scale)) = (digits(mean * count, of)?, count as u64, numeric::shape(of)?);
    let scatter = numeric::parse(&format!("{squares:e}"))? * BigDecimal::new(count.into(), -2 * i64::from(scale));
    let scatter = scatter.with_scale_round(0, RoundingMode::HalfUp).into_bigint_and_exponent().0;
    let sum_of_squares = (scatter + BigInt::from_signed_bytes_le(&sum.to_le_bytes()).pow(2) + count / 2) / count.max(1);
    ExactMoments::new(WideSum { sum: sum.into(), count }, sum_of_squares.magnitude())
}

impl Upgrade {
    /// The bytes of the summaries that give `wanted` now. The old ones were of floats, or exact in 128 bits.
    pub(super) fn summaries(&self, bytes: &[u8], layout: Layout, wanted: &Wanted) -> Option<Vec<u8>> {
        let (saved, input) = (Saved { bytes, layout }, &wanted.input);
        // With no summaries there is nothing to convert, and nothing to tell their kind by.
        if saved.holds(|_: i64| false) {
            return Some(bytes.to_vec());
        }
        let (is_float, is_wide) = (input.is_floating(), matches!(input, DataType::Decimal256(..)));
        let (is_sum, is_unchanged) = (matches!(&*wanted.function, "sum" | "avg"), !self.changed_types.contains(input));
        let (may_be_floats, may_be_exact) = match is_sum {
            _ if wanted.function == "count" => return saved.map(Some::<i64>),
            _ if wanted.is_variance() && is_float => return saved.map(Some::<Moments>),
            _ if wanted.is_variance() => return saved.map(|moments| exact_moments(moments, input)),
            true => (
                saved.holds(|total: FloatSum<false>| total.count > 0 || total.sum == 0.0),
                saved.holds(|total: ExactSum| total.count > 0 || (total.sum, total.wraps) == (0, 0)),
            ),
            false => (saved.holds(|_: Option<f64>| true), saved.holds(|_: Option<i128>| true)),
        };
        let were_floats = match (may_be_floats, may_be_exact) {
            (true, false) => true,
            // An average of integers was one of doubles.
            (_, true) if is_unchanged && !is_wide => is_float || wanted.function == "avg" && input.is_integer(),
            _ => return None,
        };
        let narrow = |value| digits(value, input)?.to_i128();
        match (is_sum, were_floats) {
            (true, true) if is_float => saved.map(Some::<FloatSum<false>>),
            (true, true) if is_wide => {
                saved.map(|FloatSum::<false> { sum, count }| Some(WideSum { sum: digits(sum, input)?.into(), count }))
            }
            (true, true) => {
                saved.map(|FloatSum::<false> { sum, count }| Some(ExactSum { sum: narrow(sum)?, count, wraps: 0 }))
            }
            (false, true) if is_float => saved.map(Some::<Option<f64>>),
            (false, true) if is_wide => extremes(&saved, |value| digits(value, input).map(Wide::from)),
            (false, true) => extremes(&saved, narrow),
            (_, false) => Some(bytes.to_vec()),
        }
    }
}

fn extremes<T: Serialize>(saved: &Saved<'_>, convert: impl Fn(f64) -> Option<T>) -> Option<Vec<u8>> {
    saved.map(|old: Option<f64>| old.map_or(Some(None), |value| convert(value).map(Some)).map(Extreme::<T, false>))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upgraded<T: DeserializeOwned>(old: impl Serialize, function: &str, input: DataType) -> Option<Vec<T>> {
        let upgrade = Upgrade { changed_types: vec![input.clone()], frozen_columns: Vec::new() };
        let wanted = Wanted { function: function.into(), output: input.clone(), input };
        let bytes = upgrade.summaries(&postcard::to_stdvec(&vec![old]).unwrap(), Layout::ByGroup, &wanted)?;
        Some(postcard::from_bytes(&bytes).unwrap())
    }

    #[test]
    fn a_sum_of_floats_becomes_exact_but_digits_of_an_unknown_scale_are_refused() {
        let cents = DataType::Decimal128(12, 2);
        assert_eq!(upgraded::<(i128, u64, i64)>((0.1 + 0.2, 2_u64), "sum", cents.clone()), Some(vec![(30, 2, 0)]));
        assert_eq!(upgraded::<(i128, u64, i64)>((30_i128, 2_u64, 0_i64), "sum", cents), None);
    }
}
