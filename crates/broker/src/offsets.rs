//! Consumer offsets. Commits that nobody waits for are gathered here, and journalled together several times a second.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sprocket_protocol::requests::{Offset, QueryConsumerOffset, UpdateConsumerOffset};
use sprocket_protocol::{Name, QueueOffset, Refusal, Status};
use sprocket_remoting::Call;
use sprocket_state::{Change, Progress};
use sprocket_store::Store;

use crate::groups::Groups;
use crate::journal::{Journal, Stored};
use crate::refusals::OrRefuse;
use crate::topics::{MOST_QUEUES, Topics};

/// Keeps a record of commits well within the smallest log file that anyone uses.
const BYTES_PER_RECORD: usize = 2048;

/// Group, topic and queue.
pub(crate) type Position = (Name, Name, u32);

pub(crate) struct Offsets {
    store: Arc<Store>,
    journal: Arc<Journal>,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    /// How much of the log's end counts as young.
    recent_bytes: u64,
    unjournalled: Mutex<Unjournalled>,
}

#[derive(Default)]
struct Unjournalled {
    commits: BTreeMap<Position, QueueOffset>,
    /// Resets that the consumer has not heard of yet. Until it has, its commits would undo them.
    resets: BTreeMap<Position, QueueOffset>,
}

impl Offsets {
    pub(crate) fn new(topics: Arc<Topics>, groups: Arc<Groups>, recent_bytes: u64) -> Self {
        let (store, journal) = (topics.store.clone(), topics.journal.clone());
        Self { store, journal, topics, groups, recent_bytes, unjournalled: Mutex::default() }
    }

    pub(crate) fn get(&self, group: &str, topic: &str, queue: u32) -> Option<QueueOffset> {
        let unjournalled = self.unjournalled.lock();
        let newest = unjournalled.commits.get(&(group.into(), topic.into(), queue)).copied();
        newest.or_else(|| self.store.state().offset(group, topic, queue))
    }

    /// May wait for the disk.
    pub(crate) fn query(&self, request: &QueryConsumerOffset<'_>) -> Result<Offset, Refusal> {
        let QueryConsumerOffset { group, topic, queue, zero_if_not_found } = *request;
        match self.get(group, topic, queue) {
            Some(offset) => Ok(Offset { offset }),
            // A new group reads a young queue from its start, so that it misses nothing sent while it was starting.
            None if zero_if_not_found && self.is_young(topic, queue)? => Ok(Offset { offset: QueueOffset(0) }),
            None => Err(Status::QUERY_NOT_FOUND.because("the group has no offset in this queue yet")),
        }
    }

    pub(crate) fn update(&self, call: &Call<'_>) -> Result<(), Refusal> {
        let UpdateConsumerOffset { group, topic, queue, offset } = call.read()?;
        let (group, topic) = (self.groups.get_or_create(group)?, self.topics.get(topic)?);
        let Some(offset) = u64::try_from(offset).ok().filter(|_| queue < MOST_QUEUES) else {
            return Err(Status::INVALID_PARAMETER.because(format_args!("queue {queue} cannot be at offset {offset}")));
        };
        self.commit((group.group_name.clone(), topic.topic_name.clone(), queue), QueueOffset(offset));
        if !call.header.is_one_way() {
            self.journal_commits()?;
            self.journal.acknowledge(call.responder(), Stored::State, &());
        }
        Ok(())
    }

    pub(crate) fn commit(&self, position: Position, offset: QueueOffset) {
        let mut unjournalled = self.unjournalled.lock();
        if !unjournalled.resets.contains_key(&position) {
            unjournalled.commits.insert(position, offset);
        }
    }

    /// The offset that this queue was reset to, once. Its consumer is about to be told.
    pub(crate) fn take_reset(&self, position: &Position) -> Option<QueueOffset> {
        self.unjournalled.lock().resets.remove(position)
    }

    /// Drops what is not journalled for a topic or group that is being deleted.
    pub(crate) fn forget(&self, is_deleted: impl Fn(&Position) -> bool) {
        let Unjournalled { commits, resets } = &mut *self.unjournalled.lock();
        commits.retain(|position, _| !is_deleted(position));
        resets.retain(|position, _| !is_deleted(position));
    }

    /// Appends the commits that change anything. After this, the state has every offset.
    pub(crate) fn journal_commits(&self) -> Result<(), Refusal> {
        let commits = &mut self.unjournalled.lock().commits;
        let state = self.store.state();
        commits.retain(|(group, topic, queue), offset| state.offset(group, topic, *queue) != Some(*offset));
        drop(state);
        into_records(commits).try_for_each(|progress| self.journal.record(&Change::Commit(progress)))?;
        commits.clear();
        Ok(())
    }

    fn is_young(&self, topic: &str, queue: u32) -> Result<bool, Refusal> {
        let first = self.store.entries(topic, queue, QueueOffset(0), 1).or_refuse()?.pop();
        let is_recent = first.is_none_or(|first| self.store.marks().written - first.offset <= self.recent_bytes);
        Ok(is_recent && self.store.bounds(topic, queue).start == QueueOffset(0))
    }
}

/// Groups commits by group and topic, and cuts them into records of a modest size.
fn into_records(commits: &BTreeMap<Position, QueueOffset>) -> impl Iterator<Item = Vec<Progress>> {
    let mut commits = commits.iter().peekable();
    std::iter::from_fn(move || {
        let (mut record, mut bytes) = (Vec::<Progress>::new(), 0);
        while let Some(((group, topic, queue), offset)) = commits.next_if(|_| bytes < BYTES_PER_RECORD) {
            if record.last().is_none_or(|last| (&last.group, &last.topic) != (group, topic)) {
                record.push(Progress { group: group.clone(), topic: topic.clone(), queues: BTreeMap::new() });
                bytes += group.len() + topic.len() + 40;
            }
            record.last_mut()?.queues.insert(*queue, *offset);
            bytes += 30;
        }
        (!record.is_empty()).then_some(record)
    })
}
