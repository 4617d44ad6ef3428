//! An aggregate of the table, in the form in which DataFusion plans and runs it.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature, StatisticsArgs,
};

use super::buffered::{BufferSpec, BufferedState, Finish, Groups, Keep, state_type};
use super::finish;
use super::state::{AggregateState, GroupIndices, GroupedAccumulator, SingleAccumulator};
use super::summarized::{SUMMARY_TYPE, SlidingMaker, SummarizedMaker};
use super::summary::{Wanted, definition};
use crate::error::{Error, Result};
use crate::expr::syntax::any_arguments;
use crate::types::{Type, list_of, numeric, order, with_type_of};

const RISING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// An aggregate of the table, as a DataFusion function. The binder has already cast its arguments, and everything else
/// follows from their types, so a worker can rebuild it from its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::expr) struct Aggregate {
    name: &'static str,
    aliases: Vec<String>,
    /// Whether `DISTINCT` leaves the values in the order of their first rows. Otherwise it sorts them, as PostgreSQL
    /// does.
    keeps_row_order: bool,
}

impl Aggregate {
    pub fn named(name: &'static str) -> Arc<AggregateUDF> {
        // With `OVER`, DataFusion must find the window functions under these names.
        let aliases = Vec::from_iter(matches!(name, "first_value" | "last_value").then(|| name.replace("_value", "")));
        Arc::new(Self { name, aliases, keeps_row_order: false }.into())
    }

    pub fn of(function: &AggregateUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }

    pub fn in_row_order(&self) -> Arc<AggregateUDF> {
        Arc::new(Self { keeps_row_order: true, ..self.clone() }.into())
    }

    fn is_extreme(&self) -> bool {
        matches!(self.name, "min" | "max")
    }

    /// Returns DataFusion's `min` or `max`, if that can stand in for this aggregate. They agree with PostgreSQL except
    /// on floats and on types that have sort keys.
    fn delegate(&self, value: &Field) -> Option<Arc<AggregateUDF>> {
        let agrees = self.is_extreme() && !value.data_type().is_floating() && order::key_type(value).is_none();
        agrees.then(|| if self.name == "min" { min_udaf() } else { max_udaf() })
    }

    fn wanted(&self, value: &Field, result: &Field) -> Wanted {
        Wanted { function: self.name.into(), input: value.data_type().clone(), output: result.data_type().clone() }
    }

    fn result(&self, arguments: &[FieldRef]) -> Option<Field> {
        let value = arguments.first()?;
        let own = || with_type_of(value, Field::new("", value.data_type().clone(), true));
        let plain = |data_type| Field::new("", data_type, true);
        let for_each_fraction = |one: Field| {
            if arguments.last().is_some_and(|it| it.data_type().is_nested()) { list_of(&one) } else { one }
        };
        Some(match (self.name, Type::of(value)) {
            ("sum", Type::Int2 | Type::Int4) | ("regr_count", _) => Type::Int8.field(),
            ("sum", Type::Int8 | Type::Numeric) => {
                let (_, scale) = numeric::shape(value.data_type())?;
                plain(numeric::result_type([value.data_type()], numeric::MAX_DIGITS, scale))
            }
            ("avg", Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric) => plain(numeric::QUOTIENT),
            ("avg", Type::Interval) | ("sum" | "min" | "max" | "first_value" | "last_value" | "mode", _) => own(),
            ("bit_and" | "bit_or" | "bit_xor" | "bool_and" | "bool_or", _) => own(),
            ("string_agg", Type::Bytea) => Type::Bytea.field(),
            ("string_agg", _) => Type::Text.field(),
            ("array_agg", _) => list_of(&own()),
            ("json_agg" | "json_object_agg", _) => Type::Json.field(),
            ("jsonb_agg" | "jsonb_object_agg", _) => Type::Jsonb.field(),
            ("percentile_cont" | "percentile_disc", _) => for_each_fraction(own()),
            _ => definition(self.name).map_or(Type::Float8, |it| it.result).field(),
        })
    }

    /// Whether a summary can take the rows as they come.
    fn is_summed(&self, value: &Field, result: &Field, is_distinct: bool, is_ordered: bool) -> bool {
        (self.is_extreme() || !is_distinct)
            && !is_ordered
            && self.wanted(value, result).make_any::<SummarizedMaker>().is_some()
    }

