//! Window functions: `OVER (PARTITION BY … ORDER BY …)`.

mod buffered;
mod calls;
mod frame;
mod function;
mod spec;
mod stacks;
mod window;

pub(crate) use calls::{SlidingCall, SlidingFunction};
pub(crate) use frame::{Bound, Frame};
pub(crate) use spec::{SlidingSpec, never_ends};
