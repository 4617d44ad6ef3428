//! The messages that run statements: `Query` in the simple protocol, and `Parse`, `Bind`, `Describe`, `Execute` and
//! `Close` in the extended one.

use std::sync::atomic::Ordering;

use datafusion::common::ScalarValue;
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;
use postgres_types::Type;

use super::connection::{Connection, Portal, Stage, may_write};
use super::wire::Formats;
use crate::database::Outcome;
use crate::error::{Code, Error, Result};
use crate::ingest::{binary_to_text, parse_parameter};
use crate::sql::Statement;
use crate::types::Zone;

/// A parameter is held by its portal, by the running statement and by the plan.
const PARAMETER_COPIES: usize = 3;

const SILENT_SUBSCRIPTION: &str = "psql and most drivers show no row until a statement ends. To see rows as they come, \
    run COPY (SUBSCRIBE …) TO STDOUT, or FETCH them from a cursor";

fn no_portal(name: &str) -> Error {
    Code::UndefinedPortal.error(format!("portal \"{name}\" does not exist"))
}

fn parameter(pg_type: &Type, bytes: Option<&[u8]>, is_binary: bool, zone: &Zone) -> Result<ScalarValue> {
    let text = bytes.map(|bytes| match is_binary {
        true => binary_to_text(pg_type, bytes),
        false => String::from_utf8(bytes.into()).map_err(|_| Code::InvalidText.error("the value is not valid UTF-8")),
    });
    parse_parameter(pg_type, text.transpose()?.as_deref(), zone)
}

impl Connection {
    /// Runs the statements of one `Query` message, of which there can be any number.
    pub(super) async fn simple_query(&mut self, text: String) -> Result<()> {
        self.text = text.into();
        let statements = self.parse_text().await?;
        if statements.is_empty() {
            return self.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        let last =
            |test: fn(&Statement) -> bool| statements.iter().rposition(|it| test(&it.statement)).map_or(0, |at| at + 1);
        let (last_write, last_commit) = (last(may_write), last(|statement| matches!(statement, Statement::Commit)));
        for (number, parsed) in (1..).zip(&statements) {
            let statement = parsed.without_parameters()?;
            self.server.counters.statements.fetch_add(1, Ordering::Relaxed);
            self.session.begin_statement(&self.text);
            self.set_on_disconnect(statement, number <= last_write, number <= last_commit);
            if matches!(statement, Statement::Subscribe(subscribe) if subscribe.limit.is_none()) {
                self.session.notify(SILENT_SUBSCRIPTION.into());
            }
            let mut tag = match self.wire.wait_for(self.session.execute(statement, &[]), false).await? {
                Outcome::Rows(mut rows) => {
                    self.wire.send_description(&rows.schema, &Formats::default()).await?;
                    let count = self.send_rows(&mut rows, None, &Formats::default(), usize::MAX).await?;
                    rows.tag(count)
                }
                other => self.complete(other).await?,
            };
            self.session.end_write();
            if number == statements.len() {
                tag = self.session.settle_after(tag).await?;
            }
            self.send_complete(tag).await?;
        }
        Ok(())
    }

    pub(super) async fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<()> {
        self.text = query.into();
        let mut statements = self.parse_text().await?;
        if statements.len() > 1 {
            return Err(Code::Syntax.error("cannot insert multiple commands into a prepared statement"));
        }
        let declared = |oid| Type::from_oid(oid).filter(|declared| *declared != Type::UNKNOWN);
        let (name, types) = (name.unwrap_or_default(), type_oids.into_iter().map(declared).collect());
        let preparing = self.session.prepare(&name, self.text.clone(), statements.pop(), types);
        self.wire.wait_for(preparing, false).await?;
        self.wire.send(Reply::ParseComplete(ParseComplete::new())).await
    }

    pub(super) async fn bind(&mut self, bind: Bind, bytes: usize) -> Result<()> {
        let prepared = self.session.find_prepared(bind.statement_name.as_deref().unwrap_or_default())?;
        let (wanted, given) = (prepared.parameter_types.len(), bind.parameters.len());
        if wanted != given {
            return Err(Code::ProtocolViolation
                .error(format!("the statement takes {wanted} parameters, and {given} were bound")));
        }
        // There is only one portal without a name, and a client must be able to free memory through it.
        let memory = match &bind.portal_name {
            Some(name) if !name.is_empty() => self.session.reserve_for_cursor()?,
            _ => self.server.database.buffers.reservation("the statement"),
        };
        memory.grow(PARAMETER_COPIES * bytes)?;
        let (formats, zone) = (Formats(bind.parameter_format_codes), self.session.zone());
        let values =
            prepared.parameter_types.iter().zip(&bind.parameters).enumerate().map(|(index, (pg_type, bytes))| {
                let value = parameter(pg_type, bytes.as_deref(), formats.is_binary(index), &zone);
                value.map(Some).map_err(|error| error.within(format!("parameter ${}", index + 1)))
            });
        let stage = Stage::Bound(values.collect::<Result<_>>()?);
        let portal = Portal { prepared, formats: Formats(bind.result_column_format_codes), stage, memory };
        self.portals.insert(bind.portal_name.unwrap_or_default(), portal);
        self.wire.send(Reply::BindComplete(BindComplete::new())).await
    }

    pub(super) async fn describe(&mut self, describe: Describe) -> Result<()> {
        let name = describe.name.unwrap_or_default();
        let (schema, formats) = match self.portals.get(&name) {
            _ if describe.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                let prepared = self.session.find_prepared(&name)?;
                let oids = prepared.parameter_types.iter().map(Type::oid).collect();
                self.wire.send(Reply::ParameterDescription(ParameterDescription::new(oids))).await?;
                (prepared.schema.clone(), Formats::default())
            }
            Some(portal) => (portal.prepared.schema.clone(), portal.formats.clone()),
            None => (Some(self.session.cursor_schema(&name).ok_or_else(|| no_portal(&name))?), Formats::default()),
        };
        match schema {
            Some(schema) => self.wire.send_description(&schema, &formats).await,
            None => self.wire.send(Reply::NoData(NoData::new())).await,
        }
    }

