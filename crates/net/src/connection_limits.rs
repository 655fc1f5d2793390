//! The limits on a server's connections and on the memory of their unfinished requests, and who is closed at a limit.
//!
//! A connection is *pending* until one of its requests has been served, and then *established*. Pending ones are closed
//! first, so those that stay silent, stall in a handshake or are only ever refused never push out one that is at work.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sprocket_sync::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::descriptors::Descriptor;
use crate::disallowed::DisallowedLimiter;

/// How long a request may take to arrive while others need its memory.
pub const UNFINISHED_GRACE: Duration = Duration::from_secs(10);
/// The bytes in unfinished handshakes and frames, over all connections, above which some are closed.
const UNFINISHED_LIMIT: usize = 256 << 20;
/// Above this, an established connection's frame gets no [`UNFINISHED_GRACE`].
const UNFINISHED_CEILING: usize = 2 * UNFINISHED_LIMIT;
/// Pending connections may always hold this much, or established ones could keep every handshake from finishing.
const PENDING_RESERVE: usize = 32 << 20;
/// What an established connection holds is not counted below this, which spares most reads the lock.
const UNCOUNTED: usize = 16 << 10;
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct ConnectionLimiter {
    capacity: usize,
    table: Mutex<Table>,
    has_closed: Notify,
    warned_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Table {
    /// Numbered in the order of their arrival.
    entries: HashMap<u64, Entry>,
    arrivals: u64,
    /// Those that had to make way, and keep their descriptors until their threads have dropped them.
    closing: usize,
    pending: Class,
    established: Class,
}

struct Entry {
    origin: IpAddr,
    is_established: bool,
    unfinished_since: Option<Instant>,
    task: Option<AbortHandle>,
}

/// The pending connections, or the established ones.
#[derive(Default)]
struct Class {
    /// By the address that they come from.
    connections: HashMap<IpAddr, BTreeSet<u64>>,
    by_size: BTreeSet<(usize, IpAddr)>,
    /// Those that hold unfinished bytes, the longest waiting first.
    by_age: BTreeMap<(Instant, u64), usize>,
    unfinished: usize,
}

/// Counts one connection against its server's limits until it is dropped. Its task is aborted if it has to make way.
pub struct ConnectionSlot {
    limiter: Arc<ConnectionLimiter>,
    number: u64,
    is_established: bool,
    is_disallowed: bool,
    unfinished: usize,
    _descriptor: Descriptor,
}

impl ConnectionLimiter {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, table: Mutex::default(), has_closed: Notify::new(), warned_at: Mutex::default() }
    }

    pub(crate) fn is_full(&self) -> bool {
        let open = self.open();
        open >= self.capacity || Descriptor::none_left_for(open)
    }

    pub(crate) fn open(&self) -> usize {
        self.table.lock().entries.len()
    }

    /// Finds a slot, if need be by closing another connection, and has `start` spawn the task that takes it.
    pub(crate) fn admit(
        self: &Arc<Self>,
        origin: IpAddr,
        port: u16,
        start: impl FnOnce(ConnectionSlot) -> AbortHandle,
    ) {
        let (is_full, mut table) = (self.is_full(), self.table.lock());
        if is_full {
            self.warn(format_args!(
                "{} connections are open on port {port}, so some are closed or turned away; if that is a port for clients, \
                 raise maxConnections and `ulimit -n`",
                table.entries.len()
            ));
            let Some(number) = table.victim(origin) else { return };
            table.evict(number);
        }
        table.arrivals += 1;
        let number = table.arrivals;
        table.entries.insert(number, Entry { origin, is_established: false, unfinished_since: None, task: None });
        table.pending.change(origin, |connections| connections.insert(number));
        // Spawning may drop the slot at once, which takes the lock.
        drop(table);
        let task = start(ConnectionSlot {
            limiter: self.clone(),
            number,
            is_established: false,
            is_disallowed: false,
            unfinished: 0,
            _descriptor: Descriptor::take(),
        });
        match self.table.lock().entries.get_mut(&number) {
            Some(entry) => entry.task = Some(task),
            None => task.abort(),
        }
    }

    /// Says whether there was one.
    pub(crate) fn evict_pending(&self) -> bool {
        let mut table = self.table.lock();
        let pending = table.pending.largest().and_then(|connections| connections.first().copied());
        pending.inspect(|number| table.evict(*number)).is_some()
    }

    /// It also lets this thread's connections run, which at the limit must get their chance to be established.
    pub(crate) async fn until_evicted_are_closed(&self) {
        tokio::task::yield_now().await;
        self.until(|table| table.closing == 0).await;
    }

    pub(crate) async fn until_all_closed(&self) {
        self.until(|table| table.closing + table.entries.len() == 0).await;
    }

    async fn until(&self, holds: impl Fn(&Table) -> bool) {
        loop {
            let closed = self.has_closed.notified();
            if holds(&self.table.lock()) {
                return;
            }
            closed.await;
        }
    }

    /// For what any peer can bring about at will, and so must not fill the log.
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
    /// The oldest pending connection of the address that has most. Or else the newest of an address that has more
    /// than its share, compared with `origin`.
    fn victim(&self, origin: IpAddr) -> Option<u64> {
        let share = self.established.connections.get(&origin).map_or(0, BTreeSet::len) + 1;
        // With most of the slots, an address gets no more at the cost of another's handshake.
        if share - 1 > self.entries.len() / 2 {
            return self.pending.connections.get(&origin)?.first().copied();
        }
        let greedy = || self.established.largest().filter(|connections| connections.len() > share)?.last();
        self.pending.largest().and_then(BTreeSet::first).or_else(greedy).copied()
    }

    fn evict(&mut self, number: u64) {
        if let Some(entry) = self.remove(number) {
            self.closing += 1;
            entry.task.inspect(AbortHandle::abort);
        }
    }

    fn remove(&mut self, number: u64) -> Option<Entry> {
        self.set_unfinished(number, 0);
        let entry = self.entries.remove(&number)?;
        let class = if entry.is_established { &mut self.established } else { &mut self.pending };
        class.change(entry.origin, |connections| connections.remove(&number));
        Some(entry)
    }

    fn set_unfinished(&mut self, number: u64, bytes: usize) {
        let Some(Entry { is_established, unfinished_since, .. }) = self.entries.get_mut(&number) else { return };
        let class = if *is_established { &mut self.established } else { &mut self.pending };
        let since = unfinished_since.take().unwrap_or_else(Instant::now);
        class.unfinished = class.unfinished + bytes - class.by_age.remove(&(since, number)).unwrap_or(0);
        if bytes > 0 {
            class.by_age.insert((since, number), bytes);
            *unfinished_since = Some(since);
        }
    }

    fn overdue(&self) -> Option<u64> {
        let unfinished = self.pending.unfinished + self.established.unfinished;
        let is_pending_over = self.pending.unfinished > PENDING_RESERVE;
        let class = if is_pending_over { &self.pending } else { &self.established };
        let &(since, number) = class.by_age.keys().next().filter(|_| unfinished > UNFINISHED_LIMIT)?;
        (is_pending_over || unfinished > UNFINISHED_CEILING || since.elapsed() > UNFINISHED_GRACE).then_some(number)
    }
}

