//! The last steps of planning a one-time query, from its optimized logical plan to a physical one.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::async_method::async_method;
use super::exec::physical_plan;
use super::join::with_timed_joins;
use super::spread::Placement;
use crate::error::Error;

/// A physical plan, or why there is none.
type Physical = Result<Arc<dyn ExecutionPlan>>;

/// Turns joins by time into operators, gives workers their share, and then makes the physical plan.
#[derive(Debug)]
pub(super) struct OperatorPlanner;

impl QueryPlanner for OperatorPlanner {
    async_method! {
        fn create_physical_plan<'a, 'b>(
            plan: &'a LogicalPlan,
            session: &'b dyn Session,
        ) -> Physical => plan_query
    }
}

impl OperatorPlanner {
    fn plan_query<'a>(&'a self, plan: &'a LogicalPlan, session: &'a dyn Session) -> BoxFuture<'a, Physical> {
        Box::pin(async move {
            let (is_analyzed, mut plan) = (matches!(plan, LogicalPlan::Analyze(_)), with_timed_joins(plan.clone())?);
            let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
                return Err(Error::internal("a session has no state").into());
            };
            if let Some(placement) = state.config().get_extension::<Placement>() {
                plan = placement.spread(plan, state, is_analyzed).await?;
            }
            Ok(physical_plan(&plan, state, is_analyzed).await?)
        })
    }
}
