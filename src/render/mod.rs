//! Writes Arrow values as PostgreSQL would: as text, in binary, and as `COPY` data.

mod binary;
mod copy;
mod types;

pub(crate) use binary::{ColumnEncoder, Encoding, JSONB_VERSION};
pub(crate) use copy::{BINARY_SIGNATURE, CopyEncoder};
pub(crate) use types::{arrow_type, declared_digits, pg_type_of, standard_name, type_modifier, type_name};

/// Writes a count with its noun, as in `1 row` and `2 rows`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}