impl Class {
    fn change(&mut self, origin: IpAddr, change: impl FnOnce(&mut BTreeSet<u64>) -> bool) {
        let connections = self.connections.entry(origin).or_default();
        self.by_size.remove(&(connections.len(), origin));
        change(connections);
        match connections.len() {
            0 => _ = self.connections.remove(&origin),
            size => _ = self.by_size.insert((size, origin)),
        }
    }

    fn largest(&self) -> Option<&BTreeSet<u64>> {
        self.connections.get(&self.by_size.last()?.1)
    }
}

impl ConnectionSlot {
    /// Counts a pending connection against the share of another address: that of a proxy's client.
    pub(crate) fn set_origin(&mut self, origin: IpAddr) {
        let table = &mut *self.limiter.table.lock();
        if let Some(entry) = table.entries.get_mut(&self.number) {
            table.pending.change(entry.origin, |connections| connections.remove(&self.number));
            table.pending.change(origin, |connections| connections.insert(self.number));
            entry.origin = origin;
        }
    }

    /// The connection will be closed at its time-out, unless it is established by then.
    pub(crate) fn disallow(mut self) -> Self {
        self.is_disallowed = true;
        let (limiter, number) = (self.limiter.clone(), self.number);
        tokio::spawn(async move {
            tokio::time::sleep(DisallowedLimiter::TIMEOUT).await;
            let mut table = limiter.table.lock();
            if table.entries.get(&number).is_some_and(|entry| !entry.is_established) {
                table.evict(number);
            }
        });
        self
    }

