//! The stored format: the records that are written to disk, and the checked frames that hold them.
//!
//! A [`record`] is a Protocol Buffers message, and is a type apart from the run-time struct that it stores. So that
//! struct can be refactored freely, and the compiler points at its conversion, which is an impl of [`Stored`].
//!
//! The format can change without a new version in these ways:
//!
//! - A field can be added with an unused tag. It reads as zero or empty in an old record, and an old program skips it.
//! - A variant can be added with an unused tag. An old program refuses a record that has it.
//! - A field or a variant can be renamed, since only its tag is stored. A tag is never used again.
//!
//! Anything else, including a field that an old program must not skip, needs a new [`FORMAT_VERSION`].

mod batch;
mod convert;
pub(crate) mod frame;
pub(crate) mod record;
pub(crate) mod snapshot;

pub(crate) use batch::{Batch, decode_batch, encode_batch};
pub(crate) use convert::{Stored, decode, stored_enum, stored_struct, unknown};
pub(crate) use frame::damaged;

/// The version of the format of a whole data folder, which is in the first line of its manifest.
pub(crate) const FORMAT_VERSION: u32 = 6;
