//! Binds `JOIN … ON … RECENCY`, and the `GROUP BY` of its left side.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Dependency, FunctionalDependence, FunctionalDependencies};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use sqlparser::ast::{Join, JoinOperator, Spanned};

use super::context::Context;
use super::order::{check_order_is_known, extend_source};
use crate::error::{Code, Error, Result};
use crate::operator::{CorrelationSpec, Grouping, Kind, OperatorSpec, Recognition, STAMP_NAMES};
use crate::pattern::RowsPerMatch;
use crate::plan::names::match_column;
use crate::plan::{OperatorNode, look_ahead, subqueries};
use crate::sql::recency_of;

pub(super) fn bind(context: &mut Context<'_>, sides: [LogicalPlan; 2], join: &Join) -> Result<LogicalPlan> {
    let (on, recency, span) = recency_of(join).ok_or_else(|| Error::internal("a correlation has no RECENCY"))?;
    let is_left_join = match join.join_operator {
        JoinOperator::Join(_) | JoinOperator::Inner(_) => false,
        JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => true,
        _ => return Err(Code::Unsupported.error("RECENCY works only with JOIN and LEFT JOIN").at(span)),
    };
    let input = |side, name| stamped(side, name).map_err(|error| error.at(span));
    let inputs = vec![input(&sides[0], "left")?, input(&sides[1], "right")?];

    let nullable = |side: &LogicalPlan| -> Vec<_> {
        let fields = side.schema().iter();
        fields.map(|(table, field)| (table.cloned(), Arc::new(Field::clone(field).with_nullable(true)))).collect()
    };
    let left_width = sides[0].schema().fields().len();
    let number = vec![(None, Arc::new(Field::new(match_column(span), DataType::Int64, false)))];
    // That the number determines the left columns is what lets `GROUP BY live` select them.
    let determines_left =
        FunctionalDependence::new(vec![left_width], (0..=left_width).collect(), false).with_mode(Dependency::Multi);
    let pairs =
        DFSchema::new_with_metadata([nullable(&sides[0]), number, nullable(&sides[1])].concat(), Default::default())?;
    let clash = |error| Error::from(error).with_hint("Give the two sides different aliases.").at(span);
    pairs.check_names().map_err(clash)?;
    let pairs = Arc::new(pairs.with_functional_dependencies(FunctionalDependencies::new(vec![determines_left]))?);

    let (on_span, on) = (on.span(), context.expression(on, &pairs)?);
    if !matches!(on.get_type(&pairs)?, DataType::Boolean | DataType::Null) {
        return Err(Code::TypeMismatch.error("the ON condition must be boolean").at(on_span));
    }
    if subqueries::is_in(&on) {
        let error = Code::Unsupported.error("the ON of a correlation cannot have a subquery");
        return Err(error.with_hint("Move it to WHERE.").at(on_span));
    }
    let (recency, settings) = (context.planner.duration(&recency, "RECENCY")?, context.planner.correlation);
    let spec = CorrelationSpec { pairs, left_width, on, recency, is_left_join, grouping: None, settings, choice: None };
    OperatorNode::pattern(Kind::Correlate(spec), inputs)
}

/// Checks one side of a correlation, and adds the stamps of its matches to its columns.
fn stamped(side: &LogicalPlan, name: &str) -> Result<LogicalPlan> {
    let refuse =
        |what: &str, hint: &str| Err(Code::Invalid.error(format!("the {name} side of RECENCY {what}")).with_hint(hint));
    let extended = extend_source(side, &mut |source| {
        let Some((node, Recognition { spec, order_role, .. })) = OperatorNode::of_match(source) else {
            let hint = "A view or subquery will do, if it only filters and projects one.";
            return refuse("must be a MATCH_RECOGNIZE", hint);
        };
        if spec.rows_per_match != RowsPerMatch::One {
            return refuse("must have ONE ROW PER MATCH", "Use array_agg for a match's rows.");
        }
        if !spec.is_ordered_by_time {
            return refuse("must be in order of time", "Start its ORDER BY with a timestamp or date, ascending.");
        }
        if name == "right" {
            check_order_is_known(*order_role, "the right side of RECENCY")?;
            look_ahead::check(&node.inputs[0], Some(spec.order_by[0].0), "the precedents")?;
        }
        Ok((node.with_stamps()?, STAMP_NAMES.map(String::from).into()))
    });
    Ok(extended?.0)
}

/// Moves a `GROUP BY` of a left side into its correlation, which folds pairs as it finds them.
pub(super) fn fuse(aggregate: &Aggregate) -> Option<Result<LogicalPlan>> {
    let (filter, input) = match &*aggregate.input {
        LogicalPlan::Filter(filter) => (Some(filter.predicate.clone()), &*filter.input),
        input => (None, input),
    };
    let node = OperatorNode::of(input)?;
    let Kind::Correlate(spec) = &*node.kind else { return None };
    let index_of = |column| spec.pairs.index_of_column(column).ok();
    let Aggregate { group_expr: keys, aggr_expr: aggregates, schema, .. } = aggregate;
    let is_left = |column| index_of(column).is_some_and(|index| index <= spec.left_width);
    let by_match = keys.iter().any(|key| key.try_as_col().and_then(index_of) == Some(spec.left_width));
    let by_left_only = keys.iter().flat_map(Expr::column_refs).all(is_left);
    let grouping = Grouping { filter, keys: keys.clone(), aggregates: aggregates.clone(), schema: schema.clone() };
    let fused = CorrelationSpec { grouping: Some(grouping), ..CorrelationSpec::clone(spec) };
    let can_fuse =
        spec.grouping.is_none() && by_match && by_left_only && !fused.expressions().into_iter().any(subqueries::is_in);
    can_fuse.then(|| OperatorNode::pattern(Kind::Correlate(fused), node.inputs.clone()))
}
