//! The pops that are waiting for a message. Any of a group's can take it, so one is woken, and that one wakes the next
//! if it leaves something.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use sprocket_protocol::Name;
use sprocket_store::{QueueId, Store, Survey};
use sprocket_sync::{Mutex, Padded, Signal, per_thread};

use crate::clients::channel::ConnectionId;
use crate::clock;
use crate::consume::pop::open_pop::{OpenPop, PopTerms};
use crate::consume::pop::request::PopPurpose;
use crate::consume::pop::timers::DueTimers;
use crate::live_settings::LiveSettings;

const MAX_PER_CONNECTION: usize = 1 << 16;

/// When a pop's time is up, and a serial number that tells it from others.
type Key = (Instant, u64);

pub(crate) struct WaitingPops {
    store: Arc<Store>,
    settings: LiveSettings,
    table: Mutex<Table>,
    threads: Box<[Padded<OfThread>]>,
    timers: DueTimers,
}

#[derive(Default)]
struct OfThread {
    woken: Mutex<Vec<OpenPop>>,
    signal: Signal,
}

#[derive(Default)]
struct Table {
    pops: BTreeMap<Key, OpenPop>,
    /// By topic and group.
    groups: HashMap<Name, HashMap<Name, WaitingGroup>>,
    /// Each connection's pops, and their weight.
    connections: HashMap<ConnectionId, (BTreeSet<Key>, usize)>,
    weight: usize,
    next_serial: u64,
}

#[derive(Default)]
struct WaitingGroup {
    /// The pops that wait for the same, longest waiting first.
    lines: BTreeMap<Line, BTreeMap<u64, Instant>>,
    ordered: usize,
}

/// A notice takes no message, so it must not use up a pop's wake-up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    is_notice: bool,
    queue: Option<u32>,
}

impl WaitingPops {
    pub(crate) fn new(store: Arc<Store>, settings: LiveSettings) -> Self {
        let threads = per_thread(settings.get().network_threads());
        Self { store, settings, table: Mutex::default(), threads, timers: DueTimers::default() }
    }

    /// Gives the pop back if there is no room for it. `seen` is how its attempt found the queues.
    pub(super) fn insert(&self, open: OpenPop, seen: &Survey) -> Option<OpenPop> {
        let (settings, mut table) = (self.settings.load(), self.table.lock());
        let terms @ &PopTerms { queue, is_ordered, weight, .. } = &open.terms;
        let (group, topic) = (terms.group.clone(), terms.topic.clone());
        let of_connection = table.connections.get(&terms.connection).map_or(0, |(_, weight)| *weight);
        if table.count(&group, &topic, Line::of(terms)) >= settings.pop_polling_size as usize
            || table.weight + weight > settings.max_pop_polling_size as usize
            || of_connection + weight > MAX_PER_CONNECTION
        {
            return Some(open);
        }
        table.insert(open);
        drop(table);
        // Whatever happened between the attempt and now has woken nobody.
        let survey = self.store.survey(&group, &topic, queue, is_ordered, clock::now());
        match self.store.catalog().topic(&topic) {
            Some(_) => self.follow(&group, &topic, &survey, survey != *seen),
            None => self.wake_topic(&topic),
        }
        None
    }

    pub(super) fn count(&self, group: &str, topic: &str, queue: Option<u32>) -> usize {
        self.table.lock().count(group, topic, Line { is_notice: false, queue })
    }

    pub(super) fn has_any(&self, group: &str, topic: &str) -> bool {
        self.table.lock().group(group, topic).is_some()
    }

    /// For queues that have new messages.
    pub(crate) fn announce(&self, queues: &[QueueId]) {
        let (mut table, mut keys) = (self.table.lock(), Vec::new());
        if table.pops.is_empty() {
            return;
        }
        for QueueId { topic, queue } in queues {
            for group in table.groups.get(topic).into_iter().flat_map(HashMap::values) {
                keys.extend(group.first_for(Some(*queue)));
            }
        }
        let woken = table.take(keys);
        drop(table);
        self.wake(woken);
    }

    /// For a group whose leases or offsets have changed.
    pub(crate) fn review(&self, group: &Name, topic: &Name) {
        let is_ordered = self.table.lock().group(group, topic).map(|waiting| waiting.ordered > 0);
        if let Some(is_ordered) = is_ordered {
            self.follow(group, topic, &self.store.survey(group, topic, None, is_ordered, clock::now()), true);
        }
    }

    /// The same after acks, which only ordered pops wait for.
    pub(super) fn note_acks(&self, group: &Name, topic: &Name) {
        if self.table.lock().group(group, topic).is_some_and(|waiting| waiting.ordered > 0) {
            self.review(group, topic);
        }
    }

    /// For a pop that has its answer. One notice is enough for a message, so that wakes no other.
    pub(super) fn pass_on(&self, PopTerms { group, topic, purpose, .. }: &PopTerms) {
        if let PopPurpose::Lease { .. } = purpose {
            self.review(group, topic);
        }
    }

    /// Has every pop on a topic tried again, as it may have been deleted.
    pub(crate) fn wake_topic(&self, topic: &str) {
        let mut table = self.table.lock();
        let lines =
            table.groups.get(topic).into_iter().flat_map(HashMap::values).flat_map(|group| group.lines.values());
        let keys = lines.flatten().map(|(serial, until)| (*until, *serial)).collect();
        let woken = table.take(keys);
        drop(table);
        self.wake(woken);
    }

