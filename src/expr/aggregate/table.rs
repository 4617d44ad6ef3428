//! The signatures of aggregates and window functions.

use std::sync::LazyLock;

use super::summary::DEFINITIONS;
use crate::expr::function::{Body, Table};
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

/// Adds a signature under its name and all its aliases.
fn add(table: &mut Table, name: &'static str, parameters: &[Type], result: Type, is_extension: bool) {
    table.insert(name, parameters, result, Body::Aggregate).is_extension = is_extension;
    for (index, (alias, _)) in ALIASES.iter().enumerate().filter(|(_, (_, canonical))| *canonical == name) {
        table.insert(alias, parameters, result, Body::Aggregate).is_extension =
            is_extension || index >= POSTGRESQL_ALIASES;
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
        for name in ["var_samp", "var_pop", "stddev_samp", "stddev_pop"].into_iter().filter(|_| value != Interval) {
            own(name, &[value], Float8);
        }
    }
    let unordered = [Bool, Bytea, Json, Jsonb];
    for &value in Type::SCALARS.iter().filter(|value| !unordered.contains(value)).chain(&[AnyArray]) {
        own("min", &[value], value);
        own("max", &[value], value);
    }
    for value in [Int2, Int4, Int8] {
        ["bit_and", "bit_or", "bit_xor"].into_iter().for_each(|name| own(name, &[value], value));
    }
    own("bool_and", &[Bool], Bool);
    own("bool_or", &[Bool], Bool);
    let statistics =
        "corr covar_pop covar_samp regr_avgx regr_avgy regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy";
    statistics.split(' ').for_each(|name| own(name, &[Float8, Float8], Float8));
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

    for name in ["min", "max", "first_value", "last_value"] {
        add(&mut table, name, &[AnyElement], AnyElement, true);
    }
    DEFINITIONS.iter().for_each(|it| add(&mut table, it.name, it.parameters, it.result, true));
    add(&mut table, "string_agg", &[Any, Text], Text, true);
    table.insert("listagg", &[Any], Text, Body::Aggregate).extension();
    table.insert("count", &[Any, Any], Int8, Body::Aggregate).variadic().extension();
    table
});

pub(in crate::expr) static WINDOW_FUNCTIONS: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    let mut own = |name, parameters: &[Type], result| _ = table.insert(name, parameters, result, Body::Window);
    ["row_number", "rank", "dense_rank"].into_iter().for_each(|name| own(name, &[], Int8));
    ["percent_rank", "cume_dist"].into_iter().for_each(|name| own(name, &[], Float8));
    own("ntile", &[Int4], Int4);
    for name in ["lag", "lead"] {
        (1..=3).for_each(|count| own(name, &[AnyElement, Int4, AnyElement][..count], AnyElement));
    }
    own("first_value", &[AnyElement], AnyElement);
    own("last_value", &[AnyElement], AnyElement);
    own("nth_value", &[AnyElement, Int4], AnyElement);
    table
});
