//! Connections to the name servers that an endpoint's names stand for at present.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_remoting::{ServerList, Target};

use crate::Endpoint;
use crate::remote::Remote;

/// The name servers of one endpoint.
pub struct NameServers {
    endpoint: Endpoint,
    list: ServerList,
    remotes: Mutex<Vec<(Target, Arc<Remote>)>>,
}

impl NameServers {
    /// There are none if the endpoint's addresses are not valid.
    pub fn new(endpoint: &Endpoint) -> Self {
        let list = ServerList::new(&endpoint.addresses().unwrap_or_default());
        Self { endpoint: endpoint.clone(), list, remotes: Mutex::default() }
    }

    /// Gives a name that has no address yet as long as a server has to answer.
    pub async fn all(&self) -> Vec<Arc<Remote>> {
        self.found_within(self.endpoint.timeout).await
    }

    /// Has the names looked up again at the next use.
    pub fn note_failure(&self) {
        self.list.note_failure();
    }

    /// A name without an address is among them, and fails each call with the reason.
    pub(crate) async fn found_within(&self, patience: Duration) -> Vec<Arc<Remote>> {
        let targets = self.list.resolve(patience).await;
        let mut remotes = self.remotes.lock();
        let kept_or_new = |target: Target| {
            let kept = remotes.iter().find(|(known, _)| known.is_same_server(&target) && known.label == target.label);
            kept.cloned().unwrap_or_else(|| (target.clone(), Arc::new(Remote::of_target(target, &self.endpoint))))
        };
        *remotes = targets.into_iter().map(kept_or_new).collect();
        remotes.iter().map(|(_, remote)| remote.clone()).collect()
    }
}