    pub(crate) fn disconnected(&self, connection: ConnectionId) {
        let mut table = self.table.lock();
        let keys = table.connections.get(&connection).into_iter().flat_map(|(keys, _)| keys).copied().collect();
        table.take(keys);
    }

    pub(super) fn take_expired(&self, now: Instant) -> Vec<OpenPop> {
        let mut table = self.table.lock();
        let keys = table.pops.keys().take_while(|(until, _)| *until <= now).copied().collect();
        table.take(keys)
    }

    pub(super) async fn wait(&self, thread: usize) {
        self.threads[thread].signal.wait().await;
    }

    pub(super) fn take_woken(&self, thread: usize) -> Vec<OpenPop> {
        std::mem::take(&mut self.threads[thread].woken.lock())
    }

    /// The task that wakes pops when messages fall due.
    pub(crate) async fn run_timers(&self) {
        loop {
            let (group, topic) = self.timers.next().await;
            self.review(&group, &topic);
            tokio::task::yield_now().await;
        }
    }

    /// Sees that the timer is not too late and, if the survey `is_news`, wakes pops for the queues that are ready.
    fn follow(&self, group: &Name, topic: &Name, survey: &Survey, is_news: bool) {
        let mut table = self.table.lock();
        let Some(waiting) = table.group(group, topic) else { return };
        let keys = survey.ready().filter(|_| is_news).flat_map(|queue| waiting.first_for(queue)).collect();
        let woken = table.take(keys);
        drop(table);
        survey.next_due().inspect(|due| self.timers.expect(group, topic, *due));
        self.wake(woken);
    }

    fn wake(&self, pops: Vec<OpenPop>) {
        for open in pops {
            let thread = &self.threads[open.terms.thread];
            thread.woken.lock().push(open);
            thread.signal.wake();
        }
    }
}

impl Line {
    fn of(terms: &PopTerms) -> Self {
        Self { is_notice: terms.purpose == PopPurpose::Notice, queue: terms.queue }
    }
}

impl WaitingGroup {
    /// The pop and the notice that have waited longest for this queue or for any. With `None`, the message is in a retry
    /// topic, and so is for all.
    fn first_for(&self, queue: Option<u32>) -> impl Iterator<Item = Key> {
        [false, true].into_iter().filter_map(move |is_notice| {
            let line = |queue| self.lines.get(&Line { is_notice, queue });
            let any = || self.lines.iter().find(|(line, _)| line.is_notice == is_notice).map(|(_, pops)| pops);
            let lines = if queue.is_some() { [line(queue), line(None)] } else { [any(), None] };
            let (serial, until) = lines.into_iter().flatten().filter_map(BTreeMap::first_key_value).min()?;
            Some((*until, *serial))
        })
    }
}

impl Table {
    fn group(&self, group: &str, topic: &str) -> Option<&WaitingGroup> {
        self.groups.get(topic)?.get(group)
    }

    fn count(&self, group: &str, topic: &str, line: Line) -> usize {
        self.group(group, topic).and_then(|waiting| waiting.lines.get(&line)).map_or(0, BTreeMap::len)
    }

    fn insert(&mut self, open: OpenPop) {
        let (terms, serial) = (&open.terms, self.next_serial);
        let waiting = self.groups.entry(terms.topic.clone()).or_default().entry(terms.group.clone()).or_default();
        waiting.lines.entry(Line::of(terms)).or_default().insert(serial, terms.wait_until);
        waiting.ordered += usize::from(terms.is_ordered);
        let (keys, weight) = self.connections.entry(terms.connection).or_default();
        keys.insert((terms.wait_until, serial));
        (*weight, self.weight, self.next_serial) = (*weight + terms.weight, self.weight + terms.weight, serial + 1);
        self.pops.insert((terms.wait_until, serial), open);
    }

    /// A key may come twice.
    fn take(&mut self, keys: Vec<Key>) -> Vec<OpenPop> {
        keys.iter().filter_map(|key| self.remove(key)).collect()
    }

    fn remove(&mut self, key @ (_, serial): &Key) -> Option<OpenPop> {
        const LISTED: &str = "a waiting pop is in every table";
        let open = self.pops.remove(key)?;
        let terms @ PopTerms { group, topic, connection, .. } = &open.terms;
        let (keys, weight) = self.connections.get_mut(connection).expect(LISTED);
        (*weight, self.weight) = (*weight - terms.weight, self.weight - terms.weight);
        if keys.remove(key) && keys.is_empty() {
            self.connections.remove(connection);
        }
        let groups = self.groups.get_mut(topic).expect(LISTED);
        let waiting = groups.get_mut(group).expect(LISTED);
        waiting.ordered -= usize::from(terms.is_ordered);
        let line = waiting.lines.get_mut(&Line::of(terms)).expect(LISTED);
        if line.remove(serial).is_some() && line.is_empty() {
            waiting.lines.remove(&Line::of(terms));
        }
        if waiting.lines.is_empty() {
            groups.remove(group);
        }
        if groups.is_empty() {
            self.groups.remove(topic);
        }
        Some(open)
    }
}
