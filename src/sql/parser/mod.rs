//! Splits text into statements, and parses those that sqlparser does not know.

mod definition;
mod session;

use datafusion::sql::parser::DFParserBuilder;
use sqlparser::ast::{DataType, Expr};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use super::balance::Balance;
use super::copy::CopyOptions;
use super::dialect::{RepriseDialect, refuel};
use super::expansion::Expansion;
use super::limits::{MAX_RECURSION, check_depth};
use super::name::{Name, quoted};
use super::pattern::{self, Patterns};
use super::stand_in::StandIns;
use super::statement::{Parsed, Query, Statement, Subscribe, Subscribed};
use super::text::Cursor;
use super::tokens::{closing_parenthesis, is_any_word, is_word};
use super::unsupported::Unsupported;
use super::words::{ParserExt, parser_of};
use crate::error::{Code, Result};

/// The most parameters that the protocol can bind.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// Parses statements that are separated by semicolons.
pub(crate) fn parse(text: &str) -> Result<Vec<Parsed>> {
    if text.contains('\0') {
        return Err(Code::Syntax.error("a statement cannot contain a NUL character"));
    }
    let (blanked, patterns) = pattern::cut_out(text)?;
    let tokens = tokenize(&blanked)?;
    check_depth(&tokens)?;
    let mut cursor = Cursor::new(text);
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty()) {
        cursor.seek(tokens[0].span);
        statements.push(StatementParser { text, start: cursor.clone(), patterns: &patterns }.parsed(tokens)?);
    }
    Ok(statements)
}

/// Parses the stored text of a view, an external table or a continuous query.
pub(crate) fn parse_query(text: &str) -> Result<Query> {
    let (blanked, patterns) = pattern::cut_out(text)?;
    StatementParser { text, start: Cursor::new(text), patterns: &patterns }.query(&tokenize(&blanked)?)
}

pub(crate) fn parse_type(text: &str) -> Result<DataType> {
    let tokens = tokenize(text)?;
    check_depth(&tokens)?;
    let mut parser = parser_of(tokens);
    let data_type = parser.parse_data_type()?;
    Ok(parser.expect_token(&Token::EOF).map(|_| data_type)?)
}

pub(crate) fn parse_expression(text: &str) -> Result<Expr> {
    let tokens = tokenize(text)?;
    check_depth(&tokens)?;
    Ok(parser_of(tokens).parse_expr()?)
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = super::tokens::correct(Tokenizer::new(&RepriseDialect, text).tokenize_with_location()?);
    super::exclusion::mark(&mut tokens)?;
    refuel(tokens.len());
    Ok(tokens)
}

/// Parses the tokens of one statement. It holds what the tokens alone lack: the original text, and the patterns that
/// were cut out of it.
struct StatementParser<'a> {
    text: &'a str,
    /// A cursor at or before the statement's first token.
    start: Cursor<'a>,
    patterns: &'a Patterns<'a>,
}

