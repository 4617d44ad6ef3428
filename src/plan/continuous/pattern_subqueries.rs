//! Has the subqueries in `DEFINE` and `MEASURES` follow their tables.
//!
//! A pattern can test a row long after it came, and tests it again after a restart. So each subquery becomes a column
//! of the pattern's input, which is computed once, with the tables as they are when the row is released.

use std::sync::Arc;

use arrow::datatypes::{Field as ArrowField, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, lit, when};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::operator::{Kind, MatchSpec, Recognition, Slot, refuse};
use crate::pattern::{Edge, Field, Navigation, VariableSet};
use crate::plan::node::OperatorNode;
use crate::plan::subqueries;

/// A column that has the value of a subquery, or helps to read one.
pub(crate) struct LookupColumn {
    pub name: String,
    pub value: Expr,
    /// That of the pattern's input.
    pub input: DFSchemaRef,
    /// Which of the subqueries that read tables it is for.
    pub subquery: usize,
}

pub(super) fn into_columns(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<LookupColumn>)> {
    let mut added = Vec::new();
    let rewritten = plan.transform_up_with_subqueries(|plan| match OperatorNode::of_match(&plan) {
        Some((node, recognition)) if node.kind.expressions().into_iter().any(subqueries::is_in) => {
            let at_clause = |error| recognition.place.into_iter().fold(error, Error::at);
            Ok(Transformed::yes(rewrite(node, recognition, &mut added).map_err(at_clause)?))
        }
        _ => Ok(Transformed::no(plan)),
    });
    Ok((rewritten?.data, added))
}

fn rewrite(node: &OperatorNode, recognition: &Recognition, added: &mut Vec<LookupColumn>) -> Result<LogicalPlan> {
    let (input, mut recognition) = (&node.inputs[0], recognition.clone());
    let columns = input.schema().columns().into_iter().map(Expr::Column).collect();
    let mut lifted = Lifted { input: input.schema(), columns, spec: recognition.spec.clone(), added };
    let first_measure = recognition.spec.conditions.iter().flatten().count();
    let measures = first_measure..first_measure + recognition.spec.measures().count();
    for (index, expr) in recognition.spec.expressions_mut().enumerate() {
        subqueries::replace_in(expr, |subquery| lifted.replacement(subquery, measures.contains(&index)))?;
    }
    let spec = &mut recognition.spec;
    spec.slots.extend(lifted.spec.slots.drain(spec.slots.len()..));
    (spec.input, spec.slot_schema) = (lifted.spec.input, lifted.spec.slot_schema);
    let input = LogicalPlan::Projection(Projection::try_new(lifted.columns, Arc::new(input.clone()))?);
    OperatorNode::plan(Kind::Match(recognition), vec![input], Vec::new(), node.own.clone())
}

/// The input columns and the slots of a pattern, as they grow.
struct Lifted<'a> {
    input: &'a DFSchemaRef,
    columns: Vec<Expr>,
    spec: MatchSpec,
    /// Of all the patterns of the query so far.
    added: &'a mut Vec<LookupColumn>,
}

impl Lifted<'_> {
    /// What reads the value of `subquery`, which may compare an operand with its rows, from the new columns.
    fn replacement(&mut self, subquery: Expr, is_measure: bool) -> Result<Expr> {
        let slots = subquery.column_refs().into_iter().map(|name| self.spec.slot_schema.index_of_column(name));
        let slots: Vec<_> = slots.map_ok(|index| self.spec.slots[index].clone()).try_collect()?;
        let last = Navigation { rows: VariableSet::All, from: Edge::Last, skip: 0, offset: 0, field: Field::Column(0) };
        let in_hand = Slot::Row { column: 0, offset: 0 };
        let row = match slots.iter().map(|slot| with_column(slot, 0)).all_equal_value() {
            Ok(Some(row)) => row,
            Err(_) if slots.is_empty() && is_measure => Slot::Navigate { to: last, running: true },
            Err(_) if slots.is_empty() => in_hand.clone(),
            _ => {
                let hint =
                    "Compare it with one value, as in > (SELECT max(…) FROM …), or compute it in the pattern's input.";
                return Err(refuse("look up a value of several rows, or an aggregate, in a subquery of tables", hint));
            }
        };
        let of_own_row = self.with_slots(&subquery, |_, column| Ok(self.columns[column].clone().unalias()))?;
        let number = self.added.last().map_or(0, |last| last.subquery + 1);
        let value = self.read(&row, of_own_row, number)?;
        if row == in_hand {
            return Ok(value);
        }
        // Where there is no such row, the operand reads NULLs, and the comparison can still be true or false.
        let of_no_row = self.with_slots(&subquery, |field, _| Ok(lit(ScalarValue::try_from(field.data_type())?)))?;
        Ok(when(self.read(&row, lit(true), number)?, value).otherwise(self.read(&in_hand, of_no_row, number)?)?)
    }

    /// Replaces each slot by what `value` makes of its field and its input column.
    fn with_slots(&self, expr: &Expr, value: impl Fn(&ArrowField, usize) -> Result<Expr>) -> Result<Expr> {
        let replaced = expr.clone().transform_up(|expr| {
            let Expr::Column(name) = &expr else { return Ok(Transformed::no(expr)) };
            let slot = self.spec.slot_schema.index_of_column(name)?;
            let column = self.spec.slots[slot].reach().0.ok_or_else(|| Error::internal("a slot reads no column"))?;
            Ok(Transformed::yes(value(self.spec.slot_schema.field(slot), column)?))
        });
        Ok(replaced?.data)
    }

    /// Adds a column, and returns a slot that reads it in the same row as `row` does.
    fn read(&mut self, row: &Slot, value: Expr, subquery: usize) -> Result<Expr> {
        let name = format!("__reprise_lookup_{}", self.added.len());
        self.added.push(LookupColumn { name: name.clone(), value: value.clone(), input: self.input.clone(), subquery });
        let field = ArrowField::clone(&value.to_field(self.input)?.1).with_name(&name).with_nullable(true);
        self.spec.slots.extend(with_column(row, self.columns.len()));
        self.columns.push(value.alias(&name));
        let added = Schema::new(vec![field]);
        self.spec.input = Arc::new(Schema::new([&self.spec.input.fields()[..], added.fields()].concat()));
        self.spec.slot_schema = Arc::new(self.spec.slot_schema.join(&added.try_into()?)?);
        Ok(Expr::Column(Column::from_name(name)))
    }
}

/// The slot for another column of the same row. `None` if `slot` reads no column of one row.
fn with_column(slot: &Slot, column: usize) -> Option<Slot> {
    match slot {
        &Slot::Row { offset, .. } => Some(Slot::Row { column, offset }),
        Slot::Navigate { to: to @ Navigation { field: Field::Column(_), .. }, running } => {
            Some(Slot::Navigate { to: Navigation { field: Field::Column(column), ..to.clone() }, running: *running })
        }
        _ => None,
    }
}
