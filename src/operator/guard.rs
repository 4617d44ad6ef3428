//! Makes `v <> 0 AND 10 / v > 1` safe for every batch.
//!
//! DataFusion skips the second term only if the first rejects most rows of a batch. Whether a query
//! fails would then depend on how its rows were batched.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;

type Expr = Arc<dyn PhysicalExpr>;

/// Has each term of an `AND` or `OR` fail only for rows that no other term settles.
pub(crate) fn guarded(expr: Expr) -> Result<Expr> {
    match expr.downcast_ref::<BinaryExpr>().map(|binary| *binary.op()) {
        Some(operator @ (Operator::And | Operator::Or)) => {
            let (mut terms, mut pending) = (Vec::new(), vec![expr]);
            while let Some(expr) = pending.pop() {
                match expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == operator) {
                    Some(binary) => pending.extend([binary.right().clone(), binary.left().clone()]),
                    None => terms.push(guarded(expr)?),
                }
            }
            Ok(Guarded::of(operator, terms))
        }
        _ => Ok(expr.map_children(|child| guarded(child).map(Transformed::yes))?.data),
    }
}

#[derive(Debug, Eq)]
struct Guarded {
    operator: Operator,
    /// There are at least two.
    terms: Vec<Expr>,
    whole: Expr,
}

impl Guarded {
    fn of(operator: Operator, terms: Vec<Expr>) -> Expr {
        let whole = terms[1..]
            .iter()
            .fold(terms[0].clone(), |left, right| Arc::new(BinaryExpr::new(left, operator, right.clone())) as Expr);
        Arc::new(Self { operator, terms, whole })
    }

    fn term_by_term(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (decisive, rows) = (self.operator == Operator::Or, batch.num_rows());
        let (mut truths, mut failing) = (BooleanArray::from(vec![!decisive; rows]), Vec::from_iter(&self.terms));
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
                None => return Ok(ColumnarValue::Array(Arc::new(truths))),
                Some(error) if failing.len() == tried.len() => return Err(error),
                Some(_) => {}
            }
        }
    }
}

impl PhysicalExpr for Guarded {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.whole.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.whole.evaluate(batch).or_else(|_| self.term_by_term(batch))
    }

    fn children(&self) -> Vec<&Expr> {
        self.terms.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, terms: Vec<Expr>) -> Result<Expr> {
        Ok(Self::of(self.operator, terms))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt_sql(f)
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt(f)
    }
}

impl PartialEq for Guarded {
    fn eq(&self, other: &Self) -> bool {
        (self.operator, &self.terms) == (other.operator, &other.terms)
    }
}

impl Hash for Guarded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.terms.hash(state);
    }
}
