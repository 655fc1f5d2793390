//! One pop: a turn at each queue that has something, until it is full.

use std::cmp::Reverse;

use bytes::Bytes;
use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, QueueOffset, names};
use sprocket_state::{
    Change, Lease, LeasedMessage, MessageGroup, PopChange, PopStep, QueueLeases, ReceiptStatus, State, Turn,
};

use super::receipts::deadline;
use super::survey::{NewMessages, PopQueue};
use super::{LeaseReceipt, MAX_PENDING, PendingMessage, Pop, Popped, PoppedMessage, QueueChoice, Shortfall, Survey};
use crate::{Found, Pull, ReadTier, Result, Sequencer, Store};

/// How many messages an ordered pop reads at once to get past blocked ones. Their leases must fit one record.
const LOOK_AHEAD: usize = 64;

struct Taking<'a> {
    store: &'a Store,
    pop: &'a Pop<'a>,
    max_tier: ReadTier,
    now: Millis,
    /// The same in steady time.
    steady_now: Millis,
    accept: &'a mut dyn FnMut(&[u8]) -> bool,
    popped: Popped,
    bytes: usize,
}

impl Store {
    /// Leases messages, as far as they are within `max_tier`. `accept` is asked about each before it is leased, and may
    /// be asked about some that then are not.
    pub fn pop(
        &self,
        pop: &Pop<'_>,
        max_tier: ReadTier,
        now: Millis,
        accept: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<Popped> {
        let only = if let QueueChoice::Only(queue) = pop.queues { Some(queue) } else { None };
        let sequencing = self.sequencing.lock();
        let (state, visible, skew) = (&sequencing.tables.state, self.visible.get(), sequencing.skew());
        let survey = sequencing.survey((pop.group, pop.topic), only, pop.is_ordered, (now, visible));
        let needs_verdict = state.resets.value(pop.group, pop.topic).is_some_and(|at| *at >= visible);
        if pop.invisible_for.is_some() {
            sequencing.check_feature_level(&Change::Pop(Vec::new()))?;
        }
        drop(sequencing);
        if pop.invisible_for.is_some() && !survey.unstarted.is_empty() {
            let is_within_reach = max_tier == ReadTier::Disk;
            is_within_reach.then(|| self.start_popping(pop, &survey.unstarted, now)).transpose()?;
            let shortfall = Some(if is_within_reach { Shortfall::Unfinished } else { Shortfall::OutOfReach });
            return Ok(Popped { shortfall, survey, ..Popped::default() });
        }

        let popped = Popped { popped_at: now, needs_verdict, ..Popped::default() };
        let mut taking = Taking { store: self, pop, max_tier, now, steady_now: now - skew, accept, popped, bytes: 0 };
        for receipts in pop.repeated.chunk_by(|one, other| (one.queue, &one.topic) == (other.queue, &other.topic)) {
            taking.take_turn(|taking| taking.take_repeated(receipts));
        }
        if !taking.popped.messages.is_empty() {
            // Its own leases block the queue, but not for this pop, so what lies behind them counts as unseen.
            return Ok(Popped { survey: self.survey(pop.group, pop.topic, only, false, now), ..taking.popped });
        }
        if taking.popped.shortfall.is_none() {
            for (queue, new) in turns(&survey, pop.queues) {
                taking.take_turn(|taking| match new {
                    None => taking.take_due(queue),
                    Some(new) => taking.take_new(queue, new),
                });
                // Going on would let other messages get ahead of those that are merely further away.
                let is_strict = matches!(pop.queues, QueueChoice::HighestFirst | QueueChoice::LowestFirst);
                match taking.popped.shortfall {
                    Some(Shortfall::OutOfReach | Shortfall::LacksDeadLetterTopic) => break,
                    Some(Shortfall::Unfinished) if is_strict => break,
                    _ => {}
                }
            }
        }
        Ok(Popped { survey, ..taking.popped })
    }
}

/// Each queue's messages that are due again, or with `Some` its new ones, in the order in which they are taken.
fn turns(survey: &Survey, choice: QueueChoice) -> Vec<(&PopQueue, Option<NewMessages>)> {
    let due = survey.due.iter().map(|queue| (queue, None));
    let mut turns: Vec<_> = due.chain(survey.new.iter().map(|(queue, new)| (queue, Some(*new)))).collect();
    match choice {
        QueueChoice::Only(_) => {}
        QueueChoice::Any(first) => {
            let (due, new) = turns.split_at_mut(survey.due.len());
            [due, new].into_iter().for_each(|part| part.rotate_left(first.checked_rem(part.len()).unwrap_or(0)));
        }
        QueueChoice::HighestFirst => turns.sort_by_key(|(queue, _)| (queue.retry_topic.is_some(), Reverse(queue.id))),
        QueueChoice::LowestFirst => turns.sort_by_key(|(queue, _)| (queue.retry_topic.is_some(), queue.id)),
    }
    turns
}

impl<'a> Taking<'a> {
    /// Trouble with one queue does not hold up the others, nor take back what is leased already.
    fn take_turn(&mut self, take: impl FnOnce(&mut Self) -> Result<()>) {
        if self.room() > 0
            && let Err(error) = take(self)
        {
            self.popped.fall_short(Shortfall::Failed(error));
        }
    }

