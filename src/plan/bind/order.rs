//! Makes rows that tie in the `ORDER BY` of a pattern or a window keep their source order.
//!
//! Files, `VALUES`, filters, projections and time windows deliver rows in that order already. Where a plan does
//! not, it is given columns to sort by. A continuous query has the same columns, and so breaks ties alike.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, JoinType, LogicalPlan, LogicalPlanBuilder, Union, WindowFrame, WindowFrameBound,
    WindowFrameUnits, cast, ident, lit,
};

use super::context::only;
use crate::error::{Code, Error, Result};
use crate::operator::{Kind, Order, RISING, STAMP_NAMES, TimeRole};
use crate::plan::lineage::{self, ORDER_PREFIX};
use crate::plan::node::OperatorNode;
use crate::plan::source::{ParquetTable, StreamTable};
use crate::plan::time_role::time_role;
use crate::store::POSITION;

/// A plan, and the names of the columns that were added to it.
pub(super) type Extended = (LogicalPlan, Vec<String>);

/// Adds columns to the node that is the source of a plan's rows.
type Extender<'a> = dyn FnMut(&LogicalPlan) -> Result<Extended> + 'a;

/// Replaces the node below the filters and projections of `plan`, and passes its new columns up.
pub(super) fn extend_source(plan: &LogicalPlan, extend: &mut Extender<'_>) -> Result<Extended> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let (input, names) = extend_source(&projection.input, extend)?;
            let exprs = projection.expr.iter().cloned().chain(names.iter().map(ident));
            Ok((LogicalPlanBuilder::new(input).project(exprs)?.build()?, names))
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            let (input, names) = extend_source(plan.inputs()[0], extend)?;
            Ok((plan.with_new_exprs(plan.expressions(), vec![input])?, names))
        }
        _ => extend(plan),
    }
}

/// Adds the columns that break ties.
pub(super) struct Numbering {
    last: usize,
}

