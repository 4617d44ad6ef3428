//! Translates DataFusion's expressions into those that the engines evaluate row by row.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, ident};

use super::foreign::{ForeignAggregate, ForeignFunction, Shape};
use super::spec::{MatchSpec, Slot};
use crate::error::{Error, Result};
use crate::expr::{Call, IN_NANOSECONDS, SORT_KEY};
use crate::operator::expression::Compiler;
use crate::pattern::{
    Accessor, Aggregate, Arithmetic, Codec, Comparison, Field, Fold, Kind, Layout, Navigation, Scalar, Value,
};
use crate::types::order;

/// Lowers the expressions of one clause, and collects the accessors that they need. Whatever has no [`Scalar`] node of
/// its own becomes a call to DataFusion. The methods for exact arithmetic are in `exact.rs`.
pub(super) struct Lowering<'a> {
    pub spec: &'a MatchSpec,
    pub compiler: &'a Compiler<'a>,
    /// The input columns that tapes have, and where.
    pub stored: &'a [usize],
    pub layout: &'a Layout,
    /// The slots that conditions read from the match, in the order of their accessors.
    pub accessed: Vec<usize>,
}

impl Lowering<'_> {
    pub fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(self.compiler.schema())?)
    }

    /// Lowers any expression. It has been simplified, so operands have their common type.
    pub fn scalar(&mut self, expr: &Expr) -> Result<Scalar> {
        Ok(match expr {
            Expr::Column(column) => self.slot(self.compiler.schema().index_of_column(column)?)?,
            Expr::Alias(alias) => self.scalar(&alias.expr)?,
            Expr::Literal(value, _) => Scalar::Constant(Codec::new(&value.data_type())?.value(&value.to_array()?)?),
            Expr::Not(operand) => Scalar::Not(self.boxed(operand)?),
            Expr::IsNull(operand) => Scalar::IsNull(self.boxed(operand)?),
            Expr::IsNotNull(operand) => Scalar::Not(Box::new(Scalar::IsNull(self.boxed(operand)?))),
            Expr::BinaryExpr(binary) if let Some(scalar) = self.binary(binary, expr)? => scalar,
            Expr::Cast(cast) => match (self.type_of(&cast.expr)?, cast.field.data_type()) {
                (from, to) if is_widening(&from, to) => self.scalar(&cast.expr)?,
                (from, DataType::Float64) if from.is_signed_integer() => Scalar::ToFloat(self.boxed(&cast.expr)?),
                (_, to @ DataType::Decimal128(..)) if let Some(digits) = self.digits_in(&cast.expr, to)? => digits,
                _ => self.call(expr)?,
            },
            _ if let Some(scalar) = self.native_call(expr)? => scalar,
            Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
                let branches = when_then_expr.iter().map(|(when, then)| self.pair(when, then).map(|pair| *pair));
                let branches = branches.collect::<Result<_>>()?;
                let otherwise = else_expr.as_ref().map_or(Ok(Scalar::Constant(Value::Null)), |it| self.scalar(it))?;
                Scalar::Case { branches, otherwise: Box::new(otherwise) }
            }
            _ => self.call(expr)?,
        })
    }

    pub fn stored_index(&self, column: usize) -> Result<usize> {
        self.stored.binary_search(&column).map_err(|_| Error::internal("a pattern reads a column that it did not keep"))
    }

    fn boxed(&mut self, expr: &Expr) -> Result<Box<Scalar>> {
        self.scalar(expr).map(Box::new)
    }

    fn pair(&mut self, a: &Expr, b: &Expr) -> Result<Box<[Scalar; 2]>> {
        Ok(Box::new([self.scalar(a)?, self.scalar(b)?]))
    }

    fn binary(&mut self, BinaryExpr { left, op, right }: &BinaryExpr, whole: &Expr) -> Result<Option<Scalar>> {
        let comparison = match op {
            Operator::And => return Ok(Some(Scalar::Connect { operands: self.pair(left, right)?, decisive: 0 })),
            Operator::Or => return Ok(Some(Scalar::Connect { operands: self.pair(left, right)?, decisive: 1 })),
            Operator::Eq => Comparison::Is(Ordering::Equal),
            Operator::NotEq => Comparison::IsNot(Ordering::Equal),
            Operator::Lt => Comparison::Is(Ordering::Less),
            Operator::LtEq => Comparison::IsNot(Ordering::Greater),
            Operator::Gt => Comparison::Is(Ordering::Greater),
            Operator::GtEq => Comparison::IsNot(Ordering::Less),
            _ => return Ok(None),
        };
        let data_type = self.type_of(left)?;
        if data_type.is_decimal()
            && let Some(operands) = self.exact_operands(left, right)?
        {
            return self.or_general(Scalar::Compare(comparison, Box::new(operands)), whole).map(Some);
        }
        let is_native = Codec::native_kind(&data_type).is_some() && data_type == self.type_of(right)?;
        Ok(if is_native { Some(Scalar::Compare(comparison, self.pair(left, right)?)) } else { None })
    }

    fn native_call(&mut self, expr: &Expr) -> Result<Option<Scalar>> {
        let Some((call, operands)) = Call::of(expr) else { return Ok(None) };
        let (result, is_float) = (call.result().data_type(), |index| call.argument(index).data_type().is_floating());
        let has_floats = !operands.is_empty() && (0..operands.len()).all(is_float);
        let fast = match (operation_of(call), operands) {
            _ if !has_floats || *result != DataType::Float64 => self.exact_call(call, operands)?,
            (Some(operation), [a, b]) => Some(Scalar::Floating(operation, self.pair(a, b)?)),
            (None, [value]) if call.is_cast() => Some(self.scalar(value)?),
            _ => None,
        };
        let is_cast_to_float = call.is_cast() && result.is_floating();
        fast.map(|fast| if is_cast_to_float { self.or_general(fast, expr) } else { Ok(fast) }).transpose()
    }

    /// Has the kernels compute `expr` where its `fast` form fails, since they have more room.
    fn or_general(&mut self, fast: Scalar, expr: &Expr) -> Result<Scalar> {
        let is_plain = |it: &Scalar| matches!(it, Scalar::Cell { .. } | Scalar::Accessor(_) | Scalar::Constant(_));
        let has_no_wider_form = |it: &Scalar| is_plain(it) || matches!(it, Scalar::Within { .. });
        Ok(match &fast {
            Scalar::Compare(_, operands) if operands.iter().all(has_no_wider_form) => fast,
            _ if is_plain(&fast) => fast,
            _ => Scalar::Fallback { fast: Box::new(fast), general: Box::new(self.call(expr)?) },
        })
    }

    fn slot(&mut self, slot: usize) -> Result<Scalar> {
        Ok(match &self.spec.slots[slot] {
            Slot::Row { column, offset } => {
                Scalar::Cell { cell: self.layout.cell(self.stored_index(*column)?), offset: *offset }
            }
            Slot::Classifier => Scalar::Classifier,
            Slot::MatchNumber => Scalar::MatchNumber,
            Slot::DecidedAt => return Err(Error::internal("MATCH_DECIDED_AT() in a condition")),
            Slot::Navigate { .. } | Slot::Aggregate { .. } => {
                if !self.accessed.contains(&slot) {
                    self.accessed.push(slot);
                }
                Scalar::Accessor(self.accessed.iter().take_while(|&&known| known != slot).count())
            }
        })
    }

    fn slots(&mut self, slots: &[usize]) -> Result<Vec<Scalar>> {
        slots.iter().map(|&slot| self.slot(slot)).collect()
    }

    fn call(&mut self, expr: &Expr) -> Result<Scalar> {
        let slots = self.compiler.columns_of([expr])?;
        let compiler = self.compiler.narrowed(&slots)?;
        let (result, arguments) = (Codec::new(&self.type_of(expr)?)?, Shape::of(&compiler)?);
        let function = ForeignFunction { arguments, result, expression: compiler.compile(expr)? };
        Ok(Scalar::Call(Arc::new(function), self.slots(&slots)?))
    }

    pub fn access(&mut self, slot: usize, is_for_condition: bool) -> Result<Accessor> {
        match &self.spec.slots[slot] {
            Slot::Navigate { to, .. } if let Field::Column(column) = to.field => {
                Ok(Accessor::Row(Navigation { field: Field::Column(self.stored_index(column)?), ..to.clone() }))
            }
            Slot::Navigate { to, .. } => Ok(Accessor::Row(to.clone())),
            _ => self.aggregate(slot, is_for_condition).map(Accessor::Aggregate),
        }
    }

    fn aggregate(&mut self, slot: usize, is_for_condition: bool) -> Result<Aggregate> {
        let Slot::Aggregate { call: Expr::AggregateFunction(mut call), rows, .. } = self.spec.slots[slot].clone()
        else {
            return Err(Error::internal("an accessor that reads no match"));
        };
        let result = self.compiler.schema().field(slot).data_type();
        let filter = call.params.filter.take().map(|it| self.scalar(&self.compiler.simplify(*it)?)).transpose()?;
        if let ([argument], false, []) = (&call.params.args[..], call.params.distinct, &call.params.order_by[..]) {
            let argument = self.compiler.simplify(argument.clone())?;
            let data_type = self.type_of(&argument)?;
            let fold = match (call.func.name(), Codec::native_kind(&data_type)) {
                ("count", _) => Some(Fold::Count),
                ("sum", Some(Kind::Int | Kind::Wide)) if Codec::native_kind(result).is_some() => Some(Fold::Sum),
                ("sum", Some(Kind::Float)) if *result == DataType::Float64 => Some(Fold::Sum),
                ("avg", Some(Kind::Float)) => Some(Fold::Average),
                _ if order::key_type(&argument.to_field(self.compiler.schema())?.1).is_some() => None,
                ("min" | "bool_and", Some(_)) => Some(Fold::Min),
                ("max" | "bool_or", Some(_)) => Some(Fold::Max),
                _ => None,
            };
            if let Some(fold) = fold {
                let counts_rows = matches!(fold, Fold::Count) && argument.as_literal().is_some_and(|it| !it.is_null());
                let arguments = if counts_rows { Vec::new() } else { vec![self.scalar(&argument)?] };
                return Ok(Aggregate { rows, fold, arguments, filter });
            }
        }
        let is_distinct = call.params.distinct && call.params.order_by.is_empty();
        if let ([argument], true) = (&mut call.params.args[..], is_for_condition && is_distinct) {
            let value = self.compiler.simplify(std::mem::replace(argument, ident("value")))?;
            let (data_type, arguments) = (self.type_of(&value)?, vec![self.scalar(&value)?]);
            let sorts = matches!(call.func.name(), "count" | "min" | "max")
                || call.func.name() == "sum" && !data_type.is_floating();
            let compiler = self.compiler.for_one_column("value", data_type)?;
            let function = ForeignAggregate::new(&compiler, &Expr::AggregateFunction(call), result)?;
            return Ok(Aggregate { rows, fold: Fold::Distinct { function, sorts }, arguments, filter });
        }
        let call = Expr::AggregateFunction(call);
        let slots = self.compiler.columns_of([&call])?;
        let (compiler, arguments) = match slots.is_empty() {
            true => (self.compiler.narrowed(&[0])?, vec![Scalar::Constant(Value::Null)]),
            false => (self.compiler.narrowed(&slots)?, self.slots(&slots)?),
        };
        let function = ForeignAggregate::new(&compiler, &call, result)?;
        let fold = if is_for_condition && function.state.is_some() { Fold::Stepwise } else { Fold::Other };
        Ok(Aggregate { rows, fold: fold(function), arguments, filter })
    }
}

