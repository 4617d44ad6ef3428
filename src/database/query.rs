//! Statements that return rows: one-time queries, subscriptions and cursors.

use std::path::Path;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::CopyTo;
use sqlparser::ast::{Expr, Spanned};
use tokio::task::spawn_blocking;

use super::copy::AtomicFile;
use super::destination::relation_named;
use super::outcome::Outcome;
use super::rows::Rows;
use super::session::{Cursor, Session, TransactionState, no_cursor};
use crate::continuous::{self, Origin, Place, Subscription};
use crate::error::{Code, Error, Result};
use crate::plan::{Parameters, Planner, interval_nanoseconds};
use crate::sql::{Name, Query, Statement, Subscribe, Subscribed};
use crate::store::{Relation, Stream, Target};

/// Plans a statement that changes no relation. DataFusion also plans its own DDL, which is refused here.
pub(super) async fn plan_reading(planner: &Planner, query: &Query, parameters: &Parameters) -> Result<LogicalPlan> {
    let plan = planner.plan(query, parameters).await?.plan;
    let explained = match &plan {
        LogicalPlan::Explain(explain) => &explain.plan,
        LogicalPlan::Analyze(analyze) => &analyze.input,
        plan => plan,
    };
    match explained {
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Statement(_) => {
            let words: Vec<_> = query.text.split_whitespace().take(2).collect();
            Err(Code::Unsupported.error(format!("the statement {} … is not supported", words.join(" "))))
        }
        _ => Ok(plan),
    }
}

fn is_one_file(copy: &CopyTo) -> bool {
    copy.partition_by.is_empty() && !copy.output_url.ends_with('/') && Path::new(&copy.output_url).extension().is_some()
}

impl Session {
    pub(super) async fn query(&mut self, query: &Query, parameters: &Parameters) -> Result<Outcome> {
        let catalog = self.visible_catalog().await?;
        let (planner, query, parameters) = (self.planner(catalog), query.clone(), parameters.to_vec());
        let (keeps_order, memory) = (self.keeps_order, self.database.buffers.reservation("the result"));
        let starting = self.compute(async move {
            let mut plan = plan_reading(&planner, &query, &parameters).await?;
            let (writes_files, mut output) = (matches!(plan, LogicalPlan::Copy(_)), None);
            if let LogicalPlan::Copy(copy) = &mut plan
                && is_one_file(copy)
            {
                std::fs::create_dir_all(Path::new(&copy.output_url).parent().unwrap_or(Path::new("/")))?;
                copy.output_url =
                    output.insert(AtomicFile::of(Path::new(&copy.output_url))?).path.to_string_lossy().into();
            }
            let batches = if keeps_order { planner.execute_in_order(plan).await } else { planner.execute(plan).await };
            let rows = Rows::of_query(batches.map_err(|error| error.at(query.place))?, memory);
            Ok((writes_files, output, planner.memory.into_iter().fold(rows, Rows::holding)))
        });
        let (writes_files, output, rows) = starting.await?;
        if !writes_files {
            return Ok(Outcome::Rows(rows));
        }
        let counts = self.canceller.guard(rows.all()).await?;
        output.map(AtomicFile::commit).transpose()?;
        let counts =
            counts.iter().filter_map(|counts| counts.column(0).as_primitive_opt::<UInt64Type>()).flatten().flatten();
        Ok(Outcome::Done(format!("COPY {}", counts.sum::<u64>())))
    }

    /// The rows of a query or a `SUBSCRIBE`.
    pub(super) async fn rows_of(&mut self, source: &Statement, parameters: &Parameters) -> Result<Rows> {
        match source {
            Statement::Subscribe(subscribe) => {
                let subscription = self.subscribe(subscribe, parameters).await?;
                Ok(Rows::of_subscription(subscription, self.database.buffers.reservation("the subscription")))
            }
            Statement::Query(query) if let Outcome::Rows(rows) = self.query(query, parameters).await? => Ok(rows),
            _ => Err(Error::internal("a source that gives no rows")),
        }
    }

