//! The slots of a clause, and the planning of expressions over them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, FieldRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr as Logical, ExprSchemable};
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident};

use super::variables::Variables;
use crate::error::{Code, Error, Result};
use crate::expr::desugared;
use crate::operator::{Compiler, Slot};
use crate::plan::Planner;
use crate::plan::apply::subquery_of;
use crate::plan::names::{column_at, loosely};
use crate::sql::{Name, has_expression};

/// An expression over slots, and its type.
pub(super) type Planned = (Logical, FieldRef);

/// The slots that the conditions and the measures of one clause have read so far, each with its name and type.
pub(super) struct Slots<'a> {
    pub planner: &'a Planner,
    pub context: &'a mut dyn RelationPlannerContext,
    pub input: DFSchemaRef,
    pub variables: &'a Variables<'a>,
    /// The type of `MATCH_DECIDED_AT()`, if the rows are in order of time.
    pub time_type: Option<DataType>,
    /// The input columns that slots read. A slot's column is an index into this.
    pub columns: Vec<usize>,
    pub slots: Vec<Slot>,
    pub fields: Vec<ArrowField>,
}

/// The column of `schema` that `ident` names. An unquoted name may differ in letter case.
pub(super) fn find_column(schema: &DFSchema, ident: &Ident) -> Result<usize> {
    let name = Name::from(ident).value;
    let names = || schema.fields().iter().map(|field| field.name());
    let mut found: Vec<_> = names().positions(|known| *known == name).collect();
    if found.is_empty() && ident.quote_style.is_none() {
        found = names().positions(|known| loosely(known) == loosely(&name)).collect();
    }
    match found[..] {
        [column] => Ok(column),
        [] => Err(Code::UndefinedColumn
            .error(format!("column \"{name}\" does not exist"))
            .with_hint(format!("The pattern's input has the columns: {}.", names().join(", ")))
            .at(ident.span)),
        _ => Err(Code::AmbiguousColumn
            .error(format!("the pattern's input has more than one column \"{name}\""))
            .with_hint("Rename one in a subquery.")
            .at(ident.span)),
    }
}

/// Whether `ident` names a table of `schema`.
pub(super) fn has_table(schema: &DFSchema, ident: &Ident) -> bool {
    schema.iter().any(|(table, _)| table.is_some_and(|table| table.table() == Name::from(ident).value))
}

impl Slots<'_> {
    pub fn schema(&self) -> Result<DFSchemaRef> {
        Ok(Arc::new(DFSchema::from_unqualified_fields(self.fields.clone().into(), Default::default())?))
    }

    /// The index that an input column has in [`Self::columns`].
    pub fn use_column(&mut self, column: usize) -> usize {
        self.columns.iter().position(|&known| known == column).unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }

    /// `name` is how `EXPLAIN` and errors show it.
    pub fn add(&mut self, slot: Slot, mut name: String, data_type: DataType) -> usize {
        self.slots.iter().position(|known| *known == slot).unwrap_or_else(|| {
            while self.fields.iter().any(|field| *field.name() == name) {
                name.push('\'');
            }
            self.slots.push(slot);
            self.fields.push(ArrowField::new(name, data_type, true));
            self.slots.len() - 1
        })
    }

    /// All other columns of `expr` have been resolved by now, so one that is unknown stands in a subquery.
    fn explain(&self, error: Error, expr: &Expr) -> Error {
        let Some(place) = error.place().filter(|_| error.code() == Code::UndefinedColumn) else { return error };
        let is_input = |expr: &Expr| column_at(expr, place).is_some_and(|name| find_column(&self.input, name).is_ok());
        if has_expression(expr, is_input) { correlated_subquery().at(place) } else { error }
    }

    /// Plans an expression that reads only slots.
    pub fn plan(&mut self, expr: Expr) -> Result<Planned> {
        let (schema, expr) = (self.schema()?, desugared(expr, &self.context.context_provider())?);
        let planned = self.context.sql_to_expr(expr.clone(), &schema);
        let planned = planned.map_err(|error| self.explain(error.into(), &expr))?.unalias();
        if planned.exists(|part| Ok(subquery_of(part).is_some_and(|it| !it.outer_ref_columns.is_empty())))? {
            return Err(correlated_subquery());
        }
        let coerced = Compiler::new(&self.planner.state, &schema).coerce(planned)?;
        Ok((coerced.clone(), coerced.to_field(&schema)?.1))
    }
}

fn correlated_subquery() -> Error {
    let hint = "Join in a subquery before MATCH_RECOGNIZE, and use the joined column.";
    Code::Unsupported.error("a subquery in a pattern cannot read the pattern's rows").with_hint(hint)
}
