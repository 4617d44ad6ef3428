//! Keeps from a live pattern the rows of the keys that cannot show in its results.
//!
//! That saves their state, and lets the query share a scan with others that want a few keys. One-time queries are left
//! as they are, since on a file the rows of other keys are what makes time pass.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::node::OperatorNode;
use super::source::equalities;
use super::stateless::filter;
use crate::error::Result;
use crate::operator::{Compiler, Kind, MatchSpec, Slot, Source};
use crate::pattern::RowsPerMatch;

/// For a plan whose filters have moved down as far as its patterns. `above` is the filter straight above it.
pub(super) fn add(plan: LogicalPlan, above: Option<&Expr>, state: &SessionState) -> Result<LogicalPlan> {
    let own = if let LogicalPlan::Filter(filter) = &plan { Some(filter.predicate.clone()) } else { None };
    let terms = match OperatorNode::of(&plan).map(|node| (&*node.kind, node)) {
        Some((Kind::Correlate(_), _)) => return Ok(plan),
        Some((Kind::Match(it), node)) => key_terms(node, &it.spec, above, state)?,
        _ => Vec::new(),
    };
    let rewrite = |input| filter(add(input, own.as_ref(), state)?, terms.clone()).map(Transformed::yes);
    Ok(plan.map_children(rewrite)?.data)
}

/// From the filter `above` the pattern, and from the conditions that some row of every match meets.
fn key_terms(node: &OperatorNode, spec: &MatchSpec, above: Option<&Expr>, state: &SessionState) -> Result<Vec<Expr>> {
    let (mut terms, input_columns) = (Vec::new(), node.inputs[0].schema().columns());
    let mut collect = |condition: &Expr, schema, key_of: &dyn Fn(usize) -> Option<usize>| {
        for term in split_conjunction_owned(Compiler::new(state, schema).simplify(condition.clone())?) {
            let Some((name, values)) = equalities(&term) else { continue };
            if let Some(key) = schema.index_of_column_by_name(None, &name).and_then(key_of) {
                let values = values.into_iter().map(|value| Expr::Literal(value, None)).collect();
                terms.push(Expr::Column(input_columns[key].clone()).in_list(values, false));
            }
        }
        Result::<()>::Ok(())
    };
    let of_output = |column: usize| match spec.sources.get(column)? {
        Source::Key(index) => Some(spec.partition_by[*index]),
        _ => None,
    };
    above.into_iter().try_for_each(|predicate| collect(predicate, &node.own, &of_output))?;
    let of_slot = |slot: usize| match spec.slots[slot] {
        Slot::Row { column, .. } if spec.partition_by.contains(&column) => Some(column),
        _ => None,
    };
    for (variable, condition) in (0..).zip(&spec.conditions) {
        if spec.rows_per_match != RowsPerMatch::AllWithUnmatched && spec.pattern.always_has(variable) {
            condition.iter().try_for_each(|condition| collect(condition, &spec.slot_schema, &of_slot))?;
        }
    }
    Ok(terms)
}
