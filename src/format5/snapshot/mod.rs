//! Restores a query's operators from a snapshot of format 5.
//!
//! That has no operator ids, so it is read in the order of the plan's parts. Each part's containers are turned into the
//! sections that its operator saves today.

mod changed_types;
mod operators;
mod pieces;
mod summaries;
mod values;

use arrow::datatypes::DataType;

use crate::error::Result;
use crate::operator::{Kind, Node, mismatch};
use crate::plan::{ContinuousPlan, Part};
use crate::store::State;
use crate::store::format::snapshot::SIDES;
use operators::Reader;
use pieces::Pieces;
use values::FrozenColumn;

/// What the plan of a query tells of its old snapshot.
pub(crate) struct Converter {
    parts: Vec<(String, Part)>,
    changed_types: Vec<DataType>,
    frozen: Vec<FrozenColumn>,
}

impl Converter {
    pub fn new(plan: &mut ContinuousPlan) -> Self {
        let parts = std::mem::take(&mut plan.parts);
        let state =
            parts.iter().find_map(|(_, part)| if let Part::Operator(it) = part { Some(&it.state) } else { None });
        let frozen = plan.lookups.iter().filter_map(|column| FrozenColumn::new(column, state?).ok()).collect();
        Self { changed_types: changed_types::changed_types(&plan.logical), frozen, parts }
    }

    /// Restores the new dataflow of the plan. If the snapshot does not fit, that must be thrown away.
    pub fn restore(&self, state: &State, dataflow: &mut Node) -> Result<()> {
        let (mut pieces, Self { changed_types, frozen, .. }) = (Pieces::new(state), self);
        for (id, part) in &self.parts {
            let prefix = if let Part::Side(side) = part { SIDES[*side] } else { "" };
            let restore = &mut |section| dataflow.restore_section(id, section);
            let mut reader = Reader { pieces: &mut pieces, restore, prefix, changed_types, frozen, next_sequence: 0 };
            match part {
                Part::Sort => reader.sort(),
                Part::Numbering => reader.numbering(),
                Part::Union { branches } => reader.union(*branches),
                Part::Side(_) => reader.side(),
                Part::Operator(blueprint) => match &*blueprint.kind {
                    Kind::Match(_) => reader.matcher(),
                    Kind::Correlate(_) => reader.correlation(),
                    Kind::Sessions(_) => reader.sessions(),
                    Kind::Groups(spec) => reader.groups(spec, &blueprint.compilers()[0]),
                    Kind::Sliding(spec) => reader.sliding(spec, &blueprint.compilers()[0]),
                    Kind::AsOf(_) => reader.as_of_join(),
                    Kind::TimeJoin(_) => reader.time_join(),
                    _ => Ok(()),
                },
            }?;
        }
        if pieces.is_empty() { dataflow.finish_restore() } else { Err(mismatch()) }
    }
}
