//! From a syntax tree to something that runs: a DataFusion plan, or a continuous query's dataflow.
//!
//! DataFusion plans all ordinary SQL. It hands each `MATCH_RECOGNIZE` and each `JOIN … RECENCY` to
//! [`bind`], which makes an [`OperatorNode`] of it, as it does of windows and joins by time. From there a one-time
//! query goes to [`exec`], and a continuous one to [`continuous`]. Both build the same operators.

mod apply;
mod async_method;
mod bind;
mod buffer_pool;
mod constant;
mod continuous;
mod cooperative;
mod exec;
mod footprint;
mod identity;
mod join;
mod key_filters;
mod lineage;
mod look_ahead;
mod names;
mod node;
mod optimizer;
mod parameters;
mod planner;
mod query_planner;
mod read_ahead;
mod reshape;
mod rules;
mod same_time;
mod sides;
mod sort_keys;
mod source;
mod spread;
mod stateless;
mod subqueries;
mod subquery_order;
mod table_column;
mod time_role;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;

use crate::error::Result;
use crate::expr::Desugar;
use crate::ingest::Surveys;
use crate::kernels::cancellation;
use crate::operator::{Function, ResultCache, follows_row_order, register_functions};
use crate::sql::{Normalize, Query};
pub(crate) use buffer_pool::{BufferPool, Reservation};
pub(crate) use constant::{PointInTime, interval_nanoseconds};
pub(crate) use continuous::{ContinuousPlan, LookupColumn, Part, StreamRead, TableRead, Tables};
pub(crate) use exec::{Batches, ExprVisitor, Plan, properties_of};
pub(crate) use footprint::{check_columns, statement_bytes};
pub(crate) use node::OperatorNode;
pub(crate) use parameters::{
    ParameterTypes, Parameters, first_parameter, note_parameter_type, parameter_of, sample_values,
};
use planner::CATALOG;
pub(crate) use planner::Planner;
pub(crate) use read_ahead::{ReadAhead, Slot, copy_of_first, rows_within};
pub(crate) use source::{FileAccess, GIVEN_ROWS, RowCondition, System, Test, sort_format};
use spread::Placement;
pub(crate) use spread::{Feed, Job, TaskExecutor, Workers};
use subquery_order::{Observer, without_unseen_sorts};
pub(crate) use table_column::table_column;

/// DataFusion's configuration, rules, functions and memory pool, which all statements share.
pub(crate) fn base_state(
    threads: usize,
    memory_limit: usize,
    cache_size: usize,
    functions: &[Function],
) -> Result<SessionState> {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory_limit))).build_arc()?;
    let cache = ResultCache::new(cache_size, MemoryConsumer::new("result cache").register(&runtime.memory_pool));
    let pool = runtime.memory_pool.clone();
    let mut config = SessionConfig::new()
        .with_extension(ReadAhead::new(BufferPool::new(&pool), threads))
        .with_extension(Arc::new(source::OpenVersions::default()))
        .with_extension(Arc::new(cache))
        .with_extension(Arc::new(Surveys::default()))
        .with_target_partitions(threads)
        .with_create_default_catalog_and_schema(false)
        .with_default_catalog_and_schema(CATALOG, "public");
    config.options_mut().execution.time_zone = Some("+00:00".into());
    // DataFusion's logical and physical plans disagree on whether `x IS TRUE` can be NULL, which does no harm.
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    config.options_mut().sql_parser.collect_spans = true;
    config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
    // Otherwise a large file is split between threads at line breaks that may be inside quotes.
    config.options_mut().catalog.newlines_in_values = true;
    // No scan here reads single fields of a struct, and the rule makes the columns above a pattern ambiguous.
    config.options_mut().optimizer.enable_leaf_expression_pushdown = false;
    let sort_reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *sort_reserve = (*sort_reserve).min(memory_limit / 8 / threads);
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    let mut state = rules::build_with_rules(builder.with_query_planner(Arc::new(query_planner::OperatorPlanner)), pool);
    register_functions(&mut state, functions).map(|()| state)
}

/// A query whose names and types have been resolved. It has not been optimized.
pub(crate) struct Planned {
    pub plan: LogicalPlan,
    /// The relations of the catalog that the statement names.
    pub reads: Vec<String>,
}

impl Planner {
    /// Makes the logical plan of a query. A parameter that is `None` stays a placeholder.
    pub async fn plan(&self, query: &Query, parameters: &Parameters) -> Result<Planned> {
        // A few names have a meaning here that PostgreSQL lacks. They get it only after PostgreSQL's has failed.
        let mut missing = Vec::new();
        loop {
            let error = match self.bind(query, parameters, &missing).await {
                Ok(planned) => return Ok(planned),
                Err(error) => error,
            };
            let name = names::missing_column(query, &error).filter(|name| !missing.contains(name));
            missing.push(name.ok_or_else(|| error.at(query.place))?);
        }
    }

    /// Fills gaps in `types` from how `query` uses its parameters.
    pub async fn infer_types(&self, query: &Query, types: &mut ParameterTypes) -> Result<()> {
        // What cannot be planned without their types may still work with text. If not, that is reported then.
        if types.contains(&None)
            && let Ok(planned) = self.plan(query, &sample_values(types)).await
        {
            parameters::parameter_types(&planned.plan, types)?;
        }
        Ok(())
    }

