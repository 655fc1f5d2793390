//! Keeping the brokers told of a client's groups.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::relay::Relays;
use super::session::Session;
use crate::cluster::Cluster;
use crate::cluster::messaging::Origin;
use crate::failure::Failure;
use crate::proto::Code;

/// It is shorter if `channelExpiredTimeout` is.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(20);
/// After a broker could not be told.
const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Sends the session's heartbeats, to this broker and to the other masters of its topics. Returns only if its account
/// no longer allows it.
pub(crate) async fn keep_up(cluster: &Cluster, origin: &Origin, session: &Arc<Session>) -> Failure {
    let (broker, mut relays, mut wait) = (&cluster.broker, Relays::default(), Duration::MAX);
    loop {
        tokio::select! {
            _ = timeout(wait, session.has_changed.notified()) => {}
            () = session.has_lost_relay.notified() => {
                wait = wait.min(RETRY_PERIOD);
                continue;
            }
        }
        let Some(membership) = session.membership() else {
            (relays, wait) = (Relays::default(), Duration::MAX);
            continue;
        };
        if !membership.needs().all(|need| broker.gate.still_allows(&origin.caller, need)) {
            return Code::UNAUTHORIZED.because("the account has changed, and no longer allows this client");
        }
        if let Err(failure) = session.register(broker) {
            return failure;
        }
        let has_told_all = Box::pin(relays.send_heartbeats(cluster, origin, session, &membership)).await;
        let period = if has_told_all { HEARTBEAT_PERIOD } else { RETRY_PERIOD };
        wait = period.min(broker.settings.get().channel_expired_timeout / 3);
    }
}
