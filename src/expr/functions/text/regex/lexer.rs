//! Reads the parts of a pattern that do not nest: characters, escapes, classes and quantifiers.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Dot, Hir, HirKind, Look};

use super::options::{Options, invalid, too_complex, unsupported};
use crate::error::{Error, Result};
use crate::expr::functions::text::strings::{lower, upper};

/// The most that a bound such as `{1,9}` can count.
const MAX_REPETITIONS: u32 = 255;
const MAX_CLASS_RANGES: usize = 1 << 16;

/// The named classes in the syntax of `regex-syntax`. They hold what they hold in PostgreSQL with a UTF-8 locale.
const CLASSES: [(&str, &str); 14] = [
    ("alnum", r"[\p{Alphabetic}\d]"),
    ("alpha", r"[\p{Alphabetic}\d--0-9]"),
    ("ascii", r"[\x00-\x7f]"),
    ("blank", r"[ \t]"),
    ("cntrl", r"\p{Cc}"),
    ("digit", "[0-9]"),
    ("graph", r"[[^\p{Cc}\p{Cn}\s]\xa0\u2007\u202f]"),
    ("lower", r"[\p{Lowercase}\u01c5\u01c8\u01cb\u01f2]"),
    ("print", r"[^\p{Cc}\p{Cn}\u2028\u2029]"),
    ("punct", r"[[^\p{Cc}\p{Cn}\s\p{Alphabetic}\d]\xa0\u2007\u202f]"),
    ("space", r"[\s--\x85\xa0\u2007\u202f]"),
    ("upper", r"[\p{Uppercase}\p{Lt}]"),
    ("word", r"[\p{Alphabetic}\d_]"),
    ("xdigit", "[0-9a-fA-F]"),
];

/// A repetition, such as `*`, `+?` or `{2,5}`.
pub(super) struct Quantifier {
    pub min: u32,
    pub max: Option<u32>,
    /// Whether the repetition is greedy. It is `None` for `{n}`, which takes the preference of its operand.
    pub is_greedy: Option<bool>,
}

/// What an escape or a member of a class stands for.
enum Item {
    Character(char),
    Class(ClassUnicode),
}

/// A lexer over the rest of a pattern.
pub(super) struct Lexer<'p> {
    pub rest: &'p str,
    pub options: Options,
}

