//! Sets of times at which attempts start, by key.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::kernels::keys::Key;
use crate::types::time::{END, MIN_TIME, Time};

/// The attempts that start from `from` up to, but not at, `to`, as far as they are decided before `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub from: Time,
    pub to: Time,
    pub until: Time,
}

impl Span {
    /// To the end of each attempt.
    pub fn whole(starts: Range<Time>) -> Self {
        Self { from: starts.start, to: starts.end, until: END }
    }

    pub fn within(self, starts: &Range<Time>) -> Self {
        Self { from: self.from.max(starts.start), to: self.to.min(starts.end), ..self }
    }

    pub fn starts(&self) -> Range<Time> {
        self.from..self.to
    }

    pub fn is_empty(&self) -> bool {
        self.from >= self.to
    }
}

/// In order, and apart.
#[derive(Clone, Debug, Default)]
pub(super) struct Spans(Vec<Span>);

impl Spans {
    pub fn all(&self) -> &[Span] {
        &self.0
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<Span>()
    }

    /// Those that have any of `starts`.
    pub fn near(&self, starts: &Range<Time>) -> &[Span] {
        let rest = &self.0[self.0.partition_point(|span| span.to <= starts.start)..];
        &rest[..rest.partition_point(|span| span.from < starts.end)]
    }

    /// Where two overlap, the later `until` counts.
    pub fn add(&mut self, new: Span) {
        match self.0.last_mut() {
            _ if new.is_empty() => {}
            Some(last) if last.until == new.until && (last.from..=last.to).contains(&new.from) => {
                last.to = last.to.max(new.to)
            }
            _ => self.overlay(new),
        }
    }

    fn overlay(&mut self, new: Span) {
        let touched = self.0.partition_point(|old| old.to < new.from)..self.0.partition_point(|old| old.from <= new.to);
        let (mut parts, mut done) = (SmallVec::<[Span; 4]>::new(), new.from);
        let mut push = |part: Span| match parts.last_mut() {
            _ if part.is_empty() => {}
            Some(last) if last.until == part.until => last.to = part.to,
            _ => parts.push(part),
        };
        for old in &self.0[touched.clone()] {
            push(old.within(&(MIN_TIME..new.from)));
            push(new.within(&(done..old.from)));
            push(Span { until: old.until.max(new.until), ..old.within(&new.starts()) });
            push(old.within(&(new.to..END)));
            done = old.to;
        }
        push(new.within(&(done..END)));
        self.0.splice(touched, parts);
    }

    /// Whether a match that starts and is decided at these times is among them.
    #[inline]
    pub fn has(&self, start: Time, decided: Time) -> bool {
        let span = self.0.get(self.0.partition_point(|span| span.to <= start));
        span.is_some_and(|span| span.from <= start && decided < span.until)
    }

    /// The parts of `wanted` that they lack. The `until` of each is how far any of it has been followed.
    pub fn gaps(&self, wanted: Span) -> SmallVec<[Span; 2]> {
        let (starts, mut gaps) = (wanted.starts(), SmallVec::new());
        let mut gap = Span { until: MIN_TIME, ..wanted };
        for span in self.near(&starts) {
            if span.until < wanted.until {
                gap.until = gap.until.max(span.until);
                continue;
            }
            gaps.extend(Some(gap.within(&(MIN_TIME..span.from))).filter(|gap| !gap.is_empty()));
            gap = Span { from: span.to, until: MIN_TIME, ..wanted };
        }
        gaps.extend(Some(gap).filter(|gap| !gap.is_empty()));
        gaps
    }
}

/// The spans of each key that has any.
#[derive(Debug, Default)]
pub(crate) struct KeySpans(HashMap<Key, Spans>);

impl KeySpans {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The earliest of their times, or [`END`].
    pub fn first(&self) -> Time {
        self.0.values().filter_map(|spans| spans.0.first()).map(|span| span.from).min().unwrap_or(END)
    }

    /// How many keys.
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn get(&self, key: &[u8]) -> &Spans {
        static NONE: Spans = Spans(Vec::new());
        self.0.get(key).unwrap_or(&NONE)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Spans)> {
        self.0.iter()
    }

    pub(super) fn add(&mut self, key: &[u8], span: Span) {
        match self.0.get_mut(key) {
            _ if span.is_empty() => {}
            Some(spans) => spans.add(span),
            None => _ = self.0.insert(Key::from_slice(key), Spans(vec![span])),
        }
    }

    pub(super) fn union(mut self, other: Self) -> Self {
        if self.is_empty() {
            return other;
        }
        other.iter().for_each(|(key, spans)| spans.0.iter().for_each(|span| self.add(key, *span)));
        self
    }

    pub(super) fn forget_before(&mut self, time: Time) {
        self.0.retain(|_, Spans(spans)| {
            spans.retain(|span| span.to > time);
            spans.first_mut().map(|first| first.from = first.from.max(time)).is_some()
        });
    }

    /// An estimate that takes no walk through the keys.
    pub fn bytes(&self) -> usize {
        self.0.capacity() * (size_of::<(Key, Spans)>() + 4 * size_of::<Span>())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn spans_agree_with_an_array_of_times() {
        let random = &mut StdRng::seed_from_u64(1);
        let mut span = || Span {
            from: random.random_range(0..20),
            to: random.random_range(0..20),
            until: random.random_range(1..4),
        };
        for _ in 0..500 {
            let (mut spans, mut untils) = (Spans::default(), [0; 20]);
            for _ in 0..8 {
                let (new, wanted) = (span(), span());
                spans.add(new);
                (new.from..new.to).for_each(|time| untils[time as usize] = new.until.max(untils[time as usize]));
                assert!(spans.0.is_sorted_by(|a, b| a.to < b.from || a.to == b.from && a.until != b.until));
                for (time, &until) in (0..).zip(&untils) {
                    assert!((0..4).all(|decided| spans.has(time, decided) == (decided < until)));
                    let is_in_gap = spans.gaps(wanted).iter().any(|gap| (gap.from..gap.to).contains(&time));
                    assert_eq!(is_in_gap, (wanted.from..wanted.to).contains(&time) && until < wanted.until);
                }
            }
        }
    }
}
