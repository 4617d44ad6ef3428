//! `GROUP BY` a time that closes each group, such as the end of a window.

use std::collections::{BTreeMap, VecDeque};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::accumulators::{GroupsState, state_for};
use crate::error::{Error, Result};
use crate::expr::portable;
use crate::kernels::budget::Budget;
use crate::operator::aggregate::{self, Method, Operands};
use crate::operator::buffers::{Id, KeyTable};
use crate::operator::expression::Compiler;
use crate::operator::runtime::{
    BLOCK_ROWS, Delta, Inbox, Operator, Output, SECTION_ROWS, Save, Section, Stats, Watermark, known, mismatch,
    out_of_memory, ranked, sequence, with_sequence,
};
use crate::operator::spec::{BuildContext, ColumnTime, Layout, OperatorSpec, Origin, Reader, TimeRole, Timing};
use crate::store::format::snapshot;
use crate::types::time::{self, MIN_TIME, Time};

/// A `GROUP BY` of which one key is a time that closes each group. Its output has the keys, and then the aggregates.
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

impl GroupSpec {
    /// How its output is computed. The first call picks the keys from the first row of a group.
    pub fn calls(&self, input: &Compiler<'_>) -> Result<Vec<(Operands, Method)>> {
        let keys = Operands::new(input, &self.keys).map(|keys| (keys, Method::Edge { is_last: false }));
        [keys].into_iter().chain(self.aggregates.iter().map(|call| aggregate::compile(input, call))).collect()
    }
}

impl OperatorSpec for GroupSpec {
    fn name(&self) -> &'static str {
        "WindowAggregate"
    }

    fn build(&self, BuildContext { inputs, output, mode, .. }: &BuildContext<'_>) -> Result<Box<dyn Operator>> {
        let calls = self.calls(&inputs[0])?.into_iter().enumerate().map(|(index, (operands, method))| {
            Ok(Call { table: method.table(index), state: state_for(&operands, method)?, operands })
        });
        let own_key = Operands::new(&inputs[0], &self.own_keys)?;
        Ok(Box::new(Groups {
            inbox: Inbox::default(),
            groups: KeyTable::new(own_key.types())?,
            own_key,
            open: BTreeMap::new(),
            calls: calls.collect::<Result<_>>()?,
            lead: mode.lead,
            schema: with_sequence(output.fields()),
        }))
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.keys.iter().chain(&self.aggregates).collect()
    }

    fn key(&self, _: usize) -> Option<Vec<Expr>> {
        Some(self.own_keys.clone())
    }

    fn layout(&self) -> Layout {
        Layout::Replaces
    }

    fn lets_filter_pass(&self, column: &Column, _: Origin) -> bool {
        self.keys.iter().any(|key| key.try_as_col() == Some(column))
    }

    fn column_time(&self, origin: Origin, _: Reader) -> ColumnTime {
        let key = if let Origin::Own(column) = origin { self.keys.get(column) } else { None };
        // A key that tells no groups apart is the clock, or follows from it.
        let clock = key.filter(|key| !self.own_keys.contains(key)).and_then(Expr::try_as_col);
        clock.map_or(ColumnTime::Fixed(TimeRole::BeforeKnown), |clock| ColumnTime::Closing(clock.clone()))
    }

    fn rising_column(&self, clock: Option<(&Column, usize)>) -> Option<Origin> {
        let (clock, _) = clock?;
        self.keys.iter().position(|key| key.try_as_col() == Some(clock)).map(Origin::Own)
    }

    fn timing(&self, _: usize, _: &Compiler<'_>) -> Result<Timing> {
        Ok(Timing::prompt(Some(0)))
    }

    fn takes_rows_at_once(&self) -> bool {
        true
    }
}

/// Aggregates rows by key, and emits a group once the watermark has passed the time that closes it.
///
/// Each input row is known at that time. Groups come in order of it, and then of their first rows.
struct Groups {
    inbox: Inbox,
    own_key: Operands,
    /// Tagged with the time that closes them.
    groups: KeyTable,
    /// By that time: each group, after the sequence number of its first row.
    open: BTreeMap<Time, VecDeque<(i64, Id)>>,
    calls: Vec<Call>,
    /// How far the input's watermark is ahead of the one that is passed on.
    lead: i64,
    schema: SchemaRef,
}

struct Call {
    operands: Operands,
    state: Box<dyn GroupsState>,
    /// The name of that in a snapshot.
    table: String,
}

