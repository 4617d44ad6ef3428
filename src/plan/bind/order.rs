//! Makes rows that tie in a pattern's `ORDER BY` keep their source order.
//!
//! Files, `VALUES`, filters and projections deliver rows in that order already. Where a plan does not,
//! it is given columns to sort by.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, Union, lit,
};

use crate::error::{Code, Error, Result};
use crate::operator::STAMP_NAMES;
use crate::plan::lineage;
use crate::plan::node::PatternNode;
use crate::plan::source::{ParquetTable, StreamTable};
use crate::store::POSITION;

/// A plan, and the names of the columns that were added to it.
pub(super) type Extended = (LogicalPlan, Vec<String>);

/// Returns the plan, and the columns that break ties. `rising` is the column that it is ordered by first,
/// if that order is ascending.
pub(super) fn keep_source_order(
    plan: LogicalPlan,
    rising: Option<usize>,
    is_in_stream_order: bool,
) -> Result<(LogicalPlan, Vec<Column>)> {
    let scanned = rising.and_then(|column| lineage::origin(&plan, column).1);
    let mut numbering = Numbering { added: 0 };
    let (plan, names) = extend_source(&plan, &mut |source| match ParquetTable::in_place_of(source, scanned)? {
        Some(scan) => Ok((scan, Vec::new())),
        None if is_in_stream_order && StreamTable::of(source).is_some() => Ok((source.clone(), Vec::new())),
        None => numbering.where_needed(source),
    })?;
    Ok((plan, names.into_iter().map(Column::from_name).collect()))
}

/// Replaces the node below the filters and projections of `plan`, and passes its new columns up.
pub(super) fn extend_source(
    plan: &LogicalPlan,
    extend: &mut dyn FnMut(&LogicalPlan) -> Result<Extended>,
) -> Result<Extended> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let (input, names) = extend_source(&projection.input, extend)?;
            let exprs =
                projection.expr.iter().cloned().chain(names.iter().map(|name| Expr::Column(Column::from_name(name))));
            Ok((LogicalPlanBuilder::new(input).project(exprs)?.build()?, names))
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            let (input, names) = extend_source(plan.inputs()[0], extend)?;
            Ok((plan.with_new_exprs(plan.expressions(), vec![input])?, names))
        }
        _ => extend(plan),
    }
}

struct Numbering {
    added: usize,
}

impl Numbering {
    fn name(&mut self) -> String {
        self.added += 1;
        format!("__reprise_order_{}", self.added)
    }

    /// The columns of `plan`, and then the column `ordinal` of `wider`.
    fn add(&mut self, plan: &LogicalPlan, wider: LogicalPlan, ordinal: &str) -> Result<Extended> {
        let (name, ordinal) =
            (self.name(), Column::from(wider.schema().qualified_field_with_unqualified_name(ordinal)?));
        let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain([Expr::Column(ordinal).alias(&name)]);
        Ok((LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::new(wider))?), vec![name]))
    }

    fn where_needed(&mut self, plan: &LogicalPlan) -> Result<Extended> {
        if let Some(table) = StreamTable::of(plan) {
            return self.add(plan, table.scan_with_hidden_columns(plan)?, POSITION);
        }
        if let Some(node) = PatternNode::of(plan) {
            return self.add(plan, node.with_stamps()?, STAMP_NAMES[0]);
        }
        let reorders = match plan {
            LogicalPlan::Union(union) => return self.union(plan, &union.inputs, false),
            LogicalPlan::Limit(_) | LogicalPlan::Unnest(_) => {
                let (input, names) = extend_source(plan.inputs()[0], &mut |source| self.where_needed(source))?;
                let expressions = if let LogicalPlan::Limit(_) = plan { plan.expressions() } else { Vec::new() };
                return Ok((
                    if names.is_empty() { plan.clone() } else { plan.with_new_exprs(expressions, vec![input])? },
                    names,
                ));
            }
            LogicalPlan::Join(join) => {
                matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
            }
            other => matches!(other, LogicalPlan::Window(_)),
        };
        if !reorders {
            return Ok((plan.clone(), Vec::new()));
        }
        let (inputs, names): (Vec<_>, Vec<_>) =
            plan.inputs().into_iter().map(|input| self.always(input)).collect::<Result<_>>()?;
        Ok((plan.with_new_exprs(plan.expressions(), inputs)?, names.concat()))
    }

    /// For the input of a step that may reorder rows.
    fn always(&mut self, plan: &LogicalPlan) -> Result<Extended> {
        extend_source(plan, &mut |source| match source {
            LogicalPlan::Union(union) => self.union(source, &union.inputs, true),
            LogicalPlan::Limit(_) if !matches!(lineage::source_of(source.inputs()[0]), LogicalPlan::Sort(_)) => {
                let (input, names) = self.always(source.inputs()[0])?;
                Ok((source.with_new_exprs(source.expressions(), vec![input])?, names))
            }
            _ => match self.where_needed(source)? {
                // The elements of one row have that row's columns, and come in their order.
                (plan, names) if names.is_empty() || matches!(source, LogicalPlan::Unnest(_)) => {
                    let name = self.name();
                    Ok((
                        LogicalPlanBuilder::new(plan).window([row_number().alias(&name)])?.build()?,
                        [names, vec![name]].concat(),
                    ))
                }
                extended => Ok(extended),
            },
        })
    }

    /// Its rows are in order of branch, and then of their number in the branch.
    fn union(&mut self, plan: &LogicalPlan, branches: &[Arc<LogicalPlan>], is_needed: bool) -> Result<Extended> {
        let mut has_columns = |branch: &Arc<_>| {
            extend_source(branch, &mut |source| self.where_needed(source)).map(|(_, names)| !names.is_empty())
        };
        if !is_needed && !branches.iter().map(&mut has_columns).collect::<Result<Vec<_>>>()?.contains(&true) {
            return Ok((plan.clone(), Vec::new()));
        }
        let (names, mut numbered) = (vec![self.name(), self.name()], Vec::new());
        for (index, branch) in (0_i64..).zip(branches) {
            let (extended, keys) = self.always(branch)?;
            let order = keys.into_iter().map(|key| Expr::Column(Column::from_name(key)).sort(true, false)).collect();
            let ranked =
                LogicalPlanBuilder::new(extended).window([row_number().order_by(order).build()?.alias(&names[1])])?;
            let own = branch.schema().columns().into_iter().zip(plan.schema().iter());
            let own =
                own.map(|(column, (table, field))| Expr::Column(column).alias_qualified(table.cloned(), field.name()));
            let added = [lit(index).alias(&names[0]), Expr::Column(Column::from_name(&names[1]))];
            numbered.push(Arc::new(ranked.project(own.chain(added))?.build()?));
        }
        Ok((LogicalPlan::Union(Union::try_new_with_loose_types(numbered)?), names))
    }
}

/// For ordering derived rows by a time before the one at which they were known.
pub(in crate::plan) fn sees_the_future(what: &str) -> Error {
    Code::Invalid
        .error(format!("{what} needs rows in the order in which they were known, and this ORDER BY would see the future"))
        .with_hint("Add MATCH_DECIDED_AT() AS known to the inner pattern's MEASURES and ORDER BY known, or by _time for stored results.")
}
