//! Names in a statement: how they are folded, compared and quoted.

use sqlparser::ast::{Ident, ObjectName};

use crate::error::{Code, Place, Result};

/// The name of a relation, column or setting, folded to lower case unless it was quoted.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub value: String,
    pub place: Place,
}

impl From<&Ident> for Name {
    fn from(ident: &Ident) -> Self {
        let value = if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() };
        Self { value, place: ident.span.into() }
    }
}

impl Name {
    /// The name of a relation, from its parts.
    pub fn of_relation<'a>(parts: impl IntoIterator<Item = &'a Ident>) -> Result<Self> {
        let mut parts: Vec<_> = parts.into_iter().map(Self::from).collect();
        let name = parts.pop().ok_or_else(|| Code::Syntax.error("syntax error: expected a name"))?;
        let Some(Self { value, place }) = parts.pop().filter(|schema| schema.value != "public") else {
            return Ok(name);
        };
        let message = format!("only relations in the schema public can be named here, not in \"{value}\"");
        Err(Code::Unsupported.error(message).at(place))
    }
}

/// Returns the only part of a name that is not qualified.
pub(super) fn only_part(name: &ObjectName) -> Option<&Ident> {
    if let [part] = &name.0[..] { part.as_ident() } else { None }
}

/// Returns the folded name of a function, unless it is qualified.
pub(crate) fn function_name(name: &ObjectName) -> Option<String> {
    only_part(name).map(|part| Name::from(part).value)
}

/// Whether `name` is not qualified, and is `expected` once it is folded.
pub(crate) fn is_named(name: &ObjectName, expected: &str) -> bool {
    function_name(name).as_deref() == Some(expected)
}

/// Writes a name in double quotes, so that it reads back exactly.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
