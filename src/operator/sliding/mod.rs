//! Window functions: `OVER (PARTITION BY … ORDER BY …)`.

mod buffered;
mod calls;
mod frame;
mod function;
mod window;

pub(crate) use calls::{SlidingCall, SlidingFunction, SlidingSpec, never_ends};
pub(crate) use frame::{Bound, Frame};
