//! `SIMILAR TO`, whose patterns are rewritten to regular expressions.

use super::like::escape_character;
use super::regex::first_group;
use crate::error::{Code, Result};
use crate::expr::function::Table;
use crate::types::Type::Text;

pub(super) fn register(table: &mut Table) {
    table.add("similar_to_escape", &[Text], Text, |args| args.map1(|pattern: &str| to_regex(pattern, "\\")));
    table.add("similar_to_escape", &[Text, Text], Text, |args| args.map2(to_regex));
    table.add("substring", &[Text, Text, Text], Text, |args| {
        args.map3(|text: &str, pattern: &str, escape: &str| first_group(text, &to_regex(pattern, escape)?))
    });
}

/// Rewrites a `SIMILAR TO` pattern as a regular expression. Two escaped double quotes mark the part that `substring`
/// returns, which becomes the only capturing group.
fn to_regex(pattern: &str, escape: &str) -> Result<String> {
    let (escape, mut regex, mut characters) =
        (escape_character(escape.chars())?, String::from("^(?:"), pattern.chars());
    // The part before the marks matches as little as it can, and the part between them as much.
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    let (mut open_brackets, mut class_start) = (0_usize, 0);
    while let Some(next) = characters.next() {
        match next {
            _ if Some(next) == escape => match characters.next() {
                Some('"') if open_brackets == 0 => regex.push_str(separators.next().ok_or_else(|| {
                    let message = "SQL regular expression may not contain more than two escape-double-quote separators";
                    Code::InvalidEscape.error(message)
                })?),
                Some(escaped) => regex.extend(['\\', escaped]),
                None => {}
            },
            '\\' => regex.push_str(r"\\"),
            '[' => {
                regex.push(next);
                class_start = if open_brackets == 0 { regex.len() } else { class_start };
                open_brackets += 1;
            }
            _ if open_brackets > 0 => {
                // A bracket that is the first member of a class does not close it.
                open_brackets -= usize::from(next == ']' && !matches!(&regex[class_start..], "" | "^"));
                regex.push(next);
            }
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '.' | '^' | '$' => regex.extend(['\\', next]),
            _ => regex.push(next),
        }
    }
    Ok(regex + ")$")
}
