//! Statements that change only the connection: transactions, settings, prepared statements and cursors.

use arrow::array::AsArray;
use arrow::datatypes::IntervalMonthDayNanoType;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::error::{Code, Result};
use crate::sql::name::Name;
use crate::sql::statement::{Assignment, Statement};
use crate::sql::words::ParserExt;
use crate::types::temporal::{Zone, interval_literal};
use crate::types::time::SECOND;

/// The words after `SHOW` that name no setting. DataFusion answers these.
const LISTINGS: [&str; 6] = ["tables", "columns", "full", "extended", "functions", "create"];

pub(super) fn statement(parser: &mut Parser<'_>) -> Result<Option<Statement>> {
    let name_or_all = |parser: &mut Parser<'_>| if parser.eat("ALL") { Ok(None) } else { parser.name().map(Some) };
    if let Some(verb) = parser.eat_any(&["BEGIN", "START TRANSACTION", "COMMIT", "END", "ROLLBACK", "ABORT"]) {
        parser.eat_any(&["TRANSACTION", "WORK"]);
        return Ok(Some(match verb {
            "BEGIN" | "START TRANSACTION" => Statement::Begin(modes(parser, "")?),
            "COMMIT" | "END" => Statement::Commit,
            _ if parser.eat("TO") => Statement::RollbackTo(savepoint(parser)?),
            _ => Statement::Rollback,
        }));
    }
    Ok(Some(match () {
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
            return Err(parser.unsupported("LISTEN and NOTIFY are not supported").with_hint("SUBSCRIBE to a stream."));
        }
        () if parser.eat("SHOW") => match setting_name(parser)? {
            name if LISTINGS.contains(&name.value.as_str()) => return Ok(None),
            name => Statement::Show(name),
        },
        () if parser.eat("EXECUTE") => Statement::Execute {
            name: parser.name()?,
            arguments: parser.optional_list(|parser| Ok(parser.parse_expr()?))?,
        },
        () if parser.eat_any(&["DEALLOCATE PREPARE", "DEALLOCATE"]).is_some() => {
            Statement::Deallocate(name_or_all(parser)?)
        }
        () if parser.eat("FETCH") => fetch(parser)?,
        () if parser.eat("CLOSE") => Statement::CloseCursor(name_or_all(parser)?),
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
    let fields = parser.eat_any(&["HOUR TO MINUTE", "HOUR"]).unwrap_or_default();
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
    if parser.consume_token(&Token::Minus) || parser.eat_any(&["BACKWARD", "PRIOR", "ABSOLUTE", "RELATIVE"]).is_some() {
        return Err(parser.unsupported("a cursor can only move forward"));
    }
    parser.eat_any(&["FORWARD", "NEXT"]);
    let rows = match parser.peek_token().token {
        Token::Number(..) => usize::try_from(parser.parse_literal_uint()?).unwrap_or(usize::MAX),
        _ if parser.eat("ALL") => usize::MAX,
        _ => 1,
    };
    parser.eat_any(&["FROM", "IN"]);
    let timeout = |parser: &mut Parser<'_>| {
        parser.expect("timeout")?;
        _ = parser.consume_token(&Token::Eq);
        parser.setting()
    };
    let name = parser.name()?;
    let timeout = if parser.eat("WITH") { parser.parenthesized(timeout)?.pop() } else { None };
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
