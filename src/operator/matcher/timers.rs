//! The deadlines of a shard's partitions, so that the watermark wakes only those that wait for it.
//!
//! A heap would cost a push and a pop for nearly every visit to a partition. Here a change is a store or two.

use crate::types::time::{END, Time};

const BLOCK: usize = 64;

/// A timer for each partition, in blocks that each know a lower bound of theirs.
pub(super) struct Timers {
    /// By partition.
    times: Vec<Time>,
    /// No timer of a block of partitions is before its bound, and none at all is before `earliest`.
    bounds: Vec<Time>,
    earliest: Time,
}

impl Default for Timers {
    fn default() -> Self {
        Self { times: Vec::new(), bounds: Vec::new(), earliest: END }
    }
}

impl Timers {
    /// [`END`] is for no timer.
    #[inline]
    pub fn set(&mut self, id: u32, time: Time) {
        let (id, block) = (id as usize, id as usize / BLOCK);
        if block >= self.bounds.len() {
            if time == END {
                return;
            }
            self.bounds.resize(block + 1, END);
            self.times.resize((block + 1) * BLOCK, END);
        }
        (self.times[id], self.bounds[block]) = (time, self.bounds[block].min(time));
        self.earliest = self.earliest.min(time);
    }

    /// Clears those that are at or before `horizon`, and gives `wake` their partitions.
    pub fn fire(&mut self, horizon: Time, mut wake: impl FnMut(u32)) {
        let horizon = horizon.min(END - 1);
        if self.earliest > horizon {
            return;
        }
        let blocks = (0..).step_by(BLOCK).zip(self.times.as_chunks_mut::<BLOCK>().0).zip(&mut self.bounds);
        for ((first, times), bound) in blocks.filter(|(_, bound)| **bound <= horizon) {
            for (id, time) in (first..).zip(times.iter_mut()).filter(|(_, time)| **time <= horizon) {
                *time = END;
                wake(id);
            }
            *bound = times.iter().copied().fold(END, Time::min);
        }
        self.earliest = self.bounds.iter().copied().fold(END, Time::min);
    }

    /// No timer is before this.
    pub fn earliest(&self) -> Option<Time> {
        (self.earliest != END).then_some(self.earliest)
    }

    pub fn bytes(&self) -> usize {
        self.times.capacity() * size_of::<Time>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_setting_of_a_timer_fires_and_only_once() {
        let (mut timers, mut woken) = (Timers::default(), Vec::new());
        [(3, 10), (200, 20), (3, 30), (70, 15), (70, END)].into_iter().for_each(|(id, time)| timers.set(id, time));
        [20, 25].into_iter().for_each(|horizon| timers.fire(horizon, |id| woken.push(id)));
        assert_eq!((woken, timers.earliest()), (vec![200], Some(30)));
    }
}
