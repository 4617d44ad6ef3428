//! Makes a row of each message, or else a reject.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::interleave;
use serde_json::value::RawValue;

use crate::database::destination::Destination;
use crate::error::{Error, Result};
use crate::ingest::{Epoch, members, values_for};
use crate::store::{EpochUnits, Mark, Reject};
use crate::types::time;

pub(super) struct Message {
    pub partition: i32,
    pub mark: Mark,
    pub payload: Option<Vec<u8>>,
}

/// What a client has at hand.
#[derive(Default)]
pub(super) struct Polled {
    pub messages: Vec<Message>,
    /// By partition, the offset after them. That can be further than they show, since the marks that end transactions
    /// have offsets too.
    pub positions: BTreeMap<i32, i64>,
    /// The partitions that it has read to the end that they had then.
    pub drained: BTreeSet<i32>,
    /// Whether it has lost a connection. Anything can have happened to the topic meanwhile.
    pub was_cut_off: bool,
    /// If there is one, the client is of no further use.
    pub error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Decoded {
    /// Each with the partition of each of its rows.
    pub batches: Vec<(RecordBatch, Vec<i32>)>,
    pub rejects: Vec<Reject>,
    /// The columns whose unit they have settled.
    pub epoch_units: BTreeMap<String, i64>,
    /// By column.
    epochs: Vec<Epoch>,
}

/// A message, and by column the value that it has.
type Object<'a> = (&'a Message, Vec<Option<&'a RawValue>>);

impl Decoded {
    pub fn of(messages: &[Message], destination: &Destination, units: &EpochUnits) -> Result<Self> {
        let (mut decoded, mut objects, schema) = (Self::default(), Vec::new(), destination.listed_schema()?);
        for message in messages {
            match members(message.payload.as_deref(), schema.fields()) {
                Ok(values) => objects.push((message, values)),
                Err(error) => decoded.reject(message, &error),
            }
        }
        for (index, field) in schema.fields().iter().enumerate() {
            let mut settled = units.by_column.get(field.name()).copied();
            if units.given.or(settled).is_none() && time::tick(field.data_type()).is_some() {
                settled = objects.iter().find_map(|(_, values)| Epoch::likely_unit(values[index]?.get()));
                decoded.epoch_units.extend(settled.map(|unit| (field.name().clone(), unit)));
            }
            decoded.epochs.push(units.given.map_or(Epoch::Guessed(settled), Epoch::Given));
        }
        decoded.add(&objects, destination);
        decoded.rejects.sort_by_key(|reject| (reject.partition, reject.offset));
        Ok(decoded)
    }

    /// Values are converted by column, so a message that does not fit is found by halving.
    fn add(&mut self, objects: &[Object<'_>], destination: &Destination) {
        if objects.is_empty() {
            return;
        }
        let columns =
            (0..destination.listed.len()).map(|index| column(objects, index, self.epochs[index], destination));
        let rows =
            columns.collect::<Result<Vec<_>>>().and_then(|columns| destination.assemble(&columns, objects.len()));
        match (rows, objects) {
            (Ok(rows), _) => self.batches.push((rows, objects.iter().map(|(message, _)| message.partition).collect())),
            (Err(error), [(message, _)]) => self.reject(message, &error),
            (Err(_), _) => objects.chunks(objects.len().div_ceil(2)).for_each(|half| self.add(half, destination)),
        }
    }

    fn reject(&mut self, Message { partition, mark, payload }: &Message, error: &Error) {
        let (partition, offset, reason) = (*partition, mark.offset, error.message().into());
        self.rejects.push(Reject { partition, offset, reason, payload: payload.clone() });
    }
}

/// A message that lacks the key gets the default.
fn column(objects: &[Object<'_>], index: usize, epoch: Epoch, destination: &Destination) -> Result<ArrayRef> {
    let (field, values) = (destination.field(index), || objects.iter().map(|(_, values)| values[index]));
    let given = values_for(values().flatten(), field, epoch)
        .map_err(|error| error.within(format!("column {}", field.name())))?;
    let given = destination.checked_plain(index, &given)?;
    if given.len() == objects.len() {
        return Ok(given);
    }
    let (defaults, mut taken) = (destination.default(index, objects.len() - given.len())?, [0, 0]);
    let places = values().map(|value| {
        let source = usize::from(value.is_none());
        taken[source] += 1;
        (source, taken[source] - 1)
    });
    Ok(interleave(&[&given, &defaults], &Vec::from_iter(places))?)
}
