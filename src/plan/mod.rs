//! From a syntax tree to something that runs: a DataFusion plan, or a continuous query's dataflow.
//!
//! DataFusion plans all ordinary SQL. It hands each `MATCH_RECOGNIZE` and each `JOIN … RECENCY` to
//! [`bind`], which makes an [`OperatorNode`] of it, as it does of windows and joins by time. From there a one-time
//! query goes to [`exec`], and a continuous one to [`continuous`]. Both build the same operators.

mod apply;
mod async_method;
mod bind;
mod constant;
mod continuous;
mod distinct;
mod exec;
mod identity;
mod join;
mod key_filters;
mod lineage;
mod look_ahead;
mod names;
mod node;
mod optimizer;
mod parameters;
mod reshape;
mod rules;
mod sides;
mod sort_keys;
mod source;
mod spread;
mod state;
mod stateless;
mod subqueries;
mod subquery_order;
mod table_column;
mod time_role;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;

use crate::error::{Code, Result};
use crate::expr::{Desugar, ExpressionPlanner};
use crate::ingest::Surveys;
use crate::operator::{Function, ResultCache, follows_row_order, register_functions};
use crate::pattern::Engine;
use crate::pattern::strategy::CorrelationSettings;
use crate::sql::{Normalize, Query};
use crate::store::Catalog;
use crate::types::Zone;
pub(crate) use constant::{PointInTime, interval_nanoseconds};
pub(crate) use continuous::{ContinuousPlan, LookupColumn, Part, StreamRead, TableRead, Tables};
pub(crate) use exec::{Batches, properties_of};
pub(crate) use node::OperatorNode;
pub(crate) use parameters::{note_parameter_type, parameter_of, parameter_types};
pub(crate) use source::{FileAccess, GIVEN_ROWS, RowCondition, System, Test, sort_format};
use spread::Placement;
pub(crate) use spread::{Feed, Job, TaskExecutor, Workers};
use state::StatementState;
use subquery_order::{Observer, without_unseen_sorts};
pub(crate) use table_column::table_column;

const CATALOG: &str = "reprise";

/// What every statement's planning starts from.
pub(crate) fn base_state(
    threads: usize,
    memory_limit: usize,
    cache_size: usize,
    functions: &[Function],
) -> Result<SessionState> {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_limit))).build_arc()?;
    let cache = ResultCache::new(cache_size, MemoryConsumer::new("result cache").register(&runtime.memory_pool));
    let mut config = SessionConfig::new()
        .with_extension(Arc::new(cache))
        .with_extension(Arc::new(Surveys::default()))
        .with_target_partitions(threads)
        .with_create_default_catalog_and_schema(false)
        .with_default_catalog_and_schema(CATALOG, "public");
    config.options_mut().execution.time_zone = Some("+00:00".into());
    config.options_mut().sql_parser.collect_spans = true;
    config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
    // Otherwise a large file is split between threads at line breaks that may be inside quotes.
    config.options_mut().catalog.newlines_in_values = true;
    // No scan here reads single fields of a struct, and the rule makes the columns above a pattern ambiguous.
    config.options_mut().optimizer.enable_leaf_expression_pushdown = false;
    let sort_reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *sort_reserve = (*sort_reserve).min(memory_limit / 8 / threads);
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    let builder = builder.with_physical_optimizer_rule(Arc::new(source::ExactCopy));
    let mut state = rules::build_with_rules(builder.with_query_planner(Arc::new(exec::OperatorPlanner)))?;
    register_functions(&mut state, functions).map(|()| state)
}

