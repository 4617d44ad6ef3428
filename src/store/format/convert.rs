//! Conversions between run-time types and their records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use serde::Deserialize;
use serde::de::value::{self, U32Deserializer};

use super::batch::{Batch, decode_batch, encode_batch};
use super::frame::damaged;
use super::record;
use crate::error::{Code, Error, Result};
use crate::pattern::Engine;
use crate::pattern::strategy::{CorrelationSettings, Strategy};
use crate::types::Zone;

/// A run-time type that has a stored form. Most impls are written by [`stored_struct`] or [`stored_enum`].
pub(crate) trait Stored: Sized {
    type Record;

    fn to_record(&self) -> Result<Self::Record>;
    fn from_record(record: Self::Record) -> Result<Self>;
}

/// Reads the payload of a frame. The rows in the record are slices of it.
pub(crate) fn decode<M: prost::Message + Default>(payload: Bytes) -> Result<M> {
    M::decode(payload).map_err(|error| damaged(format!("a record cannot be read ({error})")))
}

/// Implements [`Stored`] for a struct whose fields have the names that they have in its record.
///
/// The fields after a `;` are not stored. They start as their defaults, and the method after `then` can derive them.
macro_rules! stored_struct {
    ($name:ident { $($field:ident),* $(,)? $(; $($unstored:ident),*)? } $(then $derive:ident)?) => {
        impl $crate::store::format::Stored for $name {
            type Record = record::$name;

            fn to_record(&self) -> $crate::error::Result<Self::Record> {
                Ok(record::$name { $($field: $crate::store::format::Stored::to_record(&self.$field)?),* })
            }

            fn from_record(record: Self::Record) -> $crate::error::Result<Self> {
                let value = Self {
                    $($field: $crate::store::format::Stored::from_record(record.$field)?,)*
                    $($($unstored: Default::default(),)*)?
                };
                Ok(value $(.$derive())?)
            }
        }
    };
}
pub(crate) use stored_struct;

/// Implements [`Stored`] for an enum whose variants have the names that they have in its record, a `oneof!`.
///
/// A variant has no fields, or one unnamed field, or named fields that are stored in a record of the variant's name.
macro_rules! stored_enum {
    ($name:ident, $kind:ident { $($variant:ident $(($only:ident))? $({ $($field:ident),* })?),* $(,)? }) => {
        impl $crate::store::format::Stored for $name {
            type Record = record::$name;

            fn to_record(&self) -> $crate::error::Result<Self::Record> {
                Ok(record::$name::from(match self {$(
                    Self::$variant $(($only))? $({ $($field),* })? => record::$kind::$variant({
                        $($crate::store::format::Stored::to_record($only)?)?
                        $(record::$variant { $($field: $crate::store::format::Stored::to_record($field)?),* })?
                    }),
                )*}))
            }

            fn from_record(record: Self::Record) -> $crate::error::Result<Self> {
                match record.kind {
                    $(Some(record::$kind::$variant(_payload)) => {
                        $(let $only = $crate::store::format::Stored::from_record(_payload)?;)?
                        $($(let $field = $crate::store::format::Stored::from_record(_payload.$field)?;)*)?
                        Ok(Self::$variant $(($only))? $({ $($field),* })?)
                    })*
                    None => Err($crate::store::format::unknown(concat!("a kind of ", stringify!($name)))),
                }
            }
        }
    };
}
pub(crate) use stored_enum;

/// The error for a record that is whole, but has something that this program does not know.
pub(crate) fn unknown(what: &str) -> Error {
    let error = Code::Unsupported.error(format!("a record has {what} that this program does not know"));
    error.with_hint("Use the version of reprise that wrote it, or a later one.")
}

stored_enum!(Engine, EngineKind { General, Backtrack, Table });
stored_enum!(Strategy, StrategyKind { Eager, LiveFirst, ArchiveFirst });
stored_struct!(CorrelationSettings { strategy, uses_cache });

/// Implements [`Stored`] by a pair of expressions. The parameters of a generic type come after `where`, in brackets.
macro_rules! stored_as {
    ($name:ty $(where [$($generic:tt)*])? => $record:ty, |$value:pat_param| $to:expr, |$stored:ident| $from:expr) => {
        impl $(<$($generic)*>)? Stored for $name {
            type Record = $record;

            fn to_record(&self) -> Result<$record> {
                let $value = self;
                $to
            }

            fn from_record($stored: $record) -> Result<Self> {
                $from
            }
        }
    };
}

macro_rules! stored_unchanged {
    ($($name:ty),*) => { $(stored_as!($name => Self, |value| Ok(Clone::clone(value)), |record| Ok(record));)* };
}

