//! Regular expressions in PostgreSQL's syntax, run by `regex-automata` in time that is linear in the text.

mod compiled;
mod functions;
mod lexer;
mod options;
mod parser;

pub(super) use functions::{first_group, register};
