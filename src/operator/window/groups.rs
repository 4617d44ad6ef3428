//! `GROUP BY` a time that closes each group, such as the end of a window.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::folds::{Fold, Folds, fold_for};
use crate::error::Result;
use crate::expr::portable;
use crate::operator::aggregate::{self, Method, Operands};
use crate::operator::key_table::{Id, KeyTable};
use crate::operator::snapshot::{Restore, Save, restore_part, save_part};
use crate::operator::stage::{Operator, Purpose, exactly, known, known_at, with_known};
use crate::operator::{Compiler, Delta, Load, PACK_ROWS, Resources, Stage, slices_of};
use crate::types::time::{self, Time};

const PURPOSE: Purpose = Purpose("a window's GROUP BY", "Make the windows shorter or the keys fewer");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupSpec {
    #[serde(with = "portable")]
    pub keys: Vec<Expr>,
    /// Those of the keys that tell apart groups which close at the same time.
    #[serde(with = "portable")]
    pub own_keys: Vec<Expr>,
    #[serde(with = "portable")]
    pub aggregates: Vec<Expr>,
}

/// Each input row is known at the time that closes its group. Groups come in order of that, then of their first rows.
pub(crate) struct Groups {
    own_key: Operands,
    /// Tagged with the time that closes them.
    groups: KeyTable,
    open: BTreeMap<Time, Vec<Id>>,
    /// The first gives the keys.
    folds: Vec<(Operands, Box<dyn Fold>)>,
    /// How far the input's watermark is ahead of the one that is passed on.
    lead: i64,
    schema: SchemaRef,
}

impl Groups {
    pub fn stage(
        spec: &GroupSpec,
        lead: i64,
        input: &Compiler<'_>,
        output: &Schema,
        resources: &Resources,
    ) -> Result<Stage> {
        let keys = Operands::new(input, &spec.keys, None, false).map(|keys| (keys, Method::First));
        let calls =
            [keys].into_iter().chain(spec.aggregates.iter().map(|call| aggregate::compile::<Folds>(input, call)));
        let folds = calls.map(|call| call.and_then(|(operands, method)| Ok((fold_for(&operands, method)?, operands))));
        let own_key = Operands::new(input, &spec.own_keys, None, false)?;
        let groups = Self {
            groups: KeyTable::new(own_key.types())?,
            own_key,
            open: BTreeMap::new(),
            folds: folds.map(|fold| fold.map(|(fold, operands)| (operands, fold))).collect::<Result<_>>()?,
            lead,
            schema: with_known(output.fields()),
        };
        Ok(Stage::new(groups, PURPOSE, resources))
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = self.groups.encode(self.own_key.of_rows(batch)?.values.columns())?;
        let groups = Vec::from_iter(known(batch).iter().enumerate().map(|(row, &closing)| {
            let (group, is_new) = self.groups.intern(closing, keys.get(row));
            if is_new {
                self.open.entry(closing).or_default().push(group);
            }
            group
        }));
        let capacity = self.groups.capacity();
        self.folds.iter_mut().try_for_each(|(operands, fold)| fold.add(&operands.of_rows(batch)?, &groups, capacity))
    }

    fn close(&mut self, groups: &[Id]) -> Result<RecordBatch> {
        let columns = self.folds.iter_mut().map(|(_, fold)| fold.take(groups)).collect::<Result<Vec<_>>>()?;
        let times = Vec::from_iter(groups.iter().map(|&group| self.groups.tag(group)));
        groups.iter().for_each(|&group| self.groups.remove(group));
        known_at(&self.schema, columns.concat(), times)
    }
}

impl Operator for Groups {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let ([input], mut closed) = (exactly(inputs)?, Vec::new());
        slices_of(&input.rows, PACK_ROWS).try_for_each(|batch| self.add(&batch))?;
        while let Some(first) = self.open.first_entry().filter(|first| input.is_past(*first.key())) {
            closed.extend(first.remove());
        }
        let rows = closed.chunks(PACK_ROWS).map(|groups| self.close(groups)).collect::<Result<_>>()?;
        Ok(Delta { rows, watermark: time::shifted(input.watermark, -self.lead), ..input })
    }

    fn add_to(&self, load: &mut Load) {
        load.bytes += self.groups.bytes() + self.folds.iter().map(|(_, fold)| fold.bytes()).sum::<usize>();
        load.await_end(self.open.keys().next().copied());
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.folds.iter().try_for_each(|(_, fold)| fold.save(save))?;
        self.groups.save(save)?;
        save_part(save, &self.open, [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.folds.iter_mut().try_for_each(|(_, fold)| fold.restore(next))?;
        self.groups.restore(next)?;
        (self.open, []) = restore_part(next)?;
        Ok(())
    }
}
