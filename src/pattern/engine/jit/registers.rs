//! Which accessors the code keeps up to date from row to row, and in which of its registers. All start at 0.
//!
//! | Accessor | Registers |
//! |---|---|
//! | `LAST(…, n)` | the last n + 1 rows, newest first, each as its number plus one |
//! | `FIRST(…, n)` | the row, likewise, and how many there have been |
//! | an aggregate | how many values there have been and, unless it is `count`, their sum or their best |

use std::ops::Range;

use crate::pattern::aggregate::{Aggregate, Fold};
use crate::pattern::clause::{Accessor, Clause};
use crate::pattern::mapping::{Edge, Field, Navigation};
use crate::pattern::scalar::Scalar;
use crate::pattern::value::{Kind, Value};

pub(super) const MAX_REGISTERS: usize = 24;

/// The allocation of registers to accessors. A term that reads an accessor with none is left to the interpreter.
pub(super) struct Registers {
    /// By accessor.
    pub kept: Vec<Option<Range<usize>>>,
    pub count: usize,
}

impl Registers {
    pub fn plan(clause: &Clause) -> Self {
        let mut registers = Self { kept: Vec::new(), count: 0 };
        for accessor in &clause.accessors {
            let needed = registers.needed_for(clause, accessor);
            let end = needed.map(|needed| needed.saturating_add(registers.count)).filter(|&end| end <= MAX_REGISTERS);
            registers.kept.push(end.map(|end| std::mem::replace(&mut registers.count, end)..end));
        }
        registers
    }

    fn needed_for(&self, clause: &Clause, accessor: &Accessor) -> Option<usize> {
        match accessor {
            Accessor::Row(Navigation { field: Field::Classifier, .. }) => None,
            Accessor::Row(Navigation { from: Edge::Last, skip, .. }) => usize::try_from(*skip).ok()?.checked_add(1),
            Accessor::Row(_) => Some(2),
            Accessor::Aggregate(Aggregate { fold, arguments, filter, .. }) => match fold {
                _ if !arguments.iter().chain(filter).all(|scalar| self.can_compute(scalar)) => None,
                Fold::Count => Some(1),
                Fold::Sum | Fold::Average => Some(2),
                Fold::Min | Fold::Max if kind_of(clause, arguments.first()?) != Kind::Bytes => Some(2),
                _ => None,
            },
        }
    }

    /// Whether the code can evaluate `scalar` by itself.
    pub fn can_compute(&self, scalar: &Scalar) -> bool {
        Scalar::nodes([scalar]).all(|node| match node {
            Scalar::Call(..) | Scalar::Classifier | Scalar::Constant(Value::List(_) | Value::Error(_)) => false,
            Scalar::Constant(Value::Wide(digits)) => i64::try_from(*digits).is_ok(),
            Scalar::Accessor(index) => matches!(self.kept.get(*index), Some(Some(_))),
            _ => true,
        })
    }
}

/// How the code holds the value of `scalar`. A decimal is held as an integer, and so is a NULL of no type.
pub(super) fn kind_of(clause: &Clause, scalar: &Scalar) -> Kind {
    let kind = match scalar {
        Scalar::Constant(Value::Float(_)) | Scalar::ToFloat(_) | Scalar::Floating(..) => Kind::Float,
        Scalar::Constant(Value::Bytes(_)) => Kind::Bytes,
        Scalar::Cell { cell, .. } => cell.kind,
        Scalar::Accessor(index) => match &clause.accessors[*index] {
            Accessor::Row(Navigation { field: Field::Column(column), .. }) => clause.layout.cell(*column).kind,
            Accessor::Row(_) => Kind::Bytes,
            Accessor::Aggregate(Aggregate { fold: Fold::Count, .. }) => Kind::Int,
            Accessor::Aggregate(aggregate) => common_kind(clause, &aggregate.arguments),
        },
        Scalar::Fallback { fast, .. } => kind_of(clause, fast),
        Scalar::Case { branches, otherwise } => {
            common_kind(clause, branches.iter().map(|[_, then]| then).chain([&**otherwise]))
        }
        _ => Kind::Int,
    };
    if kind == Kind::Wide { Kind::Int } else { kind }
}

pub(super) fn common_kind<'a>(clause: &Clause, scalars: impl IntoIterator<Item = &'a Scalar>) -> Kind {
    scalars.into_iter().map(|scalar| kind_of(clause, scalar)).find(|&kind| kind != Kind::Int).unwrap_or(Kind::Int)
}
