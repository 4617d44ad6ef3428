//! Wires up the operators of an optimized plan.

use std::sync::Arc;

use datafusion::logical_expr::{Join, LogicalPlan};

use super::{StreamRead, TableRead};
use crate::error::{Error, Result};
use crate::operator::{
    Clock, Compiler, Correlation, CorrelationSpec, Correlator, Dataflow, LEFT, Lookup, MatchPlan, Matching, Numbering,
    Ordering, Purpose, RIGHT, Resources, Side, Union, Unnest,
};
use crate::plan::bind::{never_ends, not_by_time, sees_the_future, why_not_live};
use crate::plan::lineage::reads_stream;
use crate::plan::node::{Operation, PatternNode, Recognition};
use crate::plan::sides::{self, Sides};
use crate::plan::source::{StreamTable, key_condition};
use crate::plan::stage::{Kind, Order, StageNode};
use crate::plan::stateless::Stateless;
use crate::plan::time_role::{Reader, TimeRole, is_numbering, live_bound, time_role};
use crate::plan::{Planner, join, refuse};
use crate::time::FOREVER;

const LATER: &str = "Leave that out, and do it in a SELECT from the query's results.";

pub(super) struct Builder<'a> {
    pub planner: &'a Planner,
    pub resources: Resources,
    pub reads: Vec<StreamRead>,
    pub tables: Vec<TableRead>,
    /// Whether it is inside the right side of a correlation.
    pub is_history: bool,
}

