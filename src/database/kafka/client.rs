//! All that is asked of librdkafka. Its properties are described in its `CONFIGURATION.md`.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};

use super::message::{Message, Polled};
use crate::error::{Code, Error, Result};
use crate::store::{Mark, Topic};

/// `REPRISE_KAFKA_SASL_USERNAME` sets the property `sasl.username`.
const VARIABLE_PREFIX: &str = "REPRISE_KAFKA_";
const PATIENCE: Duration = Duration::from_secs(5);
const POLL_WAIT: Duration = Duration::from_millis(50);

/// The environment can change these.
const DEFAULTS: [(&str, &str); 8] = [
    // A consumer needs one to be given partitions, though it joins no group and commits nothing.
    ("group.id", "reprise"),
    ("client.id", "reprise"),
    // So the messages of an aborted transaction are never seen, and a partition ends before any open one.
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("socket.keepalive.enable", "true"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
    // A question about offsets waits behind a fetch.
    ("fetch.wait.max.ms", "50"),
];
const FIXED: [(&str, &str); 4] = [
    ("enable.auto.commit", "false"),
    // Compaction can leave an empty batch at the end, which no position passes.
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
    // Otherwise it would jump over deleted offsets.
    ("auto.offset.reset", "error"),
];

pub(super) fn check_support() -> Result<()> {
    Ok(())
}

/// The last thing that went wrong with a connection. A request that it fails only times out.
#[derive(Default)]
struct Trouble(Mutex<Option<String>>);

impl ClientContext for Trouble {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("{facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.into());
        }
    }
}

impl ConsumerContext for Trouble {}

pub(super) struct Client {
    consumer: BaseConsumer<Trouble>,
    topic: String,
    brokers: String,
}

impl Client {
    pub fn new(topic: &Topic) -> Result<Self> {
        let given = std::env::vars_os().filter_map(|(name, value)| {
            let property = name.to_str()?.strip_prefix(VARIABLE_PREFIX)?.to_lowercase().replace('_', ".");
            Some((property, value.into_string().ok()?))
        });
        let own = |(property, value): (&str, &str)| (property.into(), value.into());
        let mut config = ClientConfig::from_iter(DEFAULTS.map(own).into_iter().chain(given).chain(FIXED.map(own)));
        let brokers = topic.brokers.join(",");
        config.remove("metadata.broker.list").set("bootstrap.servers", &brokers);
        let consumer = config.create_with_context(Trouble::default()).map_err(|error| match error {
            // Its own message has the value.
            KafkaError::ClientConfig(_, _, property, _) => {
                let variable = format!("{VARIABLE_PREFIX}{}", property.to_uppercase().replace('.', "_"));
                Code::InvalidParameter.error(format!("the Kafka client does not take {variable}, or not that value"))
            }
            other => Code::InvalidParameter.error(other.to_string()),
        })?;
        Ok(Self { consumer, topic: topic.name.clone(), brokers })
    }

    /// Every partition, with the first offset that it still has.
    pub fn starts(&self) -> Result<BTreeMap<i32, i64>> {
        let metadata = self.checked(self.consumer.fetch_metadata(Some(&self.topic), PATIENCE))?;
        match metadata.topics() {
            [topic] if topic.error().is_none() && !topic.partitions().is_empty() => {
                self.offsets(topic.partitions().iter().map(|partition| partition.id()), Offset::Beginning)
            }
            topics => {
                let code = topics.first().and_then(|topic| topic.error()).map(RDKafkaErrorCode::from);
                Err(self.failure(KafkaError::MetadataFetch(code.unwrap_or(RDKafkaErrorCode::UnknownTopic))))
            }
        }
    }

    pub fn ends(&self, partitions: impl Iterator<Item = i32>) -> Result<BTreeMap<i32, i64>> {
        self.offsets(partitions, Offset::End)
    }

    /// In the protocol's `ListOffsets`, two special times stand for the two ends.
    fn offsets(&self, partitions: impl Iterator<Item = i32>, edge: Offset) -> Result<BTreeMap<i32, i64>> {
        let asked = self.list(partitions.map(|partition| (partition, edge)))?;
        let answers = self.checked(self.consumer.offsets_for_times(asked, PATIENCE))?;
        let offsets = answers.elements().into_iter().map(|answer| match (answer.error(), answer.offset()) {
            (Ok(()), Offset::Offset(offset)) => Ok((answer.partition(), offset)),
            (error, _) => Err(error.err().unwrap_or(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable))),
        });
        self.checked(offsets.collect())
    }

    /// Adds partitions to those that it reads.
    pub fn read_from(&self, offsets: &BTreeMap<i32, i64>) -> Result<()> {
        let list = self.list(offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))))?;
        self.checked(self.consumer.incremental_assign(&list))
    }

    /// The messages that are at hand, up to about `most_bytes`.
    pub fn poll(&self, most_bytes: usize) -> Polled {
        let (mut polled, mut bytes, mut wait) = (Polled::default(), 0, POLL_WAIT);
        while bytes < most_bytes {
            match self.consumer.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Ok(message)) => {
                    bytes += message.payload_len() + size_of::<Message>();
                    let mut checksum = crc32fast::Hasher::new();
                    checksum.update(&message.timestamp().to_millis().unwrap_or_default().to_le_bytes());
                    checksum.update(message.payload().unwrap_or_default());
                    let mark = Mark { offset: message.offset(), checksum: checksum.finalize() };
                    polled.drained.remove(&message.partition());
                    polled.messages.push(Message {
                        partition: message.partition(),
                        mark,
                        payload: message.payload().map(Vec::from),
                    });
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = polled.drained.insert(partition),
                Some(Err(error)) if is_of_a_connection(&error) => polled.was_cut_off = true,
                // It would go on after a batch that it cannot unpack, so nothing more may be taken from it.
                Some(Err(error)) => return Polled { error: Some(self.failure(error)), ..polled },
            }
        }
        match self.checked(self.consumer.position()) {
            Ok(positions) => {
                let known = positions.elements().into_iter().map(|at| Some((at.partition(), at.offset().to_raw()?)));
                Polled { positions: known.flatten().collect(), ..polled }
            }
            Err(error) => Polled { error: Some(error), ..polled },
        }
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            self.checked(list.add_partition_offset(&self.topic, partition, offset))?;
        }
        Ok(list)
    }

    fn checked<T>(&self, result: KafkaResult<T>) -> Result<T> {
        result.map_err(|error| self.failure(error))
    }

    /// The client is of no use afterwards.
    fn failure(&self, error: KafkaError) -> Error {
        // Troubles are reported only within a poll.
        (0..50).for_each(|_| _ = self.consumer.poll(Duration::from_millis(1)));
        let trouble = self.consumer.context().0.lock().take().map(|reason| format!("; {reason}"));
        let Self { topic, brokers, .. } = self;
        Code::Unavailable.error(format!("topic \"{topic}\" at {brokers}: {error}{}", trouble.unwrap_or_default()))
    }
}

/// The client mends these by itself. While it cannot, questions about offsets fail.
fn is_of_a_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(AllBrokersDown | BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed)
    )
}
