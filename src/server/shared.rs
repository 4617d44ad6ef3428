//! The state that all connections of a server have in common.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::credentials::Credentials;
use crate::database::Database;

/// `--max-connections` and `--login-timeout`.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub max_connections: usize,
    pub login_timeout: Duration,
}

/// The events since the start that only the server can count. All other metrics are read from the database.
#[derive(Default)]
pub(super) struct Counters {
    pub statements: AtomicU64,
    pub errors: AtomicU64,
    pub refused_connections: AtomicU64,
}

/// What all connections use.
pub(super) struct Shared {
    pub database: Arc<Database>,
    pub credentials: Credentials,
    pub limits: Limits,
    /// A permit for each client that can still log in.
    pub seats: Arc<Semaphore>,
    pub counters: Counters,
    pub shutdown: CancellationToken,
}
