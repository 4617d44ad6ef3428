//! Numbers as people write them: with a decimal point or a decimal comma, with marks between their thousands, and, as
//! in the files of banks and spreadsheets, with a currency, a percent sign, brackets or a trailing minus.

use std::borrow::Cow;

use super::limits::MAX_VALUE_BYTES;
use super::options::FileOptions;

/// How a column writes its numbers: the decimal mark, and the mark between thousands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// The codes of ISO 4217, and those of the most traded crypto assets. Codes that are everyday words, such as `ALL` and
/// `TOP`, are left out.
const CODES: &str = "AED AFN ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD \
    CDF CHF CLP CNH CNY COP CRC CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GBX GEL GHS GIP GMD GNF GTQ GYD \
    HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL \
    LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN \
    PYG QAR RMB RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SRD SSP STN SYP SZL THB TJS TMT TND TRY TTD TWD TZS \
    UAH UGX USD UYU UZS VES VND VUV WST XAF XAG XAU XCD XOF XPF YER ZAR ZMW \
    ADA BCH BNB BTC BUSD DAI DOGE ETH FDUSD LTC SOL TRX USDC USDT XBT XRP";
/// The currency signs that are written in letters. Each may end in a point.
const WORDS: &str = "kr Kr zł Kč Ft lei лв руб р грн din Rs Rp RM Fr SFr TL R S/ GBp 円 元 원";
pub(super) const CREDIT_OR_DEBIT: &str = "CR/DR";
const MINUS_SIGNS: [char; 3] = ['-', '−', '–'];

/// A number that has been separated from the currency, sign or brackets around it.
pub(super) struct Amount {
    /// The digits and their marks, after a minus sign if the amount is negative.
    pub number: String,
    /// The currency, the percent sign or [`CREDIT_OR_DEBIT`]. It may be empty.
    pub unit: String,
    /// Whether the text could just as well be an identifier, such as `CAD1207`.
    pub may_be_label: bool,
}

fn is_symbol(next: char) -> bool {
    matches!(next, '$' | '¢'..='¥' | '֏' | '৳' | '฿' | '៛' | '\u{20a0}'..='\u{20c0}' | '﷼' | '￠'..='￡' | '￥'..='￦')
}

fn is_currency(name: &str) -> bool {
    // A country may stand beside a symbol, as in `US$` and `$CA`.
    let symbol = name.trim_matches(|next: char| next.is_ascii_uppercase() || next == ' ');
    let is_marked = symbol.chars().count() == 1 && symbol.starts_with(is_symbol) && name.len() - symbol.len() <= 4;
    is_marked
        || WORDS.split(' ').any(|word| word == name.strip_suffix('.').unwrap_or(name))
        || (3..=5).contains(&name.len()) && CODES.split(' ').any(|code| code == name)
}

/// Strips signs, brackets, spaces and direction marks from the text before or after a number, which leaves its unit.
fn unit_in(affix: &str) -> &str {
    affix.trim_matches(|next: char| {
        next.is_whitespace() || MINUS_SIGNS.contains(&next) || matches!(next, '+' | '(' | ')' | '\u{200e}' | '\u{200f}')
    })
}

/// Turns the full-width digits and marks of East Asian keyboards into ASCII.
fn half_width(text: &str) -> Cow<'_, str> {
    const FULL_WIDTH_OFFSET: u32 = '！' as u32 - '!' as u32;
    let narrow = |next: char| match next {
        '！'..='～' => char::from_u32(next as u32 - FULL_WIDTH_OFFSET).unwrap_or(next),
        _ => next,
    };
    if text.is_ascii() { text.into() } else { text.chars().map(narrow).collect() }
}

impl Amount {
    /// Parses an amount. Returns `None` for a bare number, and for a text that is no amount. The caller checks the
    /// digits themselves.
    #[inline]
    pub fn of(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [b'0'..=b'9'] | [b'0'..=b'9', .., b'0'..=b'9'] => None,
            [b'-' | b'+', b'0'..=b'9'] | [b'-' | b'+', b'0'..=b'9', .., b'0'..=b'9'] => None,
            _ if text.len() > MAX_VALUE_BYTES => None,
            _ => Self::parse(&half_width(text)),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let is_digit = |next: char| next.is_ascii_digit();
        let (Some(mut start), Some(last)) = (text.find(is_digit), text.rfind(is_digit)) else {
            // A spreadsheet's accounting format writes zero as `$ -`.
            let is_zero = text.matches(MINUS_SIGNS).count() == 1 && unit_in(text).contains(is_symbol);
            let unit = Some(unit_in(text)).filter(|unit| is_zero && is_currency(unit))?;
            return Some(Self { number: "0".into(), unit: unit.into(), may_be_label: false });
        };
        // The point of `$.50` belongs to the number, and that of `Rs.50` does not.
        if text[..start].strip_suffix(['.', ',']).is_some_and(|rest| !rest.ends_with(char::is_alphabetic)) {
            start -= 1;
        }
        let (before, digits, after) = (&text[..start], &text[start..=last], &text[last + 1..]);
        // The dash of `12,-` stands for no cents, and is no minus sign.
        let no_cents = after.strip_prefix(['.', ',']).filter(|rest| rest.starts_with(MINUS_SIGNS));
        let after = no_cents.map_or(after, |rest| rest.trim_start_matches(MINUS_SIGNS));
        // A bank statement marks each amount as a credit or a debit.
        let side = ["CR", "Cr", "DR", "Dr"]
            .into_iter()
            .find(|side| after.strip_suffix(side).is_some_and(|rest| !rest.ends_with(char::is_alphabetic)));
        let after = &after[..after.len() - side.map_or(0, str::len)];
        let is_debit = side.is_some_and(|side| side.starts_with('D'));
        let has_cents = matches!(digits.as_bytes(), [.., b'.' | b',', _, _]);
        let count = |marks: &[char]| before.matches(marks).count() + after.matches(marks).count();
        let (minuses, brackets) = (count(&MINUS_SIGNS), usize::from(before.contains('(') && after.contains(')')));
        let (prefix, suffix) = (unit_in(before), unit_in(after));
        let is_amount = minuses + brackets + count(&['+']) + usize::from(side.is_some()) <= 1
            && count(&['(', ')']) == 2 * brackets
            // `65+` is an age group, not an amount.
            && (has_cents || !after.contains('+'))
            && (prefix.is_empty() || is_currency(prefix))
            && (suffix.is_empty() || suffix == "%" || is_currency(suffix));
        is_amount.then(|| Self {
            number: [if is_debit || minuses + brackets > 0 { "-" } else { "" }, digits].concat(),
            unit: [prefix, suffix, side.map_or("", |_| CREDIT_OR_DEBIT)].concat(),
            may_be_label: !has_cents && before.ends_with(char::is_alphabetic),
        })
    }
}
