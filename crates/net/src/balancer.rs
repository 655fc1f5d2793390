//! Which network thread has which connection.
//!
//! A new connection goes to the thread with the fewest, among those that are not much busier than the idlest. That says
//! nothing of what it will do later. So a thread that stays much busier than another is told how much work to shed, and
//! its connections that fit move over as they next do some.
//!
//! Work that is spread thinly costs more, because each thread wakes up and writes the log for a few messages. So once the
//! total matters, threads that have little to do pass all of it to others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sprocket_sync::{Padded, per_thread};
use tokio::runtime::Handle;

const PERIOD: Duration = Duration::from_millis(250);
/// In percent of the time. A thread that is less busy than this keeps its connections.
const BUSY: u64 = 70;
/// And so does one that is less than this much busier than the other.
const NOTABLE_GAP: u64 = 35;
/// Threads take over others' work up to this, which leaves room below [`BUSY`].
const PACKED: u64 = 50;
/// All threads together.
const WORTH_PACKING: u64 = 25;

pub struct Balancer {
    runtimes: Vec<Handle>,
    loads: Box<[Padded<Load>]>,
    period: AtomicU64,
}

#[derive(Default)]
struct Load {
    connections: AtomicUsize,
    /// In the last period.
    busy_percent: AtomicU64,
    /// The nanoseconds that its connections have worked in this period.
    work: AtomicU64,
    /// How much of the last period's work is still to move, and to which thread.
    excess: AtomicU64,
    relief: AtomicUsize,
}

/// A share of one thread's work that is to go to another.
struct Transfer {
    from: usize,
    to: usize,
    percent: u64,
}

/// Counts a connection against its thread until it is dropped.
pub struct Assignment {
    balancer: Arc<Balancer>,
    thread: usize,
    /// The nanoseconds that it has worked in that period.
    work: u64,
    period: u64,
}

impl Balancer {
    pub fn new(runtimes: &[Handle]) -> Arc<Self> {
        Arc::new(Self { runtimes: runtimes.to_vec(), loads: per_thread(runtimes.len()), period: AtomicU64::new(0) })
    }

    pub fn assign(self: &Arc<Self>) -> Assignment {
        let busy = |thread: &usize| self.loads[*thread].busy_percent.load(Relaxed);
        let idlest = (0..self.loads.len()).map(|thread| busy(&thread)).min().unwrap_or(0);
        // Thread 0 has other work too, so it comes last among equals.
        let candidates = (0..self.loads.len()).rev().filter(|thread| busy(thread) < idlest + NOTABLE_GAP);
        let thread = candidates.min_by_key(|thread| self.loads[*thread].connections.load(Relaxed)).unwrap_or(0);
        self.loads[thread].connections.fetch_add(1, Relaxed);
        Assignment { balancer: self.clone(), thread, work: 0, period: self.period.load(Relaxed) }
    }

    /// Samples the threads' load for ever. That does not wake them.
    pub async fn run(self: Arc<Self>) {
        let sample = || {
            let busy = self.runtimes.iter().map(|runtime| runtime.metrics().worker_total_busy_duration(0));
            (Instant::now(), Vec::from_iter(busy))
        };
        let mut before = sample();
        loop {
            tokio::time::sleep(PERIOD).await;
            let (began, earlier) = std::mem::replace(&mut before, sample());
            let percent =
                |(now, earlier): (&Duration, Duration)| 100.0 * (*now - earlier).div_duration_f64(before.0 - began);
            self.end_period(before.1.iter().zip(earlier).map(|busy| percent(busy).min(100.0) as u64));
        }
    }

    fn end_period(&self, busy_percents: impl Iterator<Item = u64>) {
        let mut ranked: Vec<(u64, usize)> = busy_percents.zip(0..).collect();
        ranked.sort_unstable();
        let transfers = Some(spread(&ranked)).filter(|spread| !spread.is_empty()).unwrap_or_else(|| pack(&ranked));
        for (busy, thread) in ranked {
            let (load, transfer) = (&self.loads[thread], transfers.iter().find(|transfer| transfer.from == thread));
            let work = load.work.swap(0, Relaxed);
            load.busy_percent.store(busy, Relaxed);
            transfer.inspect(|transfer| load.relief.store(transfer.to, Relaxed));
            load.excess.store(transfer.map_or(0, |transfer| work * transfer.percent / 100), Relaxed);
        }
        self.period.fetch_add(1, Relaxed);
    }
}

/// Pairs the busiest thread with the idlest, and so on inwards. `ranked` is each thread's load and number, idlest first.
fn spread(ranked: &[(u64, usize)]) -> Vec<Transfer> {
    let pairs = ranked.iter().rev().zip(ranked);
    let uneven = pairs.take_while(|((busy, _), (idle, _))| *busy >= BUSY && *busy >= idle + NOTABLE_GAP);
    uneven.map(|(&(busy, from), &(idle, to))| Transfer { from, to, percent: 100 * (busy - idle) / 2 / busy }).collect()
}

