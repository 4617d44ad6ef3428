//! Estimates the memory that a statement and its plan take, and refuses what would make one step of planning long.
//!
//! Syntax trees and plans are made by other libraries, which count nothing. The factors here come from the resident
//! memory of long `IN` lists, arrays, `VALUES` lists and texts.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use sqlparser::ast::FunctionArguments::Subquery;
use sqlparser::ast::{self, TableFactor, VisitorMut};

use super::buffer_pool::Reservation;
use super::exec::Plan;
use super::read_ahead::ReadAhead;
use crate::error::{Code, Error, Result};
use crate::kernels::cancellation;
use crate::sql;
use crate::store::bytes_of;

/// For a word, a value or a symbol, in the list of tokens and in two copies of the syntax tree.
const TOKEN_BYTES: usize = 500;
/// The tokenizer makes a token of each blank, which is dropped before parsing.
const BLANK_BYTES: usize = 150;
/// For a node of an expression, in each form that a plan goes through.
const EXPRESSION_BYTES: usize = 700;
/// For an expression that is not part of another. Binding wraps it in several nodes.
const ROOT_BYTES: usize = 4_000;
/// How many copies there are of a long text or another large value.
const COPIES: usize = 6;

/// As in PostgreSQL. Planning a select list takes time in the square of its length.
const MAX_COLUMNS: usize = 1_664;

/// The most that `text` takes from when it is parsed until it is planned. Fails if no statement can be so long.
pub(crate) fn statement_bytes(text: &str) -> Result<usize> {
    let size = sql::check_size(text)?;
    Ok(size.tokens * TOKEN_BYTES + size.blanks * BLANK_BYTES + text.len() * COPIES)
}

pub(crate) fn check_columns(count: usize) -> Result<()> {
    let too_many = || Code::LimitExceeded.error(format!("a result can have at most {MAX_COLUMNS} columns"));
    if count <= MAX_COLUMNS { Ok(()) } else { Err(too_many()) }
}

/// Finds what binding the expressions of a syntax tree will take, and checks the length of its select lists.
#[derive(Default)]
pub(super) struct BindingCost {
    pub bytes: usize,
    /// For each expression around this point, whether the expressions directly in it are roots, as in a subquery.
    enclosing: Vec<bool>,
}

impl VisitorMut for BindingCost {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        check_columns(select.projection.len()).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        self.bytes += if self.enclosing.last() == Some(&false) { EXPRESSION_BYTES } else { ROOT_BYTES };
        let takes_query = matches!(expr, ast::Expr::Function(call) if matches!(call.args, Subquery(_)));
        self.enclosing.push(takes_query || sql::has_subquery(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut ast::Expr) -> ControlFlow<Error> {
        self.enclosing.pop();
        ControlFlow::Continue(())
    }
}

/// Visits each expression of `plan`, and those of a view or a `WITH` query once for each use.
fn for_each_expression(plan: &LogicalPlan, mut visit: impl FnMut(&Expr) -> Result<()>) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        cancellation::check()?;
        node.apply_expressions(|root| root.apply(|expr| Ok(visit(expr).map(|()| TreeNodeRecursion::Continue)?)))
    })?;
    Ok(())
}

fn literal_bytes(expr: &Expr) -> usize {
    if let Expr::Literal(value, _) = expr { value.size() } else { 0 }
}

/// Grows `memory` to what `plan` takes once each use of a view or a `WITH` query has become a copy of it.
pub(super) fn reserve_for_plan(plan: &LogicalPlan, memory: &Reservation) -> Result<()> {
    let mut bytes = 0;
    for_each_expression(plan, |expr| {
        bytes += EXPRESSION_BYTES + literal_bytes(expr) * COPIES;
        memory.grow_to(bytes)
    })
}

/// Runs all partitions of `plan` at once, and counts the batches that wait in them while the reader is slow.
pub(super) fn execute_counted(plan: Plan, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    /// A batch with fewer rows is taken to be the last of its partition.
    const FULL_BATCH_ROWS: usize = 1_024;
    let is_split = plan.exists(|node| Ok(node.properties().partitioning.partition_count() > 1))?;
    // Each partition holds one, and has one in the queue that merges them.
    let waiting = if is_split { 2 * context.session_config().target_partitions() } else { 0 };
    let memory = ReadAhead::of(context.session_config())?.pool.reservation("the result");
    let rows = execute_stream(plan, context)?;
    let schema = rows.schema();
    let counted = rows.map(move |batch| -> datafusion::common::Result<_> {
        let batch = batch?;
        if batch.num_rows() >= FULL_BATCH_ROWS {
            memory.grow_to(waiting * bytes_of(&batch))?;
        }
        Ok(batch)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, counted)))
}

/// Refuses a view or a `WITH` query that is both wide and large. For each column that is selected from one, DataFusion
/// walks through its whole plan, and that cannot be interrupted.
///
/// It also counts each use of one, since binding the query around it can copy its plan.
#[derive(Debug, Default)]
pub(super) struct CheckEachRelation {
    pub memory: Option<Arc<Reservation>>,
    pub copied_bytes: AtomicUsize,
    /// Whether the next relation is the one that this planner has handed back to DataFusion.
    pub is_delegating: AtomicBool,
}

impl RelationPlanner for CheckEachRelation {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        const MAX_VISITS: usize = 20_000_000;
        cancellation::check()?;
        if !matches!(relation, TableFactor::Table { args: None, .. }) || self.is_delegating.fetch_not(Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let (plan, mut visits) = (context.plan(relation)?, 0);
        for_each_expression(&plan, |expr| {
            let bytes = 2 * (size_of::<Expr>() + literal_bytes(expr));
            let copied = self.copied_bytes.fetch_add(bytes, Relaxed) + bytes;
            self.memory.iter().try_for_each(|memory| memory.grow_to(copied))?;
            visits += plan.schema().fields().len();
            match visits <= MAX_VISITS {
                true => Ok(()),
                false => Err(Code::LimitExceeded.error(format!(
                    "the columns of a view or a WITH query, times the terms of its expressions, can be at most {MAX_VISITS}"
                ))),
            }
        })?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
