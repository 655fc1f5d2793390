//! Running totals of what has gone in and out since the broker started.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Sub};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use sprocket_protocol::Name;
use sprocket_sync::{Mutex, Padded, per_thread};

use crate::pair_map::PairMap;
use crate::stats::histogram::{Latencies, Sizes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub requests: u64,
    pub messages: u64,
    pub bytes: u64,
}

/// What a producer asked to be done with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MessageKind {
    Normal,
    /// By a level or a timer.
    Delay,
    Transaction,
}

/// One request's.
#[derive(Clone, Copy)]
pub(crate) struct SentMessages<'a> {
    pub(crate) topic: &'a str,
    pub(crate) kind: MessageKind,
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

/// Things that are counted apart from sends and pulls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// A transaction of this topic.
    Committed(Name),
    RolledBack(Name),
    DeadLetter {
        group: Name,
        topic: Name,
    },
    /// A message was deleted before the group had consumed it.
    Expired {
        group: Name,
        topic: Name,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Deleted topics still count in these.
    pub sent: Volume,
    pub pulled: Volume,
    pub(crate) empty_pulls: u64,
}

pub(crate) struct Traffic {
    /// A thread adds all the sends of its turn at once.
    sent: Mutex<Sent>,
    /// By network thread.
    pulled: Box<[Padded<Mutex<Pulled>>]>,
    /// Those of transactions are under the empty group name.
    events: Mutex<PairMap<BTreeMap<Event, u64>>>,
    send_latencies: Mutex<Latencies>,
    sync_latencies: Mutex<Latencies>,
    max_read_millis: AtomicU64,
}

#[derive(Default)]
struct Sent {
    total: Volume,
    by_topic: HashMap<Name, SentToTopic>,
}

#[derive(Default)]
struct SentToTopic {
    volume: Volume,
    /// Most topics only ever see one kind.
    kinds: Vec<(MessageKind, Sizes)>,
}

/// Pulls that found nothing count only as `empty`.
#[derive(Default)]
struct Pulled {
    total: Volume,
    empty: u64,
    volumes: PairMap<Volume>,
}

impl Traffic {
    pub(crate) fn new(threads: usize) -> Self {
        let (sent, events, send_latencies, sync_latencies, max_read_millis) = Default::default();
        Self { sent, pulled: per_thread(threads), events, send_latencies, sync_latencies, max_read_millis }
    }