    async fn subscribe(&mut self, subscribe: &Subscribe, parameters: &Parameters) -> Result<Subscription> {
        // The subscription may wait for the writes that were sent with it, so those are committed first.
        self.settle().await?;
        let (store, subscribe, parameters) = (self.database.store.clone(), subscribe.clone(), parameters.to_vec());
        let planner = self.planner(store.catalog());
        let subscribing = self.compute(async move {
            let count = |expr: &Option<Expr>, what| {
                expr.as_ref().map(|expr| count(&planner, expr, &parameters, what)).transpose()
            };
            let (after, limit) =
                (count(&subscribe.after, "AFTER")?, count(&subscribe.limit, "LIMIT")?.unwrap_or(i64::MAX));
            match &subscribe.source {
                Subscribed::Relation(name) => {
                    let target = Target { name: name.value.clone(), id: subscribed_stream(&planner, name)?.id };
                    let place =
                        after.map_or(if subscribe.from_start { Place::Start } else { Place::End }, Place::After);
                    Subscription::to_stream(&store, planner.read_ahead()?, target, place, limit)
                }
                Subscribed::Query(_) if after.is_some() => Err(Code::Unsupported
                    .error("AFTER needs stored results, and a subscription to a SELECT stores none")
                    .with_hint("CREATE CONTINUOUS QUERY, and subscribe to that.")),
                Subscribed::Query(query) => {
                    let origin = if subscribe.from_start { Origin::START } else { Origin::Now };
                    let (results, plan) = continuous::define(&planner, query, &parameters, origin).await?;
                    spawn_blocking(move || Subscription::to_query(&store, results, plan, limit)).await?
                }
            }
        });
        subscribing.await.map_err(|error| match error.code() {
            Code::UndefinedTable if self.transaction.pending.has_definitions() => {
                error.with_hint("SUBSCRIBE follows what is committed. COMMIT first.")
            }
            _ => error,
        })
    }

    pub(super) async fn declare(
        &mut self,
        name: &Name,
        outlives_transaction: bool,
        source: &Statement,
        parameters: &Parameters,
    ) -> Result<()> {
        if !outlives_transaction && self.transaction_state() == TransactionState::Idle {
            let error = Code::NoTransaction.error("DECLARE CURSOR can only be used in transaction blocks");
            return Err(error.with_hint("Run BEGIN first, or declare the cursor WITH HOLD."));
        }
        if self.cursors.contains_key(&name.value) {
            let error = Code::DuplicateCursor.error(format!("cursor \"{}\" already exists", name.value));
            return Err(error.at(name.place));
        }
        let memory = self.reserve_for_cursor()?;
        let rows = self.rows_of(source, parameters).await?.holding(memory);
        self.cursors.insert(name.value.clone(), Cursor { rows, outlives_transaction });
        Ok(())
    }

    pub(super) async fn fetch(&mut self, name: &Name, most: usize, timeout: Option<&str>) -> Result<Rows> {
        let timeout = timeout.map(|timeout| interval_nanoseconds(&timeout.into(), "timeout")).transpose()?;
        let timeout = timeout.map_or(Duration::MAX, |nanoseconds| Duration::from_nanos(nanoseconds.unsigned_abs()));
        // A fetch that fails may have taken rows, so the cursor cannot go on.
        let mut cursor = self.cursors.remove(&name.value).ok_or_else(|| no_cursor(name))?;
        let memory = self.database.buffers.reservation("FETCH");
        let rows = self.canceller.guard(cursor.rows.fetch(most, timeout, memory)).await?;
        self.cursors.insert(name.value.clone(), cursor);
        Ok(rows)
    }
}

pub(super) fn subscribed_stream<'a>(planner: &'a Planner, name: &Name) -> Result<&'a Stream> {
    let kind = match relation_named(planner, name)? {
        Relation::Stream(stream) => return Ok(stream),
        other => other.kind(),
    };
    let message =
        format!("\"{}\" is a {kind}, and only a stream or a continuous query can be subscribed to", name.value);
    let hint = "For a view of a stream, write SUBSCRIBE (SELECT * FROM …).";
    Err(Code::WrongObjectType.error(message).with_hint(hint).at(name.place))
}

fn count(planner: &Planner, expr: &Expr, parameters: &Parameters, what: &str) -> Result<i64> {
    let value = planner.constant_or_parameter(expr, parameters)?;
    let is_whole = value.data_type().is_integer() || value.data_type().is_string();
    match value.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(Some(count))) if count >= 0 && is_whole => Ok(count),
        _ => Err(Code::InvalidParameter
            .error(format!("{what} needs a whole number that is not negative, not {value}"))
            .at(expr.span())),
    }
}
