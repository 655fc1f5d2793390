//! Which queue a message goes to when any will do. This is told the time, and touches no socket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_protocol::Name;

use crate::remote::Remote;

/// A broker ties with the fastest while it takes no more than twice as long, and this.
const LATENCY_TOLERANCE: Duration = Duration::from_millis(2);
/// A broker that is set aside gets one message after this many times what its last one took, so that finding out
/// whether it has recovered costs a sender little of its time.
const PROBE_FACTOR: u32 = 10;
const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBE_INTERVAL: Duration = Duration::from_secs(30);

/// How a producer chooses among queues. Either way a broker that fails is set aside, and tried again now and then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection {
    /// All queues take turns.
    #[default]
    RoundRobin,
    /// The queues of the brokers that answer fastest take turns. A slower broker gets a message now and then, at most
    /// one a second, and its share back when it answers quickly.
    LeastLatency,
}

/// A queue that takes messages.
#[derive(Clone)]
pub(super) struct Destination {
    pub(super) broker_name: Name,
    pub(super) master: Arc<Remote>,
    pub(super) queue: u32,
}

pub(super) struct QueueSelector {
    selection: Selection,
    brokers: Vec<Candidate>,
    turn: u64,
}

struct Candidate {
    name: Name,
    master: Arc<Remote>,
    /// At least one.
    queues: u32,
    health: Health,
}

#[derive(Clone, Copy, Default)]
struct Health {
    /// `None` until it has answered.
    latency: Option<Duration>,
    is_faulty: bool,
    /// When it gets a message even though it is set aside.
    probe_at: Option<Instant>,
    is_being_probed: bool,
}

impl QueueSelector {
    pub(super) fn new(selection: Selection, turn: u64) -> Self {
        Self { selection, brokers: Vec::new(), turn }
    }

