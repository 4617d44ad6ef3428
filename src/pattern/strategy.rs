//! The settings of a correlation. They change its cost, and never its answer.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Strategy {
    /// Both sides are matched in full.
    Eager,
    /// The right side is matched only where a left match could pair.
    LiveFirst,
    /// The left side is matched only where a right match could pair.
    ArchiveFirst,
}

impl Strategy {
    pub const ALL: [Self; 3] = [Self::Eager, Self::LiveFirst, Self::ArchiveFirst];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::LiveFirst => "live_first",
            Self::ArchiveFirst => "archive_first",
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// It is part of a continuous query's definition, and so of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CorrelationSettings {
    /// `None` is `auto`.
    pub strategy: Option<Strategy>,
    pub uses_cache: bool,
}

impl Default for CorrelationSettings {
    fn default() -> Self {
        Self { strategy: None, uses_cache: true }
    }
}

/// The strategy that a correlation follows, with the reason that `EXPLAIN` gives for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub strategy: Strategy,
    pub reason: String,
}
