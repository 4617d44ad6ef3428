//! Finds and parses the text inside `PATTERN (…)`.

use std::borrow::Cow;
use std::collections::HashMap;

use super::text::{Cursor, is_word_char};
use crate::error::{Code, Error, Place, Result};
use crate::pattern::{Anchor, Pattern, Quantifier, Variable};

const MAX_DEPTH: usize = 100;
const MAX_VARIABLES: usize = 10_000;

/// A cursor at the start of each pattern, by the position of its word `PATTERN`. A pattern is parsed later, because
/// whether `TIMEOUT` is a variable is not known until `DEFINE` has been read.
pub(super) type Patterns<'a> = HashMap<Place, Cursor<'a>>;

/// Returns `text` with every pattern replaced by blanks, so that all else keeps its position, and the patterns.
pub(super) fn cut_out(text: &str) -> Result<(Cow<'_, str>, Patterns<'_>)> {
    let (mut patterns, mut blanked, mut copied) = (HashMap::new(), String::new(), 0);
    // The depths of the clauses whose patterns are still to come.
    let (mut depth, mut clauses) = (0_usize, Vec::new());
    let mut cursor = Cursor::new(text);
    loop {
        cursor.skip_blanks();
        let place = cursor.place;
        let word = cursor.take_word();
        let opens = |name, at: &mut Cursor<'_>| word.eq_ignore_ascii_case(name) && at.peek_past_blanks() == Some('(');
        match cursor.skip_after(word) {
            Some('(') => depth += 1,
            Some(')') => {
                clauses.pop_if(|open| *open == depth);
                depth = depth.saturating_sub(1);
            }
            None if word.is_empty() => break,
            None if opens("match_recognize", &mut cursor) => clauses.push(depth + 1),
            None if clauses.last() == Some(&depth) && opens("pattern", &mut cursor) => {
                clauses.pop();
                let start = cursor.clone();
                parse(&mut cursor, false)?;
                let pattern = &text[start.offset..cursor.offset];
                blanked.push_str(&text[copied..start.offset]);
                blanked.extend(pattern.chars().map(|next| if next == '\n' { next } else { ' ' }));
                copied = cursor.offset;
                patterns.insert(place, start);
            }
            _ => {}
        }
    }
    let text = if patterns.is_empty() { Cow::Borrowed(text) } else { Cow::Owned(blanked + &text[copied..]) };
    Ok((text, patterns))
}

/// Parses the pattern in parentheses at `cursor`. Returns it, and the names of its variables.
pub(super) fn parse(cursor: &mut Cursor<'_>, timeout_is_anchor: bool) -> Result<(Pattern, Vec<String>)> {
    let mut parser = PatternParser { cursor, timeout_is_anchor, variables: Vec::new(), depth: 0 };
    Ok((parser.parenthesized()?, parser.variables))
}

/// A recursive-descent parser of one pattern, which numbers its variables in the order in which they appear.
struct PatternParser<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    timeout_is_anchor: bool,
    variables: Vec<String>,
    depth: usize,
}

impl PatternParser<'_, '_> {
    fn eat(&mut self, expected: &str) -> bool {
        self.cursor.skip_blanks();
        self.cursor.eat(expected)
    }

