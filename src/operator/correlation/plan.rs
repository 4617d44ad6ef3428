//! Splits a correlation into keys to look up, a test of each pair, and what is made of the pairs.

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::spec::{CorrelationSpec, Grouping};
use crate::error::Result;
use crate::operator::expression::{AggregateCall, Compiler, Expression};
use crate::operator::join::{JoinKey, JoinSpec};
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
    pub(super) spec: CorrelationSpec,
    /// By side: the columns of a match, without its stamps.
    pub(super) fields: [Fields; 2],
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
    /// `partitions` has the `PARTITION BY` of each side that is a pattern.
    pub fn new(spec: &CorrelationSpec, partitions: [Option<PartitionKey>; 2], state: &SessionState) -> Result<Self> {
        let compiler = Compiler::new(state, &spec.pairs);
        let (left, right) = (0..spec.left_width, spec.left_width + 1..spec.pairs.fields().len());
        let sides = [compiler.narrowed(&Vec::from_iter(left))?, compiler.narrowed(&Vec::from_iter(right))?];
        let terms = split_conjunction_owned(compiler.simplify(spec.on.clone())?);
        let join = JoinSpec::new(terms, [sides[LEFT].schema(), sides[RIGHT].schema()], [spec.is_left_join, false]);
        // Whether one side's operand of an equality is one of these columns of that side.
        let is_among = |operands: &[Expr; 2], side: usize, columns: &[usize]| {
            column_in(&operands[side], sides[side].schema()).is_some_and(|column| columns.contains(&column))
        };
        let other_key = |side: usize| {
            let parts = partitions[1 - side].as_ref()?.iter().map(|(data_type, columns)| {
                let operands = join.keys.iter().find(|operands| is_among(operands, 1 - side, columns))?;
                Some(sides[side].compile(&operands[side]).map(|part| (part, data_type.clone())))
            });
            Some(parts.collect::<Option<Result<_>>>()?.and_then(JoinKey::new))
        };
        let shares_keys = matches!(&partitions, [Some(left), Some(right)] if left.len() == right.len()
        && left.iter().zip(right).all(|(left, right)| {
            left.0 == right.0 && join.keys.iter().any(|it| is_among(it, LEFT, &left.1) && is_among(it, RIGHT, &right.1))
        }));
        let test = |expr: &Expr| OnPairs::new(&compiler, std::slice::from_ref(expr), |it| it.compile(expr));
        let folds = spec.grouping.as_ref().map(|Grouping { keys, aggregates, .. }| -> Result<_> {
            let compile_calls = |it: &Compiler<'_>| aggregates.iter().map(|call| it.aggregate(call)).collect();
            let keys = OnPairs::new(&compiler, keys, |it| it.compile_all(keys))?;
            Ok(Folds { keys, aggregates: OnPairs::new(&compiler, aggregates, compile_calls)? })
        });
        Ok(Self {
            spec: spec.clone(),
            fields: sides.each_ref().map(|side| side.schema().fields().clone()),
            keys: [join.key(LEFT, &sides[LEFT])?, join.key(RIGHT, &sides[RIGHT])?],
            other_keys: [other_key(LEFT).transpose()?, other_key(RIGHT).transpose()?],
            shares_keys,
            residual: join.residual.as_ref().map(test).transpose()?,
            filter: spec.grouping.as_ref().and_then(|grouping| grouping.filter.as_ref()).map(test).transpose()?,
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
            let is_exact = from.is_integer() && to.is_integer() || from.is_string() && to.is_string();
            column_in(&cast.expr, schema).filter(|_| is_exact)
        }
        _ => None,
    }
}
