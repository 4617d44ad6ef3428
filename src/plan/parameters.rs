//! `$1`, `$2` and so on.
//!
//! A bound parameter becomes a call of a function that returns its value. It is then a constant of
//! any type, wherever it stands, and nothing after the syntax tree needs to know of parameters.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, create_udf,
};
use postgres_types::Type;
use sqlparser::ast::{self, Ident, VisitorMut};

use super::node::PatternNode;
use crate::error::{Error, Result};
use crate::render::pg_type;
use crate::sql::Query;

/// Counts from 0.
fn parameter_index(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

fn index_if_parameter(expr: &ast::Expr) -> Option<usize> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => parameter_index(name),
        _ => None,
    }
}

/// The value of `expr`, if it is just a parameter.
pub(crate) fn parameter_of<'a>(expr: &ast::Expr, parameters: &'a [Option<ScalarValue>]) -> Option<&'a ScalarValue> {
    parameters.get(index_if_parameter(expr)?)?.as_ref()
}

/// Gives `expr` a type, if it is just a parameter and has none yet.
pub(crate) fn note_parameter_type(expr: &ast::Expr, pg_type: Type, types: &mut [Option<Type>]) {
    if let Some(known) = index_if_parameter(expr).and_then(|index| types.get_mut(index)) {
        known.get_or_insert(pg_type);
    }
}

pub(super) fn substitute(
    query: &mut Query,
    parameters: &[Option<ScalarValue>],
    state: &mut SessionState,
) -> Result<()> {
    for (number, value) in (1..).zip(parameters) {
        let Some(value) = value.clone() else { continue };
        let (name, data_type) = (format!("${number}"), value.data_type());
        let give = Arc::new(move |_: &[_]| Ok(ColumnarValue::Scalar(value.clone())));
        state.register_udf(Arc::new(create_udf(&name, Vec::new(), data_type, Volatility::Immutable, give)))?;
    }
    if parameters.is_empty() { Ok(()) } else { query.visit(&mut Calls(parameters)) }
}

struct Calls<'a>(&'a [Option<ScalarValue>]);

impl VisitorMut for Calls<'_> {
    type Break = Error;

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), span }) = expr
            && let Some(index) = parameter_index(name).filter(|&index| matches!(self.0.get(index), Some(Some(_))))
        {
            let no_arguments = ast::FunctionArgumentList { duplicate_treatment: None, args: vec![], clauses: vec![] };
            *expr = ast::Expr::Function(ast::Function {
                name: vec![Ident::with_span(*span, format!("${}", index + 1))].into(),
                uses_odbc_syntax: false,
                parameters: ast::FunctionArguments::None,
                args: ast::FunctionArguments::List(no_arguments),
                filter: None,
                null_treatment: None,
                over: None,
                within_group: vec![],
            });
        }
        ControlFlow::Continue(())
    }
}

/// Fills the gaps in `types` from what the placeholders of `plan` are compared with or stored in.
pub(crate) fn parameter_types(plan: &LogicalPlan, types: &mut [Option<Type>]) -> Result<()> {
    let mut note = |expr: &Expr, found: Option<Type>| {
        if let Expr::Placeholder(placeholder) = expr
            && let Some(gap @ None) = parameter_index(&placeholder.id).and_then(|index| types.get_mut(index))
        {
            *gap = found;
        }
    };
    let known = |data_type: &DataType| (!data_type.is_null()).then(|| pg_type(data_type));
    plan.apply_with_subqueries(|plan| {
        let own = PatternNode::of(plan).map_or_else(|| plan.expressions(), PatternNode::own_expressions);
        let (counts_rows, schema) = (matches!(plan, LogicalPlan::Limit(_)), merge_schema(&plan.inputs()));
        if let LogicalPlan::Union(union) = plan {
            for column in 0..union.schema.fields().len() {
                let common = union.inputs.iter().find_map(|branch| known(branch.schema().field(column).data_type()));
                let values = union.inputs.iter().filter_map(|branch| match &**branch {
                    LogicalPlan::Projection(projection) => Some(projection.expr[column].clone().unalias_nested().data),
                    _ => None,
                });
                values.for_each(|value| note(&value, common.clone()));
            }
        }
        for expr in own {
            expr.apply(|expr| {
                match expr {
                    Expr::Cast(cast) => note(&cast.expr, known(cast.field.data_type())),
                    Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                        ("json", [text]) => note(text, Some(Type::JSON)),
                        ("jsonb", [text]) => note(text, Some(Type::JSONB)),
                        // `= ANY ($1)`.
                        ("array_has", [list, value]) if let Ok(element) = value.get_type(&schema) => {
                            note(list, known(&DataType::new_list(element, true)))
                        }
                        _ => call.args.iter().zip(wanted_types(call, &schema)).for_each(|(it, of)| note(it, of)),
                    },
                    Expr::Case(case) => {
                        let results = || case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
                        let common = results().find_map(|result| known(&result.get_type(&schema).ok()?));
                        results().for_each(|result| note(result, common.clone()));
                    }
                    Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right })
                        if matches!(left.get_type(&schema), Ok(DataType::Timestamp(..))) =>
                    {
                        note(right, Some(Type::INTERVAL))
                    }
                    Expr::WindowFunction(call) if matches!(call.fun.name(), "lag" | "lead" | "nth_value") => {
                        call.params.args.get(1).into_iter().for_each(|offset| note(offset, Some(Type::INT8)))
                    }
                    Expr::Placeholder(placeholder) => {
                        let own = placeholder.field.as_ref().and_then(|field| known(field.data_type()));
                        note(expr, own.or(counts_rows.then_some(Type::INT8)))
                    }
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

/// By argument: the number that the function wants there, or the type that another argument has given it.
fn wanted_types(call: &ScalarFunction, schema: &DFSchema) -> Vec<Option<Type>> {
    let given = call.args.iter().map(|argument| Some(argument.to_field(schema).ok()?.1)).collect::<Option<Vec<_>>>();
    let given = given.unwrap_or_default();
    let wanted = fields_with_udf(&given, &*call.func).unwrap_or_default();
    let types = wanted.iter().map(|field| match field.data_type() {
        DataType::Null => None,
        shared if given.iter().any(|field| field.data_type() == shared) => Some(pg_type(shared)),
        number if number.is_integer() => Some(Type::INT8),
        number => number.is_numeric().then_some(Type::FLOAT8),
    });
    types.collect()
}
