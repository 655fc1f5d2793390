use std::borrow::Borrow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::CowMap;

/// The keys of a [`CowMap`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CowSet<K: Ord>(CowMap<K, ()>);

impl<K: Ord + Clone> CowSet<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.contains_key(key)
    }

    pub fn first(&self) -> Option<&K> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn set(&mut self, key: K, is_member: bool) {
        self.0.set(key, is_member.then_some(()));
    }

    /// The keys that have come or gone, and whether each is a member now.
    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a K, bool)> {
        self.0.changes_since(&earlier.0).map(|change| (change.key, change.after.is_some()))
    }
}

impl<K: Ord + Clone> FromIterator<K> for CowSet<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| (key, ())).collect())
    }
}

impl<K: Ord + Serialize> Serialize for CowSet<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.keys())
    }
}

impl<'de, K: Ord + Clone + Deserialize<'de>> Deserialize<'de> for CowSet<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}
