//! The limits on the size of computed values.
//!
//! The memory pool counts what operators hold between batches, but not the columns that an expression computes for one
//! batch. So each kernel that can make values grow checks these limits, before or while it allocates. A step of a query can
//! have many expressions, so their results are also [counted together](count_column).

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

use crate::error::{Code, Result};

/// The most bytes in one computed value.
const MAX_VALUE_BYTES: usize = 256 << 20;
/// The most bytes in any column of a batch. Arrow's 32-bit offsets end at twice this.
const MAX_COLUMN_BYTES: usize = 1 << 30;
/// A computed column of this size is allowed under any memory limit.
pub(crate) const MIN_COLUMN_BYTES: usize = 32 << 20;
/// The columns that are computed for one batch may together be as large as so many columns that are at the limit.
pub(crate) const COLUMNS_AT_LIMIT: usize = 3;

/// The most bytes in a computed column, or 0 before a database has been opened. Kernels know nothing of their
/// database, so this belongs to the process, like the pool of threads.
static COLUMN_LIMIT: AtomicUsize = AtomicUsize::new(0);

/// Limits a computed column to an eighth of `memory`, which leaves room for a kernel's inputs and for other threads.
/// If a process opens several databases, the largest limit applies to all.
pub(crate) fn limit_columns(memory: usize) {
    COLUMN_LIMIT.fetch_max((memory / 8).clamp(MIN_COLUMN_BYTES, MAX_COLUMN_BYTES), Ordering::Relaxed);
}

fn column_limit() -> usize {
    Some(COLUMN_LIMIT.load(Ordering::Relaxed)).filter(|&limit| limit > 0).unwrap_or(MAX_COLUMN_BYTES)
}

/// The most bytes in a computed value under the memory limit.
pub(crate) fn value_limit() -> usize {
    column_limit().min(MAX_VALUE_BYTES)
}

fn check(bytes: usize, limit: usize, subject: &str, reason: &str) -> Result<()> {
    let message = || format!("{subject} can have at most {} MB{reason}", limit >> 20);
    if bytes > limit { Err(Code::LimitExceeded.error(message())) } else { Ok(()) }
}

/// Fails if a function may not compute a value of this size.
#[inline]
pub(crate) fn check_value_size(bytes: usize) -> Result<()> {
    if bytes <= MIN_COLUMN_BYTES {
        return Ok(());
    }
    check(bytes, MAX_VALUE_BYTES, "a value", "")?;
    check(bytes, column_limit(), "a value", " under this --memory-limit")
}

/// Fails if a function may not compute values of this total size for one batch.
#[inline]
pub(crate) fn check_column_size(bytes: usize) -> Result<()> {
    match column_limit() {
        MAX_COLUMN_BYTES => check_offsets(bytes),
        limit => check(bytes, limit, "the values of a batch of rows", " under this --memory-limit"),
    }
}

/// Fails if one Arrow array cannot hold values of this total size.
pub(super) fn check_offsets(bytes: usize) -> Result<()> {
    check(bytes, MAX_COLUMN_BYTES, "the values of a batch of rows", "")
}

/// A column that may since have been dropped, and its size.
type Counted = (Weak<dyn Array>, usize);

thread_local! {
    /// The large columns that have been computed for the current batch. Absent outside [`one_batch`].
    static COMPUTED: RefCell<Option<Vec<Counted>>> = const { RefCell::new(None) };
}

/// Runs `work`, which computes the columns of one batch. If it reads its input through another such call, it is taken
/// to have moved on to the next batch.
pub(crate) fn one_batch<T>(work: impl FnOnce() -> T) -> T {
    let outer = COMPUTED.replace(Some(Vec::new()));
    let result = work();
    COMPUTED.set(outer.map(|_| Vec::new()));
    result
}

/// Fails if `column` and the others that are still in use for this batch are too large together.
pub(crate) fn count_column(column: ArrayRef) -> Result<ArrayRef> {
    /// No larger than a full batch of any type of fixed width. The limit on the number of columns bounds those.
    const SMALL_BYTES: usize = 128 << 10;
    let bytes = byte_size(&column, 0..column.len());
    COMPUTED.with_borrow_mut(|computed| {
        let Some(computed) = computed.as_mut().filter(|_| bytes > SMALL_BYTES) else { return Ok(column) };
        computed.retain(|(earlier, _)| earlier.upgrade().is_some_and(|earlier| !Arc::ptr_eq(&earlier, &column)));
        computed.push((Arc::downgrade(&column), bytes));
        let sizes = computed.iter().map(|&(_, bytes)| bytes);
        let limit = COLUMNS_AT_LIMIT * sizes.clone().fold(column_limit(), usize::max);
        check(sizes.sum(), limit, "all the computed columns of a batch of rows", " under this --memory-limit")?;
        Ok(column)
    })
}

/// The size of a column that is being computed from `inputs`.
///
/// The column may grow to the limit, or to the size of its largest input if that is more. So a function that does not
/// enlarge its values, such as `upper`, works on any batch that could be read.
pub(crate) struct ColumnSize<'a> {
    inputs: &'a [ArrayRef],
    bytes: usize,
    /// The size up to which nothing has to be checked.
    allowed: usize,
}

impl<'a> ColumnSize<'a> {
    pub fn new(inputs: &'a [ArrayRef]) -> Self {
        Self { inputs, bytes: 0, allowed: MIN_COLUMN_BYTES }
    }

    /// Counts one more value, and fails if it or the column is too large.
    #[inline]
    pub fn add(&mut self, value_bytes: usize) -> Result<()> {
        self.bytes += value_bytes;
        if self.bytes > self.allowed {
            let inputs = self.inputs.iter().map(|input| byte_size(input, 0..input.len()));
            self.allowed = inputs.fold(column_limit(), usize::max).min(MAX_COLUMN_BYTES);
        }
        check(value_bytes, MAX_VALUE_BYTES, "a value", "")?;
        if self.bytes > self.allowed { check_column_size(self.bytes) } else { Ok(()) }
    }
}

/// The bytes that some rows of a column would take if they were copied.
pub(crate) fn byte_size(values: &dyn Array, rows: Range<usize>) -> usize {
    let within = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    match values.data_type() {
        DataType::Utf8 => within(values.as_string::<i32>().offsets()).len(),
        DataType::Utf8View => values.as_string_view().views()[rows].iter().map(|&view| view as u32 as usize).sum(),
        DataType::Binary => within(values.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => {
            let elements = within(values.as_list::<i32>().offsets());
            elements.len() * size_of::<i32>() + byte_size(values.as_list::<i32>().values(), elements)
        }
        DataType::Struct(_) => values.as_struct().columns().iter().map(|member| byte_size(member, rows.clone())).sum(),
        other => other.primitive_width().unwrap_or(1) * rows.len(),
    }
}