impl StatementParser<'_> {
    fn parsed(&self, tokens: &[TokenWithSpan]) -> Result<Parsed> {
        refuel(tokens.len());
        let parameters = tokens.iter().try_fold(0, |most, token| parameter_number(token).map(|own| own.max(most)))?;
        let statement = self.statement(tokens)?;
        let binds_its_own = matches!(statement, Statement::Prepare { .. });
        Ok(Parsed { statement, parameters: if binds_its_own { 0 } else { parameters } })
    }

    fn statement(&self, tokens: &[TokenWithSpan]) -> Result<Statement> {
        if tokens.first().is_some_and(|first| is_any_word(first, &["SELECT", "WITH"]))
            && let Some(definition) = self.select_into(tokens)?
        {
            return Ok(Statement::Define(Box::new(definition)));
        }
        // `SELECT` and `INSERT` can be very long, so they skip the copy of the tokens that the other statements need.
        if tokens.first().is_some_and(|first| is_any_word(first, &["SELECT", "INSERT"])) {
            return self.query(tokens).map(Statement::Query);
        }
        let parser = &mut parser_of(tokens.to_vec());
        let statement = match () {
            () if parser.eat("SUBSCRIBE") => Some(self.subscribe(parser, tokens)?),
            () if parser.eat("COPY") => self.copy(parser, tokens)?,
            () if parser.eat("FLUSH") => Some(Statement::Flush),
            () if parser.eat("CHECKPOINT") => Some(Statement::Checkpoint),
            () if parser.eat("EXPLAIN CREATE") => {
                return Err(parser.unsupported("EXPLAIN takes a query").with_hint("Give it the SELECT alone."));
            }
            () if parser.eat("BACKUP TO") => Some(Statement::Backup(parser.setting()?)),
            () if parser.eat("PREPARE") => Some(self.prepare(parser, tokens)?),
            () if parser.eat("DECLARE") => Some(self.declare(parser, tokens)?),
            () => match self.definition(parser, tokens)? {
                Some(definition) => Some(Statement::Define(Box::new(definition))),
                None => session::statement(parser)?,
            },
        };
        match statement {
            Some(statement) if parser.peek_token_ref().token == Token::EOF => Ok(statement),
            Some(_) => Err(parser.unexpected("the end of the statement")),
            None => self.query(tokens).map(Statement::Query),
        }
    }

    fn query(&self, tokens: &[TokenWithSpan]) -> Result<Query> {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else {
            return Err(Code::Syntax.error("syntax error: expected a query"));
        };
        let mut cursor = self.start.clone();
        let text = self.text[cursor.seek(first.span)..cursor.seek(last.span.end)].into();
        let (mut stand_ins, tokens) = StandIns::cut_out(tokens, self.patterns)?;
        let mut parser =
            DFParserBuilder::new(tokens).with_dialect(&RepriseDialect).with_recursion_limit(MAX_RECURSION).build()?;
        let tree = parser.parse_statement().map_err(|error| stand_ins.explain(error.into()).at(last.span.end))?;
        if parser.parser.peek_token_ref().token != Token::EOF {
            return Err(stand_ins.explain(parser.parser.unexpected("the end of the statement")));
        }
        let mut query =
            Query { tree, clauses: std::mem::take(&mut stand_ins.clauses).into(), text, place: first.span.into() };
        query.visit(&mut stand_ins)?;
        query.visit(&mut Balance)?;
        query.visit(&mut Expansion::default()).map_err(|error| error.at(first.span))?;
        query.visit(&mut Unsupported).map_err(|error| error.at(first.span))?;
        Ok(query)
    }

    fn select(&self, tokens: &[TokenWithSpan]) -> Result<Query> {
        let query = self.query(tokens)?;
        match query.as_statement() {
            Some(sqlparser::ast::Statement::Query(_)) => Ok(query),
            _ => Err(Code::Syntax.error("syntax error: expected a query, such as SELECT").at(tokens[0].span)),
        }
    }

    fn subscribe(&self, parser: &mut Parser<'_>, tokens: &[TokenWithSpan]) -> Result<Statement> {
        parser.eat("TO");
        let source = match take_parenthesized(parser, tokens)? {
            Some(inside) => Subscribed::Query(Box::new(self.select(inside)?)),
            None => Subscribed::Relation(parser.relation()?),
        };
        let from_start = parser.eat("FROM START");
        let after = if !from_start && parser.eat("AFTER") { Some(parser.parse_expr()?) } else { None };
        let limit = if parser.eat("LIMIT") { Some(parser.parse_expr()?) } else { None };
        Ok(Statement::Subscribe(Box::new(Subscribe { source, from_start, after, limit })))
    }

    /// Parses the rest of a `COPY`. Returns `None` for DataFusion's own form, `COPY … TO 'file' [STORED AS …]`.
    fn copy(&self, parser: &mut Parser<'_>, tokens: &[TokenWithSpan]) -> Result<Option<Statement>> {
        let source = match take_parenthesized(parser, tokens)? {
            Some(inside) if is_word(&inside[0], "SUBSCRIBE") => self.statement(inside)?,
            Some(inside) => Statement::Query(self.select(inside)?),
            None => {
                let (relation, columns) = (parser.relation()?, parser.optional_list(ParserExt::name)?);
                if parser.eat("FROM") {
                    let (file, options) = (file_or(parser, "STDIN")?, CopyOptions::parse(parser)?);
                    return Ok(Some(Statement::CopyFrom { relation, columns, file, options }));
                }
                let quoted = |name: &Name| quoted(&name.value);
                let list = if columns.is_empty() { vec!["*".into()] } else { columns.iter().map(quoted).collect() };
                Statement::Query(parse_query(&format!("SELECT {} FROM {}", list.join(", "), quoted(&relation)))?)
            }
        };
        parser.expect("TO")?;
        let file = file_or(parser, "STDOUT")?;
        let next = parser.peek_token_ref();
        if file.is_some() && (next.token == Token::EOF || is_any_word(next, &["STORED", "PARTITIONED", "OPTIONS"])) {
            return Ok(None);
        }
        Ok(Some(Statement::CopyTo { source: Box::new(source), file, options: CopyOptions::parse(parser)? }))
    }

    fn declare(&self, parser: &mut Parser<'_>, tokens: &[TokenWithSpan]) -> Result<Statement> {
        let name = parser.name()?;
        while parser.eat_any(&["NO SCROLL", "INSENSITIVE", "ASENSITIVE"]).is_some() {}
        if parser.eat("SCROLL") || parser.eat("BINARY") {
            return Err(parser.unsupported("a cursor cannot be SCROLL or BINARY"));
        }
        parser.expect("CURSOR")?;
        let outlives_transaction = !parser.eat("WITHOUT HOLD") && parser.eat("WITH HOLD");
        parser.expect("FOR")?;
        let source = match parser.eat("SUBSCRIBE") {
            true => self.subscribe(parser, tokens)?,
            false => Statement::Query(self.select(take_query(parser, tokens)?)?),
        };
        Ok(Statement::Declare { name, outlives_transaction, source: Box::new(source) })
    }

    fn prepare(&self, parser: &mut Parser<'_>, tokens: &[TokenWithSpan]) -> Result<Statement> {
        let (name, types) = (parser.name()?, parser.optional_list(|parser| Ok(parser.parse_data_type()?))?);
        parser.expect("AS")?;
        if is_any_word(parser.peek_token_ref(), &["PREPARE", "EXECUTE"]) {
            return Err(parser.unexpected("a query"));
        }
        Ok(Statement::Prepare { name, types, statement: Box::new(self.parsed(take_rest(parser, tokens))?) })
    }
}

