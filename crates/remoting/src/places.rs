//! A server's room for connections, and who must go when there is none.
//!
//! A connection is a newcomer until one of its requests has been served, so those that stay silent, stall in a
//! handshake or are only ever refused never push out one that is at work.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::large_frames::{FRAME_GRACE, FramePool};
use crate::{Descriptor, Outsiders};

/// The room for large frames. Newcomers have their own, so that strangers cannot hold up clients that are at work.
const LARGE_FRAMES_OF_SETTLED: usize = 64 << 20;
const LARGE_FRAMES_OF_NEWCOMERS: usize = 32 << 20;
/// The bytes in unfinished handshakes and frames, over all connections, above which some are closed.
const UNFINISHED_LIMIT: usize = 256 << 20;
/// Above this, a settled connection's frame gets no [`FRAME_GRACE`].
const UNFINISHED_CEILING: usize = 2 * UNFINISHED_LIMIT;
/// Newcomers may always hold this much, or settled connections could keep every handshake from finishing.
const NEWCOMERS_RESERVE: usize = 32 << 20;
/// What a settled connection holds is not counted below this, which spares most reads the lock.
const UNCOUNTED: usize = 16 << 10;
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Places {
    capacity: usize,
    table: Mutex<Table>,
    warned_at: Mutex<Option<Instant>>,
    frames_of_settled: FramePool,
    frames_of_newcomers: FramePool,
}

#[derive(Default)]
struct Table {
    /// Numbered in the order of their arrival.
    tenants: HashMap<u64, Tenant>,
    arrivals: u64,
    newcomers: Crowd,
    settled: Crowd,
}

struct Tenant {
    origin: IpAddr,
    is_settled: bool,
    holds_since: Option<Instant>,
    task: Option<AbortHandle>,
}

#[derive(Default)]
struct Crowd {
    /// By the address that they come from.
    members: HashMap<IpAddr, BTreeSet<u64>>,
    by_size: BTreeSet<(usize, IpAddr)>,
    /// Those that hold unfinished bytes, the longest waiting first.
    holders: BTreeMap<(Instant, u64), usize>,
    unfinished: usize,
}

/// One connection's. Dropping it frees it.
pub(crate) struct Place {
    places: Arc<Places>,
    number: u64,
    is_settled: bool,
    is_outsider: bool,
    held: usize,
    _descriptor: Descriptor,
}

impl Places {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            table: Mutex::default(),
            warned_at: Mutex::default(),
            frames_of_settled: FramePool::new(LARGE_FRAMES_OF_SETTLED),
            frames_of_newcomers: FramePool::new(LARGE_FRAMES_OF_NEWCOMERS),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        let open = self.table.lock().tenants.len();
        open >= self.capacity || Descriptor::none_left_for(open)
    }

    /// Finds a place, if need be by closing another connection, and has `start` spawn the task that takes it.
    pub(crate) fn admit(self: &Arc<Self>, origin: IpAddr, start: impl FnOnce(Place) -> AbortHandle) {
        let (is_full, mut table) = (self.is_full(), self.table.lock());
        if is_full {
            self.warn(format_args!(
                "{} connections are open, so some are closed or turned away; raise maxConnections and `ulimit -n`",
                table.tenants.len()
            ));
            let Some(number) = table.least_deserving(origin) else { return };
            table.evict(number);
        }
        table.arrivals += 1;
        let number = table.arrivals;
        table.tenants.insert(number, Tenant { origin, is_settled: false, holds_since: None, task: None });
        table.newcomers.change(origin, |members| members.insert(number));
        // Spawning may drop the place at once, which takes the lock.
        drop(table);
        let task = start(Place {
            places: self.clone(),
            number,
            is_settled: false,
            is_outsider: false,
            held: 0,
            _descriptor: Descriptor::take(),
        });
        match self.table.lock().tenants.get_mut(&number) {
            Some(tenant) => tenant.task = Some(task),
            None => task.abort(),
        }
    }

    /// Says whether there was one.
    pub(crate) fn evict_a_newcomer(&self) -> bool {
        let mut table = self.table.lock();
        let newcomer = table.newcomers.largest().and_then(|members| members.first().copied());
        newcomer.inspect(|number| table.evict(*number)).is_some()
    }

    /// For what strangers can bring about at will, and so must not fill the log.
    pub(crate) fn warn(&self, trouble: std::fmt::Arguments<'_>) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_some_and(|at| at.elapsed() < WARN_EVERY) {
            return tracing::debug!("{trouble}");
        }
        *warned_at = Some(Instant::now());
        tracing::warn!("{trouble}");
    }
}

impl Table {
    /// The oldest newcomer of the address that has most. Or else the newest connection of an address that has more
    /// than its share, compared with `origin`.
    fn least_deserving(&self, origin: IpAddr) -> Option<u64> {
        let share = self.settled.members.get(&origin).map_or(0, BTreeSet::len) + 1;
        // With most of the places, an address gets no more at the cost of another's handshake.
        if share - 1 > self.tenants.len() / 2 {
            return self.newcomers.members.get(&origin)?.first().copied();
        }
        let greedy = || self.settled.largest().filter(|members| members.len() > share)?.last();
        self.newcomers.largest().and_then(BTreeSet::first).or_else(greedy).copied()
    }

    fn evict(&mut self, number: u64) {
        if let Some(task) = self.remove(number) {
            task.abort();
        }
    }

    fn remove(&mut self, number: u64) -> Option<AbortHandle> {
        self.hold(number, 0);
        let Tenant { origin, is_settled, task, .. } = self.tenants.remove(&number)?;
        let crowd = if is_settled { &mut self.settled } else { &mut self.newcomers };
        crowd.change(origin, |members| members.remove(&number));
        task
    }

