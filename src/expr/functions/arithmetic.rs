//! Arithmetic and bitwise operators.

use crate::expr::function::Table;

pub(super) fn register(_: &mut Table) {}