    fn room(&self) -> usize {
        let is_full = !self.popped.messages.is_empty() && self.bytes >= self.pop.max_bytes;
        if is_full { 0 } else { self.pop.max_messages - self.popped.messages.len() }
    }

    fn take_due(&mut self, queue: &PopQueue) -> Result<()> {
        let (room, now) = (self.room(), self.steady_now);
        self.take_pending(queue, false, |leases| leases.due(now).take(room).collect())
    }

    fn take_repeated(&mut self, receipts: &[LeaseReceipt]) -> Result<()> {
        let (LeaseReceipt { topic, queue, .. }, room) = (&receipts[0], self.room());
        let queue = PopQueue { retry_topic: (topic != self.pop.topic).then(|| topic.clone()), id: *queue };
        self.take_pending(&queue, true, |leases| {
            let valid = receipts.iter().filter_map(|receipt| match leases.status(receipt.offset, receipt.popped_at) {
                ReceiptStatus::Valid(lease) if !leases.is_overtaken(lease) => Some((receipt.offset, lease)),
                _ => None,
            });
            valid.take(room).collect()
        })
    }

    /// Delivers the pending messages that `choose` names, or the first of them.
    fn take_pending(
        &mut self,
        queue: &PopQueue,
        is_repeat: bool,
        choose: impl Fn(&QueueLeases) -> Vec<(QueueOffset, Lease)>,
    ) -> Result<()> {
        let place @ (group, topic, id) = (self.pop.group, queue.topic(self.pop.topic), queue.id);
        let chosen = |state: &State| -> Vec<_> {
            let leases = state.leases.get(group, topic, id).into_iter();
            let of = |leases| choose(leases).into_iter().map(move |it| PendingMessage::new(place, leases, it));
            leases.flat_map(of).collect()
        };
        let wanted = chosen(&self.store.state());
        if wanted.is_empty() {
            return if is_repeat { Ok(()) } else { self.stop_short(Shortfall::Unfinished) };
        }
        let mut records =
            self.store.read_pending(&wanted, self.pop.max_bytes.saturating_sub(self.bytes), self.max_tier)?;
        if records.is_empty() && self.max_tier != ReadTier::Disk {
            return self.stop_short(Shortfall::OutOfReach);
        }
        let first_missing = records.iter().position(Option::is_none);
        // What the filter rejects is done with, as what is lost is.
        for record in &mut records {
            record.take_if(|record| self.pop.filter.is_some_and(|it| !it.accepts(parse(record).message.properties)));
        }
        let accepted = self.count_accepted(records.iter().map(Option::as_ref));
        records.truncate(accepted);

        let mut sequencer = self.sequencer()?;
        let unchanged = match &sequencer {
            Some(sequencer) => chosen(sequencer.state()).iter().zip(&wanted).take_while(|(is, was)| is == was).count(),
            None => wanted.len(),
        };
        if let Some(lost) = first_missing.filter(|index| *index < unchanged && sequencer.is_some()) {
            let offset = wanted[lost].offset;
            tracing::error!(
                "message {offset} of queue {id} of topic {topic} is lost before group {group} has acknowledged it"
            );
        }
        if self.popped.messages.is_empty() {
            let latest = wanted.iter().map(|pending| pending.lease.popped_at.saturating_add(1)).max();
            self.popped.popped_at = self.popped.popped_at.max(latest.unwrap_or_default());
        }
        let (mut change, mut messages, read) = (PopChange::new(group, topic, id), Vec::new(), records.len());
        let mut begun = Vec::new();
        for (pending @ &PendingMessage { offset, lease, .. }, record) in wanted[..unchanged].iter().zip(records) {
            let Some(record) = record else {
                change.finish(offset);
                continue;
            };
            // A message never has the same receipt twice.
            if lease.popped_at >= self.popped.popped_at {
                break;
            }
            let lease = Lease { is_suspended: lease.is_suspended || is_repeat, ..lease };
            // A consumer need not get to the messages behind a group's first, so those do not use up their retries.
            let is_behind = lease.message_group.is_ordered() && begun.contains(&lease.message_group);
            if !is_behind && self.is_exhausted(queue, lease, &record) {
                let (Some(sequencer), to) = (&mut sequencer, names::dead_letter_topic(group)) else { continue };
                if sequencer.state().topic(&to).is_none() {
                    self.popped.fall_short(Shortfall::LacksDeadLetterTopic);
                    break;
                }
                // One that cannot become a dead letter is delivered once more.
                if sequencer.move_pending(pending, &record, &to).is_ok() {
                    self.popped.dead_letters += 1;
                    continue;
                }
            }
            begun.extend(lease.message_group.is_ordered().then_some(lease.message_group));
            change.lease(offset, Lease { is_suspended: is_behind, ..self.delivered(lease) });
            let (redeliveries, is_as_stored) = (lease.counted_deliveries(), pending.copy.is_none());
            messages.push(PoppedMessage {
                record,
                is_as_stored,
                topic: topic.clone(),
                queue: id,
                offset,
                redeliveries,
            });
        }
        if messages.len() < read {
            self.popped.fall_short(Shortfall::Unfinished);
        }
        self.popped.needs_verdict |= wanted.iter().any(|pending| pending.lease.message_group.is_ordered());
        if let Some(sequencer) = sequencer.as_mut().filter(|_| !change.steps.is_empty()) {
            sequencer.change(&Change::Pop(vec![change]))?;
        }
        self.add(messages);
        Ok(())
    }

