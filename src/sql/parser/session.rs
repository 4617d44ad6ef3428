//! Statements that change only the connection: transactions, settings, prepared statements and cursors.

use arrow::array::AsArray;
use arrow::datatypes::IntervalMonthDayNanoType;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::error::{Code, Error, Result};
use crate::sql::name::Name;
use crate::sql::statement::{Assignment, Statement};
use crate::sql::tokens::is_word;
use crate::sql::words::ParserExt;
use crate::types::temporal::{Zone, interval_literal};
use crate::types::time::SECOND;

pub(super) fn statement(parser: &mut Parser<'_>) -> Result<Option<Statement>> {
    let end_of_transaction = |parser: &mut Parser<'_>, statement| {
        _ = parser.eat("TRANSACTION") || parser.eat("WORK");
        statement
    };
    Ok(Some(match () {
        () if parser.eat("BEGIN") || parser.eat("START TRANSACTION") => {
            _ = parser.eat("TRANSACTION") || parser.eat("WORK");
            Statement::Begin(modes(parser, "")?)
        }
        () if parser.eat("COMMIT") || parser.eat("END") => end_of_transaction(parser, Statement::Commit),
        () if parser.eat("ROLLBACK") || parser.eat("ABORT") => match end_of_transaction(parser, Statement::Rollback) {
            _ if parser.eat("TO") => Statement::RollbackTo(savepoint(parser)?),
            rollback => rollback,
        },
        () if parser.eat("SAVEPOINT") => Statement::Savepoint(parser.name()?),
        () if parser.eat("RELEASE") => Statement::Release(savepoint(parser)?),
        () if parser.eat("SET") => set(parser)?,
        () if parser.eat("RESET") => Statement::Reset(setting_name(parser)?),
        () if parser.eat("DISCARD ALL") => Statement::DiscardAll,
        () if parser.eat("UNLISTEN") => {
            parser.advance_token();
            Statement::NoOp("UNLISTEN")
        }
        () if parser.eat("LISTEN") || parser.eat("NOTIFY") => {
            let error =
                Code::Unsupported.error("LISTEN and NOTIFY are not supported").with_hint("SUBSCRIBE to a stream.");
            return Err(error.at(parser.get_current_token().span));
        }
        () if parser.eat("SHOW") => match setting_name(parser)? {
            name if matches!(
                name.value.as_str(),
                "tables" | "columns" | "full" | "extended" | "functions" | "create"
            ) =>
            {
                return Ok(None);
            }
            name => Statement::Show(name),
        },
        () if parser.eat("EXECUTE") => Statement::Execute {
            name: parser.name()?,
            arguments: parser.optional_list(|parser| parser.parse_expr().map_err(Error::from))?,
        },
        () if parser.eat("DEALLOCATE") => {
            parser.eat("PREPARE");
            Statement::Deallocate(if parser.eat("ALL") { None } else { Some(parser.name()?) })
        }
        () if parser.eat("FETCH") => fetch(parser)?,
        () if parser.eat("CLOSE") => {
            Statement::CloseCursor(if parser.eat("ALL") { None } else { Some(parser.name()?) })
        }
        () => return Ok(None),
    }))
}

fn savepoint(parser: &mut Parser<'_>) -> Result<Name> {
    parser.eat("SAVEPOINT");
    parser.name()
}

fn set(parser: &mut Parser<'_>) -> Result<Statement> {
    let is_local = !parser.eat("SESSION") && parser.eat("LOCAL");
    let assignments = match () {
        () if parser.eat("CHARACTERISTICS AS TRANSACTION") => modes(parser, "default_")?,
        () if parser.eat("TRANSACTION") => modes(parser, "")?,
        () => {
            let name = setting_name(parser)?;
            _ = parser.consume_token(&Token::Eq) || parser.eat("TO");
            let is_default = parser.eat("DEFAULT") || name.value == "timezone" && parser.eat("LOCAL");
            let value = match () {
                () if is_default => None,
                () if name.value == "timezone" && parser.eat("INTERVAL") => Some(zone_of_interval(parser)?),
                () => Some(parser.list(ParserExt::setting)?.join(", ")),
            };
            vec![(name, value)]
        }
    };
    Ok(Statement::Set { assignments, is_local })
}

