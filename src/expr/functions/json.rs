//! Functions and operators on JSON.

use crate::expr::function::Table;

pub(super) fn register(_: &mut Table) {}