/// Plans statements against one version of the catalog.
#[derive(Clone, Debug)]
pub(crate) struct Planner {
    state: StatementState,
    pub catalog: Arc<Catalog>,
    pub files: FileAccess,
    pub engine: Engine,
    pub correlation: CorrelationSettings,
    /// That of the session, or of the one that created the view or the continuous query that is being planned.
    pub zone: Zone,
    pub system: Option<Arc<dyn System>>,
    pub workers: Option<Arc<dyn Workers>>,
    /// Streams that are to have only their first columns, as they had when a query or a view was created.
    pub widths: HashMap<String, usize>,
    /// The relation [`GIVEN_ROWS`].
    pub given_rows: Option<RecordBatch>,
    /// Whether the statement is a continuous query, whose answer must depend on nothing but its input.
    pub is_continuous: bool,
    view_depth: usize,
}

pub(crate) struct Planned {
    pub plan: LogicalPlan,
    /// The relations of the catalog that the statement names.
    pub reads: Vec<String>,
}

impl Planner {
    /// It knows no relation until it is given a catalog.
    pub fn new(state: SessionState, files: FileAccess) -> Self {
        let (state, catalog, engine) =
            (StatementState::starting_now(Arc::new(state)), Arc::default(), Engine::default());
        Self {
            state,
            catalog,
            files,
            engine,
            correlation: CorrelationSettings::default(),
            zone: Zone::default(),
            system: None,
            workers: None,
            widths: HashMap::new(),
            given_rows: None,
            is_continuous: false,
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

    /// From 0 to 1, of what all queries draw on.
    pub fn share_of_memory_in_use(&self) -> f64 {
        let pool = &self.state.runtime_env().memory_pool;
        if let MemoryLimit::Finite(limit) = pool.memory_limit() { pool.reserved() as f64 / limit as f64 } else { 0.0 }
    }

    /// A parameter that is `None` stays a placeholder.
    pub async fn plan(&self, query: &Query, parameters: &[Option<ScalarValue>]) -> Result<Planned> {
        // A few names mean more here than in PostgreSQL, but only once they have been found to mean nothing there.
        let mut missing = Vec::new();
        loop {
            match self.bind(query, parameters, &missing).await {
                Err(error) if let Some(name) = names::missing_column(&error).filter(|name| !missing.contains(name)) => {
                    missing.push(name)
                }
                planned => return planned.map_err(|error| error.at(query.place)),
            }
        }
    }

    async fn bind(&self, query: &Query, parameters: &[Option<ScalarValue>], missing: &[String]) -> Result<Planned> {
        let (mut query, mut state) = (query.clone(), SessionState::clone(&self.state));
        let shows_hidden = names::mentions_hidden_column(&query.text);
        self.system.iter().try_for_each(|system| system.rewrite(&mut query))?;
        query.visit(&mut Normalize)?;
        query.visit(&mut names::Wildcards::new(&self.catalog, shows_hidden))?;
        self.files.confine(&mut query.tree)?;
        let relations = source::register(self, shows_hidden, &mut state)?;
        self.bind_expressions_in(&mut state, parameters)?;
        query.visit(&mut reshape::Reshape::new(&state, missing))?;
        query.visit(&mut Desugar::new(&state))?;
        state.register_relation_planner(Arc::new(bind::Binder::new(self, query.clauses.clone(), missing)))?;
        loop {
            match state.statement_to_plan(query.tree.clone()).await {
                Ok(plan) => {
                    return Ok(Planned {
                        plan: bind::fuse_groupings(sort_keys::with_window_keys(bind::bounded(plan)?)?)?,
                        reads: relations.reads(),
                    });
                }
                Err(error) if names::adopt_spelling(&mut query, &error)? => {}
                Err(error) => return Err(relations.locate(bind::explain_misplaced_function(error.into()), &mut query)),
            }
        }
    }

    /// Has `state` hand each expression that has been desugared to the binder.
    fn bind_expressions_in(&self, state: &mut SessionState, parameters: &[Option<ScalarValue>]) -> Result<()> {
        let planner = ExpressionPlanner {
            zone: self.zone.clone(),
            parameters: parameters.into(),
            is_continuous: self.is_continuous,
        };
        Ok(state.register_expr_planner(Arc::new(planner))?)
    }

    /// The columns that [`Self::execute`] will give, once operands have their common types.
    pub fn result_schema(&self, plan: LogicalPlan) -> Result<SchemaRef> {
        Ok(self.analyze(plan)?.schema().inner().clone())
    }

    /// Without the analyzer's last check, which refuses the subqueries that only [`apply`] can run.
    fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (mut rules, options) = (self.state.analyzer().rules.iter(), self.state.config_options());
        Ok(rules.try_fold(plan, |plan, rule| rule.analyze(plan, options))?)
    }

    /// Starts a one-time query.
    pub async fn execute(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        let keeps_order = only_lists_a_stream(&plan);
        self.start(plan, keeps_order).await
    }

    /// Starts a query whose rows are to be stored, and so must come in the order of their source.
    pub async fn execute_in_order(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        self.start(plan, true).await
    }

    async fn start(&self, plan: LogicalPlan, keeps_order: bool) -> Result<SendableRecordBatchStream> {
        let constants = self.run_subqueries(&plan, |_| true).await?;
        let (plan, mut state) = (subqueries::inline(plan, &constants, |_| true)?, SessionState::clone(&self.state));
        let (plan, has_inner_order) = without_unseen_sorts(plan, Observer::Direct)?;
        let may_have_stages =
            |plan: &_| matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_));
        let staged = has_node(&plan, may_have_stages)?.then(|| bind::with_stages(self.analyze(plan.clone())?));
        let plan = staged.transpose()?.filter(|staged| staged.transformed).map_or(plan, |staged| staged.data);
        let plan = sort_keys::with_sort_keys(bind::keep_order_of_elements(plan)?)?;
        let is_serial = keeps_order || has_inner_order || has_node(&plan, needs_order)?;
        let plan = apply::with_applies(plan)?;
        let placement = self.workers.clone().map(|workers| Arc::new(Placement::new(workers, &self.state.base)));
        placement.iter().for_each(|placement| state.config_mut().set_extension(placement.clone()));
        // Splitting the plan would lose the order of tied rows. The operators' sources use every core by themselves.
        let rows = if !is_serial {
            execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())?
        } else {
            state.config_mut().options_mut().execution.target_partitions = 1;
            let plan = state.create_physical_plan(&plan).await?;
            let batches = exec::read_in_order(&plan, &state.task_ctx()).map_err(Into::into);
            Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches))
        };
        Ok(match placement.filter(|_| matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_))) {
            Some(placement) => placement.explain_after(rows),
            None => rows,
        })
    }

    pub async fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        Ok(self.execute(plan).await?.try_collect().await?)
    }

    fn for_view(&self, name: &str) -> Result<Self> {
        const MAX_DEPTH: usize = 50;
        if self.view_depth >= MAX_DEPTH {
            return Err(Code::LimitExceeded.error(format!("view \"{name}\" is nested in more than {MAX_DEPTH} others")));
        }
        Ok(Self { view_depth: self.view_depth + 1, ..self.clone() })
    }
}

fn has_node(plan: &LogicalPlan, is_it: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let stop_at_it = |plan: &_| Ok(if is_it(plan) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_with_subqueries(stop_at_it)? == TreeNodeRecursion::Stop)
}

fn needs_order(plan: &LogicalPlan) -> bool {
    let follows_rows = |call: &Expr| {
        matches!(call.clone().unalias(), Expr::AggregateFunction(call)
            if follows_row_order(&call.func, !call.params.order_by.is_empty()))
    };
    match plan {
        LogicalPlan::Aggregate(aggregate) => aggregate.aggr_expr.iter().any(follows_rows),
        LogicalPlan::Window(window) => time_role::is_numbering(window),
        other => matches!(other, LogicalPlan::Extension(_)),
    }
}

/// Such a query gives its rows in the stream's order.
fn only_lists_a_stream(plan: &LogicalPlan) -> bool {
    match lineage::source_of(plan) {
        LogicalPlan::Limit(limit) => only_lists_a_stream(&limit.input),
        source => source::StreamTable::of(source).is_some(),
    }
}