impl Groups {
    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (keys, sequence) = (self.groups.encode(self.own_key.of_rows(batch)?.values.columns())?, sequence(batch));
        let groups = Vec::from_iter(known(batch).iter().enumerate().map(|(row, &closing)| {
            let (group, is_new) = self.groups.intern(closing, keys.get(row));
            if is_new {
                self.open.entry(closing).or_default().push_back((sequence[row], group));
            }
            group
        }));
        let capacity = self.groups.capacity();
        self.calls.iter_mut().try_for_each(|Call { operands, state, .. }| {
            state.grow(capacity);
            state.add(&operands.of_rows(batch)?, &groups)
        })
    }

    /// The time of the next group, if that is due.
    fn next_due(&self) -> Option<Time> {
        self.open.keys().next().copied().filter(|&closing| self.inbox.watermark.is_past(closing))
    }

    /// Emits the next groups that are due, at most `most` of them.
    fn close(&mut self, most: usize) -> Result<RecordBatch> {
        let (mut closed, is_due) = (Vec::new(), |&closing: &Time| self.inbox.watermark.is_past(closing));
        while let Some(mut first) = self.open.first_entry().filter(|first| closed.len() < most && is_due(first.key())) {
            let count = first.get().len().min(most - closed.len());
            closed.extend(first.get_mut().drain(..count));
            if first.get().is_empty() {
                first.remove();
            }
        }
        let (sequence, groups): (Vec<_>, Vec<_>) = closed.into_iter().unzip();
        let columns: Vec<_> = self.calls.iter_mut().map(|call| call.state.take(&groups)).try_collect()?;
        let times = Vec::from_iter(groups.iter().map(|&group| self.groups.tag(group)));
        groups.iter().for_each(|&group| self.groups.remove(group));
        ranked(&self.schema, columns.concat(), sequence, times)
    }

    fn bytes(&self) -> usize {
        let of_calls: usize = self.calls.iter().map(|call| call.state.bytes()).sum();
        self.groups.bytes() + self.groups.len() * size_of::<(i64, Id)>() + of_calls
    }
}

impl Operator for Groups {
    fn push(&mut self, _: usize, delta: Delta) -> Result<()> {
        self.inbox.push(delta);
        Ok(())
    }

    fn poll(&mut self, budget: Budget) -> Result<Delta> {
        let mut output = Output::new(budget);
        while (!self.inbox.is_empty() || self.next_due().is_some()) && output.has_room() {
            match self.inbox.take(2 * BLOCK_ROWS) {
                Some(batch) => self.add(&batch)?,
                None => output.push(self.close(output.rows_that_fit(self.bytes() / self.groups.len(), BLOCK_ROWS))?),
            }
        }
        let pending = if self.inbox.is_empty() { self.next_due() } else { Some(MIN_TIME) };
        let time = time::shifted(self.inbox.watermark.time, -self.lead);
        Ok(Delta::new(output.rows, Watermark { time, ..self.inbox.watermark }, pending))
    }

    fn add_to(&self, stats: &mut Stats) {
        stats.bytes += self.bytes();
        stats.await_window_end(self.open.keys().next().copied());
    }

    fn out_of_memory(&self) -> Error {
        out_of_memory("a window's GROUP BY", "Make the windows shorter or the keys fewer")
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        for part in &self.open.values().flatten().copied().chunks(SECTION_ROWS) {
            let (sequence, groups): (Vec<_>, Vec<_>) = part.unzip();
            let records = sequence.into_iter().map(|sequence| snapshot::Group { sequence });
            save(self.groups.section(snapshot::KEYS, &groups)?.with_records(records))?;
            for Call { state, table, .. } in &self.calls {
                state.save(&groups, &|groups| self.groups.section(table, groups), save)?;
            }
        }
        Ok(())
    }

    fn restore(&mut self, section: Section) -> Result<()> {
        let (groups, capacity) = (self.groups.ids_of(&section)?, self.groups.capacity());
        self.calls.iter_mut().for_each(|call| call.state.grow(capacity));
        if section.name != snapshot::KEYS {
            let call = self.calls.iter_mut().find(|call| call.table == section.name).ok_or_else(mismatch)?;
            return call.state.restore(&section, &groups);
        }
        for (group, snapshot::Group { sequence }) in groups.into_iter().zip(section.records()?) {
            self.open.entry(self.groups.tag(group)).or_default().push_back((sequence, group));
        }
        Ok(())
    }

    fn finish_restore(&mut self) -> Result<()> {
        self.open.values_mut().for_each(|groups| groups.make_contiguous().sort_unstable());
        Ok(())
    }
}
