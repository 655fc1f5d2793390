//! Consumer offsets. Commits that nobody waits for are gathered here, and journalled together several times a second.

mod listing;
mod overlay;
mod resets;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sprocket_protocol::bodies::SlaveOffset;
use sprocket_protocol::requests::{Offset, QueryConsumerOffset, UpdateConsumerOffset};
use sprocket_protocol::{Name, QueueOffset, Refusal, Status, names};
use sprocket_remoting::Call;
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::Store;

pub(crate) use self::listing::QueueOffsets;
use self::overlay::Overlay;
use self::resets::Resets;
use crate::groups::Groups;
use crate::journal::{Journal, Stored};
use crate::refusals::OrRefuse;
use crate::topics::{MAX_QUEUES, Topics};

/// Keeps a record of commits well within the smallest log file that anyone uses.
const BYTES_PER_RECORD: usize = 2048;

/// Group, topic and queue.
pub(crate) type Position = (Name, Name, u32);

pub(crate) struct Offsets {
    store: Arc<Store>,
    journal: Arc<Journal>,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    unjournalled: Mutex<Unjournalled>,
    /// A slave's journal, and a master's inbox for what was committed to its slaves.
    pub(crate) overlay: Overlay,
}

#[derive(Default)]
struct Unjournalled {
    commits: BTreeMap<Position, QueueOffset>,
    resets: Resets,
}

impl Offsets {
    pub(crate) fn new(topics: Arc<Topics>, groups: Arc<Groups>) -> sprocket_store::Result<Self> {
        let (store, journal) = (topics.store.clone(), topics.journal.clone());
        let overlay = Overlay::load(&store)?;
        Ok(Self { store, journal, topics, groups, unjournalled: Mutex::default(), overlay })
    }

    pub(crate) fn get(&self, group: &str, topic: &str, queue: u32) -> Option<QueueOffset> {
        let (unjournalled, position) = (self.unjournalled.lock(), (group.into(), topic.into(), queue));
        unjournalled.commits.get(&position).copied().or_else(|| {
            let state = self.store.state();
            state.offset(group, topic, queue).max(self.overlay.get(&position, &state))
        })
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
        self.take(&call.read()?)?;
        if !call.header.is_one_way() {
            self.journal_commits()?;
            self.journal.acknowledge(call.responder(), Stored::State, &());
        }
        Ok(())
    }

    /// Waits for the disk.
    pub(crate) fn update_on_slave(&self, request: &UpdateConsumerOffset<'_>) -> Result<(), Refusal> {
        self.take(request)?;
        self.journal_commits()?;
        self.overlay.save(&self.store).or_refuse()
    }

    fn take(&self, request: &UpdateConsumerOffset<'_>) -> Result<(), Refusal> {
        let UpdateConsumerOffset { group, topic, queue, offset } = *request;
        let (group, topic) = (self.groups.get_or_create(group)?, self.topics.get(topic)?);
        let Some(offset) = u64::try_from(offset).ok().filter(|_| queue < MAX_QUEUES) else {
            return Err(Status::INVALID_PARAMETER.because(format_args!("queue {queue} cannot be at offset {offset}")));
        };
        self.commit((group.group_name.clone(), topic.topic_name.clone(), queue), QueueOffset(offset));
        Ok(())
    }

    pub(crate) fn commit(&self, position: Position, offset: QueueOffset) {
        let mut unjournalled = self.unjournalled.lock();
        if unjournalled.resets.admits_commit(&position, offset) {
            unjournalled.commits.insert(position, offset);
        }
    }

    /// Sets a group's offsets in a topic, as an operator asks. The queues that are `being_read` are guarded against
    /// their consumers' commits until those have moved too.
    pub(crate) fn overwrite(
        &self,
        CommittedOffsets { group, topic, queues }: &CommittedOffsets,
        being_read: impl Fn(u32) -> bool,
        now: Instant,
    ) -> Result<(), Refusal> {
        let targets: BTreeMap<_, _> =
            queues.iter().map(|(queue, offset)| ((group.clone(), topic.clone(), *queue), *offset)).collect();
        let Unjournalled { commits, resets } = &mut *self.unjournalled.lock();
        into_records(&targets).try_for_each(|progress| self.journal.record(&Change::Reset(progress)))?;
        for (position, target) in targets {
            commits.remove(&position);
            if being_read(position.2) { resets.begin(position, target, now) } else { resets.cancel(&position) }
        }
        Ok(())
    }

