//! Everything that the planning of one statement depends on.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use chrono::DateTime;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{FunctionRegistry, SessionState};

use super::buffer_pool::Reservation;
use super::read_ahead::ReadAhead;
use super::source::access::FileAccess;
use super::source::system::System;
use crate::error::{Code, Result};
use crate::expr::ExpressionPlanner;
use crate::operator::ResultCache;
use crate::pattern::Engine;
use crate::pattern::strategy::CorrelationSettings;
use crate::store::Catalog;
use crate::types::Zone;
use crate::types::time::{self, Time};

pub(super) const CATALOG: &str = "reprise";

/// Plans statements against one version of the catalog, and starts one-time queries.
///
/// The database has one, of which each statement takes a copy with [`Self::with_catalog`]. All queries of that copy
/// see the same rows and the same `now()`. [`Self::plan`] makes a logical plan, and [`Self::execute`] runs it.
#[derive(Clone, Debug)]
pub(crate) struct Planner {
    pub(super) state: StatementState,
    pub catalog: Arc<Catalog>,
    pub files: FileAccess,
    pub engine: Engine,
    pub correlation: CorrelationSettings,
    /// That of the session, or of the one that created the view or the continuous query that is being planned.
    pub zone: Zone,
    pub system: Option<Arc<dyn System>>,
    /// Streams that are to have only their first columns, as they had when a query or a view was created.
    pub widths: HashMap<String, usize>,
    /// The relation [`super::GIVEN_ROWS`].
    pub given_rows: Option<RecordBatch>,
    /// Whether the statement is a continuous query, whose answer must depend on nothing but its input.
    pub is_continuous: bool,
    /// Counts the plans of a client's statement. A query that the database plans for itself has none.
    pub memory: Option<Arc<Reservation>>,
    pub(super) view_depth: usize,
}

impl Planner {
    /// The planner knows no relation until it is given a catalog.
    pub fn new(state: SessionState, files: FileAccess) -> Self {
        Self {
            state: StatementState::starting_now(Arc::new(state)),
            catalog: Arc::default(),
            files,
            engine: Engine::default(),
            correlation: CorrelationSettings::default(),
            zone: Zone::default(),
            system: None,
            widths: HashMap::new(),
            given_rows: None,
            is_continuous: false,
            memory: None,
            view_depth: 0,
        }
    }

    /// A planner for a statement that starts now.
    pub fn with_catalog(&self, catalog: Arc<Catalog>) -> Self {
        Self { state: StatementState::starting_now(self.state.base.clone()), catalog, ..self.clone() }
    }

    pub fn result_cache(&self) -> Option<Arc<ResultCache>> {
        self.state.base.config().get_extension()
    }

    pub fn read_ahead(&self) -> Result<Arc<ReadAhead>> {
        ReadAhead::of(self.state.base.config())
    }

    /// How full the memory pool of all queries is, from 0 to 1.
    pub fn share_of_memory_in_use(&self) -> f64 {
        let pool = &self.state.base.runtime_env().memory_pool;
        if let MemoryLimit::Finite(limit) = pool.memory_limit() { pool.reserved() as f64 / limit as f64 } else { 0.0 }
    }

    /// Has `state` hand each expression that has been desugared to the binder.
    pub(super) fn bind_expressions_in(&self, state: &mut SessionState, values: &[Option<ScalarValue>]) -> Result<()> {
        let (zone, is_continuous) = (self.zone.clone(), self.is_continuous);
        let planner = ExpressionPlanner { zone, parameters: values.into(), is_continuous };
        Ok(state.register_expr_planner(Arc::new(planner))?)
    }

    pub(super) fn for_view(&self, name: &str) -> Result<Self> {
        const MAX_DEPTH: usize = 50;
        if self.view_depth >= MAX_DEPTH {
            return Err(Code::LimitExceeded.error(format!("view \"{name}\" is nested in more than {MAX_DEPTH} others")));
        }
        Ok(Self { view_depth: self.view_depth + 1, ..self.clone() })
    }
}

/// A copy of DataFusion's shared state whose `now()` is the start of one statement.
///
/// The copy is made on first use, because that takes longer than a whole `INSERT` of literals, which needs none.
#[derive(Clone, Debug)]
pub(super) struct StatementState {
    pub base: Arc<SessionState>,
    started: Time,
    own: Arc<OnceLock<SessionState>>,
}

impl StatementState {
    fn starting_now(base: Arc<SessionState>) -> Self {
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
