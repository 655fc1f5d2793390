//! The trait through which members are reached, and the sockets behind it.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::{CallError, Link, ServerList, Transport};

/// Carries a request's body to a member, and the reply's body back.
pub trait Network: Send + Sync + 'static {
    /// Must end within `timeout`. A request that fails may have been carried out all the same.
    fn exchange<'a>(&'a self, address: &'a str, code: i32, body: &'a [u8], timeout: Duration) -> Exchange<'a>;
}

pub type Exchange<'a> = Pin<Box<dyn Future<Output = Result<Vec<u8>, Failure>> + Send + 'a>>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error(transparent)]
    Refused(Refusal),
}

/// After a partition, TCP may wait for minutes before it tries again, so a silent connection is replaced.
const MAX_TIMEOUTS: u32 = 3;
/// The same for calls that never get to time out, because Raft cancels its heartbeats first.
const MAX_SILENCE: Duration = Duration::from_secs(3);
/// Addresses come from peers too, so their number needs a bound.
const MAX_LINKS: usize = 32;

pub(crate) struct Sockets {
    transport: Transport,
    destinations: Mutex<BTreeMap<String, Destination>>,
}

/// One connection for each address. A name that stands for several members leads to each in turn, until one helps.
struct Destination {
    members: ServerList,
    link: Option<Arc<Link>>,
    /// The member that `link` leads to, if the name stands for several.
    turn: Option<usize>,
    /// In a row.
    timeouts: u32,
    /// When the first call since the last outcome began.
    waiting_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Helped,
    TimedOut,
    /// It cannot be reached, or knows of no leader.
    Failed,
}

impl Sockets {
    pub(crate) fn new(transport: &Transport) -> Self {
        Self { transport: transport.clone(), destinations: Mutex::default() }
    }

    fn link(&self, address: &str) -> Arc<Link> {
        let mut destinations = self.destinations.lock();
        if destinations.len() >= MAX_LINKS && !destinations.contains_key(address) {
            destinations.clear();
        }
        let destination = destinations.entry(address.to_owned()).or_insert_with(|| Destination::new(address));
        if destination.waiting_since.is_some_and(|since| since.elapsed() > MAX_SILENCE) {
            destination.timeouts = MAX_TIMEOUTS;
            destination.note(Outcome::TimedOut, &self.transport);
        }
        destination.waiting_since.get_or_insert_with(Instant::now);
        let by_name = || Arc::new(Link::new(address, Arc::new(())).over(&self.transport));
        destination.link.get_or_insert_with(by_name).clone()
    }
}

impl Destination {
    fn new(address: &str) -> Self {
        Self { members: ServerList::new(&[address]), link: None, turn: None, timeouts: 0, waiting_since: None }
    }

    fn note(&mut self, outcome: Outcome, transport: &Transport) {
        self.waiting_since = None;
        self.timeouts = if outcome == Outcome::TimedOut { self.timeouts + 1 } else { 0 };
        if outcome == Outcome::Helped {
            return;
        }
        self.members.note_failure();
        let mut members = self.members.known();
        if members.len() > 1 {
            let next = *self.turn.insert(self.turn.map_or(0, |turn| turn + 1) % members.len());
            (self.link, self.timeouts) =
                (Some(Arc::new(Link::to(members.swap_remove(next), Arc::new(())).over(transport))), 0);
        } else if self.turn.take().is_some() || self.timeouts >= MAX_TIMEOUTS {
            (self.link, self.timeouts) = (None, 0);
        }
    }
}

impl Network for Sockets {
    fn exchange<'a>(&'a self, address: &'a str, code: i32, body: &'a [u8], timeout: Duration) -> Exchange<'a> {
        Box::pin(async move {
            let link = self.link(address);
            let exchange = async { link.peer().await?.exchange(code, &body, timeout).await?.success::<Vec<u8>>() };
            let outcome = tokio::time::timeout(timeout, exchange).await;
            let noted = match &outcome {
                Ok(Ok(_)) => Outcome::Helped,
                Ok(Err(CallError::Refused(it))) if it.status != Status::NOT_LEADER || !it.remark.is_empty() => {
                    Outcome::Helped
                }
                Err(_) | Ok(Err(CallError::TimedOut(..))) => Outcome::TimedOut,
                Ok(Err(_)) => Outcome::Failed,
            };
            if let Some(destination) = self.destinations.lock().get_mut(address) {
                destination.note(noted, &self.transport);
            }
            match outcome {
                Ok(Ok(reply)) => Ok(reply),
                Ok(Err(CallError::Refused(refusal))) => Err(Failure::Refused(refusal)),
                Ok(Err(cause)) => Err(Failure::Unreachable(cause.to_string())),
                Err(_) => Err(Failure::Unreachable(format!(
                    "{} did not answer within {timeout:?}",
                    address.escape_controls()
                ))),
            }
        })
    }
}
