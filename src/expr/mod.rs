//! What an expression means: PostgreSQL's value or an error, whoever evaluates it.
//!
//! DataFusion plans the relations of a statement, but its rules for scalars are not PostgreSQL's. So an expression
//! takes this way through it:
//!
//! 1. [`desugar`] marks its root, and turns operators, casts and literals into calls that DataFusion does not check.
//! 2. DataFusion resolves the names of columns, plans subqueries, and hands the marked tree to [`planner`].
//! 3. [`bind`] types the tree from its leaves up. [`resolve`] picks each signature from the table in [`functions`].
//! 4. The result has only [`Call`]s of that table, and DataFusion's own nodes on operands of one type, where its
//!    meaning is the same. Its later coercion finds nothing left to do.

mod aggregate;
mod bind;
mod call;
mod desugar;
mod function;
mod functions;
mod large_constants;
mod planner;
pub(crate) mod portable;
mod registry;
mod resolve;
mod rewrite;
mod syntax;
mod typed;
mod whole_row;

pub(crate) use aggregate::{gathering_accumulator, in_row_order, minimum, summary};
pub(crate) use bind::Binder;
pub(crate) use call::Call;
pub(crate) use desugar::{Desugar, desugared};
pub(crate) use functions::{IN_NANOSECONDS, SORT_KEY};
pub(crate) use planner::{ExpressionPlanner, MERGED};
pub(crate) use registry::{register, signatures};
pub(crate) use typed::Typed;