impl Builder<'_> {
    pub fn build(&mut self, plan: &LogicalPlan, reader: Reader) -> Result<Dataflow> {
        let stateless = Stateless::of(plan);
        if !std::ptr::eq(stateless.source, plan) {
            let steps = stateless.compile(&self.planner.state, true)?;
            return Ok(Dataflow::Steps(Box::new(self.build(stateless.source, reader)?), steps));
        }
        if let Some(&PatternNode { ref operation, ref inputs, keeps_stamps, .. }) = PatternNode::of(plan) {
            return Ok(match operation {
                Operation::Match(recognition) => {
                    Dataflow::Match { matching: Box::new(self.matching(recognition, &inputs[0])?), keeps_stamps }
                }
                Operation::Correlate(spec) => {
                    Dataflow::Correlate { correlation: Box::new(self.correlation(spec, inputs)?), keeps_stamps }
                }
            });
        }
        let (output, resources) = (plan.schema().as_arrow(), &self.resources);
        let stage = match plan {
            LogicalPlan::TableScan(scan)
                if let Some(table) = StreamTable::of(plan).filter(|table| !table.has_only_late_rows) =>
            {
                let columns = scan.projected_schema.fields().iter().map(|field| field.name().clone()).collect();
                self.reads.push(StreamRead {
                    name: table.name,
                    stream: table.stream,
                    width: table.width,
                    columns,
                    condition: key_condition(scan, &self.planner.state)?,
                    is_history: self.is_history,
                });
                return Ok(Dataflow::Input(self.reads.len() - 1));
            }
            _ if !reads_stream(plan) || matches!(plan, LogicalPlan::TableScan(_)) => {
                let hint = "Load the rows into a stream first, JOIN a stream with a table, or run the query once.";
                return Err(refuse("read anything but streams", hint));
            }
            _ if let Some(node) = StageNode::of(plan) => return self.stage(node, reader),
            LogicalPlan::Join(join) => return self.join(join, reader),
            LogicalPlan::Union(union) => Union::stage(union.inputs.len(), output, resources)?,
            LogicalPlan::Unnest(unnest) => Unnest::stage(unnest, resources),
            LogicalPlan::Window(window) if is_numbering(window) => Numbering::stage(output, resources),
            LogicalPlan::Window(window) => return Err(why_not_live(window)),
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => {
                let hint = "Later rows would change a row that it had given. GROUP BY window_start, window_end of TUMBLE, HOP or SESSION (both, and with no ROLLUP), keep a running value with OVER (… ORDER BY the event time), or SELECT from the results.";
                return Err(refuse("aggregate or deduplicate a stream, except by a window", hint));
            }
            LogicalPlan::Sort(_) => return Err(refuse("have an ORDER BY of its own", LATER)),
            LogicalPlan::Limit(_) => {
                let hint = "Use SUBSCRIBE … LIMIT, or for each window's top rows, row_number() OVER (PARTITION BY window_end …).";
                return Err(refuse("have a LIMIT", hint));
            }
            other => return Err(refuse(&format!("have this step: {}", other.display()), LATER)),
        };
        let inputs = plan.inputs().into_iter().map(|input| self.build(input, reader));
        Ok(Dataflow::Stage(inputs.collect::<Result<_>>()?, stage))
    }

    fn stage(&mut self, node: &StageNode, reader: Reader) -> Result<Dataflow> {
        let (mut node, mut inputs, mut lead) = (node.clone(), Vec::new(), 0);
        match Arc::make_mut(&mut node.kind) {
            Kind::Sliding(spec) if spec.rows_ahead() == u64::MAX && !spec.is_closed_by_time => return Err(never_ends()),
            Kind::Sliding(spec) => spec.holds_watermark = reader == Reader::Operator && !spec.is_closed_by_time,
            Kind::AsOf(_, nearest) if nearest.is_forward => {
                let hint = "The next row may never come. Look ahead by a fixed time: MATCH_CONDITION (a.ts + INTERVAL '5' MINUTE >= b.ts).";
                return Err(refuse("have an ASOF JOIN that looks for a later row", hint));
            }
            _ => {}
        }
        for (input, order) in node.inputs.iter().zip(&node.orders) {
            let flow = self.build(input, Reader::Operator)?;
            let (clock, role) = clock_of(&node.kind, input, order)?;
            let lag = match (role.offset_and_lag(), &*node.kind) {
                // All rows of a window have come once the watermark is at its end.
                (_, Kind::Groups(_)) if order.disorder.is_some() => TimeRole::AHEAD,
                (Some((_, lag)), Kind::Groups(_)) => lag,
                (lag, _) => lag.map_or(0, |(_, lag)| lag.max(0)),
            };
            let is_in_order = order.disorder.is_some() || role == TimeRole::Event && order.asked == 1;
            let keys = (!is_in_order).then(|| order.indices(input.schema())).transpose()?;
            let ordering = Ordering::stage(input.schema().as_arrow(), (clock, lag), keys.as_deref(), &self.resources)?;
            inputs.push(Dataflow::Stage(vec![flow], ordering));
            lead = -lag.min(0);
        }
        Ok(Dataflow::Stage(inputs, node.stage(lead, &self.planner.state, &self.resources)?))
    }

    fn join(&mut self, join: &Join, reader: Reader) -> Result<Dataflow> {
        let sides = [&*join.left, &*join.right];
        let keeps_unpaired = join::keeps_unpaired(join).ok_or_else(|| {
            refuse("have this kind of join", "Write JOIN, or LEFT JOIN and then WHERE the partner IS NULL.")
        })?;
        let Some(table) = sides.iter().position(|side| !reads_stream(side)) else {
            let bound = live_bound(join, &[]).ok_or_else(|| {
                let hint = "It would keep every row. Add b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' MINUTE to ON, on the times at which rows are known, such as window_end, or use ASOF JOIN.";
                refuse("join two streams without a bound on the difference of their event times", hint)
            })?;
            return self.build(&join::timed(join, bound, keeps_unpaired)?, reader);
        };
        if keeps_unpaired[table] {
            let hint = "A later row could pair with it. Put the stream first, and LEFT JOIN the table.";
            return Err(refuse("keep the rows of a table that have no partner", hint));
        }
        let (input, read) = (self.build(sides[1 - table], reader)?, TableRead::new(self.planner, sides[table])?);
        let spec = join::spec(join::terms_of(join), sides.map(|side| &**side.schema()), keeps_unpaired);
        let inputs = sides.map(|side| Compiler::new(&self.planner.state, side.schema()));
        let lookup =
            Lookup::stage(&spec, (1 - table, read.cell.clone()), &inputs, join.schema.as_arrow(), &self.resources)?;
        self.tables.push(read);
        Ok(Dataflow::Stage(vec![input], lookup))
    }

    fn matching(&mut self, recognition: &Recognition, input: &LogicalPlan) -> Result<Matching> {
        let (Recognition { spec, engine, order_place, .. }, mut flow) =
            (recognition, self.build(input, Reader::Operator)?);
        let column = spec.order_by.first().filter(|_| spec.is_ordered_by_time).map(|(column, _)| *column);
        let is_ordered = match column.map(|column| (column, time_role(input, column))) {
            Some((_, TimeRole::Event)) => recognition.asked_order == 1,
            Some((_, TimeRole::Decided { lag: ..=0 })) => false,
            Some((column, TimeRole::Decided { lag })) => {
                let clock = (Clock { column, offset: 0 }, lag);
                flow = Dataflow::Stage(vec![flow], Ordering::stage(&spec.input, clock, None, &self.resources)?);
                false
            }
            Some((_, TimeRole::BeforeKnown | TimeRole::WindowStart { .. })) => {
                return Err(sees_the_future("a continuous query").at(*order_place));
            }
            Some((_, TimeRole::Other)) | None => {
                let hint = "Start ORDER BY with the stream's event time, ascending.";
                return Err(refuse("match rows in any order but that of time", hint).at(*order_place));
            }
        };
        let plan = MatchPlan::new(spec, &self.planner.state, *engine, Purpose::Snapshots)?;
        Matching::new(flow, is_ordered, Arc::new(plan), &self.resources)
    }

    fn correlation(&mut self, spec: &CorrelationSpec, inputs: &[LogicalPlan]) -> Result<Correlation> {
        let state = &*self.planner.state;
        let Sides { plan, sides: [Some(left), Some(right)], mut obstacles } =
            Sides::new(spec, [&inputs[LEFT], &inputs[RIGHT]], state)?
        else {
            return Err(Error::internal("a side of a correlation is not a pattern"));
        };
        let was_history = self.is_history;
        let mut build = |side: &sides::Side<'_>, is_history| -> Result<_> {
            self.is_history = is_history;
            Ok(Side {
                matching: self.matching(side.recognition, side.input)?,
                steps: side.after.compile(state, false)?,
            })
        };
        let built = [build(&left, was_history)?, build(&right, true)?];
        self.is_history = was_history;
        let pattern = built[RIGHT].matching.plan().clone();
        // The results of a query can be given a retention later.
        let may_lose_rows =
            |table: StreamTable| table.stream.options.retention.is_some() || table.stream.query.is_some();
        match right.stream().map(may_lose_rows) {
            None => obstacles.add(RIGHT, "the right pattern's key and time are not columns of a stream"),
            Some(true) if pattern.context_rows() > 0 => {
                obstacles.add(RIGHT, "PREV reads before the right match, where retention could have deleted the row")
            }
            Some(_) => {}
        }
        if !plan.shares_keys {
            obstacles.add(LEFT, "ON does not equate the two PARTITION BY lists, in order and with the same types");
        }
        let prober = obstacles
            .allow(RIGHT)
            .then(|| sides::prober(right.probe_plan(state, pattern, FOREVER)?, spec, &self.resources));
        let prober = prober.transpose()?.map(|prober| (self.reads.len() - 1, prober));
        let correlator = Correlator::new(plan, &self.resources)?;
        Ok(Correlation::new(built, correlator, spec.settings.strategy, obstacles, prober, &self.resources))
    }
}

/// The clock of a stage's input, if a watermark applies to it.
fn clock_of(kind: &Kind, input: &LogicalPlan, order: &Order) -> Result<(Clock, TimeRole)> {
    let clock = order.clock(input.schema()).map(|clock| (clock, time_role(input, clock.column)));
    let error = match clock {
        Some((clock, role)) if role.offset_and_lag().is_some_and(|(offset, _)| offset == clock.offset) => {
            return Ok((clock, role));
        }
        _ if matches!(kind, Kind::Sliding(_)) && clock.is_none_or(|(_, role)| role == TimeRole::Other) => not_by_time(),
        Some((_, TimeRole::Other)) | None => refuse(
            "have a window or an ASOF JOIN on any time but the event time",
            "Use the column of the stream's WATERMARK, or the time at which a derived row was known.",
        ),
        Some(_) => sees_the_future("a continuous query"),
    };
    Err(order.place.into_iter().fold(error, Error::at))
}
