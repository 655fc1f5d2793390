//! One attempt at a pull: read the queue, and say what is to happen next.

use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::bodies::MASTER_ID;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, QueueOffset, names};
use sprocket_replication::Replica;
use sprocket_store::{Bounds, Filter, Found, Pull as Read, ReadTier, Store};

use crate::clock;
use crate::consume::lost_tail::LostTailCheck;
use crate::consume::offsets::consumer_offsets::ConsumerOffsets;
use crate::consume::offsets::pull_offsets::PullOffsets;
use crate::consume::pull::open_pull::Pull;
use crate::consume::pull::outcome::{OffsetMove, Outcome, PullStatus};
use crate::consume::pull::request::{PullResponder, PullResult};
use crate::error::{Error, ErrorKind, Result};
use crate::live_settings::LiveSettings;
use crate::stats::traffic::Traffic;

pub(crate) struct PullReader {
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) offsets: Arc<ConsumerOffsets>,
    pub(crate) pull_offsets: Arc<PullOffsets>,
    pub(crate) lost_tail: Arc<LostTailCheck>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) settings: LiveSettings,
}

pub(super) enum Next {
    Answer(PullResult),
    /// What it needs is out of this thread's reach.
    ReadFurther,
    WaitForMessage {
        until: Instant,
    },
    WaitForMemory {
        bytes: usize,
    },
    WaitForRepair {
        offset: LogOffset,
        damage: sprocket_store::Error,
    },
}

