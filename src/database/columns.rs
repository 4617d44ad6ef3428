//! The columns in `CREATE STREAM`, `CREATE TABLE` and `ADD COLUMN`.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::Field;
use itertools::Itertools;
use sqlparser::ast::{ColumnDef, ColumnOption, Expr, Value, visit_expressions_mut};

use crate::error::{Code, Error, Result};
use crate::plan::Planner;
use crate::render::type_name;
use crate::sql::{Name, function_name, parse_expression, print_expression};
use crate::store::{Batch, Columns, POSITION, Stream, StreamOptions, stored_field};
use crate::types::{ColumnText, Type, assign, declared_field, time};

/// PostgreSQL's limit.
const MAX_COLUMNS: usize = 1_600;

pub(super) fn repeated_column(name: &str) -> Error {
    Code::DuplicateColumn.error(format!("column \"{name}\" specified more than once"))
}

pub(super) fn check_distinct(columns: &[Name]) -> Result<()> {
    let repeated = columns.iter().duplicates_by(|name| &name.value).next();
    repeated.map_or(Ok(()), |name| Err(repeated_column(&name.value).at(name.place)))
}

pub(super) fn declared_columns(planner: &Planner, definitions: &[ColumnDef]) -> Result<Columns> {
    let names = definitions.iter().map(|definition| Name::from(&definition.name)).collect_vec();
    check_distinct(&names)?;
    if let Some(name) = names.get(MAX_COLUMNS) {
        let message = format!("a relation can have at most {MAX_COLUMNS} columns");
        return Err(Code::LimitExceeded.error(message).at(name.place));
    }
    let (mut fields, mut defaults) = (Vec::new(), BTreeMap::new());
    for (definition, name) in definitions.iter().zip(names) {
        let (field, default) = column(planner, definition, &name.value).map_err(|error| error.at(name.place))?;
        fields.push(field);
        defaults.extend(default.map(|default| (name.value, default)));
    }
    Ok(Columns::new(fields, defaults))
}

fn column(planner: &Planner, definition: &ColumnDef, name: &str) -> Result<(Field, Option<String>)> {
    let (mut field, mut default) = (stored_field(&planner.column(name, &definition.data_type)?)?, None);
    for option in &definition.options {
        match &option.option {
            ColumnOption::Null => {}
            ColumnOption::NotNull => field.set_nullable(false),
            ColumnOption::Default(value) => {
                assign(&planner.evaluate(value, 1)?, &field, &planner.zone)
                    .map_err(|error| error.within(format!("the default of {name}")))?;
                default = Some(print_expression(with_fixed_instants(planner, value, &field)?));
            }
            other => {
                return Err(Code::Unsupported.error(format!("a column takes NOT NULL and DEFAULT, but not {other}")));
            }
        }
    }
    Ok((field, default))
}

/// Gives the `TIMESTAMPTZ` literals in a default their offsets. The default is computed in the zone of the session
/// that inserts, but its literals mean what they did when the column was made.
fn with_fixed_instants(planner: &Planner, default: &Expr, column: &Field) -> Result<Expr> {
    let fix = |literal: &mut Value, to: &Field| {
        if let Value::SingleQuotedString(text) = literal
            && [Type::TimestampTz, Type::TimestampTz.array()].contains(&Type::of(to))
            && let Ok(instant) = assign(&(Arc::new(StringArray::from(vec![&**text])) as _), to, &planner.zone)
        {
            *text = ColumnText::new(&instant)?.get(0)?.unwrap_or_default();
        }
        Ok::<_, Error>(())
    };
    let mut default = default.clone();
    while let Expr::Nested(inner) = default {
        default = *inner;
    }
    if let Expr::Value(literal) = &mut default {
        fix(&mut literal.value, column)?;
    }
    let visited = visit_expressions_mut(&mut default, |expr| {
        let (literal, data_type) = match expr {
            Expr::TypedString(typed) => (&mut typed.value, &typed.data_type),
            Expr::Cast { expr, data_type, .. } => match &mut **expr {
                Expr::Value(literal) => (literal, &*data_type),
                _ => return ControlFlow::Continue(()),
            },
            _ => return ControlFlow::Continue(()),
        };
        let fixed = declared_field(data_type).and_then(|to| fix(&mut literal.value, &to));
        fixed.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    visited.break_value().map_or(Ok(default), Err)
}

fn check_not_hidden(definitions: &[ColumnDef]) -> Result<()> {
    let hidden = definitions.iter().map(|definition| Name::from(&definition.name)).find(|name| name.value == POSITION);
    let taken = || Code::DuplicateColumn.error(format!("every stream has a {POSITION} of its own"));
    hidden.map_or(Ok(()), |name| Err(taken().at(name.place)))
}

pub(super) fn added_column(planner: &Planner, definition: &ColumnDef) -> Result<Columns> {
    check_not_hidden(std::slice::from_ref(definition))?;
    let mut added = declared_columns(planner, std::slice::from_ref(definition))?;
    let (field, mut planner) = (added.schema().field(0).clone(), planner.clone());
    // What a continuous query may compute is the same at any time.
    planner.is_continuous = true;
    let constant =
        added.defaults.get(field.name()).and_then(|sql| planner.evaluate(&parse_expression(sql).ok()?, 1).ok());
    match constant.map(|value| assign(&value, &field, &planner.zone)).transpose()?.filter(|value| value.is_valid(0)) {
        Some(value) => added.older_values = Some(Batch(RecordBatch::try_from_iter([(field.name(), value)])?)),
        None if field.is_nullable() => {}
        None => {
            let message = "an added column can be NOT NULL only with a constant default, which older rows then read";
            return Err(Code::NotNull.error(message).at(definition.name.span));
        }
    }
    Ok(added)
}

/// Whether a default is just the current time. The event time then gets the time of each row's commit.
fn is_now(default: &str) -> bool {
    let Ok(Expr::Function(call)) = parse_expression(default) else { return false };
    matches!(function_name(&call.name).as_deref(), Some("now" | "current_timestamp" | "current_date"))
}

pub(super) fn stream(planner: &Planner, columns: &[ColumnDef], time: &Name, delay: Option<&Expr>) -> Result<Stream> {
    check_not_hidden(columns)?;
    let declared = declared_columns(planner, columns)?;
    let mut fields = declared.schema().fields().iter().map(|field| Field::clone(field)).collect_vec();
    let Some((time_column, time_field)) = fields.iter_mut().find_position(|field| *field.name() == time.value) else {
        return Err(Code::UndefinedColumn.error(format!("column \"{}\" does not exist", time.value)).at(time.place));
    };
    if time::tick(time_field.data_type()).is_none() {
        let (column, found) = (&time.value, type_name(time_field.data_type()));
        let message = format!("an event time must be a TIMESTAMP, TIMESTAMPTZ or DATE, and {column} is {found}");
        return Err(Code::TypeMismatch.error(message).at(time.place));
    }
    time_field.set_nullable(false);
    let options = StreamOptions {
        delay: delay.map_or(Ok(0), |delay| planner.duration(delay, "the watermark's delay"))?,
        stamps_rows: declared.defaults.get(&time.value).is_some_and(|default| is_now(default)),
        ..StreamOptions::default()
    };
    Ok(Stream::new(Columns::new(fields, declared.defaults), time_column, options, None))
}
