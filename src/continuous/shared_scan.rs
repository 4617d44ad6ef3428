//! Reads a stream once for all the queries that filter it by the same value.
//!
//! On their own, a thousand such queries would each read every row. The scan reads the next rows as one *wave*, indexes
//! them, and wakes only the members that have a row in it. The others take no step until they have a reason to.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use parking_lot::Mutex;

use super::row_index::RowIndex;
use super::scheduler::{Job, JobHandle, Listeners, Next, Pool, Priority, Waker};
use crate::error::Result;
use crate::plan::{RowCondition, Test};
use crate::store::{Input, Key, Progress, Registration, Selection, Store, Stream, Target};

/// An index of ranges takes a sort. Fewer queries than this do better to filter the rows by themselves.
const FEWEST_MEMBERS: usize = 8;
/// A member that has had no rows records its progress after this long for each member, which bounds the total cost.
const IDLE_TIME_PER_MEMBER: Duration = Duration::from_millis(1);
const LEAST_IDLE_TIME: Duration = Duration::from_millis(100);

/// All shared scans of a database, by stream and value.
pub(super) struct SharedScans {
    scans: Mutex<HashMap<(u64, Expr), Weak<Running>>>,
    store: Arc<Store>,
    listeners: Arc<Listeners>,
    pool: Arc<Pool>,
    /// Whoever waits for queries to catch up holds a clone of this. Meanwhile every member takes every step.
    pub hurry: Arc<()>,
}

/// The id of a query, and its revision. A replaced one can be a member for a moment longer.
type QueryId = (u64, u64);

/// What a query reads of the stream.
pub(super) struct Demand {
    pub source: Target,
    pub input: Input,
    pub columns: Vec<String>,
    pub condition: Arc<RowCondition>,
}

/// All the rows that a member wants, from where it stood when it began to wait up to `through`.
pub(crate) struct Offer {
    /// `None` if there are none.
    pub(super) wave: Option<Arc<Wave>>,
    pub through: Progress,
}

/// Where a member gets its next rows.
pub(super) enum Supply {
    Offer(Offer),
    /// It reads them itself.
    Alone,
    /// It will be woken.
    Nothing,
}

/// How a member stands between two steps.
#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub progress: Progress,
    /// Whether it may still be before late rows that it wants.
    pub is_backfilling: bool,
    /// Whether it has to see the watermark move, even with no rows.
    pub is_eager: bool,
}

/// A query's part in a scan. Dropping it ends that.
pub(super) struct Membership {
    running: Arc<Running>,
    query: QueryId,
}

/// A scan, and what keeps it going.
struct Running {
    scan: Arc<Scan>,
    job: JobHandle,
    _listener: Registration<u64, Waker>,
}

struct Scan {
    store: Arc<Store>,
    source: Target,
    members: Mutex<HashMap<QueryId, Member>>,
    /// The next waves are read once the members have let go of these, so that they stay together.
    waves: Mutex<Vec<Weak<Wave>>>,
    /// When the members that have had no rows were last woken.
    last_roll_call: Mutex<Instant>,
    hurry: Weak<()>,
}

struct Member {
    demand: Arc<Demand>,
    waker: Waker,
    /// Present while it can take an offer. Its progress includes the offer that it has.
    waiting: Option<Waiting>,
    offer: Option<Offer>,
    /// After a wave has failed, each reads for itself. Then only those fail that need the rows.
    is_alone: bool,
}

/// The next rows of the stream, for all members. The scan goes on once they have let go of it.
pub(super) struct Wave {
    pub rows: RowIndex,
    scan: Waker,
}

impl Drop for Wave {
    fn drop(&mut self) {
        self.scan.wake();
    }
}

/// Members that can share a wave. It starts at the last of them, and takes each along as it gets there.
#[derive(PartialEq, Eq, Hash)]
struct Class {
    /// These two keep a backfill from holding up the members that want only new rows.
    is_in_front: bool,
    is_from_now: bool,
    /// They want the late rows before this position. A chunk does not say which of its rows were late.
    late_end: i64,
}

/// A member that is behind the stream: its id, where it stands, and what it wants.
type Reader = (QueryId, Progress, Arc<Demand>);

