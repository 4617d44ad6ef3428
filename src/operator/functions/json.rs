//! The operators `->`, `->>`, `#>` and `#>>`, casts to JSON, and `json_elements`.
//!
//! They also take structs and arrays, so that one query reads a `JSONB` column and a JSON file alike.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::DFSchema;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::utils::make_scalar_function;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use sqlparser::ast::BinaryOperator;

use crate::error::{Code, Result};
use crate::json::Json;
use crate::render::type_name;
use crate::types::{Zone, json_text, to_json_texts};

pub(super) fn register(state: &mut SessionState) -> Result<()> {
    for action in [Action::Cast(Json::Plain), Action::Cast(Json::Normal), Action::Elements] {
        state.register_udf(Arc::new(action.function()))?;
    }
    Ok(state.register_expr_planner(Arc::new(Operators))?)
}

/// Those behind `->` and its like.
pub(in crate::operator) fn getters() -> [ScalarUDF; 4] {
    [(false, false), (false, true), (true, false), (true, true)]
        .map(|(is_path, as_text)| Action::Get { is_path, as_text }.function())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Action {
    Cast(Json),
    Elements,
    /// By a key or an index, or by a path of them.
    Get {
        is_path: bool,
        as_text: bool,
    },
}

impl Action {
    fn function(self) -> ScalarUDF {
        let arguments = if let Self::Get { .. } = self { 2 } else { 1 };
        ScalarUDF::new_from_impl(JsonFunction(self, Signature::any(arguments, Volatility::Immutable)))
    }

    fn apply(self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        match self {
            Self::Cast(kind) => kind.convert(&(Arc::new(texts_of(&columns[0])?) as _)).map_err(|(_, error)| error),
            Self::Elements => elements(&texts_of(&columns[0])?),
            Self::Get { is_path, as_text } => {
                let documents = texts_of(&columns[0])?;
                let values = if is_path { by_path(&documents, &columns[1])? } else { by_key(&documents, &columns[1])? };
                let shown = values.into_iter().map(|value| match value {
                    Some(value) if as_text => json_text::as_text(value),
                    other => Ok(other.map(Into::into)),
                });
                Ok(Arc::new(shown.collect::<Result<StringArray>>()?))
            }
        }
    }
}

fn texts_of(values: &ArrayRef) -> Result<StringArray> {
    let field = Field::new("", values.data_type().clone(), true);
    let texts = match crate::types::Type::of(&field).is_text() {
        true => Json::Plain.convert(values).map_err(|(_, error)| error)?,
        false => to_json_texts(values, &field, &Zone::default())?,
    };
    Ok(texts.as_string().clone())
}

fn member<'a>(document: &'a str, key: &str) -> Result<Option<&'a str>> {
    let members = json_text::members(document).collect::<Result<Vec<_>>>()?;
    Ok(members.into_iter().rfind(|(name, _)| name == key).map(|(_, value)| value))
}

fn elements(documents: &StringArray) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for document in documents {
        lists.append_option(
            document.filter(|it| json_text::kind(it) == "array").map(|it| json_text::children(it).map(Some)),
        );
    }
    Ok(Arc::new(lists.finish()))
}

fn by_key<'a>(documents: &'a StringArray, keys: &ArrayRef) -> Result<Vec<Option<&'a str>>> {
    match keys.data_type() {
        of if of.is_integer() => {
            let indices = cast(keys, &DataType::Int64)?;
            let pairs = documents.iter().zip(indices.as_primitive::<Int64Type>());
            pairs
                .map(|(document, index)| {
                    document.zip(index).map_or(Ok(None), |(it, at)| Ok(json_text::element(it, at)))
                })
                .collect()
        }
        of if of.is_string() || of.is_null() => {
            let keys = cast(keys, &DataType::Utf8)?;
            let pairs = documents.iter().zip(keys.as_string::<i32>());
            pairs.map(|(document, key)| document.zip(key).map_or(Ok(None), |(it, key)| member(it, key))).collect()
        }
        other => {
            Err(Code::TypeMismatch.error(format!("-> and ->> take a text or an integer, not {}", type_name(other))))
        }
    }
}

