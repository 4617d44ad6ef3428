//! Prepared statements: the types of their parameters, and the columns of their rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use postgres_types::Type;
use sqlparser::ast::{self, Expr};

use super::query::{plan_reading, subscription_schema};
use super::session::{Outcome, Parameters, Session, no_cursor};
use super::{insert, system, update};
use crate::error::{Code, Error, Result};
use crate::ingest::{parameter_type, parse_parameter};
use crate::plan::{Planner, note_parameter_type, parameter_types};
use crate::render::{arrow_type, pg_type_of};
use crate::sql::{Name, Parsed, Query, Statement, Subscribed};
use crate::types::assign;

/// By parameter. `None` is not known yet.
pub(super) type Types = [Option<Type>];

pub(crate) struct Prepared {
    /// What the places in its errors refer to.
    pub text: Arc<str>,
    /// `None` if the text has no statement.
    pub statement: Option<Statement>,
    pub parameter_types: Vec<Type>,
    /// `None` if it returns no rows.
    pub schema: Option<SchemaRef>,
}

impl Session {
    /// `declared` are the types that the client gave. An empty name replaces the last statement that had none.
    pub async fn prepare(
        &mut self,
        name: &str,
        text: Arc<str>,
        mut parsed: Option<Parsed>,
        mut declared: Vec<Option<Type>>,
    ) -> Result<()> {
        if !name.is_empty() && self.prepared.contains_key(name) {
            return Err(Code::DuplicateStatement.error(format!("prepared statement \"{name}\" already exists")));
        }
        self.prepared.remove(name);
        if let Some((equivalent, types)) = system::equivalent_of(&text)? {
            (parsed, declared) = (Some(equivalent), types);
        }
        declared.resize(declared.len().max(parsed.as_ref().map_or(0, |parsed| parsed.parameters)), None);
        let statement = parsed.map(|parsed| parsed.statement);
        statement.iter().try_for_each(|statement| self.check_usable(statement))?;
        // A transaction whose definitions clash with another's must still be able to end.
        let planner = match statement {
            Some(Statement::Rollback | Statement::RollbackTo(_)) => self.planner(self.database.store.catalog()),
            _ => self.defining_planner()?,
        };
        let known_schema =
            statement.as_ref().map(|statement| self.schema_without_planning(statement)).transpose()?.flatten();
        let earlier_notices = self.presence.notices.lock().len();
        let describing = self.compute(async move {
            let schema = match &statement {
                Some(statement) => describe(&planner, statement, &mut declared).await?.or(known_schema),
                None => None,
            };
            let parameter_types = declared.into_iter().map(|known| known.unwrap_or(Type::TEXT)).collect();
            Ok(Prepared { text, statement, parameter_types, schema })
        });
        let prepared = describing.await;
        // What planning has to say is said when the statement runs.
        self.presence.notices.lock().truncate(earlier_notices);
        self.prepared.insert(name.into(), Arc::new(prepared?));
        Ok(())
    }

    pub fn find_prepared(&self, name: &str) -> Result<Arc<Prepared>> {
        let unknown = || Code::UndefinedStatement.error(format!("prepared statement \"{name}\" does not exist"));
        self.prepared.get(name).cloned().ok_or_else(unknown)
    }

    pub fn forget_prepared(&mut self, name: &str) {
        self.prepared.remove(name);
    }

    /// The columns of a cursor that `DECLARE` made.
    pub fn cursor_schema(&self, name: &str) -> Option<SchemaRef> {
        self.cursors.get(name).map(|cursor| cursor.rows.schema.clone())
    }

    fn schema_without_planning(&self, statement: &Statement) -> Result<Option<SchemaRef>> {
        Ok(match statement {
            Statement::Show(name) => Some(self.show(name)?.schema()),
            Statement::Fetch { name, .. } => Some(self.cursor_schema(&name.value).ok_or_else(|| no_cursor(name))?),
            Statement::Execute { name, .. } => self.find_prepared(&name.value)?.schema.clone(),
            _ => None,
        })
    }

    pub(super) async fn prepare_by_name(
        &mut self,
        name: &Name,
        types: &[ast::DataType],
        parsed: &Parsed,
    ) -> Result<()> {
        let planner = self.defining_planner()?;
        let declared =
            types.iter().map(|sql_type| Ok(Some(pg_type_of(&planner.column("", sql_type)?)))).collect::<Result<_>>()?;
        self.prepare(&name.value, "".into(), Some(parsed.clone()), declared).await
    }

