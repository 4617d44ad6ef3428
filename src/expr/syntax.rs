//! The form in which unbound syntax travels through DataFusion's planner.
//!
//! Each [`Unbound`] node is a call of one placeholder function, the *carrier*, which DataFusion passes on without
//! checking or casting its arguments. The first argument names the node, and the second is its position in the
//! statement. The carrier is never evaluated.
//!
//! The constants below are the names of special nodes, each with its operands. Any other name is that of a function or
//! an operator.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use itertools::Itertools;
use sqlparser::ast::{self, Ident, Value};
use sqlparser::tokenizer::Span;

use crate::error::{Error, Place};
use crate::sql::compose::number;
use crate::sql::{BETWEEN_SYMMETRIC, call_with};
use crate::types::temporal::interval_literal;

/// The name of the carrier. No statement can hold a NUL, so no user's function has this name.
pub(super) const CARRIER: &str = "\0syntax";

/// The digits of a number that does not fit a `BIGINT`.
pub(super) const NUMBER: &str = "\\number";
/// The text of an interval, and its fields.
pub(super) const INTERVAL: &str = "\\interval";
/// The name of a parameter.
pub(super) const PARAMETER: &str = "\\parameter";
/// A value, and the text of a type.
pub(super) const CAST: &str = "\\cast";
pub(super) const TRY_CAST: &str = "\\try_cast";
pub(super) const NOT: &str = "\\not";
pub(super) const ROW: &str = "\\row";
/// The name of a relation, as a column and as a text. Three flags follow: whether the relation can have hidden columns,
/// whether an outer join can make its row NULL, and whether its columns show when that has happened.
pub(super) const WHOLE_ROW: &str = "\\whole_row";
pub(super) const ARRAY: &str = "\\array";
/// `[…]` without the word `ARRAY`.
pub(super) const LIST: &str = "\\list";
/// A value, and subscripts that follow one another.
pub(super) const SUBSCRIPT: &str = "\\subscript";
/// An array, and two bounds for each dimension.
pub(super) const SLICE: &str = "\\slice";
/// A value, an array, and the symbol of a comparison.
pub(super) const ANY: &str = "\\any";
pub(super) const ALL: &str = "\\all";

/// The types whose names can be called as casts, as in `float8(x)`.
pub(super) const CASTS: [&str; 10] =
    ["bool", "int2", "int4", "int8", "float4", "float8", "text", "date", "json", "jsonb"];
/// The names that look like functions, and that the binder handles by a rule of its own.
const FORMS: &str = "
    coalesce ifnull nvl nullif pg_typeof row unnest make_array make_list map now transaction_timestamp
    statement_timestamp current_timestamp current_date today current_time localtime localtimestamp";

pub(super) fn special_forms() -> impl Iterator<Item = &'static str> {
    FORMS.split_ascii_whitespace().chain(CASTS)
}

pub(super) fn is_special_form(name: &str) -> bool {
    special_forms().any(|form| form == name) || name == BETWEEN_SYMMETRIC
}

/// A node of an expression that DataFusion has planned, and whose types are not resolved yet.
pub(super) struct Unbound {
    pub name: String,
    pub place: Place,
    pub operands: Vec<Expr>,
}

impl Unbound {
    /// Returns the syntax tree that DataFusion will plan into such a node.
    pub fn write(name: &str, span: Span, operands: Vec<ast::Expr>) -> ast::Expr {
        let head = [text(name), number(span.start.line << 32 | span.start.column)];
        call_with(Ident::with_span(span, CARRIER), head.into_iter().chain(operands).collect())
    }

    /// Returns the name and the operands of `expr`, if it is an unbound node.
    pub fn peek(expr: &Expr) -> Option<(&str, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        let [name, _, operands @ ..] = &call.args[..] else { return None };
        Some((text_of(name).filter(|_| call.name() == CARRIER)?, operands))
    }

    /// Takes `expr` apart if it is an unbound node, and otherwise returns it as the error.
    pub fn take(expr: Expr) -> std::result::Result<Self, Box<Expr>> {
        match (Self::peek(&expr).map(|(name, _)| name.to_owned()), expr) {
            (Some(name), Expr::ScalarFunction(mut call)) => {
                let place = call.args[1].as_literal().and_then(|place| i64::try_from(place.clone()).ok());
                let place = place.unwrap_or(0) as u64;
                let place = Place { line: place >> 32, column: place & u64::from(u32::MAX) };
                Ok(Self { name, place, operands: call.args.split_off(2) })
            }
            (_, other) => Err(Box::new(other)),
        }
    }
}

