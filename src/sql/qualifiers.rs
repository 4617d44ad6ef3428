//! Drops what tools add to their SQL to be safe from a user's own operators and collations. There are none here.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parser::is_word;

/// Turns `pg_catalog.x` into `x` and `OPERATOR(~)` into `~`, and leaves out a `COLLATE` that changes nothing.
pub(super) fn drop_qualifiers(tokens: &mut Vec<TokenWithSpan>) {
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
