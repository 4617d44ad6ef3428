//! The signatures of aggregates and window functions.

use std::sync::LazyLock;

use super::summary::DEFINITIONS;
use crate::expr::function::Table;
use crate::types::Type::{self, *};

/// Further names of aggregates, each with the one that a bound call has.
const ALIASES: [(&str, &str); 10] = [
    ("every", "bool_and"),
    ("variance", "var_samp"),
    ("stddev", "stddev_samp"),
    ("mean", "avg"),
    ("var", "var_samp"),
    ("var_sample", "var_samp"),
    ("var_population", "var_pop"),
    ("covar", "covar_samp"),
    ("quantile_cont", "percentile_cont"),
    ("listagg", "string_agg"),
];
/// The first this many of [`ALIASES`] are PostgreSQL's, and the rest are extensions.
const POSTGRESQL_ALIASES: usize = 3;

const DOUBLES: Type = Array(&Float8);

pub(in crate::expr) fn canonical(name: &'static str) -> &'static str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, canonical)| canonical)
}

/// Adds a signature under each of `names`, which are separated by commas, and under all their aliases.
fn add(table: &mut Table, names: &'static str, parameters: &[Type], result: Type, is_extension: bool) {
    for name in names.split(", ") {
        table.declare(name, parameters, result).is_extension = is_extension;
        for (index, (alias, _)) in ALIASES.iter().enumerate().filter(|(_, (_, canonical))| *canonical == name) {
            table.declare(alias, parameters, result).is_extension = is_extension || index >= POSTGRESQL_ALIASES;
        }
    }
}

/// The signatures of aggregates. As in PostgreSQL's catalog, the value of `WITHIN GROUP` is the last parameter.
pub(in crate::expr) static AGGREGATES: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    let mut own = |name, parameters: &[Type], result| add(&mut table, name, parameters, result, false);
    own("count", &[Any], Int8);
    for (value, sum, mean) in [
        (Int2, Int8, Numeric),
        (Int4, Int8, Numeric),
        (Int8, Numeric, Numeric),
        (Numeric, Numeric, Numeric),
        (Float4, Float4, Float8),
        (Float8, Float8, Float8),
        (Interval, Interval, Interval),
    ] {
        own("sum", &[value], sum);
        own("avg", &[value], mean);
    }
    for value in [Int2, Int4, Int8, Numeric, Float4, Float8] {
        own("var_samp, var_pop, stddev_samp, stddev_pop", &[value], Float8);
    }
    let unordered = [Bool, Bytea, Json, Jsonb];
    for &value in Type::SCALARS.iter().filter(|value| !unordered.contains(value)).chain(&[AnyArray]) {
        own("min, max", &[value], value);
    }
    for value in [Int2, Int4, Int8] {
        own("bit_and, bit_or, bit_xor", &[value], value);
    }
    own("bool_and, bool_or", &[Bool], Bool);
    own("corr, covar_pop, covar_samp, regr_intercept, regr_r2, regr_slope", &[Float8, Float8], Float8);
    own("regr_avgx, regr_avgy, regr_sxx, regr_sxy, regr_syy", &[Float8, Float8], Float8);
    own("regr_count", &[Float8, Float8], Int8);
    own("string_agg", &[Text, Text], Text);
    own("string_agg", &[Bytea, Bytea], Bytea);
    own("array_agg", &[AnyElement], AnyArray);
    own("json_agg", &[Any], Json);
    own("jsonb_agg", &[Any], Jsonb);
    own("json_object_agg", &[Any, Any], Json);
    own("jsonb_object_agg", &[Any, Any], Jsonb);
    for value in [Float8, Interval] {
        own("percentile_cont", &[Float8, value], value);
        own("percentile_cont", &[DOUBLES, value], value.array());
    }
    own("percentile_disc", &[Float8, AnyElement], AnyElement);
    own("percentile_disc", &[DOUBLES, AnyElement], AnyArray);
    own("mode", &[AnyElement], AnyElement);

    add(&mut table, "min, max, first_value, last_value", &[AnyElement], AnyElement, true);
    DEFINITIONS.iter().for_each(|it| add(&mut table, it.name, it.parameters, it.result, true));
    add(&mut table, "string_agg", &[Any, Text], Text, true);
    table.declare("listagg", &[Any], Text).extension();
    table.declare("count", &[Any, Any], Int8).variadic().extension();
    table
});

pub(in crate::expr) static WINDOW_FUNCTIONS: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    table.declare("row_number, rank, dense_rank", &[], Int8);
    table.declare("percent_rank, cume_dist", &[], Float8);
    table.declare("ntile", &[Int4], Int4);
    table.declare("lag, lead", &[AnyElement, Int4, AnyElement], AnyElement).optional(2);
    table.declare("first_value, last_value", &[AnyElement], AnyElement);
    table.declare("nth_value", &[AnyElement, Int4], AnyElement);
    table.with_variants()
});