    /// It takes the lock once, and looks a topic up once for a run of sends to it.
    pub(crate) fn note_sends<'a>(&self, sends: impl IntoIterator<Item = SentMessages<'a>>) {
        let (Sent { total, by_topic }, mut sends) = (&mut *self.sent.lock(), sends.into_iter().peekable());
        while let Some(&SentMessages { topic, .. }) = sends.peek() {
            let mut add_run = |sent: &mut SentToTopic| {
                while let Some(send) = sends.next_if(|send| std::ptr::eq(send.topic, topic)) {
                    total.add(send.messages, send.bytes);
                    sent.add(send.kind, send.messages, send.bytes);
                }
            };
            match by_topic.get_mut(topic) {
                Some(sent) => add_run(sent),
                None => add_run(by_topic.entry(topic.into()).or_default()),
            }
        }
    }

    pub(crate) fn note_pull(&self, thread: usize, group: &Name, topic: &Name, messages: usize, bytes: usize) {
        let Pulled { total, empty, volumes } = &mut *self.pulled[thread].lock();
        let volume = volumes.entry(group, topic);
        if messages == 0 {
            *empty += 1;
        } else {
            volume.add(messages, bytes);
            total.add(messages, bytes);
        }
    }

    pub(crate) fn note(&self, event: Event, times: u64) {
        let (group, topic) = match &event {
            Event::Committed(topic) | Event::RolledBack(topic) => (Name::default(), topic.clone()),
            Event::DeadLetter { group, topic } | Event::Expired { group, topic } => (group.clone(), topic.clone()),
        };
        *self.events.lock().entry(&group, &topic).entry(event).or_default() += times;
    }

    pub(crate) fn note_send_latency(&self, sends: u64, latency: Duration) {
        self.send_latencies.lock().add_each(sends, latency);
    }

    pub(crate) fn note_sync(&self, took: Duration) {
        self.sync_latencies.lock().add_each(1, took);
    }

    pub(crate) fn note_read(&self, took: Duration) {
        self.max_read_millis.fetch_max(took.as_millis() as u64, Ordering::Relaxed);
    }

    pub(crate) fn forget_topic(&self, topic: &Name) {
        self.sent.lock().by_topic.remove(topic);
        self.pulled.iter().for_each(|pulled| pulled.lock().volumes.remove_topic(topic));
        self.events.lock().remove_topic(topic);
    }

    pub(crate) fn forget_group(&self, group: &Name) {
        self.pulled.iter().for_each(|pulled| pulled.lock().volumes.remove_group(group));
        self.events.lock().remove_group(group);
    }

    pub(crate) fn totals(&self) -> Totals {
        let mut totals = Totals { sent: self.sent.lock().total, ..Totals::default() };
        for pulled in self.pulled.iter().map(|pulled| pulled.lock()) {
            totals.pulled += pulled.total;
            totals.empty_pulls += pulled.empty;
        }
        totals
    }

    pub(crate) fn sent_by_topic(&self) -> HashMap<Name, Volume> {
        self.sent.lock().by_topic.iter().map(|(topic, sent)| (topic.clone(), sent.volume)).collect()
    }

    pub(crate) fn sent_sizes(&self) -> Vec<(Name, MessageKind, Sizes)> {
        let by_topic = &self.sent.lock().by_topic;
        let kinds = by_topic.iter().flat_map(|(topic, sent)| sent.kinds.iter().map(move |kind| (topic, kind)));
        kinds.map(|(topic, (kind, sizes))| (topic.clone(), *kind, *sizes)).collect()
    }

    /// By group and topic.
    pub(crate) fn pulled(&self) -> Vec<((Name, Name), Volume)> {
        let mut all = HashMap::<_, Volume>::default();
        for pulled in &self.pulled {
            let own: Vec<_> = pulled.lock().volumes.iter().map(|(key, volume)| (key.clone(), *volume)).collect();
            own.into_iter().for_each(|(key, volume)| *all.entry(key).or_default() += volume);
        }
        all.into_iter().collect()
    }

    pub(crate) fn messages_pulled_by(&self, group: &Name) -> u64 {
        self.pulled.iter().map(|pulled| messages_in(pulled.lock().volumes.of_group(group))).sum()
    }

    pub(crate) fn messages_pulled_from(&self, topic: &Name) -> u64 {
        self.pulled.iter().map(|pulled| messages_in(pulled.lock().volumes.of_topic(topic))).sum()
    }

    pub(crate) fn events(&self) -> BTreeMap<Event, u64> {
        self.events.lock().iter().flat_map(|(_, counts)| counts.clone()).collect()
    }

    pub(crate) fn send_latencies(&self) -> Latencies {
        *self.send_latencies.lock()
    }

    pub(crate) fn sync_latencies(&self) -> Latencies {
        *self.sync_latencies.lock()
    }

    pub(crate) fn max_read_millis(&self) -> u64 {
        self.max_read_millis.load(Ordering::Relaxed)
    }
}

fn messages_in<'a>(volumes: impl Iterator<Item = &'a Volume>) -> u64 {
    volumes.map(|volume| volume.messages).sum()
}

impl SentToTopic {
    fn add(&mut self, kind: MessageKind, messages: usize, bytes: usize) {
        self.volume.add(messages, bytes);
        let index = self.kinds.iter().position(|(seen, _)| *seen == kind).unwrap_or_else(|| {
            self.kinds.reserve_exact(1);
            self.kinds.push((kind, Sizes::default()));
            self.kinds.len() - 1
        });
        self.kinds[index].1.add(messages as u64, bytes as u64);
    }
}

impl Volume {
    fn add(&mut self, messages: usize, bytes: usize) {
        *self += Self { requests: 1, messages: messages as u64, bytes: bytes as u64 };
    }
}

impl AddAssign for Volume {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

/// What has been added since an earlier total.
impl Sub for Volume {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            requests: self.requests.saturating_sub(earlier.requests),
            messages: self.messages.saturating_sub(earlier.messages),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}
