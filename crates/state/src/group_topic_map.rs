//! A copy-on-write table with a value for each pair of consumer group and topic, which can be searched by either.

use std::ops::Deref;

use serde::{Deserialize, Serialize};
use sprocket_protocol::Name;

use crate::CowMap;

type Nested<V> = CowMap<Name, CowMap<Name, V>>;

/// It reads as a map by group of maps by topic, none of which is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Nested<V>", into = "Nested<V>")]
pub struct GroupTopicMap<V: Clone> {
    by_group: Nested<V>,
    /// Each topic and group.
    by_topic: CowMap<(Name, Name), ()>,
}

impl<V: Clone> GroupTopicMap<V> {
    pub fn value(&self, group: &str, topic: &str) -> Option<&V> {
        self.by_group.get(group)?.get(topic)
    }

    /// Each group, topic and value.
    pub fn entries(&self) -> impl Iterator<Item = (&Name, &Name, &V)> {
        self.by_group.iter().flat_map(|(group, topics)| topics.iter().map(move |(topic, value)| (group, topic, value)))
    }

    /// The groups that have a value for this topic, in name order.
    pub fn groups_in<'a>(&'a self, topic: &str) -> impl Iterator<Item = &'a Name> {
        let pairs = self.by_topic.iter_skipping(|(other, _)| **other < *topic).map(|(pair, ())| pair);
        pairs.take_while(move |(other, _)| **other == *topic).map(|(_, group)| group)
    }

    pub fn get_or_default(&mut self, group: &Name, topic: &Name) -> &mut V
    where
        V: Default,
    {
        if self.value(group, topic).is_none() {
            self.by_topic.insert((topic.clone(), group.clone()), ());
        }
        self.by_group.get_or_default(group).get_or_default(topic)
    }

    /// Inserts a value, or removes the pair if there is none.
    pub fn set(&mut self, group: &Name, topic: &Name, value: Option<V>) {
        self.by_topic.set((topic.clone(), group.clone()), value.is_some().then_some(()));
        self.by_group.set_nested(group, topic.clone(), value);
    }

    pub fn remove_group(&mut self, group: &Name) {
        for topic in self.by_group.remove(group).unwrap_or_default().keys() {
            self.by_topic.remove(&(topic.clone(), group.clone()));
        }
    }

    pub fn remove_topic(&mut self, topic: &Name) {
        let groups: Vec<_> = self.groups_in(topic).cloned().collect();
        groups.iter().for_each(|group| self.set(group, topic, None));
    }

    /// Walks the whole table. `keep` is given each topic, and a value that it may change.
    pub fn retain(&mut self, mut keep: impl FnMut(&Name, &mut V) -> bool)
    where
        V: PartialEq,
    {
        for (group, topic, before) in self.clone().entries() {
            let mut after = before.clone();
            let after = keep(topic, &mut after).then_some(after);
            if after.as_ref() != Some(before) {
                self.set(group, topic, after);
            }
        }
    }
}

impl<V: Clone + PartialEq> PartialEq for GroupTopicMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.by_group == other.by_group
    }
}

impl<V: Clone + Eq> Eq for GroupTopicMap<V> {}

impl<V: Clone> Deref for GroupTopicMap<V> {
    type Target = Nested<V>;

    fn deref(&self) -> &Self::Target {
        &self.by_group
    }
}

impl<V: Clone> From<Nested<V>> for GroupTopicMap<V> {
    fn from(mut by_group: Nested<V>) -> Self {
        by_group.retain(|_, topics| !topics.is_empty());
        let pairs =
            by_group.iter().flat_map(|(group, topics)| topics.keys().map(|topic| (topic.clone(), group.clone())));
        Self { by_topic: pairs.map(|pair| (pair, ())).collect(), by_group }
    }
}

impl<V: Clone> From<GroupTopicMap<V>> for Nested<V> {
    fn from(map: GroupTopicMap<V>) -> Self {
        map.by_group
    }
}
