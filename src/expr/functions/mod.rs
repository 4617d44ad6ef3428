//! The table of PostgreSQL's scalar functions and operators. Each file adds those of one family of types.

mod arithmetic;
mod array;
mod conversion;
mod json;
mod kernel;
mod math;
mod rounding;
mod series;
mod temporal;
mod text;

use std::sync::LazyLock;

use super::function::Table;
pub(super) use conversion::{CAST, CHECK_SIZE, LOSSLESS_CAST, TRY_CAST, TYPE_OF};
pub(crate) use conversion::{IN_NANOSECONDS, SORT_KEY};

pub(super) static FUNCTIONS: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    conversion::register(&mut table);
    arithmetic::register(&mut table);
    rounding::register(&mut table);
    math::register(&mut table);
    text::register(&mut table);
    temporal::register(&mut table);
    array::register(&mut table);
    json::register(&mut table);
    series::register(&mut table);
    table.with_variants()
});
