//! The two JSON types. Their values are held as text, in columns whose fields say so.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};

const EXTENSION: &str = "ARROW:extension:name";

/// The type `JSON` or `JSONB`. It is recorded in a field's metadata, as an Arrow extension type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Json {
    /// `JSON`, which is validated and then kept as it was written.
    Plain,
    /// `JSONB`, which is kept in the normal form in which PostgreSQL prints it.
    Normal,
}

impl Json {
    fn extension(self) -> &'static str {
        if self == Self::Plain { "arrow.json" } else { "reprise.jsonb" }
    }

    pub fn of(field: &Field) -> Option<Self> {
        let name = field.metadata().get(EXTENSION).filter(|_| field.data_type().is_string())?;
        [Self::Plain, Self::Normal].into_iter().find(|kind| kind.extension() == name)
    }

    pub fn field(self, name: &str) -> Field {
        Field::new(name, DataType::Utf8, true).with_metadata(self.metadata())
    }

    /// The metadata that gives a text field this type.
    pub(super) fn metadata(self) -> HashMap<String, String> {
        [(EXTENSION.into(), self.extension().into()), ("ARROW:extension:metadata".into(), String::new())].into()
    }
}
