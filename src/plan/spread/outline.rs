//! The part of a logical plan that is sent to workers.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, ident};
use serde::{Deserialize, Serialize};

use super::NUMBER;
use crate::error::{Code, Error, Result};
use crate::expr::{minimum, portable};
use crate::operator::{Kind, Order, Recognition};
use crate::plan::exec::Plan;
use crate::plan::lineage::source_of;
use crate::plan::node::OperatorNode;
use crate::plan::source::ready_scan;
use crate::plan::subqueries;

/// A logical plan in a form that can be serialised.
#[derive(Serialize, Deserialize)]
pub(super) struct Outline {
    pub step: Step,
    inputs: Vec<Outline>,
}

/// One node of an [`Outline`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Step {
    /// An input with these columns, whose rows are supplied when the plan is made.
    Leaf(#[serde(with = "portable")] DFSchemaRef),
    Filter(#[serde(with = "portable")] Expr),
    Projection(#[serde(with = "portable")] Vec<Expr>, #[serde(with = "portable")] DFSchemaRef),
    /// An operator, with the orders of its inputs and the columns that it makes.
    Operator(Box<Kind>, Vec<Order>, #[serde(with = "portable")] DFSchemaRef),
}

pub(super) fn number_field() -> Field {
    Field::new(NUMBER, DataType::Int64, true)
}

fn with_number(schema: &DFSchema) -> Result<DFSchemaRef> {
    let fields =
        schema.iter().map(|(table, field)| (table.cloned(), field.clone())).chain([(None, number_field().into())]);
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())?))
}

impl Outline {
    /// Outlines filters and projections, down to what they read.
    pub fn of_steps(plan: &LogicalPlan) -> Result<Self> {
        Self::of(plan, &|plan| plan.inputs().is_empty())
    }

    /// Outlines operators, down to the filters and projections that read their sources.
    pub fn of_operators(plan: &LogicalPlan) -> Result<Self> {
        Self::of(plan, &|plan| source_of(plan).inputs().is_empty())
    }

    fn of(plan: &LogicalPlan, is_leaf: &dyn Fn(&LogicalPlan) -> bool) -> Result<Self> {
        let step = match plan {
            _ if is_leaf(plan) => return Ok(Self { step: Step::Leaf(plan.schema().clone()), inputs: Vec::new() }),
            _ if plan.expressions().iter().any(subqueries::is_in) => {
                return Err(Code::Unsupported.error("it has a subquery"));
            }
            LogicalPlan::Filter(filter) => Step::Filter(filter.predicate.clone()),
            LogicalPlan::Projection(projection) => Step::Projection(projection.expr.clone(), projection.schema.clone()),
            LogicalPlan::SubqueryAlias(alias) => {
                let columns = alias.input.schema().columns().into_iter().map(Expr::Column);
                Step::Projection(columns.collect(), alias.schema.clone())
            }
            _ if let Some(node) = OperatorNode::of(plan) => {
                Step::Operator(Kind::clone(&node.kind).into(), node.orders.clone(), node.own.clone())
            }
            _ => return Err(Error::internal("a step cannot be outlined")),
        };
        let inputs = plan.inputs().into_iter().map(|input| Self::of(input, is_leaf));
        Ok(Self { step, inputs: inputs.collect::<Result<_>>()? })
    }

    /// Gives each leaf one more column, for the numbers of its rows, and passes that up. A group gets the number of its
    /// first row, and a pattern takes them for its ordinals. Returns whether the column has come this far.
    pub fn carry_numbers(&mut self) -> Result<bool> {
        let arrived = self.inputs.iter_mut().map(Self::carry_numbers).collect::<Result<Vec<_>>>()?;
        match &mut self.step {
            Step::Leaf(schema) => *schema = with_number(schema)?,
            _ if arrived != [true] => return Ok(false),
            Step::Projection(exprs, schema) => {
                exprs.push(ident(NUMBER));
                *schema = with_number(schema)?;
            }
            Step::Operator(kind, _, own) => match &mut **kind {
                Kind::Groups(spec) => {
                    spec.aggregates.push(minimum(ident(NUMBER)));
                    *own = with_number(own)?;
                }
                Kind::Match(Recognition { spec, .. }) => {
                    spec.ordinals = Some(spec.input.fields().len());
                    spec.input = Arc::new(Schema::new([&spec.input.fields()[..], &[number_field().into()]].concat()));
                    return Ok(false);
                }
                _ => {}
            },
            Step::Filter(_) => {}
        }
        Ok(true)
    }

    /// Makes the logical plan again. `leaves` are taken from left to right.
    pub fn plan(&self, leaves: &mut dyn Iterator<Item = Plan>) -> Result<LogicalPlan> {
        let mut inputs = self.inputs.iter().map(|input| input.plan(leaves)).collect::<Result<Vec<_>>>()?;
        let missing = || Error::internal("an outline lacks an input");
        let mut only_input = || inputs.pop().map(Arc::new).ok_or_else(missing);
        Ok(match self.step.clone() {
            Step::Leaf(schema) => ready_scan("input", schema, leaves.next().ok_or_else(missing)?),
            Step::Filter(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, only_input()?)?),
            Step::Projection(exprs, schema) => {
                let named = exprs.into_iter().zip(schema.fields()).map(|(expr, field)| expr.alias(field.name()));
                LogicalPlan::Projection(Projection::try_new_with_schema(named.collect(), only_input()?, schema)?)
            }
            Step::Operator(kind, orders, own) => OperatorNode::plan(*kind, inputs, orders, own)?,
        })
    }
}
