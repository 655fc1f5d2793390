//! POP consumers that keep their receipts while the store under them crashes. Group `F` pops in order, and `P` not.

use std::collections::BTreeMap;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::record::Record;
use sprocket_protocol::{Millis, Name, names};
use sprocket_state::{Change, ReceiptStatus};
use sprocket_store::{LeaseReceipt, Pop, PoppedMessage, QueueChoice, ReadTier, Result, Shortfall, Store};

use crate::model::Written;
use crate::pop_model::{MAX_DELIVERIES, Place, Progress};
use crate::schedule::Schedule;
use crate::steps::TOPICS;

#[derive(Default)]
pub(crate) struct Poppers {
    /// Old ones stay, and so get stale.
    receipts: Vec<LeaseReceipt>,
    /// By group and body, until when the running store has promised to hide a message. It is by a clock that is never set.
    pub(crate) hidden: BTreeMap<(Name, Vec<u8>), Millis>,
}

fn place_of(receipt: &LeaseReceipt) -> Place {
    (receipt.group.to_string(), (receipt.topic.to_string(), receipt.queue))
}

fn must_keep_order(one: &Written, other: &Written) -> bool {
    one.message_group.is_none() || other.message_group.is_none() || one.message_group == other.message_group
}

impl Schedule {
    pub(crate) fn pop(&mut self, store: &Store) -> Result<()> {
        let (group, topic) = (self.random.one_of(&["P", "F"]), self.random.one_of(&TOPICS));
        let invisible_for = self.random.one_of(&[0, 100, 2000, 60_000]);
        self.pop_from(store, (&group.into(), &topic.into()), invisible_for).map(drop)
    }

    /// With a recent receipt, as a rule.
    pub(crate) fn answer_pop(&mut self, store: &Store) -> Result<()> {
        let recent = self.random.one_of(&[3, 10, 100]);
        let Some(receipt) = self.random.pick(self.poppers.receipts.iter().rev().take(recent)).cloned() else {
            return Ok(());
        };
        if self.random.percent(75) { self.ack(store, receipt) } else { self.extend(store, receipt) }
    }

    /// Each group gets all that it has not acknowledged, and all that it has not seen.
    pub(crate) fn drain_pops(&mut self, store: &Store) -> Result<()> {
        // If the clock was set back while the store was closed, time counts only from its first reading.
        self.now += 200_000;
        self.read_clocks(store)?;
        self.deliver(store)?;
        for (group, topic) in ["P", "F"].into_iter().flat_map(|group| TOPICS.map(|topic| (group, topic))) {
            while let receipts @ [_, ..] = &self.pop_from(store, (&group.into(), &topic.into()), 1000)?[..] {
                receipts.iter().try_for_each(|receipt| self.ack(store, receipt.clone()))?;
            }
        }
        self.close_batch(store)?;
        for ((group, queue), Progress { next, pending, .. }) in &self.model.world.pops {
            let bounds = store.bounds(&queue.0, queue.1);
            assert!(
                pending.is_empty() && bounds.start.0.max(*next) == bounds.end.0,
                "{group} is stuck in {queue:?}: {next}, {:?}, {bounds:?}",
                pending.keys()
            );
        }
        Ok(())
    }

    fn pop_from(
        &mut self,
        store: &Store,
        (group, topic): (&Name, &Name),
        invisible_for: Millis,
    ) -> Result<Vec<LeaseReceipt>> {
        let pop = Pop {
            group,
            topic,
            queues: QueueChoice::Any(self.random.below(9) as usize),
            is_ordered: **group == *"F",
            starts_at_first: true,
            max_messages: self.random.one_of(&[1, 3, 32]),
            max_bytes: self.random.one_of(&[300, 1 << 20]),
            filter: None,
            invisible_for: Some(invisible_for),
            max_pending: 1 << 20,
            max_redeliveries: Some(u32::from(MAX_DELIVERIES) - 1),
            repeated: &[],
        };
        for _ in 0..1000 {
            self.close_batch(store)?;
            store.publish(store.marks().written);
            let mut popped = store.pop(&pop, ReadTier::Disk, self.now, &mut |_| true)?;
            let receipts = Vec::from_iter(popped.receipts(group));
            self.check_delivery(group, &popped.messages, invisible_for);
            assert!(
                popped.messages.is_empty() || popped.needs_verdict || !pop.is_ordered,
                "an ordered lease is not waited for"
            );
            self.poppers.receipts.extend(receipts.clone());
            match popped.shortfall.take() {
                Some(Shortfall::Failed(error)) => return Err(error),
                _ if !receipts.is_empty() => return Ok(receipts),
                Some(Shortfall::LacksDeadLetterTopic) => {
                    self.journal(store, Change::PutTopic(TopicConfig::new(&names::dead_letter_topic(group), 1, 6)))?;
                }
                Some(Shortfall::Unfinished) => {}
                None => return Ok(receipts),
                Some(other) => panic!("{other:?}"),
            }
        }
        panic!("a pop makes no progress");
    }

