//! Wires up the operators of an optimized plan.

use std::sync::Arc;

use datafusion::logical_expr::{Join, LogicalPlan};

use super::reach::Span;
use super::tables::Consumer;
use super::{Route, StreamRead, TableRead};
use crate::error::{Error, Result};
use crate::operator::{
    Clock, Compiler, Correlation, CorrelationSpec, Correlator, Dataflow, EvaluatorCell, LEFT, Lookup, MatchPlan,
    Matching, Numbering, Ordering, PREV_AND_RETENTION, Purpose, RIGHT, Resources, Side, Step, Steps, Subquery,
    TableCell, Union, Unnest,
};
use crate::pattern::Anchor;
use crate::plan::apply::Apply;
use crate::plan::bind::{never_ends, not_by_time, sees_the_future, why_not_live};
use crate::plan::lineage::reads_stream;
use crate::plan::node::{Operation, PatternNode, Recognition};
use crate::plan::sides::{self, Sides};
use crate::plan::source::{StreamTable, key_condition};
use crate::plan::stage::{Kind, Order, StageNode};
use crate::plan::stateless::Stateless;
use crate::plan::time_role::{Reader, TimeRole, is_numbering, live_bound, time_role};
use crate::plan::{Planner, join, refuse};
use crate::store::Reach;
use crate::types::time::MAX_TIME;

const LATER: &str = "Leave that out, and do it in a SELECT from the query's results.";

pub(super) struct Builder<'a> {
    pub planner: &'a Planner,
    pub resources: Resources,
    pub reads: Vec<StreamRead>,
    pub tables: Vec<TableRead>,
    /// From the results down to the plan that is being built.
    pub route: Route,
}

