//! Stands in for the client in a build without the feature `kafka`.

use std::collections::BTreeMap;

use super::message::Polled;
use crate::error::{Code, Error, Result};
use crate::store::Topic;

fn unsupported() -> Error {
    let hint = "Build it with --features kafka.";
    Code::Unsupported.error("this build of reprise cannot read Kafka topics").with_hint(hint)
}

pub(super) fn check_support() -> Result<()> {
    Err(unsupported())
}

pub(super) enum Client {}

impl Client {
    pub fn new(_: &Topic) -> Result<Self> {
        Err(unsupported())
    }

    pub fn starts(&self) -> Result<BTreeMap<i32, i64>> {
        match *self {}
    }

    pub fn ends(&self, _: impl Iterator<Item = i32>) -> Result<BTreeMap<i32, i64>> {
        match *self {}
    }

    pub fn read_from(&self, _: &BTreeMap<i32, i64>) -> Result<()> {
        match *self {}
    }

    pub fn poll(&self, _: usize) -> Polled {
        match *self {}
    }
}
