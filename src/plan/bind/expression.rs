//! Binds the expressions of `DEFINE` and `MEASURES`.
//!
//! Whatever reads a row or the match is replaced by the name of a [`Slot`], and DataFusion plans what
//! is left. Navigation moves down to the columns, so `PREV(a + b)` reads `PREV(a)` and `PREV(b)`.

use std::ops::ControlFlow;

use arrow::datatypes::Field as ArrowField;
use itertools::Itertools;
use sqlparser::ast::{self, AccessExpr, Expr, Ident, Spanned, Subscript, VisitMut, VisitorMut};
use sqlparser::tokenizer::Span;

use super::context::invalid;
use super::slots::{Planned, Slots, find_column, has_table};
use crate::error::{Error, Result};
use crate::operator::Slot;
use crate::pattern::{Edge, Field, Navigation, Variable, VariableSet};
use crate::sql::Name;

/// Which row the columns at some point of an expression are read from, among the rows of their variable.
#[derive(Clone, Copy)]
pub(super) enum Within {
    /// The one at which a navigation arrives. Outside of any function that is the last one so far.
    Navigation { from: Edge, skip: u64, offset: i64, running: bool },
    /// Each in turn.
    Aggregate,
}

/// The visitor that replaces by slots whatever an expression reads.
pub(super) struct Walk<'w, 'a> {
    pub slots: &'w mut Slots<'a>,
    /// The variable whose condition this is, if it is not a measure.
    pub defining: Option<Variable>,
    within: Within,
    /// The function whose argument this is, if any.
    pub outer: Option<&'w str>,
    /// Inside a function: the rows that its argument reads, and how they were first named.
    rows: Option<(VariableSet, String)>,
    subquery_depth: usize,
}

impl Slots<'_> {
    /// Binds the condition of the variable `defining`, or else a measure.
    pub fn bind(&mut self, mut expr: Expr, defining: Option<Variable>) -> Result<Planned> {
        let span = expr.span();
        let walked = Walk::new(self, defining).descend(&mut expr);
        walked.and_then(|()| self.plan(expr)).map_err(|error| error.at(span))
    }
}

impl VisitorMut for Walk<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match if self.subquery_depth == 0 { self.replacement(expr) } else { Ok(None) } {
            Ok(Some(replacement)) => *expr = replacement,
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}

impl<'w, 'a> Walk<'w, 'a> {
    fn new(slots: &'w mut Slots<'a>, defining: Option<Variable>) -> Self {
        let within = Within::Navigation { from: Edge::Last, skip: 0, offset: 0, running: true };
        Self { slots, defining, within, outer: None, rows: None, subquery_depth: 0 }
    }

    fn descend(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(self).break_value().map_or(Ok(()), Err)
    }

    /// Walks the argument of the function `name`. Returns the rows that it reads, if it reads any.
    pub fn argument(&mut self, name: &str, within: Within, node: &mut impl VisitMut) -> Result<Option<VariableSet>> {
        let mut inner = Walk { within, outer: Some(name), ..Walk::new(self.slots, self.defining) };
        inner.descend(node)?;
        Ok(inner.rows.map(|(rows, _)| rows))
    }

    /// Adds a slot with the name and the type of `shown`, and returns an identifier for it. That has no place in the
    /// text, which tells it from the user's names.
    pub fn slot(&mut self, slot: Slot, shown: ArrowField) -> Expr {
        let index = self.slots.add(slot, shown.name().clone(), shown.data_type().clone());
        self.slots.fields[index].set_metadata(shown.metadata().clone());
        Expr::Identifier(Ident::with_quote('"', self.slots.fields[index].name()))
    }