impl Builder<'_> {
    pub fn build(&mut self, plan: &LogicalPlan, reader: Reader) -> Result<Dataflow> {
        let stateless = Stateless::of(plan);
        if !std::ptr::eq(stateless.source, plan) {
            let steps = stateless.compile(&self.planner.state, true)?;
            return Ok(self.build(stateless.source, reader)?.then(steps, &self.resources.errors));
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
                    route: self.route,
                });
                return Ok(Dataflow::Input(self.reads.len() - 1));
            }
            _ if !reads_stream(plan) || matches!(plan, LogicalPlan::TableScan(_)) => {
                let hint = "Load the rows into a stream first, JOIN a stream with a table, or run the query once.";
                return Err(refuse("read anything but streams", hint));
            }
            _ if let Some(node) = StageNode::of(plan) => return self.stage(node, reader),
            LogicalPlan::Join(join) => return self.join(join, reader),
            LogicalPlan::Union(union) => {
                let stage = Union::stage(union.inputs.len(), output, resources)?;
                let inputs =
                    union.inputs.iter().map(|input| self.below(Span::NONE, false, |own| own.build(input, reader)));
                return Ok(Dataflow::Stage(inputs.collect::<Result<_>>()?, stage));
            }
            _ if let Some(apply) = Apply::of(plan).filter(|apply| apply.adds_one_column()) => {
                let cell = EvaluatorCell::default();
                let consumer = Consumer::Subquery(Box::new(apply.clone()), cell.clone());
                self.tables.push(TableRead::new(self.planner, apply.subquery(), consumer)?);
                Subquery::stage(cell, output, resources)
            }
            _ if Apply::of(plan).is_some() => {
                return Err(refuse(
                    "have a LATERAL subquery",
                    "JOIN the table, or write a subquery that gives one value.",
                ));
            }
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

    /// Builds an input of an operator.
    fn below<T>(&mut self, span: Span, awaits_silence: bool, build: impl FnOnce(&mut Self) -> T) -> T {
        let above = self.route;
        self.route = Route {
            reach: above.reach.and(span.reach),
            lag: above.lag.zip(span.lag).and_then(|(above, own)| above.checked_add(own)),
            awaits_silence: above.awaits_silence || awaits_silence,
            ..above
        };
        let built = build(self);
        self.route = above;
        built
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
        let awaits_silence = match &*node.kind {
            Kind::Join(spec, _) => spec.keeps_unpaired.contains(&true),
            other => matches!(other, Kind::Sessions { .. }),
        };
        for (side, (input, order)) in node.inputs.iter().zip(&node.orders).enumerate() {
            // An input that cannot be built has the better error.
            let timing = clock_of(&node.kind, input, order);
            let held_for = timing.iter().find_map(|(_, role)| role.offset_and_lag()).map_or(0, |(_, lag)| lag.max(0));
            let span = Span::of_stage(&node, side, held_for);
            let flow = self.below(span, awaits_silence, |own| own.build(input, Reader::Operator))?;
            let (clock, role) = timing?;
            let tried = Compiler::new(&self.planner.state, input.schema()).compile_all(&node.operands(side))?;
            let lag = match (role.offset_and_lag(), &*node.kind) {
                // All rows of a window have come once the watermark is at its end.
                (_, Kind::Groups(_)) if order.disorder.is_some() => TimeRole::AHEAD,
                (Some((_, lag)), Kind::Groups(_)) => lag,
                (lag, _) => lag.map_or(0, |(_, lag)| lag.max(0)),
            };
            let is_in_order = order.disorder.is_some() || role == TimeRole::Event && order.asked == 1;
            let takes_rows_at_once = is_in_order && matches!(*node.kind, Kind::Windows(_) | Kind::Groups(_));
            let step = if takes_rows_at_once { Step::Try(tried) } else { Step::Check(tried) };
            let flow = flow.then(vec![step], &self.resources.errors);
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
        let (input, cell) = (self.build(sides[1 - table], reader)?, TableCell::default());
        let read = TableRead::new(self.planner, sides[table], Consumer::Join(cell.clone()))?;
        let spec = join::spec(join::terms_of(join), sides.map(|side| &**side.schema()), keeps_unpaired);
        let inputs = sides.map(|side| Compiler::new(&self.planner.state, side.schema()));
        let lookup = Lookup::stage(&spec, (1 - table, cell), &inputs, join.schema.as_arrow(), &self.resources)?;
        self.tables.push(read);
        Ok(Dataflow::Stage(vec![input], lookup))
    }

    fn matching(&mut self, recognition: &Recognition, input: &LogicalPlan) -> Result<Matching> {
        let Recognition { spec, engine, order_place, .. } = recognition;
        let plan = MatchPlan::new(spec, &self.planner.state, *engine, Purpose::Snapshots)?;
        let column = spec.order_by.first().filter(|_| spec.is_ordered_by_time).map(|(column, _)| *column);
        let timing = column.map(|column| (column, time_role(input, column)));
        let held_for = timing.and_then(|(_, role)| role.offset_and_lag()).map_or(0, |(_, lag)| lag.max(0));
        let span = Span::of_pattern(&plan, held_for);
        let mut flow =
            self.below(span, spec.pattern.has_anchor(Anchor::Timeout), |own| own.build(input, Reader::Operator))?;
        let is_ordered = match timing {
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
        Matching::new(flow, is_ordered, Arc::new(plan), &self.resources)
    }

    fn correlation(&mut self, spec: &CorrelationSpec, inputs: &[LogicalPlan]) -> Result<Correlation> {
        let state = &*self.planner.state;
        let Sides { plan, sides: [Some(left), Some(right)], mut obstacles } =
            Sides::new(spec, [&inputs[LEFT], &inputs[RIGHT]], state)?
        else {
            return Err(refuse("have a subquery between a pattern and its correlation", "Move it into DEFINE."));
        };
        let above = self.route;
        let mut build = |side: &sides::Side<'_>, route| -> Result<_> {
            self.route = route;
            let steps = Steps { steps: side.after.compile(state, false)?, errors: self.resources.errors.clone() };
            Ok(Side { matching: self.matching(side.recognition, side.input)?, steps })
        };
        let built = [build(&left, above)?, build(&right, Route { is_history: true, reach: Reach::All, ..above })?];
        self.route = above;
        let pattern = built[RIGHT].matching.plan().clone();
        if right.stream().is_none() {
            obstacles.add(RIGHT, "the right pattern's key and time are not columns of a stream");
        }
        let can_probe = obstacles.allow(RIGHT);
        let may_lose_rows = |StreamTable { stream, .. }| {
            stream.options.retention.is_some() || stream.expired_position() > 0 || stream.query.is_some()
        };
        if right.stream().is_some_and(may_lose_rows) && pattern.context_rows() > 0 {
            obstacles.add(RIGHT, PREV_AND_RETENTION);
        }
        if !plan.shares_keys {
            obstacles.add(LEFT, "ON does not equate the two PARTITION BY lists, in order and with the same types");
        }
        let probe_plan = || right.probe_plan(state, pattern, MAX_TIME, &self.resources.errors);
        let prober = can_probe.then(|| sides::prober(probe_plan()?, spec, &self.resources));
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
