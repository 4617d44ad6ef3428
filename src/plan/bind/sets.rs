//! Binds `UNION`, `INTERSECT`, `EXCEPT`, `VALUES` and the terms of a recursive query, with the types that PostgreSQL
//! gives their columns.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{DFSchema, ScalarValue, UnnestOptions};
use datafusion::functions::expr_fn::least;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::functions_nested::expr_fn::range;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, Values, col, lit,
};
use itertools::Itertools;
use sqlparser::ast::SetQuantifier::{All, AllByName, ByName, DistinctByName};
use sqlparser::ast::{self, Ident, Query, SetExpr, SetOperator, SetQuantifier};

use super::context::{Context, only};
use super::using::settle;
use crate::error::{Code, Error, Result};
use crate::expr::{Binder, Typed};
use crate::plan::names::{hidden_name, shown_name, with_shown_names};
use crate::plan::reshape::{FIRST_TERM, RECURSIVE_TERM};
use crate::plan::subqueries;
use crate::sql::compose::{derived, no_rows, query_of};
use crate::sql::{leading_exprs, relation};
use crate::types::{CastKind, Type, Zone, same_type, type_name};

/// A query whose columns have yet to get their common types. A quoted literal in its select list has none so far.
struct Branch {
    input: LogicalPlan,
    columns: Vec<Typed>,
    names: Vec<String>,
}

impl Branch {
    fn of(plan: LogicalPlan, zone: &Zone) -> Result<Self> {
        let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let (exprs, input) = match plan {
            LogicalPlan::Projection(projection) => (projection.expr, Arc::unwrap_or_clone(projection.input)),
            other => (other.schema().columns().into_iter().map(Expr::Column).collect(), other),
        };
        let binder = Binder::new(input.schema(), zone);
        let columns = exprs.into_iter().map(|expr| binder.typed(expr.unalias())).try_collect()?;
        Ok(Self { input, columns, names })
    }

    /// Puts its columns in the order of `names`, with NULL for those that it lacks.
    fn align(&mut self, names: &[String]) {
        let column = |name| self.names.iter().position(|own| own == name).map(|index| self.columns[index].clone());
        self.columns = names.iter().map(|name| column(name).unwrap_or(Typed::literal(ScalarValue::Null))).collect();
        self.names = names.into();
    }

    fn finish(self, fields: &[Field], kind: CastKind, zone: &Zone) -> Result<LogicalPlan> {
        let binder = Binder::new(self.input.schema(), zone);
        let cast =
            |(value, field): (Typed, &Field)| Ok(binder.cast(value, field, kind)?.into_expr().alias(field.name()));
        let exprs: Vec<_> = self.columns.into_iter().zip(fields).map(cast).collect::<Result<_>>()?;
        only(self.input, exprs)
    }
}

/// For an expression that has been desugared, and so is the left operand of the mark on its root.
fn is_literal(root: &ast::Expr) -> bool {
    matches!(root, ast::Expr::BinaryOp { left, .. } if matches!(**left, ast::Expr::Value(_) | ast::Expr::Nested(_)))
}

/// For each column before the first `*`, whether it is more than a literal.
fn computed_columns(branch: &SetExpr) -> Vec<bool> {
    let SetExpr::Select(select) = branch else { return Vec::new() };
    leading_exprs(&select.projection).map(|expr| !is_literal(expr)).collect()
}

/// Once it is bound, `'1'::TEXT` looks like `'1'`, but it cannot become a number.
fn fix_text(value: &mut Typed, is_computed: bool) {
    if is_computed && value.field.data_type().is_string() {
        value.sql_type = Type::of(&value.field);
    }
}

/// Names that differ. A repeated one is shown as it was.
fn distinct_names(names: &[String]) -> impl Iterator<Item = String> {
    names.iter().enumerate().map(|(index, name)| match names[..index].contains(name) {
        true => hidden_name(shown_name(name), names.len() + index).value,
        false => name.clone(),
    })
}

pub(super) fn bind(context: &mut Context<'_>, marker: &ast::TableAlias, query: Query) -> Result<LogicalPlan> {
    let plan = match *query.body {
        SetExpr::Select(_) => settle(context.sql.plan(derived(query, None))?)?,
        body => bind_body(context, body)?,
    };
    with_shown_names(match (marker.name.value.as_str(), &marker.columns[..]) {
        (FIRST_TERM, _) => first_term(plan, &context.planner.zone)?,
        (RECURSIVE_TERM, [table]) => recursive_term(context, plan, &table.name)?,
        _ => plan,
    })
}

fn bind_body(context: &mut Context<'_>, body: SetExpr) -> Result<LogicalPlan> {
    match body {
        SetExpr::SetOperation { op, set_quantifier, .. } => chain(context, body, (op, set_quantifier)),
        SetExpr::Values(rows) => values(context, rows),
        other => settle(context.sql.plan(derived(query_of(other), None))?),
    }
}

