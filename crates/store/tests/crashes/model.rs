//! What a store must hold, given the records that it wrote; and which records it has the right to write.
//!
//! The model shares only the record and change codecs with the store. It keeps everything, in plain maps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use sprocket_protocol::names::{
    ABANDONED_HALF_TOPIC, DECISION_TOPIC, DELAY_TOPIC, HALF_TOPIC, STATE_TOPIC, TIMER_TOPIC, is_internal,
};
use sprocket_protocol::properties::{REAL_QUEUE, REAL_TOPIC, SHARDING_KEY, SOURCE, TAGS, TIMER_DUE};
use sprocket_protocol::record::{Placement, Record};
use sprocket_protocol::{Millis, QueueOffset, tag_code};
use sprocket_state::{Change, Source};
use sprocket_store::Decision;

use crate::pop_model::{self, Excuses, Place, Progress};

pub(crate) const DELAYS: [Millis; 2] = [300, 20_000];

/// A record that was written, taken apart once.
pub(crate) struct Written {
    pub(crate) bytes: Vec<u8>,
    pub(crate) offset: u64,
    pub(crate) end: u64,
    stored_at: Millis,
    /// How far the clock had been set by then.
    skew: Millis,
    pub(crate) queue: Queue,
    pub(crate) number: u64,
    pub(crate) tag_code: i64,
    pub(crate) keys: Vec<String>,
    pub(crate) body: Vec<u8>,
    /// For a held message: where it is bound, and when.
    pub(crate) destination: Option<Queue>,
    pub(crate) due: Option<Millis>,
    pub(crate) message_group: Option<String>,
    pub(crate) change: Option<Change>,
    source: Option<Source>,
    /// The source of a popped message's copy.
    pub(crate) leased: Option<String>,
}

pub(crate) type Queue = (String, u32);

/// What the schedule has had sequenced, and is yet to see written.
#[derive(Debug, PartialEq)]
pub(crate) enum Sequenced {
    Message(Queue, Placement, Vec<u8>),
    Change(Change),
}

/// What the schedule last asked to be done with a held message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wish {
    Recall,
    Decide(Decision),
}

/// Everything that follows from a prefix of the history.
#[derive(Default)]
pub(crate) struct World {
    /// With the offset where each was created.
    pub(crate) topics: BTreeMap<String, u64>,
    pub(crate) groups: BTreeSet<String>,
    /// By `topic@group` and queue.
    pub(crate) offsets: BTreeMap<String, BTreeMap<u32, i64>>,
    pub(crate) queues: BTreeMap<Queue, Vec<Rc<Written>>>,
    /// By log offset.
    pub(crate) held: BTreeMap<u64, Rc<Written>>,
    pub(crate) pops: BTreeMap<Place, Progress>,
    /// How far the clock has been set.
    pub(crate) skew: Millis,
}

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) history: Vec<Rc<Written>>,
    pub(crate) world: World,
    pub(crate) sequenced: VecDeque<Sequenced>,
    /// By the message's body.
    pub(crate) wishes: BTreeMap<Vec<u8>, Wish>,
    pub(crate) excuses: Excuses,
    /// The log offset of a flipped bit.
    pub(crate) damaged_at: Option<u64>,
}

