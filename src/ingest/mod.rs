//! Turns what clients send, as `COPY` data or as parameters, and delimited files into Arrow columns.

mod assign;
mod binary;
mod blocks;
mod copy;
mod csv;
mod fields;
mod values;

pub(crate) use assign::{assign, assign_to};
pub(crate) use binary::binary_to_text;
pub(crate) use blocks::CopyReader;
pub(crate) use copy::CopyDecoder;
pub(crate) use csv::{CsvFiles, CsvOptions};
pub(crate) use values::{parameter_type, parse_column, parse_parameter};
