//! Prepared statements: the types of their parameters, and the columns of their rows.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use postgres_types::Type;
use sqlparser::ast;

use super::query::{plan_reading, subscribed_stream};
use super::session::{Prepared, Session, no_cursor};
use super::{insert, system, update};
use crate::continuous::{self, Origin, Subscription};
use crate::error::{Code, Result};
use crate::plan::{ParameterTypes, Planner, note_parameter_type, sample_values, statement_bytes};
use crate::sql::{Action, Parsed, Statement, Subscribed};

/// What even the shortest prepared statement takes.
const PREPARED_BYTES: usize = 8 << 10;

impl Session {
    /// Describes a statement and keeps it. `declared` are the types that the client gave. An empty name replaces the last statement that had none.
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
        let running_bytes = match &statement {
            // The text of a `PREPARE` may have come with many other statements.
            Some(Statement::Query(query)) if text.is_empty() => statement_bytes(&query.text)?,
            _ => self.statement_memory.as_ref().map_or(0, |memory| memory.size()),
        };
        // A session has only one statement without a name, and must be able to run `DEALLOCATE` through it.
        let memory = match name {
            "" => self.database.buffers.reservation("the statement"),
            _ => self.database.buffers.reserve("another prepared statement", PREPARED_BYTES)?,
        };
        // Of its tokens and the copies of its syntax tree, one copy is kept.
        memory.grow(running_bytes / 2)?;
        let earlier_notices = self.presence.notices.lock().len();
        let describing = self.compute(async move {
            let schema = match &statement {
                Some(statement) => describe(&planner, statement, &mut declared).await?.or(known_schema),
                None => None,
            };
            let parameter_types = declared.into_iter().map(|known| known.unwrap_or(Type::TEXT)).collect();
            Ok(Prepared { text, statement, parameter_types, schema, running_bytes, _memory: memory })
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
}

/// Fills the gaps in `types`, and returns the columns of the statement's rows if planning finds any.
async fn describe(planner: &Planner, statement: &Statement, types: &mut ParameterTypes) -> Result<Option<SchemaRef>> {
    let as_text = |types: &mut ParameterTypes| {
        types.iter_mut().for_each(|known| _ = known.get_or_insert(Type::TEXT));
        sample_values(types)
    };
    match statement {
        Statement::Query(query) => match query.as_statement() {
            Some(ast::Statement::Insert(insert)) => insert::infer(planner, query, insert, types).await?,
            Some(ast::Statement::Update(_) | ast::Statement::Delete(_)) => update::infer(planner, query, types).await?,
            _ => {
                planner.infer_types(query, types).await?;
                let plan = plan_reading(planner, query, &as_text(types)).await?;
                if !matches!(plan, LogicalPlan::Copy(_)) {
                    return planner.result_schema(plan).map(Some);
                }
            }
        },
        Statement::Subscribe(subscribe) => {
            for count in subscribe.after.iter().chain(&subscribe.limit) {
                note_parameter_type(count, Type::INT8, types);
            }
            let results = match &subscribe.source {
                Subscribed::Relation(name) => subscribed_stream(planner, name)?,
                Subscribed::Query(query) => {
                    planner.infer_types(query, types).await?;
                    &continuous::define(planner, query, &as_text(types), Origin::Now).await?.0
                }
            };
            return Ok(Some(Subscription::schema_of(results)));
        }
        Statement::CopyTo { source, .. } | Statement::Declare { source, .. } => {
            Box::pin(describe(planner, source, types)).await?;
        }
        Statement::Define(definition) if let Action::Advance(_, time) = &definition.action => {
            note_parameter_type(time, Type::TIMESTAMP, types);
        }
        _ => {}
    }
    Ok(None)
}
