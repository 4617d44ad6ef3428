//! How large and how deep a statement can be. Both are checked before it is parsed.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::text::Cursor;
use super::tokens::begins_type;
use crate::error::{Code, Result};

/// The most tokens in a text. Each takes some hundred bytes once it is parsed.
const MAX_TOKENS: usize = 5_000_000;
const MAX_NESTING: usize = 200;
/// The parser's limit on recursion, which also covers what nests without brackets, such as `CASE`. One level of
/// brackets can take several levels of recursion.
pub(super) const MAX_RECURSION: usize = 5 * MAX_NESTING;
/// The most operators in a chain. A chain makes a tree as deep as it is long, and much of the code that walks a tree
/// recurses.
const MAX_OPERATORS: usize = 5_000;
/// The most operators in a chain that cannot be balanced, as those of `AND` and `OR` can.
const MAX_OTHER_OPERATORS: usize = 1_000;

/// How many tokens a text has, counted without making them.
pub(crate) struct Size {
    /// Words, values and symbols.
    pub tokens: usize,
    /// Bytes of blanks and comments.
    pub blanks: usize,
}

/// Counts the tokens of a text that a client has sent, and fails if they are too many.
pub(crate) fn check_size(text: &str) -> Result<Size> {
    let (mut cursor, mut tokens, mut size) = (Cursor::new(text), 0, Size { tokens: 0, blanks: 0 });
    while cursor.peek().is_some() && tokens <= MAX_TOKENS {
        let start = cursor.offset;
        cursor.skip_blanks();
        // sqlparser makes a token of each blank, so blanks count too, except a single one between two words.
        tokens += (cursor.offset - start).max(1);
        (size.tokens, size.blanks) = (size.tokens + 1, size.blanks + cursor.offset - start);
        let word = cursor.take_word();
        cursor.skip_after(word);
    }
    if tokens > MAX_TOKENS {
        let message = format!("a statement can have at most {MAX_TOKENS} words, values and symbols");
        return Err(Code::LimitExceeded.error(message).with_hint("COPY takes any number of rows."));
    }
    Ok(size)
}

/// The counts of operators inside one pair of brackets.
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

/// Fails if the tree of `tokens` would be too deep to parse or plan safely.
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
            // This `<` opens a type, as in `ARRAY<INT>`. sqlparser does not limit how deeply types nest.
            Token::Lt if index > 0 && begins_type(&tokens[index - 1]) => level.relational += 1,
            // A period counts only in a longer chain than `t.c`.
            Token::Period => level.other += usize::from(index >= 2 && tokens[index - 2].token == Token::Period),
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => {}
            _ => level.other += 1,
        }
        level.longest_chain = level.longest_chain.max(level.logical).max(level.other);
        let exceeded = |message: String| Code::LimitExceeded.error(message).at(*span);
        if outer.len() > MAX_NESTING {
            return Err(exceeded(format!("the statement is nested too deeply: it can have {MAX_NESTING} levels")));
        }
        let too_long = |most: usize, of: &str| exceeded(format!("an expression can have at most {most} {of}"));
        if level.other > MAX_OTHER_OPERATORS {
            return Err(too_long(MAX_OTHER_OPERATORS, "operators with no AND or OR between them"));
        }
        if level.depth() > MAX_OPERATORS {
            let hint = "A long chain of OR can be written with IN (…).";
            return Err(too_long(MAX_OPERATORS, "operators").with_hint(hint));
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

#[cfg(test)]
mod tests {
    use sqlparser::tokenizer::Tokenizer;

    use super::*;
    use crate::sql::dialect::RepriseDialect;

    fn tokens_made(text: &str) -> usize {
        let mut tokens = Vec::new();
        _ = Tokenizer::new(&RepriseDialect, text).tokenize_with_location_into_buf(&mut tokens);
        tokens.iter().filter(|next| !matches!(next.token, Token::Whitespace(_))).count()
    }

    #[test]
    fn the_count_and_the_tokenizer_agree_on_where_a_string_ends() {
        let strings = [
            r"Q'[it's]'",
            r"nq'[it's]'",
            "R'''a'b'''",
            "r\"\"\"a\"b\"\"\"",
            r"X'a\'b'",
            r"E'a''\'b'",
            "$1$'$1$",
            "$$'$$",
        ];
        for before in ["", "a", "a$", "1", "1.", ".5", "1.e5", "1e-5", "1_", "1L", "0x", "0xf", "?1", "$1", "²"] {
            for string in strings {
                let [short, long] = [1, 101].map(|items| format!("{before}{string}{}", ", 1".repeat(items)));
                let counted = check_size(&long).unwrap().tokens - check_size(&short).unwrap().tokens;
                assert_eq!(counted, tokens_made(&long) - tokens_made(&short), "{short}");
            }
        }
    }

    #[test]
    fn tokens_with_nothing_between_them_are_counted() {
        for text in ["1L1L1L", "²²²", "1e5a", "0xfg"] {
            assert_eq!(check_size(text).unwrap().tokens, tokens_made(text), "{text}");
        }
    }
}
