//! Extends DataFusion's physical planner with the nodes that are this database's own.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::future::BoxFuture;

use super::batches::Plan;
use super::operator::OperatorExec;
use crate::error::Result;
use crate::plan::apply::{ApplyExec, Runner};
use crate::plan::async_method::async_method;
use crate::plan::node::OperatorNode;

/// For a plan that has been optimized. If it `is_analyzed`, its patterns count their rows.
pub(crate) async fn physical_plan(plan: &LogicalPlan, state: &SessionState, is_analyzed: bool) -> Result<Plan> {
    let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(NodePlanner { is_analyzed })]);
    Ok(planner.create_physical_plan(plan, state).await?)
}

struct NodePlanner {
    is_analyzed: bool,
}

impl ExtensionPlanner for NodePlanner {
    async_method! {
        fn plan_extension<'a, 'b, 'c, 'd, 'e, 'f, 'g>(
            planner: &'a dyn PhysicalPlanner,
            node: &'b dyn UserDefinedLogicalNode,
            sides: &'c [&'d LogicalPlan],
            inputs: &'e [Plan],
            session: &'f dyn Session,
            context: &'g PhysicalPlanningContext,
        ) -> datafusion::common::Result<Option<Plan>> => plan_node
    }
}

impl NodePlanner {
    fn plan_node<'a>(
        &'a self,
        planner: &'a dyn PhysicalPlanner,
        node: &'a dyn UserDefinedLogicalNode,
        sides: &'a [&'a LogicalPlan],
        inputs: &'a [Plan],
        session: &'a dyn Session,
        context: &'a PhysicalPlanningContext,
    ) -> BoxFuture<'a, datafusion::common::Result<Option<Plan>>> {
        Box::pin(async move {
            let Some(state) = session.as_any().downcast_ref::<SessionState>() else { return Ok(None) };
            if let Some(apply) = node.as_any().downcast_ref() {
                let compile = |expr: &_| planner.create_physical_expr(expr, sides[0].schema(), session, context);
                return Ok(Some(ApplyExec::over(inputs[0].clone(), Runner::new(apply, compile, state)?)));
            }
            let Some(node) = node.as_any().downcast_ref::<OperatorNode>() else { return Ok(None) };
            Ok(Some(Arc::new(OperatorExec::new(node, inputs, state, self.is_analyzed).await?)))
        })
    }
}
