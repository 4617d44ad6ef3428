//! The slots of a clause, and the planning of expressions over them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, FieldRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr as Logical, ExprSchemable};
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, Spanned};

use super::expression::{Walk, Within};
use super::variables::Variables;
use crate::error::{Code, Error, Result};
use crate::expr::desugared;
use crate::operator::{Compiler, Slot};
use crate::pattern::Variable;
use crate::plan::Planner;
use crate::plan::names::loosely;
use crate::sql::Name;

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

    /// Gives the slot that `leaf` names all that is known of the type of `source`.
    pub fn keep_kind(&mut self, leaf: &Expr, source: &ArrowField) {
        let is_it = |field: &&mut ArrowField| matches!(leaf, Expr::Identifier(name) if name.value == *field.name());
        if let Some(field) = self.fields.iter_mut().find(is_it) {
            field.set_metadata(source.metadata().clone());
        }
    }

    /// Returns the expression over slots, and its type.
    pub fn bind(&mut self, mut expr: Expr, defining: Option<Variable>) -> Result<(Logical, FieldRef)> {
        let span = expr.span();
        let mut walk = Walk::new(self, defining, Within::Nothing);
        walk.descend(&mut expr)
            .and_then(|()| self.plan(expr).map_err(|error| self.explain(error)))
            .map_err(|error| error.at(span))
    }

    /// All other columns have been resolved by now, so one that is unknown stands in a subquery.
    fn explain(&self, error: Error) -> Error {
        let name =
            error.message().split('"').nth(1).filter(|_| error.code() == Code::UndefinedColumn).unwrap_or_default();
        match find_column(&self.input, &Ident::new(name.rsplit('.').next().unwrap_or_default())) {
            Ok(_) => error.place().into_iter().fold(correlated_subquery(), Error::at),
            Err(_) => error,
        }
    }

    pub fn plan(&mut self, expr: Expr) -> Result<(Logical, FieldRef)> {
        let schema = self.schema()?;
        let planned = self.context.sql_to_expr(desugared(expr, &self.context.context_provider())?, &schema)?.unalias();
        planned.apply(|part| {
            let is_correlated = match part {
                Logical::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
                Logical::Exists(exists) => !exists.subquery.outer_ref_columns.is_empty(),
                Logical::InSubquery(member) => !member.subquery.outer_ref_columns.is_empty(),
                Logical::SetComparison(set) => !set.subquery.outer_ref_columns.is_empty(),
                _ => false,
            };
            match is_correlated {
                true => Err(correlated_subquery().into()),
                false => Ok(TreeNodeRecursion::Continue),
            }
        })?;
        let coerced = Compiler::new(&self.planner.state, &schema).coerce(planned)?;
        Ok((coerced.clone(), coerced.to_field(&schema)?.1))
    }
}

fn correlated_subquery() -> Error {
    Code::Unsupported
        .error("a subquery in a pattern cannot read the pattern's rows")
        .with_hint("Join in a subquery before MATCH_RECOGNIZE, and use the joined column.")
}
