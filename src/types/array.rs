//! The text form of arrays, as in `{1,NULL,"a b"}`.

use std::fmt::Write;

/// Writes the texts of the elements. Those of an array of arrays are not quoted.
pub(crate) fn write(elements: Vec<Option<String>>, is_nested: bool, out: &mut String) {
    let is_special = |next: char| next.is_whitespace() || "{},\"\\".contains(next);
    out.push('{');
    for (index, element) in elements.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        match element {
            None => out.push_str("NULL"),
            Some(text) if is_nested => out.push_str(&text),
            Some(text) if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) => {
                _ = write!(out, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            }
            Some(text) => out.push_str(&text),
        }
    }
    out.push('}');
}

/// Returns the texts of the elements, or `None` if the text is malformed.
pub(crate) fn split(text: &str) -> Option<Vec<Option<String>>> {
    let inside = text.strip_prefix('{')?.strip_suffix('}')?.trim();
    let (mut values, mut characters) = (Vec::new(), inside.chars().peekable());
    let mut has_more = !inside.is_empty();
    while has_more {
        let (mut value, mut in_quotes, mut was_quoted) = (String::new(), false, false);
        while characters.next_if(|next| next.is_whitespace()).is_some() {}
        has_more = loop {
            match characters.next() {
                None if in_quotes => return None,
                None => break false,
                Some('\\') => value.push(characters.next()?),
                Some('"') => (in_quotes, was_quoted) = (!in_quotes, true),
                Some(',') if !in_quotes => break true,
                Some('{' | '}') if !in_quotes => return None,
                Some(next) if was_quoted && !in_quotes && next.is_whitespace() => {}
                Some(next) => value.push(next),
            }
        };
        values.push(match value.trim_end() {
            _ if was_quoted => Some(value),
            "" => return None,
            bare => (!bare.eq_ignore_ascii_case("null")).then(|| bare.into()),
        });
    }
    Some(values)
}
