//! Aggregates and window functions.

use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{AggregateFunction, Sort, WindowFunction};

use super::bind::Binder;
use super::typed::Typed;
use crate::error::Result;

fn arguments(binder: &Binder<'_>, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
    Ok(binder.in_datafusion_types(binder.bind_all(exprs)?)?.into_iter().map(Typed::into_expr).collect())
}

fn sorts(binder: &Binder<'_>, keys: Vec<Sort>) -> Result<Vec<Sort>> {
    keys.into_iter().map(|key| Ok(Sort { expr: binder.bind(key.expr)?.into_expr(), ..key })).collect()
}

fn filter(binder: &Binder<'_>, filter: Option<Box<Expr>>) -> Result<Option<Box<Expr>>> {
    filter.map(|filter| binder.condition(*filter, "FILTER").map(Box::new)).transpose()
}

pub(super) fn bind_aggregate(binder: &Binder<'_>, mut call: AggregateFunction) -> Result<Typed> {
    call.params.args = arguments(binder, call.params.args)?;
    call.params.order_by = sorts(binder, call.params.order_by)?;
    call.params.filter = filter(binder, call.params.filter)?;
    binder.typed(Expr::AggregateFunction(call))
}

pub(super) fn bind_window(binder: &Binder<'_>, mut call: WindowFunction) -> Result<Typed> {
    call.params.args = arguments(binder, call.params.args)?;
    call.params.partition_by = binder.bind_all(call.params.partition_by)?.into_iter().map(Typed::into_expr).collect();
    call.params.order_by = sorts(binder, call.params.order_by)?;
    call.params.filter = filter(binder, call.params.filter)?;
    binder.typed(call.into())
}