    /// Where a consumer that pulls `from` here has to go instead, because the queue was reset.
    pub(crate) fn redirect(&self, position: &Position, from: QueueOffset) -> Option<QueueOffset> {
        self.unjournalled.lock().resets.redirect(position, from, Instant::now)
    }

    /// See [`Resets::sweep`].
    pub(crate) fn sweep_resets(&self, is_online: impl Fn(&str) -> bool, now: Instant) -> Vec<(Position, QueueOffset)> {
        self.unjournalled.lock().resets.sweep(is_online, now)
    }

    /// Drops what is not journalled for a topic or group that is being deleted.
    pub(crate) fn forget(&self, is_deleted: impl Fn(&Position) -> bool) {
        let Unjournalled { commits, resets } = &mut *self.unjournalled.lock();
        commits.retain(|position, _| !is_deleted(position));
        resets.forget(is_deleted);
    }

    /// Appends the commits that change anything. After this, a master's state has every offset.
    pub(crate) fn journal_commits(&self) -> Result<(), Refusal> {
        let Unjournalled { commits, resets } = &mut *self.unjournalled.lock();
        let state = self.store.state();
        commits.retain(|(group, topic, queue), offset| state.offset(group, topic, *queue) != Some(*offset));
        drop(state);
        if !self.store.is_leading() {
            let as_of = self.store.marks().written;
            let note = |((group, topic, queue), offset)| SlaveOffset { group, topic, queue, offset, as_of };
            self.overlay.put(std::mem::take(commits).into_iter().map(note));
            return Ok(());
        }
        let from_slaves = self.overlay.some();
        for SlaveOffset { group, topic, queue, offset, .. } in from_slaves.offsets.iter().filter(|it| self.is_news(it))
        {
            let position = (group.clone(), topic.clone(), *queue);
            if resets.admits_commit(&position, *offset) {
                commits.entry(position).and_modify(|own| *own = *offset.max(own)).or_insert(*offset);
            }
        }
        self.overlay.remove(from_slaves);
        into_records(commits).try_for_each(|progress| self.journal.record(&Change::Commit(progress)))?;
        commits.clear();
        Ok(())
    }

    /// An offset beyond its queue comes from a slave that has what this master lost, and would skip new messages.
    fn is_news(&self, SlaveOffset { group, topic, queue, offset, as_of }: &SlaveOffset) -> bool {
        let is_in_queue = *queue < MAX_QUEUES && *offset <= self.store.bounds(topic, *queue).end;
        let state = self.store.state();
        let is_further = Some(*offset) > state.offset(group, topic, *queue);
        is_in_queue && is_further && names::check_group(group).is_ok() && state.admits_offset(group, topic, *as_of)
    }

    fn is_young(&self, topic: &str, queue: u32) -> Result<bool, Refusal> {
        let first = self.store.entries(topic, queue, QueueOffset(0), 1).or_refuse()?.pop();
        let is_recent = first.is_none_or(|first| self.store.is_recent(first.offset));
        Ok(is_recent && self.store.bounds(topic, queue).start == QueueOffset(0))
    }
}

/// Groups commits by group and topic, and cuts them into records of a modest size.
fn into_records(commits: &BTreeMap<Position, QueueOffset>) -> impl Iterator<Item = Vec<CommittedOffsets>> {
    let mut commits = commits.iter().peekable();
    std::iter::from_fn(move || {
        let (mut record, mut bytes) = (Vec::<CommittedOffsets>::new(), 0);
        while let Some(((group, topic, queue), offset)) = commits.next_if(|_| bytes < BYTES_PER_RECORD) {
            if record.last().is_none_or(|last| (&last.group, &last.topic) != (group, topic)) {
                record.push(CommittedOffsets { group: group.clone(), topic: topic.clone(), queues: BTreeMap::new() });
                bytes += group.len() + topic.len() + 40;
            }
            record.last_mut()?.queues.insert(*queue, *offset);
            bytes += 30;
        }
        (!record.is_empty()).then_some(record)
    })
}
