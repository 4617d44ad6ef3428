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

use super::buffered::{BufferSpec, BufferedState, Groups, Keep};
use super::finish;
use super::state::StateAccumulator;
use super::summarized::{self, SUMMARY_TYPE};
use super::summary::definition;
use crate::error::{Error, Result};
use crate::expr::syntax::any_arguments;
use crate::kernels::cancellation;
use crate::types::{Type, list_of, numeric, order, plain_field, type_only};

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

    fn is_extreme(&self) -> bool {
        matches!(self.name, "min" | "max")
    }

    /// Returns DataFusion's `min` or `max`, if that can stand in for this aggregate. They agree with PostgreSQL except
    /// on floats and on types that have sort keys.
    fn delegate(&self, value: &Field) -> Option<Arc<AggregateUDF>> {
        let agrees = self.is_extreme() && !value.data_type().is_floating() && order::key_type(value).is_none();
        agrees.then(|| if self.name == "min" { min_udaf() } else { max_udaf() })
    }

    fn result(&self, arguments: &[FieldRef]) -> Option<Field> {
        let value = arguments.first()?;
        Some(match (self.name, Type::of(value)) {
            ("sum", Type::Int2 | Type::Int4) | ("regr_count", _) => Type::Int8.field(),
            ("sum", Type::Int8 | Type::Numeric) => {
                let (_, scale) = numeric::shape(value.data_type())?;
                plain_field(numeric::result_type([value.data_type()], numeric::MAX_DIGITS, scale))
            }
            ("avg", Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric) => plain_field(numeric::QUOTIENT),
            ("avg", Type::Interval) | ("sum" | "min" | "max" | "first_value" | "last_value", _) => type_only(value),
            ("bit_and" | "bit_or" | "bit_xor" | "bool_and" | "bool_or", _) => type_only(value),
            ("string_agg", Type::Bytea) => Type::Bytea.field(),
            ("string_agg", _) => Type::Text.field(),
            ("array_agg", _) => list_of(value),
            ("json_agg" | "json_object_agg", _) => Type::Json.field(),
            ("jsonb_agg" | "jsonb_object_agg", _) => Type::Jsonb.field(),
            ("percentile_cont" | "percentile_disc", _) if arguments.last()?.data_type().is_nested() => list_of(value),
            ("percentile_cont" | "percentile_disc" | "mode", _) => type_only(value),
            _ => definition(self.name).map_or(Type::Float8, |it| it.result).field(),
        })
    }

    /// Whether the rows can be summarised as they come, with no need to sort them or to drop duplicates.
    fn is_incremental(&self, is_distinct: bool, is_ordered: bool) -> bool {
        (self.is_extreme() || !is_distinct) && !is_ordered
    }

    fn state_accumulator(&self, call: &AccumulatorArgs<'_>, slides: bool) -> Result<Box<StateAccumulator>> {
        let state = match summarized::state(self.name, call.expr_fields, &call.return_field, slides) {
            Some(state) if self.is_incremental(call.is_distinct, !call.order_bys.is_empty()) => state,
            _ => BufferedState::boxed(self.buffer_spec(call, slides)?),
        };
        Ok(StateAccumulator::boxed(state, slides))
    }

    fn buffer_spec(&self, call: &AccumulatorArgs<'_>, slides: bool) -> Result<BufferSpec> {
        let (name, width, result) = (self.name, call.expr_fields.len(), call.return_field.clone());
        let (finish, skips_nulls): (fn(&Groups<'_>) -> _, _) = match name {
            "array_agg" => (finish::array, call.ignore_nulls),
            "first_value" | "last_value" => (finish::only_value, call.ignore_nulls),
            "min" | "max" => (finish::only_value, true),
            "string_agg" => (finish::joined, true),
            "json_agg" | "jsonb_agg" => (finish::json_array, false),
            "json_object_agg" | "jsonb_object_agg" => (finish::json_object, false),
            "mode" => (finish::mode, true),
            "percentile_cont" => (finish::continuous_percentile, true),
            "percentile_disc" => (finish::discrete_percentile, true),
            _ => (finish::summary, true),
        };
        let keep = match name {
            "first_value" => Keep::First,
            "last_value" | "min" | "max" => Keep::Last,
            _ if call.is_distinct => Keep::Distinct,
            _ => Keep::All,
        };
        // A JSON aggregate has two arguments that make its document. `DISTINCT` compares the original values, which
        // follow them.
        let compared = if name.starts_with("json") { 2..width } else { 0..width };
        let keys = call.order_bys.iter().map(|key| key.expr.return_field(call.schema));
        let fields = [call.expr_fields, &keys.collect::<DataFusionResult<Vec<_>>>()?].concat();
        let mut order = Vec::from_iter((width..).zip(call.order_bys.iter().map(|key| key.options)));
        match name {
            // Of equal values, PostgreSQL returns the last.
            "min" | "max" => order = vec![(0, SortOptions { descending: name == "min", ..RISING })],
            _ if self.supports_within_group_clause() && order.is_empty() => order.push((0, RISING)),
            _ if keep == Keep::Distinct && !self.keeps_row_order => {
                order.extend(compared.clone().map(|column| (column, RISING)))
            }
            _ => {}
        }
        let finish = Box::new(finish);
        Ok(BufferSpec { name, fields, width, compared, order, keep, skips_nulls, slides, result, finish })
    }
}

