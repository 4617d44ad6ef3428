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
    text::strings::register(&mut table);
    text::substring::register(&mut table);
    text::format::register(&mut table);
    text::binary::register(&mut table);
    text::like::register(&mut table);
    text::regex::register(&mut table);
    text::number::register(&mut table);
    temporal::arithmetic::register(&mut table);
    temporal::construct::register(&mut table);
    temporal::extract::register(&mut table);
    temporal::truncate::register(&mut table);
    temporal::to_char::register(&mut table);
    temporal::from_template::register(&mut table);
    array::build::register(&mut table);
    array::search::register(&mut table);
    array::subscript::register(&mut table);
    json::build::register(&mut table);
    json::edit::register(&mut table);
    json::expand::register(&mut table);
    json::search::register(&mut table);
    series::register(&mut table);
    table.with_variants()
});
