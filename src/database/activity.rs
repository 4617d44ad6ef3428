//! The sessions that there are, and what each is running.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::cancel::Canceller;
use super::settings::Settings;
use crate::types::time::Time;

/// The name of the one database, and of the role that owns everything in it.
pub(super) const OWNER: &str = "reprise";

/// Who has opened a session.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    pub user: String,
    /// `None` for a session of the command line or of the library.
    pub address: Option<SocketAddr>,
}

/// A `NOTICE` or a `WARNING` for the client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    pub is_warning: bool,
    pub message: String,
    pub hint: Option<String>,
}

impl Notice {
    pub(super) fn new(message: String) -> Self {
        Self { is_warning: false, message, hint: None }
    }

    pub(super) fn warning(message: String, hint: impl Into<String>) -> Self {
        Self { is_warning: true, message, hint: Some(hint.into()) }
    }
}

/// The part of a session that other threads see.
pub(super) struct Presence {
    pub id: i32,
    /// A cancel request must have it, since such a request comes on a connection that has not logged in.
    pub secret: i32,
    pub client: Client,
    pub canceller: Canceller,
    pub settings: Settings,
    pub notices: Mutex<Vec<Notice>>,
    /// The text of the running statement, and when it began.
    pub statement: Mutex<Option<(Arc<str>, Time)>>,
}

/// A row of `reprise.statements`.
pub(crate) struct Running {
    pub session: i32,
    pub client: Client,
    pub application: String,
    pub started: Time,
    pub text: String,
}

/// All open sessions by their id, so that their statements can be listed and cancelled.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<i32, Arc<Presence>>>);

impl Sessions {
    pub(super) fn enter(&self, client: Client) -> Arc<Presence> {
        let mut sessions = self.0.lock();
        let id = loop {
            let id = rand::random_range(1..10_000_000);
            if !sessions.contains_key(&id) {
                break id;
            }
        };
        let (canceller, settings, notices, statement) = Default::default();
        let presence = Presence { id, secret: rand::random(), client, canceller, settings, notices, statement };
        sessions.entry(id).or_insert(Arc::new(presence)).clone()
    }

    pub(super) fn leave(&self, id: i32) {
        self.0.lock().remove(&id);
    }

    /// Returns whether there is such a session. A client that has logged in needs no `secret`.
    pub fn cancel(&self, id: i32, secret: Option<i32>) -> bool {
        let sessions = self.0.lock();
        let found = sessions.get(&id).filter(|session| secret.is_none_or(|secret| secret == session.secret));
        found.inspect(|session| session.canceller.cancel()).is_some()
    }

    /// The running statements, the oldest first.
    pub fn running(&self) -> Vec<Running> {
        let sessions = self.0.lock().values().cloned().collect_vec();
        let running = sessions.iter().filter_map(|session| {
            let (text, started) = session.statement.lock().clone()?;
            let (client, application) = (session.client.clone(), session.settings.application());
            Some(Running { session: session.id, client, application, started, text: fit_to_show(&text) })
        });
        running.sorted_by_key(|running| running.started).collect()
    }
}

/// The start of a statement, for logs and listings. If it may hold a secret, it is cut at its first string or comment.
pub(super) fn fit_to_show(statement: &str) -> String {
    const SHOWN: usize = 1_000;
    const SECRET_WORDS: [&str; 7] = ["password", "secret", "token", "credential", "_key", "key_", "://"];
    let mut start = String::from_iter(statement.chars().take(SHOWN));
    let folded = start.to_lowercase();
    if SECRET_WORDS.iter().any(|word| folded.contains(word)) {
        let ends = ["'", "\"", "$", "/*", "--"].iter().filter_map(|mark| start.find(mark));
        start.truncate(ends.min().unwrap_or(start.len()));
    }
    if start.len() < statement.len() { start + "…" } else { start }
}
