//! Binds the functions that read a match: navigation, aggregates, `CLASSIFIER` and their like.

use arrow::datatypes::{DataType, Field as ArrowField};
use sqlparser::ast::FunctionArgExpr::{QualifiedWildcard, Wildcard};
use sqlparser::ast::{self, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned};
use sqlparser::tokenizer::Span;

use super::context::invalid;
use super::expression::{Walk, Within};
use super::slots::Planned;
use crate::error::{Code, Result};
use crate::operator::Slot;
use crate::pattern::{Edge, Field, VariableSet};
use crate::plan::constant::whole_number;
use crate::sql::compose::number;
use crate::sql::plain_argument;
use crate::types::numeric;

/// A thread of the general engine keeps as many values as `LAST` skips.
const MAX_OFFSET: u64 = 1_000_000;

impl Walk<'_, '_> {
    /// What replaces the call, if it is one of these.
    pub fn function(&mut self, function: &mut Function) -> Result<Option<Expr>> {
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
        if let Some(outer) = self.outer.filter(|_| is_navigation || is_aggregate) {
            if matches!(name.as_str(), "FIRST" | "LAST") && matches!(outer, "PREV" | "NEXT") {
                let hint = format!("Write {outer}({name}(…)), and compute outside it.");
                return invalid(format!("{name} can be nested in {outer} only as its whole argument"), hint, span);
            }
            let name = if is_aggregate { name.to_lowercase() } else { name.clone() };
            let hint = "Only FIRST and LAST can be nested, in PREV or NEXT. For another row's value, use lag or lead in a subquery.";
            return invalid(format!("{name} cannot be nested in {outer}"), hint, span);
        }
        let text = |name: &str| ArrowField::new(name, DataType::Utf8, true);
        Ok(Some(match (name.as_str(), &call.arguments[..]) {
            _ if is_navigation => self.navigation(call)?,
            _ if is_aggregate => self.aggregate(function.clone(), &call)?,
            ("CLASSIFIER" | "MATCH_NUMBER" | "MATCH_DECIDED_AT", _) if call.has_clauses => {
                return invalid(format!("{name} takes no DISTINCT, FILTER or other clause"), "Leave it out.", span);
            }
            ("CLASSIFIER", []) => self.leaf(VariableSet::All, Field::Classifier, text("CLASSIFIER()"), span)?,
            ("CLASSIFIER", [Some(Expr::Identifier(variable))]) => {
                let rows = self.slots.variables.require(variable)?;
                self.leaf(rows, Field::Classifier, text(&format!("CLASSIFIER({variable})")), span)?
            }
            ("CLASSIFIER", _) => {
                return invalid("CLASSIFIER takes one pattern variable, or nothing", "Write CLASSIFIER().", span);
            }
            ("MATCH_NUMBER", []) => {
                self.slot(Slot::MatchNumber, ArrowField::new("MATCH_NUMBER()", DataType::Int64, true))
            }
            ("MATCH_DECIDED_AT", []) => self.decided_at(span)?,
            ("MATCH_NUMBER" | "MATCH_DECIDED_AT", _) => {
                return invalid(format!("{name} takes no argument"), format!("Write {name}()."), span);
            }
            _ => return Ok(None),
        }))
    }

    fn check_semantics(&self, call: &Call, is_aggregate: bool) -> Result<()> {
        match (call.semantics.as_deref(), call.name.as_str()) {
            (Some(word), name) if !is_aggregate && !matches!(name, "FIRST" | "LAST") => {
                let hint = format!("{word} goes straight before FIRST, LAST or an aggregate.");
                invalid(format!("{word} cannot be applied to {}", call.spelling), hint, call.span)
            }
            (Some("FINAL"), _) if self.defining.is_some() => {
                let hint = "A condition sees only the match so far. Leave FINAL out, or test the measure in WHERE.";
                invalid("FINAL cannot be used in DEFINE", hint, call.span)
            }
            _ => Ok(()),
        }
    }

    fn decided_at(&mut self, span: Span) -> Result<Expr> {
        let Some(data_type) = self.slots.time_type.clone() else {
            let hint = "Start ORDER BY with a timestamp or date, ascending.";
            return invalid("MATCH_DECIDED_AT() needs rows in order of time", hint, span);
        };
        if self.defining.is_some() || self.outer.is_some() {
            let message = "MATCH_DECIDED_AT() cannot be used in DEFINE, an aggregate or a navigation";
            return invalid(message, "Use it by itself in MEASURES.", span);
        }
        Ok(self.slot(Slot::DecidedAt, ArrowField::new("MATCH_DECIDED_AT()", data_type, true)))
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
        let within = Within::Navigation { from, skip: count, offset, running };
        if self.argument(&function, within, &mut argument)?.is_none() {
            let hint = format!("Write {function}(A.price), or CLASSIFIER() inside it.");
            return invalid(format!("the argument of {function} reads no column"), hint, span);
        }
        Ok(Expr::Nested(Box::new(argument)))
    }