    async fn bind(&self, query: &Query, parameters: &Parameters, missing: &[String]) -> Result<Planned> {
        if let (Some(memory), 1..) = (&self.memory, self.view_depth) {
            memory.grow(statement_bytes(&query.text)?)?;
        }
        cancellation::check()?;
        let (mut query, mut state) = (query.clone(), SessionState::clone(&self.state));
        let mut cost = footprint::BindingCost::default();
        query.visit(&mut cost)?;
        self.memory.iter().try_for_each(|memory| memory.grow_to(cost.bytes))?;
        let shows_hidden = names::mentions_hidden_column(&query.text);
        self.system.iter().try_for_each(|system| system.rewrite(&mut query))?;
        query.visit(&mut Normalize)?;
        query.visit(&mut names::Wildcards::new(&self.catalog, shows_hidden, missing))?;
        self.files.confine(&mut query.tree)?;
        let relations = source::register(self, shows_hidden, &mut state)?;
        self.bind_expressions_in(&mut state, parameters)?;
        query.visit(&mut reshape::Reshape::new(missing))?;
        cancellation::check()?;
        query.visit(&mut Desugar::new(&state))?;
        let check = footprint::CheckEachRelation { memory: self.memory.clone(), ..Default::default() };
        state.register_relation_planner(Arc::new(check))?;
        let binder = bind::Binder { planner: self.clone(), clauses: query.clauses.clone(), missing: missing.into() };
        state.register_relation_planner(Arc::new(binder))?;
        let plan = loop {
            cancellation::check()?;
            match state.statement_to_plan(query.tree.clone()).await {
                Ok(plan) => break bind::bounded(plan)?,
                Err(error) if names::adopt_spelling(&mut query, &error) => {}
                Err(error) => return Err(relations.locate(error.into(), &mut query)),
            }
        };
        self.memory.iter().try_for_each(|memory| footprint::reserve_for_plan(&plan, memory))?;
        Ok(Planned { plan: bind::fuse_groupings(sort_keys::with_window_keys(plan)?)?, reads: relations.reads() })
    }

    /// The columns that [`Self::execute`] will give, once operands have their common types.
    pub fn result_schema(&self, plan: LogicalPlan) -> Result<SchemaRef> {
        Ok(self.analyze(plan)?.schema().inner().clone())
    }

    /// Without the analyzer's last check, which refuses the subqueries that only [`apply`] can run.
    fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let (mut rules, options) = (self.state.analyzer().rules.iter(), self.state.config_options());
        rules.try_fold(plan, |plan, rule| cancellation::check().and_then(|()| Ok(rule.analyze(plan, options)?)))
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

    /// Dropping the stream cancels the plan, also those of its partitions that are in the middle of a long poll.
    async fn start(&self, plan: LogicalPlan, keeps_order: bool) -> Result<SendableRecordBatchStream> {
        let token = cancellation::current().child_token();
        let guard = token.clone().drop_guard();
        let rows = cancellation::scope(token, self.plan_and_run(plan, keeps_order)).await?;
        let hold_guard = move |_: &RecordBatch| _ = &guard;
        Ok(Box::pin(RecordBatchStreamAdapter::new(rows.schema(), rows.inspect_ok(hold_guard))))
    }

    async fn plan_and_run(&self, plan: LogicalPlan, keeps_order: bool) -> Result<SendableRecordBatchStream> {
        let constants = self.run_subqueries(&plan, |_| true).await?;
        let (plan, mut state) = (subqueries::inline(plan, &constants, &|_| true)?, SessionState::clone(&self.state));
        let (plan, has_inner_order) = without_unseen_sorts(plan, Observer::Direct)?;
        let may_have_stages =
            |plan: &_| matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_));
        let staged = has_node(&plan, may_have_stages)?.then(|| bind::with_stages(self.analyze(plan.clone())?));
        let plan = staged.transpose()?.filter(|staged| staged.transformed).map_or(plan, |staged| staged.data);
        let plan = sort_keys::with_sort_keys(bind::keep_order_of_elements(plan)?)?;
        let is_serial = keeps_order || has_inner_order || has_node(&plan, needs_order)?;
        let plan = apply::with_applies(plan)?;
        cancellation::check()?;
        let workers = state.config().get_extension::<Arc<dyn Workers>>().map(Arc::unwrap_or_clone);
        let placement = workers.map(|workers| Arc::new(Placement::new(workers, &self.state.base)));
        placement.iter().for_each(|placement| state.config_mut().set_extension(placement.clone()));
        // Splitting the plan would lose the order of tied rows. The operators' sources use every core by themselves.
        let rows = if !is_serial {
            footprint::execute_counted(state.create_physical_plan(&plan).await?, state.task_ctx())?
        } else {
            state.config_mut().options_mut().execution.target_partitions = 1;
            let plan = state.create_physical_plan(&plan).await?;
            exec::into_output(plan.schema(), exec::read_in_order(&plan, &state.task_ctx()))
        };
        Ok(match placement.filter(|_| matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_))) {
            Some(placement) => placement.explain_after(rows),
            None => rows,
        })
    }

    pub async fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        Ok(self.execute(plan).await?.try_collect().await?)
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

/// Whether a query only filters and projects one stream. It then returns its rows in the stream's order.
fn only_lists_a_stream(plan: &LogicalPlan) -> bool {
    match lineage::source_of(plan) {
        LogicalPlan::Limit(limit) => only_lists_a_stream(&limit.input),
        source => source::StreamTable::of(source).is_some(),
    }
}
