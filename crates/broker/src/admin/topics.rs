//! Administering topics.

use std::collections::BTreeSet;

use sprocket_protocol::bodies::{TopicConfig, TopicFilterType, TopicList};
use sprocket_protocol::requests::PutTopic;
use sprocket_protocol::{Name, Refusal, Status};
use sprocket_remoting::Call;
use sprocket_replication::Role;

use super::attributes::{self, Attributes};
use crate::capabilities::Capabilities;
use crate::dispatch::Handled;
use crate::topics::Topics;

pub(super) fn put(topics: &Topics, request: &PutTopic<'_>) -> Result<(), Refusal> {
    let topic_filter_type = match request.filter_type {
        "SINGLE_TAG" => TopicFilterType::SingleTag,
        "MULTI_TAG" => TopicFilterType::MultiTag,
        other => {
            let remark = format_args!("the filter type is SINGLE_TAG or MULTI_TAG, not {other:?}");
            return Err(Status::INVALID_PARAMETER.because(remark));
        }
    };
    let changes = attributes::parse(request.attributes.unwrap_or_default())?;
    topics.put(TopicConfig {
        attributes: attributes::changed(present_attributes(topics, request.topic), &changes),
        order: request.order,
        perm: request.permission,
        // A negative count becomes one that is too large, and is refused as such.
        read_queue_nums: request.read_queues as u32,
        topic_filter_type,
        topic_name: request.topic.into(),
        topic_sys_flag: request.system_flags.unwrap_or(0),
        write_queue_nums: request.write_queues as u32,
    })
}

/// One topic that is not allowed stops them all.
pub(super) fn put_all(topics: &Topics, mut configs: Vec<TopicConfig>) -> Result<(), Refusal> {
    for config in &mut configs {
        config.attributes = attributes::changed(present_attributes(topics, &config.topic_name), &config.attributes);
        topics.check(config)?;
    }
    configs.into_iter().try_for_each(|config| topics.put(config))
}

/// One topic that may not be deleted stops them all.
pub(super) fn delete(broker: &Capabilities, call: &Call<'_>, names: &BTreeSet<Name>) -> Handled {
    let Capabilities { topics, offsets, pulls, traffic, replica, .. } = broker;
    if names.is_empty() {
        return Err(Status::INVALID_PARAMETER.because("name the topics to delete"));
    }
    names.iter().try_for_each(|topic| topics.check_deletable(topic))?;
    // Tools ask masters and slaves alike, in any order, and give up at the first refusal. The deletion reaches a slave
    // through its master's log. It is not passed on: a request that was meant for one slave would empty the master.
    if matches!(replica.role(), Role::Slave { .. }) && replica.is_linked() {
        call.responder().answer(Ok(()));
        return Ok(());
    }
    let deleted = names.iter().try_for_each(|topic| {
        topics.delete(topic)?;
        offsets.forget(|(_, of, _)| of == topic);
        pulls.wake_topic(topic);
        traffic.forget_topic(topic);
        Ok(())
    });
    broker.acknowledge_when_routed(call, deleted)
}

pub(super) fn system_topics(topics: &Topics) -> TopicList {
    let mut topic_list: BTreeSet<_> = topics.store.state().topics.keys().cloned().collect();
    topic_list.retain(|topic| topics.is_system(topic));
    TopicList { broker_addr: None, topic_list }
}

fn present_attributes(topics: &Topics, topic: &str) -> Attributes {
    topics.find(topic).map(|present| present.attributes.clone()).unwrap_or_default()
}
