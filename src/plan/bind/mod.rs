//! Resolves the names in patterns and correlations, and checks them against the rules of the language.

mod clause;
mod correlation;
mod expression;
mod function;
mod order;
mod slots;
mod variables;

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use sqlparser::ast::TableFactor;

use super::Planner;
use crate::error::{Code, Error, Result};
use crate::sql::{MatchClause, clause_number, recency_of};
pub(super) use correlation::fuse_groupings;
pub(super) use order::sees_the_future;

#[derive(Debug)]
pub(super) struct Binder {
    planner: Planner,
    clauses: Arc<[MatchClause]>,
}

impl Binder {
    pub fn new(planner: &Planner, clauses: Arc<[MatchClause]>) -> Self {
        Self { planner: planner.clone(), clauses }
    }

    /// Plans a relation as far as its final column types.
    fn input(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<LogicalPlan> {
        let coerced = TypeCoercion::new().analyze(context.plan(relation)?, self.planner.state.config_options())?;
        Ok(fuse_groupings(coerced)?)
    }
}

impl RelationPlanner for Binder {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let (plan, alias) = match relation {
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
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

/// DataFusion takes the functions of a pattern for misspellings when they stand outside one.
pub(super) fn explain_misplaced_function(error: Error) -> Error {
    let is_named = |name: &&str| error.message().starts_with(&format!("Invalid function '{}'", name.to_lowercase()));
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
