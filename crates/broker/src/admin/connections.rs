//! Who is connected.

use std::collections::BTreeSet;

use sprocket_protocol::bodies::{
    Connection, ConsumerConnections, GroupSubscription, ProducerConnections, ProducerInfo, ProducerTable,
};
use sprocket_protocol::{Refusal, Status};

use crate::clients::{Clients, Member};

pub(super) fn consumers(clients: &Clients, name: &str) -> Result<ConsumerConnections, Refusal> {
    let roster = clients.roster();
    let group = roster.consumers(name).ok_or_else(|| {
        // Apache's wording, which scripts look for.
        Status::CONSUMER_NOT_ONLINE.because(format_args!("the consumer group[{name}] not online"))
    })?;
    let topics: BTreeSet<_> = group.members.values().flat_map(|consumer| consumer.subscriptions.keys()).collect();
    let subscriptions = topics.into_iter().filter_map(|topic| group.subscription(topic, None));
    Ok(ConsumerConnections {
        connection_set: group.members.values().map(|consumer| connection(&consumer.member)).collect(),
        consume_from_where: group.consume_from,
        consume_type: group.consume_type,
        message_model: group.message_model,
        subscription_table: subscriptions.map(|newest| (newest.data.topic.clone(), newest.data.clone())).collect(),
    })
}

pub(super) fn producers(clients: &Clients, group: &str) -> Result<ProducerConnections, Refusal> {
    let roster = clients.roster();
    let no_member = || Status::SYSTEM_ERROR.because(format_args!("no producer of group {group:?} is connected"));
    let members = roster.producers.get(group).ok_or_else(no_member)?;
    Ok(ProducerConnections { connection_set: members.values().map(connection).collect() })
}

pub(super) fn all_producers(clients: &Clients) -> ProducerTable {
    let info = |member: &Member| {
        let Connection { client_addr, client_id, language, version } = connection(member);
        ProducerInfo {
            client_id,
            language,
            last_update_timestamp: member.last_heartbeat_time(),
            remote_address: client_addr,
            version,
        }
    };
    let roster = clients.roster();
    let groups = roster.producers.iter().map(|(group, members)| (group.clone(), members.values().map(info).collect()));
    ProducerTable { data: groups.collect() }
}

pub(super) fn subscription(clients: &Clients, group: &str, topic: &str) -> GroupSubscription {
    let roster = clients.roster();
    let newest = roster.consumers(group).and_then(|group| group.subscription(topic, None));
    let subscription_data = newest.map(|subscription| subscription.data.clone());
    GroupSubscription { group: group.into(), subscription_data, topic: topic.into() }
}

/// Whether the group is running, and subscribes to other topics but not to this one.
pub(crate) fn has_dropped(clients: &Clients, group: &str, topic: &str) -> bool {
    clients.roster().consumers(group).is_some_and(|group| {
        let has_subscriptions = group.members.values().any(|consumer| !consumer.subscriptions.is_empty());
        has_subscriptions && group.subscription(topic, None).is_none()
    })
}

fn connection(member: &Member) -> Connection {
    Connection {
        client_addr: member.peer.address.to_string(),
        client_id: member.client_id.clone(),
        language: member.language,
        version: member.version,
    }
}
