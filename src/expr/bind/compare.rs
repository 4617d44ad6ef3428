//! Binds comparisons. They remain DataFusion's own nodes, so that it can join and prune by them, but their operands are
//! converted so that Arrow orders them as PostgreSQL does.

use std::sync::Arc;

use arrow::datatypes::TimeUnit;
use datafusion::common::ScalarValue;
use datafusion::functions::core::r#struct;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit};
use itertools::Itertools;

use super::coerce::unit_of;
use super::{Binder, with_type_note};
use crate::error::{Code, Result};
use crate::expr::functions::{IN_NANOSECONDS, SORT_KEY};
use crate::expr::resolve::{common_type, no_such};
use crate::expr::syntax::{self, Unbound, text_of};
use crate::expr::typed::Typed;
use crate::types::{self, CastKind, Type, element_of, order};

pub(super) fn comparison_of(symbol: &str) -> Option<Operator> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let known = [("=", Eq), ("<>", NotEq), ("<", Lt), ("<=", LtEq), (">", Gt), (">=", GtEq)];
    known.into_iter().find(|(known, _)| *known == symbol).map(|(_, op)| op)
}

/// The members of `(a, b)`.
fn row_of(expr: &Expr) -> Option<&[Expr]> {
    Unbound::peek(expr).filter(|(name, _)| *name == syntax::ROW).map(|(_, members)| members)
}

/// The type in which two values are compared.
fn comparison_type(a: &Typed, b: &Typed) -> Option<Type> {
    let is_text = |value: &Typed| value.sql_type == Type::Text && !types::is_varchar(&value.field);
    match (common_type([a.sql_type, b.sql_type]), a.sql_type, b.sql_type) {
        (_, Type::Time, Type::Interval) | (_, Type::Interval, Type::Time) => Some(Type::Interval),
        (Err(_) | Ok(Type::Json | Type::Array(Type::Json)), ..) => None,
        (Ok(Type::Unknown), ..) => Some(Type::Text),
        // A `REAL` that is compared with another type of number is widened to a double.
        (Ok(Type::Float4), a, b) if a != b && a != Type::Unknown && b != Type::Unknown => Some(Type::Float8),
        (_, Type::Char, _) | (_, _, Type::Char) => Some(if is_text(a) || is_text(b) { Type::Text } else { Type::Char }),
        (Ok(common), ..) => Some(common),
    }
}

/// Whether the double that stands for an oversized number could be on the wrong side of `other`, or seem equal to it.
fn is_too_close(value: &Typed, other: &Typed) -> bool {
    let Some(double) = value.oversized() else { return false };
    other.sql_type.is_exact_number() && (1e-38..=1e38).contains(&double.abs())
        || other.oversized().is_some() && other.constant() == value.constant()
}

