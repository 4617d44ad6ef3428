//! DataFusion's state, as one statement sees it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use chrono::DateTime;
use datafusion::execution::SessionState;

use crate::types::time::{self, Time};

/// A copy of the shared state whose `now()` is the start of one statement.
///
/// The copy is made on first use, because that takes longer than a whole `INSERT` of literals, which needs none.
#[derive(Clone, Debug)]
pub(super) struct StatementState {
    pub base: Arc<SessionState>,
    started: Time,
    own: Arc<OnceLock<SessionState>>,
}

impl StatementState {
    pub fn starting_now(base: Arc<SessionState>) -> Self {
        Self { base, started: time::now(), own: Arc::default() }
    }
}

impl Deref for StatementState {
    type Target = SessionState;

    fn deref(&self) -> &SessionState {
        self.own.get_or_init(|| {
            let mut state = SessionState::clone(&self.base);
            state.mark_start_execution();
            state.execution_props_mut().query_execution_start_time = Some(DateTime::from_timestamp_nanos(self.started));
            state
        })
    }
}
