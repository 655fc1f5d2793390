//! What goes on in a broker beside replication: sends, reads, pops, timers, checkpoints and retention.

use std::rc::Rc;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::{GroupConfig, TopicConfig};
use sprocket_protocol::names::{DELAY_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::{KEYS, PropertiesBuf, REAL_QUEUE, REAL_TOPIC, SHARDING_KEY, TIMER_DUE, UNIQUE_KEY};
use sprocket_protocol::record::{Message, RecordCrc};
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::{DamageReport, Expiry, Pull, ReadTier, Result, Store};
use tokio::time::sleep;

use crate::broker::Broker;
use crate::chance;
use crate::damage::{self, LossCause};
use crate::ledger::PromiseKind;
use crate::poppers::Hidden;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const QUEUES: u32 = 2;
const SCRUB_BUDGET: u64 = 1 << 20;

/// How far a consumer has read each queue, and after how many of the broker's suspensions that was.
#[derive(Default)]
struct Cursors([QueueOffset; QUEUES as usize], u64);

impl Broker {
    pub(crate) fn start_work(self: &Rc<Self>) {
        self.every(self.world.plan.max_send_interval, |broker| {
            if broker.world.is_sending.get() && broker.replica.admit().is_ok() {
                (0..chance::one_of(&[1, 1, 1, 5])).try_for_each(|_| broker.send())?;
            }
            Ok(())
        });
        self.every(400, |broker| broker.store.maintain(broker.world.now(broker.node)));
        self.every(400, |broker| match broker.store.is_leading() {
            true => broker.store.deliver_due(broker.world.now(broker.node)).map(drop),
            false => Ok(()),
        });
        let mut hidden = Hidden::default();
        self.every(self.world.plan.max_send_interval.min(250), move |broker| broker.serve_poppers(&mut hidden));
        let mut counted = (0, 0);
        self.every(chance::one_of(&[100, 600]), move |broker| {
            let DamageReport { repaired_records, lost_count, .. } = broker.store.damage();
            let (repaired, lost) = std::mem::replace(&mut counted, (repaired_records, lost_count));
            broker.world.count("records repaired", repaired_records - repaired);
            broker.world.count("holes given up", lost_count - lost);
            broker.store.rebuild_queue_files();
            broker.store.scrub(SCRUB_BUDGET, broker.world.now(broker.node)).map(drop)
        });
        let mut cursors = Cursors::default();
        self.every(100, move |broker| {
            broker.consume(&mut cursors)?;
            // Right after the reading, so that nothing expires unread.
            if chance::percent(5) && broker.world.is_sending.get() {
                let expiry = Expiry { max_bytes: Some(broker.world.plan.retained_bytes), ..Expiry::default() };
                let expire = || broker.store.expire(expiry, broker.world.now(broker.node));
                let deleted = damage::watch(&broker.world, broker.node, LossCause::Expiry, expire)?;
                broker.world.count("log files expired", deleted);
            }
            Ok(())
        });
    }

    fn every(self: &Rc<Self>, most_millis: u64, mut step: impl FnMut(&Self) -> Result<()> + 'static) {
        let broker = self.clone();
        self.process.spawn(async move {
            loop {
                sleep(chance::millis(1..most_millis)).await;
                if !broker.is_suspended.get() {
                    broker.note_role();
                    broker.expect(step(&broker));
                    if broker.store.is_leading() {
                        broker.has_work.notify_one();
                    }
                }
            }
        });
    }

    fn send(&self) -> Result<()> {
        let (now, queue) = (self.world.now(self.node), chance::below(QUEUES.into()) as u32);
        let mut sequencer = self.store.sequencer(now)?;
        if sequencer.state().topic(TOPIC).is_none() {
            sequencer.change(&Change::PutTopic(TopicConfig::new(TOPIC, QUEUES, 6)))?;
        }
        let name = format!("m{}", self.world.count("sends", 1));
        let properties =
            PropertiesBuf::default().with(UNIQUE_KEY, &name).with(KEYS, "k").with(SHARDING_KEY, chance::below(4));
        let held = || PropertiesBuf::default().with(UNIQUE_KEY, &name).with(REAL_TOPIC, TOPIC).with(REAL_QUEUE, queue);
        let (topic, queue, properties) = match chance::below(20) {
            0 | 1 => (TIMER_TOPIC, 0, held().with(TIMER_DUE, now + chance::one_of(&[100, 2000, 12_000]))),
            2 => (DELAY_TOPIC, 0, held()),
            3 | 4 => return sequencer.change(&any_change(queue)),
            _ => (TOPIC, queue, properties),
        };
        let body = name + &".".repeat(chance::one_of(&[0, 0, 0, 300]));
        let message = Message { queue, properties: properties.view(), ..Message::new(topic, body.as_bytes()) };
        let start = sequencer.append(&message)?.log_offset;
        self.open.borrow_mut().push(start..start + message.record_size(RecordCrc::Present) as u64);
        Ok(())
    }

    /// Reads whatever a pull could get, on a master or a slave.
    fn consume(&self, cursors: &mut Cursors) -> Result<()> {
        if cursors.1 != self.suspensions.get() {
            *cursors = Cursors(Default::default(), self.suspensions.get());
        }
        let is_readable = self.store.is_readable();
        for (queue, cursor) in (0..).zip(&mut cursors.0) {
            let (records, next) = read(&self.store, queue, *cursor)?;
            let (epoch, mut ledger) = (self.epoch(), self.world.ledger.borrow_mut());
            for record in records {
                ledger.note_delivery(&record);
                if is_readable {
                    ledger.promise(PromiseKind::Readable, self.node, epoch, record);
                    *cursor = next;
                }
            }
        }
        Ok(())
    }
}

/// The visible records from `from` on, and where they end.
pub(crate) fn read(store: &Store, queue: u32, from: QueueOffset) -> Result<(Vec<Vec<u8>>, QueueOffset)> {
    let bounds = store.bounds(TOPIC, queue);
    let (mut records, mut from) = (Vec::new(), from.max(bounds.start));
    while from < bounds.visible {
        let pull = Pull { topic: TOPIC, queue, from, max_messages: 32, max_bytes: 1 << 20, filter: None };
        let found = store.read(&pull, ReadTier::Disk)?.unwrap();
        assert!(found.next > from, "a pull makes no progress");
        records.extend(found.records.iter().map(|bytes| bytes.to_vec()));
        from = found.next;
    }
    Ok((records, from))
}

fn any_change(queue: u32) -> Change {
    let group = chance::one_of(&["G", "H"]);
    let queues = [(queue, QueueOffset(chance::below(50)))].into();
    match chance::below(6) {
        0 => Change::PutGroup(GroupConfig::new(group)),
        1 => Change::DeleteGroup { group: group.into(), with_offsets: true },
        2 => Change::PutTopic(TopicConfig::new("spare", 1, 6)),
        3 => Change::DeleteTopic("spare".into()),
        _ => Change::Commit(vec![CommittedOffsets { group: group.into(), topic: TOPIC.into(), queues }]),
    }
}
