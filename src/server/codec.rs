//! Cuts what a client sends into messages.
//!
//! `pgwire` parses each, but only once its size and shape have been checked here. Left to itself, it buffers up to a
//! gigabyte, reads past the end of a message that is too short, and replaces bytes that are not UTF-8.

use bytes::{Buf, BytesMut};
use pgwire::error::PgWireError;
use pgwire::messages::copy::CopyData;
use pgwire::messages::{DecodeContext, PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio_util::codec::{Decoder, Encoder};

use crate::error::{Code, Error, Result};
use crate::ingest::MAX_ROW_BYTES;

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

pub(super) struct Message {
    pub tag: u8,
    pub bytes: usize,
    /// After an error here, the connection can go on.
    pub request: Result<Request>,
}

#[derive(Default)]
pub(super) struct Codec {
    /// The tag of a message that is not buffered, and how much of it is still to come. The data of `COPY` is passed on
    /// in pieces, and a message that is too long is dropped.
    passing: Option<(u8, usize)>,
}

pub(super) fn protocol_error(error: PgWireError) -> Error {
    Code::ProtocolViolation.error(error.to_string())
}

/// What a message has, and how large it can be.
fn limit_of(tag: u8) -> (&'static str, usize) {
    match tag {
        QUERY | PARSE => ("a statement", MAX_STATEMENT_BYTES),
        BIND => ("the parameters of a statement", MAX_ROW_BYTES),
        _ => ("a message of this kind", MAX_OTHER_BYTES),
    }
}

impl Decoder for Codec {
    type Item = Message;
    type Error = Error;

    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Message>> {
        if let Some((tag, left)) = self.passing {
            let piece = input.split_to(left.min(input.len()));
            self.passing = Some((tag, left - piece.len())).filter(|&(_, left)| left > 0);
            let (bytes, (what, limit)) = (piece.len(), limit_of(tag));
            let request = match tag {
                COPY_DATA if bytes > 0 => Ok(Request::CopyData(CopyData::new(piece.freeze()))),
                _ if self.passing.is_some() => return Ok(None),
                COPY_DATA => return self.decode(input),
                _ if limit >> 20 == 0 => {
                    Err(Code::LimitExceeded.error(format!("{what} can have at most {} kB", limit >> 10)))
                }
                _ => Err(Code::LimitExceeded
                    .error(format!("{what} can have at most {} MB", limit >> 20))
                    .with_hint("COPY takes any number of rows.")),
            };
            return Ok(Some(Message { tag, bytes, request }));
        }
        let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
        let (tag, length) = (header.get_u8(), header.get_i32());
        let bytes = usize::try_from(length).ok().and_then(|length| length.checked_sub(4));
        let (Some(bytes), Some(shape)) = (bytes, shape_of(tag)) else {
            return Err(Code::ProtocolViolation.error("a message has an unknown kind or an impossible length"));
        };
        if bytes > limit_of(tag).1 || tag == COPY_DATA && bytes > MAX_OTHER_BYTES {
            input.advance(HEADER_BYTES);
            self.passing = Some((tag, bytes));
            return self.decode(input);
        }
        if input.len() < HEADER_BYTES + bytes {
            return Ok(None);
        }
        let mut frame = input.split_to(HEADER_BYTES + bytes);
        let request = check(shape, &frame[HEADER_BYTES..]).and_then(|()| {
            let mut context = DecodeContext::default();
            (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, false);
            Request::decode(&mut frame, &context).map_err(protocol_error)?.ok_or_else(malformed)
        });
        Ok(Some(Message { tag, bytes, request }))
    }
}

impl Encoder<Reply> for Codec {
    type Error = Error;

    fn encode(&mut self, reply: Reply, output: &mut BytesMut) -> Result<()> {
        let start = output.len();
        reply
            .encode(output)
            .inspect_err(|_| output.truncate(start))
            .map_err(|error| Code::LimitExceeded.error(format!("a row or a message is too large to be sent: {error}")))
    }
}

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
        b'E' => &[Text, Bytes(4)],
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
