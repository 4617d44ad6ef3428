//! PostgreSQL's functions about the session and the catalog, as far as its tools and drivers call them.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::utils::quote_identifier;
use datafusion::logical_expr::ptr_eq::PtrEq;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use postgres_types::Type;
use sqlparser::ast::Expr;

use super::objects::{Object, SCHEMAS};
use super::{SessionSystem, pg_catalog};
use crate::database::activity::OWNER;
use crate::database::settings::{SERVER_VERSION, Scope};
use crate::error::{Code, Result};
use crate::render::standard_name;
use crate::sql::{Name, parse_expression};

/// One call.
struct Call<'a> {
    system: &'a SessionSystem,
    arguments: Vec<ScalarValue>,
}

impl Call<'_> {
    fn text(&self, index: usize) -> Option<&str> {
        self.arguments.get(index)?.try_as_str().flatten()
    }

    fn number(&self, index: usize) -> Option<i64> {
        self.arguments.get(index)?.cast_to(&DataType::Int64).ok()?.try_into().ok()
    }

    fn is_true(&self, index: usize) -> bool {
        self.arguments.get(index).and_then(|value| value.cast_to(&DataType::Boolean).ok()) == Some(true.into())
    }

    /// The one that the first argument is the oid or the name of.
    fn object(&self) -> Option<Object<'_>> {
        if let Some(oid) = self.number(0) {
            return self.system.object_with_oid(oid);
        }
        let (schema, name) = match &parse_expression(self.text(0)?).ok()? {
            Expr::Identifier(name) => ("public".into(), Name::from(name).value),
            Expr::CompoundIdentifier(parts) if let [.., schema, name] = &parts[..] => {
                (Name::from(schema).value, Name::from(name).value)
            }
            _ => return None,
        };
        self.system.object_named(&schema, &name)
    }

    fn schema(&self) -> Option<(&'static str, i64)> {
        SCHEMAS.into_iter().find(|&(name, oid)| self.number(0) == Some(oid) || self.text(0) == Some(name))
    }

    fn pg_type(&self) -> Option<Type> {
        const BUILT_IN: std::ops::Range<u32> = 0..10_000;
        match (self.number(0), self.text(0)) {
            (Some(oid), _) => Type::from_oid(oid.try_into().ok()?),
            (_, name) => BUILT_IN
                .filter_map(Type::from_oid)
                .find(|it| name == Some(it.name()) || name == Some(&standard_name(it))),
        }
    }
}