    /// It comes from outside the networks that are served, and has not proved the cluster's secret.
    pub fn is_disallowed(&self) -> bool {
        self.is_disallowed && !self.is_established
    }

    pub fn establish(&mut self) {
        if self.is_established {
            return;
        }
        self.set_unfinished(0);
        self.is_established = true;
        let table = &mut *self.limiter.table.lock();
        if let Some(entry) = table.entries.get_mut(&self.number) {
            entry.is_established = true;
            table.pending.change(entry.origin, |connections| connections.remove(&self.number));
            table.established.change(entry.origin, |connections| connections.insert(self.number));
        }
    }

    pub fn is_established(&self) -> bool {
        self.is_established
    }

    /// Notes how many bytes wait for the rest of their handshake or frame. 0 starts the wait anew.
    pub fn set_unfinished(&mut self, bytes: usize) {
        let bytes = if self.is_established && bytes < UNCOUNTED { 0 } else { bytes };
        if std::mem::replace(&mut self.unfinished, bytes) == bytes {
            return;
        }
        let mut table = self.limiter.table.lock();
        table.set_unfinished(self.number, bytes);
        while let Some(number) = table.overdue() {
            self.warn(format_args!("unfinished requests and handshakes take over 256 MiB, so the oldest are cut off"));
            table.evict(number);
        }
    }

    /// Logs at most one warning in 10 s for the whole server, and the rest at debug level.
    pub fn warn(&self, trouble: std::fmt::Arguments<'_>) {
        self.limiter.warn(trouble);
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut table = self.limiter.table.lock();
        if table.remove(self.number).is_none() {
            table.closing -= 1;
        }
        drop(table);
        self.limiter.has_closed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(limiter: &Arc<ConnectionLimiter>, host: u8) -> Option<ConnectionSlot> {
        let mut given = None;
        limiter.admit([127, 0, 0, host].into(), 0, |slot| {
            given = Some(slot);
            tokio::spawn(async {}).abort_handle()
        });
        given
    }

    fn established(limiter: &Arc<ConnectionLimiter>, host: u8) -> ConnectionSlot {
        let mut slot = arrive(limiter, host).unwrap();
        slot.establish();
        slot
    }

    fn is_kept(slot: &ConnectionSlot) -> bool {
        slot.limiter.table.lock().entries.contains_key(&slot.number)
    }

    #[tokio::test]
    async fn an_address_with_most_of_the_slots_cannot_push_out_the_handshake_of_another() {
        let limiter = Arc::new(ConnectionLimiter::new(10));
        let greedy: Vec<_> = (0..10).map(|_| established(&limiter, 1)).collect();
        let modest = arrive(&limiter, 2).unwrap();
        assert!(arrive(&limiter, 1).is_none() && is_kept(&modest));
        assert_eq!(greedy.iter().filter(|slot| is_kept(slot)).count(), 9);
    }

    #[tokio::test]
    async fn the_clients_of_a_proxy_have_a_share_each() {
        let limiter = Arc::new(ConnectionLimiter::new(10));
        let through_proxy = |client: u8| {
            let mut slot = arrive(&limiter, 1).unwrap();
            slot.set_origin([10, 0, 0, client].into());
            slot.establish();
            slot
        };
        let greedy: Vec<_> = (0..10).map(|_| through_proxy(1)).collect();
        assert!(is_kept(&through_proxy(2)));
        assert_eq!(greedy.iter().filter(|slot| is_kept(slot)).count(), 9);
    }

    #[tokio::test]
    async fn established_connections_can_neither_hold_without_bound_nor_stop_a_handshake() {
        const FRAME: usize = 16 << 20;
        let limiter = Arc::new(ConnectionLimiter::new(100));
        let mut stalled: Vec<_> = (0..50).map(|_| established(&limiter, 1)).collect();
        stalled.iter_mut().for_each(|slot| slot.set_unfinished(FRAME));
        assert!(!is_kept(&stalled[0]) && is_kept(&stalled[49]));
        assert!(stalled.iter().filter(|slot| is_kept(slot)).count() * FRAME <= UNFINISHED_CEILING);
        let mut pending = arrive(&limiter, 2).unwrap();
        pending.set_unfinished(1000);
        assert!(is_kept(&pending));
    }
}
