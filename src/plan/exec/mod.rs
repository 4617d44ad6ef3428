//! Runs the operators from DataFusion's physical plan, for one-time queries.

mod batches;
mod capped_pool;
mod correlate;
mod driver;
mod given;
mod operator;
mod planner;
mod sort;

pub(crate) use batches::{Batches, ExprVisitor, Plan};
pub(super) use batches::{Expr, into_output, narrowed, numbered, read_in_order, read_up_to};
pub(super) use correlate::{WorkerNumber, choose};
pub(super) use given::{given, leaf};
pub(super) use operator::counts_in;
pub(crate) use operator::properties_of;
pub(super) use planner::physical_plan;
pub(super) use sort::sorted;