    fn expect(&mut self, expected: &str) -> Result<()> {
        if self.eat(expected) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    fn unexpected(&self, expected: &str) -> Error {
        let found = self.cursor.peek().map_or("the end of the statement".into(), |next| next.to_string());
        Code::Syntax.error(format!("syntax error in PATTERN: expected {expected}, found {found}")).at(self.cursor.place)
    }

    fn parenthesized(&mut self) -> Result<Pattern> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Pattern::Sequence(Vec::new()));
        }
        let pattern = self.alternatives()?;
        self.expect(")")?;
        Ok(pattern)
    }

    fn alternatives(&mut self) -> Result<Pattern> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let message = format!("the pattern is nested more than {MAX_DEPTH} levels deep");
            return Err(Code::LimitExceeded.error(message).at(self.cursor.place));
        }
        let mut branches = vec![self.sequence("a variable or a group")?];
        while self.eat("|") {
            branches.push(self.sequence("a variable or a group after |")?);
        }
        self.depth -= 1;
        Ok(if branches.len() == 1 { branches.remove(0) } else { Pattern::Alternatives(branches) })
    }

    fn sequence(&mut self, expected: &str) -> Result<Pattern> {
        let mut terms = Vec::new();
        while let Some(primary) = self.primary()? {
            terms.push(match self.quantifier()? {
                Some(quantifier) => Pattern::Repeat(Box::new(primary), quantifier),
                None => primary,
            });
            let (symbol, place) = (self.cursor.peek_past_blanks().unwrap_or(' '), self.cursor.place);
            if self.quantifier()?.is_some() {
                let message = format!("syntax error in PATTERN: the quantifier {symbol} follows another quantifier");
                let hint = "To repeat a repetition, put it in parentheses, as in (A+)*.";
                return Err(Code::Syntax.error(message).with_hint(hint).at(place));
            }
        }
        match terms.len() {
            0 => Err(self.unexpected(expected).with_hint("The empty pattern is written ().")),
            1 => Ok(terms.remove(0)),
            _ => Ok(Pattern::Sequence(terms)),
        }
    }

    fn primary(&mut self) -> Result<Option<Pattern>> {
        Ok(Some(match self.cursor.peek_past_blanks() {
            Some('(') => self.parenthesized()?,
            _ if self.eat("^") => Pattern::Anchor(Anchor::Start),
            _ if self.eat("$") => Pattern::Anchor(Anchor::End),
            _ if self.eat("{-") => {
                let body = self.alternatives()?;
                self.expect("-}")?;
                Pattern::Exclude(Box::new(body))
            }
            Some('"') => self.quoted_variable()?,
            Some(next) if next.is_alphabetic() || next == '_' => {
                match self.cursor.take_while(is_word_char).to_uppercase() {
                    name if name == "PERMUTE" && self.eat("(") => self.permute()?,
                    name if name == "TIMEOUT" && self.timeout_is_anchor => Pattern::Anchor(Anchor::Timeout),
                    name => self.variable(name)?,
                }
            }
            _ => return Ok(None),
        }))
    }

    fn permute(&mut self) -> Result<Pattern> {
        let mut terms = vec![self.alternatives()?];
        while self.eat(",") {
            terms.push(self.alternatives()?);
        }
        self.expect(")")?;
        Ok(Pattern::Permute(terms))
    }

    fn quoted_variable(&mut self) -> Result<Pattern> {
        let mut parts = Vec::new();
        while self.cursor.eat("\"") {
            parts.push(self.cursor.take_while(|next| next != '"'));
            self.expect("\"")?;
        }
        self.variable(parts.join("\""))
    }

    fn variable(&mut self, name: String) -> Result<Pattern> {
        let number = self.variables.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.variables.push(name);
            self.variables.len() - 1
        });
        if number >= MAX_VARIABLES {
            let message = format!("a pattern can have at most {MAX_VARIABLES} variables");
            return Err(Code::LimitExceeded.error(message).at(self.cursor.place));
        }
        Ok(Pattern::Variable(number as Variable))
    }

    fn quantifier(&mut self) -> Result<Option<Quantifier>> {
        let (min, max) = match self.cursor.peek_past_blanks() {
            Some('{') if !self.cursor.rest().starts_with("{-") => self.bounds()?,
            _ if self.eat("*") => (0, None),
            _ if self.eat("+") => (1, None),
            _ if self.eat("?") => (0, Some(1)),
            _ => return Ok(None),
        };
        Ok(Some(Quantifier { min, max, greedy: !self.eat("?") }))
    }

    fn bounds(&mut self) -> Result<(u32, Option<u32>)> {
        let place = self.cursor.place;
        self.expect("{")?;
        let (min, max) = match (self.number()?, self.eat(",")) {
            (min, true) => (min.unwrap_or(0), self.number()?),
            (Some(count), false) => (count, Some(count)),
            (None, false) => return Err(self.unexpected("a number")),
        };
        self.expect("}")?;
        if max == Some(0) {
            let error = Code::Syntax.error("a quantifier's upper bound must be at least 1");
            return Err(error.with_hint("Leave the term out, or write the empty pattern ().").at(place));
        }
        let Some(max) = max.filter(|&max| max < min) else { return Ok((min, max)) };
        let error = Code::Syntax.error(format!("a quantifier's lower bound, {min}, is above its upper bound, {max}"));
        Err(error.with_hint(format!("Write {{{max},{min}}}.")).at(place))
    }

    fn number(&mut self) -> Result<Option<u32>> {
        self.cursor.skip_blanks();
        let place = self.cursor.place;
        let digits = self.cursor.take_while(|next| next.is_ascii_digit());
        let too_large = || Code::LimitExceeded.error(format!("the quantifier's bound {digits} is too large"));
        (!digits.is_empty()).then(|| digits.parse().map_err(|_| too_large().at(place))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_found_after_any_name_string_or_comment() {
        for before in ["a$b$", "a$$", r"E'it''s \' x'", r"1E'\''", r"'a\'", "$x$'$x$", "/* /* */ ' */", "-- '\n"] {
            let text = format!("{before} MATCH_RECOGNIZE (PATTERN (A+))");
            assert_eq!(cut_out(&text).unwrap().0, format!("{before} MATCH_RECOGNIZE (PATTERN     )"));
        }
    }
}