/// Empties the idlest threads into the busiest that have room.
fn pack(mut ranked: &[(u64, usize)]) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    if ranked.iter().map(|(busy, _)| busy).sum::<u64>() >= WORTH_PACKING {
        while let Some(&(mut planned, to)) = ranked.split_off_last() {
            while let Some(&(busy, from)) = ranked.first().filter(|(busy, _)| planned + busy <= PACKED) {
                transfers.extend((busy > 0).then_some(Transfer { from, to, percent: 100 }));
                (planned, ranked) = (planned + busy, &ranked[1..]);
            }
        }
    }
    transfers
}

impl Assignment {
    pub fn thread(&self) -> usize {
        self.thread
    }

    pub fn runtime(&self, thread: usize) -> &Handle {
        &self.balancer.runtimes[thread]
    }

    /// Counts time that the connection has taken of its thread. Returns another thread, if it should move there.
    #[inline]
    pub fn note_work(&mut self, took: Duration) -> Option<usize> {
        let (load, period) = (&self.balancer.loads[self.thread], self.balancer.period.load(Relaxed));
        let is_first_of_period = std::mem::replace(&mut self.period, period) != period;
        let earlier = if is_first_of_period { std::mem::take(&mut self.work) } else { 0 };
        self.work += took.as_nanos() as u64;
        load.work.fetch_add(took.as_nanos() as u64, Relaxed);
        // One that is much larger than the excess would only turn the gap around.
        let shed = |excess: u64| (earlier <= excess + excess / 2).then(|| excess.saturating_sub(earlier));
        (earlier > 0 && load.excess.fetch_update(Relaxed, Relaxed, shed).is_ok()).then(|| load.relief.load(Relaxed))
    }

    pub fn move_to(&mut self, thread: usize) {
        self.balancer.loads[std::mem::replace(&mut self.thread, thread)].connections.fetch_sub(1, Relaxed);
        self.balancer.loads[thread].connections.fetch_add(1, Relaxed);
        self.work = 0;
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.balancer.loads[self.thread].connections.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balancer(threads: usize) -> Arc<Balancer> {
        Balancer::new(&vec![Handle::current(); threads])
    }

    /// Which of thread 1's connections are told to go to thread 0, after each has worked this many milliseconds.
    fn movers(work: &[u64], busy_percents: [u64; 2]) -> Vec<usize> {
        let balancer = balancer(2);
        let mut connections: Vec<_> = work.iter().map(|_| balancer.assign()).collect();
        for (connection, work) in connections.iter_mut().zip(work) {
            connection.move_to(1);
            assert_eq!(connection.note_work(Duration::from_millis(*work)), None);
        }
        balancer.end_period(busy_percents.into_iter());
        (0..work.len()).filter(|index| connections[*index].note_work(Duration::ZERO) == Some(0)).collect()
    }

    #[tokio::test]
    async fn a_new_connection_goes_where_there_are_fewest_unless_that_thread_is_much_busier() {
        let balancer = balancer(3);
        let mut first: Vec<_> = (0..6).map(|_| balancer.assign()).collect();
        assert_eq!(Vec::from_iter(first.iter().map(Assignment::thread)), [2, 1, 0, 2, 1, 0]);
        first.retain(|connection| connection.thread() != 1);
        assert_eq!(balancer.assign().thread(), 1);
        balancer.end_period([10, 90, 20].into_iter());
        assert_eq!(balancer.assign().thread(), 2);
    }

    #[tokio::test]
    async fn a_busy_thread_sheds_half_of_its_lead_and_never_a_connection_that_would_reverse_it() {
        assert_eq!(movers(&[50, 50, 50, 50], [0, 100]), [0, 1]);
        assert_eq!(movers(&[50, 50, 50, 50], [50, 100]), [0]);
        assert_eq!(movers(&[180, 10, 10], [0, 100]), [1, 2]);
        assert_eq!(movers(&[200], [0, 100]), [0; 0]);
        assert_eq!(movers(&[50, 50, 50, 50], [80, 100]), [0; 0]);
        assert_eq!(movers(&[20, 20, 20, 20], [0, 40]), [0; 0]);
    }

    #[tokio::test]
    async fn work_that_is_spread_thinly_is_gathered_unless_there_is_little_in_all() {
        assert_eq!(movers(&[10, 20], [30, 12]), [0, 1]);
        assert_eq!(movers(&[10, 20], [40, 12]), [0; 0]);
        assert_eq!(movers(&[1, 2], [5, 1]), [0; 0]);
        let moves = pack(&[(0, 0), (10, 1), (10, 2), (15, 3), (20, 4), (25, 5), (90, 6)]);
        assert_eq!(Vec::from_iter(moves.iter().map(|to| (to.from, to.to))), [(1, 5), (2, 5), (3, 4)]);
    }
}
