//! The logical plan's node for a time window, a window's `GROUP BY`, window functions, or a join by time.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::Field;
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Case, Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Place, Result};
use crate::expr::portable;
use crate::operator::{
    AsOf, Clock, Compiler, FixedWindows, Grid, GroupSpec, Groups, JoinSpec, Nearest, Resources, Sessions, Sliding,
    SlidingCall, SlidingSpec, Stage, TimedJoin,
};

pub(super) const RISING: SortOptions = SortOptions { descending: false, nulls_first: false };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Windows(Grid),
    Sessions {
        gap: i64,
        #[serde(with = "portable")]
        keys: Vec<Expr>,
    },
    Groups(GroupSpec),
    Sliding(SlidingSpec),
    #[serde(skip)]
    AsOf(JoinSpec, Nearest),
    /// The right time minus the left one is in the range.
    #[serde(skip)]
    Join(JoinSpec, RangeInclusive<i64>),
}

/// The order in which a stage needs one of its inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    #[serde(with = "portable")]
    pub keys: Vec<(Column, SortOptions)>,
    /// How many of them the query asks for. The rest keep ties in their source order.
    pub asked: usize,
    /// If the first key rises and is a time or a whole number: what is added to it to give a row's time.
    pub offset: Option<i64>,
    /// Present if the rows come straight from their windows, and must not be sorted: how far back their times can go.
    pub disorder: Option<i64>,
    pub place: Option<Place>,
}

impl Order {
    /// By one column of times, whatever becomes of ties.
    pub fn by_time(column: Column) -> Self {
        Self { keys: vec![(column, RISING)], asked: 1, offset: Some(0), disorder: None, place: None }
    }

    pub fn indices(&self, input: &DFSchema) -> Result<Vec<(usize, SortOptions)>> {
        self.keys.iter().map(|(column, options)| Ok((input.index_of_column(column)?, *options))).collect()
    }

    pub fn clock(&self, input: &DFSchema) -> Option<Clock> {
        Some(Clock { column: input.maybe_index_of_column(&self.keys.first()?.0)?, offset: self.offset? })
    }
}

/// Its columns are those of its inputs, unless it groups them, and then its own. It finds columns by name, so the
/// optimizer can take away those that nothing needs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct StageNode {
    pub kind: Arc<Kind>,
    pub inputs: Vec<LogicalPlan>,
    /// By input.
    pub orders: Vec<Order>,
    pub own: DFSchemaRef,
    schema: DFSchemaRef,
}