impl Written {
    fn new(record: &Record<'_>, skew: Millis) -> Self {
        let Record { message, placement, bytes } = record;
        let property = |name| message.properties.get(name);
        let is_held = matches!(message.topic, DELAY_TOPIC | TIMER_TOPIC | HALF_TOPIC);
        let destination = || (property(REAL_TOPIC).unwrap().to_owned(), property(REAL_QUEUE).unwrap().parse().unwrap());
        let due = match message.topic {
            DELAY_TOPIC => Some(placement.stored_at + DELAYS[message.queue as usize] + 1),
            TIMER_TOPIC => property(TIMER_DUE).map(|due| due.parse().unwrap()),
            _ => None,
        };
        let change = (message.topic == STATE_TOPIC).then(|| Change::decode(message.body.bytes).unwrap());
        let leased = property(SOURCE).filter(|source| source.starts_with("lease:")).map(str::to_owned);
        Self {
            bytes: bytes.to_vec(),
            offset: placement.log_offset.0,
            end: record.end().0,
            stored_at: placement.stored_at,
            skew: if let Some(Change::ClockStep(step)) = &change { step.skew } else { skew },
            queue: (message.topic.to_owned(), message.queue),
            number: placement.queue_offset.0,
            tag_code: if message.topic == DELAY_TOPIC { due.unwrap() - 1 } else { property(TAGS).map_or(0, tag_code) },
            keys: message.properties.lookup_keys().map(str::to_owned).collect(),
            body: message.body.bytes.to_vec(),
            destination: is_held.then(destination),
            due,
            source: match change {
                Some(Change::Settled(source)) => Some(source),
                _ => property(SOURCE).filter(|_| leased.is_none()).map(|source| Source::parse(source).unwrap()),
            },
            message_group: property(SHARDING_KEY).map(str::to_owned),
            leased,
            change,
        }
    }

    pub(crate) fn topic(&self) -> &str {
        &self.queue.0
    }

    fn is_settled_by(&self, source: Source) -> bool {
        match (self.topic(), source) {
            (DELAY_TOPIC, Source::Delay { queue, offset }) => self.queue.1 == queue && self.number <= offset.0,
            (TIMER_TOPIC, Source::Timers(key)) => (self.due, self.offset) <= (Some(key.due), key.offset.0),
            (TIMER_TOPIC, Source::Timer(key)) => (self.due, self.offset) == (Some(key.due), key.offset.0),
            (HALF_TOPIC, Source::Half(number)) => self.number == number.0,
            _ => false,
        }
    }
}

impl World {
    pub(crate) fn held_in(&self, topic: &'static str) -> impl Iterator<Item = &Rc<Written>> {
        self.held.values().filter(move |held| held.topic() == topic)
    }

    /// By the clock as it is set now.
    pub(crate) fn stored_at(&self, record: &Written) -> Millis {
        record.stored_at + self.skew - record.skew
    }

    /// A timer is for a time of day, and a delay for a span.
    pub(crate) fn due(&self, held: &Written) -> Option<Millis> {
        held.due.map(|due| if held.topic() == DELAY_TOPIC { due + self.skew - held.skew } else { due })
    }

    fn apply(&mut self, record: &Rc<Written>) {
        self.skew = record.skew;
        let queue = self.queues.entry(record.queue.clone()).or_default();
        assert_eq!(record.number, queue.len() as u64, "an offset of {:?} is reused or skipped", record.queue);
        assert!(is_internal(record.topic()) || self.topics.contains_key(record.topic()), "a message has no topic");
        queue.push(record.clone());
        if let Some(source) = record.source {
            self.held.retain(|_, held| !held.is_settled_by(source));
        }
        if record.destination.is_some() {
            self.held.insert(record.offset, record.clone());
        }
        for place @ (group, (topic, queue)) in &pop_model::apply(&mut self.pops, &self.queues, record) {
            self.offsets.entry(format!("{topic}@{group}")).or_default().insert(*queue, self.pops[place].floor() as i64);
        }
        match &record.change {
            Some(Change::PutTopic(config)) => {
                _ = self.topics.entry(config.topic_name.to_string()).or_insert(record.offset)
            }
            Some(Change::DeleteTopic(topic)) => {
                self.topics.remove(&**topic);
                self.queues.retain(|(of, _), _| **of != **topic);
                self.offsets.retain(|key, _| !key.starts_with(&format!("{topic}@")));
            }
            Some(Change::PutGroup(config)) => _ = self.groups.insert(config.group_name.to_string()),
            Some(Change::DeleteGroup { group, .. }) => _ = self.groups.remove(&**group),
            Some(Change::Commit(commits)) => {
                for commit in commits.iter().filter(|commit| self.topics.contains_key(&*commit.topic)) {
                    let queues = self.offsets.entry(format!("{}@{}", commit.topic, commit.group)).or_default();
                    queues.extend(commit.queues.iter().map(|(queue, QueueOffset(offset))| (*queue, *offset as i64)));
                }
            }
            _ => {}
        }
    }
}

