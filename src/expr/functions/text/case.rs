//! Changes letter case. As in PostgreSQL, one character always becomes one character, whatever its context.

use itertools::Itertools;

use super::kernel::rewrite;
use crate::expr::function::Table;
use crate::types::Type::Text;

pub(super) fn register(table: &mut Table) {
    table.add("lower", &[Text], Text, |args| rewrite(args, write_lower));
    table.add("upper", &[Text], Text, |args| rewrite(args, write_upper));
    table.add("initcap", &[Text], Text, |args| rewrite(args, write_capitalized));
}

pub(super) fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

pub(super) fn upper(letter: char) -> char {
    // Rust expands a Greek letter with an iota below it to two capitals, although it has a single one too.
    let distance = match letter {
        '\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}' => 8,
        '\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}' => 9,
        _ => return letter.to_uppercase().exactly_one().unwrap_or(letter),
    };
    char::from_u32(u32::from(letter) + distance).unwrap_or(letter)
}

/// Replaces the contents of `out` by `text` in lower case.
pub(super) fn write_lower(text: &str, out: &mut String) {
    write_mapped(text, str::make_ascii_lowercase, lower, out);
}

fn write_upper(text: &str, out: &mut String) {
    write_mapped(text, str::make_ascii_uppercase, upper, out);
}

fn write_mapped(text: &str, map_ascii: fn(&mut str), map: fn(char) -> char, out: &mut String) {
    out.clear();
    if text.is_ascii() {
        out.push_str(text);
        map_ascii(out);
    } else {
        out.extend(text.chars().map(map));
    }
}

fn write_capitalized(text: &str, out: &mut String) {
    let mut is_in_word = false;
    for next in text.chars() {
        out.push(if is_in_word { lower(next) } else { upper(next) });
        // Fractions and superscripts are numeric in Rust, and are no part of a word in PostgreSQL.
        is_in_word = next.is_alphanumeric() && regex_syntax::is_word_character(next);
    }
}