impl StageNode {
    pub fn plan(kind: Kind, inputs: Vec<(LogicalPlan, Order)>, own: DFSchemaRef) -> Result<LogicalPlan> {
        let (inputs, orders) = inputs.into_iter().unzip();
        let node = Self::new(Arc::new(kind), inputs, orders, own)?;
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    fn new(kind: Arc<Kind>, inputs: Vec<LogicalPlan>, orders: Vec<Order>, own: DFSchemaRef) -> Result<Self> {
        let keeps_unpaired = match &*kind {
            Kind::Groups(_) => return Ok(Self { schema: own.clone(), kind, inputs, orders, own }),
            Kind::AsOf(spec, _) | Kind::Join(spec, _) => spec.keeps_unpaired,
            _ => [false; 2],
        };
        let passed = inputs.iter().zip(keeps_unpaired.into_iter().rev()).flat_map(|(input, may_be_missing)| {
            input.schema().iter().map(move |(table, field)| {
                (table.cloned(), Arc::new(Field::clone(field).with_nullable(may_be_missing || field.is_nullable())))
            })
        });
        let fields = passed.chain(own.iter().map(|(table, field)| (table.cloned(), field.clone()))).collect();
        let schema = Arc::new(DFSchema::new_with_metadata(fields, inputs[0].schema().metadata().clone())?);
        Ok(Self { kind, inputs, orders, own, schema })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    pub fn own_expressions(&self) -> Vec<&Expr> {
        match &*self.kind {
            Kind::Windows(_) => Vec::new(),
            Kind::Sessions { keys, .. } => keys.iter().collect(),
            Kind::Groups(spec) => spec.keys.iter().chain(&spec.aggregates).collect(),
            Kind::Sliding(spec) => {
                spec.partition_by.iter().chain(spec.calls.iter().flat_map(SlidingCall::expressions)).collect()
            }
            Kind::AsOf(spec, _) | Kind::Join(spec, _) => spec.keys.iter().flatten().chain(&spec.residual).collect(),
        }
    }

    /// What it computes of each row of the input `side`.
    pub fn operands(&self, side: usize) -> Vec<Expr> {
        let of_call = |expr: &Expr| match expr.clone().unalias() {
            Expr::AggregateFunction(AggregateFunction { params, .. }) => {
                let values = params.args.into_iter().chain(params.order_by.into_iter().map(|key| key.expr));
                let selected = |value| match &params.filter {
                    Some(filter) => Expr::Case(Case::new(None, vec![(filter.clone(), Box::new(value))], None)),
                    None => value,
                };
                values.map(selected).collect()
            }
            other => vec![other],
        };
        let all = match &*self.kind {
            Kind::AsOf(spec, _) | Kind::Join(spec, _) => spec.keys.iter().map(|pair| pair[side].clone()).collect(),
            _ => self.own_expressions().into_iter().flat_map(of_call).collect_vec(),
        };
        all.into_iter().filter(|expr| !matches!(expr, Expr::Column(_) | Expr::Literal(..))).collect()
    }

    /// The input that a column is passed on from, and its index there.
    pub fn source_of(&self, column: usize) -> Option<(usize, usize)> {
        let left_width = self.inputs[0].schema().fields().len();
        let is_passed = column < self.schema.fields().len() - self.own.fields().len();
        is_passed.then(|| if column < left_width { (0, column) } else { (1, column - left_width) })
    }

    /// The column that its output is in order of.
    pub fn rising_column(&self) -> Option<usize> {
        let clock = self.orders[0].clock(self.inputs[0].schema()).map(|clock| clock.column);
        match &*self.kind {
            Kind::Sessions { .. } => Some(self.schema.fields().len() - 1),
            Kind::Groups(spec) => spec.keys.iter().position(|key| key.try_as_col() == Some(&self.orders[0].keys[0].0)),
            Kind::Windows(_) | Kind::AsOf(_, Nearest { is_forward: false, .. }) => clock,
            Kind::Sliding(spec) if spec.rows_ahead() == 0 => clock,
            _ => None,
        }
    }

    /// `lead` is how far the watermark of a group's input is ahead of the query's.
    pub fn stage(&self, lead: i64, state: &SessionState, resources: &Resources) -> Result<Stage> {
        let inputs = [0, self.inputs.len() - 1].map(|input| Compiler::new(state, self.inputs[input].schema()));
        let (input, output) = (&inputs[0], self.schema.as_arrow());
        match &*self.kind {
            Kind::Windows(grid) => Ok(FixedWindows::stage(*grid, output, resources)),
            Kind::Sessions { gap, keys } => Sessions::stage(*gap, keys, input, output, resources),
            Kind::Groups(spec) => Groups::stage(spec, lead, input, output, resources),
            Kind::Sliding(spec) => Sliding::stage(spec, input, output, resources),
            Kind::AsOf(spec, nearest) => AsOf::stage(spec, *nearest, &inputs, output, resources),
            Kind::Join(spec, reach) => TimedJoin::stage(spec, reach.clone(), &inputs, output, resources),
        }
    }

    pub fn describe(&self) -> String {
        let order = self.orders.iter().flat_map(|order| &order.keys[..order.asked]).map(|(column, _)| column);
        format!("order=[{}], exprs=[{}]", order.format(", "), self.own_expressions().iter().format(", "))
    }
}

impl Eq for StageNode {}

impl Hash for StageNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
    }
}

impl PartialOrd for StageNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.inputs.partial_cmp(&other.inputs).filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for StageNode {
    fn name(&self) -> &str {
        match &*self.kind {
            Kind::Windows(grid) if grid.slide == grid.size => "Tumble",
            Kind::Windows(_) => "Hop",
            Kind::Sessions { .. } => "Session",
            Kind::Groups(_) => "WindowAggregate",
            Kind::Sliding(_) => "SlidingWindow",
            Kind::AsOf(..) => "AsOfJoin",
            Kind::Join(..) => "TimeJoin",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.describe())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> datafusion::common::Result<Self> {
        Ok(Self::new(self.kind.clone(), inputs, self.orders.clone(), self.own.clone())?)
    }

    /// A filter may go below on the columns that it cannot change any other row's result by.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let is_harmless = |column: &Column| match &*self.kind {
            Kind::Windows(_) => !self.own.has_column(column),
            Kind::Sessions { keys, .. }
            | Kind::Groups(GroupSpec { keys, .. })
            | Kind::Sliding(SlidingSpec { partition_by: keys, .. }) => {
                keys.iter().any(|key| key.try_as_col() == Some(column))
            }
            Kind::AsOf(..) | Kind::Join(..) => false,
        };
        self.schema.columns().into_iter().filter(|column| !is_harmless(column)).map(|column| column.name).collect()
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let read = self.own_expressions().into_iter().flat_map(Expr::column_refs).collect_vec();
        let needs = self.inputs.iter().zip(&self.orders).enumerate().map(|(index, (input, order))| {
            let named = read.iter().copied().chain(order.keys.iter().map(|(column, _)| column));
            let passed = wanted.iter().filter_map(|&column| self.source_of(column)).filter(|from| from.0 == index);
            let columns = named.filter_map(|column| input.schema().maybe_index_of_column(column));
            BTreeSet::from_iter(columns.chain(passed.map(|from| from.1))).into_iter().collect()
        });
        Some(needs.collect())
    }
}
