//! A `MATCH_RECOGNIZE` clause as an operator of a plan.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::plan::{MatchPlan, Purpose};
use super::rounds::Matcher;
use super::spec::{MatchSpec, Slot};
use crate::error::{Place, Result};
use crate::operator::expression::Compiler;
use crate::operator::runtime::Operator;
use crate::operator::spec::{BuildContext, ColumnTime, Layout, OperatorSpec, Origin, Reader, TimeRole, Timing};
use crate::pattern::{Anchor, Engine, RowsPerMatch};
use crate::types::time::{MAX_TIME, Time};

/// A clause, with what the planner knows about the place where it stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recognition {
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

impl Recognition {
    /// Whether `WITHIN` bounds what an attempt reads, and the attempt depends on no earlier one.
    fn is_self_contained(&self, compiler: &Compiler<'_>) -> Result<bool> {
        let spec = &self.spec;
        let looks_ahead = spec.slots.iter().any(|slot| slot.reach().1 > 0) || spec.pattern.has_anchor(Anchor::End);
        let is_independent = spec.dependence().is_none() && spec.rows_per_match != RowsPerMatch::AllWithUnmatched;
        let plan = || MatchPlan::new(spec, compiler.state, Engine::General, Purpose::Matches);
        Ok(spec.within.is_some() && is_independent && !looks_ahead && plan()?.context_rows() == 0)
    }
}

impl OperatorSpec for Recognition {
    fn name(&self) -> &'static str {
        "MatchRecognize"
    }

    fn build(&self, BuildContext { inputs, output, resources, mode }: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let width = output.fields().len();
        let purpose = match width > self.spec.output.fields().len() {
            _ if mode.is_live => Purpose::Snapshots,
            true => Purpose::Stamps,
            false => Purpose::Matches,
        };
        let plan = Arc::new(MatchPlan::new(&self.spec, inputs[0].state, self.engine, purpose)?);
        let mut matcher = Matcher::new(plan, if mode.is_live { MAX_TIME } else { self.horizon }, mode, resources);
        // The last stamp is when a match was decided, if a query needs that.
        matcher.columns = (0..width).chain([matcher.columns.len() - 1]).collect();
        (matcher.wanted, matcher.place) = (mode.wanted.lock().take(), self.place.filter(|_| !mode.is_live));
        Ok(Box::new(matcher))
    }

    /// They read slots, and not the input's columns.
    fn expressions(&self) -> Vec<&Expr> {
        let calls = self.spec.slots.iter().filter_map(Slot::aggregate_call);
        self.spec.conditions.iter().flatten().chain(self.spec.measures()).chain(calls).collect()
    }

    fn describe(&self) -> Option<String> {
        let conditions = self.spec.variables.iter().zip(&self.spec.conditions);
        let defined = conditions.filter_map(|(name, condition)| Some(format!("{name} AS {}", condition.as_ref()?)));
        Some(format!("define=[{}]", defined.format(", ")))
    }

    fn layout(&self) -> Layout {
        Layout::Opaque
    }

    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        let is_decided = matches!(origin, Origin::Own(column) if self.spec.is_decision_time(column));
        ColumnTime::Fixed(if is_decided { TimeRole::KNOWN } else { TimeRole::BeforeKnown })
    }

    fn timing(&self, _: usize, compiler: &Compiler<'_>) -> Result<Timing> {
        let reach = if self.is_self_contained(compiler)? { self.spec.within } else { None };
        Ok(Timing { awaits_silence: self.spec.pattern.has_anchor(Anchor::Timeout), ..Timing::prompt(reach) })
    }
}
