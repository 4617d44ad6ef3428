//! Wires up the operators of an optimized plan.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use itertools::Itertools;

use super::refusals::{clock_of, clock_of_pattern, why_not};
use super::route::{Route, StreamRead};
use super::tables::{Consumer, TableRead};
use crate::error::Result;
use crate::operator::{
    Blueprint, Calc, Compiler, CorrelationSpec, Correlator, Handoff, Kind, LEFT, Live, Lookup, Mode, Node, Numbering,
    Operator, OperatorSpec, Ordering, PREV_AND_RETENTION, Purpose, RIGHT, Reader, Recognition, Resources, Side,
    SourceView, Step, Steps, Subquery, TimeRole, Timing, Union, Unnest, refuse,
};
use crate::plan::apply::Apply;
use crate::plan::lineage::reads_stream;
use crate::plan::node::OperatorNode;
use crate::plan::sides::{self, Sides};
use crate::plan::source::{RowCondition, StreamTable};
use crate::plan::stateless::Stateless;
use crate::plan::time_role::{is_numbering, live_bound};
use crate::plan::{Planner, join};
use crate::types::time::MAX_TIME;

/// A part of a dataflow that keeps state.
pub(crate) enum Part {
    /// It sorts the input of an operator.
    Sort,
    Numbering,
    Union {
        branches: usize,
    },
    Operator(Blueprint),
    /// One side of a correlation. It has the id of that, and comes before it.
    Side(usize),
}

/// Builds a dataflow from the results down, and collects what it reads.
pub(super) struct Builder<'a> {
    planner: &'a Planner,
    pub resources: Resources,
    pub reads: Vec<StreamRead>,
    pub tables: Vec<TableRead>,
    pub parts: Vec<(String, Part)>,
    /// How many operators have each name so far.
    names: HashMap<String, usize>,
}

/// A dataflow that has been built, and the steps that are to follow it. Those become one node, when another reads them.
#[derive(Default)]
struct Flow {
    /// `None` for a leaf, which has a `source` instead.
    node: Option<Node>,
    source: Option<Handoff<SourceView>>,
    steps: Vec<Step>,
}

impl<'a> Builder<'a> {
    pub fn new(planner: &'a Planner) -> Self {
        let (reads, tables, parts, names) = Default::default();
        Self { planner, resources: Resources::of(&planner.state.base), reads, tables, parts, names }
    }

    pub fn build_root(&mut self, plan: &LogicalPlan, is_muted: &Arc<AtomicBool>) -> Result<Node> {
        self.build(plan, Reader::Results, Route::DIRECT).map(|flow| self.seal(flow, Some(is_muted)))
    }

    /// `route` leads from the results down to `plan`.
    fn build(&mut self, plan: &LogicalPlan, reader: Reader, route: Route) -> Result<Flow> {
        let stateless = Stateless::of(plan);
        let steps = stateless.compile(&self.planner.state, true, &self.resources.errors)?.steps;
        let mut flow = self.build_source(stateless.source, reader, route)?;
        flow.steps.extend(steps);
        Ok(flow)
    }

    fn build_source(&mut self, plan: &LogicalPlan, reader: Reader, mut route: Route) -> Result<Flow> {
        let output = plan.schema().as_arrow();
        let (operator, part) = match plan {
            _ if let Some((node, clause)) = OperatorNode::of_match(plan) => return self.pattern(node, clause, route),
            _ if let Some(node) = OperatorNode::of_pattern(plan)
                && let Kind::Correlate(spec) = &*node.kind =>
            {
                return self.correlation(node, spec, route);
            }
            LogicalPlan::TableScan(scan)
                if let Some(table) = StreamTable::of(plan).filter(|it| !it.has_only_late_rows) =>
            {
                let (StreamTable { name, stream, width, .. }, view) = (table, Handoff::default());
                let columns = scan.projected_schema.fields().iter().map(|field| field.name().clone()).collect();
                let condition = RowCondition::of(scan, &self.planner.state)?;
                self.reads.push(StreamRead { name, stream, width, columns, condition, route, view: view.clone() });
                return Ok(Flow { source: Some(view), ..Flow::default() });
            }
            _ if !reads_stream(plan) || matches!(plan, LogicalPlan::TableScan(_)) => {
                let hint = "Load the rows into a stream first, JOIN a stream with a table, or run the query once.";
                return Err(refuse("read anything but streams", hint));
            }
            _ if let Some(node) = OperatorNode::of(plan) => return self.operator(node, reader, route),
            LogicalPlan::Join(join) => return self.join(join, reader, route),
            LogicalPlan::Union(union) => {
                let branches = union.inputs.len();
                route = route.through(Timing::prompt(Some(0)), 0);
                (Box::new(Union::new(branches, output)?) as _, Some((self.id("Union", []), Part::Union { branches })))
            }
            _ if let Some(apply) = Apply::of(plan).filter(|apply| apply.adds_one_column()) => {
                let evaluator = Handoff::default();
                let consumer = Consumer::Subquery(Box::new(apply.clone()), evaluator.clone());
                self.tables.push(TableRead::new(self.planner, &apply.subquery, consumer)?);
                (Subquery::boxed(evaluator, output, &self.resources), None)
            }
            LogicalPlan::Unnest(unnest) => (Unnest::boxed(unnest, &self.resources), None),
            LogicalPlan::Window(window) if is_numbering(window) => {
                (Numbering::boxed(output), Some((self.id("Numbering", []), Part::Numbering)))
            }
            _ => return Err(why_not(plan)),
        };
        let inputs = plan.inputs().into_iter().map(|input| self.build(input, reader, route)).try_collect()?;
        Ok(self.add(operator, part, inputs))
    }

