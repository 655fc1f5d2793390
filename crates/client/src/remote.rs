//! Connections to servers, with their failures turned into this crate's errors.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::{Content, Request};
use sprocket_remoting::{CallError, Link, Peer, PeerId, Response, Service};

use crate::Error;

const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// A name server or a broker.
pub(crate) struct Remote(Link);

impl Remote {
    pub(crate) fn new(address: &str, service: Arc<dyn Service>) -> Self {
        Self(Link::new(address, service))
    }

    pub(crate) fn address(&self) -> &str {
        self.0.address()
    }

    pub(crate) fn error(&self, cause: impl Into<CallError>) -> Error {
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
        let response = self.exchange(request, CALL_TIMEOUT);
        async move { response.await?.success().map_err(|cause| self.error(cause)) }
    }

    /// Returns the reply whatever its status.
    pub(crate) async fn exchange<'a, R: Request<'a>>(&self, request: &R, timeout: Duration) -> Result<Response, Error> {
        let peer = self.peer().await?;
        peer.exchange(R::CODE, request, timeout).await.map_err(|cause| {
            // TCP takes many minutes to give up on a host that has vanished.
            if matches!(cause, CallError::TimedOut(..)) {
                peer.close();
            }
            self.error(cause)
        })
    }

    async fn peer(&self) -> Result<Arc<Peer>, Error> {
        self.0.peer().await.map_err(|cause| self.error(cause))
    }
}

/// One connection for each broker, which lasts while something refers to it.
pub(crate) struct Brokers {
    service: Arc<dyn Service>,
    known: Mutex<HashMap<String, Weak<Remote>>>,
}

impl Brokers {
    pub(crate) fn new(service: Arc<dyn Service>) -> Self {
        Self { service, known: Mutex::default() }
    }

    pub(crate) fn at(&self, address: &str) -> Arc<Remote> {
        let mut known = self.known.lock();
        known.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let broker = Arc::new(Remote::new(address, self.service.clone()));
            known.retain(|_, broker| broker.strong_count() > 0);
            known.insert(address.to_owned(), Arc::downgrade(&broker));
            broker
        })
    }
}
