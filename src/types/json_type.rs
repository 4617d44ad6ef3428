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
        self.mark(Field::new(name, DataType::Utf8, true))
    }

    fn mark(self, field: Field) -> Field {
        let extension = [(EXTENSION, self.extension()), ("ARROW:extension:metadata", "")];
        field.with_metadata(extension.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Returns `field` with the JSON type of `source`, or with none if `source` is not JSON.
    pub fn copy_kind(source: &Field, field: Field) -> Field {
        match Self::of(source) {
            Some(kind) => kind.mark(field),
            None if Self::of(&field).is_some() => field.with_metadata(HashMap::new()),
            None => field,
        }
    }
}
