//! The cluster, as the user of one request may see and change it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use sprocket_access::Account;
use sprocket_admin::{Admin, AdminError, Broker, Cluster, Host};
use sprocket_broker::inspect::{Inspector, Role};
use sprocket_net::reachable;
use sprocket_protocol::bodies::MASTER_ID;

use crate::access::ClientInfo;
use crate::login;
use crate::problem::Problem;
use crate::state::AppState;

/// As often as a client asks for its routes.
const ROSTER_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Session {
    /// The broker that serves the request.
    pub(crate) broker: Inspector,
    /// `None` where there is no access control.
    pub(crate) account: Option<Arc<Account>>,
    admin: Arc<Admin>,
    requires_tls: bool,
}

impl Session {
    pub(crate) fn open(state: &AppState, client: ClientInfo, headers: &HeaderMap) -> Result<Self, Problem> {
        let broker = state.broker()?;
        let account = login::account(broker.accounts().as_deref(), client, headers)?;
        let admin = state.connections.of(&broker, account.as_ref(), state.client_tls());
        Ok(Self { broker, account, admin, requires_tls: state.rules.transport.enforces_tls() })
    }

    /// The brokers as they are registered now.
    pub(crate) async fn cluster(&self) -> Result<Cluster, AdminError> {
        Ok(self.admin.cluster_around(&host(&self.broker, self.requires_tls)).await)
    }
}

/// Runs for as long as the console does.
pub(crate) async fn keep_roster(state: &AppState) {
    loop {
        tokio::time::sleep(ROSTER_INTERVAL).await;
        if let Ok(broker) = state.broker() {
            state.connections.of(&broker, None, state.client_tls()).update_roster().await;
        }
    }
}

fn host(broker: &Inspector, requires_tls: bool) -> Host {
    let id = match broker.replication().role {
        Role::Master { .. } | Role::AwaitingSlave => MASTER_ID,
        Role::Slave { id } => id,
        // The controller has yet to give it an id, and it must not pass for the master.
        Role::Undecided => MASTER_ID + 1,
    };
    let info = broker.info();
    Host {
        broker: Broker::new(&info.cluster, &info.name, id, &info.address),
        requires_tls,
        local_address: reachable(info.listening).to_string(),
    }
}
