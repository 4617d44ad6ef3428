//! `CREATE`, `ALTER` and `DROP`.

use sqlparser::ast::{self, BinaryOperator, ColumnDef, Expr, LimitClause, SetExpr};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{StatementParser, take_query, take_rest};
use crate::error::{Code, Result};
use crate::sql::compose::{number, query_of};
use crate::sql::name::Name;
use crate::sql::statement::{Action, Definition, IfExists, NewRelation, Query, RelationKind, Start};
use crate::sql::tokens::{is_any_word, is_word};
use crate::sql::words::{ParserExt, parser_of};

impl StatementParser<'_> {
    pub(super) fn definition(&self, parser: &mut Parser<'_>, tokens: &[TokenWithSpan]) -> Result<Option<Definition>> {
        Ok(Some(match () {
            () if parser.eat("CREATE") => self.create(parser, tokens)?,
            () if parser.eat("ALTER") => alter(parser)?,
            () if parser.eat("DROP") => {
                let (kind, if_exists) = (kind(parser)?, parser.eat("IF EXISTS"));
                let names = parser.list(ParserExt::relation)?;
                let cascade = !parser.eat("RESTRICT") && parser.eat("CASCADE");
                Definition { kind, action: Action::Drop { names, if_exists, cascade } }
            }
            () => return Ok(None),
        }))
    }

    fn create(&self, parser: &mut Parser<'_>, tokens: &[TokenWithSpan]) -> Result<Definition> {
        let replaces = parser.eat("OR REPLACE");
        check_permanent(parser)?;
        let is_external = parser.eat("EXTERNAL");
        let is_materialized = is_word(parser.peek_token_ref(), "MATERIALIZED");
        let kind = kind(parser)?;
        let if_exists = match replaces {
            true => IfExists::Replace,
            false if parser.eat("IF NOT EXISTS") => IfExists::Skip,
            false => IfExists::Fail,
        };
        let name = parser.relation()?;
        let relation = match kind {
            _ if is_external => {
                take_rest(parser, tokens);
                NewRelation::ExternalTable(self.query(tokens)?)
            }
            RelationKind::Stream => stream(parser, &name)?,
            RelationKind::Table => {
                let columns = parser.optional_list(column)?;
                let rows = if parser.eat("AS") { Some(self.table_query(take_query(parser, tokens)?)?) } else { None };
                if columns.is_empty() && rows.is_none() {
                    return Err(parser.unexpected("a list of columns, or AS and a query"));
                }
                NewRelation::Table { columns, rows }
            }
            RelationKind::View => {
                let columns = parser.optional_list(ParserExt::name)?;
                parser.expect("AS")?;
                NewRelation::View { columns, query: self.select(take_query(parser, tokens)?)? }
            }
            RelationKind::Continuous => {
                let mut options = options(parser)?;
                let start = match parser.eat("FROM") {
                    true => start(parser)?,
                    false if is_materialized => Start::Beginning,
                    false => Start::Now,
                };
                options.extend(self::options(parser)?);
                parser.expect("AS")?;
                NewRelation::Continuous { start, options, query: self.select(take_query(parser, tokens)?)? }
            }
        };
        Ok(Definition { kind, action: Action::Create { name, if_exists, relation } })
    }

    /// The query of `CREATE TABLE … AS`, which may be followed by `WITH [NO] DATA`.
    fn table_query(&self, tokens: &[TokenWithSpan]) -> Result<Query> {
        match tokens {
            [query @ .., with, data] if is_word(with, "WITH") && is_word(data, "DATA") => self.select(query),
            [query @ .., with, no, data] if is_word(with, "WITH") && is_word(no, "NO") && is_word(data, "DATA") => {
                let query = self.select(query)?;
                let Some(ast::Statement::Query(rows)) = query.as_statement() else { return Ok(query) };
                let limit = Some(number(0));
                let limit_clause = Some(LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() });
                Ok(query.part(ast::Query { limit_clause, ..query_of(SetExpr::Query(rows.clone())) }))
            }
            query => self.select(query),
        }
    }

    /// `SELECT … INTO name …`, which is another way to write `CREATE TABLE name AS SELECT …`.
    pub(super) fn select_into(&self, tokens: &[TokenWithSpan]) -> Result<Option<Definition>> {
        let mut depth = 0;
        let outermost = tokens.iter().enumerate().filter(|(_, next)| {
            depth += i32::from(next.token == Token::LParen) - i32::from(next.token == Token::RParen);
            depth == 0
        });
        let mut select = outermost.skip_while(|(_, next)| !is_word(next, "SELECT"));
        let Some((into, _)) = select.find(|&(at, next)| is_word(next, "INTO") && !is_word(&tokens[at - 1], "AS"))
        else {
            return Ok(None);
        };
        let parser = &mut parser_of(tokens[into + 1..].to_vec());
        check_permanent(parser)?;
        parser.eat("TABLE");
        let name = parser.relation()?;
        let rest = &tokens[(into + 1 + parser.index()).min(tokens.len())..];
        let rows = Some(self.select(&[&tokens[..into], rest].concat())?);
        let relation = NewRelation::Table { columns: Vec::new(), rows };
        let action = Action::Create { name, if_exists: IfExists::Fail, relation };
        Ok(Some(Definition { kind: RelationKind::Table, action }))
    }
}

