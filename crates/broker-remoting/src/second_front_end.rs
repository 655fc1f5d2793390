//! The place for a front end that serves the connections which speak HTTP/2 on the broker's ports.

use std::sync::Arc;

use sprocket_broker::Broker;
use sprocket_protocol::bodies::TopicRoute;
use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::{Http2Service, Transport};
use tokio::runtime::Handle;

use crate::front_end::FrontEnd;

/// It is called on network thread 0, before any connection is accepted.
pub type StartHttp2 = Box<dyn FnOnce(Host) -> Arc<dyn Http2Service> + Send + Sync>;

/// What the running server lends to a second front end.
pub struct Host {
    pub broker: Arc<Broker>,
    /// For connections to other brokers.
    pub transport: Transport,
    /// One for each network thread.
    pub runtimes: Vec<Handle>,
    pub(crate) first: Arc<FrontEnd>,
}

impl Host {
    /// A topic's route over the whole cluster.
    pub async fn route(&self, topic: &str) -> Result<TopicRoute, Refusal> {
        self.first.registrar.route(topic).await
    }

    /// Waits, though not for long, until the name servers know this broker's topics as they are now.
    pub async fn until_registered(&self) {
        self.first.registrar.caught_up().await;
    }

    /// Counts it in the metrics.
    pub fn note_refusal(&self, status: Status) {
        self.first.note_refusal(status);
    }
}
