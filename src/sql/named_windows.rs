//! Writes out the windows that a `WINDOW` clause names.
//!
//! DataFusion finds them only in the select list, and ignores the `w` of `OVER (w ROWS …)`.

use std::ops::ControlFlow;

use sqlparser::ast::{
    Expr, Function, Ident, NamedWindowDefinition, NamedWindowExpr, VisitMut, WindowSpec, WindowType,
    visit_expressions_mut,
};

use super::name::Name;
use crate::error::{Code, Error, Result};

/// Replaces each named window in `node` by its definition. The subqueries of `node` must have been handled already.
pub(super) fn write_out(node: &mut impl VisitMut, definitions: &[NamedWindowDefinition]) -> ControlFlow<Error> {
    visit_expressions_mut(node, |expr| {
        let Expr::Function(Function { over: Some(window), .. }) = expr else { return ControlFlow::Continue(()) };
        let whole = match window {
            WindowType::NamedWindow(name) => named(name, definitions),
            WindowType::WindowSpec(spec) => completed(spec, definitions),
        };
        whole.map(|spec| *window = WindowType::WindowSpec(spec)).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    })
}

/// Returns the complete definition of the window `name`. A definition can build only on earlier ones.
fn named(name: &Ident, definitions: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let name = Name::from(name);
    let Some(index) = definitions.iter().position(|definition| Name::from(&definition.0).value == name.value) else {
        return Err(Code::UndefinedObject.error(format!("window \"{}\" does not exist", name.value)).at(name.place));
    };
    match &definitions[index].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &definitions[..index]),
        NamedWindowExpr::WindowSpec(spec) => completed(spec, &definitions[..index]),
    }
}

fn completed(spec: &WindowSpec, definitions: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec.clone()) };
    let mut base = named(name, definitions)?;
    let overridden = [
        ("PARTITION BY", !spec.partition_by.is_empty()),
        ("ORDER BY", !spec.order_by.is_empty() && !base.order_by.is_empty()),
        ("frame", spec.window_frame.is_some() && base.window_frame.is_some()),
    ];
    if let Some((part, _)) = overridden.into_iter().find(|(_, is_overridden)| *is_overridden) {
        let message = format!("cannot override the {part} of window \"{}\"", name.value);
        return Err(Code::Syntax.error(message).at(name.span));
    }
    base.order_by.extend(spec.order_by.iter().cloned());
    Ok(WindowSpec { window_frame: spec.window_frame.clone().or(base.window_frame), ..base })
}
