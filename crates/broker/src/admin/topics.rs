//! Administering topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use sprocket_protocol::bodies::{TopicConfig, TopicFilterType, TopicList};
use sprocket_protocol::requests::PutTopic;
use sprocket_protocol::{Refusal, Status};

use super::attributes::{self, Attributes};
use crate::offsets::Offsets;
use crate::pull::Pulls;
use crate::topics::Topics;
use crate::traffic::Traffic;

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

pub(super) fn delete(
    topics: &Topics,
    offsets: &Offsets,
    pulls: &Arc<Pulls>,
    traffic: &Traffic,
    topic: &str,
) -> Result<(), Refusal> {
    topics.delete(topic)?;
    offsets.forget(|(_, of, _)| **of == *topic);
    pulls.wake_topic(topic);
    traffic.forget_topic(topic);
    Ok(())
}

pub(super) fn system_topics(topics: &Topics) -> TopicList {
    let mut topic_list: BTreeSet<_> = topics.store.state().topics.keys().cloned().collect();
    topic_list.retain(|topic| topics.is_system(topic));
    TopicList { broker_addr: None, topic_list }
}

fn present_attributes(topics: &Topics, topic: &str) -> Attributes {
    topics.find(topic).map(|present| present.attributes.clone()).unwrap_or_default()
}
