//! Whether a slave with a fixed role keeps up with its master.
//!
//! The replication stream does not say where the master's log ends, and a slave that cannot follow has no stream. So
//! the slave asks on the master's main port.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_broker::Broker;
use sprocket_protocol::LogOffset;
use sprocket_protocol::requests::{GetReplicationStatus, GetRuntimeInfo};
use sprocket_remoting::{CallError, Link, Transport};
use sprocket_sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::registration::Registrar;

const ASK_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(3);
/// A slave is not ready when it lacks what its master had this long ago.
const MAX_LAG: Duration = Duration::from_secs(10);
/// It is ready again only within this, so that it does not flap.
const MAX_LAG_TO_RETURN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct SlaveLag {
    reason: Mutex<Option<String>>,
}

#[derive(Default)]
struct CatchUp {
    /// When the master last had no more than this slave has now.
    caught_up_at: Option<Instant>,
    /// The master's end at a later time, which the slave has yet to reach.
    target: Option<(LogOffset, Instant)>,
    keeps_up: bool,
}

impl SlaveLag {
    pub(crate) fn why_not_ready(&self) -> Option<String> {
        self.reason.lock().clone()
    }

    /// The slave is not ready from this call on, until the future finds that it is.
    pub(crate) fn watch(
        self: Arc<Self>,
        broker: Arc<Broker>,
        registrar: Arc<Registrar>,
        transport: Transport,
    ) -> impl Future<Output = ()> {
        *self.reason.lock() = Some("this slave has yet to compare its log with its master's".into());
        async move {
            let (mut link, mut catch_up) = (None::<Link>, CatchUp::default());
            registrar.caught_up().await;
            loop {
                // Before the address is read: a name server gives it in answer to a registration.
                let is_registered = registrar.statuses().any(|status| status.knows_broker);
                if let Some((address, _)) = registrar.master() {
                    link.take_if(|link| link.address() != address);
                    link.get_or_insert_with(|| Link::new(address, Arc::new(())).over(&transport));
                }
                let asked_at = Instant::now();
                match timeout(TIMEOUT, async { log_end(link.as_ref()?).await }).await.ok().flatten() {
                    Some(end) => *self.reason.lock() = why_behind(&broker, &mut catch_up, end, asked_at),
                    None => {
                        link = None;
                        // With its master down, the slave is all that consumers have.
                        if is_registered && !broker.replica.is_linked() {
                            *self.reason.lock() = None;
                        }
                    }
                }
                sleep(ASK_EVERY).await;
            }
        }
    }
}

/// `None` unless a master answers.
async fn log_end(master: &Link) -> Option<LogOffset> {
    let peer = master.peer().await.ok()?;
    match peer.call(&GetReplicationStatus {}, TIMEOUT).await {
        // Apache 4.9 lacks that request, and says -1 of a log without files.
        Err(CallError::Refused(_)) => {
            let figures = peer.call(&GetRuntimeInfo {}, TIMEOUT).await.ok()?.table;
            Some(LogOffset(figures.get("commitLogMaxOffset")?.parse().unwrap_or(0)))
        }
        status => status.ok().filter(|status| status.master).map(|status| status.master_commit_log_max_offset),
    }
}

fn why_behind(broker: &Broker, catch_up: &mut CatchUp, masters_end: LogOffset, at: Instant) -> Option<String> {
    let (own_end, is_linked) = (broker.store.marks().written, broker.replica.is_linked());
    if is_linked {
        catch_up.note(own_end, masters_end, at);
    }
    let gap = masters_end - own_end;
    catch_up.keeps_up = catch_up.is_recent(at) && gap < broker.settings.get().ha_max_gap_not_in_sync;
    (!catch_up.keeps_up).then(|| match is_linked {
        true => format!("this slave is {gap} bytes behind its master"),
        false => format!("this slave does not copy from its master, which is up and {gap} bytes ahead; see the log"),
    })
}

impl CatchUp {
    fn note(&mut self, own_end: LogOffset, masters_end: LogOffset, now: Instant) {
        let reached = self.target.take_if(|(target, _)| own_end >= masters_end.min(*target)).map(|(_, at)| at);
        self.caught_up_at = if own_end >= masters_end { Some(now) } else { reached.or(self.caught_up_at) };
        self.target.get_or_insert((masters_end, now));
    }

    fn is_recent(&self, now: Instant) -> bool {
        self.caught_up_at.is_some_and(|at| now - at < if self.keeps_up { MAX_LAG } else { MAX_LAG_TO_RETURN })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slave_that_trails_a_busy_master_keeps_up_and_one_that_fell_behind_must_come_close_again() {
        let (mut catch_up, start) = (CatchUp::default(), Instant::now());
        // The master writes one byte a second.
        let mut keeps_up = |second: u64, own_end: u64| {
            let now = start + Duration::from_secs(second);
            catch_up.note(LogOffset(own_end), LogOffset(second), now);
            catch_up.keeps_up = catch_up.is_recent(now);
            catch_up.keeps_up
        };
        assert!(!keeps_up(1, 0));
        assert!((2..20).all(|second| keeps_up(second, second - 1)));
        assert!((20..28).all(|second| keeps_up(second, 18)));
        assert!(!keeps_up(28, 18));
        assert!((29..50).all(|second| !keeps_up(second, second - 4)));
        assert!(keeps_up(50, 50));
    }
}
