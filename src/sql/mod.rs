//! Parses SQL text into a syntax tree.
//!
//! sqlparser reads ordinary SQL and every expression. It cannot read all of `MATCH_RECOGNIZE`, so a statement goes
//! through three steps around it. First, [`pattern`] cuts each `PATTERN (…)` out of the text, since `A$` and `B*?|C`
//! are not SQL tokens. Then [`clause`] parses each clause from the tokens, and [`stand_in`] replaces it by syntax that
//! sqlparser accepts. After sqlparser has run, [`stand_in`] puts the clause's expressions into the tree, where every
//! visitor sees them.

mod balance;
mod clause;
pub(crate) mod compose;
mod copy;
mod dialect;
mod exclusion;
mod expansion;
mod limits;
mod name;
mod named_windows;
mod normalize;
mod parser;
mod pattern;
mod print;
mod relations;
mod stand_in;
mod statement;
mod text;
mod tokens;
mod unsupported;
mod words;

pub(crate) use clause::{Expressions, MatchClause, SkipTo, variable_name};
pub(crate) use compose::{call, call_with};
pub(crate) use copy::{CopyFormat, CopyOptions};
pub(crate) use dialect::BETWEEN_SYMMETRIC;
pub(crate) use expansion::has_subquery;
pub(crate) use limits::check_size;
pub(crate) use name::{Name, function_name, is_named, quoted};
pub(crate) use normalize::{Normalize, ONE_COLUMN, leading_exprs};
pub(crate) use parser::{has_same_tokens, parse, parse_expression, parse_query, parse_type};
pub(crate) use print::{print_expression, print_type};
pub(crate) use relations::{Lateral, TableCall, WindowCall, WindowFunction};
pub(crate) use relations::{has_expression, join_constraint, merges_columns, plain_argument, relation};
pub(crate) use stand_in::{clause_number, recency_of};
pub(crate) use statement::*;
