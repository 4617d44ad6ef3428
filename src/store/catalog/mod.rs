//! The catalog: one immutable version of everything stored, and what each change does to it.

mod apply;
mod barriers;
mod define;
mod index;
mod late;
mod rejects;
mod start;
mod table_log;
#[cfg(test)]
mod tests;
mod version;

pub(crate) use table_log::{Subscriber, TableReader};
pub(crate) use version::{Catalog, reachable};