    /// Puts an operator on top of its inputs. `part` is present if it keeps state.
    fn add(&mut self, operator: Box<dyn Operator>, part: Option<(String, Part)>, inputs: Vec<Flow>) -> Flow {
        let inputs = inputs.into_iter().map(|flow| self.seal(flow, None)).collect();
        let node = Node::new(part.as_ref().map(|(id, _)| id.clone()), operator, inputs, &self.resources);
        self.parts.extend(part);
        Flow { node: Some(node), ..Flow::default() }
    }

    fn seal(&self, Flow { node, source, steps }: Flow, is_muted: Option<&Arc<AtomicBool>>) -> Node {
        let inputs = match node {
            Some(node) if steps.is_empty() && is_muted.is_none() => return node,
            node => Vec::from_iter(node),
        };
        let steps = Steps { steps, errors: self.resources.errors.clone() };
        Node::new(None, Calc::boxed(steps, source, is_muted.cloned().unwrap_or_default()), inputs, &self.resources)
    }

    /// The id of the next operator, such as `Session(user)#1`. It has only what the query's text says: the kind of
    /// clause, the columns that it names, and how many such clauses stand outside or before it.
    fn id<'e>(&mut self, kind: &str, expressions: impl IntoIterator<Item = &'e Expr>) -> String {
        let columns = expressions.into_iter().flat_map(Expr::column_refs).map(|column| column.name());
        let is_written =
            |name: &&str| !name.starts_with("__") && name.chars().all(|it| it.is_alphanumeric() || it == '_');
        let name = format!("{kind}({})", columns.filter(is_written).sorted().dedup().format(", "));
        let count = self.names.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        format!("{name}#{count}")
    }

    /// Adds `ordering` to one input of the operator `id`.
    fn ordered(&mut self, input: Flow, ordering: Ordering, id: &str, index: usize) -> Flow {
        let part = ordering.sorts().then(|| (format!("{id} input {index}"), Part::Sort));
        self.add(Box::new(ordering), part, vec![input])
    }

    /// Nothing that a live operator computes depends on when the statement began, so it shares the state of all.
    fn blueprint(&self, node: &OperatorNode, lead: i64) -> Blueprint {
        node.blueprint(&self.planner.state.base, Mode { is_live: true, lead, ..Mode::default() })
    }

    fn operator(&mut self, node: &OperatorNode, reader: Reader, route: Route) -> Result<Flow> {
        let (mut node, mut inputs, mut lead) = (node.clone(), Vec::new(), 0);
        Arc::make_mut(&mut node.kind).go_live(reader)?;
        let id = self.id(node.kind.name(), node.kind.expressions());
        for (index, (input, order)) in node.inputs.iter().zip(&node.orders).enumerate() {
            let compiler = Compiler::new(&self.planner.state, input.schema());
            let clock = clock_of(&node.kind, input, order);
            let own_lag = clock.iter().find_map(|(_, role)| role.offset_and_lag()).map_or(0, |(_, lag)| lag);
            // An input that cannot be built has the better error.
            let route = route.through(node.kind.timing(index, &compiler)?, own_lag.max(0));
            let (mut flow, (clock, role)) = (self.build(input, Reader::Operator, route)?, clock?);
            let lag = match *node.kind {
                // All rows of a window have come once the watermark is at its end.
                Kind::Groups(_) if order.disorder.is_some() => TimeRole::AHEAD,
                Kind::Groups(_) => own_lag,
                _ => own_lag.max(0),
            };
            let is_in_order = order.disorder.is_some() || role == TimeRole::Event && order.asked == 1;
            let step = if is_in_order && node.kind.takes_rows_at_once() { Step::Try } else { Step::Check };
            flow.steps.push(step(compiler.compile_all(&node.operands(index))?));
            let keys = (!is_in_order).then(|| order.indices(input.schema())).transpose()?;
            let ordering = Ordering::new(input.schema().as_arrow(), clock, lag, keys.as_deref())?;
            inputs.push(self.ordered(flow, ordering, &id, index));
            lead = -lag.min(0);
        }
        let blueprint = self.blueprint(&node, lead);
        Ok(self.add(blueprint.build(&self.resources)?, Some((id, Part::Operator(blueprint))), inputs))
    }

    fn join(&mut self, join: &Join, reader: Reader, route: Route) -> Result<Flow> {
        let sides = [&*join.left, &*join.right];
        let keeps_unpaired = join::keeps_unpaired(join).ok_or_else(|| {
            refuse("have this kind of join", "Write JOIN, or LEFT JOIN and then WHERE the partner IS NULL.")
        })?;
        let Some(table) = sides.iter().position(|side| !reads_stream(side)) else {
            let bound = live_bound(join, &[]).ok_or_else(|| {
                let hint = "It would keep every row. Add b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' MINUTE to ON, on the times at which rows are known, such as window_end, or use ASOF JOIN.";
                refuse("join two streams without a bound on the difference of their event times", hint)
            })?;
            return self.build(&join::timed(join, bound, keeps_unpaired)?, reader, route);
        };
        if keeps_unpaired[table] {
            let hint = "A later row could pair with it. Put the stream first, and LEFT JOIN the table.";
            return Err(refuse("keep the rows of a table that have no partner", hint));
        }
        let (input, next_table) = (self.build(sides[1 - table], reader, route)?, Handoff::default());
        self.tables.push(TableRead::new(self.planner, sides[table], Consumer::Join(next_table.clone()))?);
        let spec = join::spec(join, keeps_unpaired);
        let inputs = sides.map(|side| Compiler::new(&self.planner.state, side.schema()));
        let lookup = Lookup::boxed(&spec, (1 - table, next_table), &inputs, join.schema.as_arrow(), &self.resources)?;
        Ok(self.add(lookup, None, vec![input]))
    }

    fn pattern(&mut self, node: &OperatorNode, clause: &Recognition, route: Route) -> Result<Flow> {
        let (id, blueprint) = (self.id(node.kind.name(), []), self.blueprint(node, 0));
        let (input, ordering) = self.pattern_input(clause, &node.inputs[0], route)?;
        let input = if ordering.sorts() { self.ordered(input, ordering, &id, 0) } else { input };
        Ok(self.add(blueprint.build(&self.resources)?, Some((id, Part::Operator(blueprint))), vec![input]))
    }

    /// The input of a pattern, and what puts it in the pattern's order.
    fn pattern_input(&mut self, clause: &Recognition, input: &LogicalPlan, route: Route) -> Result<(Flow, Ordering)> {
        let (spec, clock) = (&clause.spec, clock_of_pattern(clause, input));
        let lag = clock.iter().find_map(|(_, role)| role.offset_and_lag()).map_or(0, |(_, lag)| lag.max(0));
        let timing = clause.timing(0, &Compiler::new(&self.planner.state, input.schema()))?;
        let (flow, (clock, role)) = (self.build(input, Reader::Operator, route.through(timing, lag))?, clock?);
        let is_in_order = role == TimeRole::Event && clause.asked_order == 1;
        Ok((flow, Ordering::new(&spec.input, clock, lag, Some(&spec.order_by[..]).filter(|_| !is_in_order))?))
    }

    fn correlation(&mut self, node: &OperatorNode, spec: &CorrelationSpec, route: Route) -> Result<Flow> {
        let (id, state) = (self.id(node.kind.name(), []), &*self.planner.state);
        let Sides { plan, sides: [Some(left), Some(right)], mut obstacles } =
            Sides::new(spec, [&node.inputs[LEFT], &node.inputs[RIGHT]], state)?
        else {
            return Err(refuse("have a subquery between a pattern and its correlation", "Move it into DEFINE."));
        };
        let mut build = |index: usize, side: &sides::Side<'_>, route| -> Result<_> {
            let pattern = side.pattern(Purpose::Snapshots)?;
            let (input, ordering) = self.pattern_input(side.recognition, side.input, route)?;
            self.parts.push((id.clone(), Part::Side(index)));
            let steps = side.after.compile(state, false, &self.resources.errors)?;
            Ok((input, Side::new(index, ordering, pattern.clone(), steps, &self.resources), pattern))
        };
        let (left_input, left_side, _) = build(LEFT, &left, route)?;
        let (right_input, right_side, pattern) = build(RIGHT, &right, route.to_precedents())?;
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
        let probes = can_probe.then(|| right.probe_plan(pattern, MAX_TIME, &self.resources.errors)).transpose()?;
        let (source, width) = (self.reads.len() - 1, node.own.fields().len());
        let probed = probes.map(|plan| (plan, self.reads[source].view.clone()));
        let correlator = Correlator::new(plan, probed, &self.resources)?;
        let live = Live::new([left_side, right_side], correlator, source, obstacles, width, &self.resources);
        let part = (id, Part::Operator(self.blueprint(node, 0)));
        Ok(self.add(Box::new(live), Some(part), vec![left_input, right_input]))
    }
}