impl SharedScans {
    pub fn new(store: Arc<Store>, listeners: Arc<Listeners>, pool: Arc<Pool>) -> Self {
        Self { scans: Mutex::default(), store, listeners, pool, hurry: Arc::default() }
    }

    pub fn join(&self, query: u64, revision: u64, demand: Demand, waker: Waker) -> Membership {
        let (key, mut scans) = ((demand.source.id, demand.condition.value.clone()), self.scans.lock());
        let running = scans.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let scan = Arc::new(Scan {
                store: self.store.clone(),
                source: demand.source.clone(),
                members: Mutex::default(),
                waves: Mutex::default(),
                last_roll_call: Instant::now().into(),
                hurry: Arc::downgrade(&self.hurry),
            });
            let job = self.pool.add(scan.clone(), Priority::Fair);
            let running = Arc::new(Running { _listener: self.listeners.add(key.0, job.waker()), scan, job });
            if scans.len() == scans.capacity() {
                scans.retain(|_, scan| scan.strong_count() > 0);
            }
            scans.insert(key, Arc::downgrade(&running));
            running
        });
        let member = Member { demand: demand.into(), waker, waiting: None, offer: None, is_alone: false };
        running.scan.members.lock().insert((query, revision), member);
        Membership { running, query: (query, revision) }
    }
}

/// Whether an index is worth building for these members.
fn is_shared(members: &HashMap<QueryId, Member>) -> bool {
    members.len() >= FEWEST_MEMBERS || members.values().any(|it| matches!(it.demand.condition.test, Test::OneOf(_)))
}

impl Membership {
    /// `change` is told whether the scan is shared.
    fn with<T>(&self, change: impl FnOnce(&mut Member, bool) -> T) -> Option<T> {
        let mut members = self.running.scan.members.lock();
        let is_shared = is_shared(&members);
        members.get_mut(&self.query).map(|member| change(member, is_shared))
    }

    pub fn supply(&self) -> Supply {
        let supply = self.with(|member, is_shared| match member.offer.take() {
            Some(offer) => Supply::Offer(offer),
            None if member.is_alone || !is_shared => Supply::Alone,
            None => Supply::Nothing,
        });
        supply.unwrap_or(Supply::Alone)
    }

    /// Asks for the rows after `waiting.progress`.
    pub fn wait(&self, mut waiting: Waiting) {
        let is_shared = self.with(|member, is_shared| {
            waiting.progress =
                member.offer.as_ref().map_or(waiting.progress, |offer| offer.through.max(waiting.progress));
            member.waiting = Some(waiting);
            is_shared && !member.is_alone
        });
        let Scan { store, source, .. } = &*self.running.scan;
        let is_behind = |stream: &Arc<Stream>| !waiting.progress.covers(stream.released());
        if is_shared == Some(true) && store.catalog().stream(source).is_ok_and(is_behind) {
            self.running.job.waker().wake();
        }
    }

    /// Lets the others go on without it, until it waits again.
    pub fn step_aside(&self) {
        self.with(|member, _| (member.waiting.take(), member.offer.take()));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _member = self.running.scan.members.lock().remove(&self.query);
        // The others may now be too few.
        self.running.job.waker().wake();
    }
}

impl Job for Scan {
    fn run(&self, waker: &Waker) -> Next {
        if self.waves.lock().iter().any(|wave| wave.strong_count() > 0) {
            return Next::WhenWoken;
        }
        self.waves.lock().clear();
        let (catalog, mut woken) = (self.store.catalog(), Vec::new());
        let is_shared = is_shared(&self.members.lock());
        let reading =
            catalog.stream(&self.source).ok().filter(|_| is_shared).map(|it| self.read_waves(it, waker, &mut woken));
        let (mut members, mut last_roll_call) = (self.members.lock(), self.last_roll_call.lock());
        let idle_time = LEAST_IDLE_TIME.max(IDLE_TIME_PER_MEMBER * members.len() as u32);
        let (is_roll_call, mut has_idle) = (last_roll_call.elapsed() >= idle_time, false);
        for member in members.values_mut() {
            member.is_alone |= matches!(reading, Some(Err(_)));
            has_idle |= member.offer.is_some();
            if member.is_alone || !is_shared || is_roll_call && member.offer.is_some() {
                woken.push(member.waker.clone());
            }
        }
        if is_roll_call {
            *last_roll_call = Instant::now();
        }
        drop(members);
        woken.iter().for_each(Waker::wake);
        match reading {
            Some(Ok(true)) => Next::Soon,
            _ if has_idle => Next::After(idle_time.saturating_sub(last_roll_call.elapsed())),
            _ => Next::WhenWoken,
        }
    }
}

