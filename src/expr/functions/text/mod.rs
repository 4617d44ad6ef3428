//! Functions and operators on text and `BYTEA`.

pub(super) mod binary;
pub(super) mod format;
pub(super) mod like;
pub(super) mod number;
pub(super) mod regex;
pub(super) mod strings;
pub(super) mod substring;