impl Model {
    pub(crate) fn end(&self) -> u64 {
        self.history.last().map_or(0, |last| last.end)
    }

    /// How many records end at or before `offset`.
    pub(crate) fn count_before(&self, offset: u64) -> usize {
        self.history.partition_point(|record| record.end <= offset)
    }

    /// Takes in the whole records of one write to the log.
    pub(crate) fn witness(&mut self, mut offset: u64, bytes: &[u8]) {
        assert!(offset >= self.end(), "the log is overwritten at {offset}");
        for record in Record::each(bytes).map_while(Result::ok) {
            let written = Rc::new(Written::new(&record, self.world.skew));
            assert_eq!(written.offset, offset, "a record is out of place");
            match (&written.change, written.source) {
                (_, Some(source)) => self.check_settlement(&written, source),
                (
                    Some(
                        Change::Image(_) | Change::AppendRecordCrc(_) | Change::ClockStep(_) | Change::FeatureLevel(_),
                    ),
                    _,
                ) => {}
                (Some(Change::UncleanRestart(_) | Change::Rejoined(_) | Change::ForgetRestarts(_)), _) => {}
                (Some(Change::Pop(_) | Change::Reset(_) | Change::Expiring(_)), _) => {
                    pop_model::check(&self.world.pops, &self.world.queues, &written, &self.excuses);
                }
                (None, _) if written.leased.is_some() => {}
                (Some(change), _) => assert_eq!(self.sequenced.pop_front(), Some(Sequenced::Change(change.clone()))),
                (None, _) => {
                    let message = Sequenced::Message(written.queue.clone(), record.placement, written.body.clone());
                    assert_eq!(self.sequenced.pop_front(), Some(message));
                }
            }
            offset = written.end;
            self.world.apply(&written);
            self.history.push(written);
        }
    }

    /// Forgets all but the first `count` records. They may never come back.
    pub(crate) fn rewind(&mut self, count: usize) {
        self.sequenced.clear();
        if count < self.history.len() {
            self.history.truncate(count);
            self.world = World::default();
            self.history.iter().for_each(|record| self.world.apply(record));
        }
    }

    /// Held messages are settled once, never early, as was asked, and are dropped only for a reason.
    fn check_settlement(&self, record: &Written, source: Source) {
        let settled: Vec<_> = self.world.held.values().filter(|held| held.is_settled_by(source)).collect();
        let is_note = matches!(record.topic(), STATE_TOPIC | DECISION_TOPIC);
        let held = match settled[..] {
            [] if is_note => return,
            [held] => held,
            _ => panic!("the record at {} settles {} messages as {source}", record.offset, settled.len()),
        };
        let wish = self.wishes.get(&held.body).copied();
        let destination = held.destination.as_ref().unwrap();
        let is_orphan = self.world.topics.get(&destination.0).is_none_or(|created| *created > held.offset);
        let is_damaged = self.damaged_at.is_some_and(|at| (held.offset..held.end).contains(&at));
        let is_right = match record.topic() {
            STATE_TOPIC => is_orphan || is_damaged || wish == Some(Wish::Recall),
            DECISION_TOPIC => is_orphan || wish == Some(Wish::Decide(Decision::Rollback)),
            ABANDONED_HALF_TOPIC => wish == Some(Wish::Decide(Decision::Abandon)),
            TIMER_TOPIC | HALF_TOPIC => {
                !is_orphan && (&record.destination, record.due) == (&held.destination, self.world.due(held))
            }
            _ => {
                let is_time = self
                    .world
                    .due(held)
                    .map_or(wish == Some(Wish::Decide(Decision::Commit)), |due| due <= record.stored_at);
                is_time && !is_orphan && record.queue == *destination
            }
        };
        assert!(is_right && (is_note || record.body == held.body), "{source} is wrongly settled in {:?}", record.queue);
    }
}
