//! The state of a connection, and the sending of a statement's outcome, which both protocols share.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::ScalarValue;
use pgwire::messages::copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::response::{CommandComplete, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};

use super::shared::Shared;
use super::wire::{Formats, OnDisconnect, Wire};
use crate::database::{CopyIn, Outcome, Prepared, Rows, Session, TransactionState};
use crate::error::{Code, Result};
use crate::operator::batch_of;
use crate::plan::{Reservation, rows_within};
use crate::render::{ColumnEncoder, CopyEncoder, Encoding, pg_type_of};
use crate::sql::{Parsed, Statement};

/// How many rows are sent between two looks at whether the statement has been cancelled.
const ROWS_AT_ONCE: usize = 1_024;
/// About how much of those `COPY` encodes before it waits for the client to take it.
const ENCODED_BYTES: usize = 64 << 10;

/// A prepared statement with the values of its parameters. Once it runs, it holds the rows that are yet to be sent.
pub(super) struct Portal {
    pub prepared: Arc<Prepared>,
    pub formats: Formats,
    pub stage: Stage,
    pub memory: Reservation,
}

/// How far a portal has run.
pub(super) enum Stage {
    Bound(Vec<Option<ScalarValue>>),
    Sending(Rows),
    Done,
}

/// A client that has logged in: its socket, its session, and the state of the protocol between the two.
pub(super) struct Connection {
    pub server: Arc<Shared>,
    pub wire: Wire,
    pub session: Session,
    pub portals: HashMap<String, Portal>,
    /// The text of the current statement, which the place in an error refers to.
    pub text: Arc<str>,
    /// Whether the client has been told that the server is ready. A cancel that comes then is too late, and is ignored.
    pub is_between_exchanges: bool,
}

/// Whether a statement may write. `EXECUTE` counts, since only the session knows what that runs.
pub(super) fn may_write(statement: &Statement) -> bool {
    statement.writes() || matches!(statement, Statement::Execute { .. })
}

impl Connection {
    /// Parses `self.text`. That counts as a statement for `statement_timeout` and for a cancel.
    pub(super) async fn parse_text(&mut self) -> Result<Vec<Parsed>> {
        self.session.begin_statement(&self.text);
        self.session.parse(&self.text).await
    }

    /// Decides what a disconnect does to `statement`. The flags say whether it, or one that follows it in the same
    /// message, writes or commits.
    pub(super) fn set_on_disconnect(&mut self, statement: &Statement, is_write_ahead: bool, is_commit_ahead: bool) {
        let is_implicit = self.session.transaction_state() == TransactionState::Idle;
        self.wire.on_disconnect =
            match is_commit_ahead || is_implicit && is_write_ahead || self.session.has_unsettled_changes() {
                _ if statement.awaits_rows() => OnDisconnect::Cancel,
                true => OnDisconnect::Finish,
                false => OnDisconnect::CancelIfLast,
            };
    }

    /// Does what is left of an outcome that has no rows, and returns its tag.
    pub(super) async fn complete(&mut self, outcome: Outcome) -> Result<String> {
        match outcome {
            Outcome::Done(tag) => Ok(tag),
            Outcome::Rows(rows) => Ok(rows.tag(0)),
            Outcome::CopyIn(copy) => self.copy_in(*copy).await,
            Outcome::CopyOut(rows, encoder) => self.copy_out(rows, *encoder).await,
        }
    }

    /// Sends up to `most` rows, and returns how many there were. `promised` has the columns that the client expects.
    pub(super) async fn send_rows(
        &mut self,
        rows: &mut Rows,
        promised: Option<&SchemaRef>,
        formats: &Formats,
        most: usize,
    ) -> Result<usize> {
        let pg_types = |schema: &SchemaRef| schema.fields().iter().map(|field| pg_type_of(field)).collect::<Vec<_>>();
        if promised.is_some_and(|promised| !is_compatible(promised, &rows.schema)) {
            return Err(Code::Unsupported.error("cached plan must not change result type"));
        }
        let promised = promised.filter(|promised| pg_types(promised) != pg_types(&rows.schema));
        self.send_notices().await?;
        let (mut count, is_live, as_text) = (0, rows.is_subscription(), self.session.text_encoding());
        let encoding = |index| if formats.is_binary(index) { Encoding::Binary } else { as_text };
        while count < most {
            let next = self.session.canceller.guard(rows.next(ROWS_AT_ONCE.min(most - count)));
            let Some(mut batch) = self.wire.wait_for(next, is_live).await? else { break };
            if let Some(promised) = promised {
                batch = batch_of(promised, batch.columns().iter().cloned(), batch.num_rows())?;
            }
            let columns = batch.columns().iter().zip(promised.unwrap_or(&rows.schema).fields()).enumerate();
            let encoders = columns
                .map(|(index, (column, field))| ColumnEncoder::new(column, field, encoding(index), &rows.zone))
                .collect::<Result<_>>()?;
            self.wire.send_rows(encoders, batch.num_rows()).await?;
            count += batch.num_rows();
        }
        Ok(count)
    }

    async fn copy_in(&mut self, mut copy: CopyIn) -> Result<String> {
        let (format, width) = (i8::from(copy.is_binary), copy.width());
        let response = CopyInResponse::new(format, width as i16, vec![format.into(); width]);
        self.wire.send(Reply::CopyInResponse(response)).await?;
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
        let response = CopyOutResponse::new(format, width as i16, vec![format.into(); width]);
        self.wire.send(Reply::CopyOutResponse(response)).await?;
        self.send_copy_data(encoder.header()).await?;
        while let Some(batch) = self.wire.wait_for(self.session.canceller.guard(rows.next(ROWS_AT_ONCE)), true).await? {
            let step = rows_within(&batch, ENCODED_BYTES).max(1);
            for start in (0..batch.num_rows()).step_by(step) {
                self.send_copy_data(encoder.rows(&batch.slice(start, step.min(batch.num_rows() - start)))?).await?;
            }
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

    pub(super) async fn send_notices(&mut self) -> Result<()> {
        for notice in self.session.take_notices() {
            self.wire.send_notice(notice).await?;
        }
        Ok(())
    }

    pub(super) async fn send_ready(&mut self) -> Result<()> {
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
        (self.is_between_exchanges, self.text) = (true, Arc::default());
        self.wire.send(Reply::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.wire.flush().await
    }
}

/// Whether rows can be cast to the columns that were described to the client. A parameter's value can change a type
/// a little, which is harmless, but a table that was created anew can change anything.
fn is_compatible(promised: &SchemaRef, actual: &SchemaRef) -> bool {
    let fits = |(promised_field, field): (&FieldRef, &FieldRef)| {
        let (to, from) = (promised_field.data_type(), field.data_type());
        let has_moved = promised_field.name() != field.name() && promised.fields().find(field.name()).is_some();
        let loses_fraction = to.is_integer() && (from.is_floating() || from.is_decimal());
        let loses_clock = *to == DataType::Date32 && matches!(from, DataType::Timestamp(..));
        !(has_moved || loses_fraction || loses_clock)
    };
    promised.fields().len() == actual.fields().len() && promised.fields().iter().zip(actual.fields()).all(fits)
}
