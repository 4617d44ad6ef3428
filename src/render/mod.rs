//! Writes Arrow values as PostgreSQL would: as text, in binary, and as `COPY` data.

mod binary;
mod copy;
mod text;
mod types;

pub(crate) use binary::{ColumnEncoder, Encoding, JSONB_VERSION};
pub(crate) use copy::{BINARY_SIGNATURE, CopyEncoder};
pub(crate) use text::counted;
pub(crate) use types::{arrow_type, declared_digits, pg_type_of, standard_name, type_modifier, type_name};
