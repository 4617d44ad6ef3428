//! Reads words that sqlparser has no keywords for, so that none of them is reserved.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::RepriseDialect;
use super::limits::MAX_RECURSION;
use super::name::Name;
use super::tokens::is_word;
use crate::error::{Code, Error, Result};

pub(super) fn parser_of(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&RepriseDialect).with_tokens_with_locations(tokens).with_recursion_limit(MAX_RECURSION)
}

/// The methods that reprise's own statements are parsed with, as an extension of sqlparser's parser.
pub(super) trait ParserExt: Sized {
    /// Moves past the words of `phrase`, if they all come next.
    fn eat(&mut self, phrase: &str) -> bool;
    /// Moves past the first of `phrases` that comes next, and returns it.
    fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }
    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.unexpected(phrase)) }
    }
    /// Returns an error that points at the word that has just been read.
    fn unsupported(&self, message: &str) -> Error;
    fn unexpected(&self, expected: &str) -> Error;
    fn name(&mut self) -> Result<Name>;
    /// Parses the name of a relation, which may be qualified by the schema `public`.
    fn relation(&mut self) -> Result<Name>;
    /// Parses the value of an option: a word, a number or a string.
    fn setting(&mut self) -> Result<String>;
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;
    /// Parses `phrase` and the list after it, if that phrase comes next.
    fn list_after<T>(&mut self, phrase: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat(phrase) { self.list(item) } else { Ok(Vec::new()) }
    }
    fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;
    /// Parses a list in parentheses, if one comes next.
    fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>>;
}

impl ParserExt for Parser<'_> {
    fn eat(&mut self, phrase: &str) -> bool {
        let found = phrase.split(' ').enumerate().all(|(index, word)| is_word(self.peek_nth_token_ref(index), word));
        if found {
            phrase.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn unsupported(&self, message: &str) -> Error {
        Code::Unsupported.error(message).at(self.get_current_token().span)
    }

    fn unexpected(&self, expected: &str) -> Error {
        let next = self.peek_token_ref();
        let (found, place) = match &next.token {
            Token::EOF => ("the end of the statement".into(), self.get_current_token().span.end),
            token => (token.to_string(), next.span.start),
        };
        Code::Syntax.error(format!("syntax error: expected {expected}, found {found}")).at(place)
    }

    fn name(&mut self) -> Result<Name> {
        match &self.peek_token_ref().token {
            Token::Word(word) if !word.value.is_empty() => Ok(Name::from(&self.parse_identifier()?)),
            _ => Err(self.unexpected("a name")),
        }
    }

    fn relation(&mut self) -> Result<Name> {
        if !matches!(self.peek_token_ref().token, Token::Word(_)) || self.peek_nth_token_ref(1).token != Token::Period {
            return self.name();
        }
        Name::of_relation(self.parse_object_name(false)?.0.iter().filter_map(|part| part.as_ident()))
    }

    fn setting(&mut self) -> Result<String> {
        let sign = if !self.consume_token(&Token::Plus) && self.consume_token(&Token::Minus) { "-" } else { "" };
        let value = match &self.peek_token_ref().token {
            Token::Word(word) => &word.value,
            Token::Number(text, _) | Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text,
            _ => return Err(self.unexpected("a value")),
        };
        let value = format!("{sign}{value}");
        self.advance_token();
        Ok(value)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        if self.consume_token(&Token::RParen) { Ok(items) } else { Err(self.unexpected("a comma or )")) }
    }

    fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.peek_token_ref().token == Token::LParen { self.parenthesized(item) } else { Ok(Vec::new()) }
    }
}
