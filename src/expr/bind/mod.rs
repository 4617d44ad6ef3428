//! The binder. It types an expression from its leaves up, and replaces each unbound node by the call that computes it.

mod aggregate;
mod coerce;
mod compare;
mod foreign;
mod frame;
mod nested;
mod special;

use arrow::datatypes::{Field, FieldRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::Unnest;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, binary_expr};
use itertools::Itertools;

use super::call::Call;
use super::function::{Argument, Function};
use super::functions::FUNCTIONS;
use super::resolve::resolve;
use super::syntax::{Unbound, is_operator};
use super::typed::Typed;
use crate::error::{Code, Error, Result};
use crate::types::{CastKind, Type, Zone, element_of, list_of};

/// Binds expressions over the columns of one schema, by PostgreSQL's rules for types, casts and operators.
///
/// The result has an explicit cast wherever one is needed, so DataFusion's own coercion changes nothing. The methods
/// are spread over the files of this folder by topic.
#[derive(Clone, Copy)]
pub(crate) struct Binder<'a> {
    pub schema: &'a DFSchema,
    pub zone: &'a Zone,
    pub(super) parameters: &'a [Option<ScalarValue>],
}

/// The signature that a call has, its arguments once they are cast to the parameters, and the field of its result.
type ResolvedCall = (&'static Function, Vec<Typed>, Field);

impl<'a> Binder<'a> {
    pub fn new(schema: &'a DFSchema, zone: &'a Zone) -> Self {
        Self { schema, zone, parameters: &[] }
    }

    /// Finds the type of an expression that is bound already, such as a column.
    pub fn typed(&self, expr: Expr) -> Result<Typed> {
        match expr {
            Expr::Literal(value, None) => Ok(Typed::literal(value)),
            other => Ok(Typed::new(other.clone(), other.to_field(self.schema)?.1)),
        }
    }

    /// Binds a tree of unbound nodes, as DataFusion has planned it.
    pub(super) fn bind(&self, expr: Expr) -> Result<Typed> {
        match Unbound::take(expr) {
            Ok(Unbound { name, place, operands }) => self.unbound(&name, operands).map_err(|error| error.at(place)),
            Err(other) => self.node(*other),
        }
    }

    pub(super) fn bind_all(&self, exprs: Vec<Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    /// Binds the operand of `clause`, which must be a truth value.
    pub(super) fn condition(&self, expr: Expr, clause: &str) -> Result<Expr> {
        match self.bind(expr)? {
            value if matches!(value.sql_type, Type::Bool | Type::Unknown) => Ok(self.coerce(value, Type::Bool)?.expr),
            other => Err(Code::TypeMismatch
                .error(format!("argument of {clause} must be type boolean, not type {}", other.sql_type))),
        }
    }

    fn node(&self, expr: Expr) -> Result<Typed> {
        let test = |wrap: fn(Box<Expr>) -> Expr, operand: Box<Expr>| {
            Ok(Typed::boolean(wrap(Box::new(self.condition(*operand, "IS")?))))
        };
        match expr {
            Expr::Alias(alias) => self.bind(*alias.expr),
            Expr::Literal(value, None) => Ok(Typed::narrowest(value)),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let clause = op.to_string();
                Ok(Typed::boolean(binary_expr(self.condition(*left, &clause)?, op, self.condition(*right, &clause)?)))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.comparison(*left, op, *right),
            Expr::Between(Between { expr, negated, low, high }) => self.between([*expr, *low, *high], negated),
            Expr::InList(list) => self.in_list(*list.expr, list.list, list.negated),
            Expr::IsNull(operand) => self.null_test(*operand, Expr::is_null),
            Expr::IsNotNull(operand) => self.null_test(*operand, Expr::is_not_null),
            Expr::IsTrue(operand) => test(Expr::IsTrue, operand),
            Expr::IsNotTrue(operand) => test(Expr::IsNotTrue, operand),
            Expr::IsFalse(operand) => test(Expr::IsFalse, operand),
            Expr::IsNotFalse(operand) => test(Expr::IsNotFalse, operand),
            Expr::IsUnknown(operand) => test(Expr::IsNull, operand),
            Expr::IsNotUnknown(operand) => test(Expr::IsNotNull, operand),
            Expr::Case(case) => self.case(case),
            Expr::InSubquery(mut member) => {
                *member.expr = self.against_subquery(*member.expr, Operator::Eq, &mut member.subquery)?;
                Ok(Typed::boolean(Expr::InSubquery(member)))
            }
            Expr::SetComparison(mut set) => {
                *set.expr = self.against_subquery(*set.expr, set.op, &mut set.subquery)?;
                Ok(Typed::boolean(Expr::SetComparison(set)))
            }
            Expr::ScalarFunction(call) => self.foreign(&call.func, self.bind_all(call.args)?),
            Expr::AggregateFunction(call) => aggregate::bind_aggregate(self, call),
            Expr::WindowFunction(call) => aggregate::bind_window(self, *call),
            Expr::Column(_) | Expr::OuterReferenceColumn(..) => self.typed(expr),
            Expr::ScalarSubquery(_) | Expr::Exists(_) => self.typed(expr),
            _ => Err(Code::Unsupported.error(format!("the expression {} is not supported here", expr.schema_name()))),
        }
    }

    fn case(&self, Case { expr: subject, when_then_expr, else_expr }: Case) -> Result<Typed> {
        let subject = subject.map(|subject| self.coerce_unknown(self.bind(*subject)?)).transpose()?;
        // PostgreSQL looks at the type of `ELSE` first.
        let otherwise = else_expr.map_or(Ok(Typed::literal(ScalarValue::Null)), |otherwise| self.bind(*otherwise))?;
        let (mut conditions, mut results) = (Vec::new(), vec![otherwise]);
        for (when, then) in when_then_expr {
            conditions.push(match &subject {
                Some(subject) => self.compare(subject.clone(), Operator::Eq, self.bind(*when)?)?.expr,
                None => self.condition(*when, "CASE/WHEN")?,
            });
            results.push(self.bind(*then)?);
        }
        let mut results = self.unify(results, "CASE")?.into_iter();
        let otherwise = results.next().ok_or_else(|| Error::internal("a CASE has no result"))?;
        let branches = conditions.into_iter().zip(results).map(|(when, then)| (Box::new(when), Box::new(then.expr)));
        self.labelled(Expr::Case(Case::new(None, branches.collect(), Some(Box::new(otherwise.expr)))), &otherwise.field)
    }

    /// Calls the function or the operator `name` of the table.
    pub fn call(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let (function, arguments, result) = self.resolve(name, FUNCTIONS.get(name), arguments)?;
        let value = match function.kernel {
            Some(_) => self.apply(function, arguments, result),
            None => self.delegated(function.name, arguments, &result)?,
        };
        match element_of(&value.field).filter(|_| function.returns_set).cloned() {
            Some(element) => self.labelled(Expr::Unnest(Unnest::new(value.expr)), &element),
            None => Ok(value),
        }
    }

    /// Picks one of the signatures `known`.
    fn resolve(&self, name: &str, known: &'static [Function], arguments: Vec<Typed>) -> Result<ResolvedCall> {
        if known.is_empty() && !is_operator(name) {
            return Err(Code::UndefinedFunction.error(format!("function {name} does not exist")));
        }
        let types = arguments.iter().map(|argument| argument.sql_type).collect_vec();
        let function = resolve(name, known, &types).map_err(|error| with_type_note(error, &arguments))?;
        if matches!(name, "min" | "max" | "least" | "greatest") {
            arguments.iter().try_for_each(Typed::check_order_is_meant)?;
        }
        let element = self.polymorphic_element(function, &arguments)?;
        let cast = |(index, argument): (usize, Typed)| match function.parameter(index) {
            Type::Any => self.coerce_unknown(argument),
            Type::AnyElement => self.cast(argument, &element, CastKind::Implicit),
            Type::AnyArray => self.cast(argument, &list_of(&element), CastKind::Implicit),
            parameter => self.coerce(argument, parameter),
        };
        let arguments: Vec<_> = arguments.into_iter().enumerate().map(cast).try_collect()?;
        let describe = |value: &Typed| Argument { field: value.engine_field(), constant: value.constant().cloned() };
        let result = match (function.result_rule, function.result) {
            (Some(rule), _) => rule(&arguments.iter().map(describe).collect_vec())?,
            (None, Type::AnyElement) => element,
            (None, Type::AnyArray) => list_of(&element),
            (None, result) => result.field(),
        };
        Ok((function, arguments, result.with_name("").with_nullable(true)))
    }

    /// The type that the polymorphic parameters of `function` stand for in this call.
    fn polymorphic_element(&self, function: &Function, arguments: &[Typed]) -> Result<Field> {
        let element = |(index, argument): (usize, &Typed)| match function.parameter(index) {
            Type::AnyElement => Some(argument.clone()),
            Type::AnyArray => Some(Typed::new(argument.expr.clone().alias(""), element_of(&argument.field)?.clone())),
            _ => None,
        };
        let elements = arguments.iter().enumerate().filter_map(element).collect_vec();
        // The elements of an untyped array literal can have any scale, so they need the widest `NUMERIC`.
        let is_quoted = |(index, argument): (usize, &Typed)| {
            function.parameter(index) == Type::AnyArray && argument.sql_type == Type::Unknown
        };
        let element = self.common_field(&elements, function.name)?;
        let is_open = Type::of(&element) == Type::Numeric && arguments.iter().enumerate().any(is_quoted);
        Ok(if is_open { Type::Numeric.field() } else { element })
    }

    fn apply(&self, function: &'static Function, arguments: Vec<Typed>, result: Field) -> Typed {
        let (fields, result) = (arguments.iter().map(Typed::engine_field).collect(), FieldRef::from(result));
        let call = Call::new(function, fields, result.clone(), self.zone.clone());
        Typed::new(call.on(arguments.into_iter().map(|argument| argument.expr).collect()), result)
    }

    /// Calls one of the binder's own functions, which takes any one argument.
    fn apply_own(&self, name: &str, argument: Typed, result: Field) -> Result<Typed> {
        let function =
            FUNCTIONS.get(name).first().ok_or_else(|| Error::internal(format!("there is no function {name}")))?;
        Ok(self.apply(function, vec![argument], result.with_name("").with_nullable(true)))
    }
}

/// Adds a hint to a type error, if an operand is a file's column whose reader has noted why it is text.
fn with_type_note<'t>(error: Error, operands: impl IntoIterator<Item = &'t Typed>) -> Error {
    operands.into_iter().find_map(Typed::type_note).into_iter().fold(error, Error::with_hint)
}
