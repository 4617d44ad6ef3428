//! Operators that turn each row into any number of rows, and never make one wait.

use super::contract::{Operator, Stats, out_of_memory};
use super::delta::{Delta, Inbox, Output};
use super::state::{Save, Section, mismatch};
use crate::error::{Error, Result};
use crate::kernels::budget::Budget;
use crate::types::time::Time;

/// Turns each row into any number of rows, and never makes one wait. [`Streaming`] makes it an [`Operator`].
pub(in crate::operator) trait Transform: Send {
    /// For when memory runs out: what it is, and how it could need less.
    const PURPOSE: (&str, &str);

    /// Does one unit of work, on rows that it takes from `inbox` or has taken before. The unit's output must fit the
    /// budget, unless that of a single row does not.
    fn step(&mut self, inbox: &mut Inbox, output: &mut Output) -> Result<()>;

    /// The earliest time of the output that it owes for rows that it has taken, if it owes any.
    fn pending(&self) -> Option<Time> {
        None
    }

    fn bytes(&self) -> usize {
        0
    }

    fn save(&self, _: Save<'_>) -> Result<()> {
        Ok(())
    }

    fn restore(&mut self, _: Section) -> Result<()> {
        Err(mismatch())
    }
}

/// Runs a [`Transform`] on one input, and passes the watermark on.
pub(in crate::operator) struct Streaming<T> {
    transform: T,
    inbox: Inbox,
}

impl<T: Transform + 'static> Streaming<T> {
    pub fn boxed(transform: T) -> Box<dyn Operator> {
        Box::new(Self { transform, inbox: Inbox::default() })
    }
}

impl<T: Transform> Operator for Streaming<T> {
    fn push(&mut self, _: usize, delta: Delta) -> Result<()> {
        self.inbox.push(delta);
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let mut output = Output::new(budget);
        while (!self.inbox.is_empty() || self.transform.pending().is_some()) && output.has_room() {
            self.transform.step(&mut self.inbox, &mut output)?;
        }
        let pending = self.transform.pending().into_iter().chain(self.inbox.earliest()).min();
        Ok(Delta::new(output.rows, self.inbox.watermark, pending))
    }

    fn add_to(&self, stats: &mut Stats) {
        stats.bytes += self.inbox.bytes() + self.transform.bytes();
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory(T::PURPOSE.0, T::PURPOSE.1)
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.transform.save(save)
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        self.transform.restore(section)
    }
}
