//! The life of a connection, the simple protocol, and the sending of any statement's outcome.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use pgwire::messages::copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::block_in_place;

use super::Shared;
use super::codec::{Message, QUERY, SYNC};
use super::extended::Portal;
use super::startup::{Login, greet};
use super::wire::{Formats, Stake, Wire};
use crate::database::{CopyIn, Outcome, Rows, Session, TransactionState};
use crate::error::{Code, Result};
use crate::operator::batch_of;
use crate::render::{CopyEncoder, pg_type_of};
use crate::sql::{self, Parsed, Statement};

/// How many rows are sent between two looks at whether the statement has been cancelled.
const ROWS_AT_ONCE: usize = 1_024;

const SILENT_SUBSCRIPTION: &str = "psql and most drivers show no row until a statement ends. To see rows as they come, \
    run COPY (SUBSCRIBE …) TO STDOUT, or FETCH them from a cursor";

pub(super) struct Connection {
    pub server: Arc<Shared>,
    pub wire: Wire,
    pub session: Session,
    pub portals: HashMap<String, Portal>,
    /// What the place in an error refers to.
    pub text: Arc<str>,
    /// After an error in the extended protocol, messages are skipped up to the next `Sync`.
    is_skipping: bool,
    /// A cancel that comes now is too late for its statement.
    is_between_exchanges: bool,
}

pub(super) async fn serve(socket: TcpStream, server: Arc<Shared>, stranger: OwnedSemaphorePermit) {
    let Some(Login { socket, session, seat }) = greet(socket, &server).await else { return };
    drop(stranger);
    let wire = Wire::new(socket, session.canceller.clone(), server.shutdown.clone());
    let mut connection = Connection {
        server,
        wire,
        session,
        portals: HashMap::new(),
        text: "".into(),
        is_skipping: false,
        is_between_exchanges: true,
    };
    let Err(ending) = connection.run().await;
    tracing::info!(sqlstate = ending.code().sqlstate(), "disconnected");
    drop(seat);
    _ = match ending.code() {
        Code::BrokenPipe => connection.wire.flush().await,
        _ => connection.wire.send_error(&ending, "").await,
    };
}

/// A long statement must not hold up the other connections on this thread.
pub(super) fn parse(text: &str) -> Result<Vec<Parsed>> {
    match text.len() > 64 << 10 {
        true => block_in_place(|| sql::check_size(text).and_then(|()| sql::parse(text))),
        false => sql::parse(text),
    }
}

/// `EXECUTE` counts, since only the session knows what that runs.
pub(super) fn may_write(statement: &Statement) -> bool {
    statement.writes() || matches!(statement, Statement::Execute { .. })
}

impl Connection {
    async fn run(&mut self) -> Result<std::convert::Infallible> {
        self.send_notices().await?;
        self.send_ready().await?;
        loop {
            let Message { tag, request, .. } = self.wire.receive().await?;
            let ends_exchange = tag == SYNC || tag == QUERY && !self.is_skipping;
            if self.is_skipping && !ends_exchange {
                continue;
            }
            let handled = async { self.handle(request?).await }.await;
            self.session.end_statement();
            self.wire.stake = if self.session.has_unsettled_changes() { Stake::Commit } else { Stake::Nothing };
            self.send_notices().await?;
            self.is_skipping = handled.is_err() && !ends_exchange;
            match handled {
                Ok(()) => {}
                Err(error) if self.wire.has_ended(&error) => return Err(error),
                Err(error) => {
                    self.server.counters.errors.add_one();
                    if matches!(error.code(), Code::Internal | Code::Corrupt) {
                        // The message can quote a value, so by default only the client sees it.
                        tracing::error!(sqlstate = error.code().sqlstate(), "a statement failed");
                        tracing::debug!(error = error.message());
                    }
                    self.session.abort();
                    self.wire.send_error(&error, &self.text).await?;
                }
            }
            if ends_exchange {
                self.send_ready().await?;
            }
        }
    }