type Operation = (SetOperator, SetQuantifier);

/// Takes out the branches that `operation` joins, and leaves the shape of their tree.
fn take_branches(body: &mut SetExpr, operation: Operation) -> Vec<SetExpr> {
    match body {
        SetExpr::SetOperation { op, set_quantifier, left, right } if (*op, *set_quantifier) == operation => {
            [left, right].into_iter().flat_map(|side| take_branches(side, operation)).collect()
        }
        branch => vec![std::mem::replace(branch, no_rows())],
    }
}

/// Joins the plans of the branches in the shape that they had, by which a snapshot finds its operators.
fn joined(shape: &SetExpr, branches: &mut impl Iterator<Item = Result<LogicalPlan>>) -> Result<LogicalPlan> {
    let SetExpr::SetOperation { op, set_quantifier, left, right } = shape else {
        return branches.next().ok_or_else(|| Error::internal("a set operation has no branch"))?;
    };
    combine(*op, matches!(set_quantifier, All | AllByName), [joined(left, branches)?, joined(right, branches)?])
}

/// All branches that one operator joins get their types together, since a long chain has been balanced.
fn chain(context: &mut Context<'_>, mut body: SetExpr, (operator, quantifier): Operation) -> Result<LogicalPlan> {
    let (zone, mut branches) = (&context.planner.zone, Vec::new());
    for branch in take_branches(&mut body, (operator, quantifier)) {
        let (computed, mut branch) = (computed_columns(&branch), Branch::of(bind_body(context, branch)?, zone)?);
        branch.columns.iter_mut().zip(computed).for_each(|(value, is_computed)| fix_text(value, is_computed));
        branches.push(branch);
    }
    if matches!(quantifier, ByName | AllByName | DistinctByName) {
        let names = branches.iter().flat_map(|branch| branch.names.clone()).unique().collect_vec();
        branches.iter_mut().for_each(|branch| branch.align(&names));
    }
    if !branches.iter().map(|branch| branch.columns.len()).all_equal() {
        return Err(Code::Syntax.error(format!("each {operator} query must have the same number of columns")));
    }
    let fields = distinct_names(&branches[0].names).enumerate().map(|(index, name)| {
        let values = branches.iter().map(|branch| branch.columns[index].clone()).collect_vec();
        Ok(Binder::new(&DFSchema::empty(), zone).common_field(&values, &operator.to_string())?.with_name(name))
    });
    let fields: Vec<_> = fields.collect::<Result<_>>()?;
    joined(&body, &mut branches.into_iter().map(|branch| branch.finish(&fields, CastKind::Implicit, zone)))
}

fn values(context: &mut Context<'_>, values: ast::Values) -> Result<LogicalPlan> {
    let (nothing, width) = (DFSchema::empty(), values.rows.first().map_or(0, |row| row.content.len()));
    let (binder, mut columns) = (Binder::new(&nothing, &context.planner.zone), vec![Vec::new(); width]);
    let mut rows = vec![Vec::with_capacity(width); values.rows.len()];
    for row in values.rows {
        if row.content.len() != width || width == 0 {
            return Err(Code::Syntax.error("VALUES lists must all be the same length").at(row.opening_token.0.span));
        }
        for (value, column) in row.content.into_iter().zip(&mut columns) {
            let is_computed = !is_literal(&value);
            let mut value = binder.typed(context.sql.sql_to_expr(value, &nothing)?)?;
            fix_text(&mut value, is_computed);
            column.push(value);
        }
    }
    let mut fields = Vec::new();
    for (number, column) in (1..).zip(columns) {
        // A column of nothing but untyped NULLs takes its type from its use, as an empty one of a file does.
        let is_untyped = column.iter().all(|value| value.constant() == Some(&ScalarValue::Null));
        let field = if is_untyped { Type::Unknown.field() } else { binder.common_field(&column, "VALUES")? };
        let mut is_nullable = false;
        for (value, row) in column.into_iter().zip(&mut rows) {
            let value = binder.cast(value, &field, CastKind::Implicit)?.into_expr();
            is_nullable |= value.as_literal().map_or_else(|| value.nullable(&nothing), |it| Ok(it.is_null()))?;
            row.push(value);
        }
        fields.push(field.with_name(format!("column{number}")).with_nullable(is_nullable));
    }
    // DataFusion computes `VALUES` while it plans, when no subquery can run.
    if rows.iter().flatten().any(subqueries::is_in) {
        let select = |row: Vec<Expr>| {
            let named = row.into_iter().zip(&fields).map(|(value, field)| value.alias(field.name()));
            only(LogicalPlanBuilder::empty(true).build()?, named)
        };
        return union_of(rows.into_iter().map(select).try_collect()?);
    }
    let schema = DFSchema::from_unqualified_fields(fields.into(), Default::default())?;
    Ok(LogicalPlan::Values(Values { schema: Arc::new(schema), values: rows }))
}

