//! What the broker does when it becomes a master, or stops being one.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sprocket_protocol::Refusal;
use sprocket_protocol::bodies::Epoch;
use sprocket_replication::{Replica, Role, WriteRejection};

use crate::capabilities::Capabilities;
use crate::locks::LEASE;

/// The last epoch in which this broker was the master, and when that began.
#[derive(Default)]
pub(crate) struct Term(Mutex<Option<(Epoch, Instant)>>);

impl Term {
    /// Locks are kept in memory, so an elected master waits until those of the master before have run out.
    pub(crate) fn may_grant_locks(&self, replica: &Replica, now: Instant) -> bool {
        let has_waited = match replica.role() {
            Role::Master { epoch: 0 | 1 } => true,
            Role::Master { epoch } => self.0.lock().is_some_and(|(own, began)| own == epoch && now >= began + LEASE),
            Role::Undecided | Role::AwaitingSlave | Role::Slave { .. } => false,
        };
        has_waited && replica.admit() != Err(WriteRejection::CutOff)
    }
}

/// Only then do the name servers hear of the role.
pub(crate) fn assume_role(broker: &Capabilities, role: Role) -> Result<(), Refusal> {
    let installed = match role {
        Role::Master { epoch } => {
            *broker.term.0.lock() = Some((epoch, Instant::now()));
            broker.scheduler.alarm.ring();
            broker.topics.install_system_topics().and_then(|()| broker.groups.install_system_groups())
        }
        Role::Undecided | Role::AwaitingSlave | Role::Slave { .. } => Ok(()),
    };
    broker.registrar.announce_role(role);
    installed
}

/// `assumed` is the role that the broker has assumed already.
pub(crate) async fn follow_roles(broker: Arc<Capabilities>, mut assumed: Role) {
    let mut roles = broker.replica.roles();
    while let Ok(role) = roles.wait_for(|role| *role != assumed).await.map(|role| *role) {
        if let Err(refusal) = assume_role(&broker, role) {
            tracing::warn!("cannot create the system's topics and groups: {}", refusal.remark);
        }
        assumed = role;
    }
}
