//! Binds the expressions of `DEFINE` and `MEASURES`.
//!
//! Whatever reads a row or the match is replaced by the name of a [`Slot`], and DataFusion plans what
//! is left. Navigation moves down to the columns, so `PREV(a + b)` reads `PREV(a)` and `PREV(b)`.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{Expr as Logical, ExprSchemable};
use itertools::Itertools;
use sqlparser::ast::{
    self, AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned, Subscript,
    VisitMut, VisitorMut,
};
use sqlparser::tokenizer::Span;

use super::invalid;
use super::variables::Variables;
use crate::error::{Code, Error, Result};
use crate::operator::{Compiler, Slot};
use crate::pattern::{Edge, Field, Navigation, Variable, VariableSet};
use crate::plan::Planner;
use crate::sql::Name;

/// A thread of the general engine keeps as many values as `LAST` skips.
const MAX_OFFSET: u64 = 1_000_000;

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

/// What the columns at some point of an expression are the columns of.
#[derive(Clone)]
enum Within {
    Nothing,
    Navigation { function: String, from: Edge, skip: u64, offset: i64, running: bool },
    Aggregate { function: String },
}

struct Walk<'w, 'a> {
    slots: &'w mut Slots<'a>,
    /// The variable whose condition this is, if it is not a measure.
    defining: Option<Variable>,
    within: Within,
    /// Inside a function: the rows that its argument reads, and how they were first named.
    rows: Option<(VariableSet, String)>,
    subquery_depth: usize,
}

