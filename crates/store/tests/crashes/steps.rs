//! What a broker asks of its store.

use std::rc::Rc;

use sprocket_protocol::bodies::{GroupConfig, TopicConfig};
use sprocket_protocol::names::{DELAY_TOPIC, HALF_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::{
    KEYS, PropertiesBuf, REAL_QUEUE, REAL_TOPIC, SHARDING_KEY, TAGS, TIMER_DUE, UNIQUE_KEY,
};
use sprocket_protocol::record::{Message, Placement};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::{Decision, Draft, Error, Expiry, Result, Stage, Store};

use crate::model::{Sequenced, Wish, Written};
use crate::schedule::Schedule;

pub(crate) type Step = fn(&mut Schedule, &Store) -> Result<()>;

/// Each with its name and how often it comes.
pub(crate) const STEPS: &[(&str, u64, Step)] = &[
    ("send", 24, Schedule::send),
    ("hold", 12, Schedule::hold),
    ("change", 10, Schedule::change),
    ("close_batch", 6, Schedule::close_batch),
    ("sync", 6, Schedule::sync),
    ("publish", 3, Schedule::publish),
    ("deliver", 4, Schedule::deliver),
    ("recall", 2, Schedule::recall),
    ("decide", 3, Schedule::decide),
    ("maintain", 6, |schedule, store| store.maintain(schedule.now)),
    ("mend", 2, |_, store| {
        store.rebuild_queue_files();
        Ok(())
    }),
    ("scrub", 6, Schedule::scrub),
    ("checkpoint", 5, Schedule::checkpoint),
    ("expire", 3, Schedule::expire),
    ("truncate", 1, Schedule::truncate),
    ("audit", 1, Schedule::audit),
    ("consume", 10, Schedule::consume),
    ("pop", 12, Schedule::pop),
    ("answer_pop", 10, Schedule::answer_pop),
    ("step_clock", 1, Schedule::step_clock),
    ("remove_log_file", 1, Schedule::remove_log_file),
    ("remove_derived_file", 3, Schedule::remove_derived_file),
    ("empty_full_disk", 2, Schedule::empty_full_disk),
];

pub(crate) const TOPICS: [&str; 3] = ["Aa", "BB", "C"];

impl Schedule {
    pub(crate) fn send(&mut self, store: &Store) -> Result<()> {
        let (topic, queue) = (self.random.one_of(&TOPICS), self.random.below(self.queues) as u32);
        let count = self.random.one_of(&[1, 1, 2, 4]);
        let contents: Vec<_> = (0..count).map(|_| self.contents()).collect();
        self.append(store, topic, queue, &contents)
    }

    fn hold(&mut self, store: &Store) -> Result<()> {
        let (body, properties) = self.contents();
        let properties = properties.with(REAL_TOPIC, self.random.one_of(&TOPICS)).with(REAL_QUEUE, 0);
        let (level, due) = (self.random.below(2) as u32, self.now + self.random.one_of(&[-500, 1, 400, 3000, 50_000]));
        match self.random.below(4) {
            0 => self.append(store, DELAY_TOPIC, level, &[(body, properties)]),
            1 => self.append(store, HALF_TOPIC, 0, &[(body, properties)]),
            _ => self.append(store, TIMER_TOPIC, 0, &[(body, properties.with(TIMER_DUE, due))]),
        }
    }

    /// A body that no other message has, and its properties. Equal sizes make stale records line up with new ones.
    fn contents(&mut self) -> (String, PropertiesBuf) {
        self.messages += 1;
        let (name, padding) = (format!("m{:04}", self.messages), self.random.one_of(&self.paddings));
        let properties = PropertiesBuf::default()
            .with(UNIQUE_KEY, &name)
            .with(TAGS, self.random.one_of(&["red", "tan"]))
            .with(KEYS, format!("k{}", self.random.below(8)));
        let properties = match self.random.one_of(&["", "a", "a", "b", "b", "c"]) {
            "" => properties,
            message_group => properties.with(SHARDING_KEY, message_group),
        };
        (name + &".".repeat(padding), properties)
    }

    fn append(&mut self, store: &Store, topic: &str, queue: u32, contents: &[(String, PropertiesBuf)]) -> Result<()> {
        let messages: Vec<_> = contents
            .iter()
            .map(|(body, properties)| Message {
                queue,
                properties: properties.view(),
                ..Message::new(topic, body.as_bytes())
            })
            .collect();
        let placed = match &messages[..] {
            [message] if self.messages.is_multiple_of(2) => {
                store.sequencer(self.now)?.append(message).map(|placed| vec![placed])
            }
            group => append_staged(store, group, self.now),
        };
        if matches!(placed, Err(Error::NoTopic(_))) {
            return self.journal(store, Change::PutTopic(TopicConfig::new(topic, 4, 6)));
        }
        for (placement, (body, _)) in placed?.into_iter().zip(contents) {
            self.model.sequenced.push_back(Sequenced::Message((topic.into(), queue), placement, body.clone().into()));
        }
        Ok(())
    }

    fn change(&mut self, store: &Store) -> Result<()> {
        let (topic, group) = (self.random.one_of(&TOPICS), self.random.one_of(&["G", "H"]));
        let queues = [(self.random.below(2) as u32, QueueOffset(self.random.below(50)))].into();
        let change = match self.random.below(10) {
            0 | 1 => Change::DeleteTopic(topic.into()),
            2 | 3 => Change::PutTopic(TopicConfig::new(topic, 4, 6)),
            4 => Change::PutGroup(GroupConfig::new(group)),
            5 => Change::DeleteGroup { group: group.into(), with_offsets: false },
            _ => Change::Commit(vec![CommittedOffsets { group: group.into(), topic: topic.into(), queues }]),
        };
        self.journal(store, change)
    }

    pub(crate) fn journal(&mut self, store: &Store, change: Change) -> Result<()> {
        store.sequencer(self.now)?.change(&change)?;
        self.consumers.retain(|reader, _| change != Change::DeleteTopic(reader.topic.clone()));
        self.model.sequenced.push_back(Sequenced::Change(change));
        Ok(())
    }

    pub(crate) fn close_batch(&mut self, store: &Store) -> Result<()> {
        let end = store.close_batch()?.end;
        self.witness();
        assert!(self.model.sequenced.is_empty() && end.0 >= self.model.end(), "a closed batch is not written");
        self.promised.written = self.model.history.len();
        Ok(())
    }

    fn sync(&mut self, store: &Store) -> Result<()> {
        if self.random.percent(70) {
            self.close_batch(store)?;
        }
        let end = store.sync()?;
        assert_eq!(end, store.marks().written);
        store.expect_sync_of(self.random.one_of(&[1, u64::MAX, u64::MAX]));
        self.promised.synced = self.model.count_before(end.0);
        Ok(())
    }

    fn publish(&mut self, store: &Store) -> Result<()> {
        store.publish(self.random.one_of(&[store.marks().written, store.marks().synced]));
        Ok(())
    }

    pub(crate) fn deliver(&mut self, store: &Store) -> Result<()> {
        let mut rounds = 0..100;
        while store.deliver_due(self.now)?.next_due.is_some_and(|due| due <= self.now) {
            assert!(rounds.next().is_some(), "delivery makes no progress");
        }
        self.close_batch(store)?;
        // A timer for a second's last millisecond waits for the next.
        let until = self.now - i64::from(self.now % 1000 == 999);
        let is_overdue = |held: &&Rc<Written>| self.model.world.due(held).is_some_and(|due| due <= until);
        let left = self.model.world.held.values().find(is_overdue);
        assert!(left.is_none(), "the message at {:?} is due and not delivered", left.map(|held| held.offset));
        Ok(())
    }

    fn recall(&mut self, store: &Store) -> Result<()> {
        self.close_batch(store)?;
        let timers = self.model.world.queues.get(&(TIMER_TOPIC.into(), 0)).into_iter().flatten();
        let Some(timer) = self.random.pick(timers.rev().take(6)).cloned() else { return Ok(()) };
        let is_held = |schedule: &Self| schedule.model.world.held_in(TIMER_TOPIC).any(|held| held.body == timer.body);
        let was_held = is_held(self);
        self.model.wishes.insert(timer.body.clone(), Wish::Recall);
        let (topic, _) = timer.destination.as_ref().unwrap();
        let is_recalled = store.recall(topic, timer.due.unwrap(), &timer.keys[0], self.now)?;
        self.close_batch(store)?;
        assert!((is_recalled == was_held && !is_held(self)) || self.model.damaged_at.is_some(), "a recall goes wrong");
        Ok(())
    }

    fn decide(&mut self, store: &Store) -> Result<()> {
        self.close_batch(store)?;
        let halves = self.model.world.queues.get(&(HALF_TOPIC.into(), 0)).into_iter().flatten();
        let Some(half) = self.random.pick(halves.rev().take(4)).cloned() else { return Ok(()) };
        let fetched = store.half(QueueOffset(half.number))?;
        assert_eq!(fetched.is_some(), self.model.world.held.contains_key(&half.offset));
        let Some(fetched) = fetched else { return Ok(()) };
        let decision = self.random.one_of(&[Decision::Commit, Decision::Commit, Decision::Rollback, Decision::Abandon]);
        self.model.wishes.insert(half.body.clone(), Wish::Decide(decision));
        assert!(store.decide(&fetched, decision, self.now)?);
        assert!(!store.decide(&fetched, Decision::Commit, self.now)?, "a transaction is decided twice");
        self.close_batch(store)?;
        assert!(!self.model.world.held.contains_key(&half.offset), "a decision is not recorded");
        Ok(())
    }

    fn checkpoint(&mut self, store: &Store) -> Result<()> {
        store.checkpoint()?;
        self.note_checkpoint();
        Ok(())
    }

    fn expire(&mut self, store: &Store) -> Result<()> {
        let expiry = Expiry {
            stored_before: self.random.percent(50).then(|| self.now - self.random.below(4000) as Millis),
            max_bytes: self.random.percent(50).then(|| self.random.below(4 * self.config.log_file_size)),
            ..Expiry::default()
        };
        self.expire_by(store, expiry)
    }

    pub(crate) fn expire_by(&mut self, store: &Store, expiry: Expiry) -> Result<()> {
        self.publish(store)?;
        let (marks, file_size) = (store.marks(), self.config.log_file_size);
        let is_expired = |file: &u64| {
            let next = self.model.history.iter().find(|record| record.offset >= file + file_size);
            let is_old =
                next.zip(expiry.stored_before).is_some_and(|(next, before)| self.model.world.stored_at(next) < before);
            let is_surplus = expiry.max_bytes.is_some_and(|most| marks.visible.0 - file > most);
            file + file_size < marks.visible.0 && (is_old || is_surplus)
        };
        let cut = (marks.start.0..).step_by(file_size as usize).find(|file| !is_expired(file)).unwrap();
        self.promised.unexpired_from = self.promised.unexpired_from.max(cut);
        self.model.excuses.unexpired_from = self.promised.unexpired_from;

        let room = self.disk.machine().free;
        let deleted = store.expire(expiry, self.now);
        self.witness();
        if cut > marks.start.0 {
            self.promised.committed = self.model.history.len();
        }
        let start = marks.start.0 + deleted? * file_size;
        // The model learns of a lease only when it is written.
        if start < cut {
            self.close_batch(store)?;
        }
        // An expired file stays only if much of it is pending, and with it of the files behind it.
        let is_mostly_pending = |end: u64| {
            let popped = self.model.world.pops.values().flat_map(|it| it.pending.values()).map(|it| &it.stored);
            let pending = self.model.world.held.values().map(|it| (it, 64)).chain(popped.map(|it| (it, 210)));
            let pending = pending.filter(|(it, _)| (start..end).contains(&it.offset));
            let pending = pending.map(|(it, overhead)| it.bytes.len() as u64 + overhead);
            let needed: u64 = pending.sum();
            4 * needed >= end - start || 2 * needed > room
        };
        let is_done = (start + file_size..=cut).step_by(file_size as usize).all(is_mostly_pending);
        assert!(start <= cut && (is_done || self.model.damaged_at.is_some()), "the log starts at {start}, not {cut}");
        Ok(())
    }

    fn truncate(&mut self, store: &Store) -> Result<()> {
        self.close_batch(store)?;
        let length = self.model.history.len();
        let kept = length.saturating_sub(self.random.one_of(&[1, 3, 10, 40])).max(self.promised.committed);
        let Some(first_dropped) = self.model.history.get(kept).map(|record| record.offset) else { return Ok(()) };
        let after_last_kept = kept.checked_sub(1).map_or(0, |last| self.model.history[last].end);
        let cut = self.random.one_of(&[first_dropped, after_last_kept]);

        let promised = &mut self.promised;
        (promised.written, promised.synced) = (promised.written.min(kept), promised.synced.min(kept));
        promised.checkpointed = None;
        self.note_restart(cut);
        let set_aside = self.set_aside();
        let truncated = store.truncate(LogOffset(cut), self.now);
        self.disk.machine().log_writes.clear();
        truncated?;
        assert_eq!(store.marks().written.0, cut);
        assert!(self.note_set_aside(&set_aside), "what is cut off is not kept");
        self.model.rewind(kept);
        (self.promised.written, self.promised.synced) = (kept, kept);
        self.audit(store)
    }
}

fn append_staged(store: &Store, group: &[Message<'_>], now: Millis) -> Result<Vec<Placement>> {
    let (mut stage, mut placed) = (Stage::default(), Ok(Vec::new()));
    store.stage(&mut stage, &Vec::from_iter(group.iter().copied().map(Draft::from)))?;
    store.append_staged(&mut stage, || now)?;
    stage.drain(|outcome| placed = outcome.map(<[_]>::to_vec));
    placed
}
