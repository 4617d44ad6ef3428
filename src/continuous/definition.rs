//! From SQL to the stored definition of a continuous query, and from that to its plan.

use std::collections::BTreeMap;

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use itertools::Itertools;

use crate::error::{Code, Result};
use crate::format5;
use crate::plan::{ContinuousPlan, Planner, PointInTime, StreamRead};
use crate::sql::{Query, parse_query};
use crate::store::{
    Batch, Columns, Input, Key, POSITION, Progress, QueryDefinition, Start, Stream, StreamOptions, TIME, stored_field,
};
use crate::types::time::{self, MIN_TIME};

/// Which rows of its streams a query reads.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    /// All that can matter to the results from now on.
    Now,
    /// Those that are written from now on.
    NowWithoutHistory,
    /// Those at or after this time.
    Time(PointInTime),
}

impl Origin {
    pub const START: Self = Self::Time(PointInTime { local: MIN_TIME, instant: MIN_TIME });
}

/// The stream of a new query's results, with the plan that fills it. The catalog has yet to settle its start.
pub(crate) async fn define(
    planner: &Planner,
    query: &Query,
    parameters: &[Option<ScalarValue>],
    origin: Origin,
) -> Result<(Stream, ContinuousPlan)> {
    let mut planner = planner.clone();
    planner.is_continuous = true;
    let planned = planner.plan(query, parameters).await?;
    let plan = planner.continuous(planned.plan, None).await.map_err(|error| error.at(query.place))?;
    let inputs = plan.reads.iter().map(|StreamRead { name, stream, width, route, .. }| Input {
        stream: name.clone(),
        width: *width,
        known_through: stream.last_position,
        first_position: 1,
        first_time: match origin {
            Origin::Time(time) if !route.is_history => time.in_stream(stream),
            _ => MIN_TIME,
        },
        reach: route.reach,
        is_history: route.is_history,
        skipped_through: Key::MIN,
        warm_up: Progress::default(),
    });
    let definition = QueryDefinition {
        sql: query.text.to_string(),
        reads: planned.reads,
        engine: planner.engine,
        inputs: inputs.collect(),
        constants: plan.constants.iter().cloned().map(Batch).collect(),
        time_columns: plan.time_columns.clone(),
        revision: 0,
        replaced_at: None,
        correlation: planner.correlation,
        zone: planner.zone.clone(),
        start: match origin {
            Origin::Now => Start::Now,
            Origin::NowWithoutHistory => Start::NowWithoutHistory,
            Origin::Time(_) => Start::Beginning,
        },
        tables_as_of: 0,
        looks_ahead: plan.looks_ahead,
        handover: None,
    };

    let mut fields: Vec<_> = plan.schema.fields().iter().map(|field| stored_field(field)).try_collect()?;
    if let Some(name) = fields.iter().map(|field| field.name().as_str()).chain([TIME, POSITION]).duplicates().next() {
        return Err(Code::DuplicateColumn
            .error(format!("the results would have two columns named \"{name}\""))
            .with_hint(format!("Rename one with AS. Results have a {TIME} and a {POSITION} of their own.")));
    }
    let time_column = fields.len();
    fields.push(Field::new(TIME, time::timestamp_type(plan.reads[0].stream.time_field().data_type()), false));
    let columns = Columns::new(fields, BTreeMap::new());
    Ok((Stream::new(columns, time_column, StreamOptions::default(), Some(definition)), plan))
}

/// Plans a stored query as it was planned when it was created.
pub(crate) async fn revive(mut planner: Planner, definition: &QueryDefinition) -> Result<ContinuousPlan> {
    (planner.engine, planner.correlation) = (definition.engine, definition.correlation);
    (planner.zone, planner.is_continuous) = (definition.zone.clone(), true);
    // An older view may read fewer columns of the same stream, and knows that itself.
    planner.widths =
        definition.inputs.iter().map(|input| (input.stream.clone(), input.width)).into_grouping_map().max();
    let planned = planner.plan(&parse_query(&definition.sql)?, &[]).await?;
    let constants = definition.constants.iter().map(|Batch(rows)| rows.clone()).collect();
    planner.continuous(planned.plan, Some(constants)).await
}

/// Gives the results of a replacement the stored columns of `old`, if they differ only because format 5 had other types.
pub(crate) async fn keep_stored_columns(planner: &Planner, old: &Stream, new: &mut Stream) {
    let differs = old.columns.schema().fields() != new.columns.schema().fields();
    let Some(definition) = old.definition().filter(|_| differs) else { return };
    let today = revive(planner.clone(), definition).await.ok().map(|plan| plan.schema);
    if format5::keeps_stored_columns(old, new, today) {
        new.columns = old.columns.clone();
    }
}
