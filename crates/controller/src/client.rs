//! Finding the controller's leader, and asking it things.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::bodies::{Assignment, ControllerStatus, Report, Retirement, Transfer};
use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::frame::Header;
use sprocket_protocol::requests::{ForgetReplica, GetControllerStatus, RemoveMember, ReportReplica, TransferMaster};
use sprocket_protocol::{Content, Refusal, Status};
use sprocket_remoting::Transport;

use crate::network::{Failure, Network, Sockets};

/// A replica that waited longer for a stalled member would be missed by the next leader.
const REPORT_TIMEOUT: Duration = Duration::from_millis(500);
pub(crate) const OPERATOR_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ADDRESSES: usize = 16;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Trying again may help.
    #[error(
        "the controller has no leader within reach: {0}; start a majority of its members, or check their addresses"
    )]
    Unavailable(String),
    /// The leader will say the same until something is changed.
    #[error("the controller refuses: {}", .0.remark.escape_controls())]
    Refused(Refusal),
}

pub struct Client {
    network: Arc<dyn Network>,
    given: Vec<String>,
    /// The given addresses and those of leaders since, in the order in which to try them.
    known: Mutex<VecDeque<String>>,
}

impl Client {
    /// Each address is a member's `host:port`. One that answers is enough, as members point to their leader.
    pub fn new(addresses: &[String], transport: &Transport) -> Self {
        Self::over(Arc::new(Sockets::new(transport)), addresses)
    }

    pub fn over(network: Arc<dyn Network>, addresses: &[String]) -> Self {
        Self { network, given: addresses.to_vec(), known: Mutex::new(addresses.iter().cloned().collect()) }
    }

    /// Tries each member at most once. It may be cancelled at any point.
    pub async fn report(&self, report: &Report) -> Result<Assignment, Error> {
        self.call(ReportReplica::CODE, encode(report), REPORT_TIMEOUT).await
    }

    pub async fn status(&self) -> Result<ControllerStatus, Error> {
        self.call(GetControllerStatus::CODE, Vec::new(), OPERATOR_TIMEOUT).await
    }

    /// Returns once the hand-over has begun. It is over when the replica set's epoch has gone up.
    pub async fn transfer(&self, transfer: &Transfer) -> Result<(), Error> {
        self.call(TransferMaster::CODE, encode(transfer), OPERATOR_TIMEOUT).await
    }

    pub async fn forget(&self, retirement: &Retirement) -> Result<(), Error> {
        self.call(ForgetReplica::CODE, encode(retirement), OPERATOR_TIMEOUT).await
    }

    pub async fn remove_member(&self, name: &str) -> Result<(), Error> {
        self.call(RemoveMember::CODE, name.into(), OPERATOR_TIMEOUT).await
    }

    async fn call<R: for<'a> Content<'a>>(&self, code: i32, body: Vec<u8>, timeout: Duration) -> Result<R, Error> {
        let reply = self.exchange(code, &body, timeout).await?;
        R::read(&Header::default(), &reply).map_err(|cause| Error::Refused(cause.into()))
    }

    pub(crate) async fn exchange(&self, code: i32, body: &[u8], timeout: Duration) -> Result<Vec<u8>, Error> {
        let (mut tried, mut failures, mut denial) = (Vec::new(), Vec::new(), None);
        while let Some(address) = self.next(&tried) {
            // Moved back first, so that a caller who gives up on a stalled member starts with another.
            self.put_last(&address);
            match self.network.exchange(&address, code, body, timeout).await {
                Ok(reply) => {
                    self.put_first(address);
                    return Ok(reply);
                }
                Err(Failure::Refused(Refusal { status: Status::NOT_LEADER, remark: leader })) => {
                    failures.push(format!("{} does not lead", address.escape_controls()));
                    if !leader.is_empty() && leader != address && !tried.contains(&leader) {
                        self.put_first(leader);
                    }
                }
                Err(Failure::Refused(Refusal { status: Status::REQUEST_CODE_NOT_SUPPORTED, .. })) => {
                    failures.push(format!("{} is not a port in controllerDLegerPeers", address.escape_controls()));
                }
                // Each member checks access itself, and one that is set up wrongly must not hide the leader.
                Err(Failure::Refused(refusal)) if refusal.status == Status::NO_PERMISSION => denial = Some(refusal),
                Err(Failure::Refused(refusal)) => {
                    self.put_first(address);
                    return Err(Error::Refused(refusal));
                }
                Err(Failure::Unreachable(cause)) => failures.push(cause),
            }
            tried.push(address);
        }
        if let Some(refusal) = denial {
            return Err(Error::Refused(refusal));
        }
        Err(Error::Unavailable(if tried.is_empty() { "no address is known".to_owned() } else { failures.join(", ") }))
    }

    fn next(&self, tried: &[String]) -> Option<String> {
        let known = self.known.lock();
        known.iter().find(|address| !tried.contains(address)).filter(|_| tried.len() < MAX_ADDRESSES).cloned()
    }

    fn put_last(&self, address: &str) {
        let mut known = self.known.lock();
        known.retain(|known| known != address);
        known.push_back(address.to_owned());
    }

    fn put_first(&self, address: String) {
        let mut known = self.known.lock();
        let is_full = known.len() >= MAX_ADDRESSES;
        known.retain(|known| *known != address && (!is_full || self.given.contains(known)));
        known.push_front(address);
    }
}

pub(crate) fn encode<'a>(content: &impl Content<'a>) -> Vec<u8> {
    let mut body = Vec::new();
    content.write_body(&mut body);
    body
}
