//! The matches of a correlation's right side, indexed by key and by when they start.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use foldhash::HashMap;

use crate::error::Result;
use crate::operator::keys::{Key, Keys};
use crate::operator::stamps::Stamps;
use crate::pattern::{Codec, Layout, Tape};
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
            (Stamps::of(batch, self.codecs.len()), Tape::blank(&self.layout, batch.num_rows(), 0, None));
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
