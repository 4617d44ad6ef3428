//! The result cache: the matches that probes have found, for all queries and connections.
//!
//! An entry is a fact that never changes: in one version of a stream, these are all the matches of a pattern that
//! a key has in these spans. A late row or a deletion makes a new version, so nothing has to be invalidated:
//! what is stale is no longer asked for, and ages out.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Bound, Range};
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::Expr;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};

use super::packed::{Matches, Packing};
use crate::kernels::keys::Key;
use crate::operator::matcher::MatchSpec;
use crate::operator::spans::{Span, Spans};
use crate::store::DataVersion;
use crate::types::time::{END, MIN_TIME, Time};

/// An entry takes no more matches than this, so that a busy key's old ones can be evicted without its new ones.
const ENTRY_MATCHES: u64 = 256;
/// Beside its matches and its spans, in the list and in the index.
const ENTRY_BYTES: usize = size_of::<Entry>() + 2 * size_of::<Address>();
const MAX_PATTERNS: usize = 256;

/// All that a pattern's matches depend on, but for the rows of its stream.
#[derive(Debug, PartialEq)]
pub(crate) struct PatternIdentity {
    pub columns: Vec<String>,
    /// The filters and projections of those, each with whether it is a filter.
    pub steps: Vec<(bool, Vec<Expr>)>,
    pub spec: MatchSpec,
}

/// The matches of one pattern, in one version of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Namespace(DataVersion, u64);

/// The matches of one key there.
pub(super) type Subject = (Namespace, Key);

/// An entry's subject, the time at which its spans end, and its number.
type Address = (Subject, Time, u64);

/// Every match that a key has in some spans.
pub(super) struct Entry {
    /// Its time and its number are set when it is put in the cache.
    address: Address,
    pub spans: Spans,
    pub matches: Matches,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CacheFigures {
    pub capacity: usize,
    pub bytes: usize,
    pub entries: usize,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
}

/// A least-recently-used cache of matches, by pattern, version of the stream, key and time.
pub(crate) struct ResultCache(Mutex<Contents>);

pub(super) struct Contents {
    /// Each with its number, the last used first.
    patterns: VecDeque<(Arc<PatternIdentity>, u64)>,
    entries: LruCache<u64, Entry, foldhash::fast::RandomState>,
    index: BTreeSet<Address>,
    last_number: u64,
    memory: MemoryReservation,
    pub figures: CacheFigures,
}

impl ResultCache {
    /// It draws on the memory that queries have, so it takes none from them until it is used.
    pub fn new(capacity: usize, memory: MemoryReservation) -> Self {
        Self(Mutex::new(Contents {
            patterns: VecDeque::new(),
            entries: LruCache::unbounded_with_hasher(Default::default()),
            index: BTreeSet::new(),
            last_number: 0,
            memory,
            figures: CacheFigures { capacity, ..CacheFigures::default() },
        }))
    }

    pub fn figures(&self) -> CacheFigures {
        let contents = self.lock();
        CacheFigures { bytes: contents.memory.size(), entries: contents.entries.len(), ..contents.figures }
    }

    /// Frees the room of streams that have been dropped.
    pub fn retain_streams(&self, exists: impl Fn(u64) -> bool) {
        let mut contents = self.lock();
        let addresses = contents.index.iter().filter(|((Namespace(version, _), _), ..)| !exists(version.stream));
        Vec::from_iter(addresses.map(|(.., number)| *number)).into_iter().for_each(|number| _ = contents.take(number));
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock()
    }
}

impl Contents {
    pub fn namespace(&mut self, pattern: &Arc<PatternIdentity>, version: DataVersion) -> Namespace {
        let is_same = |(known, _): &(_, _)| Arc::ptr_eq(known, pattern) || known == pattern;
        let known = self.patterns.iter().position(is_same).and_then(|place| self.patterns.remove(place));
        let number = known.map_or_else(|| self.next_number(), |(_, number)| number);
        self.patterns.push_front((pattern.clone(), number));
        self.patterns.truncate(MAX_PATTERNS);
        Namespace(version, number)
    }

    /// Shows `reader` each entry of a subject that may know of `starts`. It says whether it had a use for it.
    pub fn read(&mut self, subject: &Subject, starts: &Range<Time>, mut reader: impl FnMut(&Entry) -> bool) {
        let after = |time| Bound::Excluded((subject.clone(), time, u64::MAX));
        for (.., number) in self.index.range((after(starts.start), after(END))) {
            if self.entries.peek(number).is_some_and(&mut reader) {
                self.entries.promote(number);
            }
        }
    }

    /// `rows` are all the matches that the subject has in `spans`, in the order of their starts.
    pub fn add(&mut self, subject: &Subject, spans: &[Span], packing: &Packing, matches: &Matches, mut rows: &[u64]) {
        let mut from = spans.first().map_or(END, |span| span.from);
        while from < END {
            let new = || Entry { address: (subject.clone(), END, 0), spans: Spans::default(), matches: packing.none() };
            let mut entry = self.take_unfilled(subject, from).unwrap_or_else(new);
            let fitting = rows.get((ENTRY_MATCHES - entry.matches.len()) as usize);
            // Matches that start together stay together.
            let to = fitting.map_or(END, |&row| matches.start(row).max(from + 1));
            let own;
            (own, rows) = rows.split_at(rows.partition_point(|&row| matches.start(row) < to));
            packing.copy_new(matches, own.iter().copied(), &entry.spans, &mut entry.matches);
            spans.iter().for_each(|span| entry.spans.add(span.within(&(from..to))));
            self.put(entry);
            from = to;
        }
    }

    /// The subject's latest entry, if it has room and starts no later than `from`.
    fn take_unfilled(&mut self, subject: &Subject, from: Time) -> Option<Entry> {
        let addresses = (subject.clone(), MIN_TIME, 0)..(subject.clone(), END, u64::MAX);
        let (.., number) = self.index.range(addresses).next_back()?;
        let Entry { spans, matches, .. } = self.entries.peek(number)?;
        let has_room = matches.len().max(spans.all().len() as u64) < ENTRY_MATCHES && spans.all().first()?.from <= from;
        if has_room { self.take(*number) } else { None }
    }

    fn take(&mut self, number: u64) -> Option<Entry> {
        let entry = self.entries.pop(&number)?;
        self.index.remove(&entry.address);
        self.memory.shrink(entry.bytes());
        Some(entry)
    }

    fn put(&mut self, mut entry: Entry) {
        let (Some(&Span { to, .. }), number) = (entry.spans.all().last(), self.next_number()) else { return };
        if entry.matches.len() >= ENTRY_MATCHES {
            entry.matches.shrink_to_fit();
        }
        (entry.address.1, entry.address.2) = (to, number);
        let Some(room) = self.figures.capacity.checked_sub(entry.bytes()) else { return };
        while self.memory.size() > room || self.memory.try_grow(entry.bytes()).is_err() {
            let Some((&oldest, _)) = self.entries.peek_lru() else { return };
            self.take(oldest);
            self.figures.evictions += 1;
        }
        self.index.insert(entry.address.clone());
        self.entries.put(number, entry);
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        let Self { address: ((_, key), ..), spans, matches } = self;
        ENTRY_BYTES + if key.spilled() { 2 * key.len() } else { 0 } + spans.bytes() + matches.bytes()
    }
}