/// Its types are those of the whole query, so they must have room for what later rounds compute.
fn first_term(plan: LogicalPlan, zone: &Zone) -> Result<LogicalPlan> {
    let branch = Branch::of(plan, zone)?;
    let widened = |(value, name): (&Typed, String)| match value.sql_type {
        Type::Unknown => Type::Text.field().with_name(name),
        Type::Other | Type::Array(Type::Other | Type::Unknown) => Field::clone(&value.field).with_name(name),
        known => known.field().with_name(name),
    };
    let fields = branch.columns.iter().zip(distinct_names(&branch.names)).map(widened).collect_vec();
    branch.finish(&fields, CastKind::Implicit, zone)
}

fn recursive_term(context: &mut Context<'_>, plan: LogicalPlan, name: &Ident) -> Result<LogicalPlan> {
    let zone = &context.planner.zone;
    let (branch, place) = (Branch::of(plan, zone)?, name.span);
    let table =
        relation(ast::Expr::Identifier(name.clone())).ok_or_else(|| Error::internal("a name is no relation"))?;
    let fields = context.sql.plan(table)?.schema().fields().iter().map(|field| Field::clone(field)).collect_vec();
    if fields.len() != branch.columns.len() {
        return Err(Code::Syntax.error("each UNION query must have the same number of columns").at(place));
    }
    for (number, (field, value)) in (1..).zip(fields.iter().zip(&branch.columns)) {
        let first = Typed::new(col("first"), field.clone());
        let common = Binder::new(&DFSchema::empty(), zone).common_field(&[first, value.clone()], "UNION")?;
        // An integer that does not fit is an error, so nothing is cut.
        let (own, wanted) = (Type::of(field), Type::of(&common));
        let is_whole = own.is_integer() && wanted.is_integer();
        let is_same = same_type(field, &common) || own == wanted && own != Type::Other;
        if !is_whole && !is_same {
            let (first, overall) = (type_name(field), type_name(&common));
            let message = format!(
                "recursive query \"{}\" column {number} has type {first} in non-recursive term but type {overall} overall",
                name.value
            );
            let hint = "Cast the output of the non-recursive term to the correct type.";
            return Err(Code::TypeMismatch.error(message).with_hint(hint).at(place));
        }
    }
    branch.finish(&fields, CastKind::Assignment, zone)
}

fn union_of(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    match branches.len() {
        1 => Ok(branches.remove(0)),
        _ => Ok(LogicalPlan::Union(Union::try_new_with_loose_types(branches.into_iter().map(Arc::new).collect())?)),
    }
}

/// The two sides have the same columns.
fn combine(operator: SetOperator, is_all: bool, sides: [LogicalPlan; 2]) -> Result<LogicalPlan> {
    const COUNTS: [&str; 2] = ["__reprise_left", "__reprise_right"];
    const COPY: &str = "__reprise_copy";
    if operator == SetOperator::Union {
        let rows = union_of(sides.into())?;
        return Ok(if is_all { rows } else { LogicalPlanBuilder::new(rows).distinct()?.build()? });
    }
    // How often a row is in the result follows from how often each side has it.
    let columns = sides[0].schema().columns().into_iter().map(Expr::Column).collect_vec();
    let tagged = sides.into_iter().zip(COUNTS).map(|(side, own)| {
        let tags = COUNTS.map(|name| lit(ScalarValue::Boolean((name == own).then_some(true))).alias(name));
        only(side, columns.iter().cloned().chain(tags))
    });
    let counts = COUNTS.map(|name| count(col(name)).alias(name)).into();
    let groups = Aggregate::try_new(Arc::new(union_of(tagged.try_collect()?)?), columns.clone(), counts)?;
    let ([left, right], none) = (COUNTS.map(col), || lit(0_i64));
    let (is_kept, copies) = match (operator, is_all) {
        (SetOperator::Intersect, _) => {
            (left.clone().gt(none()).and(right.clone().gt(none())), least(vec![left, right]))
        }
        (_, true) => (left.clone().gt(right.clone()), left - right),
        (_, false) => (right.eq(none()).and(left.gt(none())), lit(1_i64)),
    };
    let mut rows = LogicalPlanBuilder::new(LogicalPlan::Aggregate(groups)).filter(is_kept)?.build()?;
    if is_all {
        let numbered = only(rows, columns.iter().cloned().chain([range(none(), copies, lit(1_i64)).alias(COPY)]))?;
        let options = UnnestOptions::new().with_preserve_nulls(false);
        rows = LogicalPlanBuilder::new(numbered).unnest_column_with_options(COPY, options)?.build()?;
    }
    only(rows, columns)
}
