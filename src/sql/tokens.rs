//! Helpers for sqlparser's tokens, and corrections where PostgreSQL reads the text differently.

use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Drops white space, and rewrites the tokens that sqlparser would misread.
pub(super) fn correct(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut corrected = Vec::<TokenWithSpan>::with_capacity(tokens.len());
    for mut next in tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        match (corrected.last_mut(), &next.token) {
            // A string continues on the next line. sqlparser would take the second part for an alias.
            (Some(TokenWithSpan { token: Token::SingleQuotedString(text), span }), Token::SingleQuotedString(more))
                if span.end.line < next.span.start.line =>
            {
                text.push_str(more);
                span.end = next.span.end;
                continue;
            }
            (Some(last), Token::Pipe | Token::Ampersand)
                if last.token == Token::Question && last.span.end == next.span.start =>
            {
                last.token = if next.token == Token::Pipe { Token::QuestionPipe } else { Token::QuestionAnd };
                continue;
            }
            (Some(last), Token::LParen) if is_word(last, "MATERIALIZED") => drop_materialized(&mut corrected),
            (Some(last), _) if is_word(last, "AS") || last.token == Token::Period => {}
            (Some(_), Token::Placeholder(mark)) if mark == "?" => next.token = Token::Question,
            // No table inherits from another, so `ONLY` changes nothing.
            (Some(last), _) if is_word(&next, "ONLY") && is_any_word(last, &["FROM", "JOIN", "UPDATE"]) => continue,
            _ if is_any_word(&next, &["PRECEDING", "FOLLOWING"]) => drop_interval_cast(&mut corrected),
            _ if is_any_word(&next, &["ISNULL", "NOTNULL"]) => {
                let words = if is_word(&next, "ISNULL") { "IS NULL" } else { "IS NOT NULL" };
                corrected.extend(words.split(' ').map(|word| TokenWithSpan::new(Token::make_keyword(word), next.span)));
                continue;
            }
            _ => {}
        }
        corrected.push(next);
    }
    drop_qualifiers(&mut corrected);
    split_type_ends(corrected)
}

/// Splits a `>>` that closes two types. sqlparser would give the `[]` of `STRUCT<a STRUCT<b INT>>[]` to the inner one.
fn split_type_ends(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    if !tokens.iter().any(|next| next.token == Token::ShiftRight) {
        return tokens;
    }
    let (mut split, mut depth) = (Vec::with_capacity(tokens.len()), 0_usize);
    for mut next in tokens {
        match next.token {
            Token::Lt if split.last().is_some_and(begins_type) => depth += 1,
            Token::Gt => depth = depth.saturating_sub(1),
            Token::ShiftRight if depth >= 2 => {
                (next.token, depth) = (Token::Gt, depth - 2);
                split.push(next.clone());
            }
            _ => {}
        }
        split.push(next);
    }
    split
}

/// Whether a `<` after `token` opens a type.
pub(super) fn begins_type(token: &TokenWithSpan) -> bool {
    is_any_word(token, &["ARRAY", "STRUCT"])
}

/// Drops the `[NOT] MATERIALIZED` of a `WITH` query, which only advises PostgreSQL's planner.
fn drop_materialized(tokens: &mut Vec<TokenWithSpan>) {
    let words = match &tokens[..] {
        [.., before, _] if is_word(before, "AS") => 1,
        [.., before, not, _] if is_word(before, "AS") && is_word(not, "NOT") => 2,
        _ => 0,
    };
    tokens.truncate(tokens.len() - words);
}

/// Drops the `::INTERVAL` from a quoted offset of a frame. sqlparser already reads such an offset as an interval, and
/// then fails at the cast.
fn drop_interval_cast(tokens: &mut Vec<TokenWithSpan>) {
    if let [.., text, cast, name] = &tokens[..]
        && matches!((&text.token, &cast.token), (Token::SingleQuotedString(_), Token::DoubleColon))
        && is_word(name, "INTERVAL")
    {
        tokens.truncate(tokens.len() - 2);
    }
}

/// Drops the qualifiers that tools add to guard against user-defined operators and collations, which do not exist here.
///
/// It turns `pg_catalog.x` into `x` and `OPERATOR(~)` into `~`, and leaves out a `COLLATE` that changes nothing.
fn drop_qualifiers(tokens: &mut Vec<TokenWithSpan>) {
    let mut kept = 0;
    for index in 0..tokens.len() {
        tokens.swap(kept, index);
        kept += 1;
        kept -= match &mut tokens[..kept] {
            [.., schema, TokenWithSpan { token: Token::Period, .. }] if is_word(schema, "pg_catalog") => 2,
            [.., collate, TokenWithSpan { token: Token::Word(name), .. }]
                if is_word(collate, "COLLATE") && matches!(name.value.as_str(), "default" | "C" | "POSIX") =>
            {
                2
            }
            [.., word, opening, operator, closing]
                if (&opening.token, &closing.token) == (&Token::LParen, &Token::RParen)
                    && is_word(word, "OPERATOR")
                    && !matches!(operator.token, Token::Word(_)) =>
            {
                std::mem::swap(word, operator);
                3
            }
            _ => 0,
        };
    }
    tokens.truncate(kept);
}

/// Whether `token` is the word `expected`, in any letter case and without quotes.
pub(super) fn is_word(token: &TokenWithSpan, expected: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

pub(super) fn is_any_word(token: &TokenWithSpan, words: &[&str]) -> bool {
    words.iter().any(|word| is_word(token, word))
}

/// The index of the parenthesis that closes the first of `tokens`.
pub(super) fn closing_parenthesis<'a>(tokens: impl IntoIterator<Item = &'a TokenWithSpan>) -> Option<usize> {
    let mut depth = 0;
    tokens.into_iter().position(|next| {
        depth += i32::from(next.token == Token::LParen) - i32::from(next.token == Token::RParen);
        depth == 0
    })
}
