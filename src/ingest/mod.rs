//! Turns input into Arrow columns: `COPY` data, the values of parameters, text files and JSON messages.

mod binary;
mod blocks;
mod copy;
mod fields;
mod files;
mod messages;
mod values;

pub(crate) use binary::binary_to_text;
pub(crate) use blocks::CopyReader;
pub(crate) use copy::{CopyDecoder, MAX_ROW_BYTES};
pub(crate) use files::{Epoch, EpochUnit, FileOptions, NULL_PARTITION, Rounds, Surveys, TextFiles, inner_extension};
pub(crate) use messages::{members, values_for};
pub(crate) use values::{parameter_type, parse_parameter};