/// The column of `schema` that `ident` names. An unquoted name may differ in letter case.
pub(super) fn find_column(schema: &DFSchema, ident: &Ident) -> Result<usize> {
    let name = Name::from(ident).value;
    let names = || schema.fields().iter().map(|field| field.name());
    let mut found: Vec<_> = names().positions(|known| *known == name).collect();
    if found.is_empty() && ident.quote_style.is_none() {
        found = names().positions(|known| known.to_lowercase() == name.to_lowercase()).collect();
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

    /// Returns the expression over slots, and its type.
    pub fn bind(&mut self, mut expr: Expr, defining: Option<Variable>) -> Result<(Logical, DataType)> {
        let span = expr.span();
        let mut walk = Walk { slots: self, defining, within: Within::Nothing, rows: None, subquery_depth: 0 };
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

    fn plan(&mut self, expr: Expr) -> Result<(Logical, DataType)> {
        let schema = self.schema()?;
        let planned = self.context.sql_to_expr(expr, &schema)?.unalias();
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
        Ok((coerced.clone(), coerced.get_type(&schema)?))
    }
}

fn correlated_subquery() -> Error {
    Code::Unsupported
        .error("a subquery in a pattern cannot read the pattern's rows")
        .with_hint("Join in a subquery before MATCH_RECOGNIZE, and use the joined column.")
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

impl Walk<'_, '_> {
    fn descend(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(self).break_value().map_or(Ok(()), Err)
    }

    /// Walks the argument of a function. Returns the rows that it reads, if it reads any.
    fn descend_within(&mut self, within: Within, node: &mut impl VisitMut) -> Result<Option<VariableSet>> {
        let mut inner = Walk { slots: self.slots, defining: self.defining, within, rows: None, subquery_depth: 0 };
        inner.descend(node)?;
        Ok(inner.rows.map(|(rows, _)| rows))
    }

    /// A slot's name has no place in the text, which tells it from the user's names.
    fn slot(&mut self, slot: Slot, name: String, data_type: DataType) -> Expr {
        let index = self.slots.add(slot, name, data_type);
        Expr::Identifier(Ident::with_quote('"', self.slots.fields[index].name()))
    }

    fn replacement(&mut self, expr: &mut Expr) -> Result<Option<Expr>> {
        let (path, mut accesses) = match expr {
            Expr::Function(function) => return self.function(function),
            Expr::Identifier(ident) if ident.span != Span::empty() => (vec![ident.clone()], Vec::new()),
            Expr::CompoundIdentifier(path) => (path.clone(), Vec::new()),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let name_of = |access: &AccessExpr| {
                    if let AccessExpr::Dot(Expr::Identifier(name)) = access { Some(name.clone()) } else { None }
                };
                let root = if let Expr::Identifier(root) = &**root {
                    Some(root.clone()).filter(|root| root.span != Span::empty())
                } else {
                    None
                };
                let Some(root) = root else {
                    access_chain
                        .iter_mut()
                        .for_each(|access| name_of(access).into_iter().for_each(|name| *access = field_access(&name)));
                    return Ok(None);
                };
                let path: Vec<_> = [root].into_iter().chain(access_chain.iter().map_while(name_of)).collect();
                let rest = access_chain[path.len() - 1..]
                    .iter()
                    .map(|access| name_of(access).map_or(access.clone(), |name| field_access(&name)));
                let rest = rest.collect();
                (path, rest)
            }
            _ => return Ok(None),
        };
        let input = self.slots.input.clone();
        let names_input =
            |ident| input.iter().any(|(table, _)| table.is_some_and(|table| table.table() == Name::from(ident).value));
        let (rows, used) = match (&path[..], self.slots.variables.find(&path[0])) {
            ([_, _, ..], Some(rows)) => (rows, 2),
            ([first, _, ..], None) if names_input(first) => (VariableSet::All, 2),
            ([first, _, ..], None) if find_column(&input, first).is_err() => {
                return Err(self.slots.variables.unknown(first));
            }
            _ => (VariableSet::All, 1),
        };
        let column = find_column(&input, &path[used - 1])?;
        let (field, name) = (Field::Column(self.slots.use_column(column)), path[..used].iter().join("."));
        let leaf = self.leaf(rows, field, name, input.field(column).data_type().clone(), path[0].span)?;
        accesses.splice(0..0, path[used..].iter().map(field_access));
        Ok(Some(if accesses.is_empty() {
            leaf
        } else {
            Expr::CompoundFieldAccess { root: Box::new(leaf), access_chain: accesses }
        }))
    }

    /// The slot for one column or classifier.
    fn leaf(&mut self, rows: VariableSet, field: Field, name: String, data_type: DataType, span: Span) -> Result<Expr> {
        self.agree_on_rows(&rows, &name, span)?;
        let own_row = |offset| match field {
            Field::Column(column) => Slot::Row { column, offset },
            Field::Classifier => Slot::Classifier,
        };
        let (mut to, running, name) = match self.within.clone() {
            Within::Aggregate { .. } => return Ok(self.slot(own_row(0), name, data_type)),
            Within::Nothing => (Navigation { rows, from: Edge::Last, skip: 0, offset: 0, field }, true, name),
            Within::Navigation { function, from, skip, offset, running } => {
                (Navigation { rows, from, skip, offset, field }, running, format!("{function}({name})"))
            }
        };
        // While a row is being tested, it is the last row of its variable and of the match.
        let is_last = to.from == Edge::Last && to.skip == 0;
        if is_last && self.defining.is_some_and(|variable| to.rows.contains(variable)) {
            if field != Field::Classifier || to.offset == 0 {
                return Ok(self.slot(own_row(to.offset), name, data_type));
            }
            to.rows = VariableSet::All;
        }
        if field == Field::Classifier && to.rows == VariableSet::All && to.from == Edge::Last && to.offset < 0 {
            (to.skip, to.offset) = (to.skip + to.offset.unsigned_abs(), 0);
        }
        Ok(self.slot(Slot::Navigate { to, running }, name, data_type))
    }

    fn agree_on_rows(&mut self, rows: &VariableSet, name: &str, span: Span) -> Result<()> {
        let (Within::Navigation { function, .. } | Within::Aggregate { function }) = &self.within else {
            return Ok(());
        };
        match self.rows.get_or_insert_with(|| (rows.clone(), name.into())) {
            (first_rows, first) if first_rows != rows => invalid(
                format!("the argument of {function} mixes {first} and {name}, which are of different rows"),
                format!("Give all its columns the same variable, or call {function} on each."),
                span,
            ),
            _ => Ok(()),
        }
    }

    fn function(&mut self, function: &mut Function) -> Result<Option<Expr>> {
        let Some(call) = Call::of(function) else { return Ok(None) };
        let (name, span) = (&call.name, call.span);
        let is_navigation = matches!(name.as_str(), "FIRST" | "LAST" | "PREV" | "NEXT");
        let is_aggregate =
            !is_navigation && self.slots.context.context_provider().get_aggregate_meta(&name.to_lowercase()).is_some();
        if function.over.is_some() {
            let hint =
                "Compute it in a subquery before MATCH_RECOGNIZE, or use PREV, NEXT or an aggregate without OVER.";
            return invalid(format!("the window function {} cannot be used in a pattern", function.name), hint, span);
        }
        self.check_semantics(&call, is_aggregate)?;
        if let (true, Within::Navigation { function: outer, .. } | Within::Aggregate { function: outer }) =
            (is_navigation || is_aggregate, &self.within)
        {
            let (name, is_physical) = (
                if is_aggregate { name.to_lowercase() } else { name.clone() },
                matches!(outer.as_str(), "PREV" | "NEXT"),
            );
            return match name.as_str() {
                "FIRST" | "LAST" if is_physical => invalid(
                    format!("{name} can be nested in {outer} only as its whole argument"),
                    format!("Write {outer}({name}(…)), and compute outside it."),
                    span,
                ),
                _ => invalid(
                    format!("{name} cannot be nested in {outer}"),
                    "Only FIRST and LAST can be nested, in PREV or NEXT. For another row's value, use lag or lead in a subquery.",
                    span,
                ),
            };
        }
        Ok(Some(match (name.as_str(), &call.arguments[..]) {
            _ if is_navigation => self.navigation(call)?,
            _ if is_aggregate => self.aggregate(function.clone(), &call)?,
            ("CLASSIFIER", []) => {
                self.leaf(VariableSet::All, Field::Classifier, "CLASSIFIER()".into(), DataType::Utf8, span)?
            }
            ("CLASSIFIER", [Some(Expr::Identifier(variable))]) => {
                let rows = self.slots.variables.require(variable)?;
                self.leaf(rows, Field::Classifier, format!("CLASSIFIER({variable})"), DataType::Utf8, span)?
            }
            ("CLASSIFIER", _) => {
                return invalid(
                    "CLASSIFIER takes one pattern variable, or nothing".into(),
                    "Write CLASSIFIER().",
                    span,
                );
            }
            ("MATCH_NUMBER", []) => self.slot(Slot::MatchNumber, "MATCH_NUMBER()".into(), DataType::Int64),
            ("MATCH_DECIDED_AT", []) => self.decided_at(span)?,
            ("MATCH_NUMBER" | "MATCH_DECIDED_AT", _) => {
                return invalid(format!("{name} takes no argument"), format!("Write {name}()."), span);
            }
            _ => return Ok(None),
        }))
    }

    fn check_semantics(&self, call: &Call, is_aggregate: bool) -> Result<()> {
        match (call.semantics.as_deref(), call.name.as_str()) {
            (Some(word), name) if !is_aggregate && !matches!(name, "FIRST" | "LAST") => invalid(
                format!("{word} cannot be applied to {}", call.spelling),
                format!("{word} goes straight before FIRST, LAST or an aggregate."),
                call.span,
            ),
            (Some("FINAL"), _) if self.defining.is_some() => invalid(
                "FINAL cannot be used in DEFINE".into(),
                "A condition sees only the match so far. Leave FINAL out, or test the measure in WHERE.",
                call.span,
            ),
            _ => Ok(()),
        }
    }

    fn decided_at(&mut self, span: Span) -> Result<Expr> {
        match (self.slots.time_type.clone(), self.defining, &self.within) {
            (Some(data_type), None, Within::Nothing) => {
                Ok(self.slot(Slot::DecidedAt, "MATCH_DECIDED_AT()".into(), data_type))
            }
            (None, ..) => invalid(
                "MATCH_DECIDED_AT() needs rows in order of time".into(),
                "Start ORDER BY with a timestamp or date, ascending.",
                span,
            ),
            _ => invalid(
                "MATCH_DECIDED_AT() cannot be used in DEFINE, an aggregate or a navigation".into(),
                "Use it by itself in MEASURES.",
                span,
            ),
        }
    }

    fn navigation(&mut self, call: Call) -> Result<Expr> {
        let (function, span) = (call.name.clone(), call.span);
        let (mut argument, mut count) = self.navigation_arguments(&call)?;
        let (mut logical, mut offset) = (Some(call), 0);
        if let "PREV" | "NEXT" = function.as_str() {
            offset = if function == "PREV" { -(count as i64) } else { count as i64 };
            while let Expr::Nested(inner) = argument {
                argument = *inner;
            }
            let inner = if let Expr::Function(inner) = &argument { Call::of(inner) } else { None };
            (logical, count) = (inner.filter(|inner| matches!(inner.name.as_str(), "FIRST" | "LAST")), 0);
            if let Some(inner) = &logical {
                self.check_semantics(inner, false)?;
                (argument, count) = self.navigation_arguments(inner)?;
            }
        }
        let from = if logical.as_ref().is_some_and(|call| call.name == "FIRST") { Edge::First } else { Edge::Last };
        let running = logical.is_none_or(|call| call.is_running());
        let within = Within::Navigation { function: function.clone(), from, skip: count, offset, running };
        match self.descend_within(within, &mut argument)? {
            Some(_) => Ok(Expr::Nested(Box::new(argument))),
            None => invalid(
                format!("the argument of {function} reads no column"),
                format!("Write {function}(A.price), or CLASSIFIER() inside it."),
                span,
            ),
        }
    }

    fn navigation_arguments(&self, call: &Call) -> Result<(Expr, u64)> {
        let name = &call.name;
        let usage = format!("Write {name}(value) or {name}(value, 2).");
        let (argument, offset) = match &call.arguments[..] {
            _ if call.has_clauses => {
                return invalid(
                    format!("{name} takes no DISTINCT, FILTER, ORDER BY or IGNORE NULLS"),
                    usage,
                    call.span,
                );
            }
            [Some(argument)] => return Ok((argument.clone(), u64::from(matches!(name.as_str(), "PREV" | "NEXT")))),
            [Some(argument), Some(offset)] => (argument.clone(), offset),
            all => return invalid(format!("{name} takes one or two arguments, not {}", all.len()), usage, call.span),
        };
        let value = self.slots.planner.constant(offset).ok().filter(|value| value.data_type().is_integer());
        match value.and_then(|value| value.cast_to(&DataType::Int64).ok()) {
            Some(ScalarValue::Int64(Some(..0))) => invalid(
                format!("the offset of {name} cannot be negative"),
                "PREV goes back, and NEXT forward.",
                offset.span(),
            ),
            Some(ScalarValue::Int64(Some(count))) if count as u64 <= MAX_OFFSET => Ok((argument, count as u64)),
            Some(ScalarValue::Int64(Some(_))) => Err(Code::LimitExceeded
                .error(format!("the offset of {name} can be at most {MAX_OFFSET}"))
                .at(offset.span())),
            _ => invalid(format!("the offset of {name} must be a constant whole number"), usage, offset.span()),
        }
    }

    fn aggregate(&mut self, mut function: Function, call: &Call) -> Result<Expr> {
        let (name, shown) = (call.name.to_lowercase(), function.to_string());
        function.name = vec![Ident::with_span(call.span, &name)].into();
        let mut starred = None;
        if let FunctionArguments::List(list) = &mut function.args {
            for argument in &mut list.args {
                let FunctionArg::Unnamed(star @ (FunctionArgExpr::Wildcard | FunctionArgExpr::QualifiedWildcard(_))) =
                    argument
                else {
                    continue;
                };
                if name != "count" || list.duplicate_treatment.is_some() {
                    return invalid(
                        format!("only a plain count accepts {star}"),
                        format!("Give {name} a column."),
                        call.span,
                    );
                }
                if let FunctionArgExpr::QualifiedWildcard(path) = star {
                    starred = path
                        .0
                        .last()
                        .and_then(|part| part.as_ident())
                        .map(|variable| self.slots.variables.require(variable))
                        .transpose()?;
                }
                *star = FunctionArgExpr::Expr(Expr::value(ast::Value::Number("1".into(), false)));
            }
        }
        let rows = match (starred, self.descend_within(Within::Aggregate { function: name }, &mut function)?) {
            (Some(starred), Some(read)) if read != starred && read != VariableSet::All => {
                return invalid(
                    format!("{shown} mixes different variables"),
                    "Give all its columns the same variable.",
                    call.span,
                );
            }
            (starred, read) => starred.or(read).unwrap_or(VariableSet::All),
        };
        let (planned, data_type) = self.slots.plan(Expr::Function(function))?;
        Ok(self.slot(Slot::Aggregate { call: planned, rows, running: call.is_running() }, shown, data_type))
    }
}

fn field_access(name: &Ident) -> AccessExpr {
    AccessExpr::Subscript(Subscript::Index {
        index: Expr::value(ast::Value::SingleQuotedString(Name::from(name).value)),
    })
}

/// A function call, taken apart.
struct Call {
    /// In upper case.
    name: String,
    spelling: String,
    /// `RUNNING` or `FINAL`.
    semantics: Option<String>,
    /// `None` for one that is not a plain expression.
    arguments: Vec<Option<Expr>>,
    has_clauses: bool,
    span: Span,
}

impl Call {
    fn of(function: &Function) -> Option<Self> {
        let parts: Vec<_> = function.name.0.iter().map(|part| part.as_ident()).collect::<Option<_>>()?;
        let (semantics, name) = match parts[..] {
            [name] => (None, name),
            [word, name] => {
                (Some(word.value.to_uppercase()).filter(|word| word == "RUNNING" || word == "FINAL")?.into(), name)
            }
            _ => return None,
        };
        let FunctionArguments::List(list) = &function.args else { return None };
        let plain = |argument: &FunctionArg| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = argument { Some(expr.clone()) } else { None }
        };
        Some(Self {
            name: name.value.to_uppercase(),
            spelling: name.value.clone(),
            semantics,
            arguments: list.args.iter().map(plain).collect(),
            has_clauses: list.duplicate_treatment.is_some()
                || !list.clauses.is_empty()
                || function.filter.is_some()
                || function.null_treatment.is_some(),
            span: parts[0].span,
        })
    }

    fn is_running(&self) -> bool {
        self.semantics.as_deref() != Some("FINAL")
    }
}