impl Binder<'_> {
    /// Returns the expression that stands in for a value where it is compared, sorted or grouped.
    pub fn sort_key(&self, value: Typed) -> Result<Typed> {
        let field = value.engine_field();
        order::check_comparable(&field)?;
        match (order::key_type(&field), value.constant()) {
            (None, _) => Ok(value),
            (Some(_), Some(constant)) => {
                let keys = order::sort_keys(&types::in_engine_type(&constant.to_array()?)?, &field)?;
                let key = Typed::first_of(&keys)?;
                Ok(Typed::new(key.expr, key.field))
            }
            (Some(key_type), None) => self.apply_own(SORT_KEY, value, types::plain_field(key_type)),
        }
    }

    pub fn compare(&self, a: Typed, op: Operator, b: Typed) -> Result<Typed> {
        let [a, b] = self.comparable(a, op, b)?;
        Ok(Typed::boolean(binary_expr(a.expr, op, b.expr)))
    }

    /// Converts two values to a form in which DataFusion compares them correctly.
    pub fn comparable(&self, a: Typed, op: Operator, b: Typed) -> Result<[Typed; 2]> {
        let Some(common) = comparison_type(&a, &b) else {
            let symbol = if op.supports_propagation() && op != Operator::NotEq { op.to_string() } else { "=".into() };
            return Err(with_type_note(no_such(&symbol, &[a.sql_type, b.sql_type]), [&a, &b]));
        };
        if matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) {
            a.check_order_is_meant().and(b.check_order_is_meant())?;
        }
        if is_too_close(&a, &b) || is_too_close(&b, &a) {
            return Err(types::numeric::overflow());
        }
        let [a, b] = match (self.in_type_of(&a, &b, common)?, self.in_type_of(&b, &a, common)?) {
            (Some(constant), _) => [constant, b],
            (_, Some(constant)) => [a, constant],
            // DataFusion compares each of Arrow's forms of text as it is, and a dictionary by its entries.
            _ if common == Type::Text => [self.coerce(a, common)?, self.coerce(b, common)?],
            _ if common.is_timestamp() => self.in_one_unit([self.coerce(a, common)?, self.coerce(b, common)?])?,
            _ => {
                let pair = [self.coerce(a, common)?, self.coerce(b, common)?];
                let has_double = pair.iter().any(|value| value.sql_type == Type::Float8);
                let field = if has_double { Type::Float8.field() } else { self.common_field(&pair, "comparison")? };
                let [a, b] = pair.map(|value| self.cast(value, &field, CastKind::Implicit));
                [a?, b?]
            }
        };
        let [a, b] = if matches!(op, Operator::Eq | Operator::NotEq) { self.with_one_zero([a, b])? } else { [a, b] };
        Ok([self.sort_key(a)?, self.sort_key(b)?])
    }

    /// Makes an equality with zero hold for `-0` too, by adding zero to the other operand. DataFusion gathers
    /// equalities with constants into a hash set, in which the two zeros differ.
    fn with_one_zero(&self, pair: [Typed; 2]) -> Result<[Typed; 2]> {
        use ScalarValue::{Float32, Float64};
        let is_zero = |value: &Typed| matches!(value.constant(), Some(Float64(Some(0.0)) | Float32(Some(0.0))));
        let Some(found) = pair.iter().find(|value| is_zero(value)) else { return Ok(pair) };
        let zero = Typed::literal(ScalarValue::new_zero(found.field.data_type())?);
        let plus_zero = |value| self.call("+", vec![value, zero.clone()]);
        let [a, b] = pair.map(|value| if is_zero(&value) { Ok(zero.clone()) } else { plus_zero(value) });
        Ok([a?, b?])
    }

    /// Casts a constant to the type of the `other` operand, if it keeps its value there. The other operand then needs
    /// no cast, so a scan can prune by it.
    fn in_type_of(&self, constant: &Typed, other: &Typed, common: Type) -> Result<Option<Typed>> {
        let keeps_order = match common {
            Type::TimestampTz => other.sql_type != Type::Timestamp || self.zone.is_fixed(),
            Type::Float8 => other.sql_type.is_float(),
            _ => common.is_number() || common == Type::Timestamp,
        };
        let is_computed = other.constant().is_none() && other.sql_type != Type::Unknown;
        if !keeps_order || constant.constant().is_none() || !is_computed {
            return Ok(None);
        }
        let wide = self.coerce(constant.clone(), common)?;
        let narrow = self.cast(wide.clone(), &other.engine_field(), CastKind::Explicit)?;
        let is_same = self.cast(narrow.clone(), &wide.field, CastKind::Explicit)?.expr == wide.expr;
        let matches_other = narrow.field.data_type() == other.field.data_type() && narrow.sql_type == other.sql_type;
        Ok((is_same && matches_other && wide.sql_type == common).then_some(narrow))
    }

    /// Casts two timestamps to the finer of their units. Nanoseconds reach fewer years, so a time beyond their range is
    /// clamped to it.
    fn in_one_unit(&self, pair: [Typed; 2]) -> Result<[Typed; 2]> {
        let finest = pair.iter().filter_map(|value| unit_of(&value.field)).max().unwrap_or(TimeUnit::Nanosecond);
        let [a, b] = pair.map(|value| {
            let field = types::temporal::in_unit(value.sql_type, finest);
            let may_overflow = finest == TimeUnit::Nanosecond && unit_of(&value.field).is_some_and(|it| it != finest);
            match may_overflow {
                true => self.apply_own(IN_NANOSECONDS, value, field),
                false => self.cast(value, &field, CastKind::Implicit),
            }
        });
        Ok([a?, b?])
    }

    /// Binds and compares two expressions. Rows are compared member by member.
    pub(super) fn comparison(&self, a: Expr, op: Operator, b: Expr) -> Result<Typed> {
        let Some((a, b)) = row_of(&a).zip(row_of(&b)) else { return self.compare(self.bind(a)?, op, self.bind(b)?) };
        if a.len() != b.len() || a.is_empty() {
            return Err(Code::Syntax.error("unequal number of entries in row expressions"));
        }
        let pairs = a.iter().zip(b).map(|(a, b)| self.comparable(self.bind(a.clone())?, op, self.bind(b.clone())?));
        let pairs: Vec<_> = pairs.try_collect()?;
        let each = |op| pairs.iter().map(move |[a, b]| binary_expr(a.expr.clone(), op, b.expr.clone()));
        let whole = match op {
            Operator::Eq | Operator::IsNotDistinctFrom => conjunction(each(op)),
            Operator::NotEq | Operator::IsDistinctFrom => disjunction(each(op)),
            // The first members that are not equal decide.
            _ => {
                let strict = if matches!(op, Operator::Lt | Operator::LtEq) { Operator::Lt } else { Operator::Gt };
                let earlier = each(strict).zip(each(Operator::Eq)).rev().skip(1);
                each(op).next_back().map(|last| earlier.fold(last, |rest, (decides, ties)| decides.or(ties.and(rest))))
            }
        };
        Ok(Typed::boolean(whole.unwrap_or_default()))
    }

    pub(super) fn between(&self, [value, low, high]: [Expr; 3], is_negated: bool) -> Result<Typed> {
        let above = self.comparison(value.clone(), Operator::GtEq, low)?.expr;
        let within = above.and(self.comparison(value, Operator::LtEq, high)?.expr);
        Ok(Typed::boolean(if is_negated { !within } else { within }))
    }

    /// Binds `IS NULL` or `IS NOT NULL`. A row is NULL if all its members are, and not NULL if none is.
    pub(super) fn null_test(&self, operand: Expr, test: fn(Expr) -> Expr) -> Result<Typed> {
        let members = match row_of(&operand) {
            Some(members) => self.bind_all(members.to_vec())?.into_iter().map(|member| member.expr).collect(),
            None => self.null_tested(self.bind(operand)?),
        };
        Ok(Typed::boolean(conjunction(members.into_iter().map(test)).unwrap_or_else(|| lit(true))))
    }

    pub(super) fn in_list(&self, value: Expr, list: Vec<Expr>, is_negated: bool) -> Result<Typed> {
        let equals = |row| Ok(self.comparison(value.clone(), Operator::Eq, row)?.expr);
        let found = match row_of(&value) {
            Some(_) => any_of(list.into_iter().map(equals).collect::<Result<Vec<_>>>()?),
            None => self.one_of(self.bind(value)?, self.bind_all(list)?)?,
        };
        Ok(Typed::boolean(match found {
            Expr::InList(list) => list.expr.in_list(list.list, is_negated),
            other if is_negated => !other,
            other => other,
        }))
    }

    /// Whether `value` equals one of `list`. As in PostgreSQL, several items that read no column get a common type
    /// first.
    fn one_of(&self, mut value: Typed, list: Vec<Typed>) -> Result<Expr> {
        let (mut items, others): (Vec<_>, Vec<_>) = list.into_iter().partition(|item| !item.expr.any_column_refs());
        let common = common_type([&value].into_iter().chain(&items).map(|item| item.sql_type));
        if let (Ok(common), 2..) = (common, items.len()) {
            let common = if common == Type::Unknown { Type::Text } else { common };
            items = items.into_iter().map(|item| self.coerce(item, common)).try_collect()?;
            value = if value.sql_type == Type::Unknown { self.coerce(value, common)? } else { value };
        }
        let mut tests = Vec::from_iter(Some(self.equals_any(&value, items)?).filter(|test| *test != lit(false)));
        for item in others {
            tests.push(self.compare(value.clone(), Operator::Eq, item)?.expr);
        }
        Ok(any_of(tests))
    }

    /// Tests `value` against `items`. Items that need the same cast of the value share one `IN` list, which DataFusion
    /// searches by hashing.
    fn equals_any(&self, value: &Typed, items: Vec<Typed>) -> Result<Expr> {
        let mut lists: Vec<(Expr, Vec<Expr>)> = Vec::new();
        for item in items {
            let [value, item] = self.comparable(value.clone(), Operator::Eq, item)?;
            match lists.iter_mut().find(|(known, _)| *known == value.expr) {
                Some((_, list)) => list.push(item.expr),
                None => lists.push((value.expr, vec![item.expr])),
            }
        }
        Ok(any_of(lists.into_iter().map(|(value, list)| value.in_list(list, false))))
    }

    /// `value op ANY (array)`, or `ALL`.
    pub(super) fn quantified(&self, name: &str, [value, mut array, symbol]: [Typed; 3]) -> Result<Typed> {
        let spelled = text_of(&symbol.expr).unwrap_or_default();
        let Some(op) = comparison_of(spelled) else { return self.any_operator(name, value, spelled, array) };
        if array.sql_type == Type::Unknown {
            array = self.coerce(array, self.coerce_unknown(value.clone())?.sql_type.array())?;
        }
        let is_membership = op == if name == syntax::ANY { Operator::Eq } else { Operator::NotEq };
        if is_membership
            && let Some(items) = constant_elements(&array)?
            && items.first().is_some_and(|first| !matches!(first.constant(), Some(ScalarValue::List(_))))
        {
            let found = self.equals_any(&value, items)?;
            return Ok(Typed::boolean(if op == Operator::Eq { found } else { !found }));
        }
        // An operator would widen a `REAL` that meets another number, and the common type of the two would not.
        let element = element_of(&array.field).map(|element| Typed::new(Expr::default(), element.clone()));
        let operands = match element.and_then(|element| comparison_type(&value, &element)) {
            Some(common @ (Type::Float8 | Type::Text | Type::Char)) => {
                vec![self.coerce(value, common)?, self.coerce(array, common.array())?, symbol]
            }
            _ => vec![value, array, symbol],
        };
        self.call(name, operands)
    }

    /// Binds `ANY` or `ALL` with an operator that is no comparison, such as `LIKE`. The array must be a constant.
    fn any_operator(&self, name: &str, value: Typed, symbol: &str, array: Typed) -> Result<Typed> {
        if !matches!(array.constant(), Some(ScalarValue::List(_))) {
            return Err(Code::Unsupported.error(format!("{symbol} takes ANY or ALL only of a constant array")));
        }
        let Some(items) = constant_elements(&array)? else { return Ok(Typed::literal(ScalarValue::Boolean(None))) };
        let test = |item| {
            let holds = self.coerce(self.call(symbol, vec![value.clone(), item])?, Type::Bool)?.expr;
            Ok(if name == syntax::ANY { holds } else { !holds })
        };
        let found = any_of(items.into_iter().map(test).collect::<Result<Vec<_>>>()?);
        Ok(Typed::boolean(if name == syntax::ANY { found } else { !found }))
    }

    /// Brings `value` and the one column of `subquery` into the form in which they are compared.
    ///
    /// If the value is a row, normalisation has hidden the subquery's columns below a projection of one. Both rows then
    /// become structs, which the planner takes apart again.
    pub(super) fn against_subquery(&self, value: Expr, op: Operator, subquery: &mut Subquery) -> Result<Expr> {
        let hidden = || subquery.subquery.inputs().first().map_or_else(Arc::default, |&rows| Arc::new(rows.clone()));
        let (is_row, members) = row_of(&value).map_or((false, std::slice::from_ref(&value)), |row| (true, row));
        let rows = if is_row { hidden() } else { subquery.subquery.clone() };
        let width = rows.schema().fields().len();
        if width < members.len() || is_row && width > members.len() {
            let excess = if width > members.len() { "many" } else { "few" };
            return Err(Code::Syntax.error(format!("subquery has too {excess} columns")));
        }
        let (mut values, mut columns) = (Vec::new(), Vec::new());
        for (member, (table, field)) in members.iter().zip(rows.schema().iter()) {
            let column = Typed::new(Expr::Column((table, field).into()), field.clone());
            let [value, column] = self.comparable(self.bind(member.clone())?, op, column)?;
            values.push(value.expr);
            columns.push(column.expr);
        }
        let whole = |mut parts: Vec<Expr>| if is_row { r#struct().call(parts) } else { parts.remove(0) };
        let member = whole(columns);
        if member.try_as_col().is_none() {
            let rows = LogicalPlanBuilder::new_from_arc(rows);
            subquery.subquery = Arc::new(rows.project([member.alias("member")])?.build()?);
        }
        Ok(whole(values))
    }
}

/// Returns the elements of an array, or `None` if it is NULL or no constant.
fn constant_elements(array: &Typed) -> Result<Option<Vec<Typed>>> {
    let Some(ScalarValue::List(list)) = array.constant() else { return Ok(None) };
    let Some((values, field)) = list.iter().next().flatten().zip(element_of(&array.field)) else { return Ok(None) };
    let element = |row| Ok(Typed::new(Expr::Literal(ScalarValue::try_from_array(&values, row)?, None), field.clone()));
    (0..values.len()).map(element).collect::<Result<_>>().map(Some)
}

/// Joins `tests` with `OR`, as a balanced tree.
fn any_of(tests: impl IntoIterator<Item = Expr>) -> Expr {
    tests.into_iter().tree_reduce(Expr::or).unwrap_or_else(|| lit(false))
}
