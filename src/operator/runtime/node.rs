//! Runs an operator within the memory limit, and pulls its input from the nodes below it.

use std::collections::HashMap;

use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;

use super::contract::{Operator, Stats};
use super::delta::{Delta, Watermark};
use super::resources::Resources;
use super::state::{Section, mismatch};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::pattern::Interrupt;
use crate::store::format::snapshot;
use crate::types::size::one_batch;

/// About what a batch takes beside its values.
const BATCH_OVERHEAD: usize = 512;

/// An operator in a dataflow, which is a tree of nodes.
///
/// The driver pushes rows into the leaves and polls the root. A node asks an input for more only when its own operator
/// has nothing left to do, so at most one piece is in flight on each edge, however much the rows fan out.
pub(crate) struct Node {
    /// The name of its state in a snapshot. An operator that keeps no state has none.
    id: Option<String>,
    operator: Box<dyn Operator>,
    inputs: Vec<Self>,
    /// Whether the operator has to be polled before it takes more input.
    is_busy: bool,
    /// Whether it or a node below it is busy.
    has_work: bool,
    watermark: Watermark,
    /// The size of what it has emitted since it got ahead of the other inputs of its reader.
    surplus_bytes: usize,
    memory: MemoryReservation,
    interrupt: Interrupt,
}

impl Node {
    pub fn new(id: Option<String>, operator: Box<dyn Operator>, inputs: Vec<Self>, resources: &Resources) -> Self {
        Self {
            memory: resources.reserve(id.as_deref().unwrap_or("operator")),
            id,
            operator,
            inputs,
            is_busy: false,
            has_work: false,
            watermark: Watermark::default(),
            surplus_bytes: 0,
            interrupt: resources.interrupt.clone(),
        }
    }

    pub fn has_work(&self) -> bool {
        self.has_work
    }

    /// As [`Operator::is_ahead`].
    pub fn is_ahead(&self, input: usize) -> bool {
        self.operator.is_ahead(input)
    }

    /// Pushes to its own operator, which must have no work.
    pub fn push(&mut self, input: usize, delta: Delta) -> Result<()> {
        (self.is_busy, self.has_work) = (true, true);
        self.operator.push(input, delta)
    }

    /// Pushes to the leaves, from left to right. A leaf for which `deltas` has `None` stays as it is.
    pub fn push_to_leaves(&mut self, deltas: &mut dyn Iterator<Item = Option<Delta>>) -> Result<()> {
        for node in &mut self.inputs {
            node.push_to_leaves(deltas)?;
            self.has_work |= node.has_work;
        }
        let own = if self.inputs.is_empty() { deltas.next().flatten() } else { None };
        own.map_or(Ok(()), |delta| self.push(0, delta))
    }

    /// Returns the next piece of output. It must have work.
    pub fn poll(&mut self, budget: Budget) -> Result<Delta> {
        self.interrupt.check()?;
        if !self.is_busy {
            self.pull(budget)?;
        }
        let mut output = one_batch(|| self.operator.poll(budget))?;
        let stats = Stats::of(|stats| self.operator.add_to(stats));
        self.memory.try_resize(stats.bytes + stats.program_bytes).map_err(|_| self.operator.out_of_memory())?;
        self.is_busy = output.has_more;
        self.has_work = self.is_busy || self.has_busy_input();
        self.watermark = Watermark { time: output.watermark.time.max(self.watermark.time), ..output.watermark };
        output.rows.retain(|batch| batch.num_rows() > 0);
        Ok(Delta { rows: output.rows, watermark: self.watermark, has_more: self.has_work })
    }

    /// Gives the operator a piece of the input that it needs most, so that none piles up while it waits for another.
    fn pull(&mut self, budget: Budget) -> Result<()> {
        let ready = self.inputs.iter().positions(Self::has_work);
        let input = ready.min_by_key(|&input| (self.is_ahead(input), self.inputs[input].watermark.time));
        let input = input.ok_or_else(|| Error::internal("an idle operator was polled"))?;
        let delta = self.inputs[input].poll(budget)?;
        self.inputs[input].surplus_bytes = match self.is_ahead(input) {
            true => self.inputs[input].surplus_bytes + delta.bytes() + BATCH_OVERHEAD * delta.rows.len(),
            false => 0,
        };
        self.push(input, Delta { has_more: self.has_busy_input(), ..delta })
    }

    fn has_busy_input(&self) -> bool {
        self.inputs.iter().any(Self::has_work)
    }

    /// For each leaf: whether its rows could only add to more than `most_bytes` that already wait for another input.
    pub fn stalled_leaves(&self, most_bytes: usize) -> Vec<bool> {
        let of_input = |(input, node): (usize, &Self)| {
            let is_stalled = node.surplus_bytes > most_bytes && self.is_ahead(input);
            node.stalled_leaves(most_bytes).into_iter().map(move |below| below || is_stalled)
        };
        if self.inputs.is_empty() { vec![false] } else { self.inputs.iter().enumerate().flat_map(of_input).collect() }
    }

    /// All nodes of the tree, each after its inputs.
    fn nodes(&self) -> Vec<&Self> {
        self.inputs.iter().flat_map(Self::nodes).chain([self]).collect()
    }

    /// The totals of the tree.
    pub fn stats(&self) -> Stats {
        Stats::of(|stats| self.nodes().into_iter().for_each(|node| node.operator.add_to(stats)))
    }

    /// Saves the tree, which must have no work. Each stateful operator starts with a section that has no name, so that
    /// a snapshot lists even those that hold nothing.
    pub fn save(&self, write: &mut dyn FnMut(snapshot::Section) -> Result<()>) -> Result<()> {
        for Self { id, operator, .. } in self.nodes() {
            if let Some(id) = id {
                let mut save = |section: Section| write(section.into_record(id, operator.state_version())?);
                save(Section::default())?;
                operator.save(&mut save)?;
            }
        }
        Ok(())
    }

    /// Restores a new tree from what [`Self::save`] wrote, if that has the same operators in the same versions.
    pub fn restore(&mut self, records: impl Iterator<Item = Result<snapshot::Section>>) -> Result<()> {
        let stateful = self.nodes().into_iter().filter_map(|it| Some((it.id.clone()?, it.operator.state_version())));
        let mut unseen: HashMap<_, _> = stateful.collect();
        for record in records {
            let record = record?;
            if !record.name.is_empty() {
                self.restore_section(&record.operator.clone(), Section::from_record(record)?)?;
            } else if unseen.remove(&record.operator) != Some(record.version) {
                return Err(mismatch());
            }
        }
        if unseen.is_empty() { self.finish_restore() } else { Err(mismatch()) }
    }

    pub fn restore_section(&mut self, id: &str, section: Section) -> Result<()> {
        self.interrupt.check()?;
        self.find(id).ok_or_else(mismatch)?.operator.restore(section)
    }

    fn find(&mut self, id: &str) -> Option<&mut Self> {
        if self.id.as_deref() == Some(id) { Some(self) } else { self.inputs.iter_mut().find_map(|it| it.find(id)) }
    }

    /// Afterwards the tree has work: its operators bring back what they did not save, such as open attempts.
    pub fn finish_restore(&mut self) -> Result<()> {
        self.operator.finish_restore()?;
        let stats = Stats::of(|stats| self.operator.add_to(stats));
        (self.is_busy, self.has_work) = (true, true);
        self.inputs.iter_mut().try_for_each(|node| {
            // It is not known which input the state came from. Counting it for each keeps restarts from adding to it.
            node.surplus_bytes = stats.bytes;
            node.finish_restore()
        })
    }
}
