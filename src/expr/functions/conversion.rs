//! The kernels for casts and sort keys, which only the binder calls, and `greatest` and `least`.

use arrow::array::{Array, ArrayRef, AsArray, make_comparator, new_null_array};
use arrow::compute::{SortOptions, cast, concat, interleave};
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;

use crate::error::{Code, Error, Result};
use crate::expr::function::{Args, Table};
use crate::kernels::keys::with_one_zero;
use crate::types::Type::{self, Any, AnyElement, Text};
use crate::types::size::{byte_size, check_column_size};
use crate::types::{self, CastKind, order, time};

pub(in crate::expr) const CAST: &str = "\\cast";
/// A cast to a coarser unit of time, which fails if it would drop digits.
pub(in crate::expr) const LOSSLESS_CAST: &str = "\\lossless_cast";
/// A cast that returns NULL where it would fail.
pub(in crate::expr) const TRY_CAST: &str = "\\try_cast";
/// Returns its argument, or fails if that is larger than a computed column may be.
pub(in crate::expr) const CHECK_SIZE: &str = "\\check_size";
pub(in crate::expr) const TYPE_OF: &str = "\\pg_typeof";
pub(crate) const SORT_KEY: &str = "\\sort_key";
/// A timestamp in nanoseconds, for a comparison. One that is beyond their range becomes its first or last value.
pub(crate) const IN_NANOSECONDS: &str = "\\in_nanoseconds";

pub(super) fn register(table: &mut Table) {
    table.add(CAST, &[Any], Any, |args| convert(&args.columns[0], args));
    table.add(LOSSLESS_CAST, &[Any], Any, lossless_cast);
    table.add(TRY_CAST, &[Any], Any, |args| try_cast(&args.columns[0], args));
    table.add(SORT_KEY, &[Any], Any, |args| order::sort_keys(&args.columns[0], &args.fields[0]));
    table.add(CHECK_SIZE, &[Any], Any, |args| {
        check_column_size(byte_size(&args.columns[0], 0..args.rows)).map(|()| args.columns[0].clone())
    });
    table.add(IN_NANOSECONDS, &[Any], Any, in_nanoseconds);
    table.add(TYPE_OF, &[Any], Text, |args| {
        let field = &args.fields[0];
        let name = if types::is_varchar(field) { "character varying".into() } else { Type::of(field).to_string() };
        args.each_row(|_| Ok(Some(name.as_str())))
    });
    table.add("greatest", &[AnyElement], AnyElement, |args| extreme(args, true)).variadic();
    table.add("least", &[AnyElement], AnyElement, |args| extreme(args, false)).variadic();
}

fn convert(values: &ArrayRef, args: &Args<'_>) -> Result<ArrayRef> {
    types::cast(values, &args.fields[0], args.result, CastKind::Explicit, args.zone)
}

fn lossless_cast(args: &Args<'_>) -> Result<ArrayRef> {
    let values = convert(&args.columns[0], args)?;
    let restored = types::cast(&values, args.result, &args.fields[0], CastKind::Explicit, args.zone)?;
    match *restored == *args.columns[0] {
        true => Ok(values),
        false => Err(Code::DatetimeOutOfRange
            .error("a timestamp with nanoseconds cannot stand beside one that is outside the years 1678 to 2261")
            .with_hint("Cast it to TIMESTAMP(6).")),
    }
}

/// Casts `values`, with NULL for each that fails. A column that fails is halved until the bad rows stand alone.
fn try_cast(values: &ArrayRef, args: &Args<'_>) -> Result<ArrayRef> {
    match (convert(values, args), values.len()) {
        (Err(error), 1) if error.code().is_in_the_data() => Ok(new_null_array(args.result.data_type(), 1)),
        (Err(error), length @ 2..) if error.code().is_in_the_data() => {
            let [first, second] = [values.slice(0, length / 2), values.slice(length / 2, length - length / 2)];
            Ok(concat(&[&try_cast(&first, args)?, &try_cast(&second, args)?])?)
        }
        (result, _) => result,
    }
}

fn in_nanoseconds(args: &Args<'_>) -> Result<ArrayRef> {
    let tick = time::tick(args.columns[0].data_type()).ok_or_else(|| Error::internal("a timestamp has no unit"))?;
    let ticks = cast(&args.columns[0], &DataType::Int64)?;
    let nanoseconds = ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|ticks| ticks.saturating_mul(tick));
    Ok(cast(&nanoseconds, args.result.data_type())?)
}

/// Computes `greatest` or `least`. NULLs are ignored, and of equal values the first is returned.
fn extreme(args: &Args<'_>, is_greatest: bool) -> Result<ArrayRef> {
    let (mut columns, mut keys) = (Vec::new(), Vec::new());
    for index in 0..args.columns.len() {
        let column = cast(&args.full_column(index)?, args.result.data_type())?;
        keys.push(with_one_zero(&order::sort_keys(&column, args.result)?));
        columns.push(column);
    }
    let all_keys = concat(&keys.iter().map(AsRef::as_ref).collect_vec())?;
    let compare = make_comparator(&all_keys, &all_keys, SortOptions { descending: is_greatest, nulls_first: false })?;
    let best = |row: usize| (0..columns.len()).min_by(|a, b| compare(a * args.rows + row, b * args.rows + row));
    let picks = (0..args.rows).map(|row| (best(row).unwrap_or(0), row)).collect_vec();
    Ok(interleave(&columns.iter().map(AsRef::as_ref).collect_vec(), &picks)?)
}
