//! Resolves the names in patterns, windows and joins by time, and checks them against the rules of the language.

mod asof;
mod clause;
mod context;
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

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use sqlparser::ast::{Ident, JoinOperator, Spanned, TableAlias, TableFactor};

use super::Planner;
use super::reshape::is_marker;
use super::sort_keys::with_window_keys;
use super::source::read_csv;
use super::subquery_order::{Observer, without_unseen_sorts};
use super::time_role::is_numbering;
use crate::error::{Code, Error, Result};
use crate::sql::compose::alias_of;
use crate::sql::{
    Expressions, Lateral, MatchClause, Name, ONE_COLUMN, TableCall, WindowCall, clause_number, is_named,
    merges_columns, recency_of,
};
use context::{Context, numbered_repeats, too_many_names};
pub(super) use order::{keep_order_of_elements, sees_the_future};
pub(super) use over::{not_by_time, why_not_live};

/// Plans the relations that DataFusion does not know, or would plan in another way than PostgreSQL.
#[derive(Debug)]
pub(super) struct Binder {
    pub planner: Planner,
    pub clauses: Arc<[MatchClause]>,
    /// The columns that an earlier planning of the statement did not find.
    pub missing: Vec<String>,
}

/// Plans a relation as far as its final column types. It keeps DataFusion's error, from which a name may be respelled.
fn input(context: &mut Context<'_>, relation: TableFactor) -> datafusion::common::Result<LogicalPlan> {
    let (plan, _) = without_unseen_sorts(using::closed(bounded(context.sql.plan(relation)?)?)?, Observer::Nobody)?;
    let coerced = TypeCoercion::new().analyze(with_window_keys(plan)?, context.planner.state.config_options())?;
    Ok(with_stages(fuse_groupings(coerced)?)?.data)
}

/// The plan of a relation, or the relation itself if DataFusion is to plan it.
type Planning = datafusion::common::Result<RelationPlanning>;

impl RelationPlanner for Binder {
    fn plan_relation(&self, mut relation: TableFactor, sql: &mut dyn RelationPlannerContext) -> Planning {
        let context = &mut Context { planner: &self.planner, missing: &self.missing, sql };
        let (plan, alias) = match relation {
            TableFactor::Derived { subquery, alias: Some(alias), .. } if is_marker(&alias) => {
                (sets::bind(context, &alias, *subquery)?, None)
            }
            ref factor if let Some(call) = TableCall::of(factor) => {
                (lateral::bind(context, None, Lateral { call, is_outer: false, condition: None })?, None)
            }
            TableFactor::Table { alias: ref mut alias @ Some(_), .. }
            | TableFactor::Derived { alias: ref mut alias @ Some(_), .. }
                if alias.iter().any(|alias| !alias.columns.is_empty()) =>
            {
                let alias = alias.take();
                completed(context.sql.plan(relation)?, alias)?
            }
            TableFactor::NestedJoin { table_with_joins, alias: alias @ Some(_) } => {
                let join = context.sql.plan(TableFactor::NestedJoin { table_with_joins, alias: None })?;
                completed(using::closed(join)?, alias)?
            }
            TableFactor::MatchRecognize {
                table, partition_by, order_by, measures, pattern, symbols, alias, ..
            } => {
                let clause = clause_number(&pattern).and_then(|number| self.clauses.get(number));
                let clause = clause.ok_or_else(|| Error::internal("a pattern was not parsed"))?;
                let input = input(context, *table)?;
                let parts = Expressions { partition_by, order_by, measures, definitions: symbols };
                (clause::bind(context, (clause, parts), input).map_err(|error| error.at(clause.place))?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: mut pair, alias }
                if pair.joins.iter().any(|join| recency_of(join).is_some()) =>
            {
                let join = pair.joins.remove(0);
                let sides = [input(context, pair.relation)?, input(context, join.relation.clone())?];
                (correlation::bind(context, sides, &join)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: ref pair, alias }
                if let [join] = &pair.joins[..]
                    && let JoinOperator::AsOf { match_condition, constraint } = &join.join_operator =>
            {
                let sides = [input(context, pair.relation.clone())?, input(context, join.relation.clone())?];
                (asof::bind(context, sides, match_condition, constraint)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: pair, alias }
                if let [join] = &pair.joins[..]
                    && let Some(call) = Lateral::of(join) =>
            {
                let input = context.sql.plan(pair.relation)?;
                (lateral::bind(context, Some(input), call)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins: mut pair, alias } if matches!(&pair.joins[..], [join] if merges_columns(join)) =>
            {
                let join = pair.joins.remove(0);
                let sides = [context.sql.plan(pair.relation)?, context.sql.plan(join.relation.clone())?];
                (using::bind(context, sides, &join)?, alias)
            }
            ref factor @ TableFactor::Unpivot { ref table, ref alias, .. }
                if let Some(call) = WindowCall::of(factor) =>
            {
                let input = input(context, *table.clone())?;
                (window::bind(context, &call, input).map_err(|error| error.at(call.place))?, alias.clone())
            }
            TableFactor::Table { name, args: Some(call), alias, .. } if is_named(&name, "read_csv") => {
                let files = read_csv(&self.planner, &call.args).map_err(|error| error.at(name.span()))?;
                (LogicalPlanBuilder::scan("read_csv", provider_as_source(files), None)?.build()?, alias)
            }
            TableFactor::Table { name, args: Some(call), alias, .. } if is_named(&name, "range") => {
                (series::range(context, call.args).map_err(|error| error.at(name.span()))?, alias)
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

/// Fails if `plan` would take too long to optimize. Each use of a view or a `WITH` query is a copy of it there, so a
/// short statement can have any number of steps.
pub(super) fn bounded(plan: LogicalPlan) -> Result<LogicalPlan> {
    const MAX_STEPS: usize = 10_000;
    const MAX_JOINS: usize = 100;
    let (mut steps, mut joins) = (0, 0);
    plan.apply_with_subqueries(|plan| {
        steps += 1;
        joins += usize::from(matches!(plan, LogicalPlan::Join(_)));
        let (most, what) = match (joins > MAX_JOINS, steps > MAX_STEPS) {
            (true, _) => (MAX_JOINS, "joins"),
            (_, true) => (MAX_STEPS, "steps"),
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        let message = format!("a query can have at most {most} {what}, with its views and WITH queries written out");
        Err(Code::LimitExceeded.error(message).into())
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

/// Returns what is to stand in the place of a node, if anything.
type Replacement = fn(&LogicalPlan) -> Result<Option<LogicalPlan>>;

fn replace_nodes(plan: LogicalPlan, replacement: Replacement) -> Result<Transformed<LogicalPlan>> {
    let replace = |plan| Ok(replacement(&plan)?.map_or(Transformed::no(plan), Transformed::yes));
    Ok(plan.transform_up_with_subqueries(replace)?)
}
