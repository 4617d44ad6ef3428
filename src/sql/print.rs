//! Prints syntax as text that parses back to the same tree.
//!
//! sqlparser's `Display` does not: it takes two quotes in a row, or a quote after a backslash, to be escaped already,
//! and prints them as they are. So every quote in a string or a name is doubled here first.

use std::ops::ControlFlow;

use sqlparser::ast::{ArrayElemTypeDef, DataType, Expr, Value, visit_expressions_mut};

pub(crate) fn print_type(mut data_type: DataType) -> String {
    escape_type(&mut data_type);
    data_type.to_string()
}

/// Prints an expression that names no columns, such as a default.
pub(crate) fn print_expression(mut expr: Expr) -> String {
    _ = visit_expressions_mut(&mut expr, |expr| {
        match expr {
            Expr::Value(literal) => escape_value(&mut literal.value),
            Expr::TypedString(typed) => escape_value(&mut typed.value.value),
            Expr::Cast { data_type, .. } => escape_type(data_type),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    expr.to_string()
}

fn escape_value(value: &mut Value) {
    if let Value::SingleQuotedString(text) = value {
        *text = text.replace('\'', "''");
    }
}

fn escape_type(data_type: &mut DataType) {
    match data_type {
        DataType::Array(ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::SquareBracket(element, _)) => {
            escape_type(element);
        }
        DataType::Struct(members, _) => {
            for member in members {
                if let Some(name) = &mut member.field_name
                    && let Some(quote) = name.quote_style
                {
                    name.value = name.value.replace(quote, &String::from_iter([quote; 2]));
                }
                escape_type(&mut member.field_type);
            }
        }
        _ => {}
    }
}
