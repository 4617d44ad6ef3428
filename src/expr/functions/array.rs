//! Functions and operators on arrays.

use crate::expr::function::Table;

pub(super) fn register(_: &mut Table) {}
