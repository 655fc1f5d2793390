//! What the broker does when it becomes a master, or stops being one.

use std::sync::Arc;
use std::time::Instant;

use sprocket_protocol::bodies::Epoch;
use sprocket_replication::{Replica, Role, WriteRejection};
use sprocket_sync::Mutex;

use crate::catalog::groups::Groups;
use crate::catalog::route_changes::RouteChanges;
use crate::catalog::topics::Topics;
use crate::consume::locks::LEASE;
use crate::error::Result;
use sprocket_sync::Wakeup;

pub(crate) struct Roles {
    pub(crate) replica: Arc<Replica>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) route_changes: Arc<RouteChanges>,
    pub(crate) scheduler_wakeup: Arc<Wakeup>,
    /// The last epoch in which this broker was the master, and when that began.
    pub(crate) term: Mutex<Option<(Epoch, Instant)>>,
}

impl Roles {
    /// Only after this do the name servers hear of the role.
    pub(crate) fn assume(&self, role: Role) -> Result<()> {
        let installed = match role {
            Role::Master { epoch } => {
                *self.term.lock() = Some((epoch, Instant::now()));
                self.scheduler_wakeup.wake();
                self.topics.install_system_topics().and_then(|()| self.groups.install_system_groups())
            }
            Role::Undecided | Role::AwaitingSlave | Role::Slave { .. } => Ok(()),
        };
        self.route_changes.announce_role(role);
        installed
    }

    /// Assumes each role that replication gives the broker.
    pub(crate) async fn follow(&self) {
        let mut roles = self.replica.roles();
        while let Ok(role) = roles.wait_for(|role| *role != self.route_changes.role()).await.map(|role| *role) {
            if let Err(error) = self.assume(role) {
                tracing::warn!("cannot create the system's topics and groups: {error}");
            }
        }
    }

    /// Locks are kept in memory, so an elected master waits until those of the master before have run out.
    pub(crate) fn may_grant_locks(&self, now: Instant) -> bool {
        let has_waited = match self.replica.role() {
            Role::Master { epoch: 0 | 1 } => true,
            Role::Master { epoch } => self.term.lock().is_some_and(|(own, began)| own == epoch && now >= began + LEASE),
            Role::Undecided | Role::AwaitingSlave | Role::Slave { .. } => false,
        };
        has_waited && self.replica.admit() != Err(WriteRejection::CutOff)
    }
}
