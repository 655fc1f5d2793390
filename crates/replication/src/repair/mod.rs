//! Repairing holes in the log from other replicas, in any role.
//!
//! The store lists the holes that its readers find. For each, `hole` asks every other replica, takes the first copy
//! that is provably the same record, and gives the record up only when all have said that they lack it. `exchange`
//! is the wire, `peers` knows whom to ask, and `startup` does the same for a store that cannot be opened.

mod compare;
mod exchange;
mod hole;
mod peers;
mod startup;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::ReplicaId;
use sprocket_store::Store;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

pub(crate) use peers::Repairs;
pub use startup::StartupRepair;

use self::hole::Outcome;
use crate::error::ConnectionError;
use crate::{Config, Host, Net};

const RETRY_AFTER: Duration = Duration::from_millis(250);
/// A round of attempts that fail is followed by a rest this many times as long.
const BACKOFF_FACTOR: u32 = 2;
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const MAX_ANSWERS: usize = 4;

/// A store with the network and host that its repairs run on.
pub(crate) struct Repairer<'a, N: Net, H> {
    store: &'a Arc<Store>,
    config: &'a Config,
    repairs: &'a Repairs,
    pub(crate) net: &'a N,
    host: &'a H,
    /// The connections on which slaves with fixed roles wait to be asked.
    offers: RefCell<BTreeMap<ReplicaId, N::Wire>>,
    /// Bounds the memory that chunks take.
    answering: Semaphore,
    /// Whoever copies a log into the store holds a clone.
    pub(crate) copying: Rc<()>,
}

impl<'a, N: Net, H: Host> Repairer<'a, N, H> {
    pub(crate) fn new(
        store: &'a Arc<Store>,
        config: &'a Config,
        repairs: &'a Repairs,
        net: &'a N,
        host: &'a H,
    ) -> Self {
        let answering = Semaphore::new(MAX_ANSWERS);
        Self { store, config, repairs, net, host, offers: RefCell::default(), answering, copying: Rc::default() }
    }

    pub(crate) async fn on_store<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let store = self.store.clone();
        self.host.blocking(move || work(&store)).await
    }

    pub(crate) async fn keep_repairing(&self) -> Infallible {
        loop {
            let (mut round, mut first_cause, began) = (self.repairs.begin_round(), None, Instant::now());
            let ranges = if round.has_anyone_to_ask { self.store.suspected_holes() } else { Vec::new() };
            for range in ranges {
                let cause = self.repair_range(range, &mut round).await.err();
                first_cause = first_cause.or(cause);
            }
            let is_waiting = first_cause.is_some();
            self.end_round(round, first_cause).await;
            let rest = if is_waiting {
                (BACKOFF_FACTOR * began.elapsed()).clamp(RETRY_AFTER, MAX_BACKOFF)
            } else {
                Duration::MAX
            };
            let _ = timeout(rest, self.repairs.wake.notified()).await;
        }
    }

    /// The error says what the first hole that is left waits for.
    async fn repair_range(&self, range: Range<LogOffset>, round: &mut peers::Round) -> Result<(), String> {
        loop {
            let suspected = range.clone();
            let hole = self.on_store(move |store| store.confirm_hole(suspected)).await;
            let Some(hole) = hole.map_err(|error| error.to_string())? else {
                self.repairs.has_progressed.notify_waiters();
                return Ok(());
            };
            let cause = match self.repair(&hole, round).await {
                Ok(Outcome::Changed) => continue,
                Ok(Outcome::Cut) => return Ok(()),
                Ok(Outcome::WaitsFor(cause)) => format!("it waits for {cause}"),
                Err(error) => error.to_string(),
            };
            return Err(format!("the record at offset {} is not repaired yet: {cause}", hole.range.start));
        }
    }

    async fn end_round(&self, round: peers::Round, cause: Option<String>) {
        cause.iter().for_each(|cause| tracing::warn!("{cause}"));
        if self.repairs.end_round(self.store, round, cause) {
            self.save_slaves().await.unwrap_or_else(|error: ConnectionError| tracing::warn!("{error}"));
        }
    }
}
