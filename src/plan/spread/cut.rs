//! Whether an operator can be split by key and still give the answer of one machine, and where.

use arrow::compute::SortOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::Result;
use crate::operator::{GroupSpec, Kind, Origin, Recognition, SessionSpec, TimeRole};
use crate::plan::lineage::{index_of, origin, source_of};
use crate::plan::node::OperatorNode;
use crate::plan::sides::Sides;
use crate::plan::source::is_portable;
use crate::plan::stateless::Stateless;
use crate::types::time::MAX_TIME;

/// A part of a plan that can run on workers, each of which has its own keys.
pub(super) struct Cut {
    /// What the workers run, down to `inputs`.
    pub root: LogicalPlan,
    pub inputs: Vec<Input>,
    /// The output column that orders the results before the numbers of their first rows do.
    pub closing_column: Option<usize>,
}

/// One input of a [`Cut`], which readers compute. It is filters and projections of a scan.
pub(super) struct Input {
    pub plan: LogicalPlan,
    pub order: Vec<(usize, SortOptions)>,
    pub keys: Vec<usize>,
}

/// Why an operator has to run in one place, as `EXPLAIN` shows it.
pub(super) type Obstacle = &'static str;

impl Cut {
    /// Returns the cut at `plan`, which is the operator `node`, or the reason why there is none.
    pub fn of(plan: &LogicalPlan, node: &OperatorNode, state: &SessionState) -> Result<Result<Self, Obstacle>> {
        let (first, one) = (&node.inputs[0], |input| vec![input]);
        let inputs = match &*node.kind {
            Kind::Match(recognition) => of_pattern(recognition, first, recognition.spec.reads_time()).map(one),
            Kind::Correlate(spec) => of_correlation(&Sides::new(spec, [first, &node.inputs[1]], state)?),
            Kind::Groups(spec) if node.rising_column().is_some() => of_groups(node, spec).map(one),
            Kind::Groups(_) => Err("the time that closes its groups is not among its results"),
            Kind::Windows(_) | Kind::Sessions(_) => Err("windows are spread only together with their GROUP BY"),
            Kind::Sliding(spec) => operator_input(node, columns_among(&spec.partition_by, first).collect()).map(one),
            _ if node.inputs.len() > 1 => Err("joins are not spread"),
            _ => Err("it cannot be sent to a worker"),
        };
        let closing_column = node.rising_column().filter(|_| matches!(*node.kind, Kind::Groups(_)));
        Ok(inputs.map(|inputs| Self { root: plan.clone(), inputs, closing_column }))
    }
}

fn input(plan: &LogicalPlan, order: Vec<(usize, SortOptions)>, keys: Vec<usize>) -> Result<Input, Obstacle> {
    if keys.is_empty() {
        Err("no column of its input partitions it")
    } else if !is_portable(source_of(plan)) {
        Err("its input is more than filters and projections of a stream or of files")
    } else {
        Ok(Input { plan: plan.clone(), order, keys })
    }
}

fn of_pattern(recognition: &Recognition, plan: &LogicalPlan, reads_time: bool) -> Result<Input, Obstacle> {
    if reads_time && recognition.horizon != MAX_TIME && recognition.order_role != TimeRole::Event {
        return Err("the rows of any key can pass its deadlines, as it is not in the order of its open stream");
    }
    input(plan, recognition.spec.order_by.clone(), recognition.spec.partition_by.clone())
}

fn of_correlation(sides: &Sides<'_>) -> Result<Vec<Input>, Obstacle> {
    if !sides.plan.shares_keys {
        let why = "ON does not equate the PARTITION BY columns of the two sides, in their order and with their types";
        return Err(why);
    }
    sides.sides.iter().flatten().map(|side| of_pattern(side.recognition, side.input, true)).collect()
}

fn columns_among<'a>(keys: &'a [Expr], input: &'a LogicalPlan) -> impl Iterator<Item = usize> + 'a {
    keys.iter().filter_map(|key| index_of(key, input.schema()))
}

fn operator_input(node: &OperatorNode, keys: Vec<usize>) -> Result<Input, Obstacle> {
    let order = node.orders[0].indices(node.inputs[0].schema()).map_err(|_| "its order is not known")?;
    input(&node.inputs[0], order, keys)
}

fn of_groups(node: &OperatorNode, spec: &GroupSpec) -> Result<Input, Obstacle> {
    let (rows, between) = (&node.inputs[0], Stateless::of(&node.inputs[0]));
    let Some(windows) = OperatorNode::of(between.source).filter(|_| node.orders[0].disorder.is_some()) else {
        return operator_input(node, columns_among(&spec.own_keys, rows).collect());
    };
    // For each key that is a column: whether that is one of the windows' input, or a bound of the window.
    let sources = spec.own_keys.iter().map(|key| Some(windows.origin(origin(rows, index_of(key, rows.schema())?).1?)));
    let input_column = |source| if let Origin::Input(_, column) = source { Some(column) } else { None };
    let keys = Vec::from_iter(sources.clone().flatten().filter_map(input_column));
    if let Kind::Sessions(SessionSpec { keys: session_keys, .. }) = &*windows.kind {
        // Sessions that end together are in the order of their first rows, which only a whole session tells.
        let session_keys = Vec::from_iter(columns_among(session_keys, &windows.inputs[0]));
        let is_filtered = between.steps.iter().any(|step| matches!(step, LogicalPlan::Filter(_)));
        let has_computed_key = sources.clone().any(|source| source.is_none());
        if is_filtered || has_computed_key || !keys.iter().all(|key| session_keys.contains(key)) {
            return Err("its groups are parts of sessions");
        }
    }
    operator_input(windows, keys)
}
