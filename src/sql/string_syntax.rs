//! `SUBSTRING` and `TRIM`, of whose forms sqlparser reads only some.

use sqlparser::ast::{Expr, TrimWhereField};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// Parses a call of one of the two if that is next.
pub(super) fn parse(parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
    let arguments = match parser.peek_tokens_ref().map(|next| &next.token) {
        [Token::Word(word), Token::LParen] if word.keyword == Keyword::SUBSTRING => substring,
        [Token::Word(word), Token::LParen] if word.keyword == Keyword::TRIM => trim,
        _ => return None,
    };
    parser.advance_token();
    parser.advance_token();
    Some(arguments(parser).and_then(|call| parser.expect_token(&Token::RParen).map(|_| call)))
}

/// Whether the `SIMILAR` of `SUBSTRING(a SIMILAR b ESCAPE c)` is next, which ends the expression before it.
pub(super) fn is_at_similar(parser: &Parser<'_>) -> bool {
    let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
    is(&parser.peek_token_ref().token, Keyword::SIMILAR) && !is(&parser.peek_nth_token_ref(1).token, Keyword::TO)
}

fn after(parser: &mut Parser<'_>, keyword: Keyword) -> Result<Option<Box<Expr>>, ParserError> {
    parser.parse_keyword(keyword).then(|| parser.parse_expr().map(Box::new)).transpose()
}

fn after_comma(parser: &mut Parser<'_>) -> Result<Option<Box<Expr>>, ParserError> {
    parser.consume_token(&Token::Comma).then(|| parser.parse_expr().map(Box::new)).transpose()
}

fn substring(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    let expr = Box::new(parser.parse_expr()?);
    let has_commas = parser.peek_token_ref().token == Token::Comma;
    let (substring_from, substring_for) = if has_commas {
        (after_comma(parser)?, after_comma(parser)?)
    } else if let Some(pattern) = after(parser, Keyword::SIMILAR)? {
        parser.expect_keyword_is(Keyword::ESCAPE)?;
        (Some(pattern), Some(Box::new(parser.parse_expr()?)))
    } else if let Some(length) = after(parser, Keyword::FOR)? {
        (after(parser, Keyword::FROM)?, Some(length))
    } else {
        (after(parser, Keyword::FROM)?, after(parser, Keyword::FOR)?)
    };
    Ok(Expr::Substring { expr, substring_from, substring_for, special: has_commas, shorthand: false })
}

fn trim(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    let side = parser.parse_one_of_keywords(&[Keyword::LEADING, Keyword::TRAILING, Keyword::BOTH]);
    let trim_where = side.map(|side| match side {
        Keyword::LEADING => TrimWhereField::Leading,
        Keyword::TRAILING => TrimWhereField::Trailing,
        _ => TrimWhereField::Both,
    });
    let (trim_what, expr) = match after(parser, Keyword::FROM)? {
        Some(text) => (None, text),
        None => match (Box::new(parser.parse_expr()?), after(parser, Keyword::FROM)?) {
            (characters, Some(text)) => (Some(characters), text),
            (text, None) => (None, text),
        },
    };
    let trim_characters = after_comma(parser)?.map(|characters| vec![*characters]);
    Ok(Expr::Trim { expr, trim_where, trim_what, trim_characters })
}
