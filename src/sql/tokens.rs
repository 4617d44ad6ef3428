//! Mends sqlparser's tokens where PostgreSQL reads the text otherwise.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parser::is_word;

pub(super) fn mend(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut mended = Vec::<TokenWithSpan>::with_capacity(tokens.len());
    for next in tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        let keywords = |words: &[&str]| {
            words.iter().map(|word| TokenWithSpan::new(Token::make_keyword(word), next.span)).collect::<Vec<_>>()
        };
        match (mended.last_mut(), &next.token) {
            // A text goes on in the next line. sqlparser would take the second part for an alias.
            (Some(TokenWithSpan { token: Token::SingleQuotedString(text), span }), Token::SingleQuotedString(more))
                if span.end.line < next.span.start.line =>
            {
                text.push_str(more);
                span.end = next.span.end;
            }
            (Some(last @ TokenWithSpan { token: Token::Question, .. }), Token::Pipe | Token::Ampersand)
                if last.span.end == next.span.start =>
            {
                last.token = if next.token == Token::Pipe { Token::QuestionPipe } else { Token::QuestionAnd };
            }
            (Some(last), Token::LParen) if is_word(last, "MATERIALIZED") => {
                drop_materialized(&mut mended);
                mended.push(next);
            }
            (Some(last), _) if is_word(last, "AS") || last.token == Token::Period => mended.push(next),
            (Some(_), Token::Placeholder(mark)) if mark == "?" => {
                mended.push(TokenWithSpan::new(Token::Question, next.span))
            }
            // No table inherits from another, so `ONLY` changes nothing.
            (Some(last), _)
                if is_word(&next, "ONLY") && ["FROM", "JOIN", "UPDATE"].iter().any(|it| is_word(last, it)) => {}
            _ if is_word(&next, "PRECEDING") || is_word(&next, "FOLLOWING") => {
                drop_interval_cast(&mut mended);
                mended.push(next);
            }
            _ if is_word(&next, "ISNULL") => mended.extend(keywords(&["IS", "NULL"])),
            _ if is_word(&next, "NOTNULL") => mended.extend(keywords(&["IS", "NOT", "NULL"])),
            _ => mended.push(next),
        }
    }
    drop_qualifiers(&mut mended);
    mended
}

/// `WITH x AS [NOT] MATERIALIZED` only advises PostgreSQL's planner.
fn drop_materialized(tokens: &mut Vec<TokenWithSpan>) {
    let words = match &tokens[..] {
        [.., before, _] if is_word(before, "AS") => 1,
        [.., before, not, _] if is_word(before, "AS") && is_word(not, "NOT") => 2,
        _ => 0,
    };
    tokens.truncate(tokens.len() - words);
}

/// sqlparser takes a quoted offset of a frame for an interval, and then stops at the `::INTERVAL` that says so.
fn drop_interval_cast(tokens: &mut Vec<TokenWithSpan>) {
    if let [.., text, cast, name] = &tokens[..]
        && matches!((&text.token, &cast.token), (Token::SingleQuotedString(_), Token::DoubleColon))
        && is_word(name, "INTERVAL")
    {
        tokens.truncate(tokens.len() - 2);
    }
}

/// Drops what tools add to be safe from a user's own operators and collations, of which there are none here.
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
