//! Cuts what a client sends into messages.
//!
//! `pgwire` parses each, but only once its size and shape have been checked here. Left to itself, it buffers up to a
//! gigabyte, reads past the end of a message that is too short, and replaces bytes that are not UTF-8.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use pgwire::messages::copy::CopyData;
use pgwire::messages::{DecodeContext, PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio_util::codec::{Decoder, Encoder};

use crate::error::{Code, Error, Result};
use crate::ingest::MAX_ROW_BYTES;
use crate::plan::{BufferPool, Reservation};

const MAX_STATEMENT_BYTES: usize = 64 << 20;
const MAX_OTHER_BYTES: usize = 64 << 10;
/// A tag and a length.
const HEADER_BYTES: usize = 5;

pub(super) const EXECUTE: u8 = b'E';
pub(super) const QUERY: u8 = b'Q';
pub(super) const SYNC: u8 = b'S';
const PARSE: u8 = b'P';
const BIND: u8 = b'B';
const COPY_DATA: u8 = b'd';

/// One message from a client.
pub(super) struct Message {
    pub tag: u8,
    pub bytes: usize,
    /// For a large message, and what is decoded from it.
    pub memory: Option<Reservation>,
    /// After an error here, the connection can go on.
    pub request: Result<Request>,
}

/// The framing of one connection. It buffers a large message only while the memory for it can be reserved.
pub(super) struct Codec {
    buffers: Arc<BufferPool>,
    /// For the large message that is arriving.
    memory: Option<Reservation>,
    unbuffered: Option<Unbuffered>,
}

/// A message that is not gathered in memory.
struct Unbuffered {
    tag: u8,
    bytes_left: usize,
    /// Why it is dropped. Otherwise it is data of `COPY`, which is passed on in pieces.
    refusal: Option<Error>,
}

/// Fails if a message of this kind cannot be so long.
fn check_length(tag: u8, bytes: usize) -> Result<()> {
    let (what, limit) = match tag {
        QUERY | PARSE => ("a statement", MAX_STATEMENT_BYTES),
        BIND => ("the parameters of a statement", MAX_ROW_BYTES),
        _ => ("a message of this kind", MAX_OTHER_BYTES),
    };
    let too_long = |most: usize, unit| Code::LimitExceeded.error(format!("{what} can have at most {most} {unit}"));
    match limit >> 20 {
        _ if bytes <= limit => Ok(()),
        0 => Err(too_long(limit >> 10, "kB")),
        megabytes => Err(too_long(megabytes, "MB").with_hint("COPY takes any number of rows.")),
    }
}

impl Codec {
    pub fn new(buffers: Arc<BufferPool>) -> Self {
        Self { buffers, memory: None, unbuffered: None }
    }

    /// Counts what has arrived of a large message, and the two copies that decoding it will make.
    fn reserve(&mut self, arrived: usize) -> Result<()> {
        self.memory.get_or_insert_with(|| self.buffers.reservation("the message")).grow_to(3 * arrived)
    }

    fn pass(&mut self, mut message: Unbuffered, input: &mut BytesMut) -> Option<Message> {
        let piece = input.split_to(message.bytes_left.min(input.len()));
        let (tag, bytes) = (message.tag, piece.len());
        message.bytes_left -= bytes;
        let request = match &message.refusal {
            None => (bytes > 0).then(|| Ok(Request::CopyData(CopyData::new(piece.freeze())))),
            Some(refusal) => (message.bytes_left == 0).then(|| Err(refusal.clone())),
        };
        if bytes > MAX_OTHER_BYTES && message.refusal.is_some() {
            release_spare_capacity(input);
        }
        self.unbuffered = Some(message).filter(|message| message.bytes_left > 0);
        request.map(|request| Message { tag, bytes, memory: None, request })
    }
}

/// A buffer never shrinks by itself, so one large message would stay with its connection.
pub(super) fn release_spare_capacity(buffer: &mut BytesMut) {
    *buffer = BytesMut::from(&buffer[..]);
}

impl Decoder for Codec {
    type Item = Message;
    type Error = Error;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Message>> {
        if let Some(message) = self.unbuffered.take() {
            return Ok(self.pass(message, input));
        }
        let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
        let (tag, length) = (header.get_u8(), header.get_i32());
        let bytes = usize::try_from(length).ok().and_then(|length| length.checked_sub(4));
        let (Some(bytes), Some(shape)) = (bytes, shape_of(tag)) else {
            return Err(Code::ProtocolViolation.error("a message has an unknown kind or an impossible length"));
        };
        let is_large = bytes > MAX_OTHER_BYTES;
        if is_large {
            let admitted = || check_length(tag, bytes).and_then(|()| self.reserve(input.len().min(bytes)));
            let refusal = (tag != COPY_DATA).then(admitted).and_then(Result::err);
            if tag == COPY_DATA || refusal.is_some() {
                input.advance(HEADER_BYTES);
                self.memory = None;
                return Ok(self.pass(Unbuffered { tag, bytes_left: bytes, refusal }, input));
            }
        }
        if input.len() < HEADER_BYTES + bytes {
            return Ok(None);
        }
        let mut frame = input.split_to(HEADER_BYTES + bytes);
        if is_large {
            release_spare_capacity(input);
        }
        let request = check(shape, &frame[HEADER_BYTES..]).and_then(|()| {
            let mut context = DecodeContext::default();
            (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
            let request = Request::decode(&mut frame, &context);
            request.map_err(|error| Code::ProtocolViolation.error(error.to_string()))?.ok_or_else(malformed)
        });
        Ok(Some(Message { tag, bytes, memory: self.memory.take(), request }))
    }
}

impl Encoder<Reply> for Codec {
    type Error = Error;

    fn encode(&mut self, reply: Reply, output: &mut BytesMut) -> Result<()> {
        let start = output.len();
        let too_large = |why| Code::LimitExceeded.error(format!("a row or a message is too large to be sent: {why}"));
        reply.encode(output).inspect_err(|_| output.truncate(start)).map_err(too_large)
    }
}

/// One field in the body of a message.
#[derive(Clone, Copy)]
enum Part {
    Text,
    Bytes(usize),
    /// A count, and then items of this size.
    List(usize),
    /// A count, and then items that each have a length.
    Values,
    Anything,
}

fn shape_of(tag: u8) -> Option<&'static [Part]> {
    use Part::*;
    Some(match tag {
        QUERY | b'f' => &[Text],
        PARSE => &[Text, Text, List(4)],
        BIND => &[Text, Text, List(2), Values, List(2)],
        b'C' | b'D' => &[Bytes(1), Text],
        EXECUTE => &[Text, Bytes(4)],
        SYNC | b'H' | b'X' | b'c' => &[],
        COPY_DATA | b'p' => &[Anything],
        _ => return None,
    })
}

fn malformed() -> Error {
    Code::ProtocolViolation.error("a message does not have the form that its kind calls for")
}

fn check(shape: &[Part], mut body: &[u8]) -> Result<()> {
    fn take<'a>(body: &mut &'a [u8], bytes: usize) -> Result<&'a [u8]> {
        body.split_off(..bytes).ok_or_else(malformed)
    }
    for part in shape {
        match *part {
            Part::Text => {
                let length = memchr::memchr(0, body).ok_or_else(malformed)?;
                if str::from_utf8(take(&mut body, length + 1)?).is_err() {
                    return Err(Code::NotInEncoding.error("the statement is not valid UTF-8"));
                }
            }
            Part::Bytes(bytes) => _ = take(&mut body, bytes)?,
            Part::List(size) => {
                let count = usize::from(take(&mut body, 2)?.get_u16());
                take(&mut body, count * size)?;
            }
            Part::Values => {
                for _ in 0..take(&mut body, 2)?.get_u16() {
                    let length = take(&mut body, 4)?.get_i32();
                    take(&mut body, length.try_into().unwrap_or(0))?;
                }
            }
            Part::Anything => body = &[],
        }
    }
    if body.is_empty() { Ok(()) } else { Err(malformed()) }
}