    fn hold(&mut self, number: u64, bytes: usize) {
        let Some(Tenant { is_settled, holds_since, .. }) = self.tenants.get_mut(&number) else { return };
        let crowd = if *is_settled { &mut self.settled } else { &mut self.newcomers };
        let since = holds_since.take().unwrap_or_else(Instant::now);
        crowd.unfinished = crowd.unfinished + bytes - crowd.holders.remove(&(since, number)).unwrap_or(0);
        if bytes > 0 {
            crowd.holders.insert((since, number), bytes);
            *holds_since = Some(since);
        }
    }

    fn overdue_holder(&self) -> Option<u64> {
        let unfinished = self.newcomers.unfinished + self.settled.unfinished;
        let is_newcomers_turn = self.newcomers.unfinished > NEWCOMERS_RESERVE;
        let crowd = if is_newcomers_turn { &self.newcomers } else { &self.settled };
        let &(since, number) = crowd.holders.keys().next().filter(|_| unfinished > UNFINISHED_LIMIT)?;
        (is_newcomers_turn || unfinished > UNFINISHED_CEILING || since.elapsed() > FRAME_GRACE).then_some(number)
    }
}

impl Crowd {
    fn change(&mut self, origin: IpAddr, change: impl FnOnce(&mut BTreeSet<u64>) -> bool) {
        let members = self.members.entry(origin).or_default();
        self.by_size.remove(&(members.len(), origin));
        change(members);
        match members.len() {
            0 => _ = self.members.remove(&origin),
            size => _ = self.by_size.insert((size, origin)),
        }
    }

    fn largest(&self) -> Option<&BTreeSet<u64>> {
        self.members.get(&self.by_size.last()?.1)
    }
}

impl Place {
    /// With a task that closes the connection after its stay, unless it has settled by then.
    pub(crate) fn for_outsider(mut self) -> (Self, impl Future<Output = ()> + Send + 'static) {
        self.is_outsider = true;
        let (places, number) = (self.places.clone(), self.number);
        (self, async move {
            tokio::time::sleep(Outsiders::STAY).await;
            let mut table = places.table.lock();
            if table.tenants.get(&number).is_some_and(|tenant| !tenant.is_settled) {
                table.evict(number);
            }
        })
    }

    /// It comes from outside the networks that are served, and has not proved the cluster's secret.
    pub(crate) fn is_outsider(&self) -> bool {
        self.is_outsider && !self.is_settled
    }

    pub(crate) fn settle(&mut self) {
        if self.is_settled {
            return;
        }
        self.hold(0);
        self.is_settled = true;
        let table = &mut *self.places.table.lock();
        if let Some(tenant) = table.tenants.get_mut(&self.number) {
            tenant.is_settled = true;
            table.newcomers.change(tenant.origin, |members| members.remove(&self.number));
            table.settled.change(tenant.origin, |members| members.insert(self.number));
        }
    }

    pub(crate) fn frame_pool(&self) -> &FramePool {
        if self.is_settled { &self.places.frames_of_settled } else { &self.places.frames_of_newcomers }
    }

    /// Notes how many bytes wait for the rest of their handshake or frame. 0 starts the wait anew.
    pub(crate) fn hold(&mut self, bytes: usize) {
        let bytes = if self.is_settled && bytes < UNCOUNTED { 0 } else { bytes };
        if std::mem::replace(&mut self.held, bytes) == bytes {
            return;
        }
        let mut table = self.places.table.lock();
        table.hold(self.number, bytes);
        while let Some(number) = table.overdue_holder() {
            self.warn(format_args!("unfinished requests and handshakes take over 256 MiB, so the oldest are cut off"));
            table.evict(number);
        }
    }

    pub(crate) fn warn(&self, trouble: std::fmt::Arguments<'_>) {
        self.places.warn(trouble);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.table.lock().remove(self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(places: &Arc<Places>, host: u8) -> Option<Place> {
        let mut given = None;
        places.admit([127, 0, 0, host].into(), |place| {
            given = Some(place);
            tokio::spawn(async {}).abort_handle()
        });
        given
    }

    fn settled(places: &Arc<Places>, host: u8) -> Place {
        let mut place = arrive(places, host).unwrap();
        place.settle();
        place
    }

    fn is_kept(place: &Place) -> bool {
        place.places.table.lock().tenants.contains_key(&place.number)
    }

    #[tokio::test]
    async fn an_address_with_most_of_the_places_cannot_push_out_the_handshake_of_another() {
        let places = Arc::new(Places::new(10));
        let greedy: Vec<_> = (0..10).map(|_| settled(&places, 1)).collect();
        let modest = arrive(&places, 2).unwrap();
        assert!(arrive(&places, 1).is_none() && is_kept(&modest));
        assert_eq!(greedy.iter().filter(|place| is_kept(place)).count(), 9);
    }

    #[tokio::test]
    async fn settled_connections_can_neither_hold_without_bound_nor_stop_a_handshake() {
        const FRAME: usize = 16 << 20;
        let places = Arc::new(Places::new(100));
        let mut hoarders: Vec<_> = (0..50).map(|_| settled(&places, 1)).collect();
        hoarders.iter_mut().for_each(|place| place.hold(FRAME));
        assert!(!is_kept(&hoarders[0]) && is_kept(&hoarders[49]));
        assert!(hoarders.iter().filter(|place| is_kept(place)).count() * FRAME <= UNFINISHED_CEILING);
        let mut newcomer = arrive(&places, 2).unwrap();
        newcomer.hold(1000);
        assert!(is_kept(&newcomer));
    }
}
