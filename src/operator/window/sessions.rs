//! `SESSION`: windows that last for as long as a key's rows keep coming.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use serde::{Deserialize, Serialize};

use super::{bounds, out_of_range};
use crate::error::Result;
use crate::operator::aggregate::Operands;
use crate::operator::key_table::{Id, KeyTable};
use crate::operator::pool::{Pool, Slot};
use crate::operator::snapshot::{Restore, Save, restore_part, save_part};
use crate::operator::stage::{Operator, Purpose, exactly, known, known_at, own_columns, with_known};
use crate::operator::{Compiler, Delta, Load, PACK_ROWS, Resources, Stage};
use crate::types::time::{END, MAX_TIME, Time};

#[derive(Default, Serialize, Deserialize)]
struct Session {
    start: Time,
    /// If no further row comes.
    end: Time,
    /// Sessions are numbered as they begin.
    number: u64,
    rows: Vec<Slot>,
}

/// Holds the rows of a session until it ends, and then gives them together. Its input is in order of time.
pub(crate) struct Sessions {
    gap: i64,
    key: Operands,
    keys: KeyTable,
    /// By the id of their key.
    open: Vec<Session>,
    begun: u64,
    /// One for each open session: an end that it once had, and its number.
    alarms: BinaryHeap<Reverse<(Time, u64, Id)>>,
    pool: Pool,
    schema: SchemaRef,
}

impl Sessions {
    pub fn stage(
        gap: i64,
        key: &[Expr],
        input: &Compiler<'_>,
        output: &Schema,
        resources: &Resources,
    ) -> Result<Stage> {
        let key = Operands::new(input, key, None, false)?;
        let sessions = Self {
            gap,
            keys: KeyTable::new(key.types())?,
            key,
            open: Vec::new(),
            begun: 0,
            alarms: BinaryHeap::new(),
            pool: Pool::new(&with_known(input.schema().fields()))?,
            schema: with_known(output.fields()),
        };
        Ok(Stage::new(sessions, Purpose("a SESSION window", "Shorten the gap, or add a key"), resources))
    }

    fn add(&mut self, batch: &RecordBatch, ended: &mut Vec<Session>) -> Result<()> {
        let keys = self.keys.encode(self.key.of_rows(batch)?.values.columns())?;
        for (row, (&time, slot)) in known(batch).iter().zip(self.pool.add(batch)?).enumerate() {
            self.end_by(time.min(MAX_TIME), ended);
            let end = if time == END { END } else { time.checked_add(self.gap).ok_or_else(out_of_range)? };
            let (id, is_new) = self.keys.intern(0, keys.get(row));
            if is_new {
                self.begun += 1;
                self.open.resize_with(self.keys.capacity(), Session::default);
                self.open[id as usize] = Session { start: time, end, number: self.begun, rows: Vec::new() };
                self.alarms.push(Reverse((end, self.begun, id)));
            }
            self.open[id as usize].end = end;
            self.open[id as usize].rows.push(slot);
        }
        Ok(())
    }

    fn end_by(&mut self, time: Time, ended: &mut Vec<Session>) {
        while let Some(&Reverse((alarm, number, id))) = self.alarms.peek().filter(|alarm| alarm.0.0 <= time) {
            self.alarms.pop();
            match self.open[id as usize].end {
                end if end > alarm => self.alarms.push(Reverse((end, number, id))),
                _ => {
                    ended.push(std::mem::take(&mut self.open[id as usize]));
                    self.keys.remove(id);
                }
            }
        }
    }

    fn rows_of(&mut self, ended: &[Session]) -> Result<Vec<RecordBatch>> {
        let rows = ended.iter().flat_map(|session| session.rows.iter().map(|&slot| (slot, session.start, session.end)));
        let (slots, starts, ends): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
        let parts = slots.chunks(PACK_ROWS).zip(starts.chunks(PACK_ROWS).zip(ends.chunks(PACK_ROWS)));
        let batch = |(slots, (starts, ends)): (_, (&[Time], &[Time]))| {
            let (rows, bounds) = (self.pool.take(slots)?, bounds(&self.schema, starts.into(), ends.into()));
            known_at(&self.schema, own_columns(&rows).chain(bounds), ends.to_vec())
        };
        parts.map(batch).collect()
    }
}

impl Operator for Sessions {
    fn push(&mut self, inputs: Vec<Delta>) -> Result<Delta> {
        let ([input], mut ended) = (exactly(inputs)?, Vec::new());
        input.rows.iter().try_for_each(|batch| self.add(batch, &mut ended))?;
        self.end_by(input.complete_before(), &mut ended);
        let rows = self.rows_of(&ended)?;
        self.pool.tidy()?;
        Ok(Delta { rows, ..input })
    }

    fn add_to(&self, load: &mut Load) {
        load.bytes += self.pool.bytes() + self.keys.bytes() + self.alarms.len() * size_of::<Session>();
        load.await_end(self.alarms.peek().map(|alarm| self.open[alarm.0.2 as usize].end));
    }

    fn save(&self, save: Save<'_>) -> Result<()> {
        self.pool.save(save)?;
        self.keys.save(save)?;
        save_part(save, &(&self.open, self.begun), [])
    }

    fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        self.pool.restore(next)?;
        self.keys.restore(next)?;
        ((self.open, self.begun), []) = restore_part(next)?;
        let alarm = |id: Id| Reverse((self.open[id as usize].end, self.open[id as usize].number, id));
        self.alarms = self.keys.ids().into_iter().map(alarm).collect();
        Ok(())
    }
}
