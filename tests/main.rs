//! All tests drive the real binary or the public API, as a user would.

mod bucket;
mod clients;
mod cluster;
mod command_line;
mod conformance;
mod cookbook;
mod correlation;
mod docs;
mod durability;
mod file_exports;
mod file_forms;
mod fuzz;
mod kafka;
mod library;
mod limits;
mod operations;
mod plot;
mod property;
mod protocol;
mod read_csv;
mod real_data;
mod replay;
mod safety;
mod scripts;
mod storage;
mod support;