    fn replacement(&mut self, expr: &mut Expr) -> Result<Option<Expr>> {
        let (path, mut accesses) = match expr {
            Expr::Function(function) => return self.function(function),
            Expr::Identifier(ident) if ident.span != Span::empty() => (vec![ident.clone()], Vec::new()),
            Expr::CompoundIdentifier(path) => (path.clone(), Vec::new()),
            Expr::CompoundFieldAccess { root, access_chain }
                if let Expr::Identifier(root) = &**root
                    && root.span != Span::empty() =>
            {
                let path = [root].into_iter().chain(access_chain.iter().map_while(member_of)).cloned().collect_vec();
                let rest = access_chain[path.len() - 1..].iter().map(as_subscript).collect();
                (path, rest)
            }
            Expr::CompoundFieldAccess { access_chain, .. } => {
                access_chain.iter_mut().for_each(|access| *access = as_subscript(access));
                return Ok(None);
            }
            _ => return Ok(None),
        };
        let input = self.slots.input.clone();
        let (rows, used) = match (&path[..], self.slots.variables.find(&path[0])) {
            ([_, _, ..], Some(rows)) => (rows, 2),
            ([first, _, ..], None) if has_table(&input, first) => (VariableSet::All, 2),
            ([first, _, ..], None) if find_column(&input, first).is_err() => {
                return Err(self.slots.variables.unknown(first));
            }
            _ => (VariableSet::All, 1),
        };
        let column = find_column(&input, &path[used - 1])?;
        let (field, name) = (Field::Column(self.slots.use_column(column)), path[..used].iter().join("."));
        let leaf = self.leaf(rows, field, ArrowField::clone(input.field(column)).with_name(name), path[0].span)?;
        accesses.splice(0..0, path[used..].iter().map(field_access));
        if accesses.is_empty() {
            return Ok(Some(leaf));
        }
        Ok(Some(Expr::CompoundFieldAccess { root: Box::new(leaf), access_chain: accesses }))
    }

    /// The slot for one column or classifier.
    pub fn leaf(&mut self, rows: VariableSet, field: Field, mut shown: ArrowField, span: Span) -> Result<Expr> {
        self.agree_on_rows(&rows, shown.name(), span)?;
        let own_row = |offset| match field {
            Field::Column(column) => Slot::Row { column, offset },
            Field::Classifier => Slot::Classifier,
        };
        let Within::Navigation { from, skip, offset, running } = self.within else {
            return Ok(self.slot(own_row(0), shown));
        };
        let mut to = Navigation { rows, from, skip, offset, field };
        if let Some(function) = self.outer {
            shown.set_name(format!("{function}({})", shown.name()));
        }
        // While a row is being tested, it is the last row of its variable and of the match.
        let is_last = to.from == Edge::Last && to.skip == 0;
        if is_last && self.defining.is_some_and(|variable| to.rows.contains(variable)) {
            if field != Field::Classifier || to.offset == 0 {
                return Ok(self.slot(own_row(to.offset), shown));
            }
            to.rows = VariableSet::All;
        }
        if field == Field::Classifier && to.rows == VariableSet::All && to.from == Edge::Last && to.offset < 0 {
            (to.skip, to.offset) = (to.skip + to.offset.unsigned_abs(), 0);
        }
        Ok(self.slot(Slot::Navigate { to, running }, shown))
    }

    fn agree_on_rows(&mut self, rows: &VariableSet, name: &str, span: Span) -> Result<()> {
        let Some(function) = self.outer else { return Ok(()) };
        let (first_rows, first) = self.rows.get_or_insert_with(|| (rows.clone(), name.into()));
        if first_rows == rows {
            return Ok(());
        }
        let message = format!("the argument of {function} mixes {first} and {name}, which are of different rows");
        invalid(message, format!("Give all its columns the same variable, or call {function} on each."), span)
    }
}

fn member_of(access: &AccessExpr) -> Option<&Ident> {
    if let AccessExpr::Dot(Expr::Identifier(name)) = access { Some(name) } else { None }
}

/// Writes `.name` as `['name']`, so that the name is not taken for a column.
fn as_subscript(access: &AccessExpr) -> AccessExpr {
    member_of(access).map_or_else(|| access.clone(), field_access)
}

fn field_access(name: &Ident) -> AccessExpr {
    let index = Expr::value(ast::Value::SingleQuotedString(Name::from(name).value));
    AccessExpr::Subscript(Subscript::Index { index })
}