    fn take_new(&mut self, queue: &PopQueue, new: NewMessages) -> Result<()> {
        let (group, topic, id) = (self.pop.group, queue.topic(self.pop.topic), queue.id);
        if new.pending >= self.pop.max_pending {
            return self.stop_short(Shortfall::TooManyPending);
        }
        let looks_ahead = self.pop.is_ordered && new.pending > 0 && self.max_tier == ReadTier::Disk;
        let (max_messages, max_bytes) =
            (if looks_ahead { LOOK_AHEAD } else { self.room() }, self.pop.max_bytes.saturating_sub(self.bytes));
        let pull = Pull { topic, queue: id, from: new.first, max_messages, max_bytes, filter: self.pop.filter };
        let Some(Found { mut records, next: read_until, bounds }) = self.store.read(&pull, self.max_tier)? else {
            return self.stop_short(Shortfall::OutOfReach);
        };
        let accepted = self.count_accepted(records.iter().map(Some));
        let groups: Vec<_> = (records[..accepted].iter().filter(|_| self.pop.is_ordered))
            .map(|record| MessageGroup::of(parse(record).message.properties))
            .collect();

        let mut sequencer = self.sequencer()?;
        let looked_at = sequencer.is_none().then(|| self.store.state().clone());
        let state = sequencer.as_ref().map(Sequencer::state).or(looked_at.as_ref()).expect("it is one or the other");
        let leases = state.leases_in(group, topic, id).filter(|_| new.first >= bounds.start);
        let Some(leases) = leases.or(looked_at.as_ref().map(|_| Default::default())).filter(|leases| {
            let is_of_topic = |first: &Bytes| state.keeps(topic, Record::offsets_of(first).0);
            leases.next() == new.next && records.first().is_none_or(is_of_topic)
        }) else {
            return self.stop_short(Shortfall::Unfinished);
        };
        let spare = self.pop.max_pending.saturating_sub(leases.pending());
        let spare = spare.min(MAX_PENDING.saturating_sub(state.leases.pending())) as usize;
        if spare < accepted {
            self.popped.fall_short(Shortfall::TooManyPending);
        }
        let turns = match self.pop.is_ordered {
            true => leases.take_in_order(groups.into_iter().take(spare), self.room()),
            false => vec![Turn::Deliver(MessageGroup::UNORDERED); accepted.min(spare)],
        };
        let end = records.get(turns.len()).map_or(read_until, |left| Record::offsets_of(left).1);
        records.truncate(turns.len());

        let (mut change, mut messages) = (PopChange::new(group, topic, id), Vec::with_capacity(turns.len()));
        change.steps.push(PopStep::Advance(new.next..end));
        let deleting_before = sequencer.as_ref().map(|it| it.sequencing.deleting_before).unwrap_or_default();
        let (expiring_before, mut expiring) = (state.expiring_before.max(deleting_before), Vec::new());
        for (turn, record) in turns.into_iter().zip(records) {
            let (log_offset, offset) = Record::offsets_of(&record);
            expiring.extend((log_offset < expiring_before).then(|| (offset, record.clone())));
            match turn {
                Turn::Wait(message_group) => change.lease(offset, Lease::waiting(message_group, self.steady_now)),
                Turn::Deliver(message_group) => {
                    change.lease(offset, self.delivered(Lease::waiting(message_group, self.steady_now)));
                    messages.push(PoppedMessage {
                        record,
                        is_as_stored: true,
                        topic: topic.clone(),
                        queue: id,
                        offset,
                        redeliveries: 0,
                    });
                }
            }
        }
        if let Some(sequencer) = sequencer.as_mut().filter(|_| end > new.next) {
            sequencer.change(&Change::Pop(vec![change]))?;
            self.popped.advanced += end - new.first;
            for (offset, record) in expiring {
                sequencer.copy_leased(LeasedMessage { group, topic, queue: id, offset }, &record)?;
            }
        }
        if messages.len() < self.room() && end > new.first && end < bounds.visible {
            self.popped.fall_short(Shortfall::Unfinished);
        }
        self.popped.needs_verdict |= self.pop.is_ordered;
        self.add(messages);
        Ok(())
    }

