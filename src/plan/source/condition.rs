//! What a continuous query's filter says about one value of each row, in a form that an index can answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, TableScan};
use itertools::Itertools;

use crate::error::Result;
use crate::kernels::keys::{Key, KeyCodec, with_one_zero};
use crate::operator::{Compiler, Expression};

/// A test that every row passes which the query does not filter out. The filter is still applied to those that do.
#[derive(Debug)]
pub(crate) struct RowCondition {
    /// The value that is tested. Queries of one stream that test the same one can share an index.
    pub value: Expr,
    /// The columns that `compiled` is evaluated on.
    columns: Vec<String>,
    compiled: Expression,
    pub test: Test,
}

/// What a [`RowCondition`] requires of its value.
#[derive(Debug)]
pub(crate) enum Test {
    /// The value is one of these, as [`KeyCodec`] encodes them.
    OneOf(Vec<Key>),
    /// The value is in one of these ranges, ends included, as [`sort_format`] encodes them. `None` is no bound.
    Within(Vec<[Option<OwnedRow>; 2]>),
}

type Range = [Option<ScalarValue>; 2];

impl RowCondition {
    /// Returns the narrowest condition among the filters of `scan`: equalities if there are any, and otherwise ranges.
    pub(in crate::plan) fn of(scan: &TableScan, state: &SessionState) -> Result<Option<Arc<Self>>> {
        let (schema, compiler) = (&scan.projected_schema, Compiler::new(state, &scan.projected_schema));
        let filter = conjunction(scan.filters.iter().filter_map(|filter| compiler.simplify(filter.clone()).ok()));
        let Some((value, ranges)) = filter.as_ref().and_then(ranges_in) else { return Ok(None) };
        let data_type = value.get_type(schema)?;
        if data_type.is_nested() || ranges.iter().flatten().flatten().any(|bound| bound.data_type() != data_type) {
            return Ok(None);
        }
        let test = if are_points(&ranges) {
            let values = ScalarValue::iter_to_array(ranges.into_iter().filter_map(|[low, _]| low))?;
            let keys = KeyCodec::new([data_type].into_iter())?.encode([&values])?;
            Test::OneOf((0..values.len()).map(|row| Key::from_slice(keys.get(row))).unique().collect())
        } else {
            let encode = |bound: &ScalarValue| Result::<_>::Ok(sort_format(&bound.to_array()?)?.row(0).owned());
            let encode = |bound: &Option<ScalarValue>| bound.as_ref().map(encode).transpose();
            Test::Within(ranges.iter().map(|[low, high]| Ok([encode(low)?, encode(high)?])).collect::<Result<_>>()?)
        };
        let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
        let compiled = compiler.compile(value)?;
        Ok(Some(Arc::new(Self { value: unnormalize_col(value.clone()), columns, compiled, test })))
    }

    /// The tested value of each row. `rows` must have the columns that the query reads.
    pub fn values(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let columns: Vec<_> = self.columns.iter().map(|name| rows.schema_ref().index_of(name)).try_collect()?;
        self.compiled.evaluate(&rows.project(&columns)?)
    }
}

/// Bytes that sort as SQL sorts the values. NULLs come first.
pub(crate) fn sort_format(values: &ArrayRef) -> Result<arrow::row::Rows> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    Ok(converter.convert_columns(&[with_one_zero(values)])?)
}

fn are_points(ranges: &[Range]) -> bool {
    ranges.iter().all(|[low, high]| low.is_some() && low == high)
}

/// Returns an expression and some ranges. Wherever `filter` holds, the expression lies in one of the ranges.
fn ranges_in(filter: &Expr) -> Option<(&Expr, Vec<Range>)> {
    let constant = |expr: &Expr| expr.as_literal().filter(|value| !value.is_null()).cloned();
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
        let Expr::InList(list) = filter else { return None };
        let points = list.list.iter().map(|item| constant(item).map(|value| [Some(value.clone()), Some(value)]));
        return Some((&*list.expr, points.collect::<Option<_>>()?)).filter(|_| !list.negated);
    };
    match op {
        Operator::Or => {
            let ((value, some), (other, more)) = (ranges_in(left)?, ranges_in(right)?);
            (value == other).then(|| (value, [some, more].concat()))
        }
        Operator::And => match [ranges_in(left), ranges_in(right)] {
            [Some((value, ref a)), Some((other, ref b))]
                if value == other
                    && let ([[low, None]], [[None, high]]) | ([[None, high]], [[low, None]]) = (&a[..], &b[..]) =>
            {
                Some((value, vec![[low.clone(), high.clone()]]))
            }
            both => both.into_iter().flatten().min_by_key(|(_, ranges)| {
                (!are_points(ranges), ranges.iter().flatten().any(Option::is_none), ranges.len())
            }),
        },
        _ => {
            let (value, op, bound) = match constant(right) {
                Some(bound) => (left, *op, Some(bound)),
                None => (right, op.swap()?, Some(constant(left)?)),
            };
            match op {
                Operator::Eq => Some((value, vec![[bound.clone(), bound]])),
                Operator::Lt | Operator::LtEq => Some((value, vec![[None, bound]])),
                Operator::Gt | Operator::GtEq => Some((value, vec![[bound, None]])),
                _ => None,
            }
        }
    }
}
