//! Frames, which let a reader tell a whole record from a torn or damaged one.
//!
//! A frame is the length of its payload (8 bytes), the CRC-32 of the payload, the CRC-32 of those two, and the payload.
//! The numbers are little-endian.

use std::fmt::Display;

use prost::Message;

use crate::error::{Code, Error, Result};

pub(crate) const HEADER_BYTES: usize = 16;

/// The bytes that come before `payload` in its frame.
pub(crate) fn header(payload: &[u8]) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    header[8..12].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    let checksum = crc32fast::hash(&header[..12]);
    header[12..].copy_from_slice(&checksum.to_le_bytes());
    header
}

/// A frame whose payload is `record`, which is encoded in place.
pub(crate) fn encode(record: &impl Message) -> Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(HEADER_BYTES + record.encoded_len());
    frame.resize(HEADER_BYTES, 0);
    record.encode(&mut frame).map_err(Error::internal)?;
    let header = header(&frame[HEADER_BYTES..]);
    frame[..HEADER_BYTES].copy_from_slice(&header);
    Ok(frame)
}

/// The length of the frame at the start of `bytes`, if its header is whole.
pub(crate) fn length(bytes: &[u8]) -> Option<usize> {
    let header = bytes.first_chunk::<HEADER_BYTES>()?;
    let length = usize::try_from(u64::from_le_bytes(*header.first_chunk()?)).ok()?;
    (crc32fast::hash(&header[..12]).to_le_bytes() == header[12..]).then_some(length.checked_add(HEADER_BYTES)?)
}

/// The payload of the frame at the start of `bytes`, if that frame is whole.
pub(crate) fn payload(bytes: &[u8]) -> Option<&[u8]> {
    let payload = bytes.get(HEADER_BYTES..length(bytes)?)?;
    (crc32fast::hash(payload).to_le_bytes() == bytes[8..12]).then_some(payload)
}

/// The error for a file whose contents are not what was written.
pub(crate) fn damaged(what: impl Display) -> Error {
    Code::Corrupt.error(format!("the file is damaged: {what}")).with_hint("Restore the data folder from a backup.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_if_every_byte_is_as_written() {
        let frame = [&header(b"payload")[..], b"payload"].concat();
        assert_eq!(payload(&[&frame[..], b"the next frame"].concat()), Some(&b"payload"[..]));
        for at in 0..frame.len() {
            let mut flipped = frame.clone();
            flipped[at] ^= 1;
            assert_eq!((payload(&flipped), payload(&frame[..at])), (None, None), "byte {at}");
        }
    }

    #[test]
    fn the_zeros_that_pad_a_log_are_no_frame() {
        assert_eq!(length(&[0; 64]), None);
    }
}
