//! Reading pending messages, from their queue or from the copies that stand in for them.

use bytes::Bytes;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Name, QueueOffset};
use sprocket_state::{Lease, LeasedMessage, QueueLeases, State};

use super::original_of_copy;
use crate::files::if_found;
use crate::{Error, Pull, ReadTier, Result, Store};

/// A message that a group has popped and not acknowledged, as it was at some moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingMessage {
    pub group: Name,
    pub topic: Name,
    pub queue: u32,
    pub offset: QueueOffset,
    pub lease: Lease,
    /// Where it is, if it has left its queue.
    pub copy: Option<LogOffset>,
    /// Whether the group's offset is past it. It has then left its queue, or is about to.
    pub is_before_floor: bool,
}

impl PendingMessage {
    pub(super) fn new(
        (group, topic, queue): (&Name, &Name, u32),
        leases: &QueueLeases,
        (offset, lease): (QueueOffset, Lease),
    ) -> Self {
        let (copy, is_before_floor) = (leases.copy_of(offset), leases.is_before_floor(offset));
        Self { group: group.clone(), topic: topic.clone(), queue, offset, lease, copy, is_before_floor }
    }

    pub(super) fn name(&self) -> LeasedMessage<'_> {
        LeasedMessage { group: &self.group, topic: &self.topic, queue: self.queue, offset: self.offset }
    }

    /// Its lease, unless it is done with or has been copied since.
    pub(super) fn present_lease(&self, state: &State) -> Option<Lease> {
        let leases = state.leases.get(&self.group, &self.topic, self.queue)?;
        leases.get(self.offset).filter(|_| leases.copy_of(self.offset) == self.copy)
    }
}

impl Store {
    /// The records of as many of these as fit, with `None` for one that is not where it was: it is lost, or has been
    /// copied since. They are all of one queue. There is at least one, unless that is beyond `max_tier`.
    pub(super) fn read_pending(
        &self,
        wanted: &[PendingMessage],
        mut max_bytes: usize,
        max_tier: ReadTier,
    ) -> Result<Vec<Option<Bytes>>> {
        let mut records = Vec::with_capacity(wanted.len());
        let are_neighbours = |one: &PendingMessage, next: &PendingMessage| {
            one.copy.is_none() && next.copy.is_none() && one.offset + 1 == next.offset
        };
        for run in wanted.chunk_by(are_neighbours) {
            let read = match run[0].copy {
                None => self.read_from_queue(run, max_bytes, max_tier),
                Some(_) if max_tier != ReadTier::Disk => Ok(Vec::new()),
                Some(copy) => self.read_copy(copy).map(|record| vec![record]),
            };
            let read = if records.is_empty() { read? } else { read.unwrap_or_default() };
            max_bytes = max_bytes.saturating_sub(read.iter().flatten().map(Bytes::len).sum());
            let is_whole = read.len() == run.len();
            records.extend(read);
            if !is_whole || max_bytes == 0 {
                break;
            }
        }
        Ok(records)
    }

    fn read_from_queue(
        &self,
        run: &[PendingMessage],
        max_bytes: usize,
        max_tier: ReadTier,
    ) -> Result<Vec<Option<Bytes>>> {
        let PendingMessage { topic, queue, offset: from, .. } = &run[0];
        let pull = Pull { topic, queue: *queue, from: *from, max_messages: run.len(), max_bytes, filter: None };
        let Some(found) = self.read(&pull, max_tier)? else { return Ok(Vec::new()) };
        if !(found.bounds.start..found.bounds.end).contains(from) {
            return Ok(vec![None]);
        }
        let mut records = found.records.into_iter().peekable();
        let offsets = (from.0..found.next.0).map(QueueOffset);
        Ok(offsets.map(|offset| records.next_if(|record| Record::offsets_of(record).1 == offset)).collect())
    }

    fn read_copy(&self, copy: LogOffset) -> Result<Option<Bytes>> {
        self.write_through(copy)?;
        if !(self.log.start.get()..self.log.written.get()).contains(&copy) {
            return Ok(None);
        }
        match if_found(self.read_record(copy)) {
            Err(Error::LostRecord(_)) => Ok(None),
            read => Ok(read?.and_then(|copy| original_of_copy(&copy.record()))),
        }
    }
}
