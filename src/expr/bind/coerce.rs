//! Puts casts into an expression: those that a statement asks for, and those that bring operands to a common type.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::Placeholder;
use itertools::Itertools;

use super::{Binder, with_type_note};
use crate::error::{Code, Result, abbreviate};
use crate::expr::functions::{CAST, LOSSLESS_CAST};
use crate::expr::resolve::common_type;
use crate::expr::typed::{Typed, constant_of};
use crate::types::rows::Output;
use crate::types::temporal::in_unit;
use crate::types::{self, CastKind, Type, element_of, list_of, numeric, plain_field, record, same_type, type_only};

/// Returns the field of the type `to` that holds every value of `from` without loss.
fn natural_field(from: &Field, to: Type) -> Field {
    let held_as = types::engine_type(from.data_type());
    match (to, &held_as) {
        (Type::Array(&element), _) if let Some(from) = element_of(from) => list_of(&natural_field(from, element)),
        _ if Type::of(from) == to || to == Type::Other && element_of(from).is_some() => {
            type_only(from).with_data_type(held_as)
        }
        (Type::Numeric, _) if let Some((digits, _)) = numeric::shape(&held_as) => {
            plain_field(DataType::Decimal128(digits, 0))
        }
        (Type::Timestamp | Type::TimestampTz, DataType::Timestamp(TimeUnit::Nanosecond, _)) => to.field(),
        // Unlike nanoseconds, microseconds reach the year 9999.
        (Type::Timestamp | Type::TimestampTz, DataType::Date32 | DataType::Timestamp(..)) => {
            in_unit(to, TimeUnit::Microsecond)
        }
        _ => to.field(),
    }
}

/// The field that holds the values of all `fields`, which have the type `sql_type`.
fn widest_field(fields: &[Field], sql_type: Type) -> Field {
    match (fields, sql_type) {
        ([first, rest @ ..], _) if rest.iter().all(|field| same_type(first, field)) => first.clone(),
        (_, Type::Numeric) => plain_field(numeric::common_type(&fields.iter().map(Field::data_type).collect_vec())),
        (_, Type::Timestamp | Type::TimestampTz) => {
            in_unit(sql_type, fields.iter().filter_map(unit_of).max().unwrap_or(TimeUnit::Nanosecond))
        }
        (_, Type::Array(_)) => {
            let elements = fields.iter().filter_map(element_of).collect_vec();
            let element_type = common_type(elements.iter().map(|element| Type::of(element))).unwrap_or(Type::Other);
            list_of(&widest_as(&elements, element_type))
        }
        ([first, ..], Type::Other) if let Some(members) = widest_members(fields) => {
            first.clone().with_data_type(members)
        }
        ([first, ..], Type::Other) => first.clone(),
        _ => sql_type.field(),
    }
}

/// The field that holds the values of all `fields`, once they are cast to `sql_type`.
fn widest_as(fields: &[&FieldRef], sql_type: Type) -> Field {
    widest_field(&fields.iter().map(|field| natural_field(field, sql_type)).collect_vec(), sql_type)
}

/// Returns the struct type that holds the values of all `fields`, if they are structs with matching members. The
/// members keep the names of the first.
fn widest_members(fields: &[Field]) -> Option<DataType> {
    let members =
        |field: &Field| if let DataType::Struct(members) = field.data_type() { Some(members.clone()) } else { None };
    let structs: Vec<_> = fields.iter().map(members).collect::<Option<_>>()?;
    let is_record = structs.iter().any(record::is_record);
    let widest = structs.first()?.iter().enumerate().map(|(index, first)| {
        let alike = structs.iter().map(|members| {
            members.find(first.name()).filter(|_| !is_record).map(|(_, named)| named).or(members.get(index))
        });
        let alike: Vec<_> = alike.collect::<Option<_>>()?;
        let field = widest_as(&alike, common_type(alike.iter().map(|member| Type::of(member))).ok()?);
        Some(if is_record { record::member(first.name(), &field) } else { field.with_name(first.name()) })
    });
    Some(DataType::Struct(widest.collect::<Option<Vec<_>>>()?.into()))
}

pub(super) fn unit_of(field: &Field) -> Option<TimeUnit> {
    if let DataType::Timestamp(unit, _) = field.data_type() { Some(*unit) } else { None }
}

