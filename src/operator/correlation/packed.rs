//! Matches packed into rows, so that they can be kept and copied one at a time.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef};

use crate::error::Result;
use crate::operator::expression::batch_of;
use crate::operator::spans::Spans;
use crate::operator::stamps::{Stamps, stamp_columns, stamped};
use crate::pattern::{Codec, Layout, Stamp, Tape};
use crate::types::time::Time;

/// How the matches of one pattern are packed.
#[derive(Debug)]
pub(super) struct Packing {
    codecs: Vec<Codec>,
    layout: Layout,
    schema: SchemaRef,
}

/// A row's time is its match's start. Ends are not kept: no pair depends on that of a right match.
pub(super) struct Matches {
    tape: Tape,
    decided: Vec<Time>,
}

impl Matches {
    pub fn len(&self) -> u64 {
        self.tape.end()
    }

    pub fn bytes(&self) -> usize {
        self.tape.bytes() + self.decided.capacity() * size_of::<Time>()
    }

    #[inline]
    pub fn start(&self, row: u64) -> Time {
        self.tape.time(row)
    }

    #[inline]
    pub fn decided(&self, row: u64) -> Time {
        self.decided[row as usize]
    }

    #[inline]
    pub fn ordinal(&self, row: u64) -> u64 {
        self.tape.ordinal(row)
    }

    pub fn shrink_to_fit(&mut self) {
        self.tape.shrink_to_fit();
        self.decided.shrink_to_fit();
    }
}

impl Packing {
    pub fn new(fields: &Fields) -> Result<Self> {
        let codecs: Vec<_> = fields.iter().map(|field| Codec::new(field.data_type())).collect::<Result<_>>()?;
        let layout = Layout::new(&codecs.iter().map(Codec::kind).collect::<Vec<_>>(), true);
        Ok(Self { codecs, layout, schema: stamped(&Schema::new(fields.clone())) })
    }

    pub fn none(&self) -> Matches {
        Matches { tape: Tape::new(&self.layout), decided: Vec::new() }
    }

    pub fn pack(&self, stamped: &RecordBatch) -> Result<Matches> {
        let Stamps { ordinal, start, decided, .. } = Stamps::of(stamped, self.codecs.len());
        let mut tape =
            Tape::blank(&self.layout, ordinal.iter().zip(start).map(|(&ordinal, &start)| (ordinal as u64, start, 0)));
        for (index, codec) in self.codecs.iter().enumerate() {
            codec.fill(&mut tape, self.layout.cell(index), stamped.column(index), 0..start.len())?;
        }
        Ok(Matches { tape, decided: decided.to_vec() })
    }

    #[inline]
    pub fn copy(&self, from: &Matches, row: u64, to: &mut Matches) {
        to.tape.push(&self.layout, &from.tape, row);
        to.decided.push(from.decided(row));
    }

    /// Copies those of `rows` that are not within `known`.
    pub fn copy_new(&self, from: &Matches, rows: impl Iterator<Item = u64>, known: &Spans, to: &mut Matches) {
        rows.filter(|&row| !known.has(from.start(row), from.decided(row))).for_each(|row| self.copy(from, row, to));
    }

    pub fn column(&self, matches: &Matches, column: usize, rows: &[u64]) -> Result<ArrayRef> {
        let mut builder = self.codecs[column].builder();
        builder.push_cells(&matches.tape, rows, self.layout.cell(column));
        builder.finish()
    }

    /// As [`Self::pack`] takes them. Their ends are given as their starts.
    pub fn unpack(&self, matches: &Matches, rows: &[u64]) -> Result<RecordBatch> {
        let stamps = Vec::from_iter(rows.iter().map(|&row| {
            let (ordinal, start, decided) = (matches.ordinal(row), matches.start(row), matches.decided(row));
            Stamp { ordinal, start, end: start, decided, matched: true }
        }));
        let columns = (0..self.codecs.len()).map(|column| self.column(matches, column, rows));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        batch_of(&self.schema, columns.into_iter().chain(stamp_columns(&stamps)), stamps.len())
    }
}
