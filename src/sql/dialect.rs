//! sqlparser's generic dialect, with PostgreSQL's operators and their precedence, and a limit on the parser's work.
//!
//! When a form such as `CAST(…)` fails to parse, sqlparser tries it again as a function call. Without a limit, one
//! mistake deep inside such forms would double the time at each level.

use std::any::TypeId;
use std::cell::Cell;

use sqlparser::ast::{BinaryOperator, DateTimeField, Expr, Ident, Interval, TrimWhereField, UnaryOperator};
use sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::compose::call_with;
use super::text::{is_name_char, is_name_start};
use crate::kernels::cancellation;

/// The function that `x BETWEEN SYMMETRIC a AND b` is parsed as.
pub(crate) const BETWEEN_SYMMETRIC: &str = "between_symmetric";

// The precedences that sqlparser has no name for, on the scale of `prec_value`.
const SIGN: u8 = 45;
const POWER: u8 = 42;
const OTHER_OPERATOR: u8 = 25;

thread_local! {
    /// How many more expressions the parser on this thread may start to parse.
    static FUEL: Cell<usize> = const { Cell::new(0) };
}

/// Resets this thread's limit on the parser's work, for a statement of `tokens` tokens. Call it before each parse.
pub(super) fn refuel(tokens: usize) {
    FUEL.set(50_000 + 8 * tokens);
}

fn begins_interval_with_precision(parser: &Parser<'_>) -> bool {
    matches!(
        [0, 1, 2, 3, 4].map(|index| &parser.peek_nth_token_ref(index).token),
        [Token::Word(word), Token::LParen, Token::Number(..), Token::RParen, Token::SingleQuotedString(_)]
            if word.keyword == Keyword::INTERVAL
    )
}

