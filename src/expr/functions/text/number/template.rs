//! A template for numbers, such as `FM9,990.00`.

use crate::error::{Code, Result};

/// The most bytes that a template can have, which bounds the digits that are computed for it.
const MAX_BYTES: usize = 10_000;

/// One keyword or literal character of a template.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Token {
    Literal(char),
    /// `9`, a digit that is left out if it is a leading zero.
    Nine,
    /// `0`, a digit that is always shown.
    Zero,
    Point,
    GroupSeparator,
    Currency,
    /// `S`, a sign that stands directly beside the digits.
    AnchoredSign,
    /// `MI`, which shows a minus sign in a fixed place.
    Minus,
    /// `PL`, which shows a plus sign in a fixed place.
    Plus,
    /// `SG`, which shows either sign in a fixed place.
    Sign,
    /// `PR`, which puts a negative number in angle brackets.
    Brackets,
    /// `FM`, which leaves out padding and trailing zeros.
    FillMode,
    /// `V`, which multiplies by ten for each `9` after it.
    Shift,
    /// `RN`, a Roman numeral, and whether it is in capitals.
    Roman(bool),
    /// `TH`, the suffix of an ordinal number, and whether it is in capitals.
    Ordinal(bool),
    Exponent,
    /// `B`, `C` and `SP`, which PostgreSQL accepts and ignores.
    Ignored,
}

/// The tokens of a template, and what they say about the number as a whole.
#[derive(Default)]
pub(super) struct Template {
    pub tokens: Vec<Token>,
    /// The digits before the point, with those that are shifted there.
    pub whole_digits: usize,
    pub places: usize,
    pub shift: usize,
    /// The index of the first `0` among the digits before the point.
    pub first_zero: Option<usize>,
    /// How many digits there are up to the last `0`.
    pub digits_to_last_zero: usize,
    /// How many digits stand before an `S`. A point counts as one.
    pub digits_before_sign: Option<usize>,
    pub has_point: bool,
    /// Whether there is an `MI` or an `SG`.
    pub has_minus: bool,
    /// Whether there is a `PL`.
    pub has_plus: bool,
    pub has_brackets: bool,
    pub has_shift: bool,
    pub has_exponent: bool,
    pub is_roman: bool,
    pub is_fill_mode: bool,
}

/// Returns the keyword that `text` begins with, and its length. A keyword is all capitals or has none.
fn keyword(text: &str) -> Option<(Token, usize)> {
    let is_upper = text.starts_with(|first: char| first.is_ascii_uppercase());
    let keywords: [(&[&str], Token); _] = [
        (&["9"], Token::Nine),
        (&["0"], Token::Zero),
        (&[".", "d"], Token::Point),
        (&[",", "g"], Token::GroupSeparator),
        (&["l"], Token::Currency),
        (&["mi"], Token::Minus),
        (&["pl"], Token::Plus),
        (&["sg"], Token::Sign),
        (&["b", "c", "sp"], Token::Ignored),
        (&["s"], Token::AnchoredSign),
        (&["pr"], Token::Brackets),
        (&["fm"], Token::FillMode),
        (&["v"], Token::Shift),
        (&["rn"], Token::Roman(is_upper)),
        (&["th"], Token::Ordinal(is_upper)),
        (&["eeee"], Token::Exponent),
    ];
    let begins = |word: &str| {
        let spelled = word.bytes().map(|letter| if is_upper { letter.to_ascii_uppercase() } else { letter });
        spelled.eq(text.bytes().take(word.len()))
    };
    keywords.into_iter().find_map(|(words, token)| Some((token, words.iter().find(|word| begins(word))?.len())))
}

impl Template {
    pub fn parse(source: &str) -> Result<Self> {
        if source.len() > MAX_BYTES {
            return Err(Code::LimitExceeded.error(format!("a template for numbers can have at most {MAX_BYTES} bytes")));
        }
        let (mut template, mut rest, mut is_quoted) = (Self::default(), source.chars(), false);
        loop {
            if !is_quoted && let Some((token, length)) = keyword(rest.as_str()) {
                template.conflict(token).map_or(Ok(()), |conflict| Err(Code::Syntax.error(conflict)))?;
                template.push(token);
                rest.nth(length - 1);
                continue;
            }
            match rest.next() {
                None => return Ok(template),
                Some('"') => is_quoted = !is_quoted,
                Some('\\') if is_quoted || rest.as_str().starts_with('"') => {
                    template.push(Token::Literal(rest.next().unwrap_or('\\')));
                }
                Some(other) => template.push(Token::Literal(other)),
            }
        }
    }

    /// Says why a keyword cannot follow the tokens so far.
    fn conflict(&self, token: Token) -> Option<&'static str> {
        let (has_anchored_sign, has_fixed_sign) = (self.digits_before_sign.is_some(), self.has_minus || self.has_plus);
        let has_sign = has_anchored_sign || has_fixed_sign || self.has_brackets;
        let is_fixed_sign = matches!(token, Token::Minus | Token::Plus | Token::Sign);
        let with_anchored_sign = "cannot use \"S\" and \"PL\"/\"MI\"/\"SG\"/\"PR\" together";
        let with_brackets = "cannot use \"PR\" and \"S\"/\"PL\"/\"MI\"/\"SG\" together";
        Some(match token {
            _ if self.has_exponent => "\"EEEE\" must be the last pattern used",
            Token::Nine | Token::Zero if self.has_brackets => "\"9\" and \"0\" must be ahead of \"PR\"",
            Token::Point if self.has_point => "multiple decimal points",
            Token::Point if self.has_shift => "cannot use \"V\" and decimal point together",
            Token::Shift if self.has_point => "cannot use \"V\" and decimal point together",
            Token::AnchoredSign if has_anchored_sign => "cannot use \"S\" twice",
            Token::AnchoredSign if has_sign => with_anchored_sign,
            _ if is_fixed_sign && has_anchored_sign => with_anchored_sign,
            _ if is_fixed_sign && self.has_brackets => with_brackets,
            Token::Brackets if has_anchored_sign || has_fixed_sign => with_brackets,
            Token::Exponent if has_sign || self.is_fill_mode || self.is_roman || self.has_shift => {
                "\"EEEE\" is incompatible with other formats"
            }
            _ => return None,
        })
    }

    fn push(&mut self, token: Token) {
        self.tokens.push(token);
        match token {
            Token::Nine | Token::Zero if self.has_point => self.places += 1,
            Token::Nine => {
                self.whole_digits += 1;
                self.shift += usize::from(self.has_shift);
            }
            Token::Zero => {
                self.first_zero.get_or_insert(self.whole_digits - self.shift);
                self.whole_digits += 1;
            }
            Token::Point => self.has_point = true,
            Token::AnchoredSign => {
                self.digits_before_sign = Some(self.whole_digits - self.shift + usize::from(self.has_point));
            }
            Token::Minus | Token::Sign => self.has_minus = true,
            Token::Plus => self.has_plus = true,
            Token::Brackets => self.has_brackets = true,
            Token::FillMode => self.is_fill_mode = true,
            Token::Shift => self.has_shift = true,
            Token::Roman(_) => self.is_roman = true,
            Token::Exponent => self.has_exponent = true,
            _ => {}
        }
        if token == Token::Zero {
            self.digits_to_last_zero = self.whole_digits + self.places;
        }
    }
}
