//! Tells whoever registers the broker with name servers that there is something new to register.

use sprocket_replication::Role;
use sprocket_sync::Mutex;
use tokio::sync::watch;

pub struct RouteChanges {
    count: watch::Sender<u64>,
    role: Mutex<Role>,
}

impl Default for RouteChanges {
    fn default() -> Self {
        Self { count: watch::Sender::new(1), role: Mutex::new(Role::Undecided) }
    }
}

impl RouteChanges {
    /// Counts the changes of topics, permission and role.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.count.subscribe()
    }

    /// The role that the broker is ready to be known in.
    pub fn role(&self) -> Role {
        *self.role.lock()
    }

    pub(crate) fn announce(&self) {
        self.count.send_modify(|count| *count += 1);
    }

    pub(crate) fn announce_role(&self, role: Role) {
        *self.role.lock() = role;
        self.announce();
    }
}