/// The syntax of a quoted text.
pub(super) fn text(text: impl ToString) -> ast::Expr {
    ast::Expr::value(Value::SingleQuotedString(text.to_string()))
}

pub(super) fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// What follows the text of an interval, such as `DAY TO SECOND(3)`.
pub(super) fn fields_of(interval: &ast::Interval) -> String {
    let whole = ast::Interval { value: Box::new(text("")), ..interval.clone() }.to_string();
    whole.trim_start_matches("INTERVAL ''").trim().replace(" (", "(")
}

pub(super) fn is_operator(name: &str) -> bool {
    !name.starts_with(|first: char| first.is_alphabetic() || first == '\\' || first == '_')
}

pub(super) fn carrier() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| Arc::new(ScalarUDF::new_from_impl(Carrier)));
    FUNCTION.clone()
}

/// The placeholder function whose calls are [`Unbound`] nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Carrier;

impl ScalarUDFImpl for Carrier {
    fn name(&self) -> &str {
        CARRIER
    }

    /// Names a result column that has no `AS`. The name is the one that DataFusion gives the same syntax, because
    /// programs read columns by it.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let name = arguments.first().and_then(text_of).unwrap_or_default();
        let operands = arguments.get(2..).unwrap_or_default();
        let names = operands.iter().map(|operand| operand.schema_name().to_string()).collect_vec();
        let text = |index: usize| operands.get(index).and_then(text_of).unwrap_or_default();
        let call = |function: &str| format!("{function}({})", names.join(","));
        Ok(match (name, &names[..]) {
            (NUMBER, _) => format!("Float64({})", text(0).replace('_', "").parse::<f64>().unwrap_or(f64::NAN)),
            (INTERVAL, _) => format!("{:?}", ScalarValue::try_from_array(&interval_literal(text(0), text(1))?, 0)?),
            (PARAMETER, _) => format!("{}()", text(0)),
            (CAST, [value, _]) if matches!(text(1), "JSON" | "JSONB") => format!("{}({value})", text(1).to_lowercase()),
            (CAST | TRY_CAST, [value, _]) | ("timezone", [_, value]) | ("+", [value]) => value.clone(),
            (NOT, [value]) => format!("NOT {value}"),
            (ROW, _) => call("struct"),
            (WHOLE_ROW, [name, ..]) => name.clone(),
            (ARRAY | LIST, _) => call("make_array"),
            (SUBSCRIPT, [array, indexes @ ..]) => {
                let indexes = operands[1..].iter().zip(indexes).map(|(index, name)| text_of(index).unwrap_or(name));
                format!("{array}[{}]", indexes.format("]["))
            }
            (SLICE, [array, first, last]) => format!("{array}[{first}:{last}:Int64(1)]"),
            (ANY, [value, array, _]) if text(2) == "=" => format!("array_has({array},{value})"),
            ("extract", [_, value]) => format!("date_part(Utf8(\"{}\"),{value})", text(0).to_uppercase()),
            ("substring", _) => call("substr"),
            ("position", _) => call("strpos"),
            ("unnest", _) => call("UNNEST"),
            (symbol, [value]) if is_operator(symbol) => format!("({symbol} {value})"),
            ("<>", [left, right]) => format!("{left} != {right}"),
            ("~~", [left, right]) => format!("{left} LIKE {right}"),
            ("!~~", [left, right]) => format!("{left} NOT LIKE {right}"),
            ("~~*", [left, right]) => format!("{left} ILIKE {right}"),
            ("!~~*", [left, right]) => format!("{left} NOT ILIKE {right}"),
            (symbol, [left, right]) if is_operator(symbol) => format!("{left} {symbol} {right}"),
            (function, _) => call(function.trim_start_matches('\\')),
        })
    }

    fn signature(&self) -> &Signature {
        any_arguments()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Err(Error::internal("an expression was not bound").into())
    }
}

/// Returns a signature that accepts any arguments, so that DataFusion casts none of them.
pub(super) fn any_arguments() -> &'static Signature {
    static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| {
        Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable)
    });
    &SIGNATURE
}