/// Whether Arrow's cast gives the same values as ours. DataFusion can move such a cast to the other side of a
/// comparison, and prune by it.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (numeric::shape(from), numeric::shape(to), to) {
        (Some(_), _, DataType::Float64) => from.is_integer(),
        (Some((digits, scale)), Some((more, finer)), DataType::Int32 | DataType::Int64 | DataType::Decimal128(..)) => {
            scale <= finer && digits - scale <= more - finer && (from.is_integer() || to.is_decimal())
        }
        _ => false,
    }
}

impl Binder<'_> {
    /// Casts a value to `to`, with the scale or the unit that keeps it whole.
    pub fn coerce(&self, value: Typed, to: Type) -> Result<Typed> {
        self.convert(value, to, CastKind::Implicit)
    }

    /// Casts an untyped literal to text. Any other value is returned as it is.
    pub fn coerce_unknown(&self, value: Typed) -> Result<Typed> {
        if value.sql_type == Type::Unknown { self.coerce(value, Type::Text) } else { Ok(value) }
    }

    fn convert(&self, value: Typed, to: Type, kind: CastKind) -> Result<Typed> {
        let text = value.constant().and_then(|constant| constant.try_as_str()?);
        match (to, value.constant()) {
            _ if value.sql_type == to => Ok(value),
            (Type::Numeric, _) if let Some(text) = text => self.decimal(text),
            (Type::Numeric, Some(constant)) if value.sql_type.is_integer() && !constant.is_null() => {
                self.decimal(&constant.to_string())
            }
            (Type::Numeric, Some(constant)) if constant.is_null() => {
                self.cast(value, &plain_field(DataType::Decimal128(1, 0)), kind)
            }
            (Type::Numeric, _) if value.stands_for_numeric => Ok(value),
            (Type::Timestamp | Type::TimestampTz, _) if text.is_some() => {
                let in_microseconds = |_| self.cast(value.clone(), &in_unit(to, TimeUnit::Microsecond), kind);
                self.cast(value.clone(), &to.field(), kind).or_else(in_microseconds)
            }
            // A `BIGINT` can be narrowed here, because resolving a call lets one stand for an `INTEGER`.
            (Type::Int4, _) => self.cast(value, &to.field(), kind.max(CastKind::Assignment)),
            _ => self.cast(value.clone(), &natural_field(&value.field, to), kind),
        }
    }

    /// Binds a `NUMERIC` with the digits that `text` has. A number that no `NUMERIC` column could hold, such as `1e300`
    /// or `NaN`, becomes a double.
    pub(super) fn decimal(&self, text: &str) -> Result<Typed> {
        let exact = numeric::parse(text.trim());
        if let Some((value, data_type)) = exact.clone().zip(exact.as_ref().and_then(numeric::type_of)) {
            return Typed::first_of(&Output::column(vec![Some(value)], &data_type)?);
        }
        match types::parse_column(&StringArray::from(vec![text]), &Type::Float8.field(), self.zone) {
            Ok(double) => Ok(Typed { stands_for_numeric: true, ..Typed::first_of(&double)? }),
            Err(_) if exact.is_some() => Err(numeric::overflow()),
            Err(_) => Err(Code::InvalidText.error(format!("invalid input for type numeric: \"{}\"", abbreviate(text)))),
        }
    }

    /// `CAST(value AS declared)`. A type that names no scale or unit keeps what the value has.
    pub(super) fn explicit_cast(&self, mut value: Typed, declared: &Field) -> Result<Typed> {
        let to = Type::of(declared);
        if value.stands_for_numeric && to.is_integer() {
            value = self.call("round", vec![value, Typed::literal(0.into())])?;
        }
        let leaves_open = |field: &Field| types::is_bare_numeric(field) || unit_of(field) == Some(TimeUnit::Nanosecond);
        let cast = match leaves_open(element_of(declared).map_or(declared, |element| element)) {
            true => self.convert(value, to, CastKind::Explicit)?,
            false => self.cast(value, declared, CastKind::Explicit)?,
        };
        Ok(Typed { stands_for_numeric: cast.stands_for_numeric && to == Type::Numeric, ..cast })
    }

    /// Casts a value to the field that computed values of the type `to` have, as an explicit cast would.
    pub(super) fn cast_to(&self, value: Typed, to: Type) -> Result<Typed> {
        self.cast(value, &to.field(), CastKind::Explicit)
    }

    /// Casts a value to the Arrow type in which kernels read it.
    pub(super) fn in_engine_type(&self, value: Typed) -> Result<Typed> {
        let to = value.engine_field();
        self.cast(value, &to, CastKind::Explicit)
    }

    /// Casts a value to exactly the type of `to`.
    pub fn cast(&self, value: Typed, to: &Field, kind: CastKind) -> Result<Typed> {
        let to = type_only(to);
        if let (Expr::Placeholder(placeholder), Type::Unknown) = (&value.expr, value.sql_type) {
            let placeholder = Placeholder::new_with_field(placeholder.id.clone(), Some(Arc::new(to.clone())));
            return Ok(Typed::new(Expr::Placeholder(placeholder), to));
        }
        // An explicit cast to the same type is kept if the column has a type note, because the cast is how a user
        // dismisses it.
        if same_type(&value.field, &to) && (kind != CastKind::Explicit || value.type_note().is_none()) {
            return Ok(Typed { sql_type: Type::of(&to), ..value });
        }
        if !types::can_cast(value.sql_type, Type::of(&to), kind) {
            return Err(types::no_cast(&value.field, &to, kind));
        }
        if let Some(constant) = value.constant() {
            let is_quoted = value.sql_type == Type::Unknown;
            let kind = if is_quoted { kind.max(CastKind::Assignment) } else { kind };
            match types::cast(&constant.to_array()?, &value.field, &to, kind, self.zone) {
                Ok(cast) => return Ok(Typed::new(Expr::Literal(constant_of(&cast)?, None), to)),
                Err(error) if is_quoted => return Err(error),
                // The cast may be in a branch that no row takes, so its error is left to run time.
                Err(_) => {}
            }
        }
        match kind {
            CastKind::Implicit if is_widening(value.field.data_type(), to.data_type()) => {
                Ok(Typed::new(datafusion::logical_expr::cast(value.expr, to.data_type().clone()), to))
            }
            CastKind::Implicit if unit_of(&to).is_some_and(|unit| Some(unit) < unit_of(&value.field)) => {
                self.apply_own(LOSSLESS_CAST, value, to)
            }
            _ => self.apply_own(CAST, value, to),
        }
    }

    /// Gives one of DataFusion's nodes the full SQL type of `field`. DataFusion by itself would keep only the Arrow
    /// type.
    pub fn labelled(&self, expr: Expr, field: &Field) -> Result<Typed> {
        let field = type_only(field);
        let value = Typed::new(expr, field.clone());
        if field.metadata().is_empty() { Ok(value) } else { self.apply_own(CAST, value, field) }
    }

    /// Returns the field that all `values` are cast to where they must have one type. `construct`, such as `CASE`, is
    /// named in errors.
    pub fn common_field(&self, values: &[Typed], construct: &str) -> Result<Field> {
        let sql_type = common_type(values.iter().map(|value| value.sql_type)).map_err(|[a, b]| {
            let construct = construct.trim_start_matches('\\').to_uppercase();
            with_type_note(Code::TypeMismatch.error(format!("{construct} types {a} and {b} cannot be matched")), values)
        })?;
        let sql_type = if sql_type == Type::Unknown { Type::Text } else { sql_type };
        let (mut fields, mut needs_microseconds) = (Vec::new(), false);
        for value in values.iter().filter(|value| value.field.data_type() != &DataType::Null) {
            // The digits of a constant are known, and may be fewer than its type has room for.
            let is_sized = value.constant().is_some() && (sql_type == Type::Numeric || sql_type.is_timestamp());
            let sized = is_sized.then(|| self.coerce(value.clone(), sql_type)).transpose()?;
            let field = sized.as_ref().map_or_else(|| value.field.clone(), Typed::engine_field);
            if let Some(time) = sized.filter(|_| sql_type.is_timestamp()) {
                needs_microseconds |= self.cast_to(time, sql_type)?.constant().is_none();
            }
            if Type::of(&field) == Type::Float8 && sql_type == Type::Numeric {
                return Ok(Type::Float8.field());
            }
            fields.push(natural_field(&field, sql_type));
        }
        if values.iter().any(|it| it.oversized().is_some()) && values.iter().any(|it| it.sql_type.is_exact_number()) {
            return Err(numeric::overflow());
        }
        Ok(if needs_microseconds { in_unit(sql_type, TimeUnit::Microsecond) } else { widest_field(&fields, sql_type) })
    }

    /// Casts all `values` to their common field.
    pub fn unify(&self, values: Vec<Typed>, construct: &str) -> Result<Vec<Typed>> {
        let common = self.common_field(&values, construct)?;
        values.into_iter().map(|value| self.cast(value, &common, CastKind::Implicit)).collect()
    }
}
