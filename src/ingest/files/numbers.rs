//! Numbers with a decimal point or a decimal comma, and with marks between their thousands.

use std::borrow::Cow;

use super::amounts::Amount;
use super::options::FileOptions;

/// How a column writes its numbers: the decimal mark, and the mark between thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NumberStyle {
    pub point: char,
    /// The mark between thousands. `None` accepts any of the usual ones.
    thousands: Option<char>,
}

/// Returns the styles that the options allow, with the decimal point before the decimal comma.
pub(super) fn styles(options: &FileOptions) -> Vec<NumberStyle> {
    let points = match (options.decimal, options.thousands) {
        (Some(point), _) => vec![point],
        (None, Some('.')) => vec![','],
        (None, Some(',')) => vec!['.'],
        (None, _) => vec!['.', ','],
    };
    points.into_iter().map(|point| NumberStyle { point, thousands: options.thousands }).collect()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// Whether `number` has nothing but digits, and perhaps a sign before them.
pub(super) fn is_whole(number: &str) -> bool {
    !unsigned(number).is_empty() && is_digits(unsigned(number))
}

/// Whether a plain number looks like an identifier: it has a leading zero, or the plus of a telephone number.
pub(super) fn is_code(number: &str) -> bool {
    matches!(unsigned(number).as_bytes(), [b'0', b'0'..=b'9', ..])
        || number.len() > 10 && number.starts_with('+') && is_whole(number)
}

impl NumberStyle {
    /// Like [`NumberStyle::plain`], for a number that may have a currency or brackets around it.
    #[inline]
    pub fn plain_amount(self, text: &str) -> Option<Cow<'_, str>> {
        match Amount::of(text) {
            Some(amount) => self.plain(&amount.number).map(|plain| plain.into_owned().into()),
            None => self.plain(text),
        }
    }

    /// Rewrites `text` with a decimal point and no other marks. Returns `None` if it is no number in this style.
    pub fn plain(self, text: &str) -> Option<Cow<'_, str>> {
        let digits = unsigned(text);
        // Most numbers are plain already.
        match digits.bytes().position(|byte| !byte.is_ascii_digit()) {
            None if !digits.is_empty() => return Some(text.into()),
            Some(at @ 1..) if self.point == '.' && digits.as_bytes()[at] == b'.' && is_digits(&digits[at + 1..]) => {
                return Some(text.into());
            }
            _ => {}
        }
        let (number, exponent) =
            digits.split_at(digits.bytes().position(|byte| byte | 0x20 == b'e').unwrap_or(digits.len()));
        let (whole, fraction) = number.split_once(self.point).unwrap_or((number, ""));
        let is_special = || ["inf", "infinity", "nan"].iter().any(|word| word.eq_ignore_ascii_case(digits));
        let has_digits = !whole.is_empty() || !fraction.is_empty();
        if !(has_digits && is_digits(fraction) && (is_digits(whole) || self.is_grouped(whole))) {
            return is_special().then_some(text.into());
        }
        let (sign, point) = (&text[..text.len() - digits.len()], if whole.len() < number.len() { "." } else { "" });
        let ungrouped = || whole.replace(|next: char| !next.is_ascii_digit(), "");
        let plain: Cow<'_, str> = match is_digits(whole) && (self.point == '.' || point.is_empty()) {
            true => text.into(),
            false => [sign, &ungrouped(), point, fraction, exponent].concat().into(),
        };
        Some(plain).filter(|plain| exponent.is_empty() || plain.parse().is_ok_and(f64::is_finite))
    }

    fn is_grouped(self, whole: &str) -> bool {
        const USUAL: [char; 7] = [',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'];
        let Some(mark) = whole.chars().find(|next| !next.is_ascii_digit()) else { return false };
        let mut groups = whole.split(mark);
        let (first, last) = (groups.next().unwrap_or_default(), groups.next_back().unwrap_or_default());
        // Groups of two come before the last in India.
        let is_inner = |group: &str| is_digits(group) && (group.len() == 3 || group.len() == 2 && mark == ',');
        self.thousands.map_or(USUAL.contains(&mark), |given| given == mark)
            && (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && (last.len() == 3 && is_digits(last))
            && groups.all(is_inner)
    }
}
