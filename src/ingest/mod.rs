//! Turns what clients send, as `COPY` data or as parameters, into Arrow columns.

mod assign;
mod binary;
mod blocks;
mod copy;
mod fields;
mod values;

pub(crate) use assign::assign;
pub(crate) use binary::binary_to_text;
pub(crate) use blocks::CopyReader;
pub(crate) use copy::CopyDecoder;
pub(crate) use values::{parameter_type, parse_column, parse_parameter};
