//! One client's socket: the messages that come in, and the rows, errors and notices that go out.

use std::collections::VecDeque;
use std::pin::pin;

use arrow::datatypes::Schema;
use bytes::BytesMut;
use futures::{FutureExt, SinkExt, StreamExt};
use pgwire::error::ErrorInfo;
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::server::MaybeTls;
use tokio_util::codec::Framed;
use tokio_util::sync::CancellationToken;

use super::codec::{Codec, EXECUTE, Message, QUERY, SYNC, release_spare_capacity};
use crate::database::{Canceller, Notice};
use crate::error::{Code, Error, Result};
use crate::plan::check_columns;
use crate::render::{ColumnEncoder, pg_type_of};

pub(super) type Socket = Framed<MaybeTls, Codec>;

/// How much is read ahead while a statement runs, in order to see the client leave.
const MESSAGES_AHEAD: usize = 16;
const BYTES_AHEAD: usize = 1 << 20;
/// How much is queued for a client before sending waits for it.
const QUEUED_BYTES: usize = 64 << 10;

/// Which values are in binary, as `Bind` gives it: no code, one for all, or one for each.
#[derive(Clone, Default)]
pub(super) struct Formats(pub Vec<i16>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&1)
    }
}

/// What becomes of the running statement if its client disconnects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDisconnect {
    /// It is cancelled, unless the client has sent further statements, which may write.
    CancelIfLast,
    /// It runs on, because a commit depends on it.
    Finish,
    /// It may never end, so it is cancelled whatever follows.
    Cancel,
}

/// A client's socket. It reads a few messages ahead while a statement runs, and so notices when the client leaves.
pub(super) struct Wire {
    socket: Socket,
    ahead: VecDeque<Message>,
    /// Why no further message will come, once that is known.
    ending: Option<Error>,
    /// Whether sending has failed. What the client sent before it left is still carried out.
    is_broken: bool,
    /// Whether the write buffer has outgrown its usual size since the last flush.
    must_shrink: bool,
    pub on_disconnect: OnDisconnect,
    canceller: Canceller,
    shutdown: CancellationToken,
}

impl Wire {
    pub fn new(mut socket: Socket, canceller: Canceller, shutdown: CancellationToken) -> Self {
        socket.set_backpressure_boundary(QUEUED_BYTES);
        let (ahead, on_disconnect) = (VecDeque::new(), OnDisconnect::CancelIfLast);
        Self { socket, ahead, ending: None, is_broken: false, must_shrink: false, on_disconnect, canceller, shutdown }
    }

    /// Returns the next message. An error is the reason to close the connection.
    pub async fn receive(&mut self) -> Result<Message> {
        loop {
            match (self.ahead.pop_front(), &self.ending) {
                (Some(message), _) if !self.shutdown.is_cancelled() => return Ok(message),
                (_, Some(ending)) => return Err(ending.clone()),
                _ => self.read_ahead().await,
            }
        }
    }

    async fn read_ahead(&mut self) {
        self.ending = Some(match self.shutdown.run_until_cancelled(self.socket.next()).await {
            Some(Some(Ok(Message { request: Ok(Request::Terminate(_)), .. })) | None) => client_left(),
            Some(Some(Ok(message))) => return self.ahead.push_back(message),
            Some(Some(Err(error))) => error,
            None => shutting_down(),
        });
    }

    /// Whether the client has sent `Sync` as its next message.
    pub fn is_sync_next(&mut self) -> bool {
        if self.ahead.is_empty() && self.ending.is_none() {
            self.read_ahead().now_or_never();
        }
        self.ahead.front().is_some_and(|message| message.tag == SYNC)
    }

