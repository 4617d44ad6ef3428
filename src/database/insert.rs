//! `INSERT`.

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::compute::interleave;
use futures::TryStreamExt;
use itertools::Itertools;
use sqlparser::ast::{self, Expr, Insert, SelectItem, SetExpr, Spanned, TableObject, UnaryOperator, Value};

use super::destination::{Destination, Writer};
use super::session::Session;
use crate::error::{Code, Error, Result};
use crate::plan::{ParameterTypes, Parameters, Planner, note_parameter_type, parameter_of};
use crate::render::pg_type_of;
use crate::sql::{Name, Query};
use crate::types::parse_column;

const FEW_ROWS: usize = 16;

impl Session {
    pub(super) async fn insert(&mut self, query: &Query, insert: &Insert, parameters: &Parameters) -> Result<String> {
        if !self.begin_write() {
            return Ok("INSERT 0 0".into());
        }
        // Only a statement that reads needs to see the session's own writes, which takes time.
        let reads = literal_rows(insert).is_none_or(|rows| computed_values(rows).next().is_some());
        let catalog = if reads { self.visible_catalog().await? } else { self.defined_catalog()? };
        let mut writer = self.writer(destination_of(&self.planner(catalog), insert)?);
        // Going to another thread and back would take longer than a few literals do.
        if !reads && literal_rows(insert).is_some_and(|rows| rows.len() <= FEW_ROWS) {
            add_rows(&mut writer, query, parameters).await.map_err(|error| error.at(query.place))?;
        } else {
            let (query, parameters) = (query.clone(), parameters.to_vec());
            let adding = async move {
                add_rows(&mut writer, &query, &parameters).await.map(|()| writer).map_err(|error| error.at(query.place))
            };
            writer = self.compute(adding).await?;
        }
        Ok(format!("INSERT 0 {}", self.finish_writing(writer)))
    }
}

fn destination_of(planner: &Planner, insert: &Insert) -> Result<Destination> {
    let unsupported = |what: &str| {
        Err(Code::Unsupported.error(format!("INSERT with {what} is not supported")).at(insert.insert_token.0.span))
    };
    let idents = |name: &ast::ObjectName| name.0.iter().filter_map(|part| part.as_ident().cloned()).collect_vec();
    match &insert.table {
        _ if insert.returning.is_some() || insert.output.is_some() => unsupported("RETURNING"),
        _ if insert.on.is_some() || insert.or.is_some() || insert.ignore || insert.replace_into || insert.overwrite => {
            unsupported("a rule for conflicts")
        }
        _ if insert.partitioned.is_some() || !insert.assignments.is_empty() => unsupported("PARTITION or SET"),
        TableObject::TableName(name) => {
            let columns = insert.columns.iter().flat_map(idents).map(|ident| Name::from(&ident)).collect_vec();
            Destination::new(planner, &Name::of_relation(&idents(name))?, &columns)
        }
        _ => unsupported("a function as its target"),
    }
}

/// The rows of a bare `VALUES`.
fn literal_rows(insert: &Insert) -> Option<&[ast::Parens<Vec<Expr>>]> {
    let source = insert.source.as_ref()?;
    let is_bare =
        source.with.is_none() && source.order_by.is_none() && source.limit_clause.is_none() && source.fetch.is_none();
    if let (SetExpr::Values(values), true) = (&*source.body, is_bare) { Some(&values.rows) } else { None }
}

fn computed_values(rows: &[ast::Parens<Vec<Expr>>]) -> impl Iterator<Item = &Expr> {
    rows.iter().flat_map(|row| &row.content).filter(|value| matches!(cell(value), Cell::Computed))
}

async fn add_rows(writer: &mut Writer, query: &Query, parameters: &Parameters) -> Result<()> {
    let Some(ast::Statement::Insert(insert)) = query.as_statement() else {
        return Err(Error::internal("not an INSERT"));
    };
    let destination = &writer.destination;
    match (&insert.source, literal_rows(insert)) {
        (None, _) => writer.add(destination.assemble(&[], 1)?),
        (_, Some(rows)) => {
            let width = rows.first().map_or(0, |row| row.content.len());
            if let Some(row) = rows.iter().find(|row| row.content.len() != width) {
                let error = Code::Syntax.error("VALUES lists must all be the same length");
                return Err(error.at(row.opening_token.0.span));
            }
            destination.check_width(width, !insert.columns.is_empty())?;
            let mut columns = Vec::new();
            for listed in 0..width {
                let values = rows.iter().map(|row| &row.content[listed]).collect_vec();
                columns.push(column_of_values(destination, listed, &values, query, parameters).await?);
            }
            writer.add(destination.assemble(&columns, rows.len())?)
        }
        (Some(source), None) => {
            let plan = destination.planner.plan(&query.part(*source.clone()), parameters).await?.plan;
            destination.check_width(plan.schema().fields().len(), !insert.columns.is_empty())?;
            let source = plan.schema().inner().clone();
            let mut batches = destination.planner.execute_in_order(plan).await?;
            while let Some(batch) = batches.try_next().await? {
                writer.add_listed(&batch, &source)?;
            }
            Ok(())
        }
    }
}

