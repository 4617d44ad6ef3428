//! The logical plan's node for a pattern or a correlation.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::time_role::TimeRole;
use crate::error::{Place, Result};
use crate::operator::{CorrelationSpec, MatchSpec, stamp_fields};
use crate::pattern::Engine;
use crate::types::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Recognition {
    pub spec: MatchSpec,
    pub engine: Engine,
    /// For a one-time query.
    pub horizon: Time,
    /// What the first `ORDER BY` column is to its rows, and where it stands.
    pub order_role: TimeRole,
    pub order_place: Place,
    /// How many `ORDER BY` columns the clause has. The rest of the spec's keep ties in their source order.
    pub asked_order: usize,
    /// For errors while it runs. `None` if it is in a view, whose text the client did not send.
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Operation {
    Match(Arc<Recognition>),
    /// Both inputs keep their stamps.
    Correlate(Arc<CorrelationSpec>),
}

/// The optimizer sees no expressions here, since they read slots and pairs, not the inputs' columns.
/// It keeps every input column, in its place.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct PatternNode {
    pub operation: Operation,
    pub inputs: Vec<LogicalPlan>,
    pub keeps_stamps: bool,
    schema: DFSchemaRef,
}

impl PatternNode {
    pub fn plan(operation: Operation, inputs: Vec<LogicalPlan>, keeps_stamps: bool) -> Result<LogicalPlan> {
        let mut schema = match &operation {
            Operation::Match(recognition) => Arc::new(DFSchema::try_from(recognition.spec.output.clone())?),
            Operation::Correlate(spec) => spec.output().clone(),
        };
        if keeps_stamps {
            schema = Arc::new(
                schema.join(&DFSchema::from_unqualified_fields(stamp_fields().collect(), Default::default())?)?,
            );
        }
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self { operation, inputs, keeps_stamps, schema }) }))
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    pub fn with_stamps(&self) -> Result<LogicalPlan> {
        Self::plan(self.operation.clone(), self.inputs.clone(), true)
    }

    pub fn own_expressions(&self) -> Vec<Expr> {
        match &self.operation {
            Operation::Match(recognition) => {
                recognition.spec.clone().expressions_mut().map(|expr| expr.clone()).collect()
            }
            Operation::Correlate(spec) => spec.expressions().cloned().collect(),
        }
    }
}

impl Eq for PatternNode {}

impl Hash for PatternNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
    }
}

impl PartialOrd for PatternNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.inputs.partial_cmp(&other.inputs).filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for PatternNode {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Match(_) => "MatchRecognize",
            Operation::Correlate(_) => "Correlation",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.operation {
            Operation::Match(recognition) => {
                let conditions = recognition.spec.variables.iter().zip(&recognition.spec.conditions);
                let defined =
                    conditions.filter_map(|(name, condition)| Some(format!("{name} AS {}", condition.as_ref()?)));
                write!(f, "MatchRecognize: define=[{}]", defined.format(", "))
            }
            Operation::Correlate(spec) => write!(f, "Correlation: on={}", spec.on),
        }
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> datafusion::common::Result<Self> {
        Ok(Self {
            operation: self.operation.clone(),
            inputs,
            keeps_stamps: self.keeps_stamps,
            schema: self.schema.clone(),
        })
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(self.inputs.iter().map(|input| (0..input.schema().fields().len()).collect()).collect())
    }
}
