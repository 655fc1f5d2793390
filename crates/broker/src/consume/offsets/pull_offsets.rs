//! Where each group's last pull of each queue ended. What lies between that and its committed offset is in flight.

use sprocket_protocol::{Name, QueueOffset};
use sprocket_sync::Mutex;

use crate::consume::offsets::position::{Position, QueueOffsets};
use crate::pair_map::PairMap;

#[derive(Default)]
pub(crate) struct PullOffsets(Mutex<PairMap<QueueOffsets>>);

impl PullOffsets {
    pub(crate) fn get(&self, group: &Name, topic: &Name) -> QueueOffsets {
        self.0.lock().get_mut(group, topic).cloned().unwrap_or_default()
    }

    pub(crate) fn note_pull(&self, (group, topic, queue): &Position, next: QueueOffset) {
        self.0.lock().entry(group, topic).insert(*queue, next);
    }

    /// A group that pops has an entry with no queues.
    pub(crate) fn note_pop(&self, group: &Name, topic: &Name) {
        self.0.lock().entry(group, topic).clear();
    }

    pub(crate) fn has_popped_last(&self, group: &Name, topic: &Name) -> bool {
        self.0.lock().get_mut(group, topic).is_some_and(|pulled| pulled.is_empty())
    }

    pub(crate) fn note_reset(&self, group: &Name, topic: &Name, offsets: &QueueOffsets) {
        if let Some(pulled) = self.0.lock().get_mut(group, topic).filter(|pulled| !pulled.is_empty()) {
            pulled.extend(offsets);
        }
    }

    pub(crate) fn forget_topic(&self, topic: &Name) {
        self.0.lock().remove_topic(topic);
    }

    pub(crate) fn forget_group(&self, group: &Name) {
        self.0.lock().remove_group(group);
    }
}
