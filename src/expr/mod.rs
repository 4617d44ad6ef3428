//! What an expression means.

mod function;
mod functions;
