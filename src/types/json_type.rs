//! The two JSON types. Their values are held as text, in columns whose fields say so.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};

const EXTENSION: &str = "ARROW:extension:name";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Json {
    /// Checked, and kept as it was written.
    Plain,
    /// `JSONB`: spaced and ordered as PostgreSQL prints it.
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

    /// `field`, which is JSON if `source` is.
    pub fn copy_kind(source: &Field, field: Field) -> Field {
        match Self::of(source) {
            Some(kind) => kind.mark(field),
            None if Self::of(&field).is_some() => field.with_metadata(HashMap::new()),
            None => field,
        }
    }
}
