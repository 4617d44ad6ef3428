//! The text forms of `BYTEA`.

use std::fmt::Write;

pub(crate) fn parse(text: &str) -> Option<Vec<u8>> {
    match text.strip_prefix("\\x") {
        Some(hex) if hex.contains('+') => None,
        Some(hex) => (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect(),
        None => (!text.contains('\\')).then(|| text.into()),
    }
}

pub(crate) fn write(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
}