impl PullReader {
    pub(super) fn attempt(
        &self,
        pull: &mut Pull,
        responder: &mut dyn PullResponder,
        max_tier: ReadTier,
    ) -> Result<Next> {
        if !self.store.is_readable() {
            return Err(Error::not_readable());
        }
        if let Some(next) = self.redirect(pull, max_tier)? {
            return Ok(next);
        }
        // Reading more for a consumer that is not reading its replies would only pile up memory.
        if responder.is_backed_up() {
            return Ok(Next::Answer(self.repeat(pull, "earlier replies are still unread")));
        }
        // A read from the disk copies its records, so where memory is scarce it reserves before it reads.
        if max_tier == ReadTier::Disk
            && responder.is_memory_scarce()
            && let Some(bytes) = self.first_size(pull).filter(|bytes| *bytes > responder.unreserved_bytes())
            && !responder.reserve(bytes)
        {
            return Ok(Next::WaitForMemory { bytes });
        }
        let found = match self.read(pull, max_tier) {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Next::ReadFurther),
            Err(damage @ sprocket_store::Error::AwaitingRepair { offset, .. }) => {
                return Ok(Next::WaitForRepair { offset, damage });
            }
            Err(error) => return Err(error.into()),
        };
        if let Some(allowed) = allowed_records(pull, &found)? {
            pull.max_messages = allowed;
            return self.attempt(pull, responder, max_tier);
        }
        if pull.from > found.bounds.end && found.bounds.end > QueueOffset(0) && self.store.is_leading() {
            if max_tier != ReadTier::Disk {
                return Ok(Next::ReadFurther);
            }
            let first = self.store.first_of_term(&pull.position.1, pull.position.2)?;
            return Ok(self.moved(pull, OffsetMove::BeyondEnd, first));
        }
        let bytes = found.records.iter().map(|record| record.len()).sum();
        if responder.reserve(bytes) {
            return self.conclude(pull, found);
        }
        if found.records.len() == 1 {
            return Ok(Next::WaitForMemory { bytes });
        }
        drop(found);
        pull.max_bytes = responder.unreserved_bytes();
        self.attempt(pull, responder, max_tier)
    }

    /// For a pull that names no offset.
    pub(super) fn start_of_queue(&self, pull: &Pull) -> PullResult {
        self.result_without_records(pull, Outcome::before_start)
    }

    /// Has the consumer make the same pull again.
    pub(super) fn repeat(&self, pull: &Pull, reason: &'static str) -> PullResult {
        self.result_without_records(pull, |_| Outcome { status: PullStatus::Repeat(reason), next: pull.from })
    }

    /// Sends the consumer elsewhere if its group was reset, or if its offset counts messages that were lost.
    fn redirect(&self, pull: &Pull, max_tier: ReadTier) -> Result<Option<Next>> {
        if let Some(target) = self.offsets.redirect(&pull.position, pull.from) {
            return Ok(Some(self.moved(pull, OffsetMove::Reset, target)));
        }
        Ok(match self.lost_tail.unverified_reader(&pull.connection, &pull.position, pull.from) {
            None => None,
            Some(_) if max_tier != ReadTier::Disk => Some(Next::ReadFurther),
            Some(reader) => {
                let end = self.store.rejoin(&reader, pull.from, clock::now())?;
                end.map(|end| self.moved(pull, OffsetMove::BeyondEnd, end))
            }
        })
    }

    fn first_size(&self, Pull { position: (_, topic, queue), from, .. }: &Pull) -> Option<usize> {
        let first = self.store.entries(topic, *queue, *from, 1).ok()?.pop()?;
        (!first.is_filler()).then_some(first.size as usize)
    }

    fn read(&self, pull: &Pull, max_tier: ReadTier) -> sprocket_store::Result<Option<Found>> {
        let Pull { position: (_, ref topic, queue), from, max_messages, max_bytes, ref filter, .. } = *pull;
        let filter = filter.as_deref().map(|filter| filter as &dyn Filter);
        // Only a read from the disk can take long, so the others are spared the clock.
        let started = (max_tier == ReadTier::Disk).then(Instant::now);
        let read = self.store.read(&Read { topic, queue, from, max_messages, max_bytes, filter }, max_tier);
        started.inspect(|started| self.traffic.note_read(started.elapsed()));
        read
    }

    fn conclude(&self, pull: &mut Pull, found: Found) -> Result<Next> {
        let mut outcome = Outcome::of(pull.requested, pull.from, &found);
        // What a slave lacks, its master may have.
        if matches!(outcome.status, PullStatus::OffsetMoved(_))
            && !self.store.is_leading()
            && !self.settings.get().offset_check_in_slave
        {
            let status = match pull.from > found.bounds.end {
                true => PullStatus::NotCopiedYet,
                false if self.replica.is_linked() => PullStatus::OnlyOnMaster,
                false => return Err(before_slaves_start(found.bounds)),
            };
            outcome = Outcome { status, next: pull.from };
        }
        match pull.wait_until {
            Some(until) if outcome.is_caught_up(found.bounds) => {
                pull.from = outcome.next;
                Ok(Next::WaitForMessage { until })
            }
            _ => Ok(Next::Answer(self.result(pull, outcome, found))),
        }
    }

    fn moved(&self, pull: &Pull, reason: OffsetMove, to: QueueOffset) -> Next {
        Next::Answer(self.result_without_records(pull, |_| Outcome::moved(reason, to)))
    }

    fn result_without_records(&self, pull: &Pull, outcome: impl FnOnce(Bounds) -> Outcome) -> PullResult {
        let bounds = self.store.bounds(&pull.position.1, pull.position.2);
        self.result(pull, outcome(bounds), Found { bounds, ..Found::default() })
    }

    fn result(
        &self,
        pull: &Pull,
        Outcome { status, next }: Outcome,
        Found { bounds, records, .. }: Found,
    ) -> PullResult {
        let (group, topic, _) = &pull.position;
        self.pull_offsets.note_pull(&pull.position, next);
        self.traffic.note_pull(
            pull.thread,
            group,
            topic,
            records.len(),
            records.iter().map(|record| record.len()).sum(),
        );
        let (usual, when_behind) = pull.sources;
        let is_far_behind = || {
            let last = records.last().and_then(|record| Record::parse(record).ok());
            last.is_some_and(|last| !self.store.is_recent(last.placement.log_offset)) && self.replica.is_linked()
        };
        let suggested_broker = match status {
            PullStatus::OnlyOnMaster => MASTER_ID,
            _ if usual != when_behind && is_far_behind() => when_behind,
            _ => usual,
        };
        let Bounds { start: min_offset, visible: max_offset, .. } = bounds;
        PullResult { status, records, next_offset: next, min_offset, max_offset, suggested_broker }
    }
}

/// How many records come before the first retry or dead letter from a topic that the caller may not read, if there is
/// such a one. It is an error if none does.
fn allowed_records(pull: &Pull, found: &Found) -> Result<Option<usize>> {
    if names::group_of(&pull.position.1).is_none() {
        return Ok(None);
    }
    let mut records = (0..).zip(&found.records);
    match records.find_map(|(index, record)| Some((index, pull.caller.check_first_topics(record).err()?))) {
        Some((0, denied)) => Err(denied.into()),
        first_denied => Ok(first_denied.map(|(index, _)| index)),
    }
}

fn before_slaves_start(Bounds { start, .. }: Bounds) -> Error {
    ErrorKind::Unavailable.because(format_args!(
        "this slave has the queue from offset {start} only; start its master, or skip there with offsetCheckInSlave=true"
    ))
}
