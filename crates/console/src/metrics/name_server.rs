//! A name server, and its member of the controller.

use std::collections::BTreeMap;

use sprocket_namesrv::{Monitor, ReplicaSetFigures};
use sprocket_protocol::bodies::{ControllerStatus, MemberStatus, ReplicaSetStatus, ReplicaStatus};

use super::process;
use super::text::Exposition;

/// A gauge's name and help, and how it is read off one `T`.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_REGISTERED_SETS: [Gauge<ReplicaSetFigures>; 3] = [
    ("sprocket_namesrv_brokers", "The registered brokers of a replica set.", |set| set.brokers as u64),
    ("sprocket_namesrv_has_master", "Whether a replica set's master is registered.", |set| set.has_master.into()),
    ("sprocket_namesrv_topics", "The topics that have a route to a replica set.", |set| set.topics as u64),
];

const OF_MEMBERS: [Gauge<MemberStatus>; 2] = [
    ("sprocket_controller_member_up", "Whether the leader hears from a member.", |member| member.is_alive.into()),
    ("sprocket_controller_member_voting", "Whether a member has a vote.", |member| member.is_voter.into()),
];

const OF_ELECTED_SETS: [Gauge<ReplicaSetStatus>; 5] = [
    ("sprocket_controller_has_master", "Whether a replica set has a master that is up.", |set| {
        replicas(set, |replica| replica.is_alive && set.master == Some(replica.id))
    }),
    ("sprocket_controller_master_epoch", "A replica set's epoch, which each election raises.", |set| set.epoch),
    ("sprocket_controller_replicas", "The replicas that a replica set is known to have.", |set| {
        replicas(set, |_| true)
    }),
    ("sprocket_controller_replicas_up", "Those that report.", |set| replicas(set, |replica| replica.is_alive)),
    ("sprocket_controller_replicas_in_sync", "Those that report, are in the in-sync set and are not suspect.", |set| {
        replicas(set, |replica| replica.is_alive && replica.is_in_sync && !replica.is_suspect)
    }),
];

fn replicas(set: &ReplicaSetStatus, counts: impl Fn(&ReplicaStatus) -> bool) -> u64 {
    set.replicas.iter().filter(|replica| counts(replica)).count() as u64
}

pub(crate) fn render(monitor: &Monitor, name: &str, is_ready: bool, compress: bool) -> Vec<u8> {
    let mut out = Exposition::new(&[("node_type", "namesrv"), ("node_id", name)], compress);
    process::identity(&mut out, is_ready);
    out.gauge("sprocket_namesrv_connections", "Open connections of clients and brokers.")
        .put(&[], monitor.connections());
    let registered = monitor.replica_sets();
    for (name, help, read) in OF_REGISTERED_SETS {
        let mut family = out.gauge(name, help);
        registered
            .iter()
            .for_each(|set| family.put(&[("cluster", &set.cluster), ("replica_set", &set.name)], read(set)));
    }
    if let Some(standing) = monitor.standing() {
        for (name, help, value) in [
            ("sprocket_controller_has_leader", "Whether this member has a leader.", standing.has_leader.into()),
            ("sprocket_controller_is_leader", "Whether this member is the leader.", standing.is_leader.into()),
            ("sprocket_controller_caught_up", "Whether it votes and has the log.", standing.has_caught_up.into()),
            ("sprocket_controller_term", "Raft's term, which each election of a leader raises.", standing.term),
        ] {
            out.gauge(name, help).put(&[], value);
        }
        leaders_view(&mut out, &monitor.controller_status().unwrap_or_default());
    }
    process::usage(&mut out);
    out.finish()
}

fn leaders_view(out: &mut Exposition, ControllerStatus { members, groups }: &ControllerStatus) {
    // A member that is being replaced shares its name with its successor. The one with the vote counts.
    let (voters, learners): (Vec<_>, Vec<_>) = members.iter().partition(|member| member.is_voter);
    let members: BTreeMap<_, _> = learners.into_iter().chain(voters).map(|member| (&member.name, member)).collect();
    for (name, help, read) in OF_MEMBERS {
        let mut family = out.gauge(name, help);
        members.iter().for_each(|(name, member)| family.put(&[("member", name)], read(member)));
    }
    for (name, help, read) in OF_ELECTED_SETS {
        let mut family = out.gauge(name, help);
        groups.iter().for_each(|set| family.put(&[("replica_set", &set.name)], read(set)));
    }
}
