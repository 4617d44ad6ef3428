//! `UPDATE` and `DELETE`. Each logs only the rows that it changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, sort_to_indices, take_arrays, take_record_batch};
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use sqlparser::ast::{self, AssignmentTarget, Expr, FromTable, Ident, TableFactor, TableWithJoins};

use super::destination::{Destination, relation_named};
use super::insert::{Cell, cell};
use super::session::{Session, TransactionState};
use crate::error::{Code, Error, Result};
use crate::operator::batch_of;
use crate::plan::{GIVEN_ROWS, ParameterTypes, Parameters, Planner, note_parameter_type};
use crate::render::pg_type_of;
use crate::sql::compose::alias_of;
use crate::sql::{Name, Query};
use crate::store::{Batch, Edit, NewRows, Relation};

const ROW_NUMBER: &str = "__reprise_row";

/// The statement as a query, which gives the number and the new values of each row that it changes.
struct Rewritten {
    /// It lists the columns that are assigned, and its planner knows the numbered rows.
    destination: Destination,
    /// `None` for `DELETE`.
    values: Option<Vec<Expr>>,
    select: Query,
    rows: RecordBatch,
    version: u64,
}

impl Session {
    pub(super) async fn update(&mut self, query: &Query, parameters: &Parameters) -> Result<String> {
        if !self.begin_write() {
            let is_update = matches!(query.as_statement(), Some(ast::Statement::Update(_)));
            return Ok(if is_update { "UPDATE 0" } else { "DELETE 0" }.into());
        }
        // A block locks nothing until it commits.
        if self.transaction.state == TransactionState::Idle {
            self.lock_tables().await?;
        }
        let catalog = self.visible_catalog().await?;
        let (planner, query, parameters) = (self.planner(catalog), query.clone(), parameters.to_vec());
        let (tag, edit) = self.compute(async move { Rewritten::new(&planner, &query)?.run(&parameters).await }).await?;
        self.transaction.pending.edits.extend(edit);
        Ok(tag)
    }
}

pub(super) async fn infer(planner: &Planner, query: &Query, types: &mut ParameterTypes) -> Result<()> {
    let Rewritten { destination, values, select, .. } = Rewritten::new(planner, query)?;
    for (listed, value) in values.iter().flatten().enumerate() {
        note_parameter_type(value, pg_type_of(destination.field(listed)), types);
    }
    destination.planner.infer_types(&select, types).await
}

/// The table, the assignments of an `UPDATE`, and the condition.
type Parts<'a> = (&'a TableWithJoins, Option<&'a [ast::Assignment]>, &'a Option<Expr>);

fn take_apart(query: &Query) -> Option<Parts<'_>> {
    match query.as_statement()? {
        ast::Statement::Update(update @ ast::Update { from: None, returning: None, limit: None, .. }) => {
            Some((&update.table, Some(&update.assignments), &update.selection))
        }
        ast::Statement::Delete(ast::Delete { from, selection, using: None, returning: None, limit: None, .. }) => {
            let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = from;
            Some((tables.iter().exactly_one().ok()?, None, selection))
        }
        _ => None,
    }
}

impl Rewritten {
    fn new(planner: &Planner, query: &Query) -> Result<Self> {
        const FORM: &str = "UPDATE and DELETE take one table, SET column = value and WHERE, and no other clause";
        let unsupported = || Code::Unsupported.error(FORM);
        let (table, assignments, filter) =
            take_apart(query).filter(|(table, ..)| table.joins.is_empty()).ok_or_else(unsupported)?;
        let mut table = table.clone();
        let TableFactor::Table { name, alias, args: None, .. } = &mut table.relation else { return Err(unsupported()) };
        let relation = Name::of_relation(name.0.iter().filter_map(|part| part.as_ident()))?;
        *name = vec![Ident::with_quote('"', GIVEN_ROWS)].into();
        alias.get_or_insert_with(|| alias_of(&relation.value, []));

        let columns = assignments.into_iter().flatten().map(|assignment| match &assignment.target {
            AssignmentTarget::ColumnName(name) => name.0.last()?.as_ident().map(Name::from),
            AssignmentTarget::Tuple(_) => None,
        });
        let columns: Vec<_> = columns.collect::<Option<_>>().ok_or_else(unsupported)?;
        let Relation::Table(stored) = relation_named(planner, &relation)? else {
            let error = Code::WrongObjectType
                .error(format!("\"{}\" is not a stored table, so its rows cannot be changed", relation.value));
            return Err(error.with_hint("Streams are append-only.").at(relation.place));
        };
        let mut destination = Destination::new(planner, &relation, &columns)?;
        let values =
            assignments.map(|assignments| assignments.iter().map(|assignment| assignment.value.clone()).collect_vec());
        let selected = values.iter().flatten().enumerate().map(|(listed, value)| match cell(value) {
            Cell::Default => Expr::value(ast::Value::Null),
            // As text, a decimal keeps all its digits.
            Cell::Number(digits) if destination.field(listed).data_type().is_decimal() => {
                Expr::value(ast::Value::SingleQuotedString(digits))
            }
            _ => value.clone(),
        });
        let selected = [Expr::Identifier(Ident::new(ROW_NUMBER))].into_iter().chain(selected).collect();

        let rows = concat_batches(stored.columns.schema(), stored.rows.iter().map(|Batch(rows)| rows))?;
        let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..rows.num_rows() as u64));
        let named =
            rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().iter().cloned());
        destination.planner.given_rows = Some(RecordBatch::try_from_iter(named.chain([(ROW_NUMBER, numbers)]))?);
        let select = query.select(selected, vec![table], filter.clone())?;
        Ok(Self { destination, values, select, rows, version: stored.version })
    }

    /// Returns the completion tag, and the edit unless no row is changed.
    async fn run(self, parameters: &Parameters) -> Result<(String, Option<Edit>)> {
        let plan = self.destination.planner.plan(&self.select, parameters).await?.plan;
        let (sources, batches) = (plan.schema().inner().clone(), self.destination.planner.collect(plan).await?);
        let command = if self.values.is_some() { "UPDATE" } else { "DELETE" };
        let Some(first) = batches.iter().find(|batch| batch.num_rows() > 0) else {
            return Ok((format!("{command} 0"), None));
        };
        let selected = concat_batches(first.schema_ref(), &batches)?;
        let selected = take_record_batch(&selected, &sort_to_indices(selected.column(0), None, None)?)?;
        let numbers = selected.column(0).as_primitive_opt::<UInt64Type>();
        let numbers = numbers.ok_or_else(|| Error::internal("rows have lost their numbers"))?;
        let mut edit = Edit::new(self.destination.target.clone(), NewRows::default());
        (edit.changed_rows, edit.replaces) = (numbers.values().to_vec(), Some(self.version));
        if let Some(values) = &self.values {
            let (destination, mut columns) = (&self.destination, take_arrays(self.rows.columns(), numbers, None)?);
            for (index, (&column, value)) in (1..).zip(destination.listed.iter().zip(values)) {
                columns[column] = match cell(value) {
                    Cell::Default => destination.default(column, numbers.len())?,
                    _ => destination.checked(column, selected.column(index), sources.field(index))?,
                };
            }
            edit.rows = batch_of(self.rows.schema_ref(), columns, numbers.len())?.into();
        }
        Ok((format!("{command} {}", numbers.len()), Some(edit)))
    }
}
