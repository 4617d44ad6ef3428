//! The options of `CREATE STREAM` that name a topic, and which brokers they may name.

use super::client;
use crate::error::{Code, Result};
use crate::ingest::EpochUnit;
use crate::sql::Name;
use crate::store::{Cursors, EpochUnits, OnLate, StreamOptions, Topic};

pub(crate) const NAMES: [&str; 4] = ["kafka_brokers", "kafka_topic", "epoch_unit", "format"];

pub(crate) fn topic_of(stream: &Name, given: &[(Name, String)], options: &StreamOptions) -> Result<Option<Topic>> {
    let refuse = |message: &str, at: &Name| Err(Code::InvalidParameter.error(message).at(at.place));
    let (brokers, topic, unit) = match NAMES.map(|wanted| given.iter().find(|(name, _)| name.value == wanted)) {
        [None, None, None, None] => return Ok(None),
        [.., Some((at, format))] if !format.eq_ignore_ascii_case("json") => {
            return refuse("the only format of messages is 'json'", at);
        }
        [Some(brokers), Some(topic), unit, _] => (brokers, topic, unit),
        _ => return refuse("a stream that reads a topic needs both kafka_brokers and kafka_topic", stream),
    };
    let is_word = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|next| next.is_ascii_alphanumeric() || marks.contains(next))
    };
    let addresses = Vec::from_iter(brokers.1.split(',').map(|address| address.trim().to_owned()));
    if !addresses.iter().all(|address| is_word(address, "._-:[]")) {
        return refuse("kafka_brokers is a list such as 'one:9092,two:9092'", &brokers.0);
    }
    // This is Kafka's own rule.
    if !is_word(&topic.1, "._-") || topic.1.len() > 249 {
        return refuse("the name of a topic has up to 249 letters, digits, dots, dashes and underscores", &topic.0);
    }
    check(options).map_err(|error| error.at(stream.place))?;
    let (name, rejects) = (topic.1.clone(), format!("{}_rejects", stream.value));
    let given = match unit.map(|(at, unit)| (at, EpochUnit::named(unit))) {
        None => None,
        Some((_, Some(EpochUnit::Nanoseconds(unit)))) => Some(unit),
        Some((at, _)) => return refuse("epoch_unit is 's', 'ms', 'us' or 'ns'", at),
    };
    let epoch_units = EpochUnits { given, ..EpochUnits::default() };
    Ok(Some(Topic { brokers: addresses, name, rejects, cursors: Cursors::new(), epoch_units }))
}

pub(crate) fn check(options: &StreamOptions) -> Result<()> {
    if options.on_late == OnLate::Error {
        return Err(Code::InvalidParameter.error("a topic cannot be refused its rows, as on_late = 'error' would"));
    }
    Ok(())
}

/// The brokers that streams may name. `None` allows any.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedBrokers(pub Option<Vec<String>>);

impl AllowedBrokers {
    pub fn check(&self, topic: &Topic) -> Result<()> {
        let Some(allowed) = &self.0 else { return client::check_support() };
        match topic.brokers.iter().find(|broker| !allowed.iter().any(|known| known.eq_ignore_ascii_case(broker))) {
            Some(broker) => Err(Code::Forbidden
                .error(format!("this server does not let clients name the broker {broker}"))
                .with_hint("Start it with --kafka-allow ADDR,….")),
            None => client::check_support(),
        }
    }
}