pub(super) fn operation_of(call: &Call) -> Option<Arithmetic> {
    match call.function() {
        "+" => Some(Arithmetic::Add),
        "-" => Some(Arithmetic::Subtract),
        "*" => Some(Arithmetic::Multiply),
        "/" => Some(Arithmetic::Divide),
        _ => None,
    }
}

/// Whether a cast leaves a [`Value`] as it is.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (T::Float32, T::Float64) => true,
        (T::Decimal128(digits, scale), T::Decimal128(to_digits, to_scale)) => scale == to_scale && digits <= to_digits,
        _ if from.is_string() => to.is_string(),
        _ => from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() <= to.primitive_width(),
    }
}

/// Whether evaluating `expr` can give no error, whatever the row.
pub(super) fn is_infallible(expr: &Expr, type_of: &impl Fn(&Column) -> Option<DataType>) -> bool {
    let check = |expr: &Expr| is_infallible(expr, type_of);
    let is_to_double = |from: &DataType, to: &DataType| from.is_numeric() && *to == DataType::Float64;
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::Not(operand) | Expr::IsNull(operand) | Expr::IsNotNull(operand) => check(operand),
        Expr::InList(list) => check(&list.expr) && list.list.iter().all(check),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            use Operator as O;
            let is_test = matches!(op, O::And | O::Or | O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq);
            is_test && check(left) && check(right)
        }
        Expr::Cast(cast) => {
            let (from, to) = (cast.expr.try_as_col().and_then(type_of), cast.field.data_type());
            from.is_some_and(|from| is_widening(&from, to) || is_to_double(&from, to))
        }
        _ => Call::of(expr).is_some_and(|(call, operands)| {
            let is_safe_cast = call.is_cast() && is_to_double(call.argument(0).data_type(), call.result().data_type());
            (is_safe_cast || matches!(call.function(), IN_NANOSECONDS | SORT_KEY)) && operands.iter().all(check)
        }),
    }
}