/// One value of `VALUES`.
pub(super) enum Cell {
    Default,
    /// As in PostgreSQL, the column's type says what a quoted literal means.
    Text(Option<String>),
    Number(String),
    Parameter,
    Computed,
}

pub(super) fn cell(value: &Expr) -> Cell {
    match value {
        Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") => {
            Cell::Default
        }
        Expr::Value(literal) => match &literal.value {
            Value::Null => Cell::Text(None),
            Value::SingleQuotedString(text) => Cell::Text(Some(text.clone())),
            Value::Number(digits, false) => Cell::Number(digits.clone()),
            Value::Placeholder(_) => Cell::Parameter,
            _ => Cell::Computed,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match cell(expr) {
            Cell::Number(digits) if !digits.starts_with('-') => Cell::Number(format!("-{digits}")),
            _ => Cell::Computed,
        },
        _ => Cell::Computed,
    }
}

/// Literals are read straight into the column's type. That is quick, and keeps all digits of a decimal.
async fn column_of_values(
    destination: &Destination,
    listed: usize,
    values: &[&Expr],
    query: &Query,
    parameters: &Parameters,
) -> Result<ArrayRef> {
    /// Planning takes more than twice as long for twice as many.
    const COMPUTED_AT_ONCE: usize = 64;
    let (column, field, planner) = (destination.listed[listed], destination.field(listed), &destination.planner);
    let (data_type, mut texts, mut defaults, mut computed) = (field.data_type(), Vec::new(), Vec::new(), Vec::new());
    // Each part has the rows that its values are for.
    let mut parts: Vec<(ArrayRef, Vec<usize>)> = Vec::new();
    for (row, value) in values.iter().enumerate() {
        match cell(value) {
            Cell::Default => defaults.push(row),
            Cell::Text(text) => texts.push((text, row)),
            Cell::Number(digits)
                if data_type.is_numeric() && !(data_type.is_integer() && digits.contains(['.', 'e', 'E'])) =>
            {
                texts.push((Some(digits), row))
            }
            Cell::Parameter if let Some(value) = parameter_of(value, parameters) => {
                parts.push((destination.checked_plain(column, &value.to_array()?)?, vec![row]))
            }
            _ => computed.push(row),
        }
    }
    let (texts, rows): (Vec<_>, Vec<_>) = texts.into_iter().unzip();
    if !rows.is_empty() {
        let parsed = parse_column(&StringArray::from(texts), field, &planner.zone)
            .map_err(|(at, error)| error.within(format!("column {}", field.name())).at(values[rows[at]].span()))?;
        parts.push((destination.checked(column, &parsed, field)?, rows));
    }
    if !defaults.is_empty() {
        parts.push((destination.default(column, defaults.len())?, defaults));
    }
    for rows in computed.chunks(COMPUTED_AT_ONCE) {
        let select = query.select(rows.iter().map(|&row| values[row].clone()).collect(), Vec::new(), None)?;
        let plan = planner.plan(&select, parameters).await?.plan;
        let (sources, results) = (plan.schema().clone(), planner.collect(plan).await?);
        let Ok(results) = results.iter().filter(|batch| batch.num_rows() > 0).exactly_one() else {
            return Err(not_one_value(values[rows[0]]));
        };
        for (result, source, &row) in itertools::izip!(results.columns(), sources.fields(), rows) {
            if result.len() != 1 {
                return Err(not_one_value(values[row]));
            }
            let checked = destination.checked(column, result, source);
            parts.push((checked.map_err(|error| error.at(values[row].span()))?, vec![row]));
        }
    }
    if let [(only, _)] = &parts[..] {
        return Ok(only.clone());
    }
    let mut places = vec![(0, 0); values.len()];
    for (part, (_, rows)) in parts.iter().enumerate() {
        rows.iter().enumerate().for_each(|(at, &row)| places[row] = (part, at));
    }
    Ok(interleave(&parts.iter().map(|(values, _)| values.as_ref()).collect_vec(), &places)?)
}

fn not_one_value(expr: &Expr) -> Error {
    Code::Syntax.error("each expression of VALUES must give one value").at(expr.span())
}

pub(super) async fn infer(planner: &Planner, query: &Query, insert: &Insert, types: &mut ParameterTypes) -> Result<()> {
    let (destination, Some(source)) = (destination_of(planner, insert)?, &insert.source) else { return Ok(()) };
    let mut note_row = |row: &mut dyn Iterator<Item = &Expr>| {
        let listed = row.take(destination.listed.len()).enumerate();
        listed.for_each(|(listed, value)| note_parameter_type(value, pg_type_of(destination.field(listed)), types));
    };
    match (literal_rows(insert), &*source.body) {
        (Some(rows), _) => {
            rows.iter().for_each(|row| note_row(&mut row.content.iter()));
            for value in computed_values(rows) {
                planner.infer_types(&query.select(vec![value.clone()], Vec::new(), None)?, types).await?;
            }
            return Ok(());
        }
        (_, SetExpr::Select(select)) => note_row(&mut select.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        })),
        _ => {}
    }
    planner.infer_types(&query.part(*source.clone()), types).await
}
