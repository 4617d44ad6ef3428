//! Streams that read Kafka topics.
//!
//! Each has a [`reader`], which commits the rows of some messages together with the offsets after them. Kafka keeps no
//! offsets for it. After any error, and after a crash, it starts again from the stored ones.

#[cfg_attr(not(feature = "kafka"), path = "no_client.rs")]
mod client;
mod idleness;
mod message;
pub(super) mod options;
mod partitions;
mod reader;
mod readers;

pub(crate) use options::AllowedBrokers;
pub(crate) use reader::Status;
pub(crate) use readers::Readers;
