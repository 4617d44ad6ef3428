//! Statements that change only the connection: transactions, settings, prepared statements and cursors.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::{Words, is_word};
use crate::error::{Code, Error, Result};
use crate::sql::statement::{Name, Statement};

pub(super) fn statement(parser: &mut Parser<'_>) -> Result<Option<Statement>> {
    let end_of_transaction = |parser: &mut Parser<'_>, statement| {
        _ = parser.eat("TRANSACTION") || parser.eat("WORK");
        statement
    };
    Ok(Some(match () {
        () if parser.eat("BEGIN") || parser.eat("START TRANSACTION") => {
            _ = parser.eat("TRANSACTION") || parser.eat("WORK");
            while parser.eat("ISOLATION LEVEL READ COMMITTED")
                || parser.eat("READ WRITE")
                || parser.consume_token(&Token::Comma)
            {}
            if parser.peek_token_ref().token != Token::EOF {
                let error = Code::Unsupported.error("transactions are always READ COMMITTED and READ WRITE");
                return Err(error.at(parser.peek_token_ref().span));
            }
            Statement::Begin
        }
        () if parser.eat("COMMIT") || parser.eat("END") => end_of_transaction(parser, Statement::Commit),
        () if parser.eat("ROLLBACK") || parser.eat("ABORT") => end_of_transaction(parser, Statement::Rollback),
        () if parser.eat("SET") => {
            parser.eat("SESSION");
            let name = setting_name(parser)?;
            _ = parser.consume_token(&Token::Eq) || parser.eat("TO");
            let value = if parser.eat("DEFAULT") { None } else { Some(parser.list(Words::setting)?.join(", ")) };
            Statement::Set(name, value)
        }
        () if parser.eat("RESET") => Statement::Set(setting_name(parser)?, None),
        () if parser.eat("SHOW") => match setting_name(parser)? {
            name if matches!(
                name.value.as_str(),
                "all" | "tables" | "columns" | "full" | "extended" | "functions" | "create"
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
        () if parser.eat("SAVEPOINT") || parser.eat("RELEASE") => {
            return Err(Code::Unsupported.error("savepoints are not supported").at(parser.get_current_token().span));
        }
        () if parser.eat("FETCH") => fetch(parser)?,
        () if parser.eat("CLOSE") => {
            Statement::CloseCursor(if parser.eat("ALL") { None } else { Some(parser.name()?) })
        }
        () => return Ok(None),
    }))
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
    for (phrase, name) in [("TIME ZONE", "timezone"), ("TRANSACTION ISOLATION LEVEL", "transaction_isolation")] {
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
