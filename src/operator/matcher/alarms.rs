//! The deadlines of a shard's partitions, so that the watermark wakes only those that wait for it.
//!
//! A heap would cost a push and a pop for nearly every visit to a partition. Here a change is a store or two.

use crate::types::time::{END, Time};

const BLOCK: usize = 64;

pub(super) struct Alarms {
    /// By partition.
    times: Vec<Time>,
    /// No alarm of a block of partitions is before its bound, and none at all is before `earliest`.
    bounds: Vec<Time>,
    earliest: Time,
}

impl Alarms {
    pub fn new() -> Self {
        Self { times: Vec::new(), bounds: Vec::new(), earliest: END }
    }

    /// [`END`] is for no alarm.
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
    pub fn ring(&mut self, horizon: Time, mut wake: impl FnMut(u32)) {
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

    /// No alarm is before this.
    pub fn earliest(&self) -> Option<Time> {
        (self.earliest != END).then_some(self.earliest)
    }

    pub fn bytes(&self) -> usize {
        self.times.capacity() * size_of::<Time>()
    }
}
