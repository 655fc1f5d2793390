//! Administering consumer groups.

use std::sync::Arc;

use sprocket_protocol::bodies::{GroupBan, GroupConfig, GroupDeletions, ModeChoice, RequestMode};
use sprocket_protocol::requests::BanGroup;
use sprocket_protocol::{Refusal, Status, names};
use sprocket_state::Change;

use super::{attributes, unserved};
use crate::groups::Groups;
use crate::journal::Journal;
use crate::offsets::Offsets;
use crate::refusals::OrRefuse;
use crate::topics::Topics;
use crate::traffic::Traffic;

/// Unlike a consumer's request, an operator's never creates the group that it names.
pub(super) fn get(groups: &Groups, group: &str) -> Result<Arc<GroupConfig>, Refusal> {
    groups.find(group).ok_or_else(|| {
        let remark = format_args!("group {group:?} does not exist here; create it with `mqadmin updateSubGroup`");
        Status::SUBSCRIPTION_GROUP_NOT_EXIST.because(remark)
    })
}

/// One group that is not allowed stops them all.
pub(super) fn put_all(groups: &Groups, mut configs: Vec<GroupConfig>) -> Result<(), Refusal> {
    for config in &mut configs {
        names::check_group(&config.group_name).or_refuse()?;
        let present = groups.find(&config.group_name).map(|present| present.attributes.clone()).unwrap_or_default();
        config.attributes = attributes::changed(present, &config.attributes);
        // The other attributes for lite topics and priority mean nothing without a topic of that type.
        if config.attributes.get("lite.bind.topic").is_some_and(|topic| !topic.is_empty()) {
            return Err(unserved::refusal(Status::INVALID_PARAMETER, unserved::LITE_TOPICS));
        }
    }
    configs.into_iter().try_for_each(|config| groups.put(config))
}

/// One name that is not allowed stops them all.
pub(super) fn delete(
    journal: &Journal,
    offsets: &Offsets,
    traffic: &Traffic,
    GroupDeletions { group_name_list: groups, clean_offset }: &GroupDeletions,
) -> Result<(), Refusal> {
    if groups.is_empty() {
        return Err(Status::INVALID_PARAMETER.because("name the groups to delete"));
    }
    groups.iter().try_for_each(|group| names::check_group(group)).or_refuse()?;
    groups.iter().try_for_each(|group| {
        if *clean_offset {
            offsets.forget(|(of, ..)| of == group);
        }
        journal.record(&Change::DeleteGroup { group: group.clone(), with_offsets: *clean_offset })?;
        traffic.forget_group(group);
        Ok(())
    })
}

pub(super) fn ban(groups: &Groups, request: &BanGroup<'_>) -> Result<GroupBan, Refusal> {
    let BanGroup { group, topic, readable } = *request;
    let was_readable = !groups.store.state().is_banned(group, topic);
    let readable = readable.unwrap_or(was_readable);
    if readable != was_readable {
        names::check_group(group).and(names::check_topic(topic)).or_refuse()?;
        groups.journal.record(&Change::Ban { group: group.into(), topic: topic.into(), banned: !readable })?;
    }
    Ok(GroupBan { group: group.into(), readable, topic: topic.into() })
}

/// Every group pulls, so there is nothing to record.
pub(super) fn set_mode(topics: &Topics, groups: &Groups, choice: &ModeChoice) -> Result<(), Refusal> {
    if choice.mode == RequestMode::Pop {
        return Err(unserved::lacking(unserved::POP));
    }
    if choice.topic.starts_with(names::RETRY_PREFIX) {
        return Err(Status::NO_PERMISSION.because("a retry topic has no mode of its own"));
    }
    topics.get(&choice.topic)?;
    get(groups, &choice.consumer_group).map(drop)
}
