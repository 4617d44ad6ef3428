//! Converts the summaries that windows keep to and from their stored record.

use arrow::datatypes::i256;
use bigdecimal::num_bigint::BigInt;

use super::Summary;
use super::extremes::Extreme;
use super::moments::{ExactMoments, Moments};
use super::sums::{Count, ExactSum, FloatSum, WideSum};
use super::values::Wide;
use crate::store::format::snapshot::Summary as Record;

/// A summary that can be saved in a snapshot.
pub(crate) trait Durable: Summary {
    fn to_record(self) -> Record;

    /// `None` if the record is not one of this kind of summary.
    fn from_record(record: &Record) -> Option<Self>;
}

fn exact(value: i256) -> Option<Vec<u8>> {
    Some(BigInt::from_signed_bytes_le(&value.to_le_bytes()).to_signed_bytes_le())
}

fn exact_of(record: &Record) -> Option<i256> {
    let bytes = record.exact.as_ref()?;
    let mut wide = [if *bytes.last()? >= 0x80 { 0xff } else { 0 }; 32];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(i256::from_le_bytes(wide))
}

impl Durable for Count {
    fn to_record(self) -> Record {
        Record { count: self.0 as u64, ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self(record.count as i64))
    }
}

impl<const IS_REAL: bool> Durable for FloatSum<IS_REAL> {
    fn to_record(self) -> Record {
        Record { count: self.count, float: Some(self.sum), ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self { sum: record.float?, count: record.count })
    }
}

impl Durable for ExactSum {
    fn to_record(self) -> Record {
        WideSum { sum: self.total().into(), count: self.count }.to_record()
    }

    fn from_record(record: &Record) -> Option<Self> {
        let (low, high) = exact_of(record)?.to_parts();
        Some(Self { sum: low as i128, count: record.count, wraps: (high + i128::from((low as i128) < 0)) as i64 })
    }
}

impl Durable for WideSum {
    fn to_record(self) -> Record {
        Record { count: self.count, exact: exact(self.sum.into()), ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self { sum: exact_of(record)?.into(), count: record.count })
    }
}

impl<const IS_MAX: bool> Durable for Extreme<f64, IS_MAX> {
    fn to_record(self) -> Record {
        Record { float: self.0, ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self(record.float))
    }
}

impl<const IS_MAX: bool> Durable for Extreme<i128, IS_MAX> {
    fn to_record(self) -> Record {
        Record { exact: self.0.map(i256::from_i128).and_then(exact), ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        exact_of(record).map_or(Some(None), |value| value.to_i128().map(Some)).map(Self)
    }
}

impl<const IS_MAX: bool> Durable for Extreme<Wide, IS_MAX> {
    fn to_record(self) -> Record {
        Record { exact: self.0.map(i256::from).and_then(exact), ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self(exact_of(record).map(Wide::from)))
    }
}

impl Durable for Moments {
    fn to_record(self) -> Record {
        Record { count: self.count as u64, float: Some(self.mean), float_squares: self.squares, ..Record::default() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self { count: record.count as f64, mean: record.float?, squares: record.float_squares })
    }
}

impl Durable for ExactMoments {
    fn to_record(self) -> Record {
        Record { exact_squares: self.squares.into(), ..self.total.to_record() }
    }

    fn from_record(record: &Record) -> Option<Self> {
        Some(Self { total: WideSum::from_record(record)?, squares: record.exact_squares[..].try_into().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn stored<S: Durable>(summary: S) -> S {
        S::from_record(&Record::decode(&summary.to_record().encode_to_vec()[..]).unwrap()).unwrap()
    }

    #[test]
    fn a_sum_keeps_its_wraps_and_the_sign_of_its_zero() {
        for (sum, wraps) in [(0, 0), (-1, 0), (200, 0), (i128::MIN, 1), (i128::MAX, -3)] {
            let again = stored(ExactSum { sum, count: 7, wraps });
            assert_eq!((again.sum, again.count, again.wraps), (sum, 7, wraps));
        }
        assert!(stored(FloatSum::<false>::default()).sum.is_sign_negative());
    }
}
