//! The logical plan's node for an operator: a pattern, a correlation, a window or a join by time.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::{AggregateFunction, Case};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::operator::{Blueprint, Kind, Layout, Mode, Order, Origin, Recognition, stamp_fields};

/// One operator in a logical plan. What it does, and what the optimizer may do around it, is for its [`Kind`] to say.
///
/// Its columns are those of its inputs, if its [`Layout`] passes them on, and then its own. The optimizer sees none of
/// its expressions, and so rewrites none.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OperatorNode {
    pub kind: Arc<Kind>,
    pub inputs: Vec<LogicalPlan>,
    /// By input. An opaque operator has none, since its spec names columns by position.
    pub orders: Vec<Order>,
    pub own: DFSchemaRef,
    schema: DFSchemaRef,
}

impl OperatorNode {
    pub fn plan(kind: Kind, inputs: Vec<LogicalPlan>, orders: Vec<Order>, own: DFSchemaRef) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self::new(Arc::new(kind), inputs, orders, own)?) }))
    }

    /// For a pattern or a correlation, whose spec has its columns.
    pub fn pattern(kind: Kind, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
        let own = output_of(&kind)?;
        Self::plan(kind, inputs, Vec::new(), own)
    }

    fn new(kind: Arc<Kind>, inputs: Vec<LogicalPlan>, orders: Vec<Order>, own: DFSchemaRef) -> Result<Self> {
        let Layout::Extends { nullable } = kind.layout() else {
            return Ok(Self { schema: own.clone(), kind, inputs, orders, own });
        };
        let passed = inputs.iter().zip(nullable).flat_map(|(input, may_be_missing)| {
            input.schema().iter().map(move |(table, field)| {
                (table.cloned(), Arc::new(Field::clone(field).with_nullable(may_be_missing || field.is_nullable())))
            })
        });
        let fields = passed.chain(own.iter().map(|(table, field)| (table.cloned(), field.clone()))).collect();
        let schema = Arc::new(DFSchema::new_with_metadata(fields, inputs[0].schema().metadata().clone())?);
        Ok(Self { kind, inputs, orders, own, schema })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// The node and the clause, if `plan` is a `MATCH_RECOGNIZE`.
    pub fn of_match(plan: &LogicalPlan) -> Option<(&Self, &Recognition)> {
        let node = Self::of(plan)?;
        if let Kind::Match(recognition) = &*node.kind { Some((node, recognition)) } else { None }
    }

    /// The node, if `plan` is a pattern or a correlation. Those can give the stamps of their matches.
    pub fn of_pattern(plan: &LogicalPlan) -> Option<&Self> {
        Self::of(plan).filter(|node| node.kind.layout() == Layout::Opaque)
    }

    /// The same pattern or correlation, with the stamps after its columns.
    pub fn with_stamps(&self) -> Result<LogicalPlan> {
        let stamps = DFSchema::from_unqualified_fields(stamp_fields().collect(), Default::default())?;
        let own = Arc::new(output_of(&self.kind)?.join(&stamps)?);
        Self::plan(Kind::clone(&self.kind), self.inputs.clone(), Vec::new(), own)
    }

    pub fn blueprint(&self, state: &Arc<SessionState>, mode: Mode) -> Blueprint {
        let inputs = self.inputs.iter().map(|input| input.schema().clone()).collect();
        Blueprint { kind: self.kind.clone(), inputs, output: self.schema.clone(), state: state.clone(), mode }
    }

    /// What it computes of each row of one input, and could fail on.
    pub fn operands(&self, input: usize) -> Vec<Expr> {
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
        let all = match self.inputs.len() {
            1 => self.kind.expressions().into_iter().flat_map(of_call).collect(),
            _ => self.kind.key(input).unwrap_or_default(),
        };
        all.into_iter().filter(|expr| !matches!(expr, Expr::Column(_) | Expr::Literal(..))).collect()
    }

    pub fn origin(&self, column: usize) -> Origin {
        let (left_width, passed) = (self.inputs[0].schema().fields().len(), self.passed_columns());
        match column {
            _ if column >= passed => Origin::Own(column - passed),
            _ if column < left_width => Origin::Input(0, column),
            _ => Origin::Input(1, column - left_width),
        }
    }

    fn passed_columns(&self) -> usize {
        self.schema.fields().len() - self.own.fields().len()
    }

    /// The column that its output is in order of.
    pub fn rising_column(&self) -> Option<usize> {
        let order = self.orders.first()?;
        let clock = order.clock(self.inputs[0].schema()).map(|clock| (&order.keys[0].0, clock.column));
        match self.kind.rising_column(clock)? {
            Origin::Own(column) => Some(self.passed_columns() + column),
            Origin::Input(0, column) => Some(column),
            _ => None,
        }
    }

    pub fn describe(&self) -> String {
        self.kind.describe().unwrap_or_else(|| {
            let order = self.orders.iter().flat_map(|order| &order.keys[..order.asked]).map(|(column, _)| column);
            format!("order=[{}], exprs=[{}]", order.format(", "), self.kind.expressions().iter().format(", "))
        })
    }
}

fn output_of(pattern: &Kind) -> Result<DFSchemaRef> {
    match pattern {
        Kind::Match(recognition) => Ok(Arc::new(DFSchema::try_from(recognition.spec.output.clone())?)),
        Kind::Correlate(spec) => Ok(spec.output().clone()),
        _ => Err(Error::internal("only patterns have stamps")),
    }
}

impl Eq for OperatorNode {}

impl Hash for OperatorNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
    }
}

impl PartialOrd for OperatorNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.inputs.partial_cmp(&other.inputs).filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for OperatorNode {
    fn name(&self) -> &str {
        self.kind.name()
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

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let stays = |(index, column): &(usize, Column)| !self.kind.lets_filter_pass(column, self.origin(*index));
        self.schema.columns().into_iter().enumerate().filter(stays).map(|(_, column)| column.name).collect()
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let read = self.kind.expressions().into_iter().flat_map(Expr::column_refs).collect_vec();
        let needs = self.inputs.iter().map(LogicalPlan::schema).enumerate().map(|(index, input)| {
            let Some(order) = self.orders.get(index) else { return (0..input.fields().len()).collect() };
            let named = read.iter().copied().chain(order.keys.iter().map(|(column, _)| column));
            let passed = wanted.iter().filter_map(|&column| match self.origin(column) {
                Origin::Input(from, column) if from == index => Some(column),
                _ => None,
            });
            named.filter_map(|it| input.maybe_index_of_column(it)).chain(passed).sorted().dedup().collect()
        });
        Some(needs.collect())
    }
}
