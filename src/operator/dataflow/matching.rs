//! A pattern in a dataflow, with the input that it puts in order.

use std::sync::Arc;

use super::{Dataflow, Delta, Inputs, Load};
use crate::error::Result;
use crate::operator::snapshot::{Restore, Save};
use crate::operator::{MatchPlan, Matcher, Reorder, Resources, Wanted, with_known};
use crate::pattern::Frontier;
use crate::types::time::MAX_TIME;

pub(crate) struct Matching {
    input: Dataflow,
    reorder: Option<Reorder>,
    pub(super) matcher: Matcher,
}

impl Matching {
    /// `is_ordered` says that the input comes in the pattern's order.
    pub fn new(input: Dataflow, is_ordered: bool, plan: Arc<MatchPlan>, resources: &Resources) -> Result<Self> {
        let reorder = (!is_ordered).then(|| Reorder::new(&plan.spec().input, &plan.spec().order_by)).transpose()?;
        Ok(Self { input, reorder, matcher: Matcher::new(plan, resources) })
    }

    pub fn plan(&self) -> &Arc<MatchPlan> {
        self.matcher.plan()
    }

    /// The rows that are due to be matched.
    pub(super) fn read(&mut self, inputs: &Inputs) -> Result<Delta> {
        let delta = self.input.step(inputs)?;
        let Some(reorder) = &mut self.reorder else { return Ok(delta) };
        Ok(Delta { rows: reorder.push(delta.rows, (!delta.finished).then_some(delta.watermark))?, ..delta })
    }

    /// The stamped matches that `rows` decide.
    pub(super) fn find(&mut self, rows: &Delta, wanted: Option<&Wanted<'_>>) -> Result<Delta> {
        let frontier =
            Frontier { horizon: if rows.finished { MAX_TIME } else { rows.watermark }, ended: rows.finished };
        Ok(Delta { rows: self.matcher.push_only(&rows.rows, frontier, wanted)?, ..*rows })
    }

    /// Forgets all that it has read. Its input must keep no state.
    pub(super) fn clear(&mut self, resources: &Resources) {
        self.matcher = Matcher::new(self.plan().clone(), resources);
        self.reorder.iter_mut().for_each(Reorder::clear);
    }

    pub(super) fn appetite(&self) -> usize {
        self.input.appetite().min(self.matcher.appetite())
    }

    pub(super) fn save(&self, save: Save<'_>) -> Result<()> {
        self.input.save(save)?;
        self.reorder.iter().try_for_each(|reorder| reorder.save(save))?;
        self.matcher.save(save)
    }

    pub(super) fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.input.restore(next)?;
        let schema = with_known(self.plan().spec().input.fields());
        self.reorder.iter_mut().try_for_each(|reorder| reorder.restore(next, &schema))?;
        self.matcher.restore(next)
    }

    pub(super) fn add_to(&self, load: &mut Load) {
        self.input.add_to(load);
        self.matcher.add_to(load);
        self.reorder.iter().for_each(|reorder| reorder.add_to(load));
    }
}