fn by_path<'a>(documents: &'a StringArray, paths: &ArrayRef) -> Result<Vec<Option<&'a str>>> {
    let paths = crate::types::assign(paths, &crate::types::Type::Text.array().field(), &Default::default())?;
    let step = |value: Option<&'a str>, key: Option<&str>| match value.zip(key) {
        Some((value, key)) if let (true, Ok(index)) = (value.trim_start().starts_with('['), key.parse()) => {
            Ok(json_text::element(value, index))
        }
        Some((value, key)) => member(value, key),
        None => Ok(None),
    };
    let follow = |(document, path): (_, Option<ArrayRef>)| {
        path.map_or(Ok(None), |path| path.as_string::<i32>().iter().try_fold(document, step))
    };
    documents.iter().zip(paths.as_list::<i32>().iter()).map(follow).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct JsonFunction(Action, Signature);

impl ScalarUDFImpl for JsonFunction {
    fn name(&self) -> &str {
        match self.0 {
            Action::Cast(kind) => kind.name(),
            Action::Elements => "json_elements",
            Action::Get { is_path, as_text } => {
                [["->", "->>"], ["#>", "#>>"]][usize::from(is_path)][usize::from(as_text)]
            }
        }
    }

    fn schema_name(&self, arguments: &[Expr]) -> datafusion::common::Result<String> {
        let names = Vec::from_iter(arguments.iter().map(|argument| argument.schema_name().to_string()));
        Ok(match &names[..] {
            [document, key] => format!("{document} {} {key}", self.name()),
            _ => format!("{}({})", self.name(), names.join(", ")),
        })
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(if self.0 == Action::Elements { DataType::new_list(DataType::Utf8, true) } else { DataType::Utf8 })
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> datafusion::common::Result<FieldRef> {
        Ok(Arc::new(match self.0 {
            Action::Cast(kind) => kind.field(self.name()),
            Action::Get { as_text: false, .. } => {
                Json::of(&args.arg_fields[0]).unwrap_or(Json::Plain).field(self.name())
            }
            _ => Field::new(self.name(), self.return_type(&[])?, true),
        }))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let action = self.0;
        make_scalar_function(move |columns| Ok(action.apply(columns)?), Vec::new())(&args.args)
    }
}

#[derive(Debug)]
struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> datafusion::common::Result<PlannerResult<RawBinaryExpr>> {
        let is_jsonb =
            |operand: &Expr| operand.to_field(schema).is_ok_and(|(_, field)| Json::of(&field) == Some(Json::Normal));
        // Finding the type of every operand would make a long chain of operators slow.
        let may_be_jsonb =
            |operand: &Expr| matches!(operand, Expr::Column(_) | Expr::ScalarFunction(_)) && is_jsonb(operand);
        let (is_path, as_text) = match expr.op {
            BinaryOperator::Eq | BinaryOperator::NotEq if may_be_jsonb(&expr.left) != may_be_jsonb(&expr.right) => {
                let other = if may_be_jsonb(&expr.left) { &mut expr.right } else { &mut expr.left };
                *other = Action::Cast(Json::Normal).function().call(vec![std::mem::take(other)]);
                return Ok(PlannerResult::Original(expr));
            }
            BinaryOperator::Lt | BinaryOperator::LtEq | BinaryOperator::Gt | BinaryOperator::GtEq
                if may_be_jsonb(&expr.left) || may_be_jsonb(&expr.right) =>
            {
                let error = Code::Unsupported.error("jsonb values cannot be compared by size");
                return Err(error.with_hint("Take the text and cast it, as in (j ->> 'n')::INT > 9.").into());
            }
            BinaryOperator::Arrow => (false, false),
            BinaryOperator::LongArrow => (false, true),
            BinaryOperator::HashArrow => (true, false),
            BinaryOperator::HashLongArrow => (true, true),
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(Action::Get { is_path, as_text }.function().call(vec![expr.left, expr.right])))
    }
}
