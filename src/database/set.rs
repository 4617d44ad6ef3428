//! `SET`, `RESET`, `SHOW` and `DISCARD`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};

use super::session::{Session, Transaction, TransactionState};
use super::settings::Scope;
use crate::error::{Code, Result};
use crate::render::Encoding;
use crate::sql::{Assignment, Name};
use crate::store::WriteId;
use crate::types::Zone;

/// This setting belongs to a write, so the transaction keeps it, apart from the others.
const WRITE_ID: &str = "reprise.write_id";

fn parse_write_id(text: &str) -> Result<WriteId> {
    let parts = text.rsplit_once(':').filter(|(producer, _)| !producer.is_empty());
    parts.and_then(|(producer, number)| Some((producer.into(), number.parse().ok()?))).ok_or_else(|| {
        Code::InvalidParameter
            .error(format!("{WRITE_ID} must be a producer and a number, as in 'loader:42', not '{text}'"))
    })
}

impl Session {
    /// Takes the settings that a client gives on connecting. Drivers send some unasked, so a bad one is only a warning.
    pub fn start_with(&mut self, settings: Vec<(String, String)>) {
        for (name, value) in settings {
            if let Err(error) = self.presence.settings.set(&name, Some(&value), Scope::Connection) {
                self.warn(format!("a setting was left out: {}", error.message()), None);
            }
        }
    }

    pub fn settings_to_report(&self) -> Vec<(&'static str, String)> {
        self.presence.settings.take_reports()
    }

    pub fn zone(&self) -> Zone {
        self.presence.settings.zone()
    }

    /// How values are encoded if the client wants them as text.
    pub fn text_encoding(&self) -> Encoding {
        if self.presence.settings.shows_nanoseconds() { Encoding::Text } else { Encoding::TextToMicroseconds }
    }

    pub(super) fn set(&mut self, assignments: &[Assignment], is_local: bool) -> Result<()> {
        let scope = if is_local { Scope::Transaction } else { Scope::Session };
        assignments.iter().try_for_each(|(name, value)| {
            self.assign(&name.value, value.as_deref(), scope).map_err(|error| error.at(name.place))
        })
    }

    fn assign(&mut self, name: &str, value: Option<&str>, scope: Scope) -> Result<()> {
        let Transaction { pending, state, .. } = &mut self.transaction;
        let is_in_block = *state == TransactionState::Open;
        match (name, value) {
            ("all", None) => {
                self.presence.settings.reset_all();
                if pending.write_id().is_none() { pending.name(None, is_in_block, false) } else { Ok(()) }
            }
            (WRITE_ID, _) => {
                let id = value.filter(|id| !id.is_empty()).map(parse_write_id).transpose()?;
                pending.name(id, is_in_block, scope == Scope::Transaction)
            }
            _ => self.presence.settings.set(name, value, scope),
        }
    }

    /// Makes the session as good as new, for a pool to hand out again.
    pub(super) fn discard_all(&mut self) -> Result<()> {
        if self.transaction_state() != TransactionState::Idle {
            return Err(Code::InTransaction.error("DISCARD ALL cannot run inside a transaction block"));
        }
        self.assign("all", None, Scope::Session)?;
        self.cursors.clear();
        self.prepared.retain(|name, _| name.is_empty());
        Ok(())
    }

    pub(super) fn show(&self, name: &Name) -> Result<RecordBatch> {
        let column = |texts: Vec<String>| Arc::new(StringArray::from(texts)) as ArrayRef;
        let write_id = self.transaction.pending.id.as_ref();
        let write_id = write_id.map(|(producer, number)| format!("{producer}:{number}")).unwrap_or_default();
        let (name, value) = match name.value.as_str() {
            "all" => {
                let all = self.presence.settings.all().into_iter().chain([(WRITE_ID, write_id)]);
                let (names, values) = all.map(|(name, value)| (name.to_owned(), value)).unzip();
                return Ok(RecordBatch::try_from_iter([("name", column(names)), ("setting", column(values))])?);
            }
            WRITE_ID => (WRITE_ID, write_id),
            other => self.presence.settings.get(other).map_err(|error| error.at(name.place))?,
        };
        Ok(RecordBatch::try_from_iter([(name, column(vec![value]))])?)
    }
}