    /// Waits for `work`. That is cancelled if the server shuts down, or if the client leaves and no write rests on it.
    /// If `flushes`, the client gets all that is queued for it before any waiting.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = Result<T>>, flushes: bool) -> Result<T> {
        let mut work = pin!(work);
        if flushes && !self.is_broken {
            if let Some(result) = work.as_mut().now_or_never() {
                return result;
            }
            self.flush().await?;
        }
        loop {
            if let Some(ending) = self.reason_to_cancel() {
                self.ending = Some(ending.clone());
                self.canceller.cancel();
                return work.await.map_err(|error| if error.code() == Code::Cancelled { ending } else { error });
            }
            let bytes_ahead: usize = self.ahead.iter().map(|message| message.bytes).sum();
            let has_room = self.ahead.len() < MESSAGES_AHEAD && bytes_ahead < BYTES_AHEAD;
            let (can_read, shutdown) = (self.ending.is_none() && has_room, self.shutdown.clone());
            // Work that is always ready would hide the end of the input.
            if self.is_broken && can_read && self.read_ahead().now_or_never().is_some() {
                continue;
            }
            tokio::select! {
                biased;
                result = &mut work => return result,
                () = self.read_ahead(), if can_read => {}
                () = shutdown.cancelled(), if !can_read => self.ending = Some(shutting_down()),
            }
        }
    }

    fn reason_to_cancel(&self) -> Option<Error> {
        let awaits_rows = self.on_disconnect == OnDisconnect::Cancel;
        let ending = self.ending.clone().or_else(|| (self.is_broken && awaits_rows).then(client_left))?;
        let may_write = self.on_disconnect == OnDisconnect::Finish
            || self.ahead.iter().any(|message| [QUERY, EXECUTE].contains(&message.tag));
        (ending.code() != Code::BrokenPipe || awaits_rows || !may_write).then_some(ending)
    }

    /// Queues a message. It waits only if much is queued already.
    pub async fn send(&mut self, reply: Reply) -> Result<()> {
        let sent = if self.is_broken { Ok(()) } else { self.socket.feed(reply).await };
        let queued = self.socket.write_buffer().len();
        self.must_shrink |= queued > 2 * QUEUED_BYTES;
        if queued >= QUEUED_BYTES && !self.is_broken {
            // A client that reads quickly would otherwise keep this thread from its other connections.
            tokio::task::yield_now().await;
        }
        self.ignore_broken_pipe(sent)
    }

    pub async fn flush(&mut self) -> Result<()> {
        let sent = if self.is_broken { Ok(()) } else { self.socket.flush().await };
        if std::mem::take(&mut self.must_shrink) {
            release_spare_capacity(self.socket.write_buffer_mut());
        }
        self.ignore_broken_pipe(sent)
    }

    fn ignore_broken_pipe(&mut self, sent: Result<()>) -> Result<()> {
        self.is_broken |= sent.as_ref().is_err_and(|error| error.code() == Code::BrokenPipe);
        if self.is_broken { Ok(()) } else { sent }
    }

    pub async fn send_description(&mut self, schema: &Schema, formats: &Formats) -> Result<()> {
        check_columns(schema.fields().len())?;
        let fields = schema.fields().iter().enumerate().map(|(index, field)| {
            let (name, oid) = (field.name().replace('\0', ""), pg_type_of(field).oid());
            FieldDescription::new(name, 0, 0, oid, -1, -1, formats.is_binary(index).into())
        });
        self.send(Reply::RowDescription(RowDescription::new(fields.collect()))).await
    }

    /// Sends the first `rows` values of the columns, as one message for each row.
    pub async fn send_rows(&mut self, mut columns: Vec<ColumnEncoder>, rows: usize) -> Result<()> {
        let mut buffer = BytesMut::with_capacity(4_096);
        for row in 0..rows {
            columns.iter_mut().try_for_each(|column| column.encode(row, &mut buffer))?;
            self.send(Reply::DataRow(DataRow::new(buffer.split(), columns.len() as i16))).await?;
        }
        Ok(())
    }

    pub async fn send_notice(&mut self, notice: Notice) -> Result<()> {
        let (severity, code) = if notice.is_warning { ("WARNING", "01000") } else { ("NOTICE", "00000") };
        let info = info(severity, code, &notice.message, notice.hint.as_deref());
        self.send(Reply::NoticeResponse(info.into())).await
    }

    /// Sends an error, whose position refers to `text`.
    pub async fn send_error(&mut self, error: &Error, text: &str) -> Result<()> {
        let severity = if self.has_ended(error) { "FATAL" } else { "ERROR" };
        self.send(error_reply(severity, error, text)).await?;
        self.flush().await
    }

    pub fn has_ended(&self, error: &Error) -> bool {
        self.ending.as_ref() == Some(error)
    }
}

pub(super) fn client_left() -> Error {
    Code::BrokenPipe.error("the client has left")
}

fn shutting_down() -> Error {
    Code::Shutdown.error("terminating connection because the server is shutting down")
}

pub(super) fn error_reply(severity: &str, error: &Error, text: &str) -> Reply {
    let mut info = info(severity, error.code().sqlstate(), error.message(), error.hint());
    info.position = error.place().filter(|_| !text.is_empty()).map(|place| place.position_in(text).to_string());
    Reply::ErrorResponse(info.into())
}

fn info(severity: &str, code: &str, message: &str, hint: Option<&str>) -> ErrorInfo {
    const MAX_CHARACTERS: usize = 2_000;
    // A NUL would end the field early, and the client would misread the rest.
    let field = |text: &str| String::from_iter(text.chars().take(MAX_CHARACTERS)).replace('\0', "\\0");
    let mut info = ErrorInfo::new(severity.into(), code.into(), field(message));
    (info.hint, info.severity_nonlocalized) = (hint.map(field), Some(severity.into()));
    info
}
