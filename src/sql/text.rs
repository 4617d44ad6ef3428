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

    /// Moves past the symbol at the cursor and returns it, unless a `word` has just been read. If the symbol opens a
    /// string or a quoted name, moves past all of that. The word `E` counts as the start of a string, and a `$`
    /// continues a name.
    pub fn skip_after(&mut self, word: &str) -> Option<char> {
        if word.eq_ignore_ascii_case("e") && self.peek() == Some('\'') {
            // Backslashes are still escapes after a doubled quote.
            while self.eat("'") {
                while self.bump().is_some_and(|next| if next == '\\' { self.bump().is_some() } else { next != '\'' }) {}
            }
            return Some('\'');
        }
        if word.starts_with(|first: char| !first.is_ascii_digit()) && self.eat("$") {
            self.take_while(|next| is_word_char(next) || next == '$');
            return Some('$');
        }
        let symbol = word.is_empty().then(|| self.bump())??;
        match symbol {
            '\'' | '"' | '`' => self.skip_past(symbol.encode_utf8(&mut [0; 4])),
            '$' if !self.peek().is_some_and(|next| next.is_ascii_digit()) => {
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
