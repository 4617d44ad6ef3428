//! Reads a number by a template. As in PostgreSQL, each token takes what fits it and passes over what does not.

use bigdecimal::BigDecimal;

use super::template::{Template, Token};
use crate::error::{Code, Result, abbreviate};
use crate::types::numeric;

/// Computes `to_number`. Returns `None` for an empty template.
pub(super) fn number(text: &str, template: &Template) -> Result<Option<BigDecimal>> {
    if template.has_exponent || template.is_roman {
        return Err(Code::Unsupported.error("\"EEEE\" and \"RN\" are not supported for input"));
    }
    if template.tokens.is_empty() {
        return Ok(None);
    }
    let mut reader = Reader { template, rest: text.as_bytes(), sign: None, digits: String::new(), places: None };
    template.tokens.iter().for_each(|&token| reader.read(token));
    let Reader { sign, digits, places, .. } = reader;
    let places = places.unwrap_or(0);
    if digits.trim_start_matches('0').len() > template.whole_digits + places {
        return Err(numeric::overflow());
    }
    let minus = if sign == Some(b'-') { "-" } else { "" };
    let invalid = || Code::InvalidText.error(format!("invalid input for type numeric: \"{}\"", abbreviate(text)));
    numeric::parse(&format!("{minus}{digits}e-{}", places + template.shift)).map(Some).ok_or_else(invalid)
}

/// The state of reading a text by a template.
struct Reader<'a> {
    template: &'a Template,
    rest: &'a [u8],
    sign: Option<u8>,
    digits: String,
    /// How many of the digits follow the point, once that has been read.
    places: Option<usize>,
}

impl Reader<'_> {
    fn read(&mut self, token: Token) {
        match token {
            Token::Nine | Token::Zero | Token::Point => self.cell(token),
            Token::GroupSeparator if !self.template.is_fill_mode => _ = self.eat(b","),
            Token::Minus | Token::Sign if self.eat(b"-").is_some() => self.sign = Some(b'-'),
            Token::Plus | Token::Sign if self.eat(b"+").is_some() => self.sign = Some(b'+'),
            Token::Minus | Token::Plus | Token::Sign | Token::Currency => self.skip_symbol(),
            Token::Ordinal(_) if !self.template.has_point => (0..2).for_each(|_| self.skip_symbol()),
            Token::Literal(_) => self.skip_character(),
            _ => {}
        }
    }

    /// Reads one digit position of the template: a blank, a sign, and a digit or the point, each if it is there.
    fn cell(&mut self, token: Token) {
        let template = self.template;
        self.eat(b" ");
        if token != Token::Point && self.sign.is_none() && self.digits.is_empty() {
            self.sign =
                self.eat(b"+-").or_else(|| template.has_brackets.then(|| self.eat(b"<")).flatten().map(|_| b'-'));
        }
        let Some(&next) = self.rest.split_off_first() else { return };
        let is_point = next == b'.' && template.has_point && self.places.is_none();
        match next {
            b'0'..=b'9' if self.places == Some(template.places) => return,
            b'0'..=b'9' => {
                self.digits.push(next.into());
                self.places = self.places.map(|places| places + 1);
            }
            _ if is_point => self.places = Some(0),
            _ => {}
        }
        if self.sign.is_none() && !self.digits.is_empty() {
            self.sign = match next.is_ascii_digit() || is_point {
                true if template.digits_before_sign.is_some() => self.eat(b"+-"),
                false if template.has_minus || template.has_plus => Some(next).filter(|next| b"+-".contains(next)),
                _ => None,
            };
        }
    }

    fn eat(&mut self, expected: &[u8]) -> Option<u8> {
        let (&next, rest) = self.rest.split_first().filter(|(next, _)| expected.contains(next))?;
        self.rest = rest;
        Some(next)
    }

    /// Skips a character unless it could be part of the number.
    fn skip_symbol(&mut self) {
        if self.rest.first().is_some_and(|next| !b"0123456789.,+-".contains(next)) {
            self.skip_character();
        }
    }

    fn skip_character(&mut self) {
        let width = self.rest.first().map_or(0, |first| first.leading_ones().max(1) as usize);
        self.rest = self.rest.get(width..).unwrap_or_default();
    }
}
