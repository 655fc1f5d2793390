//! The open telemetry streams, by client.

use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use sprocket_broker::Broker;
use sprocket_sync::Mutex;

use super::ClientKey;
use super::session::Session;

/// It has each client's newest.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<ClientKey, Arc<Session>>>);

/// Dropping it ends the session.
pub(crate) struct OpenSession<'a> {
    all: &'a Sessions,
    client: &'a ClientKey,
    broker: &'a Broker,
    session: Arc<Session>,
}

impl Sessions {
    pub(crate) fn open<'a>(&'a self, client: &'a ClientKey, session: Session, broker: &'a Broker) -> OpenSession<'a> {
        let session = Arc::new(session);
        self.0.lock().insert(client.clone(), session.clone());
        OpenSession { all: self, client, broker, session }
    }

    pub(crate) fn get(&self, client: &ClientKey) -> Option<Arc<Session>> {
        self.0.lock().get(client).cloned()
    }

    /// For a producer that begins a transaction, as its settings need not name the topic.
    pub(crate) fn expect_check_backs(&self, client: &ClientKey, topic: &str) {
        self.get(client).inspect(|session| session.publish_to(topic));
    }
}

impl Deref for OpenSession<'_> {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for OpenSession<'_> {
    fn drop(&mut self) {
        self.session.leave(self.broker);
        let (mut all, client) = (self.all.0.lock(), self.client);
        if all.get(client).is_some_and(|newest| Arc::ptr_eq(newest, &self.session)) {
            all.remove(client);
        }
    }
}
