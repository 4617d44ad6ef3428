//! Secrets come from the environment, where other users of the machine cannot see them.

use std::env::VarError;

use crate::error::{Code, Result};

/// Reads a secret, or `None` if the variable is not set. An empty value is an error, since it is more likely a slip in
/// a script than a wish to have no secret.
pub(crate) fn from_environment(variable: &str) -> Result<Option<String>> {
    match std::env::var(variable) {
        Ok(secret) if !secret.is_empty() => Ok(Some(secret)),
        Err(VarError::NotPresent) => Ok(None),
        _ => Err(Code::InvalidParameter.error(format!("{variable} is set, but it is empty or not UTF-8"))),
    }
}