impl Numbering {
    /// Its names differ from those that these plans have.
    pub fn after<'a>(plans: impl IntoIterator<Item = &'a LogicalPlan>) -> Self {
        let mut last = 0;
        for plan in plans {
            _ = plan.apply(|plan| {
                let numbers = plan.schema().fields().iter().filter_map(|field| field.name().strip_prefix(ORDER_PREFIX));
                last = numbers.filter_map(|number| number.parse().ok()).fold(last, usize::max);
                Ok(TreeNodeRecursion::Continue)
            });
        }
        Self { last }
    }

    /// Returns the plan, and the columns that break ties. `rising` is the column that it is ordered by first,
    /// if that order is ascending.
    pub fn break_ties(&mut self, plan: &LogicalPlan, rising: Option<usize>, is_ordered: bool) -> Result<Extended> {
        let scanned = rising.and_then(|column| lineage::origin(plan, column).1);
        let is_in_stream_order = !is_ordered || rising.is_some_and(|column| time_role(plan, column) == TimeRole::Event);
        let has_that_order = |node: &OperatorNode| node.rising_column() == scanned && node.orders[0].asked == 1;
        let is_in_order = |source: &LogicalPlan| {
            is_in_stream_order && StreamTable::of(source).is_some()
                || scanned.is_some() && OperatorNode::of(source).is_some_and(has_that_order)
        };
        extend_source(plan, &mut |source| match ParquetTable::in_place_of(source, scanned)? {
            Some(scan) => Ok((scan, Vec::new())),
            None if is_in_order(source) => Ok((source.clone(), Vec::new())),
            None => self.where_needed(source),
        })
    }

    /// The input of an operator that needs it in the order of `keys`.
    pub fn sorted(&mut self, plan: LogicalPlan, keys: &[(usize, SortOptions)]) -> Result<(LogicalPlan, Order)> {
        let rising = keys.first().filter(|(_, options)| !options.descending).map(|(column, _)| *column);
        let (extended, ties) = self.break_ties(&plan, rising, !keys.is_empty())?;
        let asked = keys.iter().map(|&(column, options)| (plan.schema().qualified_field(column).into(), options));
        let all = asked.chain(ties.into_iter().map(|name| (Column::from_name(name), RISING))).collect();
        Ok((extended, Order { keys: all, asked: keys.len(), offset: Some(0), disorder: None, place: None }))
    }

    fn name(&mut self) -> String {
        self.last += 1;
        format!("{ORDER_PREFIX}{}", self.last)
    }

    /// The columns of `plan`, and then the column `ordinal` of `wider`.
    fn add(&mut self, plan: &LogicalPlan, wider: LogicalPlan, ordinal: &str) -> Result<Extended> {
        let ordinal = Column::from(wider.schema().qualified_field_with_unqualified_name(ordinal)?);
        let name = self.name();
        let exprs = plan.schema().columns().into_iter().map(Expr::Column).chain([Expr::Column(ordinal).alias(&name)]);
        Ok((only(wider, exprs)?, vec![name]))
    }

    fn where_needed(&mut self, plan: &LogicalPlan) -> Result<Extended> {
        if let Some(table) = StreamTable::of(plan) {
            return self.add(plan, table.scan_with_hidden_columns(plan)?, POSITION);
        }
        if let Some(node) = OperatorNode::of_pattern(plan) {
            return self.add(plan, node.with_stamps()?, STAMP_NAMES[0]);
        }
        let reorders = match plan {
            LogicalPlan::Union(union) => return self.union(plan, &union.inputs, false),
            LogicalPlan::Limit(_) | LogicalPlan::Unnest(_) => {
                let (input, names) = extend_source(plan.inputs()[0], &mut |source| self.where_needed(source))?;
                let expressions = if let LogicalPlan::Limit(_) = plan { plan.expressions() } else { Vec::new() };
                let plan = if names.is_empty() { plan.clone() } else { plan.with_new_exprs(expressions, vec![input])? };
                return Ok((plan, names));
            }
            LogicalPlan::Join(join) => {
                matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
            }
            _ if let Some(node) = OperatorNode::of(plan) => matches!(*node.kind, Kind::Sliding(_) | Kind::AsOf(_)),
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
    pub fn always(&mut self, plan: &LogicalPlan) -> Result<Extended> {
        extend_source(plan, &mut |source| match source {
            LogicalPlan::Union(union) => self.union(source, &union.inputs, true),
            LogicalPlan::Limit(_) if !matches!(lineage::source_of(source.inputs()[0]), LogicalPlan::Sort(_)) => {
                let (input, names) = self.always(source.inputs()[0])?;
                Ok((source.with_new_exprs(source.expressions(), vec![input])?, names))
            }
            _ => {
                let (plan, mut names) = self.where_needed(source)?;
                // The elements of one row, and the rows of one match, have the same columns and come in their order.
                let has_ties = matches!(source, LogicalPlan::Unnest(_)) || OperatorNode::of_pattern(source).is_some();
                if !names.is_empty() && !has_ties {
                    return Ok((plan, names));
                }
                let name = self.name();
                // The frame changes nothing. It keeps the optimizer from taking two such calls for one.
                let start = WindowFrameBound::Preceding((self.last as u64).into());
                let frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, start, WindowFrameBound::CurrentRow);
                let number = row_number().window_frame(frame).build()?.alias(&name);
                names.push(name);
                Ok((LogicalPlanBuilder::new(plan).window([number])?.build()?, names))
            }
        })
    }

    /// Its rows are in order of branch, and then in the order of their branch.
    fn union(&mut self, plan: &LogicalPlan, branches: &[Arc<LogicalPlan>], is_needed: bool) -> Result<Extended> {
        let mut has_columns = |branch: &Arc<_>| {
            extend_source(branch, &mut |source| self.where_needed(source)).map(|(_, names)| !names.is_empty())
        };
        let is_needed = is_needed || lineage::reads_stream(plan);
        if !is_needed && !branches.iter().map(&mut has_columns).collect::<Result<Vec<_>>>()?.contains(&true) {
            return Ok((plan.clone(), Vec::new()));
        }
        let extended: Vec<_> = branches.iter().map(|branch| self.always(branch)).collect::<Result<_>>()?;
        let most = extended.iter().map(|(_, keys)| keys.len()).max().unwrap_or(0);
        let (names, mut numbered) = (Vec::from_iter((0..=most).map(|_| self.name())), Vec::new());
        for ((index, branch), (extended, keys)) in (0_i64..).zip(branches).zip(extended) {
            let own = branch.schema().columns().into_iter().zip(plan.schema().iter());
            let own =
                own.map(|(column, (table, field))| Expr::Column(column).alias_qualified(table.cloned(), field.name()));
            let keys = keys.into_iter().map(|key| cast(ident(key), DataType::Int64));
            let added = [lit(index)].into_iter().chain(keys).chain(std::iter::repeat(lit(0_i64)));
            numbered.push(Arc::new(only(extended, own.chain(added.zip(&names).map(|(key, name)| key.alias(name))))?));
        }
        Ok((LogicalPlan::Union(Union::try_new_with_loose_types(numbered)?), names))
    }
}

/// PostgreSQL sorts rows before it expands the sets in their select list, so the elements of a row keep their order.
pub(in crate::plan) fn keep_order_of_elements(plan: LogicalPlan) -> Result<LogicalPlan> {
    let kept = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Sort(mut sort) if matches!(lineage::source_of(&sort.input), LogicalPlan::Unnest(_)) => {
            let (columns, name) = (sort.input.schema().columns(), Numbering::after([&*sort.input]).name());
            sort.input =
                Arc::new(LogicalPlanBuilder::new_from_arc(sort.input).window([row_number().alias(&name)])?.build()?);
            sort.expr.push(ident(name).sort(true, false));
            Ok(Transformed::yes(only(LogicalPlan::Sort(sort), columns.into_iter().map(Expr::Column))?))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(kept?.data)
}

/// Fails if a column of this `role` has a time before its row is known. `what` is that which is ordered by it.
pub(super) fn check_order_is_known(role: TimeRole, what: &str) -> Result<()> {
    let is_early = matches!(role, TimeRole::BeforeKnown | TimeRole::WindowStart { .. });
    if is_early { Err(sees_the_future(what)) } else { Ok(()) }
}

/// For ordering derived rows by a time before the one at which they were known.
pub(in crate::plan) fn sees_the_future(what: &str) -> Error {
    Code::Invalid
        .error(format!("{what} needs rows in the order in which they were known, and this order would see the future"))
        .with_hint("Use window_end for a window, and _time for stored results. For a pattern, add MATCH_DECIDED_AT() AS known to its MEASURES and ORDER BY known.")
}
