//! All tests drive the real binary or the public API, as a user would.

mod command_line;
mod conformance;
mod cookbook;
mod correlation;
mod docs;
mod durability;
mod library;
mod plot;
mod property;
mod protocol;
mod read_csv;
mod real_data;
mod replay;
mod scripts;
mod storage;
mod support;
