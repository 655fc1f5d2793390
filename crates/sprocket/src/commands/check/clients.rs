//! Who uses the running broker, and how.
//!
//! gRPC clients reach a broker through Apache's proxy, which passes on none of their heartbeats. They are known by what
//! they leave behind: POP requests, a property on their messages, and the heartbeats that proxies send each other.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use sprocket_client::admin::{AdminError, PopUse, StoredMessage, Topics};
use sprocket_protocol::bodies::{TopicConfig, permission};
use sprocket_protocol::{Name, names};

use super::broker_check::BrokerCheck;
use super::{Kind, first_few};
use crate::output::Severity::{Note, Problem};
use crate::{output, time};

/// Where proxies tell each other of their consumers' heartbeats. Each reads it in the group `CID_` and this name.
const PROXY_TOPIC: &str = "DefaultHeartBeatSyncerTopic";
/// Only the proxy's gRPC side sets it.
const GRPC_PROPERTY: &str = "__BORNHOST";
const SAMPLED_MESSAGES: u64 = 8;
const SAMPLED_HEARTBEATS: u64 = 1024;
/// A client that has left no trace for this long may be gone for good.
const RECENT_SECONDS: u64 = 300;
const USE_REMOTING: &str = "Sprocket does not serve gRPC. Move it to a remoting client, such as rocketmq-client.";

pub(super) async fn examine(check: &mut BrokerCheck<'_>, topics: &Topics) {
    examine_consumers(check).await;
    for producer in check.known("producers", check.broker.producers().await).unwrap_or_default() {
        check.addresses.note_client(&producer.remote_address, format!("the producer {}", producer.client_id));
    }
    examine_messages(check, topics).await;
    if topics.configs.contains_key(PROXY_TOPIC) {
        examine_proxy_heartbeats(check).await;
    }
}

async fn examine_consumers(check: &mut BrokerCheck<'_>) {
    let (broker, asks_of_pop) = (&check.broker, check.is_apache);
    let answers = async {
        let groups = broker.groups().await?;
        // No broker pages this table, so it is not asked for needlessly.
        let read = if asks_of_pop { broker.topics_read().await? } else { BTreeMap::new() };
        let ask = async |group: &Name| {
            let (members, mut popped) = (broker.consumers(group).await?.unwrap_or_default(), Vec::new());
            let mut topics: BTreeSet<&str> = members.subscription_table.keys().map(|topic| &**topic).collect();
            topics.extend(read.get(&**group).into_iter().flatten().map(String::as_str));
            for topic in topics.into_iter().filter(|topic| asks_of_pop && !topic.starts_with(names::RETRY_PREFIX)) {
                popped.push((topic.to_owned(), broker.pop_use(group, topic).await?));
            }
            Ok::<_, AdminError>((group.clone(), members.connection_set, popped))
        };
        output::each("groups", &groups, ask).await
    };
    let answers = answers.await;
    for (group, members, popped) in check.known("consumers", answers).unwrap_or_default() {
        for member in &members {
            check.addresses.note_client(&member.client_addr, format!("a member of group {group}"));
        }
        if group.strip_prefix("CID_") == Some(PROXY_TOPIC) {
            check.findings.extend(members.iter().map(|proxy| {
                let cause = "Apache's proxy is connected. Its gRPC clients need POP, and cannot all be seen from here.";
                Problem.of(Kind::Proxy, &proxy.client_id, cause, "Point its clients at the name servers, and stop it.")
            }));
        }
        for (when, severity, reads) in [(PopUse::Now, Problem, "reads"), (PopUse::Earlier, Note, "has read")] {
            let topics: Vec<_> = popped.iter().filter(|(_, found)| *found == when).map(|(topic, _)| topic).collect();
            check.findings.extend((!topics.is_empty()).then(|| {
                severity.of(
                    Kind::PopConsumer,
                    &group,
                    format!(
                        "It {reads} {} by POP, as gRPC consumers do too. Sprocket does not serve POP.",
                        first_few(topics)
                    ),
                    "Switch a remoting consumer over with `mqadmin setConsumeMode -m PULL`, and give a gRPC consumer a \
                     remoting client. Then wait out its invisible time.",
                )
            }));
        }
    }
}

/// Finds the producers that send no heartbeats, or are not connected at the moment.
async fn examine_messages(check: &mut BrokerCheck<'_>, topics: &Topics) {
    let is_sent_to = |topic: &&TopicConfig| {
        let name = &*topic.topic_name;
        topic.perm & permission::READ != 0 && !names::is_internal(name) && names::group_of(name).is_none()
    };
    let sample = async |topic: &&TopicConfig| {
        let messages = check.broker.newest_messages(&topic.topic_name, SAMPLED_MESSAGES).await?;
        let trace = |it: StoredMessage| (it.born_on, it.stored_at, it.properties.contains_key(GRPC_PROPERTY));
        Ok::<_, AdminError>((topic.topic_name.clone(), Vec::from_iter(messages.into_iter().map(trace))))
    };
    let samples = output::each("topics", &Vec::from_iter(topics.configs.values().filter(is_sent_to)), sample).await;
    for (topic, traces) in check.known("the newest messages' producers", samples).unwrap_or_default() {
        for (address, ..) in &traces {
            check.addresses.note_client(address, format!("a producer of topic {topic}"));
        }
        let last_by_grpc = traces.iter().filter(|(.., is_grpc)| *is_grpc).map(|(_, stored_at, _)| *stored_at).max();
        check.findings.extend(last_by_grpc.map(time::seconds_since).map(|age| {
            let cause = format!("A gRPC producer sent to this topic {} ago.", time::rough(age));
            if age < RECENT_SECONDS { Problem } else { Note }.of(Kind::GrpcProducer, &topic, cause, USE_REMOTING)
        }));
    }
}

async fn examine_proxy_heartbeats(check: &mut BrokerCheck<'_>) {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Heartbeat {
        heartbeat_type: String,
        group: String,
        client_id: String,
        channel_data: String,
    }
    let notes = check.broker.newest_messages(PROXY_TOPIC, SAMPLED_HEARTBEATS).await;
    let notes = check.known("gRPC consumers", notes).unwrap_or_default();
    let recent = notes.iter().filter(|note| time::seconds_since(note.stored_at) < RECENT_SECONDS);
    let heartbeats = recent.filter_map(|note| serde_json::from_slice::<Heartbeat>(&note.body().ok()?).ok());
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for heartbeat in heartbeats.filter(|heartbeat| heartbeat.channel_data.contains("GRPC")) {
        let members = groups.entry(heartbeat.group).or_default();
        match &*heartbeat.heartbeat_type {
            "UNREGISTER" => members.remove(&heartbeat.client_id),
            _ => members.insert(heartbeat.client_id),
        };
    }
    check.findings.extend(groups.iter().filter(|(_, members)| !members.is_empty()).map(|(group, members)| {
        Problem.of(
            Kind::GrpcConsumer,
            group,
            format!("It has members that use gRPC: {}.", first_few(members)),
            USE_REMOTING,
        )
    }));
}
