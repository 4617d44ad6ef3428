//! Resolves the names in patterns, windows and joins by time, and checks them against the rules of the language.

mod asof;
mod clause;
mod correlation;
mod expression;
mod function;
mod grouping;
mod lateral;
mod leftover;
mod order;
mod over;
mod series;
mod sets;
mod slots;
mod using;
mod variables;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use sqlparser::ast::{self, Ident, JoinOperator, Spanned, TableAlias, TableFactor};

use super::Planner;
use super::reshape::Marker;
use super::sort_keys::with_window_keys;
use super::source::read_csv;
use super::subquery_order::{Observer, without_unseen_sorts};
use super::time_role::is_numbering;
use crate::error::{Code, Error, Result};
use crate::expr::desugared;
use crate::sql::compose::alias_of;
use crate::sql::{
    Lateral, MatchClause, Name, ONE_COLUMN, TableCall, WindowCall, clause_number, function_name, merges_columns,
    recency_of,
};
pub(super) use order::{keep_order_of_elements, sees_the_future};
pub(super) use over::{not_by_time, why_not_live};

#[derive(Debug)]
pub(super) struct Binder {
    planner: Planner,
    clauses: Arc<[MatchClause]>,
    /// The columns that an earlier planning of the statement did not find.
    missing: Vec<String>,
}

impl Binder {
    pub fn new(planner: &Planner, clauses: Arc<[MatchClause]>, missing: &[String]) -> Self {
        Self { planner: planner.clone(), clauses, missing: missing.into() }
    }

