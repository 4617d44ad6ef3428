//! An expression with its type.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use datafusion::common::metadata::FieldMetadata;
use datafusion::logical_expr::Expr;

use crate::error::{Code, Result};
use crate::types::{TYPE_NOTE, Type, engine_type, plain_field, type_only};

/// Returns the first value of a column. DataFusion's own conversion would forget that the elements of an array are
/// JSON.
pub(super) fn constant_of(column: &ArrayRef) -> Result<ScalarValue> {
    match column.as_list_opt::<i32>() {
        Some(lists) => Ok(ScalarValue::List(Arc::new(lists.slice(0, 1)))),
        None => Ok(ScalarValue::try_from_array(column, 0)?),
    }
}

/// A bound expression with its type. The type is kept here because DataFusion would walk the whole tree to find it, and
/// cannot tell an untyped literal from a text.
#[derive(Clone, Debug)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub field: FieldRef,
    pub sql_type: Type,
    /// Whether this is a double where PostgreSQL has a `NUMERIC`, such as a root. Its ties round away from zero.
    pub stands_for_numeric: bool,
}

impl Typed {
    pub fn new(expr: Expr, field: impl Into<FieldRef>) -> Self {
        let field = field.into();
        Self { sql_type: Type::of(&field), expr, field, stands_for_numeric: false }
    }

    /// Makes a constant. A text is untyped until its use gives it a type.
    pub fn literal(value: ScalarValue) -> Self {
        let field = plain_field(value.data_type());
        let sql_type = if field.data_type().is_string() { Type::Unknown } else { Type::of(&field) };
        Self { sql_type, ..Self::new(Expr::Literal(value, None), field) }
    }

    /// Like [`Self::literal`], but a whole number is an `INTEGER` if it fits one.
    pub(super) fn narrowest(value: ScalarValue) -> Self {
        match value {
            ScalarValue::Int64(Some(wide)) if let Ok(narrow) = i32::try_from(wide) => Self::literal(narrow.into()),
            other => Self::literal(other),
        }
    }

    /// Makes a constant of the first value of a column.
    pub(super) fn first_of(column: &ArrayRef) -> Result<Self> {
        Ok(Self::literal(constant_of(column)?))
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, Type::Bool.field())
    }

    pub fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// Whether PostgreSQL would have no float here.
    pub(super) fn is_exact_in_postgresql(&self) -> bool {
        self.stands_for_numeric || !self.sql_type.is_float()
    }

    /// The double that stands for this constant, if it is a finite number that has too many digits for a `NUMERIC`.
    pub(super) fn oversized(&self) -> Option<f64> {
        let &ScalarValue::Float64(double) = self.constant()? else { return None };
        double.filter(|double| self.stands_for_numeric && double.is_finite())
    }

    /// Returns the expression for use in a plan. A constant keeps the metadata that is part of its SQL type.
    pub fn into_expr(self) -> Expr {
        match self.expr {
            Expr::Literal(value, _) if !self.field.metadata().is_empty() => {
                Expr::Literal(value, Some(FieldMetadata::from(&*self.field)))
            }
            other => other,
        }
    }

    /// The field with nothing but its type, as kernels see it.
    pub fn engine_field(&self) -> FieldRef {
        Arc::new(type_only(&self.field).with_data_type(engine_type(self.field.data_type())))
    }

    /// Fails for a file's column that is text although most of its values are numbers or times. Comparing it as text
    /// would give a misleading order.
    pub fn check_order_is_meant(&self) -> Result<()> {
        let Some(note) = self.type_note().filter(|_| self.sql_type.is_text()) else { return Ok(()) };
        let message = format!("column \"{}\" is text, so it would be compared letter by letter", self.field.name());
        Err(Code::TypeMismatch.error(message).with_hint(format!("{note} To compare it as text, cast it to TEXT.")))
    }

    /// Why a file's column has the type that it has, if its reader said so.
    pub(super) fn type_note(&self) -> Option<&str> {
        self.field.metadata().get(TYPE_NOTE).map(String::as_str)
    }
}
