//! Writes a number by a template.

use std::fmt::Write;

use arrow::datatypes::DataType;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::template::{Template, Token};
use crate::error::{Code, Result};
use crate::expr::functions::kernel::ordinal_suffix;
use crate::types::rows::out_of_range;

/// The characters of the longest Roman numeral.
const ROMAN_WIDTH: usize = 15;

pub(super) fn exact(value: BigDecimal, template: &Template) -> Result<String> {
    let rounded = |value: &BigDecimal, places: usize| value.with_scale_round(places as i64, RoundingMode::HalfUp);
    let shifted = |by: i64| {
        let (digits, scale) = value.as_bigint_and_exponent();
        BigDecimal::new(digits, scale - by)
    };
    if template.is_roman {
        roman(rounded(&value, 0).to_i64().unwrap_or(0), template)
    } else if template.has_exponent {
        let exponent = if value.is_zero() { 0 } else { value.digits() as i64 - value.fractional_digit_count() - 1 };
        Ok(scientific(&rounded(&shifted(-exponent), template.places).to_plain_string(), exponent))
    } else {
        lay_out(&rounded(&shifted(template.shift as i64), template.places).to_plain_string(), template.places, template)
    }
}

/// PostgreSQL gives an `INTEGER` its exponent as it does a float, so that a tie is rounded to the even digit.
pub(super) fn integer(value: i64, template: &Template) -> Result<String> {
    // PostgreSQL computes the factor of a `V` as an `INTEGER` too.
    if template.shift > i32::MAX.ilog10() as usize {
        return Err(out_of_range(&DataType::Int32));
    }
    if template.has_exponent { double(value as f64, template) } else { exact(value.into(), template) }
}

pub(super) fn real(value: f64, template: &Template) -> Result<String> {
    float(value, f64::from(value as f32 * 10_f64.powf(template.shift as f64) as f32), f32::DIGITS, template)
}

pub(super) fn double(value: f64, template: &Template) -> Result<String> {
    float(value, value * 10_f64.powf(template.shift as f64), f64::DIGITS, template)
}

/// Writes a float, with no more places than its type has `accurate_digits` for.
fn float(value: f64, shifted: f64, accurate_digits: u32, template: &Template) -> Result<String> {
    let Template { whole_digits, places, .. } = *template;
    if template.is_roman {
        return roman(value.round_ties_even() as i64, template);
    }
    if template.has_exponent {
        return Ok(match format!("{value:.places$e}").split_once('e') {
            Some((digits, exponent)) => scientific(digits, exponent.parse().unwrap_or_default()),
            None => format!(" {}.{}", "#".repeat(whole_digits), "#".repeat(places + 4)),
        });
    }
    let text = |value: f64, places: usize| format!("{value:.places$}").replace("inf", "Infinity");
    let places = places.min((accurate_digits as usize).saturating_sub(text(shifted.abs(), 0).len()));
    lay_out(&text(shifted, places), places, template)
}

fn scientific(digits: &str, exponent: i64) -> String {
    format!("{}{digits}e{exponent:+03}", if digits.starts_with('-') { "" } else { " " })
}

fn roman(value: i64, template: &Template) -> Result<String> {
    const DIGITS: [[&str; 10]; 4] = [
        ["", "M", "MM", "MMM", "", "", "", "", "", ""],
        ["", "C", "CC", "CCC", "CD", "D", "DC", "DCC", "DCCC", "CM"],
        ["", "X", "XX", "XXX", "XL", "L", "LX", "LXX", "LXXX", "XC"],
        ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"],
    ];
    let numeral: String = match value {
        1..4000 => DIGITS.iter().zip([1000, 100, 10, 1]).map(|(of, unit)| of[(value / unit % 10) as usize]).collect(),
        _ => "#".repeat(ROMAN_WIDTH),
    };
    let (width, mut out) = (if template.is_fill_mode { 0 } else { ROMAN_WIDTH }, String::new());
    for token in &template.tokens {
        match token {
            Token::Roman(true) => _ = write!(out, "{numeral:>width$}"),
            Token::Roman(false) => _ = write!(out, "{:>width$}", numeral.to_lowercase()),
            Token::Literal(literal) => out.push(*literal),
            Token::FillMode => {}
            _ => return Err(Code::Unsupported.error("\"RN\" can be combined only with \"FM\" and literal text")),
        }
    }
    Ok(out)
}

