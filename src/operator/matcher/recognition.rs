//! A `MATCH_RECOGNIZE` clause as an operator of a plan.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::gate::Wanted;
use super::plan::{MatchPlan, Purpose};
use super::rounds::Matcher;
use super::spec::{MatchSpec, Slot};
use crate::error::{Error, Place, Result};
use crate::kernels::budget::Budget;
use crate::operator::expression::Compiler;
use crate::operator::runtime::{Delta, Operator, Save, Section, Stats};
use crate::operator::spans::KeySpans;
use crate::operator::spec::{BuildContext, ColumnTime, Layout, OperatorSpec, Origin, Timing};
use crate::operator::time_role::{Reader, TimeRole};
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
        let plan = || MatchPlan::new(spec, compiler.state(), Engine::General, Purpose::Matches);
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
        let plan = Arc::new(MatchPlan::new(&self.spec, inputs[0].state(), self.engine, purpose)?);
        // The last stamp is when a match was decided, if a query needs that.
        let columns = (0..width).chain([plan.schema.fields().len() - 1]).collect();
        Ok(Box::new(Recognize {
            matcher: Matcher::new(plan, if mode.is_live { MAX_TIME } else { self.horizon }, mode, resources),
            wanted: mode.wanted.lock().take(),
            columns,
            place: self.place.filter(|_| !mode.is_live),
        }))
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

/// A matcher that stands alone in a dataflow.
struct Recognize {
    matcher: Matcher,
    wanted: Option<KeySpans>,
    /// Those of the stamped matches that it emits.
    columns: Vec<usize>,
    place: Option<Place>,
}

impl Operator for Recognize {
    fn push(&mut self, _: usize, delta: Delta) -> Result<()> {
        self.matcher.push(delta);
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let matches = self.matcher.poll(budget, self.wanted.as_ref().map(Wanted::only).as_ref());
        matches.map_err(|error| self.place.into_iter().fold(error, Error::at))?.project(&self.columns)
    }

    fn add_to(&self, stats: &mut Stats) {
        self.matcher.add_to(stats);
    }

    fn out_of_memory(&self) -> Error {
        self.place.into_iter().fold(self.matcher.out_of_memory(), Error::at)
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.matcher.shards.save(save)
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        self.matcher.shards.restore(&section)
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.matcher.finish_restore();
        Ok(())
    }
}
