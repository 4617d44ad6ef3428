//! Parses the inside of `MATCH_RECOGNIZE (…)`.

use sqlparser::ast::{Expr, Ident, Measure, OrderByExpr, SymbolDefinition};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::pattern::{self, Patterns};
use super::tokens::is_word;
use super::words::{ParserExt, parser_of};
use crate::error::{Code, Place, Result};
use crate::pattern::{Edge, Pattern, RowsPerMatch};

/// The parts of a `MATCH_RECOGNIZE` that sqlparser's tree has no place for. Its keys, measures and definitions are in
/// the tree.
#[derive(Clone, Debug)]
pub(crate) struct MatchClause {
    pub place: Place,
    pub rows_per_match: RowsPerMatch,
    pub skip: SkipTo,
    pub incremental: bool,
    pub pattern: Pattern,
    pub pattern_place: Place,
    /// The names of the pattern's variables.
    pub variables: Vec<String>,
    pub within: Option<Expr>,
    pub subsets: Vec<(Ident, Vec<Ident>)>,
}

/// Where the search resumes after a match, by `AFTER MATCH SKIP`.
#[derive(Clone, Debug)]
pub(crate) enum SkipTo {
    PastLastRow,
    NextRow,
    Variable(Edge, Ident),
}

/// The parts of a clause that go into the statement's tree.
#[derive(Default)]
pub(crate) struct Expressions {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderByExpr>,
    pub measures: Vec<Measure>,
    pub definitions: Vec<SymbolDefinition>,
}

/// A whole clause, in its two parts.
type Clause = (MatchClause, Expressions);

/// Returns the name of a pattern variable. Unlike other names, it folds to upper case, as the standard says.
pub(crate) fn variable_name(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_uppercase() }
}

/// Parses one clause. `tokens` run from its opening parenthesis to its closing one.
pub(super) fn parse(place: Place, tokens: &[TokenWithSpan], patterns: &Patterns<'_>) -> Result<Clause> {
    let parser = &mut parser_of(join_semantics_to_calls(tokens));
    parser.expect_token(&Token::LParen)?;
    let partition_by = parser.list_after("PARTITION BY", |parser| Ok(parser.parse_expr()?))?;
    let order_by = parser.list_after("ORDER BY", |parser| Ok(parser.parse_order_by_expr()?))?;
    let measures = parser.list_after("MEASURES", measure)?;
    let rows_per_match = rows_per_match(parser)?;
    let incremental = parser.eat("INCREMENTAL MATCH");
    let skip = skip(parser)?;
    let incremental = incremental || !parser.eat("MAXIMAL MATCH") && parser.eat("INCREMENTAL MATCH");
    let Some(text) = patterns.get(&parser.peek_token_ref().span.into()) else {
        let hint = "The order is PARTITION BY, ORDER BY, MEASURES, ONE ROW or ALL ROWS PER MATCH, AFTER MATCH SKIP, \
                    INCREMENTAL MATCH, PATTERN, WITHIN, SUBSET, DEFINE.";
        return Err(parser.unexpected("PATTERN (…)").with_hint(hint));
    };
    parser.advance_token();
    let within = if parser.eat("WITHIN") { Some(parser.parse_expr()?) } else { None };
    let subsets = parser.list_after("SUBSET", subset)?;
    let definitions = parser.list_after("DEFINE", definition)?;
    if !parser.consume_token(&Token::RParen) {
        let hint = "WITHIN, SUBSET and DEFINE follow PATTERN, in that order. Commas separate definitions.";
        return Err(parser.unexpected(") to close MATCH_RECOGNIZE").with_hint(hint));
    }
    let defines_timeout = definitions.iter().any(|definition| variable_name(&definition.symbol) == "TIMEOUT");
    let (pattern, variables) = pattern::parse(&mut text.clone(), !defines_timeout)?;
    let pattern_place = text.place;
    let clause =
        MatchClause { place, rows_per_match, skip, incremental, pattern, pattern_place, variables, within, subsets };
    Ok((clause, Expressions { partition_by, order_by, measures, definitions }))
}

