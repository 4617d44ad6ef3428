//! Gives each key a small number, by which an operator finds what it holds for that key.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::batch_of;
use super::snapshot::{Restore, Save, restore_part, save_part};
use crate::error::Result;
use crate::kernels::keys::{Key, KeyCodec, Keys, is_same};

/// Numbers are dense, and those of removed keys are used again.
pub(super) type Id = u32;

/// A key is the values of some columns and a *tag*, such as the end of its window.
pub(super) struct KeyTable {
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
        self.put(id, tag, key);
        id
    }

    fn put(&mut self, id: Id, tag: i64, key: &[u8]) {
        self.keys.resize(self.keys.len().max(id as usize + 1), Default::default());
        self.keys[id as usize] = (tag, Key::from_slice(key));
        self.long_key_bytes += heap_bytes(&self.keys[id as usize].1);
        let hash = |&id: &Id| self.hasher.hash_one((self.keys[id as usize].0, &self.keys[id as usize].1[..]));
        self.ids.insert_unique(hash(&id), id, hash);
    }

    pub fn remove(&mut self, id: Id) {
        let (tag, key) = std::mem::take(&mut self.keys[id as usize]);
        if let Ok(entry) = self.ids.find_entry(self.hasher.hash_one((tag, &key[..])), |&other| other == id) {
            entry.remove();
            self.long_key_bytes -= heap_bytes(&key);
            self.free.push(id);
        }
    }

    /// Keys are saved as columns, since their bytes may change with a version of Arrow.
    pub fn save(&self, save: Save<'_>) -> Result<()> {
        let tagged = Vec::from_iter(self.ids().into_iter().map(|id| (id, self.tag(id))));
        let columns = self.codec.decode(tagged.iter().map(|&(id, _)| &self.keys[id as usize].1))?;
        save_part(save, &(self.keys.len(), &self.free, &tagged), [batch_of(&self.schema, columns, tagged.len())?])
    }

    pub fn restore(&mut self, next: Restore<'_>) -> Result<()> {
        let ((capacity, free, tagged), [rows]) = restore_part::<(_, _, Vec<(Id, i64)>), 1>(next)?;
        (self.keys, self.free) = (vec![Default::default(); capacity], free);
        let keys = self.encode(next.keys(rows, &self.schema)?.columns())?;
        tagged.into_iter().enumerate().for_each(|(row, (id, tag))| self.put(id, tag, keys.get(row)));
        Ok(())
    }
}

fn heap_bytes(key: &Key) -> usize {
    if key.spilled() { key.capacity() } else { 0 }
}