/// Reads `INTERVAL(3) '…'` as `INTERVAL '…' SECOND(3)`. sqlparser would drop the precision.
fn interval_with_precision(parser: &mut Parser<'_>) -> Result<Expr, ParserError> {
    parser.advance_token();
    let leading_precision = parser.parse_optional_precision()?;
    Ok(Expr::Interval(Interval {
        value: Box::new(Expr::Value(parser.parse_value()?)),
        leading_field: Some(DateTimeField::Second),
        leading_precision,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// Parses a call of `SUBSTRING` or `TRIM` if that is next. sqlparser reads only some of their forms.
fn substring_or_trim(parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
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
fn is_at_similar(parser: &Parser<'_>) -> bool {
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

/// The dialect in which all SQL is tokenized and parsed.
#[derive(Debug)]
pub(super) struct RepriseDialect;

macro_rules! as_generic {
    ($($question:ident)*) => { $(fn $question(&self) -> bool { GenericDialect.$question() })* };
}

impl Dialect for RepriseDialect {
    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        if FUEL.replace(FUEL.get().saturating_sub(1)) == 0 || cancellation::check().is_err() {
            // This is the only error after which sqlparser does not try another way.
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        let (op, precedence) = match parser.peek_token_ref().token {
            Token::Minus => (UnaryOperator::Minus, SIGN),
            Token::Plus => (UnaryOperator::Plus, SIGN),
            Token::AtSign => (UnaryOperator::PGAbs, OTHER_OPERATOR),
            Token::Tilde => (UnaryOperator::BitwiseNot, OTHER_OPERATOR),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, OTHER_OPERATOR),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, OTHER_OPERATOR),
            _ if begins_interval_with_precision(parser) => return Some(interval_with_precision(parser)),
            _ => return substring_or_trim(parser),
        };
        parser.advance_token();
        Some(parser.parse_subexpr(precedence).map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(&self, parser: &mut Parser<'_>, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        use Keyword::{BETWEEN, DISTINCT, FROM, IS, NOT, SYMMETRIC};
        let right = |parser: &mut Parser<'_>| parser.parse_subexpr(precedence).map(Box::new);
        let left = || Box::new(left.clone());
        let span = parser.peek_token_ref().span;
        let symmetric = |parser: &mut Parser<'_>| {
            let low = right(parser)?;
            parser.expect_keyword_is(Keyword::AND)?;
            Ok(call_with(Ident::with_span(span, BETWEEN_SYMMETRIC), vec![*left(), *low, *right(parser)?]))
        };
        Some(if parser.consume_token(&Token::Caret) {
            right(parser).map(|right| Expr::BinaryOp { left: left(), op: BinaryOperator::PGExp, right })
        } else if parser.consume_token(&Token::Sharp) {
            right(parser).map(|right| Expr::BinaryOp { left: left(), op: BinaryOperator::PGBitwiseXor, right })
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            // sqlparser would let the right operand take all that follows, `AND` and `OR` too.
            right(parser).map(|right| Expr::IsDistinctFrom(left(), right))
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            right(parser).map(|right| Expr::IsNotDistinctFrom(left(), right))
        } else if parser.parse_keywords(&[BETWEEN, SYMMETRIC]) {
            symmetric(parser)
        } else if parser.parse_keywords(&[NOT, BETWEEN, SYMMETRIC]) {
            symmetric(parser).map(|within| Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(within) })
        } else {
            return None;
        })
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        use Token::*;
        Some(Ok(match parser.peek_token_ref().token {
            Word(_) if is_at_similar(parser) => self.prec_unknown(),
            Caret => POWER,
            StringConcat | CaretAt => OTHER_OPERATOR,
            // The matches with a regular expression, and then those with a pattern of `LIKE`.
            Tilde | TildeAsterisk | ExclamationMarkTilde | ExclamationMarkTildeAsterisk => OTHER_OPERATOR,
            DoubleTilde | DoubleTildeAsterisk => OTHER_OPERATOR,
            ExclamationMarkDoubleTilde | ExclamationMarkDoubleTildeAsterisk => OTHER_OPERATOR,
            _ => return None,
        }))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::AtTz => POWER + 1,
            Precedence::Ampersand | Precedence::Caret | Precedence::Pipe | Precedence::PgOther => OTHER_OPERATOR,
            Precedence::Between | Precedence::Like => 22,
            other => GenericDialect.prec_value(other),
        }
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_identifier_start(&self, next: char) -> bool {
        is_name_start(next)
    }

    fn is_identifier_part(&self, next: char) -> bool {
        is_name_char(next)
    }

    // The remaining methods answer as the generic dialect does.
    as_generic! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax supports_array_join_syntax
        supports_array_typedef_with_brackets supports_asc_desc_in_column_definition
        supports_bitwise_shift_operators supports_comma_separated_set_assignments
        supports_comma_separated_trim supports_comment_on supports_comment_optimizer_hint supports_connect_by
        supports_constraint_keyword_without_name supports_create_index_with_clause
        supports_create_view_comment_syntax supports_cte_without_as supports_data_type_signed_suffix
        supports_detach supports_dictionary_syntax supports_empty_projections
        supports_explain_with_utility_options supports_extract_comma_syntax supports_filter_during_aggregation
        supports_from_first_select supports_group_by_expr supports_group_by_with_modifier supports_install
        supports_interpolate supports_interval_options supports_key_column_option
        supports_left_associative_joins_without_parens supports_limit_by supports_limit_comma
        supports_load_extension supports_match_against supports_match_recognize
        supports_multiline_comment_hints supports_named_fn_args_with_assignment_operator
        supports_nested_comments supports_optimize_table supports_parens_around_table_factor
        supports_parenthesized_set_variables supports_partition_by_after_order_by supports_pipe_operator
        supports_prewhere supports_projection_trailing_commas
        supports_select_format supports_select_item_multi_column_alias supports_select_wildcard_except
        supports_select_wildcard_exclude supports_select_wildcard_ilike supports_select_wildcard_rename
        supports_select_wildcard_replace supports_set_names supports_settings
        supports_start_transaction_modifier supports_string_escape_constant supports_struct_literal
        supports_try_convert supports_unicode_string_literal supports_update_order_by
        supports_user_host_grantee supports_values_as_table_factor
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
        supports_with_fill supports_xml_expressions
    }
}