impl Lexer<'_> {
    pub fn eat(&mut self, expected: &str) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|next| self.rest = &self.rest[next.len_utf8()..])
    }

    /// Skips comments, and white space if the pattern is expanded.
    fn skip_ignored(&mut self) {
        loop {
            self.skip_space();
            let end = match self.rest {
                rest if rest.starts_with("(?#") => ')',
                rest if rest.starts_with('#') && self.options.is_expanded => '\n',
                _ => return,
            };
            self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn skip_space(&mut self) {
        self.rest = if self.options.is_expanded { self.rest.trim_start() } else { self.rest };
    }

    /// Reads up to so many digits. A number that is too large for its type becomes the largest.
    fn number(&mut self, radix: u32, max_digits: usize) -> Option<u32> {
        let length = self.rest.chars().take(max_digits).take_while(|next| next.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        (length > 0).then(|| u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    pub fn quantifier(&mut self) -> Result<Option<Quantifier>> {
        self.skip_ignored();
        let (min, max, has_preference) = match () {
            () if self.eat("*") => (0, None, true),
            () if self.eat("+") => (1, None, true),
            () if self.eat("?") => (0, Some(1), true),
            () => {
                let start = self.rest;
                // A brace that no digit follows stands for itself.
                let Some(min) = self.eat("{").then(|| self.count()).flatten() else {
                    self.rest = start;
                    return Ok(None);
                };
                let has_comma = self.eat(",");
                let max = if has_comma { self.count() } else { Some(min) };
                if !self.eat("}") || !(min..=MAX_REPETITIONS).contains(&max.unwrap_or(min)) {
                    return Err(invalid("invalid repetition count(s)"));
                }
                (min, max, has_comma)
            }
        };
        let is_greedy = !self.eat("?");
        Ok(Some(Quantifier { min, max, is_greedy: has_preference.then_some(is_greedy) }))
    }

    fn count(&mut self) -> Option<u32> {
        self.skip_space();
        self.number(10, usize::MAX).inspect(|_| self.skip_space())
    }

    /// Reads what matches a place and no character. `\b`, `\B` and `\z` mean what they mean in Perl.
    pub fn assertion(&mut self) -> Option<Look> {
        let by_line = self.options.anchors_lines;
        let assertions: [(&[&str], Look); _] = [
            (&["^"], if by_line { Look::StartLF } else { Look::Start }),
            (&["$"], if by_line { Look::EndLF } else { Look::End }),
            (&[r"\A"], Look::Start),
            (&[r"\Z", r"\z"], Look::End),
            (&[r"\m", "[[:<:]]"], Look::WordStartUnicode),
            (&[r"\M", "[[:>:]]"], Look::WordEndUnicode),
            (&[r"\y", r"\b"], Look::WordUnicode),
            (&[r"\Y", r"\B"], Look::WordUnicodeNegate),
        ];
        assertions.into_iter().find(|(spellings, _)| spellings.iter().any(|it| self.eat(it))).map(|(_, look)| look)
    }

    /// Reads an item that matches one character. `groups` is the number of groups that have begun so far, which tells
    /// an octal `\12` from a back reference.
    pub fn character(&mut self, groups: usize) -> Result<Hir> {
        let item = match self.next() {
            Some('.') if self.options.stops_at_newline => return Ok(Hir::dot(Dot::AnyCharExceptLF)),
            Some('.') => return Ok(Hir::dot(Dot::AnyChar)),
            Some('[') => Item::Class(self.bracket()?),
            Some('\\') => self.escape(groups)?,
            Some(other) => Item::Character(other),
            None => return Ok(Hir::empty()),
        };
        Ok(match item {
            Item::Character(character) => self.literal(character),
            Item::Class(class) => Hir::class(Class::Unicode(class)),
        })
    }

    pub fn literal(&self, character: char) -> Hir {
        Hir::class(Class::Unicode(self.range(character, character)))
    }

    fn range(&self, first: char, last: char) -> ClassUnicode {
        let mut ranges = vec![ClassUnicodeRange::new(first, last)];
        if self.options.ignores_case {
            // No character beyond Unicode's second plane has a case.
            let others = (first..=last.min('\u{1ffff}')).flat_map(|member| [lower(member), upper(member)]);
            let others = others.filter(|other| !(first..=last).contains(other));
            ranges.extend(others.map(|other| ClassUnicodeRange::new(other, other)));
        }
        ClassUnicode::new(ranges)
    }

    fn escape(&mut self, groups: usize) -> Result<Item> {
        let start = self.rest;
        let code = match self.next().ok_or_else(invalid_escape)? {
            // These letters name the control characters from 7 to 13, as in C.
            letter if let Some(index) = "abtnvfr".find(letter) => Some(7 + index as u32),
            'e' => Some(0x1b),
            'B' => Some('\\'.into()),
            'c' => self.next().map(|letter| u32::from(letter) & 0x1f),
            'x' if self.eat("{") => self.number(16, usize::MAX).filter(|_| self.eat("}")),
            'x' => self.number(16, usize::MAX),
            letter @ ('u' | 'U') => {
                let digits = if letter == 'u' { 4 } else { 8 };
                self.number(16, digits).filter(|_| start.len() - self.rest.len() > digits)
            }
            first @ '0'..='9' => {
                self.rest = start;
                if first != '0' && self.number(10, usize::MAX).is_some_and(|group| group as usize <= groups.max(9)) {
                    return Err(unsupported("back references"));
                }
                self.rest = start;
                self.number(8, if first <= '3' { 3 } else { 2 })
            }
            letter @ ('d' | 'D') => return shorthand("digit", letter),
            letter @ ('s' | 'S') => return shorthand("space", letter),
            letter @ ('w' | 'W') => return shorthand("word", letter),
            'p' | 'P' => {
                let end = if self.eat("{") { self.rest.find('}') } else { Some(0) };
                self.rest = end.and_then(|end| self.rest.get(end + 1..)).ok_or_else(invalid_escape)?;
                let property = format!("\\{}", &start[..start.len() - self.rest.len()]);
                return parse_class(&property).map(Item::Class).ok_or_else(invalid_escape);
            }
            other => (!other.is_ascii_alphabetic()).then_some(other.into()),
        };
        code.and_then(char::from_u32).map(Item::Character).ok_or_else(invalid_escape)
    }

    /// Reads a class after its opening bracket.
    fn bracket(&mut self) -> Result<ClassUnicode> {
        let (is_negated, mut ranges, mut is_first) = (self.eat("^"), Vec::new(), true);
        let bad_range = || invalid("invalid character range");
        while is_first || !self.eat("]") {
            if !is_first && self.is_at_range() {
                return Err(bad_range());
            }
            is_first = false;
            let members = match self.member()? {
                Item::Character(first) if self.is_at_range() && self.eat("-") => match self.member()? {
                    Item::Character(last) if first <= last => self.range(first, last),
                    _ => return Err(bad_range()),
                },
                Item::Character(only) => self.range(only, only),
                Item::Class(members) => members,
            };
            ranges.extend_from_slice(members.ranges());
            if ranges.len() > MAX_CLASS_RANGES {
                return Err(too_complex());
            }
        }
        ranges.extend((is_negated && self.options.stops_at_newline).then(|| ClassUnicodeRange::new('\n', '\n')));
        Ok(negated_if(is_negated, ClassUnicode::new(ranges)))
    }

    fn is_at_range(&self) -> bool {
        self.rest.starts_with('-') && !self.rest.starts_with("-]")
    }

    fn member(&mut self) -> Result<Item> {
        let unbalanced = || invalid("brackets [] not balanced");
        let Some((_, end)) = [("[:", ":]"), ("[.", ".]"), ("[=", "=]")].into_iter().find(|(start, _)| self.eat(start))
        else {
            return match self.next().ok_or_else(unbalanced)? {
                '\\' => self.escape(0),
                other => Ok(Item::Character(other)),
            };
        };
        let (name, rest) = self.rest.split_once(end).ok_or_else(unbalanced)?;
        self.rest = rest;
        let names_a_case = matches!(name, "lower" | "upper");
        match (end, name.parse::<char>()) {
            (":]", _) => named(if names_a_case && self.options.ignores_case { "alpha" } else { name }).map(Item::Class),
            (".]", Ok(character)) => Ok(Item::Character(character)),
            (_, Ok(character)) => Ok(Item::Class(self.range(character, character))),
            _ => Err(unsupported("named collating elements")),
        }
    }
}

fn invalid_escape() -> Error {
    invalid("invalid escape \\ sequence")
}

fn parse_class(syntax: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(syntax).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        _ => None,
    }
}

fn named(name: &str) -> Result<ClassUnicode> {
    let syntax = CLASSES.iter().find(|(known, _)| *known == name);
    syntax.and_then(|(_, syntax)| parse_class(syntax)).ok_or_else(|| invalid("invalid character class"))
}

/// The class of an escape such as `\d`. A capital letter negates it.
fn shorthand(name: &str, letter: char) -> Result<Item> {
    named(name).map(|class| Item::Class(negated_if(letter.is_ascii_uppercase(), class)))
}

fn negated_if(is_negated: bool, mut class: ClassUnicode) -> ClassUnicode {
    if is_negated {
        class.negate();
    }
    class
}
