//! POP's state: for each group and queue, the messages that were popped and are not acknowledged.

mod change;
mod lease;
mod queue;
mod runs;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{Name, QueueOffset};

pub use change::{LeasedMessage, PopChange, PopStep};
pub use lease::{Lease, MessageGroup};
pub use queue::{LeaseRow, MAX_LOOK_AHEAD, QueueLeases, ReceiptStatus, Turn};

use crate::{CowMap, GroupTopicMap};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leases {
    /// A queue is here from its first pop until a reset, or until the group has gone on by pull.
    pub(crate) table: GroupTopicMap<CowMap<u32, QueueLeases>>,
    pending: u64,
    has_been_used: bool,
}

impl Leases {
    pub fn of(&self, group: &str, topic: &str) -> Option<&CowMap<u32, QueueLeases>> {
        self.table.value(group, topic)
    }

    pub fn get(&self, group: &str, topic: &str, queue: u32) -> Option<&QueueLeases> {
        self.of(group, topic)?.get(&queue)
    }

    /// Each with its group, topic and queue.
    pub fn queues(&self) -> impl Iterator<Item = (&Name, &Name, u32, &QueueLeases)> {
        let topics = self.table.entries();
        topics
            .flat_map(|(group, topic, queues)| queues.iter().map(move |(queue, leases)| (group, topic, *queue, leases)))
    }

    /// How many messages are pending in all.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// Whether any group has ever popped here.
    pub fn has_been_used(&self) -> bool {
        self.has_been_used
    }

    /// Changes a queue in which the group's offset is `offset`, and returns the new offset.
    pub(crate) fn update(
        &mut self,
        (group, topic, queue): (&Name, &Name, u32),
        offset: QueueOffset,
        change: impl FnOnce(&mut QueueLeases),
    ) -> QueueOffset {
        let queues = self.table.get_or_default(group, topic);
        let leases = queues.get_or_insert_with(&queue, || QueueLeases::at(offset));
        self.pending = self.pending.saturating_sub(leases.pending());
        change(leases);
        (self.pending, self.has_been_used) = (self.pending.saturating_add(leases.pending()), true);
        leases.floor()
    }

    /// The same for a commit or reset to `offset`. A queue that this leaves as if it had never been popped is forgotten.
    pub(crate) fn move_to(
        &mut self,
        place @ (group, topic, queue): (&Name, &Name, u32),
        offset: QueueOffset,
        how: fn(&mut QueueLeases, QueueOffset),
    ) -> QueueOffset {
        let floor = self.update(place, offset, |leases| how(leases, offset));
        if self.get(group, topic, queue).is_some_and(|leases| leases.pending() == 0 && floor == offset) {
            self.remove(place);
        }
        floor
    }

    pub(crate) fn remove_group(&mut self, group: &Name) {
        let topics = self.table.get(group).into_iter().flat_map(CowMap::values);
        self.pending = self.pending.saturating_sub(topics.flat_map(CowMap::values).map(QueueLeases::pending).sum());
        self.table.remove_group(group);
    }

    pub(crate) fn remove_topic(&mut self, topic: &Name) {
        let groups = self.table.groups_in(topic).filter_map(|group| self.of(group, topic));
        self.pending = self.pending.saturating_sub(groups.flat_map(CowMap::values).map(QueueLeases::pending).sum());
        self.table.remove_topic(topic);
    }

    /// Each with its group, topic and queue. `None` removes the queue.
    pub(crate) fn rows_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a Name, &'a Name, u32, Option<LeaseRow>)> {
        self.table.nested_changes_since(&earlier.table).flat_map(|(group, topic)| {
            CowMap::changes_between(topic.before, topic.after).flat_map(move |queue| {
                let rows = queue.after.map(|after| after.rows_changed_since(queue.before));
                let removal = rows.is_none().then_some(None);
                rows.into_iter().flatten().map(Some).chain(removal).map(move |row| (group, topic.key, *queue.key, row))
            })
        })
    }

    pub(crate) fn put_row(&mut self, (group, topic, queue): (&Name, &Name, u32), row: Option<LeaseRow>) {
        match row {
            Some(row) => self.table.get_or_default(group, topic).get_or_default(&queue).put_row(row),
            None => self.remove((group, topic, queue)),
        }
    }

    fn remove(&mut self, (group, topic, queue): (&Name, &Name, u32)) {
        let queues = self.table.get_or_default(group, topic);
        queues.remove(&queue);
        if queues.is_empty() {
            self.table.set(group, topic, None);
        }
    }
}
