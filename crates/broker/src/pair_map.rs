//! A map by consumer group and topic, from which one group or one topic is found without a walk over the rest.

use std::collections::BTreeSet;

use foldhash::HashMap;
use sprocket_protocol::Name;

type Pair = (Name, Name);

pub(crate) struct PairMap<V> {
    /// By group and topic.
    values: HashMap<Pair, V>,
    group_first: BTreeSet<Pair>,
    topic_first: BTreeSet<Pair>,
}

impl<V> Default for PairMap<V> {
    fn default() -> Self {
        Self { values: HashMap::default(), group_first: BTreeSet::new(), topic_first: BTreeSet::new() }
    }
}

impl<V: Default> PairMap<V> {
    pub(crate) fn entry(&mut self, group: &Name, topic: &Name) -> &mut V {
        self.values.entry((group.clone(), topic.clone())).or_insert_with(|| {
            self.group_first.insert((group.clone(), topic.clone()));
            self.topic_first.insert((topic.clone(), group.clone()));
            V::default()
        })
    }

    pub(crate) fn get_mut(&mut self, group: &Name, topic: &Name) -> Option<&mut V> {
        self.values.get_mut(&(group.clone(), topic.clone()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Pair, &V)> {
        self.values.iter()
    }

    pub(crate) fn of_group<'a>(&'a self, group: &'a Name) -> impl Iterator<Item = &'a V> {
        paired_with(&self.group_first, group).map(move |topic| &self.values[&(group.clone(), topic)])
    }

    pub(crate) fn of_topic<'a>(&'a self, topic: &'a Name) -> impl Iterator<Item = &'a V> {
        paired_with(&self.topic_first, topic).map(move |group| &self.values[&(group, topic.clone())])
    }

    pub(crate) fn remove_group(&mut self, group: &Name) {
        let topics: Vec<_> = paired_with(&self.group_first, group).collect();
        topics.into_iter().for_each(|topic| self.remove(group.clone(), topic));
    }

    pub(crate) fn remove_topic(&mut self, topic: &Name) {
        let groups: Vec<_> = paired_with(&self.topic_first, topic).collect();
        groups.into_iter().for_each(|group| self.remove(group, topic.clone()));
    }

    fn remove(&mut self, group: Name, topic: Name) {
        self.topic_first.remove(&(topic.clone(), group.clone()));
        let key = (group, topic);
        self.group_first.remove(&key);
        self.values.remove(&key);
    }
}

fn paired_with<'a>(pairs: &'a BTreeSet<Pair>, first: &'a Name) -> impl Iterator<Item = Name> {
    let from = pairs.range((first.clone(), Name::default())..);
    from.take_while(move |pair| pair.0 == *first).map(|pair| pair.1.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_or_topic_takes_only_its_own_values_along() {
        let (mut map, name) = (PairMap::<u32>::default(), Name::from);
        for (value, (group, topic)) in (1..).zip([("a", "x"), ("a", "y"), ("ab", "x"), ("x", "a")]) {
            *map.entry(&name(group), &name(topic)) = value;
        }
        assert_eq!(map.of_group(&name("a")).collect::<Vec<_>>(), [&1, &2]);
        assert_eq!(map.of_topic(&name("x")).collect::<Vec<_>>(), [&1, &3]);
        map.remove_topic(&name("x"));
        assert_eq!(map.of_group(&name("a")).collect::<Vec<_>>(), [&2]);
        map.remove_group(&name("a"));
        assert_eq!(map.of_topic(&name("y")).count(), 0);
        assert_eq!(map.iter().map(|(_, value)| *value).collect::<Vec<_>>(), [4]);
    }
}
