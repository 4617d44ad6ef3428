//! Makes `v <> 0 AND 10 / v > 1` safe for every batch.
//!
//! DataFusion skips the second term only if the first rejects most rows of a batch. Whether a query
//! fails would then depend on how its rows were batched.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, concat, or_kleene};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;

type Expr = Arc<dyn PhysicalExpr>;

/// Has each term of an `AND` or `OR` fail only for rows that no other term settles.
pub(crate) fn guarded(expr: Expr) -> Result<Expr> {
    match expr.downcast_ref::<BinaryExpr>() {
        Some(chain) if matches!(chain.op(), Operator::And | Operator::Or) => {
            let terms = terms_of(chain).into_iter().cloned().map(guarded).collect::<Result<Vec<_>>>()?;
            Ok(Guarded::of(*chain.op(), &terms))
        }
        _ => Ok(expr.map_children(|child| guarded(child).map(Transformed::yes))?.data),
    }
}

/// The operands of a chain of one operator, from left to right.
fn terms_of(chain: &BinaryExpr) -> Vec<&Expr> {
    let (mut terms, mut pending) = (Vec::new(), vec![chain.right(), chain.left()]);
    while let Some(expr) = pending.pop() {
        match expr.downcast_ref::<BinaryExpr>().filter(|binary| binary.op() == chain.op()) {
            Some(binary) => pending.extend([binary.right(), binary.left()]),
            None => terms.push(expr),
        }
    }
    terms
}

/// A chain of `AND` or of `OR`. If it fails as a whole, it is evaluated again term by term.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Guarded(BinaryExpr);

impl Guarded {
    /// There are at least two terms.
    fn of(operator: Operator, terms: &[Expr]) -> Expr {
        let first = BinaryExpr::new(terms[0].clone(), operator, terms[1].clone());
        let join = |left: BinaryExpr, right: &Expr| BinaryExpr::new(Arc::new(left), operator, right.clone());
        Arc::new(Self(terms[2..].iter().fold(first, join)))
    }

    fn term_by_term(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let (decisive, rows) = (*self.0.op() == Operator::Or, batch.num_rows());
        let (mut truths, mut failing) = (BooleanArray::from(vec![!decisive; rows]), terms_of(&self.0));
        loop {
            let (tried, mut first_error) = (std::mem::take(&mut failing), None);
            for &term in &tried {
                let unsettled: BooleanArray = truths.iter().map(|truth| truth != Some(decisive)).collect();
                match term.evaluate_selection(batch, &unsettled).and_then(|values| values.into_array(rows)) {
                    Ok(values) if decisive => truths = or_kleene(&truths, values.as_boolean())?,
                    Ok(values) => truths = and_kleene(&truths, values.as_boolean())?,
                    Err(error) => {
                        first_error.get_or_insert(error);
                        failing.push(term);
                    }
                }
            }
            match first_error {
                None => return Ok(Arc::new(truths)),
                Some(_) if failing.len() < tried.len() => {}
                Some(error) if failing.len() == 1 || rows <= 1 => return Err(error),
                // Each of the terms may fail only on rows that another one settles.
                Some(_) => {
                    let first = self.term_by_term(&batch.slice(0, rows / 2))?;
                    return Ok(concat(&[&first, &self.term_by_term(&batch.slice(rows / 2, rows - rows / 2))?])?);
                }
            }
        }
    }
}

impl PhysicalExpr for Guarded {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.0.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.0.evaluate(batch).or_else(|_| self.term_by_term(batch).map(ColumnarValue::Array))
    }

    fn children(&self) -> Vec<&Expr> {
        terms_of(&self.0)
    }

    fn with_new_children(self: Arc<Self>, terms: Vec<Expr>) -> Result<Expr> {
        Ok(Self::of(*self.0.op(), &terms))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