stored_unchanged!(bool, u8, i32, u32, i64, u64, String);
stored_as!(usize => u64, |number| Ok(*number as u64), |number| number.try_into().map_err(damaged));
stored_as!(Arc<str> => String, |text| Ok(text.to_string()), |text| Ok(text.into()));
stored_as!(Zone => String, |zone| Ok(zone.name().into()), |name| name.try_into());
stored_as!(Code => String, |code| Ok(code.sqlstate().into()), |sqlstate| code_of(&sqlstate));
// A slice would keep the whole manifest in memory.
stored_as!(Bytes => Bytes, |bytes| Ok(bytes.clone()), |slice| Ok(Bytes::copy_from_slice(&slice)));
stored_as!(Batch => Bytes, |Batch(rows)| Ok(encode_batch(rows)?.into()), |bytes| decode_batch(&bytes).map(Batch));
stored_as!(Schema => Bytes,
    |schema| Batch(RecordBatch::new_empty(Arc::new(schema.clone()))).to_record(),
    |bytes| Ok(Arc::unwrap_or_clone(decode_batch(&bytes)?.schema())));
stored_as!(Range<i64> => record::Range,
    |&Range { start, end }| Ok(record::Range { start, end }),
    |range| Ok(range.start..range.end));
stored_as!(Range<usize> => record::Range,
    |range| (range.start as i64..range.end as i64).to_record(),
    |range| Ok(range.start as usize..range.end as usize));
stored_as!((String, u64) => record::WriteId,
    |(producer, number)| Ok(record::WriteId { producer: producer.clone(), number: *number }),
    |id| Ok((id.producer, id.number)));
stored_as!((usize, i64) => record::ProbedInput,
    |&(input, from)| Ok(record::ProbedInput { input: input as u64, from }),
    |probed| Ok((probed.input as usize, probed.from)));

stored_as!(Arc<T> where [T: Stored] => T::Record, |value| T::to_record(value), |record| T::from_record(record).map(Arc::new));
stored_as!(Option<T> where [T: Stored] => Option<T::Record>,
    |value| value.as_ref().map(T::to_record).transpose(),
    |record| record.map(T::from_record).transpose());
stored_as!(Vec<T> where [T: Stored] => Vec<T::Record>,
    |values| values.iter().map(T::to_record).collect(),
    |records| records.into_iter().map(T::from_record).collect());
stored_as!(OrdSet<u64> => Vec<u64>, |set| Ok(set.iter().copied().collect()), |numbers| Ok(numbers.into()));
stored_as!(BTreeMap<K, V> where [K: Stored<Record: Ord> + Ord, V: Stored] => BTreeMap<K::Record, V::Record>,
    |map| map.iter().map(|(key, value)| Ok((key.to_record()?, value.to_record()?))).collect(),
    |map| map.into_iter().map(|(key, value)| Ok((K::from_record(key)?, V::from_record(value)?))).collect());
stored_as!(OrdMap<K, V> where [K: Stored<Record: Ord> + Ord + Clone, V: Stored + Clone] => BTreeMap<K::Record, V::Record>,
    |map| map.iter().map(|(key, value)| Ok((key.to_record()?, value.to_record()?))).collect(),
    |map| map.into_iter().map(|(key, value)| Ok((K::from_record(key)?, V::from_record(value)?))).collect());

fn code_of(sqlstate: &str) -> Result<Code> {
    // Serde numbers the variants, so no second list of them has to be kept complete.
    let mut all = (0..).map_while(|number| Code::deserialize(U32Deserializer::<value::Error>::new(number)).ok());
    all.find(|code| code.sqlstate() == sqlstate).ok_or_else(|| unknown(&format!("a SQLSTATE, {sqlstate},")))
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn read<T: Stored<Record: Message + Default>>(bytes: &[u8]) -> Result<T> {
        T::from_record(decode(Bytes::copy_from_slice(bytes))?)
    }

    #[test]
    fn a_field_of_a_later_version_is_skipped() {
        let settings = CorrelationSettings { strategy: Some(Strategy::LiveFirst), uses_cache: true };
        let mut bytes = settings.to_record().unwrap().encode_to_vec();
        prost::encoding::string::encode(99, &"new".to_string(), &mut bytes);
        assert_eq!(read(&bytes), Ok(settings));
    }

    #[test]
    fn a_variant_of_a_later_version_is_refused() {
        let with_tag = |tag| {
            let mut bytes = Vec::new();
            prost::encoding::message::encode(tag, &(), &mut bytes);
            read::<Engine>(&bytes)
        };
        assert_eq!([1, 2, 3].map(with_tag), [Engine::General, Engine::Backtrack, Engine::Table].map(Ok));
        assert_eq!(with_tag(4).unwrap_err().message(), "a record has a kind of Engine that this program does not know");
    }

    #[test]
    fn an_error_code_is_stored_as_its_sqlstate() {
        for (code, text) in [(Code::BrokenPipe, "08006"), (Code::DivisionByZero, "22012"), (Code::CannotCast, "42846")]
        {
            assert_eq!((code.to_record(), Code::from_record(text.into())), (Ok(text.into()), Ok(code)));
        }
        assert_eq!(Code::from_record("99999".into()).unwrap_err().code(), Code::Unsupported);
    }
}
