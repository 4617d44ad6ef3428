//! All tests drive the real binary, as a user would.

mod command_line;
mod conformance;
mod correlation;
mod docs;
mod durability;
mod property;
mod protocol;
mod real_data;
mod scripts;
mod storage;
mod support;
