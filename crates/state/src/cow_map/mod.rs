//! A sorted copy-on-write map: a B+ tree whose copies share the nodes that neither has changed.
//!
//! A copy takes constant time, and the difference between two copies takes time in proportion to their changes.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

mod diff;
mod node;
mod set;

use node::Node;
pub use set::CowSet;

#[derive(Clone)]
pub struct CowMap<K, V> {
    root: Option<Arc<Node<K, V>>>,
    len: usize,
}

impl<K, V> CowMap<K, V> {
    pub const fn new() -> Self {
        Self { root: None, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether one is a copy of the other, and neither has been written since.
    #[inline]
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.root.as_ref().map(Arc::as_ptr) == other.root.as_ref().map(Arc::as_ptr)
    }

    pub fn get_key_value<Q: Ord + ?Sized>(&self, key: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        self.root.as_ref()?.get(key)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.get_key_value(key).map(|(_, value)| value)
    }

    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    pub fn first_key_value(&self) -> Option<(&K, &V)> {
        self.root.as_ref()?.first()
    }

    /// The entry with this key, or else the next.
    pub fn first_from(&self, key: &K) -> Option<(&K, &V)>
    where
        K: Ord,
    {
        self.root.as_ref()?.first_from(key)
    }

    pub fn iter(&self) -> Iter<'_, K, V> {
        self.iter_skipping(|_| false)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn range<Q: Ord + ?Sized, R: RangeBounds<Q>>(&self, range: R) -> impl Iterator<Item = (&K, &V)>
    where
        K: Borrow<Q>,
    {
        let rest = self.iter_skipping(|key| !(range.start_bound(), Bound::Unbounded).contains(key.borrow()));
        rest.take_while(move |(key, _)| range.contains((*key).borrow()))
    }

    /// Starts after the keys that `is_skipped` holds for, which must be the lowest.
    pub(crate) fn iter_skipping(&self, is_skipped: impl Fn(&K) -> bool) -> Iter<'_, K, V> {
        let mut iter = Iter { branches: Vec::new(), leaf: [].iter() };
        self.root.iter().for_each(|root| iter.descend(root, &is_skipped));
        iter
    }
}

impl<K: Ord + Clone, V: Clone> CowMap<K, V> {
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        // A miss must not copy any node.
        self.get(key)?;
        Node::get_mut(self.root.as_mut()?, key)
    }

    pub fn get_or_default(&mut self, key: &K) -> &mut V
    where
        V: Default,
    {
        self.get_or_insert_with(key, V::default)
    }

    pub fn get_or_insert_with(&mut self, key: &K, value: impl FnOnce() -> V) -> &mut V {
        if !self.contains_key(key) {
            self.insert(key.clone(), value());
        }
        self.root.as_mut().and_then(|root| Node::get_mut(root, key)).expect("it was just found or inserted")
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let root = self.root.get_or_insert_with(|| Arc::new(Node::Leaf(Vec::new())));
        let replaced = Node::insert(root, key, value);
        Node::split_root(root);
        self.len += usize::from(replaced.is_none());
        replaced
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.get(key)?;
        let root = self.root.as_mut()?;
        let removed = Node::remove(root, key);
        Node::lower_root(root);
        self.len -= 1;
        removed
    }

    /// Inserts a value, or removes the key if there is none.
    pub fn set(&mut self, key: K, value: Option<V>) {
        match value {
            Some(value) => self.insert(key, value),
            None => self.remove(&key),
        };
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        for (key, _) in self.clone().iter().filter(|(key, value)| !keep(key, value)) {
            self.remove(key);
        }
    }
}

impl<K: Ord + Clone, L: Ord + Clone, V: Clone> CowMap<K, CowMap<L, V>> {
    /// As [`Self::set`], in an inner map. One that becomes empty is removed.
    pub fn set_nested(&mut self, outer: &K, inner: L, value: Option<V>) {
        let map = self.get_or_default(outer);
        map.set(inner, value);
        if map.is_empty() {
            self.remove(outer);
        }
    }
}

pub struct Iter<'a, K, V> {
    /// From the root down, the children that are yet to be visited.
    branches: Vec<std::slice::Iter<'a, node::Child<K, V>>>,
    leaf: std::slice::Iter<'a, (K, V)>,
}

impl<'a, K, V> Iter<'a, K, V> {
    fn descend(&mut self, node: &'a Node<K, V>, is_skipped: &impl Fn(&K) -> bool) {
        match node {
            Node::Leaf(entries) => self.leaf = entries[entries.partition_point(|(key, _)| is_skipped(key))..].iter(),
            Node::Branch(children) => {
                let first = node::last_child_where(children, is_skipped);
                self.branches.push(children[first + 1..].iter());
                self.descend(&children[first].1, is_skipped);
            }
        }
    }
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = (&'a K, &'a V);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some((key, value)) = self.leaf.next() {
                return Some((key, value));
            }
            match self.branches.last_mut()?.next() {
                Some((_, child)) => self.descend(child, &|_| false),
                None => _ = self.branches.pop(),
            }
        }
    }

    /// Passes over whole leaves.
    fn nth(&mut self, mut skipped: usize) -> Option<Self::Item> {
        while skipped > self.leaf.len() {
            skipped -= std::mem::take(&mut self.leaf).len() + 1;
            self.next()?;
        }
        self.leaf = self.leaf.as_slice()[skipped..].iter();
        self.next()
    }
}

impl<'a, K, V> IntoIterator for &'a CowMap<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K: Ord + Clone, V: Clone> FromIterator<(K, V)> for CowMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        entries.into_iter().for_each(|(key, value)| _ = map.insert(key, value));
        map
    }
}

impl<K, V> Default for CowMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Ord, V: PartialEq> PartialEq for CowMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && (self.is_copy_of(other) || self.changes_since(other).next().is_none())
    }
}

impl<K: Ord, V: Eq> Eq for CowMap<K, V> {}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for CowMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self).finish()
    }
}

impl<K: Serialize, V: Serialize> Serialize for CowMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self)
    }
}

impl<'de, K: Deserialize<'de> + Ord + Clone, V: Deserialize<'de> + Clone> Deserialize<'de> for CowMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<K, V>(PhantomData<(K, V)>);

impl<'de, K: Deserialize<'de> + Ord + Clone, V: Deserialize<'de> + Clone> Visitor<'de> for MapVisitor<K, V> {
    type Value = CowMap<K, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect()
    }
}
