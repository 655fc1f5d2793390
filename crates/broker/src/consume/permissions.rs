//! What the broker, a group and a topic must allow for the group to read the topic, by pull or by POP.

use std::fmt::Arguments;
use std::sync::Arc;

use sprocket_protocol::bodies::{GroupConfig, TopicConfig, permission};
use sprocket_settings::BrokerSettings;

use crate::catalog::groups::Groups;
use crate::catalog::topics::Topics;
use crate::error::{Error, ErrorKind, Result};

pub(super) fn check_broker(settings: &BrokerSettings) -> Result<()> {
    match u32::from(settings.broker_permission) & permission::READ {
        0 => forbidden(format_args!("the broker is not readable; see brokerPermission")),
        _ => Ok(()),
    }
}

pub(super) fn consuming_group(groups: &Groups, name: &str) -> Result<Arc<GroupConfig>> {
    match groups.get_or_create(name)? {
        group if group.consume_enable => Ok(group),
        _ => forbidden(format_args!("group {name} may not consume; see `mqadmin updateSubGroup -s`")),
    }
}

pub(super) fn readable_topic(topics: &Topics, name: &str) -> Result<Arc<TopicConfig>> {
    match topics.get(name)? {
        topic if topic.perm & permission::READ != 0 => Ok(topic),
        _ => forbidden(format_args!("topic {name} is not readable; see `mqadmin updateTopicPerm`")),
    }
}

pub(super) fn check_not_banned(groups: &Groups, group: &str, topic: &str) -> Result<()> {
    match groups.may_read(group, topic) {
        true => Ok(()),
        false => forbidden(format_args!("group {group} is forbidden to read topic {topic}")),
    }
}

pub(super) fn read_queue(topic: &TopicConfig, queue: i64) -> Result<u32> {
    let TopicConfig { topic_name: name, read_queue_nums: queues, .. } = topic;
    u32::try_from(queue).ok().filter(|queue| queue < queues).ok_or_else(|| {
        ErrorKind::InvalidArgument.because(format_args!("topic {name} has {queues} read queues, and no queue {queue}"))
    })
}

fn forbidden<T>(message: Arguments<'_>) -> Result<T, Error> {
    Err(ErrorKind::Forbidden.because(message))
}
