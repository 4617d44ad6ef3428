//! Functions and operators on text and `BYTEA`.

use crate::expr::function::Table;

pub(super) fn register(_: &mut Table) {}