/// The name of the zone that is ahead of UTC by what follows `INTERVAL`, such as `'-08:00' HOUR TO MINUTE`.
fn zone_of_interval(parser: &mut Parser<'_>) -> Result<String> {
    let text = parser.setting()?;
    let fields = ["HOUR TO MINUTE", "HOUR"].into_iter().find(|fields| parser.eat(fields)).unwrap_or_default();
    let offset = interval_literal(&text, fields)?.as_primitive::<IntervalMonthDayNanoType>().value(0);
    let zone = Zone::east(offset.nanoseconds / SECOND).filter(|_| (offset.months, offset.days) == (0, 0));
    zone.map(String::from).ok_or_else(|| Code::InvalidParameter.error(format!("INTERVAL '{text}' is no time zone")))
}

/// The modes of a transaction, as settings whose names start with `prefix`.
fn modes(parser: &mut Parser<'_>, prefix: &str) -> Result<Vec<Assignment>> {
    let mut assignments = Vec::new();
    while parser.peek_token_ref().token != Token::EOF {
        let place = parser.peek_token_ref().span.into();
        let (name, value) = match () {
            () if parser.eat("ISOLATION LEVEL READ COMMITTED") => ("isolation", "read committed"),
            () if parser.eat("ISOLATION LEVEL READ UNCOMMITTED") => ("isolation", "read uncommitted"),
            () if parser.eat("ISOLATION LEVEL") => {
                return Err(Code::Unsupported.error("transactions are always READ COMMITTED").at(place));
            }
            () if parser.eat("READ ONLY") => ("read_only", "on"),
            () if parser.eat("READ WRITE") => ("read_only", "off"),
            () if parser.eat("NOT DEFERRABLE") || parser.eat("DEFERRABLE") || parser.consume_token(&Token::Comma) => {
                continue;
            }
            () => return Err(parser.unexpected("a mode, such as READ ONLY")),
        };
        assignments.push((Name { value: format!("{prefix}transaction_{name}"), place }, Some(value.into())));
    }
    Ok(assignments)
}

fn fetch(parser: &mut Parser<'_>) -> Result<Statement> {
    let next = parser.peek_token();
    if next.token == Token::Minus
        || ["BACKWARD", "PRIOR", "ABSOLUTE", "RELATIVE"].iter().any(|word| is_word(&next, word))
    {
        return Err(Code::Unsupported.error("a cursor can only move forward").at(next.span));
    }
    _ = parser.eat("FORWARD") || parser.eat("NEXT");
    let rows = match parser.peek_token().token {
        Token::Number(..) => usize::try_from(parser.parse_literal_uint()?).unwrap_or(usize::MAX),
        _ if parser.eat("ALL") => usize::MAX,
        _ => 1,
    };
    _ = parser.eat("FROM") || parser.eat("IN");
    let (name, mut timeout) = (parser.name()?, None);
    if parser.eat("WITH") {
        parser.parenthesized(|parser| {
            parser.expect("timeout")?;
            _ = parser.consume_token(&Token::Eq);
            timeout = Some(parser.setting()?);
            Ok(())
        })?;
    }
    Ok(Statement::Fetch { name, rows, timeout })
}

fn setting_name(parser: &mut Parser<'_>) -> Result<Name> {
    let place = parser.peek_token_ref().span.into();
    for (phrase, name) in [
        ("TIME ZONE", "timezone"),
        ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
        ("NAMES", "client_encoding"),
        ("SCHEMA", "search_path"),
    ] {
        if parser.eat(phrase) {
            return Ok(Name { value: name.into(), place });
        }
    }
    let mut parts = vec![parser.name()?.value];
    while parser.consume_token(&Token::Period) {
        parts.push(parser.name()?.value);
    }
    Ok(Name { value: parts.join(".").to_lowercase(), place })
}