    fn navigation_arguments(&self, call: &Call) -> Result<(Expr, u64)> {
        let name = &call.name;
        let usage = format!("Write {name}(value) or {name}(value, 2).");
        let (argument, offset) = match &call.arguments[..] {
            _ if call.has_clauses => {
                let message = format!("{name} takes no DISTINCT, FILTER, ORDER BY, WITHIN GROUP or IGNORE NULLS");
                return invalid(message, usage, call.span);
            }
            [Some(argument)] => return Ok((argument.clone(), u64::from(matches!(name.as_str(), "PREV" | "NEXT")))),
            [Some(argument), Some(offset)] => (argument.clone(), offset),
            all => return invalid(format!("{name} takes one or two arguments, not {}", all.len()), usage, call.span),
        };
        let span = offset.span();
        match self.slots.planner.constant(offset).ok().as_ref().and_then(whole_number).map(u64::try_from) {
            Some(Ok(count @ ..=MAX_OFFSET)) => Ok((argument, count)),
            Some(Ok(_)) => {
                Err(Code::LimitExceeded.error(format!("the offset of {name} can be at most {MAX_OFFSET}")).at(span))
            }
            Some(Err(_)) => {
                invalid(format!("the offset of {name} cannot be negative"), "PREV goes back, and NEXT forward.", span)
            }
            None => invalid(format!("the offset of {name} must be a constant whole number"), usage, span),
        }
    }

    /// Replaces the `*` of a `count` by a constant. Returns the rows that `A.*` stands for.
    fn take_star(&self, function: &mut Function, name: &str, span: Span) -> Result<Option<VariableSet>> {
        let (FunctionArguments::List(list), mut starred) = (&mut function.args, None) else { return Ok(None) };
        for argument in &mut list.args {
            let FunctionArg::Unnamed(star @ (Wildcard | QualifiedWildcard(_))) = argument else { continue };
            if name != "count" || list.duplicate_treatment.is_some() {
                return invalid(format!("only a plain count accepts {star}"), format!("Give {name} a column."), span);
            }
            if let QualifiedWildcard(path) = star {
                let variable = path.0.last().and_then(|part| part.as_ident());
                starred = variable.map(|variable| self.slots.variables.require(variable)).transpose()?;
            }
            *star = FunctionArgExpr::Expr(number(1));
        }
        Ok(starred)
    }

    fn aggregate(&mut self, mut function: Function, call: &Call) -> Result<Expr> {
        let (name, shown, span) = (call.name.to_lowercase(), function.to_string(), call.span);
        let starred = self.take_star(&mut function, &name, span)?;
        function.name = vec![Ident::with_span(span, &name)].into();
        let rows = match (starred, self.argument(&name, Within::Aggregate, &mut function)?) {
            (Some(starred), Some(read)) if read != starred && read != VariableSet::All => {
                let hint = "Give all its columns the same variable.";
                return invalid(format!("{shown} mixes different variables"), hint, span);
            }
            (starred, read) => starred.or(read).unwrap_or(VariableSet::All),
        };
        let planned = self.slots.plan(Expr::Function(function.clone()))?;
        let is_exact_mean = call.name == "AVG" && *planned.1.data_type() == numeric::QUOTIENT;
        if !is_exact_mean {
            return Ok(self.aggregate_slot(planned, rows, call, shown));
        }
        // The engines keep a sum and a count in machine words, and compare their quotient without computing it.
        let [sum, count] = ["sum", "count"].map(|name| -> Result<_> {
            function.name = vec![Ident::with_span(span, name)].into();
            let planned = self.slots.plan(Expr::Function(function.clone()))?;
            Ok(Box::new(self.aggregate_slot(planned, rows.clone(), call, format!("{name} of {shown}"))))
        });
        let data_type = ast::DataType::Numeric(ast::ExactNumberInfo::None);
        let sum = Expr::Cast { kind: ast::CastKind::Cast, expr: sum?, data_type, array: false, format: None };
        Ok(Expr::BinaryOp { left: Box::new(sum), op: ast::BinaryOperator::Divide, right: count? })
    }

    fn aggregate_slot(&mut self, (planned, field): Planned, rows: VariableSet, call: &Call, shown: String) -> Expr {
        // The slot's field takes the place of a cast that only says what the result's Arrow type does not.
        let planned = if let Some((_, [inner])) = crate::expr::Call::of(&planned) { inner.clone() } else { planned };
        let slot = Slot::Aggregate { call: planned, rows, running: call.is_running() };
        self.slot(slot, ArrowField::clone(&field).with_name(shown))
    }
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
            [word, name] if let word @ ("RUNNING" | "FINAL") = &*word.value.to_uppercase() => (Some(word.into()), name),
            _ => return None,
        };
        let FunctionArguments::List(list) = &function.args else { return None };
        Some(Self {
            name: name.value.to_uppercase(),
            spelling: name.value.clone(),
            semantics,
            arguments: list.args.iter().map(plain_argument).collect(),
            has_clauses: list.duplicate_treatment.is_some()
                || !list.clauses.is_empty()
                || function.filter.is_some()
                || !function.within_group.is_empty()
                || function.null_treatment.is_some(),
            span: parts[0].span,
        })
    }

    fn is_running(&self) -> bool {
        self.semantics.as_deref() != Some("FINAL")
    }
}