    fn stop_short(&mut self, cause: Shortfall) -> Result<()> {
        self.popped.fall_short(cause);
        Ok(())
    }

    /// `None` for a pop that only looks.
    fn sequencer(&self) -> Result<Option<Sequencer<'a>>> {
        self.pop.invisible_for.map(|_| self.store.sequencer(self.now)).transpose()
    }

    fn count_accepted<'r>(&mut self, records: impl ExactSizeIterator<Item = Option<&'r Bytes>>) -> usize {
        let offered = records.len();
        let accepted = records.take_while(|record| record.is_none_or(|record| (self.accept)(record))).count();
        if accepted < offered {
            self.popped.fall_short(Shortfall::Declined);
        }
        accepted
    }

    fn is_exhausted(&self, queue: &PopQueue, lease: Lease, record: &Bytes) -> bool {
        let under_apache = queue.retry_topic.as_ref().map_or(0, |_| parse(record).message.reconsume_times.max(0));
        let deliveries = under_apache as u32 + u32::from(lease.counted_deliveries());
        self.pop.max_redeliveries.is_some_and(|most| deliveries > most)
    }

    fn delivered(&self, lease: Lease) -> Lease {
        lease.delivered(self.popped.popped_at, deadline(self.steady_now, self.pop.invisible_for.unwrap_or(0)))
    }

    fn add(&mut self, mut messages: Vec<PoppedMessage>) {
        self.bytes += messages.iter().map(|message| message.record.len()).sum::<usize>();
        self.popped.messages.append(&mut messages);
    }
}

fn parse(record: &Bytes) -> Record<'_> {
    Record::parse(record).expect("it parsed when it was read")
}