    /// Plans a relation as far as its final column types.
    fn input(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<LogicalPlan> {
        let (plan, _) = without_unseen_sorts(using::closed(bounded(context.plan(relation)?)?)?, Observer::Nobody)?;
        let coerced = TypeCoercion::new().analyze(with_window_keys(plan)?, self.planner.state.config_options())?;
        Ok(with_stages(fuse_groupings(coerced)?)?.data)
    }
}

impl RelationPlanner for Binder {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let functions = |context| lateral::Functions { planner: &self.planner, missing: &self.missing, context };
        let (plan, alias) = match relation {
            TableFactor::Derived { subquery, alias: Some(alias), .. } if let Some(marker) = Marker::of(&alias) => {
                (sets::Sets { zone: &self.planner.zone, context }.marked(marker, *subquery)?, None)
            }
            ref factor if let Some(call) = TableCall::of(factor) => (functions(context).alone(call)?, None),
            TableFactor::Table { alias: ref mut alias @ Some(_), .. }
            | TableFactor::Derived { alias: ref mut alias @ Some(_), .. }
                if alias.iter().any(|alias| !alias.columns.is_empty()) =>
            {
                let alias = alias.take();
                completed(context.plan(relation)?, alias)?
            }
            TableFactor::NestedJoin { table_with_joins, alias: alias @ Some(_) } => completed(
                using::closed(context.plan(TableFactor::NestedJoin { table_with_joins, alias: None })?)?,
                alias,
            )?,
            TableFactor::MatchRecognize {
                table, partition_by, order_by, measures, pattern, symbols, alias, ..
            } => {
                let clause = clause_number(&pattern).and_then(|number| self.clauses.get(number));
                let clause = clause.ok_or_else(|| Error::internal("a pattern was not parsed"))?;
                let input = self.input(*table, context)?;
                let parts = clause::Parts { clause, partition_by, order_by, measures, definitions: symbols };
                (clause::bind(&self.planner, parts, input, context).map_err(|error| error.at(clause.place))?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: mut pair, alias }
                if pair.joins.iter().any(|join| recency_of(join).is_some()) =>
            {
                let join = pair.joins.remove(0);
                let sides = [self.input(pair.relation, context)?, self.input(join.relation.clone(), context)?];
                (correlation::bind(&self.planner, sides, &join, context)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: ref pair, alias }
                if let [
                    ast::Join { relation, join_operator: JoinOperator::AsOf { match_condition, constraint }, .. },
                ] = &pair.joins[..] =>
            {
                let sides = [self.input(pair.relation.clone(), context)?, self.input(relation.clone(), context)?];
                (asof::bind(&self.planner, sides, (match_condition.clone(), constraint.clone()), context)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: pair, alias }
                if let [join] = &pair.joins[..]
                    && let Some(call) = Lateral::of(join) =>
            {
                let input = context.plan(pair.relation)?;
                (functions(context).joined(Some(input), call)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: mut pair, alias } if matches!(&pair.joins[..], [join] if merges_columns(join)) =>
            {
                let join = pair.joins.remove(0);
                let sides = [context.plan(pair.relation)?, context.plan(join.relation.clone())?];
                (using::bind(sides, &join, &self.planner.zone, context)?, alias)
            }
            ref factor @ TableFactor::Unpivot { ref table, ref alias, .. }
                if let Some(call) = WindowCall::of(factor) =>
            {
                let input = self.input(*table.clone(), context)?;
                (
                    window::bind(&self.planner, &call, input, context).map_err(|error| error.at(call.place))?,
                    alias.clone(),
                )
            }
            TableFactor::Table { name, args: Some(call), alias, .. }
                if function_name(&name).as_deref() == Some("read_csv") =>
            {
                let files = read_csv(&self.planner, &call.args).map_err(|error| error.at(name.span()))?;
                (LogicalPlanBuilder::scan("read_csv", provider_as_source(files), None)?.build()?, alias)
            }
            TableFactor::Table { name, args: Some(call), alias, .. }
                if function_name(&name).as_deref() == Some("range") =>
            {
                (series::range(call.args, context).map_err(|error| error.at(name.span()))?, alias)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

/// An alias may name only the first columns of its relation, and DataFusion wants a name for each.
fn completed(plan: LogicalPlan, mut alias: Option<TableAlias>) -> Result<(LogicalPlan, Option<TableAlias>)> {
    if let Some(TableAlias { name, columns, .. }) = alias.as_mut().filter(|alias| !alias.columns.is_empty()) {
        let (fields, table) = (plan.schema().fields(), Name::from(&*name));
        if table.value == ONE_COLUMN && fields.len() != 1 {
            return Err(Code::Syntax.error("subquery must return only one column"));
        }
        if columns.len() > fields.len() {
            return Err(too_many_names(&table.value, fields.len(), columns.len()).at(table.place));
        }
        let given = columns.iter().map(|column| Name::from(&column.name).value);
        let names = numbered_repeats(given.chain(fields.iter().skip(columns.len()).map(|field| field.name().clone())));
        *columns = alias_of("", names.into_iter().map(|name| Ident::with_quote('"', name))).columns;
    }
    Ok((plan, alias))
}

fn too_many_names(table: &str, available: usize, given: usize) -> Error {
    Code::Invalid.error(format!("table \"{table}\" has {available} columns available but {given} columns specified"))
}

/// The columns of one table need different names. A repeated one gets a number, as it does in DataFusion's subqueries.
fn numbered_repeats(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut counts = HashMap::new();
    let numbered = names.map(|name| match *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(0) {
        0 => name,
        count => format!("{name}:{count}"),
    });
    numbered.collect()
}

/// Fails if `plan` would take too long to optimize. Each use of a view or a `WITH` query is a copy of it there, so a
/// short statement can have any number of steps.
pub(super) fn bounded(plan: LogicalPlan) -> Result<LogicalPlan> {
    const MAX_STEPS: usize = 10_000;
    const MAX_JOINS: usize = 100;
    let (mut steps, mut joins) = (0, 0);
    plan.apply_with_subqueries(|plan| {
        steps += 1;
        joins += usize::from(matches!(plan, LogicalPlan::Join(_)));
        let (most, what) = if joins > MAX_JOINS { (MAX_JOINS, "joins") } else { (MAX_STEPS, "steps") };
        match joins > MAX_JOINS || steps > MAX_STEPS {
            true => Err(Code::LimitExceeded
                .error(format!("a query can have at most {most} {what}, with its views and WITH queries written out"))
                .into()),
            false => Ok(TreeNodeRecursion::Continue),
        }
    })?;
    Ok(plan)
}

/// Moves each `GROUP BY` of a left side into its correlation.
pub(super) fn fuse_groupings(plan: LogicalPlan) -> Result<LogicalPlan> {
    let fused = replace_nodes(plan, |plan| match plan {
        LogicalPlan::Aggregate(aggregate) => correlation::fuse(aggregate).transpose(),
        _ => Ok(None),
    });
    Ok(fused?.data)
}

/// Gives the operators each grouping and window function that they can run. Operands must have been coerced.
pub(super) fn with_stages(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    replace_nodes(plan, |plan| match plan {
        LogicalPlan::Aggregate(aggregate) => grouping::bind(aggregate),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let columns = input.schema().columns().into_iter().map(Expr::Column).collect();
            grouping::bind(&Aggregate::try_new_with_schema(input.clone(), columns, Vec::new(), input.schema().clone())?)
        }
        LogicalPlan::Window(window) if !is_numbering(window) => over::bind(window),
        _ => Ok(None),
    })
}

fn replace_nodes(
    plan: LogicalPlan,
    replacement: impl Fn(&LogicalPlan) -> Result<Option<LogicalPlan>>,
) -> Result<Transformed<LogicalPlan>> {
    Ok(plan
        .transform_up_with_subqueries(|plan| Ok(replacement(&plan)?.map_or(Transformed::no(plan), Transformed::yes)))?)
}

/// An expression over `schema`, with its columns named in full.
fn plan_expression(expr: ast::Expr, schema: &DFSchema, context: &mut dyn RelationPlannerContext) -> Result<Expr> {
    let expr = desugared(expr, &context.context_provider())?;
    Ok(normalize_col_with_schemas_and_ambiguity_check(context.sql_to_expr(expr, schema)?, &[&[schema]], &[])?)
}

/// DataFusion takes the functions of a pattern for misspellings when they stand outside one.
pub(super) fn explain_misplaced_function(error: Error) -> Error {
    let is_named = |name: &&str| error.message() == format!("function {} does not exist", name.to_lowercase());
    let Some(name) = ["CLASSIFIER", "MATCH_NUMBER", "MATCH_DECIDED_AT", "PREV", "NEXT"].into_iter().find(is_named)
    else {
        return error;
    };
    let explained = Code::UndefinedFunction
        .error(format!("{name} can be used only in the MEASURES or DEFINE of MATCH_RECOGNIZE"))
        .with_hint(format!("Make {name}(…) a measure, and use that measure's name here."));
    error.place().into_iter().fold(explained, Error::at)
}

fn invalid<T>(message: String, hint: impl Into<String>, place: impl Into<crate::error::Place>) -> Result<T> {
    Err(Code::Syntax.error(message).with_hint(hint).at(place))
}
