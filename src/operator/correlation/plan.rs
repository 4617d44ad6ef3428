//! Splits a correlation into keys to look up, a test of each pair, and what is made of the pairs.

use std::ops::Range;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::spec::{CorrelationSpec, Grouping};
use crate::error::Result;
use crate::operator::expression::{AggregateCall, Compiler, Expression};
use crate::operator::join::JoinKey;
use crate::operator::stamps::stamped;

/// The places of the sides, in what there is one of for each.
pub(crate) const LEFT: usize = 0;
pub(crate) const RIGHT: usize = 1;

/// For each column of a side's `PARTITION BY`: its type, and the columns of the side that have it.
pub(crate) type PartitionKey = Vec<(DataType, Vec<usize>)>;

/// Something to evaluate on pairs, with the columns that it needs of them.
#[derive(Debug)]
pub(super) struct OnPairs<T> {
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    pub what: T,
}

impl<T> OnPairs<T> {
    fn new(compiler: &Compiler<'_>, exprs: &[Expr], compile: impl FnOnce(&Compiler<'_>) -> Result<T>) -> Result<Self> {
        let columns = compiler.columns_of(exprs)?;
        let compiler = compiler.narrowed(&columns)?;
        Ok(Self { columns, schema: compiler.schema().inner().clone(), what: compile(&compiler)? })
    }
}

/// What `GROUP BY` the left match computes.
#[derive(Debug)]
pub(super) struct Folds {
    pub keys: OnPairs<Vec<Expression>>,
    pub aggregates: OnPairs<Vec<AggregateCall>>,
}

/// A correlation that has been compiled. All runs of it share this.
#[derive(Debug)]
pub(crate) struct CorrelationPlan {
    pub(super) left_width: usize,
    pub(super) left_fields: Fields,
    pub(super) right_fields: Fields,
    pub(in crate::operator) recency: i64,
    pub(super) is_left_join: bool,
    /// By side: its half of each equality in `ON`.
    pub(super) keys: [JoinKey; 2],
    /// By side: the partition of the other side that a match can pair in, if `ON` tells.
    pub(super) other_keys: [Option<JoinKey>; 2],
    /// Whether the partitions that can pair have the same key, byte for byte.
    pub shares_keys: bool,
    /// The rest of `ON`.
    pub(super) residual: Option<OnPairs<Expression>>,
    pub(super) filter: Option<OnPairs<Expression>>,
    pub(super) folds: Option<Folds>,
    /// The output columns, and then the stamps of the left match.
    pub(super) schema: SchemaRef,
}

impl CorrelationPlan {
    pub fn new(
        spec: &CorrelationSpec,
        partition_keys: &[Option<PartitionKey>; 2],
        state: &SessionState,
    ) -> Result<Self> {
        let compiler = Compiler::new(state, &spec.pairs);
        let (left, right) = (0..spec.left_width, spec.left_width + 1..spec.pairs.fields().len());
        let reads_only = |expr: &Expr, side: &Range<usize>| {
            let columns = compiler.columns_of([expr]).unwrap_or_default();
            !columns.is_empty() && columns.iter().all(|column| side.contains(column))
        };
        let (mut equalities, mut rest) = (Vec::new(), Vec::new());
        for term in split_conjunction_owned(compiler.simplify(spec.on.clone())?) {
            let Expr::BinaryExpr(BinaryExpr { left: a, op: Operator::Eq, right: b }) = term else {
                rest.push(term);
                continue;
            };
            match a.get_type(&spec.pairs)? == b.get_type(&spec.pairs)? {
                true if reads_only(&a, &left) && reads_only(&b, &right) => equalities.push([*a, *b]),
                true if reads_only(&b, &left) && reads_only(&a, &right) => equalities.push([*b, *a]),
                _ => rest.push(Expr::eq(*a, *b)),
            }
        }
        let first_columns = [left.start, right.start];
        let on_side = [compiler.narrowed(&Vec::from_iter(left))?, compiler.narrowed(&Vec::from_iter(right))?];
        let key = |side: usize| {
            let part =
                |halves: &[Expr; 2]| Ok((on_side[side].compile(&halves[side])?, halves[side].get_type(&spec.pairs)?));
            JoinKey::new(equalities.iter().map(part).collect::<Result<_>>()?)
        };
        let is_among = |half: &Expr, side: usize, columns: &[usize]| {
            column_in(half, &spec.pairs).is_some_and(|column| columns.contains(&(column - first_columns[side])))
        };
        let other_key = |side: usize| {
            let parts = partition_keys[1 - side].as_ref()?.iter().map(|(data_type, columns)| {
                let halves = equalities.iter().find(|halves| is_among(&halves[1 - side], 1 - side, columns))?;
                Some(on_side[side].compile(&halves[side]).map(|part| (part, data_type.clone())))
            });
            Some(parts.collect::<Option<Result<_>>>()?.and_then(JoinKey::new))
        };
        let shares_keys = matches!(partition_keys, [Some(left), Some(right)] if left.len() == right.len()
        && left.iter().zip(right).all(|(left, right)| {
            left.0 == right.0 && equalities.iter().any(|[a, b]| is_among(a, LEFT, &left.1) && is_among(b, RIGHT, &right.1))
        }));
        let test =
            |expr: Expr| OnPairs::new(&compiler, std::slice::from_ref(&expr), |compiler| compiler.compile(&expr));
        let folds = spec.grouping.as_ref().map(|Grouping { keys, aggregates, .. }| -> Result<_> {
            Ok(Folds {
                keys: OnPairs::new(&compiler, keys, |compiler| compiler.compile_all(keys))?,
                aggregates: OnPairs::new(&compiler, aggregates, |compiler| {
                    aggregates.iter().map(|call| compiler.aggregate(call)).collect()
                })?,
            })
        });
        Ok(Self {
            left_width: spec.left_width,
            left_fields: on_side[LEFT].schema().fields().clone(),
            right_fields: on_side[RIGHT].schema().fields().clone(),
            recency: spec.recency,
            is_left_join: spec.is_left_join,
            keys: [key(LEFT)?, key(RIGHT)?],
            other_keys: [other_key(LEFT).transpose()?, other_key(RIGHT).transpose()?],
            shares_keys,
            residual: conjunction(rest).map(test).transpose()?,
            filter: spec.grouping.as_ref().and_then(|grouping| grouping.filter.clone()).map(test).transpose()?,
            folds: folds.transpose()?,
            schema: stamped(spec.output().as_arrow()),
        })
    }

    /// Whether a match of the other side tells which partition of `side` it can pair in.
    pub fn finds_partition_of(&self, side: usize) -> bool {
        self.other_keys[1 - side].is_some()
    }
}

/// The column that `expr` is, perhaps through a cast that keeps different values apart.
fn column_in(expr: &Expr, schema: &DFSchemaRef) -> Option<usize> {
    match expr {
        Expr::Column(column) => schema.index_of_column(column).ok(),
        Expr::Cast(cast) => {
            let (from, to) = (cast.expr.get_type(schema).ok()?, cast.field.data_type());
            column_in(&cast.expr, schema)
                .filter(|_| from.is_integer() && to.is_integer() || from.is_string() && to.is_string())
        }
        _ => None,
    }
}
