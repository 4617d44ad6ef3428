//! Finds and parses the text inside `PATTERN (…)`.

use std::borrow::Cow;
use std::collections::HashMap;

use super::text::{Cursor, is_word_char};
use crate::error::{Code, Error, Place, Result};
use crate::pattern::{Anchor, Pattern, Quantifier, Variable};

const MAX_DEPTH: usize = 100;
const MAX_VARIABLES: usize = 10_000;

/// The position of a pattern in the text. It is parsed later, because whether `TIMEOUT` is a variable is not known
/// until `DEFINE` has been read.
#[derive(Clone)]
pub(super) struct PatternText<'a>(Cursor<'a>);

/// Returns `text` with every pattern replaced by blanks, so that all else keeps its position. Also returns the
/// patterns, by the position of their word `PATTERN`.
pub(super) fn cut_out(text: &str) -> Result<(Cow<'_, str>, HashMap<Place, PatternText<'_>>)> {
    let (mut patterns, mut blanked, mut copied) = (HashMap::new(), String::new(), 0);
    // The depths of the clauses whose patterns are still to come.
    let (mut depth, mut clauses) = (0_usize, Vec::new());
    let mut cursor = Cursor::new(text);
    loop {
        cursor.skip_blanks();
        let place = cursor.place;
        let word = cursor.take_while(is_word_char);
        if let Some(symbol) = cursor.skip_after(word) {
            if symbol == '(' {
                depth += 1;
            } else if symbol == ')' {
                clauses.pop_if(|open| *open == depth);
                depth = depth.saturating_sub(1);
            }
        } else if word.is_empty() {
            break;
        } else if word.eq_ignore_ascii_case("match_recognize") && opens_parenthesis(&mut cursor) {
            clauses.push(depth + 1);
        } else if word.eq_ignore_ascii_case("pattern")
            && clauses.last() == Some(&depth)
            && opens_parenthesis(&mut cursor)
        {
            clauses.pop();
            let start = cursor.clone();
            PatternParser::new(&mut cursor, false).parenthesized()?;
            blanked.push_str(&text[copied..start.offset]);
            blanked.extend(text[start.offset..cursor.offset].chars().map(|next| if next == '\n' { next } else { ' ' }));
            copied = cursor.offset;
            patterns.insert(place, PatternText(start));
        }
    }
    let text = if patterns.is_empty() { Cow::Borrowed(text) } else { Cow::Owned(blanked + &text[copied..]) };
    Ok((text, patterns))
}

fn opens_parenthesis(cursor: &mut Cursor<'_>) -> bool {
    cursor.skip_blanks();
    cursor.peek() == Some('(')
}

impl PatternText<'_> {
    pub fn place(&self) -> Place {
        self.0.place
    }

    /// Returns the pattern, and the names of its variables.
    pub fn parse(&self, timeout_is_anchor: bool) -> Result<(Pattern, Vec<String>)> {
        let mut cursor = self.0.clone();
        let mut parser = PatternParser::new(&mut cursor, timeout_is_anchor);
        Ok((parser.parenthesized()?, parser.variables))
    }
}

/// A recursive-descent parser of one pattern, which numbers its variables in the order in which they appear.
struct PatternParser<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    timeout_is_anchor: bool,
    variables: Vec<String>,
    depth: usize,
}

impl<'c, 'a> PatternParser<'c, 'a> {
    fn new(cursor: &'c mut Cursor<'a>, timeout_is_anchor: bool) -> Self {
        Self { cursor, timeout_is_anchor, variables: Vec::new(), depth: 0 }
    }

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
            self.cursor.skip_blanks();
            let (place, symbol) = (self.cursor.place, self.cursor.peek().unwrap_or(' '));
            if self.quantifier()?.is_some() {
                return Err(Code::Syntax
                    .error(format!("syntax error in PATTERN: the quantifier {symbol} follows another quantifier"))
                    .with_hint("To repeat a repetition, put it in parentheses, as in (A+)*.")
                    .at(place));
            }
        }
        match terms.len() {
            0 => Err(self.unexpected(expected).with_hint("The empty pattern is written ().")),
            1 => Ok(terms.remove(0)),
            _ => Ok(Pattern::Sequence(terms)),
        }
    }

    fn primary(&mut self) -> Result<Option<Pattern>> {
        self.cursor.skip_blanks();
        Ok(Some(match self.cursor.peek() {
            Some('(') => self.parenthesized()?,
            _ if self.eat("^") => Pattern::Anchor(Anchor::Start),
            _ if self.eat("$") => Pattern::Anchor(Anchor::End),
            _ if self.eat("{-") => {
                let body = self.alternatives()?;
                self.expect("-}")?;
                Pattern::Exclude(Box::new(body))
            }
            Some('"') => {
                let name = self.quoted_name()?;
                self.variable(name)?
            }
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

    fn quoted_name(&mut self) -> Result<String> {
        let mut parts = Vec::new();
        while self.cursor.eat("\"") {
            parts.push(self.cursor.take_while(|next| next != '"'));
            self.expect("\"")?;
        }
        Ok(parts.join("\""))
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
        self.cursor.skip_blanks();
        let (min, max) = match () {
            () if self.eat("*") => (0, None),
            () if self.eat("+") => (1, None),
            () if self.eat("?") => (0, Some(1)),
            () if self.cursor.peek() == Some('{') && !self.cursor.rest().starts_with("{-") => self.bounds()?,
            () => return Ok(None),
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
        match max {
            Some(0) => Err(Code::Syntax
                .error("a quantifier's upper bound must be at least 1")
                .with_hint("Leave the term out, or write the empty pattern ().")
                .at(place)),
            Some(max) if max < min => Err(Code::Syntax
                .error(format!("a quantifier's lower bound, {min}, is above its upper bound, {max}"))
                .with_hint(format!("Write {{{max},{min}}}."))
                .at(place)),
            _ => Ok((min, max)),
        }
    }

    fn number(&mut self) -> Result<Option<u32>> {
        self.cursor.skip_blanks();
        let place = self.cursor.place;
        match self.cursor.take_while(|next| next.is_ascii_digit()) {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| {
                Code::LimitExceeded.error(format!("the quantifier's bound {digits} is too large")).at(place)
            }),
        }
    }
}
