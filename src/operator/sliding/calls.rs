//! The window functions, and what evaluates each.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::Slider;
use super::frame::{Bound, Frame, Span};
use super::kept::{Folder, Kept, Picker};
use super::stacks::Sliders;
use crate::error::Result;
use crate::expr::portable;
use crate::operator::aggregate::{self, Arguments, Method, Operands};
use crate::operator::key_table::Id;
use crate::operator::snapshot::{Restore, Save, restore_part, save_part};
use crate::operator::{Compiler, Resources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlidingCall {
    pub function: SlidingFunction,
    pub frame: Frame,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SlidingFunction {
    Aggregate(#[serde(with = "portable")] Expr),
    /// `lag`, `lead`, `first_value` and their like: the `nth` value of the frame, from 1.
    Pick {
        #[serde(with = "portable")]
        value: Expr,
        nth: usize,
        from_end: bool,
        skips_nulls: bool,
        #[serde(with = "portable")]
        default: Option<Box<Expr>>,
    },
    /// Its frame starts at the first row that has the same rank.
    Rank {
        is_dense: bool,
    },
}

impl SlidingCall {
    /// With `Rows(0)` for `peers` it is `row_number`.
    pub fn rank(peers: Bound, is_dense: bool) -> Self {
        Self { function: SlidingFunction::Rank { is_dense }, frame: Frame { start: peers, end: Bound::Rows(0) } }
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        match &self.function {
            SlidingFunction::Aggregate(call) => vec![call],
            SlidingFunction::Pick { value, default, .. } => [value].into_iter().chain(default.as_deref()).collect(),
            SlidingFunction::Rank { .. } => Vec::new(),
        }
    }

    /// For how long a row can matter to later ones, unless that is for ever.
    pub(super) fn memory(&self) -> Option<i64> {
        match (&self.function, self.frame.start) {
            (SlidingFunction::Rank { .. }, _) | (_, Bound::Unbounded | Bound::Rows(_)) => None,
            (_, Bound::Range(offset)) => Some(-offset.min(0)),
        }
    }

    pub(super) fn compile(&self, input: &Compiler<'_>, resources: &Resources) -> Result<(Operands, Box<dyn Slider>)> {
        let (operands, picker) = match &self.function {
            SlidingFunction::Rank { is_dense } => {
                let ranking = Ranking { is_dense: *is_dense, last: Vec::new() };
                return Ok((Operands::new(input, &[], None, false)?, Box::new(ranking)));
            }
            SlidingFunction::Pick { value, nth, from_end, skips_nulls, default } => {
                let default = default.as_ref().map(|default| input.compile(default)).transpose()?;
                let operands = Operands::new(input, std::slice::from_ref(value), None, *skips_nulls)?;
                (operands, Picker { nth: *nth, from_end: *from_end, default })
            }
            SlidingFunction::Aggregate(call) => match aggregate::compile::<Sliders>(input, call)? {
                (operands, Method::Summed(slider)) => return Ok((operands, slider)),
                (operands, Method::First) => (operands, Picker { nth: 1, from_end: false, default: None }),
                (operands, Method::Last) => (operands, Picker { nth: 1, from_end: true, default: None }),
                (operands, Method::Foreign(function)) => {
                    let slider = Kept::slider(&operands.schema, Folder::new(function, resources.interrupt.clone()))?;
                    return Ok((operands, slider));
                }
            },
        };
        let slider = Kept::slider(&operands.schema, picker)?;
        Ok((operands, slider))
    }
}

struct Ranking {
    is_dense: bool,
    /// By partition, for a dense rank: the last plain one, and the last dense one.
    last: Vec<(u64, u64)>,
}

impl Slider for Ranking {
    fn append(&mut self, _: &Arguments, _: &[Id], capacity: usize) -> Result<()> {
        self.last.resize(if self.is_dense { capacity } else { 0 }, (0, 0));
        Ok(())
    }

    fn evaluate(&mut self, spans: &[Span], _: bool, _: &RecordBatch) -> Result<ArrayRef> {
        let ranks = spans.iter().map(|span| {
            let rank = span.start + 1;
            let Some(last) = self.last.get_mut(span.partition as usize) else { return rank };
            *last = (rank, last.1 + u64::from(last.0 != rank));
            last.1
        });
        Ok(Arc::new(UInt64Array::from_iter_values(ranks)))
    }

    fn clear(&mut self, partition: Id) {
        self.last.get_mut(partition as usize).map(std::mem::take);
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.last[..])
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        save_part(save, &self.last, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        (self.last, []) = restore_part(next)?;
        Ok(())
    }
}
