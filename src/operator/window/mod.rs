//! Time windows. One operator gives each row its `window_start` and `window_end`, and another aggregates by them.

mod accumulators;
mod fixed;
mod groups;
mod sessions;

pub(crate) use fixed::Grid;
pub(crate) use groups::GroupSpec;
pub(crate) use sessions::SessionSpec;
