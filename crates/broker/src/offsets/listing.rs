//! Reading many offsets at once. The state alone will not do: on a slave, the overlay has the later ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Deref};

use sprocket_protocol::bodies::SlaveOffset;
use sprocket_protocol::{Name, QueueOffset};
use sprocket_state::State;

use super::Offsets;

pub(crate) type QueueOffsets = BTreeMap<u32, QueueOffset>;
type TopicOffsets = BTreeMap<Name, QueueOffsets>;

impl Offsets {
    /// Those that have offsets.
    pub(crate) fn groups(&self) -> BTreeSet<Name> {
        let journalled: Vec<_> = self.store.state().offsets.keys().cloned().collect();
        journalled.into_iter().chain(self.overlay.groups()).collect()
    }

    /// Appends wait while the state is read, so it is copied a few topics at a time.
    pub(crate) fn of_group(&self, group: &Name) -> TopicOffsets {
        const AT_ONCE: usize = 128;
        let mut copy = TopicOffsets::new();
        loop {
            let after = copy.last_key_value().map_or(Bound::Unbounded, |(topic, _)| Bound::Excluded(topic.clone()));
            let (state, before) = (self.store.state(), copy.len());
            let topics = state.offsets.get(group).into_iter();
            let rest = topics.flat_map(|topics| topics.range((after.clone(), Bound::Unbounded)));
            copy.extend(rest.take(AT_ONCE).map(|(topic, queues)| (topic.clone(), queues.clone())));
            if copy.len() - before < AT_ONCE {
                break;
            }
        }
        self.add_overlay(&mut copy, group, None);
        copy
    }

    pub(crate) fn in_topic(&self, group: &Name, topic: &Name) -> Option<QueueOffsets> {
        let journalled = self.store.state().offsets.get(group).and_then(|topics| topics.get(topic).cloned());
        let mut copy = journalled.map(|queues| (topic.clone(), queues)).into_iter().collect();
        self.add_overlay(&mut copy, group, Some(topic));
        copy.remove(topic)
    }

    /// The state with every offset. It lacks the latest commits only if the store takes no writes.
    pub(crate) fn journalled(&self) -> Box<dyn Deref<Target = State> + '_> {
        let _ = self.journal_commits();
        let groups = self.overlay.groups();
        if groups.is_empty() {
            return Box::new(self.store.state());
        }
        let mut state = State::clone(&self.store.state());
        for group in groups {
            self.of_group(&group)
                .into_iter()
                .for_each(|(topic, queues)| state.offsets.set(&group, &topic, Some(queues)));
        }
        Box::new(Box::new(state))
    }

    fn add_overlay(&self, topics: &mut TopicOffsets, group: &Name, only_topic: Option<&Name>) {
        for SlaveOffset { topic, queue, offset, as_of, .. } in self.overlay.of_group(group, only_topic) {
            if self.store.state().admits_offset(group, &topic, as_of) {
                let own = topics.entry(topic).or_default().entry(queue).or_default();
                *own = offset.max(*own);
            }
        }
    }
}
