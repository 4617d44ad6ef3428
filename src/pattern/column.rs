//! Moves values between Arrow columns and tapes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, Decimal128Array, Float64Array, Int64Array, LargeBinaryArray,
    NullBufferBuilder, UInt64Array, new_null_array,
};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};

use super::tape::{Cell, Layout, NO_ROW, Row, Tape};
use super::value::{Kind, Value};
use crate::error::{Error, Result};
use crate::types::rows::out_of_range;

/// About how much memory a failed value takes, with the message of its error.
const FAILURE_BYTES: usize = 128;

/// Converts between the columns of one Arrow type and the [`Kind`] in which tapes and values hold it. Every type has a
/// codec, and a value comes back from it unchanged.
#[derive(Clone, Debug)]
pub(crate) struct Codec {
    data_type: DataType,
    kind: Kind,
    /// For types that the matcher only carries.
    row_format: Option<Arc<RowConverter>>,
}

impl Codec {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let kind = Self::native_kind(data_type);
        let row_format = match (kind, data_type) {
            (Some(_), _) | (_, DataType::Null) => None,
            _ => Some(Arc::new(RowConverter::new(vec![SortField::new(data_type.clone())])?)),
        };
        Ok(Self { data_type: data_type.clone(), kind: kind.unwrap_or(Kind::Bytes), row_format })
    }

    /// The kind of a type whose values the matcher can compare by itself.
    pub fn native_kind(data_type: &DataType) -> Option<Kind> {
        use DataType as T;
        Some(match data_type {
            T::UInt64 | T::Decimal128(..) => Kind::Wide,
            T::Float32 | T::Float64 => Kind::Float,
            T::Boolean | T::Date32 | T::Date64 | T::Timestamp(..) | T::Time64(_) | T::Duration(_) => Kind::Int,
            T::Utf8 | T::LargeUtf8 | T::Utf8View | T::Binary | T::LargeBinary | T::BinaryView => Kind::Bytes,
            other if other.is_integer() => Kind::Int,
            _ => return None,
        })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Gives the rows of a blank tape the values that `column` has at `rows`.
    pub fn fill(
        &self,
        tape: &mut Tape,
        cell: Cell,
        column: &ArrayRef,
        rows: impl Iterator<Item = usize> + Clone,
    ) -> Result<()> {
        #[inline]
        fn each(tape: &mut Tape, rows: impl Iterator<Item = usize>, write: impl Fn(&mut [u64], usize)) {
            tape.rows_mut(0..tape.end()).zip(rows).for_each(|(words, row)| write(words, row));
        }
        let (word, order) = (cell.word, rows.clone());
        match (self.kind, column.as_primitive_opt::<Decimal128Type>()) {
            (Kind::Int, _) => {
                let ints = cast(column, &DataType::Int64)?;
                let ints = &ints.as_primitive::<Int64Type>().values()[..];
                each(tape, order, |words, row| words[word] = ints[row] as u64);
            }
            (Kind::Float, _) => {
                let floats = cast(column, &DataType::Float64)?;
                let floats = &floats.as_primitive::<Float64Type>().values()[..];
                each(tape, order, |words, row| words[word] = floats[row].to_bits());
            }
            (Kind::Wide, Some(decimals)) => {
                let wides = &decimals.values()[..];
                each(tape, order, |words, row| [words[word], words[word + 1]] = halves(wides[row]));
            }
            (Kind::Wide, None) => {
                each(tape, order, |words, row| words[word] = column.as_primitive::<UInt64Type>().value(row))
            }
            (Kind::Bytes, _) if let Some(format) = &self.row_format => {
                let encoded = format.convert_columns(std::slice::from_ref(column))?;
                tape.fill_texts(cell, &BinaryViewArray::from_iter_values(encoded.iter().map(|it| it.data())), order);
            }
            (Kind::Bytes, _) => tape.fill_texts(cell, cast(column, &DataType::BinaryView)?.as_binary_view(), order),
        }
        if let Some(nulls) = column.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            each(tape, rows, |words, row| words[cell.null_word] |= cell.null_bit * u64::from(nulls.is_null(row)));
        }
        Ok(())
    }

    /// The first value of `column`.
    pub fn value(&self, column: &ArrayRef) -> Result<Value> {
        let layout = Layout::new(&[self.kind], false);
        let mut tape = Tape::blank(&layout, std::iter::once((0, 0, 0)));
        let column = if self.data_type == DataType::Null { column.clone() } else { cast(column, &self.data_type)? };
        self.fill(&mut tape, layout.cell(0), &column, 0..1)?;
        Ok(tape.value(0, layout.cell(0)))
    }

    pub fn column<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> Result<ArrayRef> {
        let mut builder = self.builder();
        values.into_iter().try_for_each(|value| builder.push(value))?;
        builder.finish()
    }

    pub fn builder(&self) -> ColumnBuilder {
        let nulls = NullBufferBuilder::new(0);
        ColumnBuilder { codec: self.clone(), words: Vec::new(), heap: Vec::new(), nulls, failures: None }
    }
}

/// Collects values for an Arrow column.
pub(crate) struct ColumnBuilder {
    codec: Codec,
    /// One for each value, two for a wide one. For bytes, where the value ends in the heap.
    words: Vec<u64>,
    heap: Vec<u8>,
    nulls: NullBufferBuilder,
    /// Present if a value that has failed is to be NULL. It gets each such row, with its error.
    pub(super) failures: Option<Vec<(usize, Error)>>,
}

impl ColumnBuilder {
    pub(super) fn bytes(&self) -> usize {
        let failures = self.failures.as_ref().map_or(0, Vec::len);
        size_of_val(&self.words[..]) + self.heap.len() + failures * FAILURE_BYTES
    }

