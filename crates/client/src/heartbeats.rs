//! Staying known to brokers, which know a client only by a heartbeat on its connection.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_protocol::bodies::HeartbeatData;
use sprocket_protocol::requests::Heartbeat;
use sprocket_remoting::PeerId;

use crate::Error;
use crate::remote::Remote;

/// A younger heartbeat is not repeated: one to a consumer's broker can set off a rebalance of the whole group.
const LIFETIME: Duration = Duration::from_secs(15);

pub(crate) struct Heartbeats {
    request: Heartbeat,
    /// One that times out closes its connection, so it must wait as long as the other requests there would.
    timeout: Duration,
    /// When each connection last had one, and the version in its reply.
    sent: Mutex<HashMap<PeerId, (Instant, i32)>>,
}

impl Heartbeats {
    pub(crate) fn new(data: HeartbeatData, timeout: Duration) -> Self {
        Self { request: Heartbeat { data }, timeout, sent: Mutex::default() }
    }

    /// Sends one unless the connection has had one lately. Returns the broker's version.
    pub(crate) async fn ensure(&self, broker: &Remote) -> Result<i32, Error> {
        let connection = broker.connection().await?;
        let recent = self.sent.lock().get(&connection).copied().filter(|(at, _)| at.elapsed() < LIFETIME);
        if let Some((_, version)) = recent {
            return Ok(version);
        }
        let version = self.send(broker).await?;
        let mut sent = self.sent.lock();
        sent.retain(|_, (at, _)| at.elapsed() < LIFETIME);
        sent.insert(connection, (Instant::now(), version));
        Ok(version)
    }

    /// Returns the broker's version.
    pub(crate) async fn send(&self, broker: &Remote) -> Result<i32, Error> {
        let response = broker.exchange(&self.request, self.timeout).await?;
        response.success().map(|()| response.header.version).map_err(|cause| broker.error(cause))
    }

    /// For when a broker turns out not to know us.
    pub(crate) fn forget(&self) {
        self.sent.lock().clear();
    }
}
