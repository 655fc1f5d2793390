//! Administering consumer groups.

use std::sync::Arc;

use sprocket_protocol::bodies::{GroupBan, GroupConfig, ModeChoice, RequestMode};
use sprocket_protocol::requests::{BanGroup, DeleteGroup};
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

/// One name that is not allowed stops them all.
pub(super) fn put_all(groups: &Groups, configs: Vec<GroupConfig>) -> Result<(), Refusal> {
    configs.iter().try_for_each(|config| names::check_group(&config.group_name)).or_refuse()?;
    configs.into_iter().try_for_each(|config| {
        let present = groups.find(&config.group_name).map(|present| present.attributes.clone()).unwrap_or_default();
        groups.put(GroupConfig { attributes: attributes::changed(present, &config.attributes), ..config })
    })
}

pub(super) fn delete(
    journal: &Journal,
    offsets: &Offsets,
    traffic: &Traffic,
    request: &DeleteGroup<'_>,
) -> Result<(), Refusal> {
    let DeleteGroup { group, remove_offsets } = *request;
    names::check_group(group).or_refuse()?;
    if remove_offsets {
        offsets.forget(|(of, ..)| **of == *group);
    }
    journal.record(&Change::DeleteGroup { group: group.into(), with_offsets: remove_offsets })?;
    traffic.forget_group(group);
    Ok(())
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
