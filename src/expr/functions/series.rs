//! `generate_series`.

use crate::expr::function::Table;

pub(super) fn register(_: &mut Table) {}
