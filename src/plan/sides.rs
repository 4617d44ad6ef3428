//! Takes the sides of a correlation apart, to see which of them can be matched lazily, and how.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use super::lineage::origin;
use super::node::OperatorNode;
use super::source::StreamTable;
use super::stateless::Stateless;
use crate::error::Result;
use crate::operator::{
    CorrelationPlan, CorrelationSpec, LEFT, MatchPlan, Obstacles, PartitionKey, PatternIdentity, ProbePlan, Purpose,
    RIGHT, Recognition, RowErrors, Source, TimeRole,
};
use crate::types::time::Time;

/// A correlation's compiled plan, and what its two sides consist of.
pub(super) struct Sides<'a> {
    pub plan: Arc<CorrelationPlan>,
    /// `None` if the optimizer has left more of a side than a pattern, filters and projections, or less.
    pub sides: [Option<Side<'a>>; 2],
    pub obstacles: Obstacles,
}

/// A pattern, with its input and with the filters and projections of its matches.
pub(super) struct Side<'a> {
    whole: &'a LogicalPlan,
    pub after: Stateless<'a>,
    pub recognition: &'a Recognition,
    pub input: &'a LogicalPlan,
    /// The filters and projections at the top of `input`.
    pub before: Stateless<'a>,
    state: &'a SessionState,
}

impl<'a> Sides<'a> {
    pub fn new(spec: &CorrelationSpec, inputs: [&'a LogicalPlan; 2], state: &'a SessionState) -> Result<Self> {
        let sides = inputs.map(|input| Side::of(input, state));
        let partitions = sides.each_ref().map(|side| side.as_ref().map(Side::partition_key));
        let plan = CorrelationPlan::new(spec, partitions, state)?;
        let obstacle = |(index, name): (usize, &str)| match &sides[index] {
            _ if index == LEFT && spec.is_left_join => Some("a LEFT JOIN needs every left match".into()),
            None => Some(format!("the {name} side does more than filter and project a pattern")),
            Some(side) if let Some(dependence) = side.recognition.spec.dependence() => {
                Some(format!("the {name} pattern {dependence}"))
            }
            _ if !plan.finds_partition_of(index) => {
                Some(format!("ON does not equate each PARTITION BY column of the {name} side"))
            }
            _ => None,
        };
        let obstacles = Obstacles([(LEFT, "left"), (RIGHT, "right")].map(obstacle));
        Ok(Self { plan: Arc::new(plan), sides, obstacles })
    }
}

impl<'a> Side<'a> {
    fn of(whole: &'a LogicalPlan, state: &'a SessionState) -> Option<Self> {
        let after = Stateless::of(whole);
        let (OperatorNode { inputs, .. }, recognition) = OperatorNode::of_match(after.source)?;
        Some(Self { whole, after, recognition, input: &inputs[0], before: Stateless::of(&inputs[0]), state })
    }

    fn partition_key(&self) -> PartitionKey {
        let (spec, width) = (&self.recognition.spec, self.whole.schema().fields().len());
        let has_key = |column, key| {
            origin(self.whole, column).1.and_then(|column| spec.sources.get(column)) == Some(&Source::Key(key))
        };
        let columns_of = |key| (0..width).filter(|&column| has_key(column, key)).collect();
        spec.key_types().enumerate().map(|(key, data_type)| (data_type, columns_of(key))).collect()
    }

    /// The stream whose rows can be looked up by the pattern's key and time, if it reads one so.
    pub fn stream(&self) -> Option<StreamTable> {
        let (spec, table) = (&self.recognition.spec, StreamTable::of(self.before.source)?);
        let has_stored_key = spec.partition_by.iter().all(|&column| self.stored_name(column).is_some());
        (has_stored_key && self.recognition.order_role == TimeRole::Event && !table.has_only_late_rows).then_some(table)
    }

    /// That of the stream's column which an input column of the pattern is.
    fn stored_name(&self, column: usize) -> Option<String> {
        let (source, column) = origin(self.input, column);
        Some(source.schema().field(column?).name().clone())
    }

    pub fn pattern(&self, purpose: Purpose) -> Result<Arc<MatchPlan>> {
        MatchPlan::new(&self.recognition.spec, self.state, self.recognition.engine, purpose).map(Arc::new)
    }

    /// For a side that has a [`Self::stream`].
    pub fn probe_plan(&self, pattern: Arc<MatchPlan>, horizon: Time, errors: &RowErrors) -> Result<Arc<ProbePlan>> {
        let Recognition { spec, place, .. } = self.recognition;
        let columns = Vec::from_iter(self.before.source.schema().fields().iter().map(|field| field.name().clone()));
        Ok(Arc::new(ProbePlan {
            key_columns: spec.partition_by.iter().filter_map(|&column| self.stored_name(column)).collect(),
            before: self.before.compile(self.state, false, errors)?,
            pattern,
            after: self.after.compile(self.state, false, errors)?,
            horizon,
            place: *place,
            identity: self.identity(&columns).map(Arc::new),
            columns,
        }))
    }

    /// `None` if the same rows could give other matches another time.
    fn identity(&self, columns: &[String]) -> Option<PatternIdentity> {
        let mut spec = self.recognition.spec.clone();
        let outline = |step: &&LogicalPlan| (matches!(step, LogicalPlan::Filter(_)), step.expressions());
        let steps = Vec::from_iter(self.before.steps.iter().map(outline));
        let is_mutable = |expr: &Expr| matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable);
        let can_differ = |expr: &Expr| expr.exists(|expr| Ok(is_mutable(expr))).unwrap_or(true);
        let in_steps = steps.iter().flat_map(|(_, exprs)| exprs).any(can_differ);
        if in_steps || spec.expressions_mut().any(|expr| can_differ(expr)) {
            return None;
        }
        // Steps that only pick columns depend on how the query was written and optimized.
        let picked = (0..spec.input.fields().len()).map(|column| self.stored_name(column)).collect::<Option<_>>();
        Some(match picked.filter(|_| steps.iter().all(|(is_filter, _)| !is_filter)) {
            Some(columns) => PatternIdentity { columns, steps: Vec::new(), spec },
            None => PatternIdentity { columns: columns.into(), steps, spec },
        })
    }
}
