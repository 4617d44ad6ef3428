//! How large and how deep a statement can be. Both are checked before it is parsed.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parser::is_word;
use super::text::{Cursor, is_word_char};
use crate::error::{Code, Error, Result};

/// Each takes some hundred bytes once it is parsed.
const MAX_TOKENS: usize = 5_000_000;
const MAX_NESTING: usize = 200;
/// For what nests with no brackets, such as `CASE`. A level in brackets can take a few.
pub(super) const MAX_RECURSION: usize = 5 * MAX_NESTING;
/// Operators in a row make a tree as deep as they are many, and much that walks a tree recurses.
const MAX_OPERATORS: usize = 5_000;
/// Of those that cannot be balanced.
const MAX_OTHER_OPERATORS: usize = 1_000;

/// How many tokens a text has, counted without making them.
pub(crate) struct Size {
    /// Words, values and symbols.
    pub tokens: usize,
    /// Bytes of blanks and comments.
    pub blanks: usize,
}

/// For a text that a client has sent.
pub(crate) fn check_size(text: &str) -> Result<Size> {
    let (mut cursor, mut tokens, mut size) = (Cursor::new(text), 0, Size { tokens: 0, blanks: 0 });
    while cursor.peek().is_some() && tokens <= MAX_TOKENS {
        let start = cursor.offset;
        cursor.skip_blanks();
        // sqlparser makes a token of each blank. One between two words is free.
        tokens += (cursor.offset - start).max(1);
        (size.tokens, size.blanks) = (size.tokens + 1, size.blanks + cursor.offset - start);
        let word = cursor.take_while(is_word_char);
        cursor.skip_after(word);
    }
    match tokens > MAX_TOKENS {
        true => Err(Code::LimitExceeded
            .error(format!("a statement can have at most {MAX_TOKENS} words, values and symbols"))
            .with_hint("COPY takes any number of rows.")),
        false => Ok(size),
    }
}

/// What has been seen between two parentheses.
#[derive(Default)]
struct Level {
    /// `AND` and `OR` in the current expression, and other operators since the last of those.
    logical: usize,
    other: usize,
    longest_chain: usize,
    /// Joins, set operations and types in types, which commas do not end.
    relational: usize,
    deepest_inside: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.longest_chain + self.relational + self.deepest_inside
    }
}

pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                level.other += usize::from(*token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inside = level.depth();
                level = outer.pop().unwrap_or_default();
                level.deepest_inside = level.deepest_inside.max(inside);
            }
            Token::SemiColon => (outer, level) = Default::default(),
            Token::Comma => (level.logical, level.other) = (0, 0),
            Token::Word(word) => count_word(word.keyword, &mut level),
            // It opens a type, as in ARRAY<INT>, which sqlparser sets no bound to.
            Token::Lt if index > 0 && ["ARRAY", "STRUCT"].iter().any(|word| is_word(&tokens[index - 1], word)) => {
                level.relational += 1
            }
            // Not that of `t.c`.
            Token::Period => level.other += usize::from(index >= 2 && tokens[index - 2].token == Token::Period),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
            _ => level.other += 1,
        }
        level.longest_chain = level.longest_chain.max(level.logical).max(level.other);
        if outer.len() > MAX_NESTING {
            return Err(too_deep().at(*span));
        }
        if level.other > MAX_OTHER_OPERATORS {
            let message = format!(
                "an expression can have at most {MAX_OTHER_OPERATORS} operators with no AND or OR between them"
            );
            return Err(Code::LimitExceeded.error(message).at(*span));
        }
        if level.depth() > MAX_OPERATORS {
            let error = Code::LimitExceeded.error(format!("an expression can have at most {MAX_OPERATORS} operators"));
            return Err(error.with_hint("A long chain of OR can be written with IN (…).").at(*span));
        }
    }
    Ok(())
}

fn count_word(keyword: Keyword, level: &mut Level) {
    use Keyword::*;
    match keyword {
        WHEN | THEN | ELSE => (level.logical, level.other) = (0, 0),
        AND | OR | XOR => (level.logical, level.other) = (level.logical + 1, 0),
        UNION | INTERSECT | EXCEPT | MINUS | JOIN | APPLY | PIVOT | UNPIVOT | MATCH_RECOGNIZE => level.relational += 1,
        IS | IN | BETWEEN | LIKE | ILIKE | RLIKE | REGEXP | SIMILAR | MEMBER | OVERLAPS | AT | COLLATE | OPERATOR
        | NOT | NOTNULL | DIV | ARRAY | INTERVAL => level.other += 1,
        _ => {}
    }
}

fn too_deep() -> Error {
    Code::LimitExceeded.error(format!("the statement is nested too deeply: it can have {MAX_NESTING} levels"))
}