/// Turns `FINAL count(*)` into `FINAL.count(*)`, which sqlparser reads as a call. Neither word is
/// reserved, so `final IN (1, 2)` stays a test of a column.
fn join_semantics_to_calls(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    const NOT_CALLS: &str = "AND AS BETWEEN ELSE ILIKE IN IS LIKE NOT OR PATTERN THEN WHEN";
    let mut joined = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        joined.push(token.clone());
        if let [name, opening, ..] = &tokens[index + 1..]
            && (is_word(token, "RUNNING") || is_word(token, "FINAL"))
            && matches!((&name.token, &opening.token), (Token::Word(_), Token::LParen))
            && !NOT_CALLS.split(' ').any(|word| is_word(name, word))
        {
            joined.push(TokenWithSpan::new(Token::Period, token.span));
        }
    }
    joined
}

fn measure(parser: &mut Parser<'_>) -> Result<Measure> {
    let expr = parser.parse_expr()?;
    if !parser.eat("AS") {
        return Err(parser.unexpected("AS and a name for the measure").with_hint(format!("Write {expr} AS name.")));
    }
    Ok(Measure { expr, alias: parser.parse_identifier()? })
}

fn rows_per_match(parser: &mut Parser<'_>) -> Result<RowsPerMatch> {
    if parser.eat("ONE") {
        parser.expect("ROW PER MATCH")?;
    } else if parser.eat("ALL") {
        parser.expect("ROWS PER MATCH")?;
        return Ok(match parser.eat_any(&["OMIT EMPTY MATCHES", "WITH UNMATCHED ROWS", "SHOW EMPTY MATCHES"]) {
            Some("OMIT EMPTY MATCHES") => RowsPerMatch::AllOmitEmpty,
            Some("WITH UNMATCHED ROWS") => RowsPerMatch::AllWithUnmatched,
            _ => RowsPerMatch::AllShowEmpty,
        });
    }
    Ok(RowsPerMatch::One)
}

fn skip(parser: &mut Parser<'_>) -> Result<SkipTo> {
    if !parser.eat("AFTER") {
        return Ok(SkipTo::PastLastRow);
    }
    parser.expect("MATCH SKIP")?;
    match parser.eat_any(&["PAST LAST ROW", "TO NEXT ROW", "TO"]) {
        Some("PAST LAST ROW") => return Ok(SkipTo::PastLastRow),
        Some("TO NEXT ROW") => return Ok(SkipTo::NextRow),
        Some(_) => {}
        None => return Err(parser.unexpected("PAST LAST ROW, TO NEXT ROW or TO [FIRST | LAST] a variable")),
    }
    // A variable may itself be called FIRST or LAST.
    let names_edge = !is_word(parser.peek_nth_token_ref(1), "PATTERN");
    let edge = if names_edge && parser.eat_any(&["FIRST", "LAST"]) == Some("FIRST") { Edge::First } else { Edge::Last };
    Ok(SkipTo::Variable(edge, parser.parse_identifier()?))
}

fn subset(parser: &mut Parser<'_>) -> Result<(Ident, Vec<Ident>)> {
    let name = parser.parse_identifier()?;
    parser.expect_token(&Token::Eq)?;
    Ok((name, parser.parenthesized(|parser| Ok(parser.parse_identifier()?))?))
}

fn definition(parser: &mut Parser<'_>) -> Result<SymbolDefinition> {
    let symbol = parser.parse_identifier()?;
    if !parser.eat("AS") {
        let error = Code::Syntax.error(format!("syntax error: expected AS and the condition of {symbol}"));
        let hint = format!("Write {symbol} AS a condition, such as price > PREV(price).");
        return Err(error.with_hint(hint).at(symbol.span));
    }
    Ok(SymbolDefinition { symbol, definition: parser.parse_expr()? })
}
