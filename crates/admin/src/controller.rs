//! Finding the controller, which knows the replicas that are down.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use sprocket_client::Error;
use sprocket_controller::Client;
use sprocket_protocol::bodies::{ControllerStatus, ReplicaSetStatus, ReplicaStatus};
use sprocket_remoting::Transport;
use sprocket_settings::{NamesrvSettings, Settings};

use crate::roster::ControllerAnswer;
use crate::settings::is_sprockets;
use crate::{Cluster, NameServer, Roster};

/// How long an answer about something else waits for the controller.
const MAX_WAIT: Duration = Duration::from_secs(1);

impl Cluster {
    /// The controller that the name servers run, if any does.
    pub async fn controller(&self) -> Option<Client> {
        find(self.name_servers(), &self.transport).await
    }

    /// `None` if there is no controller. One that is frozen holds up only the first answer.
    pub(crate) async fn elections(&self) -> Option<Result<ControllerStatus, Error>> {
        const NAME: &str = "controller";
        let asking = || ask(self.name_servers().to_vec(), self.transport.clone(), self.roster.clone());
        let probe = || asking().map(|answer| answer.transpose().map(drop));
        if let Err(error) = self.roster.outages.check(NAME, probe).await {
            return Some(Err(error));
        }
        Some(asking().await?.inspect_err(|error| self.roster.outages.note(NAME, error)))
    }
}

/// Keeps the roster's list of replicas fresh. Only the first call waits, as the others have an earlier answer.
pub(crate) async fn refresh(name_servers: &[NameServer], transport: &Transport, roster: &Arc<Roster>) {
    let start = || tokio::spawn(ask(name_servers.to_vec(), transport.clone(), roster.clone()));
    match roster.claim_controller(Instant::now()) {
        ControllerAnswer::NeverAsked => drop(tokio::time::timeout(MAX_WAIT, start()).await),
        ControllerAnswer::Old => drop(start()),
        ControllerAnswer::Recent => {}
    }
}

/// In bytes behind the master or, without one, the longest log. Each figure is from its replica's last report.
pub fn reported_lag(replica_set: &ReplicaSetStatus, replica: &ReplicaStatus) -> Option<u64> {
    let ahead = replica_set.replicas.iter().filter(|other| replica_set.master.is_none_or(|master| master == other.id));
    Some(ahead.filter_map(|other| other.log).max()?.offset.0.saturating_sub(replica.log?.offset.0))
}

async fn ask(
    name_servers: Vec<NameServer>,
    transport: Transport,
    roster: Arc<Roster>,
) -> Option<Result<ControllerStatus, Error>> {
    let status = find(&name_servers, &transport).await?.status().await;
    Some(status.inspect(|status| roster.note_elections(status)).map_err(|error| Error::unreachable(error.to_string())))
}

async fn find(name_servers: &[NameServer], transport: &Transport) -> Option<Client> {
    let answering: Vec<_> = name_servers.iter().filter(|server| server.brokers().is_ok()).collect();
    let asking: Vec<_> = answering.iter().map(|server| members_known_to(server)).collect();
    let mut hosts =
        answering.iter().zip(join_all(asking).await).filter_map(|(server, members)| Some((server, members?)));
    let addresses = match hosts.next()? {
        // The members' addresses do not work from there, so name servers pass requests on.
        (first, _) if first.listener().is_some() => {
            [first].into_iter().chain(hosts.map(|(host, _)| host)).map(|host| host.address().to_owned()).collect()
        }
        (_, members) => members,
    };
    Some(Client::new(&addresses, transport))
}

/// `None` unless it hosts one of them.
async fn members_known_to(server: &NameServer) -> Option<Vec<String>> {
    // Apache's controller speaks another protocol.
    let shown = server.settings().await.ok().filter(is_sprockets)?;
    shown.get("enableControllerInNamesrv").filter(|is_on| *is_on == "true")?;
    let mut settings = NamesrvSettings::default();
    settings.set("controllerDLegerPeers", shown.get("controllerDLegerPeers")?).ok()?;
    Some(settings.controller_peers.into_values().collect())
}
