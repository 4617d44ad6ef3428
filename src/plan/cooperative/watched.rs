//! Observes the values of an expression that DataFusion evaluates, without changing what the plan looks like.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use crate::kernels::cancellation;
use crate::plan::exec::Expr;

/// Checks for cancellation before each batch of `expr`, and passes its values through `observer`, which can fail the query.
pub(super) fn watched(expr: Expr, observer: impl Fn(ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Expr {
    Arc::new(Watched { expr, observer: Arc::new(observer) })
}

struct Watched {
    expr: Expr,
    observer: Arc<dyn Fn(ArrayRef) -> Result<ArrayRef> + Send + Sync>,
}

impl PhysicalExpr for Watched {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        cancellation::check()?;
        (self.observer)(self.expr.evaluate(batch)?.into_array(batch.num_rows())?).map(ColumnarValue::Array)
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.expr.return_field(schema)
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.expr]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { expr: children.remove(0), observer: self.observer.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expr.fmt_sql(f)
    }
}

impl fmt::Debug for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.expr, f)
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.expr, f)
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        self.expr.eq(&other.expr)
    }
}

impl Eq for Watched {}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expr.hash(state);
    }
}
