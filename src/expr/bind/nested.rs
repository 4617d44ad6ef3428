//! Subscripts, records, and the calls that go through all dimensions of an array.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions::core;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, lit, when};
use itertools::Itertools;

use super::Binder;
use crate::error::{Code, Result};
use crate::expr::syntax::{self, text_of};
use crate::expr::typed::Typed;
use crate::store::{POSITION, TIME};
use crate::types::{CastKind, Type, array, element_of, record};

impl Binder<'_> {
    /// `value[a][b]`. An array takes one subscript for each dimension, and anything else one at a time.
    pub(super) fn subscript(&self, mut operands: Vec<Typed>) -> Result<Typed> {
        while operands.len() > 1 {
            let count = match operands[0].sql_type {
                Type::Array(Type::Other) => array::depth(operands[0].engine_field().data_type()),
                Type::Array(_) => operands.len(),
                _ => 1,
            };
            let taken = operands.drain(..operands.len().min(count + 1)).collect_vec();
            let value = match taken[0].sql_type {
                Type::Other => self.foreign(&core::get_field(), taken)?,
                Type::Array(_) => self.with_integers(syntax::SUBSCRIPT, taken)?,
                _ => self.call(syntax::SUBSCRIPT, taken)?,
            };
            operands.insert(0, value);
        }
        Ok(operands.swap_remove(0))
    }

    /// Calls `name` on an array and its subscripts, which are rounded if they are no integers.
    pub(super) fn with_integers(&self, name: &str, operands: Vec<Typed>) -> Result<Typed> {
        let cast = |(index, operand): (usize, Typed)| match index > 0 && operand.sql_type.is_number() {
            true => self.cast(operand, &Type::Int4.field(), CastKind::Assignment),
            false => Ok(operand),
        };
        self.call(name, operands.into_iter().enumerate().map(cast).try_collect()?)
    }

    /// Flattens an array of several dimensions into one. Any other value is returned as it is.
    pub(super) fn flattened(&self, value: Typed) -> Result<Typed> {
        let is_nested = element_of(&value.field).is_some_and(|element| element_of(element).is_some());
        if is_nested { self.call("\\flatten", vec![value]) } else { Ok(value) }
    }

    /// `||` on two arrays. One that has a dimension fewer than the other is added to it as an element.
    pub(super) fn concatenation(&self, arrays: Vec<Typed>) -> Result<Typed> {
        let depths = arrays.iter().map(|value| array::depth(value.engine_field().data_type())).collect_vec();
        let name = match depths[..] {
            [left, right] if left > right => "array_append",
            [left, right] if left < right => "array_prepend",
            _ => "array_cat",
        };
        self.call(name, arrays)
    }

    /// Binds a row whose members have these names and values.
    pub(super) fn record(&self, members: impl Iterator<Item = (String, Typed)>) -> Result<Typed> {
        self.call(syntax::ROW, members.flat_map(|(name, value)| [Typed::literal(name.into()), value]).collect())
    }

    /// The record of a relation's columns. See [`syntax::WHOLE_ROW`] for the operands.
    pub(super) fn whole_row(&self, operands: &[Expr]) -> Result<Typed> {
        let (name, flags) = (text_of(&operands[1]).unwrap_or_default(), &operands[2..]);
        let [is_stored, may_be_null, is_known] = [0, 1, 2].map(|index| flags[index] == lit(true));
        let is_shown = |column: &Column| {
            column.relation.as_ref().is_some_and(|relation| relation.table() == name)
                && !(is_stored && [POSITION, TIME].contains(&column.name()))
        };
        let columns = self.schema.columns().into_iter().filter(is_shown).collect_vec();
        if columns.is_empty() || !is_known {
            let error = Code::Unsupported.error(format!("the whole row of \"{name}\" cannot be used here"));
            return Err(error.with_hint("Name its columns, as in ROW(t.a, t.b) or json_build_object('a', t.a)."));
        }
        let members = columns.iter().map(|column| Ok((column.name.clone(), self.typed(column.clone().into())?)));
        let row = self.record(members.collect::<Result<Vec<_>>>()?.into_iter())?;
        let is_null = conjunction(columns.into_iter().map(|column| Expr::from(column).is_null()));
        let Some(is_null) = is_null.filter(|_| may_be_null) else { return Ok(row) };
        let null = lit(ScalarValue::try_from(row.field.data_type())?);
        Ok(Typed::new(when(is_null, null).otherwise(row.expr)?, row.field))
    }

    /// What `IS NULL` looks at: the members of a record, or any other value itself.
    pub(super) fn null_tested(&self, value: Typed) -> Vec<Expr> {
        let read = |member: &FieldRef| core::get_field().call(vec![value.expr.clone(), lit(member.name())]);
        match value.field.data_type() {
            DataType::Struct(members) if record::is_record(members) => members.iter().map(read).collect(),
            _ => vec![value.expr],
        }
    }
}
