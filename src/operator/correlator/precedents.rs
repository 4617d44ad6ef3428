//! The matches of a correlation's right side, indexed by key and by when they start.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, Schema};
use foldhash::HashMap;

use crate::error::Result;
use crate::operator::expression::batch_of;
use crate::operator::keys::{Key, Keys};
use crate::operator::stamps::{Stamps, stamp_columns, stamped};
use crate::pattern::{Codec, Layout, Stamp, Tape};
use crate::time::{END, Time};

#[derive(Clone, Copy)]
pub(super) struct Precedent {
    pub start: Time,
    pub decided: Time,
    ordinal: i64,
    /// In the tape.
    pub row: u64,
}

pub(super) struct Precedents {
    codecs: Vec<Codec>,
    layout: Layout,
    tape: Tape,
    /// Each list is in the order of first rows.
    by_key: HashMap<Key, Vec<Precedent>>,
}

impl Precedents {
    pub fn new(fields: &Fields) -> Result<Self> {
        let codecs: Vec<_> = fields.iter().map(|field| Codec::new(field.data_type())).collect::<Result<_>>()?;
        let layout = Layout::new(&codecs.iter().map(Codec::kind).collect::<Vec<_>>());
        Ok(Self { tape: Tape::new(&layout), codecs, layout, by_key: HashMap::default() })
    }

    pub fn len(&self) -> u64 {
        self.tape.end()
    }

    pub fn bytes(&self) -> usize {
        self.tape.bytes()
            + self.len() as usize * size_of::<Precedent>()
            + self.by_key.capacity() * size_of::<(Key, Vec<Precedent>)>()
    }

    /// Adds the stamped matches that `can_pair`.
    pub fn add(&mut self, batch: &RecordBatch, keys: &Keys, can_pair: impl Fn(usize) -> bool) -> Result<()> {
        let (stamps, mut packed) =
            (Stamps::of(batch, self.codecs.len()), Tape::blank(&self.layout, batch.num_rows(), 0.., None));
        for (index, codec) in self.codecs.iter().enumerate() {
            codec.fill(&mut packed, self.layout.cell(index), batch.column(index))?;
        }
        for row in
            (0..batch.num_rows()).filter(|&row| stamps.start[row] != END && stamps.decided[row] != END && can_pair(row))
        {
            let new = Precedent {
                start: stamps.start[row],
                decided: stamps.decided[row],
                ordinal: stamps.ordinal[row],
                row: self.len(),
            };
            self.tape.push(&self.layout, &packed, row as u64);
            let list = self.by_key.entry(Key::from_slice(keys.get(row))).or_default();
            let place = match list.last() {
                Some(last) if last.ordinal > new.ordinal => list.partition_point(|known| known.ordinal <= new.ordinal),
                _ => list.len(),
            };
            list.insert(place, new);
        }
        Ok(())
    }

    /// Those that start at or after `from`, and before `until`.
    pub fn starting(&self, key: &[u8], from: Time, until: Time) -> &[Precedent] {
        let list = self.by_key.get(key).map_or(&[][..], |list| list);
        let list = &list[list.partition_point(|precedent| precedent.start < from)..];
        &list[..list.partition_point(|precedent| precedent.start < until)]
    }

    pub fn column(&self, column: usize, rows: &[Option<u64>]) -> Result<ArrayRef> {
        let (mut builder, cell) = (self.codecs[column].builder(), self.layout.cell(column));
        rows.iter().for_each(|&row| builder.push_cell(&self.tape, row, cell));
        builder.finish()
    }

    /// All of them, as [`Self::add`] takes them. Their ends are not kept, and are given as their starts.
    pub fn batches(&self, fields: &Fields, rows: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let (schema, mut all) = (stamped(&Schema::new(fields.clone())), self.by_key.values().flatten());
        let parts = std::iter::from_fn(move || {
            Some(all.by_ref().take(rows).collect::<Vec<_>>()).filter(|part| !part.is_empty())
        });
        parts.map(move |part| {
            let rows: Vec<_> = part.iter().map(|past| Some(past.row)).collect();
            let stamp = |past: &&Precedent| Stamp {
                ordinal: past.ordinal as u64,
                start: past.start,
                end: past.start,
                decided: past.decided,
                matched: true,
            };
            let columns =
                (0..self.codecs.len()).map(|column| self.column(column, &rows)).collect::<Result<Vec<_>>>()?;
            batch_of(
                &schema,
                columns.into_iter().chain(stamp_columns(&part.iter().map(stamp).collect::<Vec<_>>())),
                rows.len(),
            )
        })
    }

    pub fn retain(&mut self, keep: impl Fn(&Precedent) -> bool) {
        let old = std::mem::replace(&mut self.tape, Tape::new(&self.layout));
        self.by_key.retain(|_, list| {
            list.retain(&keep);
            list.shrink_to(2 * list.len());
            for precedent in list.iter_mut() {
                self.tape.push(&self.layout, &old, precedent.row);
                precedent.row = self.tape.end() - 1;
            }
            !list.is_empty()
        });
    }
}
