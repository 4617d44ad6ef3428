//! Stores the results of many queries with one sync, while their tasks leave the threads to others.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::scheduler::{Job, JobHandle, Next, Pool, Priority, Waker};
use crate::error::Result;
use crate::store::{Change, Store};

/// Results of so many bytes take long to store. They are committed alone, so that no small ones wait for them.
const LARGE_BYTES: usize = 2 << 20;

/// Commits changes in the background, as a job of the scheduler.
pub(super) struct Committer {
    group: Arc<Group>,
    job: JobHandle,
    pool: Arc<Pool>,
}

/// A commit that has been asked for.
pub(super) struct Commit {
    pub outcome: Arc<OnceLock<Result<()>>>,
    /// Present if it is large, and so takes about as long as making its results did.
    pub own_job: Option<JobHandle>,
}

struct Group {
    store: Arc<Store>,
    waiting: Mutex<Vec<(Change, Reply)>>,
}

type Reply = (Arc<OnceLock<Result<()>>>, Waker);

impl Committer {
    pub fn new(store: Arc<Store>, pool: Arc<Pool>) -> Self {
        let group = Arc::new(Group { store, waiting: Mutex::default() });
        Self { job: pool.add(group.clone(), Priority::Urgent), group, pool }
    }

    /// `waker` is woken once the commit has an outcome.
    pub fn submit(&self, change: Change, waker: &Waker) -> Commit {
        let is_large = matches!(&change, Change::Results { rows, .. } if rows.has_spilled() || rows.bytes_in_memory() >= LARGE_BYTES);
        let own = is_large.then(|| Self::new(self.group.store.clone(), self.pool.clone()));
        let (Self { group, job, .. }, outcome) = (own.as_ref().unwrap_or(self), Arc::<OnceLock<_>>::default());
        group.waiting.lock().push((change, (outcome.clone(), waker.clone())));
        // A task waits for a small commit, but goes on beside a large one.
        if is_large {
            job.waker().wake()
        } else {
            job.waker().hand_over()
        }
        Commit { outcome, own_job: own.map(|own| own.job) }
    }
}

impl Job for Group {
    fn run(&self, _: &Waker) -> Next {
        let (changes, replies): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        for (outcome, (reply, waker)) in self.store.commit_all(changes).into_iter().zip(replies) {
            _ = reply.set(outcome.map(drop));
            waker.hand_over();
        }
        Next::WhenWoken
    }
}
