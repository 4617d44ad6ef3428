//! Commits the writes of all sessions in groups, on one thread.
//!
//! A thread for each would do, since the store groups those that wait. But waking them all costs more than the sync.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::error::{Error, Result};
use crate::store::{Change, Receipt, Store};

/// A change comes back if it would have held up the others.
type Reply = oneshot::Sender<Result<Result<Receipt>, Change>>;

#[derive(Default)]
pub(super) struct Committer {
    /// `None` while no thread is at work.
    queue: Mutex<Option<Vec<(Change, Reply)>>>,
}

impl Committer {
    pub async fn commit(self: &Arc<Self>, store: &Arc<Store>, change: Change) -> Result<Receipt> {
        let (reply, replied) = oneshot::channel();
        let start_thread = || {
            let (own, store) = (self.clone(), store.clone());
            spawn_blocking(move || own.drain(&store));
            Vec::new()
        };
        self.queue.lock().get_or_insert_with(start_thread).push((change, reply));
        match replied.await.map_err(|_| Error::internal("a commit was abandoned"))? {
            Ok(outcome) => outcome,
            Err(change) => {
                let store = store.clone();
                spawn_blocking(move || store.commit(change)).await?
            }
        }
    }

    fn drain(&self, store: &Store) {
        loop {
            let (changes, replies): (Vec<_>, Vec<_>) = match &mut *self.queue.lock() {
                Some(group) if !group.is_empty() => group.drain(..).unzip(),
                idle => return *idle = None,
            };
            // After a panic the replies are dropped, which fails these writes and no later ones.
            let outcomes = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| store.commit_promptly(changes)));
            replies.into_iter().zip(outcomes.unwrap_or_default()).for_each(|(reply, outcome)| _ = reply.send(outcome));
        }
    }
}