    pub(super) fn push_null(&mut self) {
        self.nulls.append_null();
        match self.codec.kind {
            Kind::Int | Kind::Float => self.words.push(0),
            Kind::Wide => self.words.extend([0, 0]),
            Kind::Bytes => self.push_bytes(&[]),
        }
    }

    fn push_bytes(&mut self, bytes: &[u8]) {
        self.heap.extend_from_slice(bytes);
        self.words.push(self.heap.len() as u64);
    }

    pub(super) fn push(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::Null => {
                self.push_null();
                return Ok(());
            }
            Value::Int(int) if self.codec.kind == Kind::Wide => self.words.extend(halves((*int).into())),
            Value::Int(int) => self.words.push(*int as u64),
            Value::Wide(wide) if self.codec.kind == Kind::Int => {
                self.words.push(i64::try_from(*wide).map_err(|_| out_of_range(&DataType::Int64))? as u64)
            }
            Value::Float(float) => self.words.push(float.to_bits()),
            Value::Wide(wide) => self.words.extend(halves(*wide)),
            Value::Bytes(bytes) => self.push_bytes(bytes),
            Value::List(_) => return Err(Error::internal("an unfinished aggregate in a column")),
            Value::Error(error) => {
                let failures = self.failures.as_mut().filter(|_| error.code().is_in_the_data());
                failures.ok_or_else(|| error.clone())?.push((self.nulls.len(), error.clone()));
                self.push_null();
                return Ok(());
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline]
    pub fn push_cell(&mut self, tape: &Tape, row: Option<Row>, cell: Cell) {
        let words = row.map(|row| tape.words(row)).filter(|words| !cell.is_null(words));
        let Some(words) = words else { return self.push_null() };
        self.nulls.append_non_null();
        match cell.kind {
            Kind::Int | Kind::Float => self.words.push(words[cell.word]),
            Kind::Wide => self.words.extend([words[cell.word], words[cell.word + 1]]),
            Kind::Bytes => self.push_bytes(tape.text(words, cell.word)),
        }
    }

    pub fn push_cells(&mut self, tape: &Tape, rows: &[Row], cell: Cell) {
        if rows.contains(&NO_ROW) || !self.push_numbers(rows.iter().map(|&row| tape.words(row)), cell) {
            rows.iter().for_each(|&row| self.push_cell(tape, (row != NO_ROW).then_some(row), cell));
        }
    }

    /// A fast path for one-word values of which none is NULL. For any others it appends nothing, and returns false.
    #[inline]
    fn push_numbers<'a>(&mut self, rows: impl Iterator<Item = &'a [u64]>, cell: Cell) -> bool {
        if !matches!(cell.kind, Kind::Int | Kind::Float) {
            return false;
        }
        let (before, mut nulls) = (self.words.len(), 0);
        self.words.extend(rows.map(|words| {
            nulls |= words[cell.null_word];
            words[cell.word]
        }));
        let has_null = nulls & cell.null_bit != 0;
        match has_null {
            true => self.words.truncate(before),
            false => self.nulls.append_n_non_nulls(self.words.len() - before),
        }
        !has_null
    }

    /// For each of `rows`, appends the value that lies `offset` rows away from it.
    pub fn push_neighbours(&mut self, tape: &Tape, rows: Range<Row>, offset: i64, cell: Cell) {
        let ends = tape.neighbour(rows.start, offset).zip(tape.neighbour(rows.end.saturating_sub(1), offset));
        if rows.is_empty() || !ends.is_some_and(|(first, last)| self.push_numbers(tape.rows(first..last + 1), cell)) {
            rows.for_each(|row| self.push_cell(tape, tape.neighbour(row, offset), cell));
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        let (rows, nulls) = (self.nulls.len(), self.nulls.finish());
        let Codec { data_type, kind, row_format } = &self.codec;
        if *data_type == DataType::Null {
            return Ok(new_null_array(data_type, rows));
        }
        let words = ScalarBuffer::from(self.words);
        let pairs = || words.chunks_exact(2);
        let column: ArrayRef = match kind {
            Kind::Int => Arc::new(Int64Array::new(words.into_inner().into(), nulls)),
            Kind::Float => Arc::new(Float64Array::new(words.into_inner().into(), nulls)),
            Kind::Wide if *data_type == DataType::UInt64 => {
                Arc::new(UInt64Array::new(pairs().map(|pair| pair[0]).collect(), nulls))
            }
            Kind::Wide => {
                let values = pairs().map(|pair| i128::from(pair[0]) | i128::from(pair[1]) << 64).collect();
                Arc::new(Decimal128Array::new(values, nulls).with_data_type(data_type.clone()))
            }
            Kind::Bytes => {
                let ends = std::iter::once(0).chain(words.iter().map(|&end| end as i64));
                let bytes = LargeBinaryArray::try_new(OffsetBuffer::new(ends.collect()), self.heap.into(), nulls)?;
                if let Some(format) = row_format { decode_rows(format, data_type, &bytes)? } else { Arc::new(bytes) }
            }
        };
        Ok(cast(&column, data_type)?)
    }
}

/// The two words in which a tape holds a wide value.
fn halves(wide: i128) -> [u64; 2] {
    [wide as u64, (wide >> 64) as u64]
}

fn decode_rows(format: &RowConverter, data_type: &DataType, encoded: &LargeBinaryArray) -> Result<ArrayRef> {
    let (null, parser) = (format.convert_columns(&[new_null_array(data_type, 1)])?, format.parser());
    let rows = encoded.iter().map(|bytes| bytes.map_or(null.row(0), |bytes| parser.parse(bytes)));
    Ok(format.convert_rows(rows)?.remove(0))
}
