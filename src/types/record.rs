//! Records: the structs that `ROW(…)` and a reference to a whole row make.
//!
//! They differ from other structs in their text, which is PostgreSQL's `(1,"a b")` and not a JSON object.

use arrow::datatypes::{Field, Fields};

use super::array::is_space;
use super::sql_type::type_only;

/// The metadata key that marks a record. It is put on the members, where it is part of the Arrow type and cannot get
/// lost.
const MARK: &str = "reprise.record";

/// The field for a member of a record that has the type of `source`.
pub(crate) fn member(name: &str, source: &Field) -> Field {
    let mut field = type_only(source).with_name(name);
    field.metadata_mut().insert(MARK.into(), String::new());
    field
}

pub(crate) fn is_record(members: &Fields) -> bool {
    members.iter().any(|member| member.metadata().contains_key(MARK))
}

/// Writes the texts of the members. A NULL is written as nothing.
pub(super) fn write(members: Vec<Option<String>>, out: &mut String) {
    let is_special = |next: char| is_space(next) || "(),\"\\".contains(next);
    out.push('(');
    for (index, member) in members.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        match member {
            Some(text) if text.is_empty() || text.contains(is_special) => {
                out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\"\""), "\""]);
            }
            text => out.extend(text),
        }
    }
    out.push(')');
}
