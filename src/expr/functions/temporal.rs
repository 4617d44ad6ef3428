//! Functions and operators on dates, times and intervals.

use crate::expr::function::Table;

pub(super) fn register(_: &mut Table) {}
