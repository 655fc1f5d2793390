//! The offsets that are committed to a broker which may not append them, kept until a master has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sprocket_protocol::bodies::{SlaveOffset, SlaveOffsets};
use sprocket_protocol::{LogOffset, Name, QueueOffset};
use sprocket_state::State;
use sprocket_store::{ReplicaFile, Result, Store};
use sprocket_sync::Mutex;

use crate::consume::offsets::position::Position;

/// More are dropped, so that their consumers see some messages again.
const MAX_OFFSETS: usize = 1 << 20;
/// With the longest names, this many still fit a frame.
const MAX_AT_ONCE: usize = 20_000;

pub struct SlaveCommits {
    store: Arc<Store>,
    entries: Mutex<Entries>,
    /// Held while they are saved, so that whoever comes meanwhile waits for that, and is then often spared the work.
    saving: Mutex<()>,
}

#[derive(Default)]
struct Entries {
    by_position: BTreeMap<Position, (QueueOffset, LogOffset)>,
    is_unsaved: bool,
}

impl SlaveCommits {
    pub(crate) fn load(store: Arc<Store>) -> Result<Self> {
        let saved = store.load_replica_file::<SlaveOffsets>(ReplicaFile::Overlay)?.unwrap_or_default();
        let commits = Self { store, entries: Mutex::default(), saving: Mutex::default() };
        commits.put(saved.offsets);
        commits.entries.lock().is_unsaved = false;
        Ok(commits)
    }

    /// Of two offsets for a queue, the later one by the log stands.
    pub fn put(&self, offsets: impl IntoIterator<Item = SlaveOffset>) {
        let Entries { by_position, is_unsaved } = &mut *self.entries.lock();
        for SlaveOffset { group, topic, queue, offset, as_of } in offsets {
            let position = (group, topic, queue);
            let is_later = match by_position.get(&position) {
                Some(present) => (as_of, offset) > (present.1, present.0),
                None => by_position.len() < MAX_OFFSETS,
            };
            if is_later {
                by_position.insert(position, (offset, as_of));
                *is_unsaved = true;
            }
        }
    }

    /// Unless an operator has reset it since.
    pub(crate) fn get(&self, position: &Position, state: &State) -> Option<QueueOffset> {
        let (offset, as_of) = *self.entries.lock().by_position.get(position)?;
        state.admits_offset(&position.0, &position.1, as_of).then_some(offset)
    }

    pub(super) fn groups(&self) -> BTreeSet<Name> {
        self.entries.lock().by_position.keys().map(|(group, ..)| group.clone()).collect()
    }

    pub(super) fn group_after(&self, group: &Name) -> Option<Name> {
        // No name sorts between a name and this one.
        let first = (Name::from(format!("{group}\0")), Name::default(), 0);
        self.entries.lock().by_position.range(first..).next().map(|((group, ..), _)| group.clone())
    }

    pub(super) fn of_group(&self, group: &Name, only_topic: Option<&Name>) -> Vec<SlaveOffset> {
        let (entries, first) = (self.entries.lock(), (group.clone(), only_topic.cloned().unwrap_or_default(), 0));
        let is_wanted = |(owner, topic, _): &Position| owner == group && only_topic.is_none_or(|only| only == topic);
        entries.by_position.range(first..).take_while(|(position, _)| is_wanted(position)).map(describe).collect()
    }

    /// As many as are handed over at a time.
    pub fn next_batch(&self) -> SlaveOffsets {
        self.entries.lock().first(MAX_AT_ONCE)
    }

    /// Forgets those that a master has taken, unless they have moved on since.
    pub fn remove(&self, taken: SlaveOffsets) {
        let Entries { by_position, is_unsaved } = &mut *self.entries.lock();
        for SlaveOffset { group, topic, queue, offset, .. } in taken.offsets {
            let position = (group, topic, queue);
            if by_position.get(&position).is_some_and(|(present, _)| *present == offset) {
                by_position.remove(&position);
                *is_unsaved = true;
            }
        }
    }

    /// Waits for the disk, if anything has changed.
    pub(crate) fn save(&self) -> Result<()> {
        let _saving = self.saving.lock();
        let mut entries = self.entries.lock();
        if !std::mem::take(&mut entries.is_unsaved) {
            return Ok(());
        }
        let all = entries.first(MAX_OFFSETS);
        drop(entries);
        self.store.save_replica_file(ReplicaFile::Overlay, &all).inspect_err(|_| self.entries.lock().is_unsaved = true)
    }
}

impl Entries {
    fn first(&self, count: usize) -> SlaveOffsets {
        SlaveOffsets { offsets: self.by_position.iter().take(count).map(describe).collect() }
    }
}

fn describe(((group, topic, queue), (offset, as_of)): (&Position, &(QueueOffset, LogOffset))) -> SlaveOffset {
    SlaveOffset { group: group.clone(), topic: topic.clone(), queue: *queue, offset: *offset, as_of: *as_of }
}
