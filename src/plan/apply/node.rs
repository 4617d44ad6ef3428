//! The logical node that runs a subquery for the rows of its input.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Operator, UserDefinedLogicalNodeCore};
use itertools::Itertools;

/// What a row of the input gets from its rows of the subquery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// The one value, or NULL.
    Scalar,
    Exists,
    /// `operands op ANY (subquery)`.
    Any(Operator),
    /// It is repeated for each, as in a join.
    Lateral {
        keeps_unpaired: bool,
    },
}

/// The rows of `input`, in their order, with the columns `added`.
///
/// The optimizer does not see the subquery, which is planned when the values that it reads are known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::plan) struct Apply {
    pub(super) input: LogicalPlan,
    pub(super) kind: Kind,
    pub subquery: Arc<LogicalPlan>,
    /// The columns of the input, as the subquery names them.
    pub(super) outer: Vec<(FieldRef, Column)>,
    /// The value of each of `outer`, and then the operands of a comparison.
    pub(super) arguments: Vec<Expr>,
    pub(super) added: DFSchemaRef,
    pub(super) schema: DFSchemaRef,
}

impl Apply {
    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    pub fn with_subquery(&self, subquery: LogicalPlan) -> Self {
        Self { subquery: Arc::new(subquery), ..self.clone() }
    }

    /// Whether each row of the input gives exactly one.
    pub fn adds_one_column(&self) -> bool {
        !matches!(self.kind, Kind::Lateral { .. })
    }

    pub(super) fn over(mut self, input: LogicalPlan) -> Result<Self> {
        let columns =
            input.schema().iter().chain(self.added.iter()).map(|(table, field)| (table.cloned(), field.clone()));
        self.schema = Arc::new(DFSchema::new_with_metadata(columns.collect(), input.schema().metadata().clone())?);
        Ok(Self { input, ..self })
    }
}

impl From<Apply> for LogicalPlan {
    fn from(apply: Apply) -> Self {
        Self::Extension(Extension { node: Arc::new(apply) })
    }
}

impl PartialOrd for Apply {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Apply {
    fn name(&self) -> &str {
        "Apply"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.arguments.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        self.added.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Apply: {:?} [{}]", self.kind, self.arguments.iter().join(", "))
    }

    fn with_exprs_and_inputs(&self, arguments: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self { arguments, ..self.clone() }.over(inputs.remove(0))
    }

    fn necessary_children_exprs(&self, outputs: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![outputs.iter().copied().filter(|&column| column < self.input.schema().fields().len()).collect()])
    }
}