/// Returns the variant of an aggregate whose `DISTINCT` keeps the order of the rows, for patterns, time windows and
/// correlations. Returns `None` for one of DataFusion's, whose `DISTINCT` has no certain order.
pub(crate) fn in_row_order(function: &AggregateUDF) -> Option<Arc<AggregateUDF>> {
    Some(Arc::new(Aggregate { keeps_row_order: true, ..Aggregate::of(function)?.clone() }.into()))
}

fn unbound() -> Error {
    Error::internal("an aggregate was not bound")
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
        cancellation::check()?;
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
        if let Some(theirs) = self.delegate(&call.input_fields[0]) {
            return theirs.state_fields(call);
        }
        let has_summary = summarized::state(self.name, call.input_fields, &call.return_field, false).is_some();
        let inputs = call.input_fields.iter().chain(call.ordering_fields).map(|field| field.data_type().clone());
        let types = match has_summary && self.is_incremental(call.is_distinct, !call.ordering_fields.is_empty()) {
            true => Vec::from_iter([SUMMARY_TYPE].into_iter().chain(inputs)),
            // Each column of the buffered rows is passed on as a list for each group.
            false => inputs.map(|input| DataType::new_list(input, true)).collect(),
        };
        let field = |(index, data_type)| Arc::new(Field::new(format!("{}[{index}]", call.name), data_type, true));
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> DataFusionResult<Box<dyn Accumulator>> {
        match self.delegate(&call.expr_fields[0]) {
            Some(theirs) => theirs.accumulator(call),
            None => Ok(self.state_accumulator(&call, false)?),
        }
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs<'_>) -> DataFusionResult<Box<dyn Accumulator>> {
        match self.delegate(&call.expr_fields[0]) {
            Some(theirs) => theirs.create_sliding_accumulator(call),
            None => Ok(self.state_accumulator(&call, true)?),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs<'_>) -> bool {
        self.delegate(&call.expr_fields[0]).is_none_or(|theirs| theirs.groups_accumulator_supported(call))
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs<'_>) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        match self.delegate(&call.expr_fields[0]) {
            Some(theirs) => theirs.create_groups_accumulator(call),
            None => Ok(self.state_accumulator(&call, false)?),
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
        self.delegate(&plain_field(statistics.return_type.clone()))?.value_from_stats(statistics)
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.name, "array_agg" | "first_value" | "last_value")
    }

    fn supports_within_group_clause(&self) -> bool {
        matches!(self.name, "percentile_cont" | "quantile_cont" | "percentile_disc" | "mode")
    }
}
