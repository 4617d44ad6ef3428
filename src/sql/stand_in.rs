//! Carries `MATCH_RECOGNIZE` and `RECENCY` through sqlparser, as stand-ins that it accepts.

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, MatchRecognizePattern, MatchRecognizeSymbol, ObjectName,
    ObjectNamePart, Query, Select, SetExpr, TableFactor, VisitorMut,
};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::clause::{self, Expressions, MatchClause};
use super::pattern::Patterns;
use super::relations::join_constraint;
use super::tokens::{closing_parenthesis, is_word};
use super::{named_windows, relations};
use crate::error::{Code, Error, Result};

/// The marker names in the stand-ins. No statement can hold a NUL, so no user's name is one of these.
const CLAUSE: &str = "\0clause";
const RECENCY: &str = "\0recency";

/// The clauses of one statement that have been replaced by stand-ins. As a visitor, it puts them back into the parsed
/// tree.
#[derive(Default)]
pub(super) struct StandIns {
    pub clauses: Vec<MatchClause>,
    expressions: Vec<Expressions>,
    /// The position of each `RECENCY` that properly follows the condition of a join.
    recencies: Vec<Span>,
    /// The position of each string that may name a file. sqlparser drops the position of such a name.
    files: HashMap<String, Span>,
}

impl StandIns {
    /// Replaces each `MATCH_RECOGNIZE` in `tokens` by an `UNPIVOT`, which is the one suffix that sqlparser accepts
    /// after both tables and subqueries. `RECENCY x` becomes `OR marker = x`. `OR` binds most loosely, so that becomes
    /// the root of its `ON`.
    pub fn cut_out(tokens: &[TokenWithSpan], patterns: &Patterns<'_>) -> Result<(Self, Vec<TokenWithSpan>)> {
        let (mut stand_ins, mut rest) = (Self::default(), VecDeque::<TokenWithSpan>::with_capacity(tokens.len()));
        // The tokens are walked backwards, so that an inner clause is already a stand-in when the outer one is parsed.
        for token in tokens.iter().rev() {
            if let Some(TokenWithSpan { token: Token::SingleQuotedString(name), span }) = rest.front()
                && (is_word(token, "FROM") || is_word(token, "JOIN"))
            {
                stand_ins.files.insert(name.clone(), *span);
            }
            let stand_in = match rest.front() {
                Some(next) if is_word(token, "RECENCY") && is_word(next, "INTERVAL") => {
                    vec![Token::make_keyword("OR"), quoted(RECENCY), Token::Eq]
                }
                Some(next) if is_word(token, "MATCH_RECOGNIZE") && next.token == Token::LParen => {
                    let length = closing_parenthesis(&rest).map_or(rest.len(), |closing| closing + 1);
                    let inside = Vec::from_iter(rest.drain(..length));
                    let (clause, parts) = clause::parse(token.span.into(), &inside, patterns)?;
                    let (keyword, number) = (Token::make_keyword, quoted(&stand_ins.clauses.len().to_string()));
                    let mut stand_in = vec![keyword("UNPIVOT"), Token::LParen, quoted(CLAUSE), keyword("FOR"), number];
                    stand_in.extend([keyword("IN"), Token::LParen, quoted(CLAUSE), Token::RParen, Token::RParen]);
                    stand_ins.clauses.push(clause);
                    stand_ins.expressions.push(parts);
                    stand_in
                }
                _ => {
                    rest.push_front(token.clone());
                    continue;
                }
            };
            stand_in.into_iter().rev().for_each(|part| rest.push_front(TokenWithSpan::new(part, token.span)));
        }
        Ok((stand_ins, rest.into()))
    }

    /// Rewords an error in which sqlparser names a stand-in.
    pub fn explain(&self, error: Error) -> Error {
        let Some(clause) = self.clauses.iter().find(|clause| error.place() == Some(clause.place)) else { return error };
        let message = "syntax error: MATCH_RECOGNIZE must follow a table, a file or a subquery";
        let hint = "Put anything else, such as a join or unnest, in a subquery: FROM (SELECT …) MATCH_RECOGNIZE (…).";
        Code::Syntax.error(message).with_hint(hint).at(clause.place)
    }
}

