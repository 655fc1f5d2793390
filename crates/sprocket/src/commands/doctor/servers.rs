//! What can be wrong with name servers and brokers.

use std::net::IpAddr;

use futures_util::future::join_all;
use sprocket_admin::{Broker, Cluster, Replica, Role, Settings, Status};

use super::finding::{Finding, Kind};
use super::{BrokerState, damage};
use crate::output;

/// Returns the brokers that answer.
pub(super) async fn examine(cluster: &Cluster, disk_limit: u8, findings: &mut Vec<Finding>) -> Vec<BrokerState> {
    findings.extend(cluster.name_servers().iter().filter_map(|server| {
        let cause = format!("It does not answer ({}), so clients rely on the others.", server.brokers().err()?);
        Some(Kind::NameServerDown.found(server.address(), cause, "Start it, or take it out of the list."))
    }));
    if cluster.brokers().next().is_none() {
        findings.push(Kind::NoBrokers.found(
            output::list(cluster.name_servers().iter().map(|server| server.address())),
            "No broker is registered, so no topic has a route.",
            "Start a broker, and check that its namesrvAddr or -n names these name servers.",
        ));
    }
    let settings = join_all(cluster.brokers().map(|broker| cluster.settings(broker)));
    let (topology, settings) = tokio::join!(cluster.topology(), settings);
    findings.extend(topology.replicas().filter_map(|replica| down(cluster, replica)));
    findings.extend(topology.controller_error.as_ref().map(|error| {
        Kind::ControllerUnavailable.found(
            "the controller",
            format!("It cannot be asked ({error}), so replicas that are down may go unreported."),
            "Look at it with `sprocket cluster controller`. While it has no leader, nothing fails over.",
        )
    }));
    let mut states = Vec::new();
    for (broker, settings) in cluster.brokers().zip(settings) {
        let replica = topology.replicas().find(|replica| is_same(replica, broker));
        let status = replica
            .and_then(|it| it.status.clone())
            .ok_or_else(|| replica.and_then(|it| it.error.clone()).unwrap_or_default());
        let answer = status.and_then(|status| Ok((status, settings.map_err(|error| error.to_string())?)));
        findings.extend(partly_registered(cluster, broker).into_iter().chain(without_master(cluster, broker)));
        match answer {
            Ok((status, settings)) => {
                findings.extend(wrong_address(broker, &settings).or_else(|| full_disk(broker, &status, disk_limit)));
                findings.extend(damage::examine(broker, &status, &settings));
                findings.extend(old_feature_level(broker, &status));
                states.push(BrokerState { broker: broker.clone(), status, settings });
            }
            Err(error) => findings.push(unreachable(cluster, broker, &error)),
        }
    }
    states
}

fn is_same(replica: &Replica, broker: &Broker) -> bool {
    (&replica.name, replica.id, replica.address.as_ref()) == (&broker.name, Some(broker.id), Some(&broker.address))
}

/// One that the controller or its master knows, and no name server does.
fn down(cluster: &Cluster, replica: &Replica) -> Option<Finding> {
    let mut registered = cluster.brokers().filter(|broker| broker.name == replica.name);
    // A master is found by its slaves, if it has any.
    if !replica.is_down || registered.any(|broker| replica.role == Role::Master || is_same(replica, broker)) {
        return None;
    }
    Some(Kind::BrokerDown.found(
        replica,
        "It belongs to the cluster, but is not registered with the name servers.",
        "Start it. If it is retired, remove it with `sprocket cluster forget`.",
    ))
}

fn partly_registered(cluster: &Cluster, broker: &Broker) -> Option<Finding> {
    // Sprocket's name servers may each give another address for a broker on their own machine.
    let is_it = |known: &Broker| (&known.name, known.id) == (&broker.name, broker.id);
    let unaware =
        cluster.name_servers().iter().filter(|server| server.brokers().is_ok_and(|all| !all.iter().any(is_it)));
    let unaware = Some(output::list(unaware.map(|server| server.address()))).filter(|list| !list.is_empty())?;
    Some(Kind::PartlyRegistered.found(
        broker,
        format!("It is not registered with {unaware}, so whether a client finds its queues depends on whom it asks."),
        "List every name server in its namesrvAddr. One that has just started learns of it within 30 s.",
    ))
}

/// It is found once for a broker name, at its first slave.
fn without_master(cluster: &Cluster, broker: &Broker) -> Option<Finding> {
    let first = cluster.brokers().find(|other| other.name == broker.name)?;
    (first == broker && !broker.is_master()).then(|| {
        let cause = "Only its slaves are registered, so its queues can be read but take no messages.";
        Kind::NoMaster.found(&broker.name, cause, "Start its master, the broker with brokerId=0, or promote a slave.")
    })
}

fn unreachable(cluster: &Cluster, broker: &Broker, error: &str) -> Finding {
    let is_private =
        is_loopback(&broker.address) && !cluster.name_servers().iter().all(|server| is_loopback(server.address()));
    let reason = if is_private {
        "That is a loopback address, which works only on its own machine"
    } else {
        "It may be down, or behind NAT, a container's network or a firewall"
    };
    let remedy = match cluster.name_servers().iter().find_map(|server| server.listener()) {
        Some(name) => format!("give its listener {name} an address in advertisedListeners that clients can reach"),
        None => "set brokerIP1 or --advertise to an address that all clients can reach. If some need another than the \
                 rest, give brokers and name servers a named listener for them, with the setting listeners"
            .to_owned(),
    };
    Kind::UnreachableAddress.found(
        broker,
        format!("Clients are sent to {}, which does not work from here ({error}). {reason}.", broker.address),
        format!("If it is up, {remedy}."),
    )
}

fn is_loopback(address: &str) -> bool {
    let host = sprocket_protocol::host_and_port(address).map_or(address, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn wrong_address(broker: &Broker, settings: &Settings) -> Option<Finding> {
    let found = settings.get("brokerName").filter(|name| **name != broker.name)?;
    Some(Kind::WrongAddress.found(
        broker,
        format!("Clients are sent to {}, but the broker there is {found}, which gets its messages.", broker.address),
        "Give each broker a brokerIP1 and listenPort of its own, and publish that port under the same number.",
    ))
}

fn full_disk(broker: &Broker, status: &Status, limit: u8) -> Option<Finding> {
    let percent = status.disk_used.map(|used| used * 100.0).filter(|percent| *percent > limit.into())?;
    let outlook = match status.is_sprocket() {
        true => "Sends are refused once less than 5% or 1 GiB is free, whichever is less",
        false => "By default Apache deletes unexpired messages above 85%, and refuses sends above 90%",
    };
    Some(Kind::DiskNearlyFull.found(
        broker,
        format!("The disk of its commit log is {percent:.0}% full. {outlook}."),
        "Free or add space, or keep messages for fewer hours with `sprocket config set fileReservedTime=HOURS`.",
    ))
}

fn old_feature_level(broker: &Broker, status: &Status) -> Option<Finding> {
    let (level, cause) = status.figures.get("featureLevel").zip(status.figures.get("featureLevelWaitsFor"))?;
    Some(Kind::OldFeatureLevel.found(
        broker,
        format!("Its log is at feature level {level}, so newer features are off. It says that {cause}."),
        "Finish the upgrade, unless you still want to be able to go back to the earlier release.",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_in_each_spelling() {
        assert!(["127.0.0.1:1", "localhost:1", "[::1]:1", "::1:1"].into_iter().all(is_loopback));
        assert!(!["192.0.2.1:1", "mq.example:1"].into_iter().any(is_loopback));
    }
}
