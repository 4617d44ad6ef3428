//! Binds the special forms: syntax that looks like a call, or travels as one, but needs more than a look-up in the
//! table.

use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::functions::core;
use datafusion::logical_expr::expr::{Placeholder, Unnest};
use datafusion::logical_expr::{Expr, Operator, when};
use itertools::Itertools;

use super::Binder;
use super::compare::comparison_of;
use crate::error::{Code, Error, Result};
use crate::expr::call::Call;
use crate::expr::functions::{TRY_CAST, TYPE_OF};
use crate::expr::registry::datafusion_function;
use crate::expr::resolve::no_such;
use crate::expr::syntax::{self, CASTS, Unbound, is_special_form, text_of};
use crate::expr::typed::Typed;
use crate::sql::{BETWEEN_SYMMETRIC, parse_type};
use crate::types::temporal::interval_literal;
use crate::types::{CastKind, Type, declared_field, element_of, numeric, plain_field};

fn exactly<const N: usize, T>(name: &str, operands: Vec<T>) -> Result<[T; N]> {
    let name = name.trim_start_matches('\\');
    operands.try_into().map_err(|_| Code::Syntax.error(format!("{name} takes {N} arguments")))
}

impl Binder<'_> {
    /// Binds an unbound node. The nodes whose operands cannot be bound one by one are handled here, and the rest by
    /// [`Self::form`].
    pub(super) fn unbound(&self, name: &str, mut operands: Vec<Expr>) -> Result<Typed> {
        let text = |index: usize| operands.get(index).and_then(text_of).unwrap_or_default();
        match name {
            syntax::NUMBER => self.number(text(0)),
            syntax::WHOLE_ROW => self.whole_row(&operands),
            syntax::PARAMETER => Ok(self.parameter(text(0))),
            syntax::INTERVAL => Typed::first_of(&interval_literal(text(0), text(1))?),
            syntax::CAST | syntax::TRY_CAST => {
                let declared = declared_field(&parse_type(text(1)).map_err(Error::without_place)?)?;
                self.written_cast(name, operands.swap_remove(0), &declared)
            }
            syntax::NOT => Ok(Typed::boolean(!self.condition(operands.swap_remove(0), "NOT")?)),
            BETWEEN_SYMMETRIC => {
                let [value, a, b] = exactly(name, operands)?;
                let rising = self.between([value.clone(), a.clone(), b.clone()], false)?;
                Ok(Typed::boolean(rising.expr.or(self.between([value, b, a], false)?.expr)))
            }
            _ if let Some(op) = comparison_of(name) => {
                let [a, b] = exactly(name, operands)?;
                self.comparison(a, op, b)
            }
            _ => self.form(name, self.bind_all(operands)?),
        }
    }

    /// A number as a statement spells it.
    fn number(&self, digits: &str) -> Result<Typed> {
        let digits = digits.replace('_', "");
        digits.parse::<i64>().map_or_else(|_| self.decimal(&digits), |whole| Ok(Typed::narrowest(whole.into())))
    }

    fn parameter(&self, name: &str) -> Typed {
        let index = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let value = index.and_then(|index| self.parameters.get(index)?.clone());
        let placeholder = || Expr::Placeholder(Placeholder::new_with_field(name.into(), None));
        value.map_or_else(|| Typed::new(placeholder(), Type::Unknown.field()), Typed::literal)
    }

    fn written_cast(&self, name: &str, value: Expr, declared: &Field) -> Result<Typed> {
        // A cast of an array constructor is applied to its elements. That types its untyped elements, and is the only
        // way to type an empty array.
        let value = match (Unbound::peek(&value), element_of(declared)) {
            (Some((syntax::ARRAY | syntax::LIST, [])), Some(_)) => Typed::literal("{}".into()),
            (Some((form @ (syntax::ARRAY | syntax::LIST), elements)), Some(element)) => {
                let cast = |item: &Expr| {
                    let is_array = matches!(Unbound::peek(item), Some((syntax::ARRAY | syntax::LIST, _)));
                    let to = if is_array && element_of(element).is_none() { declared } else { element };
                    self.written_cast(name, item.clone(), to)
                };
                return self.form(form, elements.iter().map(cast).try_collect()?);
            }
            _ => self.bind(value)?,
        };
        match name {
            syntax::TRY_CAST => self.apply_own(TRY_CAST, self.coerce_unknown(value)?, declared.clone()),
            _ => self.explicit_cast(value, declared),
        }
    }

    fn form(&self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        let now = || datafusion_function("now").map(|now| Typed::new(now.call(Vec::new()), Type::TimestampTz.field()));
        let now_as = |sql_type| self.cast_to(now()?, sql_type);
        let types = arguments.iter().map(|argument| argument.sql_type).collect_vec();
        match (name, &types[..]) {
            ("now" | "current_timestamp" | "transaction_timestamp" | "statement_timestamp", []) => now(),
            ("current_date" | "today", []) => now_as(Type::Date),
            ("current_time" | "localtime", []) => now_as(Type::Time),
            ("localtimestamp", []) => now_as(Type::Timestamp),
            ("age", [_]) => self.call(name, vec![now_as(Type::Date)?, arguments.remove(0)]),
            // PostgreSQL reads a quoted argument as seconds. One that is no number goes to DataFusion's form for a
            // text.
            ("to_timestamp", [Type::Unknown]) => self
                .call(name, arguments.clone())
                .or_else(|_| self.call(name, vec![self.coerce_unknown(arguments.remove(0))?])),
            ("pg_typeof", [Type::Unknown]) if matches!(arguments[0].expr, Expr::Literal(..)) => {
                self.coerce_unknown(Typed::literal("unknown".into()))
            }
            ("pg_typeof", [_]) => self.call(TYPE_OF, vec![self.flattened(arguments.remove(0))?]),
            ("coalesce", [_, ..]) | ("ifnull" | "nvl", [_, _]) => {
                let values = self.unify(arguments, "COALESCE")?;
                let field = values[0].field.clone();
                self.labelled(core::coalesce().call(values.into_iter().map(|value| value.expr).collect()), &field)
            }
            ("nullif", [_, _]) => self.null_if(exactly(name, arguments)?),
            ("unnest", [_]) => self.unnest(self.flattened(arguments.remove(0))?),
            ("map", [Type::Array(_), Type::Array(_)]) => self.foreign(&datafusion_function("map")?, arguments),
            ("map", [_, _, ..]) if types.len() % 2 == 0 => {
                let (keys, values) = arguments.into_iter().tuples().unzip();
                let lists = vec![self.form(syntax::LIST, keys)?, self.form(syntax::LIST, values)?];
                self.foreign(&datafusion_function("map")?, lists)
            }
            (syntax::ARRAY | syntax::LIST | "make_array" | "make_list", []) => {
                Ok(Typed::literal(ScalarValue::List(ScalarValue::new_list_nullable(&[], &DataType::Null))))
            }
            (syntax::ARRAY, _) => self.array(name, arguments),
            (syntax::LIST | "make_array" | "make_list", _) => self.array(syntax::LIST, arguments),
            (syntax::ROW, _) => self.record((1..).map(|position| format!("f{position}")).zip(arguments)),
            (syntax::SUBSCRIPT, _) => self.subscript(arguments),
            (syntax::SLICE, [_, _, _, _]) => self.foreign(&datafusion_function("array_slice")?, arguments),
            (syntax::SLICE, _) => self.with_integers(name, arguments),
            ("||" | "array_cat", [Type::Array(_), Type::Array(_)]) => self.concatenation(arguments),
            ("@>" | "<@" | "&&", _) => {
                self.call(name, arguments.into_iter().map(|it| self.flattened(it)).try_collect()?)
            }
            ("->" | "->>" | "#>" | "#>>", [Type::Unknown, _]) => {
                let document = self.coerce(arguments.remove(0), Type::Json)?;
                self.call(name, vec![document, arguments.remove(0)])
            }
            (syntax::ANY | syntax::ALL, _) => {
                let [value, array, symbol] = exactly(name, arguments)?;
                self.quantified(name, [value, self.flattened(array)?, symbol])
            }
            (_, [_]) if CASTS.contains(&name) => {
                self.explicit_cast(arguments.remove(0), &declared_field(&parse_type(name)?)?)
            }
            ("round", [Type::Numeric] | [Type::Numeric, Type::Int4]) => self.round(arguments),
            _ if is_special_form(name) => Err(no_such(name, &types)),
            _ => self.arithmetic(name, arguments),
        }
    }

    /// Calls a function of the table, and tracks whether a double in the result stands for a `NUMERIC`.
    fn arithmetic(&self, name: &str, mut arguments: Vec<Typed>) -> Result<Typed> {
        let keeps_digits = matches!((name, arguments.len()), ("+" | "-" | "*" | "%" | "mod", 2));
        let has_double = arguments.iter().any(|value| value.sql_type.is_float() && value.oversized().is_none());
        if keeps_digits && !has_double && arguments.iter().any(|value| value.oversized().is_some()) {
            return Err(numeric::overflow());
        }
        let all_numeric = arguments.iter().all(Typed::is_exact_in_postgresql);
        let has_stand_in = arguments.iter().any(|value| value.stands_for_numeric);
        if (name, arguments.len(), has_stand_in) == ("round", 1, true) {
            arguments.push(Typed::literal(0.into()));
        }
        let result = self.call(name, arguments)?;
        let takes_numeric = Call::of(&result.expr)
            .is_some_and(|(call, operands)| !operands.is_empty() && Type::of(call.argument(0)) == Type::Numeric);
        let stands_for_numeric = result.sql_type == Type::Float8 && all_numeric && (has_stand_in || takes_numeric);
        Ok(Typed { stands_for_numeric, ..result })
    }

    /// Binds `round` of a `NUMERIC`. `round(float::NUMERIC, n)` becomes a single cast, because a float near zero has more
    /// places than an intermediate `NUMERIC` could hold.
    fn round(&self, arguments: Vec<Typed>) -> Result<Typed> {
        let places = arguments.get(1).map_or(Some(0_i32.into()), |places| places.constant().cloned());
        if let Some(ScalarValue::Int32(Some(places @ 0..18))) = places
            && let Some((cast, [float])) = Call::of(&arguments[0].expr)
            && cast.is_cast()
            && *cast.result().data_type() == numeric::WIDE
            && Type::of(cast.argument(0)).is_float()
        {
            let rounded = plain_field(DataType::Decimal128(numeric::MAX_DIGITS, places as i8));
            return self.cast(Typed::new(float.clone(), cast.argument(0).clone()), &rounded, CastKind::Explicit);
        }
        self.arithmetic("round", arguments)
    }

    /// Binds an array constructor. One of constants is computed now, so that `= ANY (ARRAY[…])` can become a list.
    fn array(&self, form: &str, elements: Vec<Typed>) -> Result<Typed> {
        let array = self.call(form, elements)?;
        let constant = Call::of(&array.expr).and_then(|(call, arguments)| call.fold(arguments));
        Ok(Typed::new(constant.map_or(array.expr, |constant| Expr::Literal(constant, None)), array.field))
    }

    /// Binds `NULLIF`. As in PostgreSQL, the result has the type that the first argument has in the comparison.
    fn null_if(&self, [a, b]: [Typed; 2]) -> Result<Typed> {
        let same = self.compare(a.clone(), Operator::Eq, b.clone())?.expr;
        let value = match (a.sql_type, b.sql_type) {
            (Type::Unknown, Type::Unknown) => self.coerce_unknown(a)?,
            (Type::Unknown, other)
            | (Type::Int2 | Type::Int4 | Type::Int8, other @ Type::Numeric)
            | (Type::Char, other @ Type::Text) => self.coerce(a, other)?,
            (exact, float) if float.is_float() && !exact.is_float() => self.coerce(a, Type::Float8)?,
            _ => a,
        };
        let null = Expr::Literal(ScalarValue::try_from(value.field.data_type())?, None);
        self.labelled(when(same, null).otherwise(value.expr)?, &value.field)
    }

    fn unnest(&self, value: Typed) -> Result<Typed> {
        let field = match element_of(&value.field) {
            Some(element) => element.clone(),
            None if matches!(value.field.data_type(), DataType::Struct(_)) => value.field.clone(),
            None => return Err(no_such("unnest", &[value.sql_type])),
        };
        self.labelled(Expr::Unnest(Unnest::new(value.expr)), &field)
    }
}