fn check_permanent(parser: &mut Parser<'_>) -> Result<()> {
    let Some(word) = parser.eat_any(&["TEMP", "TEMPORARY", "LOCAL", "GLOBAL", "UNLOGGED"]) else { return Ok(()) };
    let error = parser.unsupported(&format!("{word} relations are not supported"));
    Err(error.with_hint("Create an ordinary one, and DROP it afterwards."))
}

fn kind(parser: &mut Parser<'_>) -> Result<RelationKind> {
    Ok(match () {
        () if parser.eat("STREAM") => RelationKind::Stream,
        () if parser.eat("TABLE") => RelationKind::Table,
        () if parser.eat("VIEW") => RelationKind::View,
        () if parser.eat("CONTINUOUS QUERY") || parser.eat("MATERIALIZED VIEW") => RelationKind::Continuous,
        () => return Err(parser.unexpected("STREAM, TABLE, VIEW or CONTINUOUS QUERY")),
    })
}

fn start(parser: &mut Parser<'_>) -> Result<Start> {
    Ok(match () {
        () if parser.eat("START") => Start::Beginning,
        () if parser.eat("NOW WITHOUT HISTORY") => Start::NowWithoutHistory,
        () if parser.eat("NOW") => Start::Now,
        () if is_any_word(parser.peek_token_ref(), &["TIMESTAMP", "TIMESTAMPTZ", "DATE"]) => {
            Start::Time(Box::new(parser.parse_expr()?))
        }
        () => return Err(parser.unexpected("START, NOW or TIMESTAMP '…'")),
    })
}

fn options(parser: &mut Parser<'_>) -> Result<Vec<(Name, String)>> {
    if parser.eat("WITH") { option_list(parser) } else { Ok(Vec::new()) }
}

fn option_list(parser: &mut Parser<'_>) -> Result<Vec<(Name, String)>> {
    parser.parenthesized(|parser| {
        let name = parser.name()?;
        parser.expect_token(&Token::Eq)?;
        Ok((name, parser.setting()?))
    })
}

fn column(parser: &mut Parser<'_>) -> Result<ColumnDef> {
    if parser.eat_any(&["PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "CONSTRAINT"]).is_some() {
        return Err(parser.unsupported("constraints other than NOT NULL are not supported"));
    }
    Ok(parser.parse_column_def()?)
}

fn stream(parser: &mut Parser<'_>, name: &Name) -> Result<NewRelation> {
    let (mut columns, mut watermarks) = (Vec::new(), Vec::new());
    parser.parenthesized(|parser| match parser.eat("WATERMARK FOR") {
        true => watermark(parser).map(|watermark| watermarks.push(watermark)),
        false => column(parser).map(|column| columns.push(column)),
    })?;
    let Ok([(time_column, delay)]) = <[_; 1]>::try_from(watermarks) else {
        let error = Code::Syntax.error("a stream needs exactly one WATERMARK, to name its event time");
        let hint =
            "After the columns, write WATERMARK FOR ts AS ts, or AS ts - INTERVAL '5' SECOND to wait for stragglers.";
        return Err(error.with_hint(hint).at(name.place));
    };
    Ok(NewRelation::Stream { columns, time_column, delay, options: options(parser)? })
}

fn watermark(parser: &mut Parser<'_>) -> Result<(Name, Option<Expr>)> {
    let column = parser.name()?;
    parser.expect("AS")?;
    let place = parser.peek_token_ref().span;
    let is_column = |expr: &Expr| matches!(expr, Expr::Identifier(ident) if Name::from(ident).value == column.value);
    match parser.parse_expr()? {
        expr if is_column(&expr) => Ok((column, None)),
        Expr::BinaryOp { left, op: BinaryOperator::Minus, right } if is_column(&left) => Ok((column, Some(*right))),
        _ => Err(Code::Syntax
            .error("a watermark is its column, or its column minus an interval")
            .with_hint(format!("Write WATERMARK FOR {0} AS {0} - INTERVAL '5' SECOND.", column.value))
            .at(place)),
    }
}

fn alter(parser: &mut Parser<'_>) -> Result<Definition> {
    let (kind, name) = (kind(parser)?, parser.relation()?);
    let action = match kind {
        RelationKind::Stream | RelationKind::Continuous if parser.eat("SET") => {
            Action::SetOptions(name, option_list(parser)?)
        }
        RelationKind::Stream if parser.eat("ADVANCE WATERMARK TO") => Action::Advance(name, parser.parse_expr()?),
        RelationKind::Stream if parser.eat("CLOSE") => Action::Close(name),
        RelationKind::Stream if parser.eat("SKIP DELETED MESSAGES") => Action::SkipDeleted(name),
        RelationKind::Stream if parser.eat("ADD COLUMN") || parser.eat("ADD") => {
            Action::AddColumn(name, column(parser)?)
        }
        RelationKind::Stream => {
            return Err(parser.unexpected("SET, ADVANCE WATERMARK TO, CLOSE, SKIP DELETED MESSAGES or ADD COLUMN"));
        }
        RelationKind::Continuous if parser.eat("PAUSE") => Action::Pause(name, true),
        RelationKind::Continuous if parser.eat("RESUME") => Action::Pause(name, false),
        RelationKind::Continuous => return Err(parser.unexpected("PAUSE, RESUME or SET")),
        _ => return Err(Code::Unsupported.error("only streams and continuous queries can be altered").at(name.place)),
    };
    Ok(Definition { kind, action })
}
