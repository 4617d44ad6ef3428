//! Binds `TUMBLE`, `HOP` and `SESSION`.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use sqlparser::ast::{self, Spanned};

use super::clause::key_column;
use super::context::{Context, only};
use super::order::Numbering;
use crate::error::{Code, Result};
use crate::operator::{Grid, Kind, RISING, SessionSpec};
use crate::plan::constant::signed_nanoseconds;
use crate::plan::lineage::WINDOW_BOUNDS;
use crate::plan::node::OperatorNode;
use crate::plan::sort_keys::keyed;
use crate::render::type_name;
use crate::sql::{WindowCall, WindowFunction};
use crate::types::time;

/// How many windows a row may be in.
const MAX_OVERLAP: usize = 100_000;

pub(super) fn bind(context: &mut Context<'_>, call: &WindowCall, input: LogicalPlan) -> Result<LogicalPlan> {
    let (name, schema) = (call.function.name(), input.schema().clone());
    let time_column = key_column(&schema, &call.time, &format!("time of {name}"))?;
    let time_field = schema.field(time_column);
    if time::tick(time_field.data_type()).is_none() {
        let (column, found) = (time_field.name(), type_name(time_field.data_type()));
        let error = Code::TypeMismatch.error(format!("{name} needs a timestamp or a date, and {column} is {found}"));
        let hint = "Cast it in a subquery or a WITH, and give that as the first argument.";
        return Err(error.with_hint(hint).at(call.time.span()));
    }
    // The bounds of an inner window give way to the new ones.
    let is_bound = |column: &Column| WINDOW_BOUNDS.contains(&column.name());
    let hidden = |column: Column| match is_bound(&column) {
        true => Expr::Column(column.clone()).alias(format!("__reprise_inner_{}", column.flat_name())),
        false => Expr::Column(column),
    };
    let input = match schema.columns().iter().any(is_bound) {
        true => only(input, schema.columns().into_iter().map(hidden))?,
        false => input,
    };
    let kind = kind(context, call, input.schema())?;
    let bounds = WINDOW_BOUNDS.map(|name| Field::new(name, time::timestamp_type(time_field.data_type()), true));
    let own = Arc::new(DFSchema::from_unqualified_fields(Vec::from(bounds).into(), Default::default())?);
    let (input, mut order) = Numbering::after([&input]).sorted(input, &[(time_column, RISING)])?;
    (order.offset, order.place) = (Some(0), Some(call.time.span().into()));
    let shown = schema.columns().into_iter().filter(|column| !is_bound(column)).chain(own.columns());
    only(OperatorNode::plan(kind, vec![input], vec![order], own.clone())?, shown.map(Expr::Column))
}

fn kind(context: &mut Context<'_>, call: &WindowCall, input: &DFSchema) -> Result<Kind> {
    let (planner, name) = (context.planner, call.function.name());
    let length = |expr: &ast::Expr, what: &str| match planner.duration(expr, &format!("the {what} of {name}"))? {
        0 => {
            Err(Code::InvalidParameter.error(format!("the {what} of {name} must be longer than zero")).at(expr.span()))
        }
        nanoseconds => Ok(nanoseconds),
    };
    let (slide, size, offset) = match (call.function, &call.arguments[..]) {
        (WindowFunction::Tumble, [size, offset @ ..]) if offset.len() <= 1 => (size, size, offset.first()),
        (WindowFunction::Hop, [slide, size, offset @ ..]) if offset.len() <= 1 => (slide, size, offset.first()),
        (WindowFunction::Session, [gap, keys @ ..]) => {
            let keys = keys.iter().map(|key| keyed(context.expression(key.clone(), input)?, input));
            return Ok(Kind::Sessions(SessionSpec { gap: length(gap, "gap")?, keys: keys.collect::<Result<_>>()? }));
        }
        _ => return Err(call.function.misused()),
    };
    let offset = offset.map(|offset| {
        signed_nanoseconds(&planner.constant(offset)?, &format!("the offset of {name}"))
            .map_err(|error| error.at(offset.span()))
    });
    let grid = Grid { size: length(size, "size")?, slide: length(slide, "slide")?, offset: offset.unwrap_or(Ok(0))? };
    if grid.overlap() > MAX_OVERLAP {
        let message = format!("the size of HOP can be at most {MAX_OVERLAP} times its slide");
        return Err(Code::LimitExceeded.error(message).with_hint("For a result at every row, use OVER (… RANGE …)."));
    }
    Ok(Kind::Windows(grid))
}