    async fn handle(&mut self, request: Request) -> Result<()> {
        if std::mem::take(&mut self.is_between_exchanges) {
            self.session.canceller.reset();
        }
        match request {
            Request::Query(query) => self.simple_query(query.query.into()).await,
            Request::Parse(parse) => self.parse(parse).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(describe) => self.describe(describe).await,
            Request::Execute(execute) => self.execute(execute).await,
            Request::Close(close) => self.close(close).await,
            Request::Sync(_) => self.session.settle().await,
            Request::Flush(_) => self.wire.flush().await,
            // The rest of a COPY that has failed.
            Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_) => Ok(()),
            _ => Err(Code::ProtocolViolation.error("a message of an unexpected kind")),
        }
    }

    async fn simple_query(&mut self, text: Arc<str>) -> Result<()> {
        self.text = text;
        let statements = parse(&self.text)?;
        if statements.is_empty() {
            return self.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        let last =
            |test: fn(&Statement) -> bool| statements.iter().rposition(|it| test(&it.statement)).map_or(0, |at| at + 1);
        let (last_write, last_commit) = (last(may_write), last(|statement| matches!(statement, Statement::Commit)));
        for (number, parsed) in (1..).zip(&statements) {
            let statement = parsed.without_parameters()?;
            self.server.counters.statements.add_one();
            self.session.begin_statement(&self.text);
            self.note_stake(statement, number <= last_write, number <= last_commit);
            if matches!(statement, Statement::Subscribe(subscribe) if subscribe.limit.is_none()) {
                self.session.notify(SILENT_SUBSCRIPTION.into());
            }
            let mut tag = match self.wire.attend(self.session.execute(statement, &[]), false).await? {
                Outcome::Rows(mut rows) => {
                    self.wire.send_description(&rows.schema, &Formats::default()).await?;
                    let count = self.send_rows(&mut rows, None, &Formats::default(), usize::MAX).await?;
                    rows.tag(count)
                }
                other => self.carry_out(other).await?,
            };
            self.session.end_write();
            if number == statements.len() {
                tag = self.session.settle_after(tag).await?;
            }
            self.send_complete(tag).await?;
        }
        Ok(())
    }

    /// `is_write_ahead` and `is_commit_ahead` are about `statement` and those that were sent in one string with it.
    pub(super) fn note_stake(&mut self, statement: &Statement, is_write_ahead: bool, is_commit_ahead: bool) {
        let is_implicit = self.session.transaction_state() == TransactionState::Idle;
        self.wire.stake = match is_commit_ahead || is_implicit && is_write_ahead || self.session.has_unsettled_changes()
        {
            _ if statement.awaits_rows() => Stake::AwaitedRows,
            true => Stake::Commit,
            false => Stake::Nothing,
        };
    }

    /// Does what is left of an outcome that has no rows, and returns its tag.
    pub(super) async fn carry_out(&mut self, outcome: Outcome) -> Result<String> {
        match outcome {
            Outcome::Done(tag) => Ok(tag),
            Outcome::Rows(rows) => Ok(rows.tag(0)),
            Outcome::CopyIn(copy) => self.copy_in(*copy).await,
            Outcome::CopyOut(rows, encoder) => self.copy_out(rows, *encoder).await,
        }
    }

    /// Sends up to `most` rows, and returns how many there were. `promised` is what the client was told of them.
    pub(super) async fn send_rows(
        &mut self,
        rows: &mut Rows,
        promised: Option<&SchemaRef>,
        formats: &Formats,
        most: usize,
    ) -> Result<usize> {
        let pg_types = |schema: &SchemaRef| schema.fields().iter().map(|field| pg_type_of(field)).collect::<Vec<_>>();
        if promised.is_some_and(|promised| !can_keep(promised, &rows.schema)) {
            return Err(Code::Unsupported.error("cached plan must not change result type"));
        }
        let promised = promised.filter(|promised| pg_types(promised) != pg_types(&rows.schema));
        self.send_notices().await?;
        let (mut count, is_live, as_text) = (0, rows.is_subscription(), self.session.text_encoding());
        while count < most {
            let next = self.session.canceller.guard(rows.next(ROWS_AT_ONCE.min(most - count)));
            let Some(mut batch) = self.wire.attend(next, is_live).await? else { break };
            if let Some(promised) = promised {
                batch = batch_of(promised, batch.columns().iter().cloned(), batch.num_rows())?;
            }
            self.wire.send_rows(&batch, promised.unwrap_or(&rows.schema), formats, as_text, &rows.zone).await?;
            count += batch.num_rows();
        }
        Ok(count)
    }

    async fn copy_in(&mut self, mut copy: CopyIn) -> Result<String> {
        let (format, width) = (i8::from(copy.is_binary), copy.width());
        self.wire
            .send(Reply::CopyInResponse(CopyInResponse::new(format, width as i16, vec![format.into(); width])))
            .await?;
        self.wire.flush().await?;
        loop {
            match self.session.canceller.guard(self.wire.receive()).await?.request? {
                Request::CopyData(data) => copy.push(&data.data).await?,
                Request::CopyDone(_) => return self.session.finish_copy(copy).await,
                Request::CopyFail(failure) => {
                    return Err(Code::Cancelled.error(format!("COPY from stdin failed: {}", failure.message)));
                }
                Request::Flush(_) | Request::Sync(_) => {}
                _ => return Err(Code::ProtocolViolation.error("a message of an unexpected kind came during COPY")),
            }
        }
    }

    async fn copy_out(&mut self, mut rows: Rows, mut encoder: CopyEncoder) -> Result<String> {
        let (format, width, mut count) = (i8::from(encoder.is_binary()), rows.schema.fields().len(), 0);
        self.wire
            .send(Reply::CopyOutResponse(CopyOutResponse::new(format, width as i16, vec![format.into(); width])))
            .await?;
        self.send_copy_data(encoder.header()).await?;
        while let Some(batch) = self.wire.attend(self.session.canceller.guard(rows.next(ROWS_AT_ONCE)), true).await? {
            self.send_copy_data(encoder.rows(&batch)?).await?;
            count += batch.num_rows();
        }
        self.send_copy_data(encoder.trailer()).await?;
        self.wire.send(Reply::CopyDone(CopyDone::new())).await?;
        Ok(format!("COPY {count}"))
    }

    async fn send_copy_data(&mut self, pieces: impl IntoIterator<Item = bytes::Bytes>) -> Result<()> {
        for piece in pieces {
            self.wire.send(Reply::CopyData(CopyData::new(piece))).await?;
        }
        Ok(())
    }

    pub(super) async fn send_complete(&mut self, tag: String) -> Result<()> {
        self.send_notices().await?;
        self.wire.send(Reply::CommandComplete(CommandComplete::new(tag))).await
    }

    async fn send_notices(&mut self) -> Result<()> {
        for notice in self.session.take_notices() {
            self.wire.send_notice(notice).await?;
        }
        Ok(())
    }

    async fn send_ready(&mut self) -> Result<()> {
        let status = match self.session.transaction_state() {
            TransactionState::Idle => TransactionStatus::Idle,
            TransactionState::Open => TransactionStatus::Transaction,
            TransactionState::Failed => TransactionStatus::Error,
        };
        for (name, value) in self.session.settings_to_report() {
            self.wire.send(Reply::ParameterStatus(ParameterStatus::new(name.into(), value))).await?;
        }
        if status != TransactionStatus::Transaction {
            self.portals.clear();
        }
        self.is_between_exchanges = true;
        self.wire.send(Reply::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.wire.flush().await
    }
}

/// A parameter's value can change a column's type a little. A table that was made anew can change anything.
fn can_keep(promised: &SchemaRef, actual: &SchemaRef) -> bool {
    let fits = |(promised_field, field): (&FieldRef, &FieldRef)| {
        let (to, from) = (promised_field.data_type(), field.data_type());
        let has_moved = promised_field.name() != field.name() && promised.fields().find(field.name()).is_some();
        let loses_fraction = to.is_integer() && (from.is_floating() || from.is_decimal());
        let loses_clock = *to == DataType::Date32 && matches!(from, DataType::Timestamp(..));
        !(has_moved || loses_fraction || loses_clock)
    };
    promised.fields().len() == actual.fields().len() && promised.fields().iter().zip(actual.fields()).all(fits)
}
