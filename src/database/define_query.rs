//! The state of a definition that is being planned, and `CREATE CONTINUOUS QUERY`. `define` plans the other kinds.

use std::sync::Arc;

use datafusion::common::{ScalarValue, utils::quote_identifier};
use itertools::Itertools;

use super::activity::Notice;
use super::kafka::Readers;
use super::options::{self, Given};
use crate::continuous::{self, Origin, error_stream};
use crate::error::{Code, Result};
use crate::plan::{ContinuousPlan, Planner};
use crate::sql::{self, Name, Query};
use crate::store::{
    Catalog, Change, IdleTimeout, Key, Progress, QueryDefinition, Reach, Relation, Start, Status, Store, Stream,
    StreamOptions,
};
use crate::types::time;

/// Plans one definition into changes to the catalog, and notices for the client.
pub(super) struct Definer {
    pub store: Arc<Store>,
    pub readers: Arc<Readers>,
    pub planner: Planner,
    pub parameters: Vec<Option<ScalarValue>>,
    pub changes: Vec<Change>,
    pub notices: Vec<Notice>,
}

impl Definer {
    /// Returns the last of the changes that create or replace a continuous query.
    pub async fn query(&mut self, name: &Name, origin: Origin, given: &Given, query: &Query) -> Result<Change> {
        // It must be possible to plan the query again when no session is there.
        self.planner.system = None;
        let (mut results, plan) = continuous::define(&self.planner, query, &[], origin).await?;
        let catalog = &self.planner.catalog.clone();
        let old = catalog.stream_named(&name.value);
        if let Some(old) = old {
            continuous::keep_stored_columns(&self.planner, old, &mut results).await;
            old.check_same_columns(&results)?;
            let StreamOptions { skips_errors, error_stream, .. } = old.options.clone();
            results.options = StreamOptions { skips_errors, error_stream, ..StreamOptions::default() };
        }
        results.options = options::of_new(&results, given)?;
        self.add_error_stream(name, &mut results.options)?;
        self.notices.extend(silence_notices(catalog, &plan));
        if let Some(old) = old.filter(|old| can_go_on(old, &results)) {
            let (target, old) = (catalog.target(&name.value)?, old.options.clone());
            self.changes.push(Change::SetOptions { target: target.clone(), old, new: results.options });
            return Ok(Change::Resume(target));
        }
        let (mut settled, old) = (results.clone(), old.map(|old| &**old));
        catalog.settle_start(&mut settled, old)?;
        self.notices.extend(lost_history_warning(catalog, &settled, old.is_some()));
        self.notices.extend(lagging_input_warning(catalog, &settled));
        self.store.creation(catalog, &name.value, Relation::Stream(Arc::new(results)))
    }

    /// Creates the stream for the rows that a query leaves out, if it needs one and has none.
    pub fn add_error_stream(&mut self, query: &Name, options: &mut StreamOptions) -> Result<()> {
        if !options.skips_errors || options.error_stream.is_some() {
            return Ok(());
        }
        let (catalog, name) = (&self.planner.catalog, options.error_stream.insert(format!("{}_errors", query.value)));
        if let Some(kind) = catalog.get(name).map(Relation::kind) {
            let message = format!("on_error = 'skip' keeps its rows in \"{name}\", and that {kind} already exists");
            return Err(Code::DuplicateTable.error(message).at(query.place));
        }
        let errors = Relation::Stream(Arc::new(error_stream(options.retention)));
        self.changes.push(self.store.creation(catalog, name, errors)?);
        Ok(())
    }
}

/// Whether a replacement is the old query again. That then keeps its zone and its state, which may rest on rows that retention has
/// deleted, or on a table as it was.
fn can_go_on(old: &Stream, new: &Stream) -> bool {
    // Building the state anew is the cure for a failure that no row has caused.
    let is_broken =
        matches!(old.status(), Status::Failed(failure) if !failure.code.is_some_and(|code| code.is_in_the_data()));
    let (Some(old), Some(new), false) = (old.definition(), new.definition(), is_broken) else { return false };
    let left_out = |query: &QueryDefinition| {
        let is_without_history =
            query.start == Start::NowWithoutHistory || query.inputs.iter().any(|it| it.first_position > 1);
        (is_without_history, query.inputs.iter().map(|input| input.first_time).collect_vec())
    };
    sql::has_same_tokens(&old.sql, &new.sql)
        && (old.engine, old.correlation) == (new.engine, new.correlation)
        && (new.start == Start::Now || left_out(old) == left_out(new))
}

/// For a query that is to warm up on rows that retention has deleted. A new one that has no bound on those is not
/// warned, since it then has what a backtest has.
fn lost_history_warning(catalog: &Catalog, results: &Stream, replaces: bool) -> Option<Notice> {
    let mut inputs = catalog.inputs_of(results).filter(|(input, _)| input.warm_up != Progress::default());
    let (input, stream) = inputs.find(|(input, stream)| {
        let is_wanted = if input.reach == Reach::All { replaces } else { input.reach != Reach::None };
        is_wanted && stream.has_expired_rows_from(input.unread(Key::MIN).after.time)
    })?;
    let (name, kept) = (&input.stream, time::describe(stream.first_kept_time()));
    let message = format!(
        "retention has deleted the rows of \"{name}\" before {kept}, so the query's first results can lack some"
    );
    Some(Notice::warning(message, "Give the stream a retention that covers the query's windows and patterns."))
}

/// For a replacement that takes up a stream which has yet to come as far as the stored results.
fn lagging_input_warning(catalog: &Catalog, results: &Stream) -> Option<Notice> {
    let watermark = results.definition()?.handover?.watermark;
    let (input, _) = catalog.inputs_of(results).find(|(_, stream)| !stream.closed && stream.watermark < watermark)?;
    let (name, watermark) = (&input.stream, time::describe(watermark));
    let message = format!(
        "\"{name}\" is behind the stored results, and nothing that is decided before {watermark} will be added"
    );
    Some(Notice::warning(message, "A new query would have those results too."))
}

/// One for each stream whose silence the query waits for, and whose watermark stands still while it is silent.
fn silence_notices(catalog: &Catalog, plan: &ContinuousPlan) -> Vec<Notice> {
    let awaited = plan.reads.iter().filter(|read| read.route.awaits_silence);
    let sources = awaited.flat_map(|read| catalog.upstream(&read.name).into_iter().chain([read.name.as_str()]));
    let stands_still = |name: &&str| {
        let stream = catalog.stream_named(name).filter(|stream| stream.query.is_none() && !stream.closed);
        stream.is_some_and(|stream| match stream.options.idle_timeout {
            IdleTimeout::Off => true,
            IdleTimeout::After(_) => false,
            IdleTimeout::Auto => !stream.options.stamps_rows,
        })
    };
    let notice = |name: &str| {
        let message = format!(
            "the query waits for silence, and stream \"{name}\" has no idle_timeout: its time moves only with later rows"
        );
        let name = quote_identifier(name);
        let hint = format!("To be told while all is quiet, run ALTER STREAM {name} SET (idle_timeout = '10 seconds').");
        Notice { is_warning: false, message, hint: Some(hint) }
    };
    sources.unique().filter(stands_still).map(notice).collect()
}
