//! Gives each key a small number, by which an operator finds what it holds for that key.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::error::Result;
use crate::kernels::keys::{Key, KeyCodec, Keys, is_same};
use crate::operator::runtime::Section;

/// Numbers are dense, and those of removed keys are used again.
pub(in crate::operator) type Id = u32;

/// Interns keys, so that an operator can keep its state for each in plain vectors.
///
/// A key is the values of some columns and a *tag*, such as the end of its window. Ids last only as long as the table
/// does: a snapshot holds the keys themselves.
pub(in crate::operator) struct KeyTable {
    schema: SchemaRef,
    codec: KeyCodec,
    hasher: RandomState,
    ids: HashTable<Id>,
    /// By id.
    keys: Vec<(i64, Key)>,
    free: Vec<Id>,
    long_key_bytes: usize,
}

impl KeyTable {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        let fields = Vec::from_iter(types.into_iter().map(|data_type| Field::new("key", data_type, true)));
        Ok(Self {
            codec: KeyCodec::new(fields.iter().map(|field| field.data_type().clone()))?,
            schema: Arc::new(Schema::new(fields)),
            hasher: RandomState::default(),
            ids: HashTable::new(),
            keys: Vec::new(),
            free: Vec::new(),
            long_key_bytes: 0,
        })
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Keys> {
        self.codec.encode(columns)
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// More than any id.
    pub fn capacity(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&self) -> usize {
        self.ids.len() * (size_of::<(i64, Key)>() + 2 * size_of::<Id>()) + self.long_key_bytes
    }

    /// In order.
    pub fn ids(&self) -> Vec<Id> {
        let mut ids = Vec::from_iter(self.ids.iter().copied());
        ids.sort_unstable();
        ids
    }

    pub fn key(&self, id: Id) -> &[u8] {
        &self.keys[id as usize].1
    }

    pub fn tag(&self, id: Id) -> i64 {
        self.keys[id as usize].0
    }

    #[inline]
    pub fn find(&self, tag: i64, key: &[u8]) -> Option<Id> {
        let is_it = |&id: &Id| self.keys[id as usize].0 == tag && is_same(&self.keys[id as usize].1, key);
        self.ids.find(self.hasher.hash_one((tag, key)), is_it).copied()
    }

    /// Returns the key's id, and whether it is new.
    #[inline]
    pub fn intern(&mut self, tag: i64, key: &[u8]) -> (Id, bool) {
        self.find(tag, key).map_or_else(|| (self.insert(tag, key), true), |id| (id, false))
    }

    fn insert(&mut self, tag: i64, key: &[u8]) -> Id {
        let id = self.free.pop().unwrap_or(self.keys.len() as Id);
        self.keys.resize(self.keys.len().max(id as usize + 1), Default::default());
        self.keys[id as usize] = (tag, Key::from_slice(key));
        self.long_key_bytes += heap_bytes(&self.keys[id as usize].1);
        let hash = |&id: &Id| self.hasher.hash_one((self.keys[id as usize].0, &self.keys[id as usize].1[..]));
        self.ids.insert_unique(hash(&id), id, hash);
        id
    }

    pub fn remove(&mut self, id: Id) {
        let (tag, key) = std::mem::take(&mut self.keys[id as usize]);
        if let Ok(entry) = self.ids.find_entry(self.hasher.hash_one((tag, &key[..])), |&other| other == id) {
            entry.remove();
            self.long_key_bytes -= heap_bytes(&key);
            self.free.push(id);
        }
    }

    /// A section whose entries have the keys of `ids`. They are saved as columns, since their bytes may change with a
    /// version of Arrow.
    pub fn section(&self, name: &str, ids: &[Id]) -> Result<Section> {
        let columns = self.codec.decode(ids.iter().map(|&id| &self.keys[id as usize].1))?;
        Section::new(name).with_keys(columns, ids.iter().map(|&id| self.tag(id)).collect())
    }

    /// Interns the key of each entry of a section.
    pub fn ids_of(&mut self, section: &Section) -> Result<Vec<Id>> {
        let keys = self.encode(section.keys(&self.schema)?.columns())?;
        Ok(section.tags.iter().enumerate().map(|(entry, &tag)| self.intern(tag, keys.get(entry)).0).collect())
    }
}

fn heap_bytes(key: &Key) -> usize {
    if key.spilled() { key.capacity() } else { 0 }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn a_tag_tells_keys_apart_and_a_section_carries_both_to_another_table() {
        let (mut table, mut other) =
            (KeyTable::new([DataType::Utf8]).unwrap(), KeyTable::new([DataType::Utf8]).unwrap());
        let keys = table.encode(&[Arc::new(StringArray::from(vec![Some("a"), None])) as ArrayRef]).unwrap();
        let ids = [(1, 0), (2, 0), (1, 1), (1, 0)].map(|(tag, row)| table.intern(tag, keys.get(row)));
        assert_eq!(ids, [(0, true), (1, true), (2, true), (0, false)]);
        table.remove(0);
        assert_eq!(other.ids_of(&table.section("keys", &table.ids()).unwrap()).unwrap(), [0, 1]);
        assert_eq!(
            [other.find(2, keys.get(0)), other.find(1, keys.get(1)), other.find(1, keys.get(0))],
            [Some(0), Some(1), None]
        );
    }
}
