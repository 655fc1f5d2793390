//! The topics: in name order for listings and differences, and by hash for the lookup that every send makes.

use std::fmt;
use std::hash::BuildHasher;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::{LogOffset, Name};

use crate::CowMap;

/// A change copies one table of the hash trie, so a longer one is split.
const MAX_TABLE_LEN: usize = 128;
const FAN_OUT: usize = 16;
/// The trie goes by a hash's middle bits, since a table uses the lowest and the highest.
const FIRST_SHIFT: u32 = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub config: Arc<TopicConfig>,
    /// Records of this name before here belong to a topic that was deleted.
    pub created_at: LogOffset,
}

/// Copy-on-write. It reads as a [`CowMap`].
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "CowMap<Name, Topic>", into = "CowMap<Name, Topic>")]
pub struct Topics {
    sorted: CowMap<Name, Topic>,
    hashed: Trie,
    hasher: RandomState,
}

impl Topics {
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Topic> {
        let hash = self.hasher.hash_one(name);
        self.hashed.table(hash).find(hash, |(other, _)| **other == *name).map(|(_, topic)| topic)
    }

    pub fn insert(&mut self, name: Name, topic: Topic) {
        self.unhash(&name);
        self.hashed.insert((name.clone(), topic.clone()), &self.hasher, FIRST_SHIFT);
        self.sorted.insert(name, topic);
    }

    pub fn remove(&mut self, name: &str) {
        self.unhash(name);
        self.sorted.remove(name);
    }

    /// Changes a topic, if there is one of this name.
    pub fn update(&mut self, name: &str, change: impl FnOnce(&mut Topic)) {
        if let Some((name, topic)) = self.sorted.get_key_value(name) {
            let (name, mut topic) = (name.clone(), topic.clone());
            change(&mut topic);
            self.insert(name, topic);
        }
    }

    fn unhash(&mut self, name: &str) {
        let hash = self.hasher.hash_one(name);
        if let Ok(entry) = self.hashed.table_mut(hash, FIRST_SHIFT).find_entry(hash, |(other, _)| **other == *name) {
            entry.remove();
        }
    }
}

#[derive(Clone)]
enum Trie {
    Table(Arc<HashTable<(Name, Topic)>>),
    Branch(Arc<[Trie; FAN_OUT]>),
}

impl Trie {
    #[inline]
    fn table(&self, hash: u64) -> &HashTable<(Name, Topic)> {
        let (mut node, mut shift) = (self, FIRST_SHIFT);
        loop {
            match node {
                Self::Table(table) => return table,
                Self::Branch(children) => (node, shift) = (&children[slot(hash, shift)], shift + FAN_OUT.ilog2()),
            }
        }
    }

    fn table_mut(&mut self, hash: u64, shift: u32) -> &mut HashTable<(Name, Topic)> {
        match self {
            Self::Table(table) => Arc::make_mut(table),
            Self::Branch(children) => {
                Arc::make_mut(children)[slot(hash, shift)].table_mut(hash, shift + FAN_OUT.ilog2())
            }
        }
    }

    fn insert(&mut self, entry: (Name, Topic), hasher: &RandomState, shift: u32) {
        let hash_of = |(name, _): &(Name, Topic)| hasher.hash_one(&**name);
        let hash = hash_of(&entry);
        match self {
            Self::Branch(children) => {
                Arc::make_mut(children)[slot(hash, shift)].insert(entry, hasher, shift + FAN_OUT.ilog2());
            }
            Self::Table(table) if table.len() < MAX_TABLE_LEN || shift >= u64::BITS => {
                Arc::make_mut(table).insert_unique(hash, entry, hash_of);
            }
            Self::Table(table) => {
                let full = table.clone();
                *self = Self::Branch(Arc::default());
                full.iter().cloned().chain([entry]).for_each(|entry| self.insert(entry, hasher, shift));
            }
        }
    }
}

#[inline]
fn slot(hash: u64, shift: u32) -> usize {
    (hash >> shift) as usize % FAN_OUT
}

impl Default for Trie {
    fn default() -> Self {
        Self::Table(Arc::default())
    }
}

impl Deref for Topics {
    type Target = CowMap<Name, Topic>;

    fn deref(&self) -> &Self::Target {
        &self.sorted
    }
}

impl From<CowMap<Name, Topic>> for Topics {
    fn from(sorted: CowMap<Name, Topic>) -> Self {
        let (mut hashed, hasher) = (Trie::default(), RandomState::default());
        sorted.iter().for_each(|(name, topic)| hashed.insert((name.clone(), topic.clone()), &hasher, FIRST_SHIFT));
        Self { sorted, hashed, hasher }
    }
}

impl From<Topics> for CowMap<Name, Topic> {
    fn from(topics: Topics) -> Self {
        topics.sorted
    }
}

impl FromIterator<(Name, Topic)> for Topics {
    fn from_iter<I: IntoIterator<Item = (Name, Topic)>>(topics: I) -> Self {
        CowMap::from_iter(topics).into()
    }
}

impl PartialEq for Topics {
    fn eq(&self, other: &Self) -> bool {
        self.sorted == other.sorted
    }
}

impl fmt::Debug for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sorted.fmt(f)
    }
}
