//! One SQL value, in the few forms that the matcher computes with.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::error::Error;

/// How the values of a column are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Booleans, integers and times.
    Int,
    Float,
    /// Decimals, unscaled, and 64-bit unsigned integers.
    Wide,
    /// Text and binary as they are, and every other type in Arrow's row format.
    Bytes,
}

/// One SQL value, without its SQL type. Booleans are the integers 0 and 1, and a decimal is its digits.
#[derive(Clone, Debug, Default)]
pub(crate) enum Value {
    #[default]
    Null,
    Int(i64),
    Float(f64),
    Wide(i128),
    Bytes(Arc<[u8]>),
    /// What an aggregate has collected.
    List(Arc<Vec<Value>>),
    /// A failed computation. It spreads like NULL, and stops the query only if an answer depends on it.
    Error(Error),
}

impl Value {
    pub fn from_bool(value: bool) -> Self {
        Self::Int(value.into())
    }

    /// An integer, or the digits of a decimal. They stay in 64 bits until they need more.
    pub fn exact(digits: i128) -> Self {
        i64::try_from(digits).map_or(Self::Wide(digits), Self::Int)
    }

    #[inline]
    pub fn digits(&self) -> Option<i128> {
        match *self {
            Self::Int(digits) => Some(digits.into()),
            Self::Wide(digits) => Some(digits),
            _ => None,
        }
    }

    /// The order of two values of one type, or `None` if either is NULL or an error.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            (Self::Float(a), Self::Float(b)) => Some(float_rank(a.to_bits()).cmp(&float_rank(b.to_bits()))),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            _ => Some(self.digits()?.cmp(&other.digits()?)),
        }
    }

    /// What an operation gives when it cannot use its operands: their error, or else NULL.
    pub(super) fn unknown(a: Self, b: Self) -> Self {
        match (a, b) {
            (error @ Self::Error(_), _) | (_, error @ Self::Error(_)) => error,
            _ => Self::Null,
        }
    }

    /// The memory of `values`, with all that they point to. What they share is counted each time.
    pub(super) fn bytes_of(values: &[Self]) -> usize {
        let heap_bytes = |value: &Self| match value {
            Self::Bytes(bytes) => 2 * size_of::<usize>() + bytes.len(),
            Self::List(list) => (1 + list.capacity() - list.len()) * size_of::<Self>() + Self::bytes_of(list),
            _ => 0,
        };
        size_of_val(values) + values.iter().map(heap_bytes).sum::<usize>()
    }
}

/// An integer that sorts as the double with these bits does. As in Arrow's kernels NaN equals itself, but the two
/// zeros are one.
#[inline]
pub(super) fn float_rank(bits: u64) -> i64 {
    let magnitude = (bits & i64::MAX as u64) as i64;
    if (bits as i64) < 0 { -magnitude } else { magnitude }
}

/// Identity, not SQL's `=`: two values are equal if no condition can tell them apart.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Error(a), Self::Error(b)) => a == b,
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null | Self::Error(_) => state.write_u8(0),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            // It may equal an `Int`.
            Self::Wide(value) => (*value as i64).hash(state),
            Self::Bytes(value) => value.hash(state),
            Self::List(values) => values.hash(state),
        }
    }
}