fn quoted(name: &str) -> Token {
    Token::make_word(name, Some('"'))
}

impl VisitorMut for StandIns {
    type Break = Error;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Unpivot { table, value: Expr::Identifier(marker), name, alias, .. } = factor
            && marker.value == CLAUSE
            && let Some(parts) = name.value.parse().ok().and_then(|number: usize| self.expressions.get_mut(number))
        {
            let Expressions { partition_by, order_by, measures, definitions } = std::mem::take(parts);
            *factor = TableFactor::MatchRecognize {
                table: table.clone(),
                partition_by,
                order_by,
                measures,
                rows_per_match: None,
                after_match_skip: None,
                pattern: MatchRecognizePattern::Symbol(MatchRecognizeSymbol::Named(name.clone())),
                symbols: definitions,
                alias: alias.take(),
            };
        }
        relations::reshape_window(factor).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            relations::nest_joins(table_with_joins);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Error> {
        if let [ObjectNamePart::Identifier(file @ Ident { quote_style: Some('\''), .. })] = &mut name.0[..] {
            file.span = self.files.get(&file.value).copied().unwrap_or(file.span);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Identifier(marker) = expr
            && marker.value == RECENCY
            && !self.recencies.contains(&marker.span)
        {
            let error = Code::Syntax.error("syntax error: RECENCY must follow the ON condition of a join");
            let hint = "Write JOIN … AS past ON … RECENCY INTERVAL '10' MINUTE.";
            return ControlFlow::Break(error.with_hint(hint).at(marker.span));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        super::exclusion::rewrite(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.recencies.extend(select.from.iter().flat_map(|from| &from.joins).filter_map(recency_span));
        ControlFlow::Continue(())
    }

    /// Puts each correlation in parentheses, which makes it one relation for the planner.
    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for from in &mut select.from {
            if let Some(span) = from.joins.iter().skip(1).find_map(recency_span) {
                let error = Code::Unsupported.error("a join with RECENCY must be the first join of its FROM");
                let hint = "Put the two patterns first, then the other joins.";
                return ControlFlow::Break(error.with_hint(hint).at(span));
            }
            if from.joins.first().and_then(recency_span).is_some() {
                relations::nest_join(from, 0);
            }
        }
        relations::join_listed_unnests(&mut select.from);
        select.from.iter_mut().for_each(relations::nest_joins);
        let windows = select.named_window.clone();
        named_windows::write_out(select, &windows)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let windows = if let SetExpr::Select(select) = &*query.body { &select.named_window[..] } else { &[] };
        named_windows::write_out(&mut query.order_by, windows)
    }
}

/// Returns the index in `Query::clauses` of the clause that has `pattern` as the stand-in for its own.
pub(crate) fn clause_number(pattern: &MatchRecognizePattern) -> Option<usize> {
    let MatchRecognizePattern::Symbol(MatchRecognizeSymbol::Named(number)) = pattern else { return None };
    number.value.parse().ok()
}

/// Returns the `x` and the place of `RECENCY x`, if `expr` is the stand-in for that.
pub(super) fn as_recency(expr: &Expr) -> Option<(&Expr, Span)> {
    let Expr::BinaryOp { left, right, .. } = expr else { return None };
    let Expr::Identifier(marker) = &**left else { return None };
    (marker.value == RECENCY).then_some((right, marker.span))
}

fn recency_span(join: &Join) -> Option<Span> {
    recency_of(join).map(|(_, _, span)| span)
}

/// The `ON` condition and the recency of a correlation, and the place of the word `RECENCY`.
pub(crate) fn recency_of(join: &Join) -> Option<(Expr, Expr, Span)> {
    let JoinConstraint::On(Expr::BinaryOp { left: on, op: BinaryOperator::Or, right }) = join_constraint(join)? else {
        return None;
    };
    as_recency(right).map(|(recency, span)| (*on.clone(), recency.clone(), span))
}