    /// The model has yet to see the pop's records, unless the store had to write some.
    fn check_delivery(&mut self, group: &Name, messages: &[PoppedMessage], invisible_for: Millis) {
        let (world, true_now) = (&self.model.world, self.now - self.stepped);
        let is_hidden = |message: &Written| {
            self.poppers.hidden.get(&(group.clone(), message.body.clone())).is_some_and(|until| true_now < *until)
        };
        for (index, PoppedMessage { record, topic, queue, offset, redeliveries, .. }) in messages.iter().enumerate() {
            let (group, queue) = (group.to_string(), (topic.to_string(), *queue));
            let (progress, message) =
                (&world.pops[&(group.clone(), queue.clone())], &world.queues[&queue][offset.0 as usize]);
            let (found, pending) = (Record::parse(record).unwrap(), progress.pending.get(&offset.0));
            assert_eq!(
                (found.message.body.bytes, found.message.topic, found.placement.queue_offset),
                (&message.body[..], &**topic, *offset)
            );
            assert!(pending.is_some() || offset.0 >= progress.next, "{offset} of {queue:?} returns after its ack");
            assert_eq!(*redeliveries, pending.map_or(0, |pending| pending.lease.counted_deliveries()));
            assert!(!is_hidden(message), "{offset} of {queue:?} is held by two consumers");
            if group == "F" {
                let is_before =
                    |other: &u64| messages[..index].iter().any(|it| (it.queue, it.offset.0) == (queue.1, *other));
                for (other, pending) in progress.pending.iter().filter(|(_, it)| must_keep_order(&it.message, message))
                {
                    let is_dead = pending.lease.deliveries >= MAX_DELIVERIES;
                    assert!(
                        *other >= offset.0 || is_before(other) || is_dead,
                        "{offset} of {queue:?} overtakes {other}"
                    );
                    assert!(!is_hidden(&pending.message), "{offset} and {other} of {queue:?} are with two consumers");
                }
                let new = (progress.next..offset.0).map(|other| (other, &world.queues[&queue][other as usize]));
                let mut earlier =
                    new.filter(|(_, it)| it.offset >= self.promised.unexpired_from && must_keep_order(it, message));
                assert!(earlier.all(|(other, _)| is_before(&other)), "{offset} of {queue:?} overtakes a new message");
            }
        }
        let bodies = messages.iter().map(|it| Record::parse(&it.record).unwrap().message.body.bytes.to_vec());
        self.poppers.hidden.extend(bodies.map(|body| ((group.clone(), body), true_now + invisible_for)));
    }

    /// The group and the body of the message that the receipt is valid for.
    fn leased_by(&self, receipt: &LeaseReceipt) -> Option<(Name, Vec<u8>)> {
        let pending = self.model.world.pops.get(&place_of(receipt))?.pending.get(&receipt.offset.0)?;
        (pending.lease.popped_at == receipt.popped_at).then(|| (receipt.group.clone(), pending.message.body.clone()))
    }

    fn ack(&mut self, store: &Store, receipt: LeaseReceipt) -> Result<()> {
        self.close_batch(store)?;
        let (leased, progress) = (self.leased_by(&receipt), self.model.world.pops.get(&place_of(&receipt)));
        let is_done =
            progress.is_some_and(|it| receipt.offset.0 < it.next && !it.pending.contains_key(&receipt.offset.0));
        self.model.excuses.acked.extend(leased.clone().map(|(group, body)| (group.to_string(), body)));
        let status = store.acknowledge(std::slice::from_ref(&receipt), self.now)?[0];
        assert_eq!(
            (matches!(status, ReceiptStatus::Valid(_)), status == ReceiptStatus::Done),
            (leased.is_some(), is_done)
        );
        leased.map(|message| self.poppers.hidden.remove(&message));
        self.close_batch(store)?;
        assert!(self.leased_by(&receipt).is_none(), "an ack is not recorded");
        Ok(())
    }

    fn extend(&mut self, store: &Store, receipt: LeaseReceipt) -> Result<()> {
        self.close_batch(store)?;
        let (leased, invisible_for) = (self.leased_by(&receipt), self.random.one_of(&[0, 700, 60_000]));
        let Some(extension) = store.extend(&receipt, invisible_for, false, self.now)? else {
            assert!(leased.is_none() || *receipt.group == *"F", "a valid receipt is refused");
            return Ok(());
        };
        self.poppers.hidden.insert(leased.expect("a stale receipt is taken"), self.now - self.stepped + invisible_for);
        self.poppers.receipts.push(LeaseReceipt { popped_at: extension.popped_at, ..receipt });
        Ok(())
    }
}
