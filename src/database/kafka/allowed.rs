//! Which brokers a client may have the server connect to.

use super::client;
use crate::error::{Code, Result};
use crate::store::Topic;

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
