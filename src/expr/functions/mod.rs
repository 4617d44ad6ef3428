//! The table of PostgreSQL's scalar functions and operators. Each file adds those of one family of types.

mod arithmetic;
mod array;
mod json;
mod math;
mod series;
mod temporal;
mod text;

use std::sync::LazyLock;

use super::function::Table;

pub(super) static FUNCTIONS: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    arithmetic::register(&mut table);
    math::register(&mut table);
    text::register(&mut table);
    temporal::register(&mut table);
    array::register(&mut table);
    json::register(&mut table);
    series::register(&mut table);
    table
});