/// Returns the `n` of `$n`, or 0 if `token` is no parameter.
fn parameter_number(token: &TokenWithSpan) -> Result<usize> {
    let Token::Placeholder(name) = &token.token else { return Ok(0) };
    let Some(Ok(number @ 1..=MAX_PARAMETERS)) = name.strip_prefix('$').map(str::parse) else {
        let message = format!("{name} is not a parameter; they are $1, $2 and so on, up to ${MAX_PARAMETERS}");
        return Err(Code::Syntax.error(message).at(token.span));
    };
    Ok(number)
}

/// Moves to the end of the statement, and returns the tokens up to there.
fn take_rest<'t>(parser: &mut Parser<'_>, tokens: &'t [TokenWithSpan]) -> &'t [TokenWithSpan] {
    let rest = tokens.get(parser.index()..).unwrap_or_default();
    rest.iter().for_each(|_| parser.advance_token());
    rest
}

/// Like [`take_rest`], where the rest must be a query.
fn take_query<'t>(parser: &mut Parser<'_>, tokens: &'t [TokenWithSpan]) -> Result<&'t [TokenWithSpan]> {
    Some(take_rest(parser, tokens)).filter(|rest| !rest.is_empty()).ok_or_else(|| parser.unexpected("a query"))
}

/// Moves past the parentheses that come next, if any do, and returns the tokens inside them.
fn take_parenthesized<'t>(parser: &mut Parser<'_>, tokens: &'t [TokenWithSpan]) -> Result<Option<&'t [TokenWithSpan]>> {
    if parser.peek_token_ref().token != Token::LParen {
        return Ok(None);
    }
    let opening = parser.index();
    let closing = closing_parenthesis(&tokens[opening..]).filter(|&length| length > 1).map(|length| opening + length);
    let closing = closing.ok_or_else(|| parser.unexpected("a query between ( and )"))?;
    (opening..=closing).for_each(|_| parser.advance_token());
    Ok(Some(&tokens[opening + 1..closing]))
}

fn file_or(parser: &mut Parser<'_>, standard: &str) -> Result<Option<String>> {
    match parser.peek_token().token {
        Token::SingleQuotedString(_) => parser.setting().map(Some),
        _ if parser.eat(standard) => Ok(None),
        _ => Err(parser.unexpected(&format!("{standard} or a file name in quotes"))),
    }
}

/// Whether two texts differ at most in their spaces, their comments and the case of words that are not quoted.
pub(crate) fn has_same_tokens(one: &str, other: &str) -> bool {
    let folded = |token| match token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(Word { value, quote_style: None, .. }) => Some(Token::make_word(&value.to_ascii_lowercase(), None)),
        other => Some(other),
    };
    let tokens = |text| {
        Some(Vec::from_iter(Tokenizer::new(&RepriseDialect, text).tokenize().ok()?.into_iter().filter_map(folded)))
    };
    one == other || tokens(one).is_some_and(|one| Some(one) == tokens(other))
}