impl Scan {
    /// Makes an offer to each member that waits and is behind. Returns whether any of those is still behind then.
    fn read_waves(&self, stream: &Stream, waker: &Waker, woken: &mut Vec<Waker>) -> Result<bool> {
        let (goal, mut has_more) = (stream.released(), false);
        let classes = self.classes(stream);
        let bytes = self.store.limits.unit / classes.len().max(1);
        for (Class { late_end, .. }, readers) in classes {
            let selection = Selection { late: 0..late_end, through: goal.through, ..union(stream, &readers)? };
            let (chunks, is_last) = stream.scan(&selection)?.next_round(usize::MAX, bytes)?;
            let last = chunks.last().filter(|_| !is_last).map(|chunk| chunk.last_key());
            let through = last.map_or(goal, |through| Progress { through, finished: false });
            let conditions = readers.iter().map(|(.., demand)| &*demand.condition).collect_vec();
            let wave = Arc::new(Wave { rows: RowIndex::new(chunks, &conditions)?, scan: waker.clone() });
            self.waves.lock().push(Arc::downgrade(&wave));
            let (mut members, is_awaited) = (self.members.lock(), self.hurry.strong_count() > 1);
            for (query, from, demand) in readers.iter().filter(|(_, from, _)| !from.covers(through)) {
                let Some(Member { waiting: Some(waiting), offer, waker, .. }) = members.get_mut(query) else {
                    continue;
                };
                // Meanwhile it may have given up an offer that this one would follow.
                if waiting.progress == *from {
                    let wave = wave.rows.has_any(&demand.condition.test).then(|| wave.clone());
                    let must_wake = wave.is_some() || waiting.is_eager || through.finished || is_awaited;
                    woken.extend(must_wake.then(|| waker.clone()));
                    (*offer, waiting.progress) = (Some(Offer { wave, through }), through);
                }
            }
            has_more |= !is_last;
        }
        Ok(has_more)
    }

    fn classes(&self, stream: &Stream) -> HashMap<Class, Vec<Reader>> {
        let (goal, members) = (stream.released(), self.members.lock());
        let behind = members.iter().filter_map(|(&query, member)| {
            Some((query, member.waiting.filter(|it| !it.progress.covers(goal) && !member.is_alone)?, &member.demand))
        });
        let front = behind.clone().map(|(_, waiting, _)| waiting.progress.through).max();
        let classified = behind.map(|(query, Waiting { progress, is_backfilling, .. }, demand)| {
            let Input { first_position, skipped_through, .. } = demand.input;
            let late = demand.input.unread(progress.through).late;
            let class = Class {
                is_in_front: Some(progress.through) == front,
                is_from_now: first_position > 1 || skipped_through > Key::MIN,
                late_end: if is_backfilling && stream.late_count > 0 && !late.is_empty() { late.end } else { 0 },
            };
            (class, (query, progress, demand.clone()))
        });
        classified.into_group_map()
    }
}

/// The columns, and the rows that were on time, that any of `readers` has yet to read.
fn union(stream: &Stream, readers: &[Reader]) -> Result<Selection> {
    let (mut names, mut after, mut first_position) = (Vec::new(), Key::MAX, i64::MAX);
    for (_, progress, demand) in readers {
        let unread = demand.input.unread(progress.through);
        (after, first_position) = (after.min(unread.after), first_position.min(unread.on_time.start));
        for name in &demand.columns {
            names.extend((!names.contains(&name)).then_some(name));
        }
    }
    Ok(Selection { after, on_time: first_position..i64::MAX, ..Selection::all(stream.columns_named(names)?) })
}
