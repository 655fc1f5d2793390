//! Connections to servers, with their failures turned into this crate's errors.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::escape::EscapeControls;
use sprocket_protocol::{Content, Request};
use sprocket_remoting::{CallError, Link, Peer, PeerId, Response, Service, Target};

use crate::{Endpoint, Error};

/// The version in the replies of Apache 5.0.0.
pub(crate) const VERSION_5: i32 = 413;

/// A name server or a broker.
pub struct Remote {
    link: Link,
    pub timeout: Duration,
}

impl Remote {
    /// `service` answers the requests that the server makes.
    pub fn new(address: &str, endpoint: &Endpoint, service: Arc<dyn Service>) -> Self {
        Self::over(Link::new(address, service), endpoint)
    }

    pub(crate) fn of_target(target: Target, endpoint: &Endpoint) -> Self {
        Self::over(Link::to(target, Arc::new(())), endpoint)
    }

    /// Every connection of this crate starts here.
    fn over(link: Link, endpoint: &Endpoint) -> Self {
        Self { link: link.over(&endpoint.transport), timeout: endpoint.timeout }
    }

    pub fn address(&self) -> &str {
        self.link.address()
    }

    pub fn error(&self, cause: impl Into<CallError>) -> Error {
        Error::of_call(self.address(), cause)
    }

    /// Connects if need be, and says which connection is in use.
    pub(crate) async fn connection(&self) -> Result<PeerId, Error> {
        Ok(self.peer().await?.id)
    }

    // Not an `async fn`, which the compiler cannot prove `Send` for a request that borrows.
    pub(crate) fn call<'a, R, T>(&self, request: &R) -> impl Future<Output = Result<T, Error>> + Send
    where
        R: Request<'a, Reply = T> + Sync,
        T: for<'r> Content<'r>,
    {
        let response = self.exchange(request, self.timeout);
        async move { response.await?.success().map_err(|cause| self.error(cause)) }
    }

    /// The error for a caller that has stopped waiting.
    pub(crate) fn timeout_error(&self) -> Error {
        let reason = format!("{} is slow to answer; going on without it", self.address().escape_controls());
        Error::Network { reason, was_sent: true }
    }

    /// Returns the reply whatever its status.
    pub async fn exchange<'a, R: Request<'a>>(&self, request: &R, timeout: Duration) -> Result<Response, Error> {
        self.exchange_as(R::CODE, request, timeout).await
    }

    /// The same, for fields that go under more than one code.
    pub(crate) async fn exchange_as<'a>(
        &self,
        code: i32,
        request: &impl Content<'a>,
        timeout: Duration,
    ) -> Result<Response, Error> {
        let peer = self.peer().await?;
        peer.exchange(code, request, timeout).await.map_err(|cause| self.failure_of(&peer, cause))
    }

    /// Sends a request that gets no reply, once the connection has room for it. Says which connection that was.
    pub(crate) async fn notify<'a, R: Request<'a>>(&self, request: &R, timeout: Duration) -> Result<PeerId, Error> {
        let peer = self.peer().await?;
        let sending = async {
            loop {
                peer.wait_until_drained().await;
                match peer.notify(request) {
                    // Another task took the room.
                    Err(CallError::BackedUp(_)) => tokio::task::yield_now().await,
                    sent => return sent,
                }
            }
        };
        let sent = tokio::time::timeout(timeout, sending).await;
        let sent = sent.unwrap_or(Err(CallError::TimedOut(peer.address, timeout)));
        sent.map(|()| peer.id).map_err(|cause| self.failure_of(&peer, cause))
    }

    async fn peer(&self) -> Result<Arc<Peer>, Error> {
        self.link.peer().await.map_err(|cause| self.error(cause))
    }

    fn failure_of(&self, peer: &Peer, cause: CallError) -> Error {
        // TCP takes many minutes to give up on a host that has vanished.
        if matches!(cause, CallError::TimedOut(..)) {
            peer.close();
        }
        self.error(cause)
    }
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

/// One connection for each broker, which lasts while something refers to it.
pub(crate) struct Brokers {
    endpoint: Endpoint,
    service: Arc<dyn Service>,
    known: Mutex<HashMap<String, Weak<Remote>>>,
}

impl Brokers {
    pub(crate) fn new(endpoint: &Endpoint, service: Arc<dyn Service>) -> Self {
        Self { endpoint: endpoint.clone(), service, known: Mutex::default() }
    }

    pub(crate) fn at(&self, address: &str) -> Arc<Remote> {
        let mut known = self.known.lock();
        known.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let broker = Arc::new(Remote::new(address, &self.endpoint, self.service.clone()));
            known.retain(|_, broker| broker.strong_count() > 0);
            known.insert(address.to_owned(), Arc::downgrade(&broker));
            broker
        })
    }
}
