//! The types of constants.

use arrow::array::StringArray;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;

use super::Binder;
use crate::error::{Code, Result, abbreviate};
use crate::expr::typed::Typed;
use crate::types::rows::Output;
use crate::types::{Type, numeric, parse_column};

/// Types a constant. A whole number is an `INTEGER` if it fits one.
pub(super) fn narrowest(value: ScalarValue) -> Typed {
    match value {
        ScalarValue::Int64(Some(wide)) if let Ok(narrow) = i32::try_from(wide) => Typed::literal(narrow.into()),
        other => Typed::literal(other),
    }
}

impl Binder<'_> {
    /// A number as a statement spells it.
    pub(super) fn number(&self, digits: &str) -> Result<Typed> {
        let digits = digits.replace('_', "");
        digits.parse::<i64>().map_or_else(|_| self.decimal(&digits), |whole| Ok(narrowest(whole.into())))
    }

    /// Binds a `NUMERIC` with the digits that `text` has. A number that no `NUMERIC` column could hold, such as `1e300`
    /// or `NaN`, becomes a double.
    pub(super) fn decimal(&self, text: &str) -> Result<Typed> {
        let exact = numeric::parse(text.trim());
        if let Some((value, data_type)) = exact.clone().zip(exact.as_ref().and_then(numeric::type_of)) {
            return Typed::first_of(&Output::column(vec![Some(value)], &data_type)?);
        }
        match parse_column(&StringArray::from(vec![text]), &Type::Float8.field(), self.zone) {
            Ok(double) => Ok(Typed { stands_for_numeric: true, ..Typed::first_of(&double)? }),
            Err(_) if exact.is_some() => Err(numeric::overflow()),
            Err(_) => Err(Code::InvalidText.error(format!("invalid input for type numeric: \"{}\"", abbreviate(text)))),
        }
    }

    pub(super) fn parameter(&self, name: &str) -> Typed {
        let index = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let value = index.and_then(|index| self.parameters.get(index)?.clone());
        let placeholder = || Expr::Placeholder(Placeholder::new_with_field(name.into(), None));
        value.map_or_else(|| Typed::new(placeholder(), Type::Unknown.field()), Typed::literal)
    }
}

/// Whether a value is a finite number that has too many digits for a `NUMERIC`.
pub(super) fn is_oversized(value: &Typed) -> bool {
    value.stands_for_numeric
        && matches!(value.constant(), Some(ScalarValue::Float64(Some(double))) if double.is_finite())
}

/// Whether the double that stands for an oversized number could be on the wrong side of `other`, or seem equal to it.
pub(super) fn is_too_close(value: &Typed, other: &Typed) -> bool {
    let Some(&ScalarValue::Float64(Some(double))) = value.constant().filter(|_| is_oversized(value)) else {
        return false;
    };
    other.sql_type.is_exact_number() && (1e-38..=1e38).contains(&double.abs())
        || is_oversized(other) && other.constant() == value.constant()
}
