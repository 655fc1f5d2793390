//! The console's connections to the cluster, which each user has apart.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_access::Account;
use sprocket_admin::{Admin, Roster};
use sprocket_broker::inspect::Inspector;
use sprocket_client::Endpoint;
use sprocket_remoting::ClientTls;

/// Each has a connection to every broker. Beyond this, the user who has been away longest connects anew.
const MAX_USERS: usize = 16;
/// For one request to one server.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Connections {
    /// Each recent user's, the most recent first.
    users: Mutex<VecDeque<UserConnections>>,
    roster: Arc<Roster>,
}

struct UserConnections {
    account: Option<Arc<Account>>,
    name_servers: String,
    admin: Arc<Admin>,
}

impl Connections {
    /// They lack the cluster's secret, which would lend the user a node's rights.
    pub(crate) fn of(&self, broker: &Inspector, account: Option<&Arc<Account>>, tls: Option<&ClientTls>) -> Arc<Admin> {
        let (name_servers, mut all) = (broker.settings().namesrv_addr.join(";"), self.users.lock());
        // An account that has been changed is another value.
        let is_own = |it: &UserConnections| {
            it.account.as_ref().map(Arc::as_ptr) == account.map(Arc::as_ptr) && it.name_servers == name_servers
        };
        let own = match all.iter().position(is_own).and_then(|place| all.remove(place)) {
            Some(own) => own,
            None => {
                let mut endpoint = Endpoint::new(&name_servers).timeout(TIMEOUT);
                endpoint.transport().client_tls = tls.cloned();
                let admin = Arc::new(Admin::for_user(endpoint, account.cloned(), self.roster.clone()));
                UserConnections { account: account.cloned(), name_servers, admin }
            }
        };
        all.push_front(own);
        all.truncate(MAX_USERS);
        all[0].admin.clone()
    }
}
