//! What a call has to say besides its rows.

use std::fmt;

/// Why a call failed.
#[derive(Clone, Debug)]
pub struct Error(pub(super) crate::error::Error);

impl Error {
    /// PostgreSQL's code for this kind of failure, such as `42P01` for an unknown stream.
    pub fn sqlstate(&self) -> &str {
        self.0.code().sqlstate()
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        self.0.message()
    }

    /// What to do instead.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

/// A remark on a call that succeeded, such as that some of its rows were late.
#[derive(Clone, Debug)]
pub struct Notice(pub(super) crate::database::Notice);

impl Notice {
    /// Whether psql would show it as a `WARNING`.
    pub fn is_warning(&self) -> bool {
        self.0.is_warning
    }

    /// What it says.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}