    fn state(&self, call: &AccumulatorArgs<'_>, slides: bool) -> Result<Box<dyn AggregateState>> {
        let (value, width) = (&call.expr_fields[0], call.expr_fields.len());
        let wanted = self.wanted(value, &call.return_field);
        if self.is_summed(value, &call.return_field, call.is_distinct, !call.order_bys.is_empty()) {
            let make = if slides { wanted.make_any::<SlidingMaker>() } else { wanted.make_any::<SummarizedMaker>() };
            return make.map(|make| make(width)).ok_or_else(unbound);
        }
        let (finish, skips_nulls): (Finish, _) = match self.name {
            "array_agg" => (Box::new(finish::array), call.ignore_nulls),
            "first_value" | "last_value" => (Box::new(finish::only_value), call.ignore_nulls),
            "min" | "max" => (Box::new(finish::only_value), true),
            "string_agg" => (Box::new(finish::joined), true),
            "json_agg" | "jsonb_agg" => (Box::new(finish::json_array), false),
            "json_object_agg" | "jsonb_object_agg" => (Box::new(finish::json_object), false),
            "mode" => (Box::new(finish::mode), true),
            "percentile_cont" => (Box::new(finish::continuous_percentile), true),
            "percentile_disc" => (Box::new(finish::discrete_percentile), true),
            _ => (Box::new(move |groups: &Groups<'_>| summed(groups, wanted.clone())), true),
        };
        let keep = match self.name {
            "first_value" => Keep::First,
            "last_value" | "min" | "max" => Keep::Last,
            _ if call.is_distinct => Keep::Distinct,
            _ => Keep::All,
        };
        // A JSON aggregate has two arguments that make its document. `DISTINCT` compares the original values, which
        // follow them.
        let compared = if self.name.starts_with("json") { 2..width } else { 0..width };
        let keys = call.order_bys.iter().map(|key| key.expr.return_field(call.schema));
        let fields = [call.expr_fields, &keys.collect::<DataFusionResult<Vec<_>>>()?].concat();
        let mut order = Vec::from_iter((width..).zip(call.order_bys.iter().map(|key| key.options)));
        match self.name {
            // Of equal values, PostgreSQL returns the last.
            "min" | "max" => order = vec![(0, SortOptions { descending: self.name == "min", ..RISING })],
            _ if self.supports_within_group_clause() && order.is_empty() => order.push((0, RISING)),
            _ if keep == Keep::Distinct && !self.keeps_row_order => {
                order.extend(compared.clone().map(|column| (column, RISING)))
            }
            _ => {}
        }
        let (result, joins_values) = (call.return_field.clone(), self.name.ends_with("_agg"));
        Ok(BufferedState::boxed(BufferSpec {
            fields,
            width,
            compared,
            order,
            keep,
            skips_nulls,
            slides,
            joins_values,
            result,
            finish,
        }))
    }
}

fn unbound() -> Error {
    Error::internal("an aggregate was not bound")
}

/// Computes a summary from buffered rows, for a call that first had to sort them or drop duplicates.
fn summed(groups: &Groups<'_>, wanted: Wanted) -> Result<arrow::array::ArrayRef> {
    let mut state = wanted.make_any::<SummarizedMaker>().ok_or_else(unbound)?(groups.columns.len());
    let of_rows = Vec::from_iter(groups.ranges().enumerate().flat_map(|(group, rows)| rows.map(move |_| group)));
    let count = groups.offsets.len() - 1;
    state.update(groups.columns, None, GroupIndices { groups: Some(&of_rows), count })?;
    state.results(count)
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        any_arguments()
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Err(unbound().into())
    }

    fn return_field(&self, arguments: &[FieldRef]) -> DataFusionResult<FieldRef> {
        Ok(Arc::new(self.result(arguments).ok_or_else(unbound)?.with_name(self.name)))
    }

    fn default_value(&self, data_type: &DataType) -> DataFusionResult<ScalarValue> {
        match definition(self.name) {
            Some(function) => Ok((function.empty)()),
            None if self.name == "regr_count" => Ok(0_i64.into()),
            None => data_type.try_into(),
        }
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> DataFusionResult<Vec<FieldRef>> {
        let (value, arguments) = (&call.input_fields[0], call.input_fields.iter());
        if let Some(theirs) = self.delegate(value) {
            return theirs.state_fields(call);
        }
        let types = match self.is_summed(value, &call.return_field, call.is_distinct, !call.ordering_fields.is_empty())
        {
            true => Vec::from_iter([SUMMARY_TYPE].into_iter().chain(arguments.map(|field| field.data_type().clone()))),
            false => arguments.chain(call.ordering_fields).map(|field| state_type(field.data_type())).collect(),
        };
        let field = |(index, data_type)| Arc::new(Field::new(format!("{}[{index}]", call.name), data_type, true));
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> DataFusionResult<Box<dyn Accumulator>> {
        match self.delegate(&call.expr_fields[0]) {
            Some(theirs) => theirs.accumulator(call),
            None => Ok(SingleAccumulator::boxed(self.state(&call, false)?, false)),
        }
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs<'_>) -> DataFusionResult<Box<dyn Accumulator>> {
        match self.delegate(&call.expr_fields[0]) {
            Some(theirs) => theirs.create_sliding_accumulator(call),
            None => Ok(SingleAccumulator::boxed(self.state(&call, true)?, true)),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs<'_>) -> bool {
        self.delegate(&call.expr_fields[0]).is_none_or(|theirs| theirs.groups_accumulator_supported(call))
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs<'_>) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        match self.delegate(&call.expr_fields[0]) {
            Some(theirs) => theirs.create_groups_accumulator(call),
            None => Ok(GroupedAccumulator::boxed(self.state(&call, false)?)),
        }
    }

    /// The aggregate sorts its own rows, so it needs the sort keys as inputs, but no order.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> DataFusionResult<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    /// Only DataFusion's own aggregates use statistics, which say nothing of NaN or of the order of sort keys.
    fn value_from_stats(&self, statistics: &StatisticsArgs<'_>) -> Option<ScalarValue> {
        self.delegate(&Field::new("", statistics.return_type.clone(), true))?.value_from_stats(statistics)
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.name, "array_agg" | "first_value" | "last_value")
    }

    fn supports_within_group_clause(&self) -> bool {
        matches!(self.name, "percentile_cont" | "quantile_cont" | "percentile_disc" | "mode")
    }
}
