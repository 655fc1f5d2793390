//! What POP groups hold, given the records that were written; and what those records may do to it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use sprocket_protocol::names::LEASED_TOPIC;
use sprocket_protocol::record::Record;
use sprocket_state::{Change, Lease, LeasedMessage, PopChange, PopStep};

use crate::model::{Queue, Written};

/// A message that is delivered more often becomes a dead letter.
pub(crate) const MAX_DELIVERIES: u16 = 3;

pub(crate) type Place = (String, Queue);

#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub(crate) next: u64,
    pub(crate) pending: BTreeMap<u64, Pending>,
    copied_until: u64,
}

#[derive(Clone)]
pub(crate) struct Pending {
    pub(crate) lease: Lease,
    pub(crate) message: Rc<Written>,
    /// The message, or its latest copy.
    pub(crate) stored: Rc<Written>,
}

/// What gives a record the right to finish a message.
#[derive(Default)]
pub(crate) struct Excuses {
    /// Groups and bodies for which a consumer has sent a valid ack.
    pub(crate) acked: BTreeSet<(String, Vec<u8>)>,
    /// Messages before this log offset may expire, unless they are popped.
    pub(crate) unexpired_from: u64,
}

impl Progress {
    pub(crate) fn floor(&self) -> u64 {
        self.pending.range(self.copied_until..).next().map_or(self.next, |(offset, _)| *offset)
    }
}

fn place_of(group: &str, topic: &str, queue: u32) -> Place {
    (group.into(), (topic.into(), queue))
}

/// Returns the places that it has changed.
pub(crate) fn apply(
    pops: &mut BTreeMap<Place, Progress>,
    queues: &BTreeMap<Queue, Vec<Rc<Written>>>,
    record: &Rc<Written>,
) -> Vec<Place> {
    let mut changed = Vec::new();
    match (&record.change, record.leased.as_deref().and_then(LeasedMessage::parse)) {
        (Some(Change::DeleteTopic(topic)), _) => pops.retain(|(_, (of, _)), _| **of != **topic),
        (Some(Change::Reset(starts)), _) => {
            for (start, (queue, offset)) in starts.iter().flat_map(|it| it.queues.iter().map(move |at| (it, at))) {
                changed.push(place_of(&start.group, &start.topic, *queue));
                let before =
                    pops.insert(changed[changed.len() - 1].clone(), Progress { next: offset.0, ..Progress::default() });
                assert!(before.is_none(), "a group that has begun begins again");
            }
        }
        (Some(Change::Pop(changes)), _) => {
            for PopChange { group, topic, queue, steps } in changes {
                let place = place_of(group, topic, *queue);
                let progress = pops.get_mut(&place).expect("the group has begun");
                steps.iter().for_each(|step| apply_step(progress, &queues[&place.1], step));
                changed.push(place);
            }
        }
        (_, Some(LeasedMessage { group, topic, queue, offset })) => {
            let progress = pops.get_mut(&place_of(group, topic, queue)).expect("the group has begun");
            let mut pending = progress.pending.remove(&offset.0).expect("only a pending message is copied");
            if record.topic() == LEASED_TOPIC {
                assert_eq!(Record::parse(&record.body).unwrap().message.body.bytes, pending.message.body);
                (pending.stored, progress.copied_until) = (record.clone(), progress.copied_until.max(offset.0 + 1));
                progress.pending.insert(offset.0, pending);
            } else {
                assert!(record.body == pending.message.body && record.topic() == format!("%DLQ%{group}"));
                assert!(pending.lease.deliveries >= MAX_DELIVERIES, "a message dies before its time");
            }
            changed.push(place_of(group, topic, queue));
        }
        _ => {}
    }
    changed
}

fn apply_step(progress: &mut Progress, queue: &[Rc<Written>], step: &PopStep) {
    match step {
        PopStep::Advance(range) => {
            assert_eq!(range.start.0, progress.next, "a pop does not go on where the last one ended");
            progress.next = range.end.0;
        }
        PopStep::Lease { first, count, lease } => {
            for offset in (first.0..).take((*count).into()) {
                let message = &queue[offset as usize];
                let new = || Pending { lease: *lease, message: message.clone(), stored: message.clone() };
                progress.pending.entry(offset).or_insert_with(new).lease = *lease;
            }
        }
        PopStep::Finish(range) => progress.pending.retain(|offset, _| !(range.start.0..range.end.0).contains(offset)),
    }
}

/// Nothing is done with that was not acknowledged, unless it expired unseen; and nothing that is done with is leased.
pub(crate) fn check(
    pops: &BTreeMap<Place, Progress>,
    queues: &BTreeMap<Queue, Vec<Rc<Written>>>,
    record: &Written,
    excuses: &Excuses,
) {
    let has_expired = |queue: &Queue, offset: u64| queues[queue][offset as usize].offset < excuses.unexpired_from;
    if let Some(Change::Reset(starts)) = &record.change {
        for (start, (queue, offset)) in starts.iter().flat_map(|it| it.queues.iter().map(move |at| (it, at))) {
            assert!((0..offset.0).all(|it| has_expired(&(start.topic.to_string(), *queue), it)), "a start skips");
        }
    }
    let Some(Change::Pop(changes)) = &record.change else { return };
    for PopChange { group, topic, queue, steps } in changes {
        let place = place_of(group, topic, *queue);
        let (before, mut after) = (&pops[&place], pops[&place].clone());
        steps.iter().for_each(|step| apply_step(&mut after, &queues[&place.1], step));
        for (offset, pending) in before.pending.iter().filter(|(offset, _)| !after.pending.contains_key(offset)) {
            let is_acked = excuses.acked.contains(&(group.to_string(), pending.message.body.clone()));
            assert!(is_acked, "message {offset} of {place:?} is lost without an ack");
        }
        let mut passed = (before.next..after.next).filter(|offset| !after.pending.contains_key(offset));
        assert!(passed.all(|offset| has_expired(&place.1, offset)), "a message of {place:?} is skipped");
        let is_open = |offset: &u64| before.pending.contains_key(offset) || *offset >= before.next;
        assert!(after.pending.keys().all(is_open), "a message of {place:?} is leased after its ack");
    }
}
