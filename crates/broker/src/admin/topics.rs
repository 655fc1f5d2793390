//! Administering topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use sprocket_protocol::bodies::{TopicConfig, TopicFilterType};
use sprocket_protocol::requests::PutTopic;
use sprocket_protocol::{Refusal, Status};

use crate::offsets::Offsets;
use crate::pull::Pulls;
use crate::topics::Topics;
use crate::traffic::Traffic;

pub(crate) fn put(topics: &Topics, request: &PutTopic<'_>) -> Result<(), Refusal> {
    let topic_filter_type = match request.filter_type {
        "SINGLE_TAG" => TopicFilterType::SingleTag,
        "MULTI_TAG" => TopicFilterType::MultiTag,
        other => return Err(invalid(format_args!("the filter type is SINGLE_TAG or MULTI_TAG, not {other:?}"))),
    };
    let attributes = topics.find(request.topic).map(|present| present.attributes.clone()).unwrap_or_default();
    topics.put(TopicConfig {
        attributes: change_attributes(attributes, request.attributes.unwrap_or_default().split(','))?,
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

pub(crate) fn delete(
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

/// Applies changes of the forms `+key=value` and `-key`.
fn change_attributes<'a>(
    mut attributes: BTreeMap<String, String>,
    changes: impl Iterator<Item = &'a str>,
) -> Result<BTreeMap<String, String>, Refusal> {
    for change in changes.filter(|change| !change.is_empty()) {
        match (change.strip_prefix('+').and_then(|setting| setting.split_once('=')), change.strip_prefix('-')) {
            (Some((key, value)), _) => attributes.insert(key.to_owned(), value.to_owned()),
            (_, Some(key)) => attributes.remove(key),
            _ => {
                return Err(invalid(format_args!(
                    "an attribute is set by +key=value or removed by -key, not by {change:?}"
                )));
            }
        };
    }
    Ok(attributes)
}

fn invalid(remark: std::fmt::Arguments<'_>) -> Refusal {
    Status::INVALID_PARAMETER.because(remark)
}
