//! `until(p, q)`, of temporal logic: `q` holds at some row, and `p` at all before it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::{Definition, Durable, Summary, SummaryFunction, Value, Wanted};
use crate::error::Result;
use crate::store::format::snapshot::Summary as Record;
use crate::types::Type;

/// The verdict of the first row that has one: true where `q` holds, and false where neither does.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Until(Option<bool>);

impl SummaryFunction for Until {
    const DEFINITION: Definition = Definition {
        name: "until",
        parameters: &[Type::Bool, Type::Bool],
        result: Type::Bool,
        empty: || false.into(),
        // A NULL does not hold.
        operand: Expr::is_true,
    };
}

impl Value for [bool; 2] {
    fn each(columns: &[ArrayRef], mut visit: impl FnMut(usize, Self)) -> Result<()> {
        let mut seconds = Vec::with_capacity(columns[1].len());
        i64::each(&columns[1..], |_, second| seconds.push(second != 0))?;
        i64::each(columns, |row, first| visit(row, [first != 0, seconds[row]]))
    }
}

impl Summary for Until {
    type Value = [bool; 2];

    fn of([p, q]: [bool; 2]) -> Self {
        Self((q || !p).then_some(q))
    }

    fn then(self, later: Self) -> Self {
        Self(self.0.or(later.0))
    }

    fn results(summaries: &[Self], _: &Wanted) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from_iter(summaries.iter().map(|verdict| verdict.0 == Some(true)))))
    }
}

impl Durable for Until {
    fn to_record(self) -> Record {
        Record { truth: self.0, ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self(record.truth))
    }
}
