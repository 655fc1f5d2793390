//! A client's connections to other masters, which this broker makes for it as a remoting client would for itself.
//!
//! With them it shows among its group's members on every broker that serves it, and gets that broker's check-backs.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use sprocket_net::Descriptor;
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{CheckTransaction, Heartbeat};
use sprocket_protocol::{Name, Refusal, Status};
use sprocket_remoting::{Call, Link, Peer, Service};

use super::membership::Membership;
use super::session::Session;
use crate::cluster::Cluster;
use crate::cluster::messaging::Origin;
use crate::messages::handles::TransactionId;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ROUTE_AGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Relays(Vec<(Link, Descriptor)>);

/// Answers one master's requests.
struct Relay {
    session: Weak<Session>,
    broker: Name,
}

impl Relays {
    /// Says whether every master has had one.
    pub(super) async fn send_heartbeats(
        &mut self,
        cluster: &Cluster,
        origin: &Origin,
        session: &Arc<Session>,
        membership: &Membership,
    ) -> bool {
        let (mut earlier, mut is_complete) = (std::mem::take(&mut self.0), true);
        for topic in &membership.topics {
            let Ok(route) = cluster.routes.at_most(topic, MAX_ROUTE_AGE).await else { continue };
            for set in route.replica_sets.iter().filter(|set| !cluster.leads(&set.name)) {
                let Some(address) = set.master.as_ref().map(|master| master.address()) else {
                    is_complete = false;
                    continue;
                };
                let is_to_it = |(link, _): &(Link, Descriptor)| link.address() == address;
                // The name servers may still take this broker for the master.
                if self.0.iter().any(is_to_it) || address == cluster.broker.identity.address {
                    continue;
                }
                let new = || {
                    let relay = Arc::new(Relay { session: Arc::downgrade(session), broker: set.name.clone() });
                    let descriptor = Descriptor::take_if_plenty().or_else(|| {
                        tracing::warn!("descriptors are short, so some gRPC clients are unknown to other brokers; raise `ulimit -n`");
                        None
                    })?;
                    Some((Link::new(address, relay).over(&cluster.transport), descriptor))
                };
                self.0.extend(earlier.iter().position(is_to_it).map(|index| earlier.swap_remove(index)).or_else(new));
            }
        }
        let request = &Heartbeat { data: membership.heartbeat.clone() };
        let credentials = origin.account.as_ref().map(|account| account.credentials());
        let mut each = Vec::with_capacity(self.0.len());
        for (link, _) in &self.0 {
            each.push(async move {
                let Ok(peer) = link.peer().await else { return false };
                let answer = peer.exchange_as(credentials, Heartbeat::CODE, request, TIMEOUT).await;
                if let Some(refused) = answer.as_ref().ok().filter(|it| it.header.status() != Status::SUCCESS) {
                    let (address, remark) = (link.address(), refused.header.remark());
                    tracing::warn!("the broker at {address} refuses a gRPC client of this one: {remark:?}");
                }
                answer.inspect_err(|_| peer.close()).is_ok()
            });
        }
        join_all(each).await.into_iter().all(|is_answered| is_answered) && is_complete
    }
}

impl Service for Relay {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        if call.header.code != CheckTransaction::CODE {
            return Err(Status::REQUEST_CODE_NOT_SUPPORTED.because("the client uses gRPC, and cannot be asked"));
        }
        let CheckTransaction { half_queue_offset: queue_offset, half_log_offset: log_offset, record, .. } =
            call.read()?;
        let record = Record::parse(record).map_err(|cause| Status::MESSAGE_ILLEGAL.because(cause))?;
        let transaction = TransactionId { broker: self.broker.clone(), queue_offset, log_offset };
        let session = self.session.upgrade().ok_or("the client has disconnected");
        let asked = session.and_then(|session| session.check(&record.message, record.placement, &transaction));
        asked.map_err(|cause| Status::SYSTEM_ERROR.because(cause))
    }

    /// The master may have failed.
    fn disconnected(&self, _: &Peer) {
        self.session.upgrade().inspect(|session| session.has_lost_relay.notify_one());
    }
}