    /// Takes each broker's name, master and number of queues. What is known of a master is kept.
    pub(super) fn set_brokers(&mut self, brokers: impl Iterator<Item = (Name, Arc<Remote>, u32)>) {
        let brokers = brokers.filter(|(.., queues)| *queues > 0).map(|(name, master, queues)| {
            let known = self.brokers.iter().find(|known| known.master == master);
            Candidate { name, master, queues, health: known.map(|known| known.health).unwrap_or_default() }
        });
        self.brokers = brokers.collect();
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = (&Name, u32)> {
        self.brokers.iter().flat_map(|broker| (0..broker.queues).map(|queue| (&broker.name, queue)))
    }

    pub(super) fn has_queue(&self, broker_name: &str, queue: u32) -> bool {
        self.brokers.iter().any(|broker| *broker.name == *broker_name && queue < broker.queues)
    }

    /// Passes over the masters that have `failed` this message, unless there are no others.
    pub(super) fn pick(&mut self, failed: &[Arc<Remote>], now: Instant) -> Option<Destination> {
        let has_untried = self.brokers.iter().any(|broker| !failed.contains(&broker.master));
        let is_allowed = |broker: &Candidate| !has_untried || !failed.contains(&broker.master);
        let has_healthy = self.brokers.iter().any(|broker| is_allowed(broker) && !broker.health.is_faulty);
        let is_usable = |broker: &Candidate| is_allowed(broker) && !(has_healthy && broker.health.is_faulty);
        let fastest = self.brokers.iter().filter(|broker| is_usable(broker)).filter_map(|it| it.health.latency).min();
        let limit = fastest
            .filter(|_| self.selection == Selection::LeastLatency)
            .map(|fastest| fastest * 2 + LATENCY_TOLERANCE);
        let is_favoured =
            |broker: &Candidate| is_usable(broker) && limit.is_none_or(|limit| broker.health.latency <= Some(limit));

        let turn = self.turn;
        self.turn = turn.wrapping_add(1);
        // A message that has failed once is not the one to take a chance with.
        let is_due = |broker: &Candidate| failed.is_empty() && broker.health.probe_at.is_some_and(|at| at <= now);
        if let Some(broker) = self.brokers.iter_mut().find(|broker| !is_favoured(broker) && is_due(broker)) {
            broker.health.is_being_probed = true;
            broker.health.probe_at = Some(now + MIN_PROBE_INTERVAL);
            return Some(broker.destination(turn));
        }
        let favoured = || self.brokers.iter().filter(|broker| is_favoured(broker));
        let (broker, queue) = nth_queue(favoured, |broker| broker.queues, turn)?;
        Some(broker.destination(queue.into()))
    }

    pub(super) fn note_answer(&mut self, master: &Remote, took: Duration, now: Instant) {
        self.note(master, took, now, |health| {
            // A probe is all that is known of the present. Otherwise one answer counts for a quarter.
            let earlier = health.latency.filter(|_| !health.is_being_probed && !health.is_faulty);
            health.latency = Some(earlier.map_or(took, |earlier| (earlier * 3 + took) / 4));
            (health.is_faulty, health.is_being_probed) = (false, false);
        });
    }

    /// An answer is overdue, which is known long before the time is up.
    pub(super) fn note_overdue(&mut self, master: &Remote, waited: Duration, now: Instant) {
        self.note(master, waited, now, |health| health.latency = health.latency.max(Some(waited)));
    }

    pub(super) fn note_failure(&mut self, master: &Remote, took: Duration, now: Instant) {
        self.note(master, took, now, |health| health.is_faulty = true);
    }

    fn note(&mut self, master: &Remote, took: Duration, now: Instant, change: impl FnOnce(&mut Health)) {
        if let Some(Candidate { health, .. }) = self.brokers.iter_mut().find(|broker| *broker.master == *master) {
            change(health);
            health.probe_at = Some(now + (took * PROBE_FACTOR).clamp(MIN_PROBE_INTERVAL, MAX_PROBE_INTERVAL));
        }
    }
}

impl Candidate {
    fn destination(&self, turn: u64) -> Destination {
        let queue = (turn % u64::from(self.queues)) as u32;
        Destination { broker_name: self.name.clone(), master: self.master.clone(), queue }
    }
}

/// Counts `turn` queues on through the brokers, round and round. `None` if they have none.
pub(super) fn nth_queue<I: Iterator>(
    brokers: impl Fn() -> I,
    queues: impl Fn(&I::Item) -> u32,
    turn: u64,
) -> Option<(I::Item, u32)> {
    let mut rest = turn.checked_rem(brokers().map(|broker| u64::from(queues(&broker))).sum())?;
    for broker in brokers() {
        match rest.checked_sub(queues(&broker).into()) {
            Some(beyond) => rest = beyond,
            None => return Some((broker, rest as u32)),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Brokers a and b, with two queues each.
    struct Fixture {
        selector: QueueSelector,
        masters: [Arc<Remote>; 2],
        now: Instant,
    }

    impl Fixture {
        fn new(selection: Selection) -> Self {
            let masters = ["127.0.0.1:1", "127.0.0.1:2"].map(|at| Arc::new(Remote::new(at, &"".into(), Arc::new(()))));
            let mut fixture = Self { selector: QueueSelector::new(selection, 0), masters, now: Instant::now() };
            fixture.refresh();
            fixture
        }

        fn refresh(&mut self) {
            let brokers = ["a", "b"].into_iter().zip(self.masters.clone());
            self.selector.set_brokers(brokers.map(|(name, master)| (name.into(), master, 2)));
        }

        fn answer(&mut self, broker: usize, millis: u64) {
            self.selector.note_answer(&self.masters[broker], Duration::from_millis(millis), self.now);
        }

        fn four(&mut self, failed: &[usize]) -> String {
            let failed: Vec<_> = failed.iter().map(|broker| self.masters[*broker].clone()).collect();
            let picks = (0..4).map(|_| self.selector.pick(&failed, self.now).unwrap());
            picks.map(|to| format!("{}{}", to.broker_name, to.queue)).collect::<Vec<_>>().join(" ")
        }
    }

    #[test]
    fn round_robin_ignores_latency() {
        let mut fixture = Fixture::new(Selection::RoundRobin);
        fixture.answer(0, 500);
        fixture.answer(1, 1);
        assert_eq!(fixture.four(&[]), "a0 a1 b0 b1");
    }

    #[test]
    fn a_retry_goes_to_another_broker_if_there_is_one() {
        let mut fixture = Fixture::new(Selection::RoundRobin);
        assert_eq!(fixture.four(&[0]), "b0 b1 b0 b1");
        assert_eq!(fixture.four(&[0, 1]), "a0 a1 b0 b1");
    }

    #[test]
    fn brokers_that_are_about_as_fast_take_turns() {
        let mut fixture = Fixture::new(Selection::LeastLatency);
        fixture.answer(0, 10);
        fixture.answer(1, 22);
        assert_eq!(fixture.four(&[]), "a0 a1 b0 b1");
    }

    #[test]
    fn a_slow_broker_gets_one_probe_and_its_share_back_if_that_is_quick() {
        let mut fixture = Fixture::new(Selection::LeastLatency);
        fixture.answer(0, 200);
        fixture.answer(1, 1);
        fixture.refresh();
        fixture.now += Duration::from_millis(1999);
        assert_eq!(fixture.four(&[]), "b0 b1 b0 b1");
        fixture.now += Duration::from_millis(1);
        assert_eq!(fixture.four(&[]), "a0 b1 b0 b1");
        fixture.answer(0, 1);
        assert_eq!(fixture.four(&[]), "a0 a1 b0 b1");
    }

    #[test]
    fn a_broker_that_is_silent_counts_as_slow() {
        let mut fixture = Fixture::new(Selection::LeastLatency);
        fixture.answer(1, 1);
        fixture.selector.note_overdue(&fixture.masters[0], Duration::from_millis(250), fixture.now);
        assert_eq!(fixture.four(&[]), "b0 b1 b0 b1");
    }

    #[test]
    fn a_faulty_broker_is_set_aside_unless_all_are() {
        let mut fixture = Fixture::new(Selection::RoundRobin);
        fixture.selector.note_failure(&fixture.masters[0], Duration::from_secs(10), fixture.now);
        assert_eq!(fixture.four(&[]), "b0 b1 b0 b1");
        assert_eq!(fixture.four(&[1]), "a0 a1 a0 a1");
        fixture.now += MAX_PROBE_INTERVAL;
        assert_eq!(fixture.four(&[]), "a0 b1 b0 b1");
        fixture.selector.note_failure(&fixture.masters[1], Duration::ZERO, fixture.now);
        assert_eq!(fixture.four(&[]), "a0 a1 b0 b1");
    }
}