    pub(super) async fn execute_by_name(
        &mut self,
        name: &Name,
        arguments: &[Expr],
        parameters: &Parameters,
    ) -> Result<Outcome> {
        let (prepared, planner) = (self.find_prepared(&name.value)?, self.defining_planner()?);
        let (wanted, given) = (prepared.parameter_types.len(), arguments.len());
        if wanted != given {
            return Err(Code::Syntax
                .error(format!("prepared statement \"{}\" takes {wanted} parameters, not {given}", name.value)));
        }
        let values = arguments.iter().zip(&prepared.parameter_types).map(|(argument, pg_type)| {
            let value = planner.constant_or_parameter(argument, parameters)?;
            match arrow_type(pg_type) {
                Some(data_type) => {
                    let value =
                        assign(&value.to_array()?, &arrow::datatypes::Field::new("", data_type, true), &planner.zone)?;
                    Ok(ScalarValue::try_from_array(&value, 0)?)
                }
                None => {
                    parse_parameter(pg_type, (!value.is_null()).then(|| value.to_string()).as_deref(), &planner.zone)
                }
            }
        });
        let values: Vec<_> = values.map(|value| value.map(Some)).collect::<Result<_>>()?;
        match &prepared.statement {
            Some(Statement::Execute { .. }) | None => {
                Err(Code::Unsupported.error("only a query or a write can be run by EXECUTE"))
            }
            Some(statement) => Box::pin(self.execute(statement, &values)).await.map_err(Error::without_place),
        }
    }
}

/// A value for each parameter whose type is known. It is not NULL, which a clause such as `LIMIT` would refuse.
fn samples(types: &Types) -> Vec<Option<ScalarValue>> {
    let sample = |data_type: &DataType| match data_type {
        DataType::Utf8 => ScalarValue::Utf8(None),
        _ => ScalarValue::new_one(data_type).or_else(|_| ScalarValue::try_from(data_type)).unwrap_or(ScalarValue::Null),
    };
    types.iter().map(|known| known.as_ref().map(|pg_type| sample(&parameter_type(pg_type, "1000.000")))).collect()
}

/// Fills gaps in `types` from how `query` uses its parameters.
pub(super) async fn infer(planner: &Planner, query: &Query, types: &mut Types) -> Result<()> {
    if types.iter().any(Option::is_none) {
        // What cannot be planned without their types may still work with text. If not, that is reported then.
        if let Ok(planned) = planner.plan(query, &samples(types)).await {
            parameter_types(&planned.plan, types)?;
        }
    }
    Ok(())
}

async fn describe(planner: &Planner, statement: &Statement, types: &mut Types) -> Result<Option<SchemaRef>> {
    let as_text = |types: &mut Types| {
        types.iter_mut().for_each(|known| _ = known.get_or_insert(Type::TEXT));
        samples(types)
    };
    match statement {
        Statement::Query(query) => match query.as_statement() {
            Some(ast::Statement::Insert(insert)) => insert::infer(planner, query, insert, types).await.map(|()| None),
            Some(ast::Statement::Update(_) | ast::Statement::Delete(_)) => {
                update::infer(planner, query, types).await.map(|()| None)
            }
            _ => {
                infer(planner, query, types).await?;
                match plan_reading(planner, query, &as_text(types)).await? {
                    LogicalPlan::Copy(_) => Ok(None),
                    plan => planner.result_schema(plan).map(Some),
                }
            }
        },
        Statement::Subscribe(subscribe) => {
            subscribe
                .after
                .iter()
                .chain(&subscribe.limit)
                .for_each(|count| note_parameter_type(count, Type::INT8, types));
            if let Subscribed::Query(query) = &subscribe.source {
                infer(planner, query, types).await?;
            }
            subscription_schema(planner, subscribe, &as_text(types)).await.map(Some)
        }
        Statement::CopyTo { source, .. } | Statement::Declare { source, .. } => {
            Box::pin(describe(planner, source, types)).await.map(|_| None)
        }
        Statement::Define(definition) => {
            super::define::infer(definition, types);
            Ok(None)
        }
        _ => Ok(None),
    }
}
