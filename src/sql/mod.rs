//! Text to syntax tree.
//!
//! sqlparser reads ordinary SQL and every expression. It cannot read all of `MATCH_RECOGNIZE`, so a
//! statement goes through three steps around it:
//!
//! 1. [`pattern`] cuts each `PATTERN (…)` out of the text, since `A$` and `B*?|C` are not SQL tokens.
//! 2. [`clause`] parses each clause from the tokens, and leaves a stand-in that sqlparser accepts.
//! 3. [`graft`] puts the clause's expressions back into the tree, where every visitor sees them.

mod balance;
mod call;
mod clause;
pub(crate) mod compose;
mod copy;
mod dialect;
mod exclusion;
mod expansion;
mod graft;
mod limits;
mod named_windows;
mod normalize;
mod parser;
mod pattern;
mod relations;
mod statement;
mod string_syntax;
mod table_call;
mod text;
mod tokens;
mod unsupported;

pub(crate) use call::{call, call_with};
pub(crate) use clause::{MatchClause, SkipTo, variable_name};
pub(crate) use copy::{CopyFormat, CopyOptions};
pub(crate) use dialect::BETWEEN_SYMMETRIC;
pub(crate) use graft::{clause_number, join_constraint, merges_columns, recency_of};
pub(crate) use limits::check_size;
pub(crate) use normalize::{Normalize, ONE_COLUMN};
pub(crate) use parser::{has_same_tokens, parse, parse_expression, parse_query, parse_type};
pub(crate) use relations::{Lateral, WindowCall, WindowFunction, relation};
pub(crate) use statement::*;
pub(crate) use table_call::TableCall;
