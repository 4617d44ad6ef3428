//! SQL's types as PostgreSQL defines them: how their values are held in Arrow, read, written, ordered and cast.
//!
//! Loading, storing, expressions and output all take these rules from here, so that they cannot disagree.

pub(crate) mod array;
pub(crate) mod bytea;
mod cast;
mod declaration;
mod engine;
pub(crate) mod float;
mod format;
pub(crate) mod json_text;
pub(crate) mod json_type;
pub(crate) mod jsonb;
pub(crate) mod numeric;
pub(crate) mod order;
mod parse;
pub(crate) mod record;
pub(crate) mod rows;
pub(crate) mod size;
mod sql_type;
pub(crate) mod temporal;
pub(crate) mod time;

pub(crate) use cast::{CastKind, assign, can_cast, cast, no_cast};
pub(crate) use declaration::declared_field;
pub(crate) use engine::in_engine_type;
pub(crate) use format::{ColumnText, to_json_texts};
pub(crate) use parse::{from_json, parse_column};
pub(crate) use rows::arrow_cast;
pub(crate) use sql_type::{
    TYPE_NOTE, Type, bare_numeric_field, element_of, engine_type, is_bare_numeric, is_varchar, list_of, max_length,
    plain_field, same_type, type_name, type_only, with_type_of,
};
pub(crate) use temporal::Zone;
