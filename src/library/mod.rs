//! The public API. All of it is promised to later versions, so it wraps what is below and shows none of that.

mod builder;
mod error;
mod session;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::database;
pub use builder::{Builder, FunctionResult};
pub use error::{Error, Notice};
pub use session::{Session, Subscription};

/// An open database. Its continuous queries run in the background, on threads of its own.
///
/// A clone is the same database. It closes when the last clone, [`Session`] and [`Subscription`] is dropped.
#[derive(Clone)]
pub struct Database(Arc<Open>);

/// `None` only while it is dropped.
struct Open(Option<Arc<database::Database>>);

impl Database {
    /// Opens a new database that keeps nothing once it is closed.
    pub fn in_memory() -> Result<Self, Error> {
        Self::builder().open()
    }

    /// Opens the database in `folder`, or creates it there.
    pub fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder().folder(folder).open()
    }

    /// For a database with limits or functions of your own.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts a session, which is like one connection to a server.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    fn engine(&self) -> &Arc<database::Database> {
        self.0.0.as_ref().unwrap_or_else(|| unreachable!("a database is used while it is dropped"))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(engine) = self.0.take().and_then(Arc::into_inner) {
            // The caller may be a task of another runtime, where Tokio would refuse to wait.
            _ = std::thread::Builder::new().spawn(|| engine.close()).map(std::thread::JoinHandle::join);
        }
    }
}