/// Writes a number that has been rounded to so many `places`.
fn lay_out(number: &str, places: usize, template: &Template) -> Result<String> {
    let layout = Layout::new(number.trim_start_matches('-'), places, template);
    let (is_negative, blank) = (number.starts_with('-'), (!template.is_fill_mode).then_some(' '));
    let sign = if is_negative { '-' } else { '+' };
    // These are the signs or brackets before the digits, and after the last cell.
    let (opening, closing) = match template.digits_before_sign {
        Some(before) if before < template.whole_digits => (Some(sign), None),
        Some(_) => (None, Some(sign)),
        None if template.has_minus => (None, None),
        None if template.has_brackets && is_negative => (Some('<'), Some('>')),
        None if template.has_brackets => (blank, blank),
        None if is_negative => (Some('-'), None),
        None => (blank, None),
    };
    let first_shown = layout.padding + usize::from(layout.hides_zero);
    let opening_cell = template.first_zero.map_or(first_shown, |zero| zero.min(layout.padding));
    let cells = template.whole_digits + places + usize::from(template.has_point);
    let (mut out, mut cell, mut follows_digit) = (String::new(), 0, false);
    for &token in &template.tokens {
        match token {
            Token::Nine | Token::Zero | Token::Point => {
                out.extend(opening.filter(|_| cell == opening_cell));
                // PostgreSQL's text ends where the template has a cell that the number has nothing for.
                let Some(shown) = layout.cell(cell, token) else { break };
                follows_digit = matches!(shown, Cell::Digit(_));
                out.extend(match shown {
                    Cell::Digit(character) | Cell::Other(character) => Some(character),
                    Cell::Blank => blank,
                });
                cell += 1;
                out.extend(closing.filter(|_| cell == cells));
            }
            Token::GroupSeparator => out.extend(if follows_digit { Some(',') } else { blank }),
            Token::Minus | Token::Sign if is_negative => out.push('-'),
            Token::Plus | Token::Sign if !is_negative => out.push('+'),
            Token::Minus | Token::Plus => out.extend(blank),
            Token::Ordinal(is_upper) if !is_negative && !template.has_point && !layout.digits.starts_with('#') => {
                if !layout.digits.ends_with(|last: char| last.is_ascii_digit()) {
                    return Err(Code::InvalidText.error(format!("\"{}\" is not a number", layout.digits)));
                }
                out.push_str(ordinal_suffix(&layout.digits, is_upper));
            }
            Token::Currency => out.push(' '),
            Token::Literal(literal) => out.push(literal),
            _ => {}
        }
    }
    Ok(out)
}

/// What one digit position of a template shows.
enum Cell {
    Digit(char),
    /// A character after which a group separator is not shown.
    Other(char),
    Blank,
}

/// How a number fills the cells of a template, which are its `9`s, its `0`s and its point.
struct Layout<'t> {
    template: &'t Template,
    /// The digits and the point. Each digit is `#` if the number does not fit.
    digits: String,
    /// The cells before the first digit.
    padding: usize,
    /// The index in `digits` after which the fill mode drops zeros.
    last_kept: Option<usize>,
    /// Whether the zero of a number such as 0.5 is left out.
    hides_zero: bool,
}

impl<'t> Layout<'t> {
    fn new(digits: &str, places: usize, template: &'t Template) -> Self {
        let (digits, padding) = match template.whole_digits.checked_sub(digits.find('.').unwrap_or(digits.len())) {
            Some(padding) => (digits.to_string(), padding),
            None => (format!("{}.{}", "#".repeat(template.whole_digits), "#".repeat(places)), 0),
        };
        let last_kept = (template.is_fill_mode && template.has_point && digits.contains('.')).then(|| {
            let required = template.digits_to_last_zero.saturating_sub(padding).min(digits.len() - 1);
            required.max(digits.trim_end_matches('0').len() - 1)
        });
        let keeps_no_places = last_kept.is_some() && last_kept == digits.find('.');
        let hides_zero = template.first_zero.is_none() && digits.starts_with('0') && places > 0 && !keeps_no_places;
        Self { template, digits, padding, last_kept, hides_zero }
    }

    /// Returns what a cell shows, or `None` if the number has no digits left for it.
    fn cell(&self, cell: usize, token: Token) -> Option<Cell> {
        let Some(index) = cell.checked_sub(self.padding) else {
            let is_zero = self.template.first_zero.is_some_and(|first| first <= cell);
            return Some(if is_zero { Cell::Digit('0') } else { Cell::Blank });
        };
        Some(match self.digits.as_bytes().get(index) {
            Some(b'.') => Cell::Other('.'),
            _ if token != Token::Zero && self.last_kept.is_some_and(|last| index > last) => Cell::Blank,
            _ if index == 0 && self.hides_zero => Cell::Blank,
            Some(b'0') if index == 0 && self.template.first_zero.is_none() && self.last_kept.is_some() => {
                Cell::Other('0')
            }
            digit => Cell::Digit(char::from(*digit?)),
        })
    }
}