    pub(super) async fn execute(&mut self, execute: Execute) -> Result<()> {
        let name = execute.name.unwrap_or_default();
        let Portal { prepared, formats, stage, memory } = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
        self.text = prepared.text.clone();
        self.session.begin_statement(&self.text);
        if let Some(statement) = &prepared.statement {
            self.set_on_disconnect(statement, may_write(statement), matches!(statement, Statement::Commit));
        }
        let outcome = match (&prepared.statement, stage) {
            (None, _) => return self.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await,
            (Some(statement), Stage::Bound(parameters)) => {
                self.server.counters.statements.fetch_add(1, Ordering::Relaxed);
                self.session.reserve_for_statement(prepared.running_bytes)?;
                self.wire.wait_for(self.session.execute(statement, &parameters), false).await?
            }
            (_, Stage::Sending(rows)) => Outcome::Rows(rows),
            (_, Stage::Done) => return Err(Code::WrongState.error(format!("portal \"{name}\" cannot be run again"))),
        };
        let most = usize::try_from(execute.max_rows).ok().filter(|&most| most > 0).unwrap_or(usize::MAX);
        let (tag, stage) = match outcome {
            Outcome::Rows(mut rows) => {
                let count = self.send_rows(&mut rows, prepared.schema.as_ref(), &formats, most).await?;
                ((count < most).then(|| rows.tag(count)), Stage::Sending(rows))
            }
            other => {
                let tag = self.complete(other).await?;
                // Only the commit tells whether the rows that the tag counts are stored.
                let is_last = self.session.has_unsettled_changes() && self.wire.is_sync_next();
                (Some(if is_last { self.session.settle_after(tag).await? } else { tag }), Stage::Done)
            }
        };
        self.portals.insert(name, Portal { prepared, formats, stage, memory });
        match tag {
            Some(tag) => self.send_complete(tag).await,
            None => self.wire.send(Reply::PortalSuspended(PortalSuspended::new())).await,
        }
    }

    pub(super) async fn close(&mut self, close: Close) -> Result<()> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => self.session.forget_prepared(&name),
            _ => _ = self.portals.remove(&name),
        }
        self.wire.send(Reply::CloseComplete(CloseComplete::new())).await
    }
}
