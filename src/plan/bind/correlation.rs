//! Binds `JOIN … ON … RECENCY`, and the `GROUP BY` of its left side.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Dependency, FunctionalDependence, FunctionalDependencies};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use sqlparser::ast::{Join, JoinOperator, Spanned};

use super::order::{extend_source, sees_the_future};
use crate::error::{Code, Error, Result};
use crate::operator::{CorrelationSpec, Grouping, Kind, OperatorSpec, STAMP_NAMES, TimeRole};
use crate::pattern::RowsPerMatch;
use crate::plan::look_ahead;
use crate::plan::names::match_column;
use crate::plan::node::OperatorNode;
use crate::plan::{Planner, subqueries};
use crate::sql::recency_of;

pub(super) fn bind(
    planner: &Planner,
    sides: [LogicalPlan; 2],
    join: &Join,
    context: &mut dyn RelationPlannerContext,
) -> datafusion::common::Result<LogicalPlan> {
    let (on, recency, span) = recency_of(join).ok_or_else(|| Error::internal("a correlation has no RECENCY"))?;
    let is_left_join = match join.join_operator {
        JoinOperator::Join(_) | JoinOperator::Inner(_) => false,
        JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => true,
        _ => return Err(Code::Unsupported.error("RECENCY works only with JOIN and LEFT JOIN").at(span).into()),
    };
    let inputs = [("left", &sides[0]), ("right", &sides[1])]
        .map(|(name, side)| stamped(side, name).map_err(|error| error.at(span)));
    let inputs = inputs.into_iter().collect::<Result<_>>()?;

    let nullable = |side: &LogicalPlan| -> Vec<_> {
        side.schema()
            .iter()
            .map(|(table, field)| (table.cloned(), Arc::new(Field::clone(field).with_nullable(true))))
            .collect()
    };
    let left_width = sides[0].schema().fields().len();
    let number = vec![(None, Arc::new(Field::new(match_column(span), DataType::Int64, false)))];
    // That the number determines the left columns is what lets `GROUP BY live` select them.
    let determines_left =
        FunctionalDependence::new(vec![left_width], (0..=left_width).collect(), false).with_mode(Dependency::Multi);
    let pairs =
        DFSchema::new_with_metadata([nullable(&sides[0]), number, nullable(&sides[1])].concat(), Default::default())?;
    pairs
        .check_names()
        .map_err(|error| Error::from(error).with_hint("Give the two sides different aliases.").at(span))?;
    let pairs = Arc::new(pairs.with_functional_dependencies(FunctionalDependencies::new(vec![determines_left]))?);

    let on_span = on.span();
    let on = super::plan_expression(on, &pairs, context)?;
    if !matches!(on.get_type(&pairs)?, DataType::Boolean | DataType::Null) {
        return Err(Code::TypeMismatch.error("the ON condition must be boolean").at(on_span).into());
    }
    if subqueries::is_in(&on) {
        return Err(Code::Unsupported
            .error("the ON of a correlation cannot have a subquery")
            .with_hint("Move it to WHERE.")
            .at(on_span)
            .into());
    }
    let spec = CorrelationSpec {
        pairs,
        left_width,
        on,
        recency: planner.duration(&recency, "RECENCY")?,
        is_left_join,
        grouping: None,
        settings: planner.correlation,
        choice: None,
    };
    Ok(OperatorNode::pattern(Kind::Correlate(spec), inputs)?)
}

fn stamped(side: &LogicalPlan, name: &str) -> Result<LogicalPlan> {
    let refuse =
        |what: &str, hint: &str| Err(Code::Invalid.error(format!("the {name} side of RECENCY {what}")).with_hint(hint));
    let extended = extend_source(side, &mut |source| match OperatorNode::of_match(source) {
        Some((node, recognition)) => match &recognition.spec {
            spec if spec.rows_per_match != RowsPerMatch::One => {
                refuse("must have ONE ROW PER MATCH", "Use array_agg for a match's rows.")
            }
            spec if !spec.is_ordered_by_time => {
                refuse("must be in order of time", "Start its ORDER BY with a timestamp or date, ascending.")
            }
            _ if name == "right"
                && matches!(recognition.order_role, TimeRole::BeforeKnown | TimeRole::WindowStart { .. }) =>
            {
                Err(sees_the_future("the right side of RECENCY"))
            }
            spec if name == "right"
                && let Err(error) = look_ahead::check(&node.inputs[0], Some(spec.order_by[0].0), "the precedents") =>
            {
                Err(error)
            }
            _ => Ok((node.with_stamps()?, STAMP_NAMES.map(String::from).into())),
        },
        _ => refuse("must be a MATCH_RECOGNIZE", "A view or subquery will do, if it only filters and projects one."),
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
    let keys = &aggregate.group_expr;
    let by_match = keys.iter().any(|key| key.try_as_col().and_then(index_of) == Some(spec.left_width));
    let by_left_only = keys
        .iter()
        .flat_map(Expr::column_refs)
        .all(|column| index_of(column).is_some_and(|index| index <= spec.left_width));
    let grouping = Grouping {
        filter,
        keys: keys.clone(),
        aggregates: aggregate.aggr_expr.clone(),
        schema: aggregate.schema.clone(),
    };
    let fused = CorrelationSpec { grouping: Some(grouping), ..CorrelationSpec::clone(spec) };
    let can_fuse =
        spec.grouping.is_none() && by_match && by_left_only && !fused.expressions().into_iter().any(subqueries::is_in);
    can_fuse.then(|| OperatorNode::pattern(Kind::Correlate(fused), node.inputs.clone()))
}
