//! Splits a correlation into keys to look up, a test of each pair, and what is made of the pairs.

use arrow::datatypes::{Fields, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::error::Result;
use crate::operator::expression::{AggregateCall, Compiler, Expression};
use crate::operator::keys::KeyCodec;
use crate::operator::stamps::stamped;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CorrelationSpec {
    /// The columns of a pair: the left match's, a number that tells it from other left matches, and
    /// the right match's.
    pub pairs: DFSchemaRef,
    pub left_width: usize,
    pub on: Expr,
    /// In nanoseconds.
    pub recency: i64,
    pub is_left_join: bool,
    pub grouping: Option<Grouping>,
}

/// `GROUP BY` the left match.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Grouping {
    /// The `WHERE` of the pairs.
    pub filter: Option<Expr>,
    /// They read only the left match.
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Expr>,
    pub schema: DFSchemaRef,
}

impl CorrelationSpec {
    pub fn output(&self) -> &DFSchemaRef {
        self.grouping.as_ref().map_or(&self.pairs, |grouping| &grouping.schema)
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let grouping =
            self.grouping.iter().flat_map(|group| group.filter.iter().chain(&group.keys).chain(&group.aggregates));
        [&self.on].into_iter().chain(grouping)
    }
}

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

#[derive(Debug)]
pub(super) struct Folds {
    pub keys: OnPairs<Vec<Expression>>,
    pub aggregates: OnPairs<Vec<AggregateCall>>,
}

#[derive(Debug)]
pub(crate) struct CorrelationPlan {
    pub(super) left_width: usize,
    pub(super) right_fields: Fields,
    pub(super) recency: i64,
    pub(super) is_left_join: bool,
    /// The two sides of each equality in `ON`.
    pub(super) left_keys: Vec<Expression>,
    pub(super) right_keys: Vec<Expression>,
    pub(super) key_codec: KeyCodec,
    /// The rest of `ON`.
    pub(super) residual: Option<OnPairs<Expression>>,
    pub(super) filter: Option<OnPairs<Expression>>,
    pub(super) folds: Option<Folds>,
    /// The output columns, and then the stamps of the left match.
    pub(super) schema: SchemaRef,
}

impl CorrelationPlan {
    pub fn new(spec: &CorrelationSpec, state: &SessionState) -> Result<Self> {
        let compiler = Compiler::new(state, &spec.pairs);
        let (left, right) = (0..spec.left_width, spec.left_width + 1..spec.pairs.fields().len());
        let reads_only = |expr: &Expr, side: &std::ops::Range<usize>| {
            compiler
                .columns_of([expr])
                .is_ok_and(|columns| !columns.is_empty() && columns.iter().all(|column| side.contains(column)))
        };
        let (mut equalities, mut rest) = (Vec::new(), Vec::new());
        for term in split_conjunction_owned(compiler.simplify(spec.on.clone())?) {
            match term {
                Expr::BinaryExpr(BinaryExpr { left: a, op: Operator::Eq, right: b })
                    if a.get_type(&spec.pairs)? == b.get_type(&spec.pairs)? =>
                {
                    match () {
                        () if reads_only(&a, &left) && reads_only(&b, &right) => equalities.push((*a, *b)),
                        () if reads_only(&b, &left) && reads_only(&a, &right) => equalities.push((*b, *a)),
                        () => rest.push(Expr::eq(*a, *b)),
                    }
                }
                term => rest.push(term),
            }
        }
        let (on_left, on_right) =
            (compiler.narrowed(&Vec::from_iter(left))?, compiler.narrowed(&Vec::from_iter(right))?);
        let key_types = equalities.iter().map(|(key, _)| key.get_type(&spec.pairs)).collect::<Result<Vec<_>, _>>()?;
        let test =
            |expr: Expr| OnPairs::new(&compiler, std::slice::from_ref(&expr), |compiler| compiler.compile(&expr));
        let folds = spec.grouping.as_ref().map(|Grouping { keys, aggregates, .. }| -> Result<_> {
            Ok(Folds {
                keys: OnPairs::new(&compiler, keys, |compiler| keys.iter().map(|key| compiler.compile(key)).collect())?,
                aggregates: OnPairs::new(&compiler, aggregates, |compiler| {
                    aggregates.iter().map(|call| compiler.aggregate(call)).collect()
                })?,
            })
        });
        Ok(Self {
            left_width: spec.left_width,
            right_fields: on_right.schema().fields().clone(),
            recency: spec.recency,
            is_left_join: spec.is_left_join,
            left_keys: equalities.iter().map(|(key, _)| on_left.compile(key)).collect::<Result<_>>()?,
            right_keys: equalities.iter().map(|(_, key)| on_right.compile(key)).collect::<Result<_>>()?,
            key_codec: KeyCodec::new(key_types.into_iter())?,
            residual: conjunction(rest).map(test).transpose()?,
            filter: spec.grouping.as_ref().and_then(|grouping| grouping.filter.clone()).map(test).transpose()?,
            folds: folds.transpose()?,
            schema: stamped(spec.output().as_arrow()),
        })
    }
}
