//! The type that `CREATE TABLE … AS` gives a column.

use arrow::datatypes::{DataType, Field, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::Result;
use crate::expr::Call;
use crate::store::stored_field;
use crate::types::{TYPE_NOTE, bare_numeric_field, numeric};

/// `field` is the type of that column of `plan`. A computed `NUMERIC` becomes a bare one, as in PostgreSQL, since its
/// scale is only what these rows needed and would round those that are written later.
pub(crate) fn table_column(plan: &LogicalPlan, column: usize, field: &Field) -> Result<Field> {
    let mut stored = stored_field(&match *field.data_type() {
        DataType::Decimal128(..) if is_declared(plan, column) => field.clone(),
        DataType::Decimal128(digits, scale @ ..=18) if digits - scale as u8 <= 20 => {
            bare_numeric_field().with_name(field.name())
        }
        DataType::Decimal128(..) => Field::new(field.name(), numeric::WIDE, true),
        _ => field.clone(),
    })?;
    // A file's column that is mostly numbers would be misordered in the table just as in the file.
    let note = plan.schema().field(column).metadata().get_key_value(TYPE_NOTE);
    stored.metadata_mut().extend(note.map(|(key, note)| (key.clone(), note.clone())));
    Ok(stored)
}

/// Whether the column has the precision and the scale of a stored column or of a cast.
fn is_declared(plan: &LogicalPlan, column: usize) -> bool {
    let inputs = plan.inputs();
    let passes_on = |input: &&LogicalPlan| {
        let named = input.schema().index_of_column(&plan.schema().qualified_field(column).into());
        named.is_ok_and(|column| is_declared(input, column))
    };
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Projection(projection) => declares(&projection.expr[column], inputs.first().copied()),
        LogicalPlan::Values(rows) => {
            rows.values.iter().all(|row| declares(&row[column], None)) && rows.values.len() == 1
        }
        LogicalPlan::SubqueryAlias(alias) => is_declared(&alias.input, column),
        LogicalPlan::Union(_) => inputs.iter().all(|input| is_declared(input, column)),
        _ => inputs.iter().any(passes_on),
    }
}

fn declares(expr: &Expr, input: Option<&LogicalPlan>) -> bool {
    match (expr, Call::of(expr)) {
        (Expr::Alias(alias), _) => declares(&alias.expr, input),
        (Expr::Column(name), _) => input
            .is_some_and(|input| input.schema().index_of_column(name).is_ok_and(|column| is_declared(input, column))),
        // A constant has been cast already. It was given a type if it has another than its digits call for.
        (Expr::Literal(value @ ScalarValue::Decimal128(digits, ..), _), _) => digits.is_none_or(|digits| {
            numeric::type_of(&numeric::value_of(i256::from_i128(digits), &value.data_type())) != Some(value.data_type())
        }),
        (_, Some((call, _))) if call.is_cast() => {
            numeric::shape(call.argument(0).data_type()) != numeric::shape(call.result().data_type())
        }
        _ => false,
    }
}
