//! The open telemetry streams, by client.

use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use sprocket_sync::Mutex;

use super::ClientKey;
use super::session::Session;
use crate::calls::Call;
use crate::http2::replies::Replies;

/// It has each client's newest.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<HashMap<ClientKey, Arc<Session>>>);

/// Dropping it ends the session.
pub(crate) struct OpenSession<'a> {
    call: &'a Call<'a>,
    session: Arc<Session>,
}

impl Sessions {
    pub(crate) fn open<'a>(&self, call: &'a Call<'a>, replies: Replies) -> OpenSession<'a> {
        let session = Arc::new(Session::new(call, replies));
        self.0.lock().insert(call.client.clone(), session.clone());
        OpenSession { call, session }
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
        let Call { front, client, .. } = self.call;
        self.session.leave(&front.host.broker);
        let mut all = front.sessions.0.lock();
        if all.get(client).is_some_and(|newest| Arc::ptr_eq(newest, &self.session)) {
            all.remove(client);
        }
    }
}
