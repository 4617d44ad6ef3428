//! A cursor over SQL text, for the work that comes before tokenizing.

use crate::error::Place;

/// A position in SQL text, as a byte offset and as a line and a column. It knows enough SQL to skip comments and
/// strings.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    pub offset: usize,
    pub place: Place,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, place: Place { line: 1, column: 1 } }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn peek_past_blanks(&mut self) -> Option<char> {
        self.skip_blanks();
        self.peek()
    }

    fn bump(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.offset += next.len_utf8();
        self.place = match next {
            '\n' => Place { line: self.place.line + 1, column: 1 },
            _ => Place { column: self.place.column + 1, ..self.place },
        };
        Some(next)
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        if found {
            expected.chars().for_each(|_| _ = self.bump());
        }
        found
    }

    pub fn take_while(&mut self, mut test: impl FnMut(char) -> bool) -> &'a str {
        let start = self.offset;
        while self.peek().is_some_and(&mut test) {
            self.bump();
        }
        &self.text[start..self.offset]
    }

    /// Moves forward to `place`, and returns its offset.
    pub fn seek(&mut self, place: impl Into<Place>) -> usize {
        let place = place.into();
        while self.place < place && self.bump().is_some() {}
        self.offset
    }

    /// Moves past `end`, or to the end of the text.
    fn skip_past(&mut self, end: &str) {
        while !self.eat(end) && self.bump().is_some() {}
    }

    /// Moves past the number or the name at the cursor, if there is one. Either ends where the tokenizer ends it, since
    /// what follows can be the prefix of a string. A `$` in a name is left to [`Self::skip_after`].
    pub fn take_word(&mut self) -> &'a str {
        let (start, rest) = (self.offset, self.rest());
        if !starts_with_digit(rest.strip_prefix('.').unwrap_or(rest)) {
            return self.take_while(|next| next != '$' && is_name_char(next));
        }
        if self.eat("0x") {
            self.skip_digits(16);
            return &self.text[start..self.offset];
        }
        self.skip_digits(10);
        if self.eat(".") {
            self.skip_digits(10);
        }
        let is_exponent = |mark: &&str| self.rest().strip_prefix(mark).is_some_and(starts_with_digit);
        if let Some(mark) = ["e", "e+", "e-", "E", "E+", "E-"].into_iter().find(is_exponent) {
            self.eat(mark);
            self.take_while(|next| next.is_ascii_digit());
        }
        self.eat("L");
        &self.text[start..self.offset]
    }

    fn skip_digits(&mut self, radix: u32) {
        let is_separator = |rest: &str| matches!(rest.as_bytes(), [b'_', next, ..] if next.is_ascii_hexdigit());
        while self.peek().is_some_and(|next| next.is_digit(radix)) || is_separator(self.rest()) {
            self.bump();
        }
    }

    /// Moves past the symbol at the cursor and returns it, unless a `word` has just been read. If the symbol opens a
    /// string or a quoted name, moves past all of that. The words `E`, `X` and `R` can start a string that has rules of
    /// its own, and a `$` continues a name.
    pub fn skip_after(&mut self, word: &str) -> Option<char> {
        if matches!(word, "e" | "E" | "x" | "X") && self.peek() == Some('\'') {
            // Backslashes are still escapes after a doubled quote.
            while self.eat("'") {
                while self.bump().is_some_and(|next| if next == '\\' { self.bump().is_some() } else { next != '\'' }) {}
            }
            return Some('\'');
        }
        if matches!(word, "r" | "R")
            && let Some(quotes) = ["'''", r#"""""#].into_iter().find(|quotes| self.eat(quotes))
        {
            self.skip_past(quotes);
            return quotes.chars().next();
        }
        if word.starts_with(is_name_start) && self.eat("$") {
            self.take_while(is_name_char);
            return Some('$');
        }
        let symbol = word.is_empty().then(|| self.bump())??;
        match symbol {
            '\'' | '"' | '`' => self.skip_past(symbol.encode_utf8(&mut [0; 4])),
            '?' => _ = self.take_while(char::is_numeric),
            '$' => {
                let tag = self.take_while(is_word_char);
                if self.eat("$") {
                    self.skip_past(&format!("${tag}$"));
                }
            }
            _ => {}
        }
        Some(symbol)
    }

    /// Moves past white space and comments.
    pub fn skip_blanks(&mut self) {
        // Block comments nest.
        let mut depth = 0;
        while let Some(next) = self.peek() {
            match next {
                '/' if self.eat("/*") => depth += 1,
                '*' if depth > 0 && self.eat("*/") => depth -= 1,
                '-' if depth == 0 && self.eat("--") => self.skip_past("\n"),
                _ if depth > 0 || next.is_whitespace() => _ = self.bump(),
                _ => return,
            }
        }
    }
}

pub(super) fn is_word_char(next: char) -> bool {
    next.is_alphanumeric() || next == '_'
}

pub(super) fn is_name_start(next: char) -> bool {
    next.is_alphabetic() || next == '_'
}

/// Whether `next` can be in a name that has no quotes.
pub(super) fn is_name_char(next: char) -> bool {
    is_name_start(next) || next.is_ascii_digit() || next == '$'
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}