#[derive(Clone, Copy)]
enum Body {
    Text(fn(&Call<'_>) -> Option<String>),
    Oid(fn(&Call<'_>) -> Option<i64>),
    Truth(fn(&Call<'_>) -> Option<bool>),
    Setting(fn(&Call<'_>) -> Result<ScalarValue>),
}

use Body::{Oid, Setting, Text, Truth};

const USER: Body = Text(|call| Some(call.system.presence.client.user.clone()));
const NOTHING: Body = Text(|_| None);
const ALWAYS: Body = Truth(|_| Some(true));

const FUNCTIONS: &[(&str, Body)] = &[
    ("version", Text(|_| Some(format!("PostgreSQL {SERVER_VERSION}")))),
    ("current_database", Text(|_| Some(OWNER.into()))),
    ("current_catalog", Text(|_| Some(OWNER.into()))),
    ("current_schema", Text(|_| Some("public".into()))),
    ("current_user", USER),
    ("session_user", USER),
    ("current_setting", Setting(current_setting)),
    ("set_config", Setting(set_config)),
    ("pg_backend_pid", Oid(|call| Some(call.system.presence.id.into()))),
    ("pg_cancel_backend", Truth(|call| Some(call.system.sessions.cancel(call.number(0)?.try_into().ok()?, None)))),
    ("pg_is_in_recovery", Truth(|_| Some(false))),
    // Pools call it, and there are no such locks to hold.
    ("pg_advisory_unlock_all", NOTHING),
    ("pg_get_userbyid", Text(|_| Some(OWNER.into()))),
    ("pg_encoding_to_char", Text(|call| (call.number(0)? == i64::from(pg_catalog::UTF8)).then(|| "UTF8".into()))),
    ("pg_table_is_visible", Truth(|call| Some(call.object()?.schema == "public"))),
    ("pg_type_is_visible", ALWAYS),
    ("pg_collation_is_visible", ALWAYS),
    ("has_table_privilege", ALWAYS),
    ("has_schema_privilege", ALWAYS),
    ("has_database_privilege", ALWAYS),
    ("pg_get_viewdef", Text(|call| Some(format!("{};", call.object()?.definition()?)))),
    ("pg_get_expr", Text(|call| call.text(0).map(Into::into))),
    ("obj_description", Text(|call| call.object()?.description())),
    ("col_description", NOTHING),
    ("shobj_description", NOTHING),
    ("pg_get_constraintdef", NOTHING),
    ("pg_get_indexdef", NOTHING),
    ("pg_get_serial_sequence", NOTHING),
    // psql asks for sizes, and shows a blank for one that is not known.
    ("pg_table_size", NOTHING),
    ("pg_database_size", NOTHING),
    ("pg_size_pretty", Text(|call| Some(format!("{} bytes", call.number(0)?)))),
    ("format_type", Text(format_type)),
    ("to_regtype", Oid(|call| Some(call.pg_type()?.oid().into()))),
    ("to_regclass", Oid(|call| Some(call.object()?.oid))),
    ("to_regnamespace", Oid(|call| Some(call.schema()?.1))),
    ("regtype", Text(format_type)),
    ("regclass", Text(|call| Some(quote_identifier(call.object()?.name).into()))),
    ("regnamespace", Text(|call| Some(call.schema()?.0.into()))),
];

fn format_type(call: &Call<'_>) -> Option<String> {
    let name = standard_name(&call.pg_type()?);
    Some(match call.number(1) {
        Some(packed @ 4..) if name == "numeric" => format!("numeric({},{})", (packed - 4) >> 16, (packed - 4) & 0xffff),
        Some(packed @ 4..) if name.starts_with("character") => format!("{name}({})", packed - 4),
        _ => name,
    })
}

fn current_setting(call: &Call<'_>) -> Result<ScalarValue> {
    match call.text(0).map(|name| call.system.presence.settings.get(name)) {
        Some(Ok((_, value))) => Ok(value.into()),
        Some(Err(error)) if !call.is_true(1) => Err(error),
        _ => Ok(ScalarValue::Utf8(None)),
    }
}

fn set_config(call: &Call<'_>) -> Result<ScalarValue> {
    let name = call.text(0).ok_or_else(|| Code::InvalidParameter.error("set_config needs the name of a setting"))?;
    let scope = if call.is_true(2) { Scope::Transaction } else { Scope::Session };
    call.system.presence.settings.set(name, call.text(1), scope)?;
    current_setting(call)
}

pub(super) fn all(system: &SessionSystem) -> Vec<ScalarUDF> {
    let system = PtrEq::from(Arc::new(system.clone()));
    let function = |(index, &(name, _)): (usize, &(&str, Body))| {
        // The planner calls a stable function itself, also for an EXPLAIN.
        let acts = matches!(name, "set_config" | "pg_cancel_backend");
        let arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        let signature = Signature::one_of(arguments, if acts { Volatility::Volatile } else { Volatility::Stable });
        ScalarUDF::new_from_impl(Function { index, signature, system: system.clone() })
    };
    FUNCTIONS.iter().enumerate().map(function).collect()
}

/// The function at `index` in [`FUNCTIONS`], for one statement of one session.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    index: usize,
    signature: Signature,
    system: PtrEq<Arc<SessionSystem>>,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        FUNCTIONS[self.index].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(match FUNCTIONS[self.index].1 {
            Text(_) | Setting(_) => DataType::Utf8,
            Oid(_) => DataType::Int32,
            Truth(_) => DataType::Boolean,
        })
    }

    fn invoke_with_args(&self, input: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let results = (0..input.number_rows).map(|row| {
            let arguments = input.args.iter().map(|argument| match argument {
                ColumnarValue::Scalar(value) => Ok(value.clone()),
                ColumnarValue::Array(values) => ScalarValue::try_from_array(values, row),
            });
            let call = Call { system: &self.system, arguments: arguments.collect::<Result<_, _>>()? };
            match FUNCTIONS[self.index].1 {
                Text(body) => Ok(ScalarValue::Utf8(body(&call))),
                Oid(body) => Ok(ScalarValue::Int32(body(&call).and_then(|oid| oid.try_into().ok()))),
                Truth(body) => Ok(body(&call).into()),
                Setting(body) => body(&call),
            }
        });
        Ok(ColumnarValue::Array(match results.collect::<Result<Vec<_>>>()? {
            results if results.is_empty() => new_empty_array(input.return_field.data_type()),
            results => ScalarValue::iter_to_array(results)?,
        }))
    }
}
