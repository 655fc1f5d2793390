//! The tables of all topics and all consumer groups, whole or in [pages](sprocket_protocol::paging).

use std::collections::BTreeMap;
use std::sync::Arc;

use sprocket_protocol::bodies::{DataVersion, GroupTable, TopicTable};
use sprocket_protocol::paging::{PAGE_SIZE, PageQuery};
use sprocket_protocol::requests::{GetAllGroups, GetAllTopics, GroupPage, TopicPage};
use sprocket_protocol::{Content, Name};
use sprocket_remoting::Call;

use crate::front_end::FrontEnd;
use crate::status::Handled;

/// One entry's settings may take 64 KiB, so a full page of them would not fit a frame.
const MAX_PAGE_BYTES: usize = 4 << 20;

pub(super) fn topics(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|request: GetAllTopics| {
        let (query, catalog) = (PageQuery::from(request), front.broker.store.catalog());
        if query == PageQuery::default() {
            return Ok(catalog.topic_table().into());
        }
        let (after, skipped) = start(&query, catalog.topics_version);
        let (topic_config_table, has_more) = take_page(&query, catalog.topics_after(after, skipped), |_| 0);
        let table = TopicTable { data_version: catalog.topics_version, topic_config_table };
        Ok(TopicPage { total: Some(catalog.topic_count() as u32), has_more: Some(has_more), table })
    })
}

pub(super) fn groups(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|request: GetAllGroups| {
        let (query, catalog) = (PageQuery::from(request), front.broker.store.catalog());
        if query == PageQuery::default() {
            return Ok(catalog.group_table().into());
        }
        let (after, skipped) = start(&query, catalog.groups_version);
        let bytes_of_bans = |group: &Name| catalog.bans_of(group).map(|topic| topic.len() + r#""":4,"#.len()).sum();
        let (groups, has_more) = take_page(&query, catalog.groups_after(after, skipped), bytes_of_bans);
        let bans = groups.keys().filter_map(|group| {
            let topics: BTreeMap<_, _> =
                catalog.bans_of(group).map(|topic| (topic.clone(), GroupTable::READ_FORBIDDEN)).collect();
            (!topics.is_empty()).then(|| (group.clone(), topics))
        });
        let table = GroupTable {
            data_version: catalog.groups_version,
            forbidden_table: bans.collect(),
            subscription_group_table: groups,
        };
        Ok(GroupPage { total: Some(catalog.group_count() as u32), has_more: Some(has_more), table })
    })
}

/// The name that the page comes after, and how many entries to skip from there.
fn start(query: &PageQuery, version: DataVersion) -> (&str, usize) {
    match (&query.after, query.position) {
        (Some(after), _) => (after, 0),
        (None, Some(position)) if query.version == Some(version) => ("", position as usize),
        _ => ("", 0),
    }
}

/// Returns the first of `entries`, and whether more follow. `extra_bytes` is what else an entry adds to the reply.
fn take_page<'a, C: Content<'a> + 'a>(
    query: &PageQuery,
    mut entries: impl Iterator<Item = (&'a Name, &'a Arc<C>)>,
    extra_bytes: impl Fn(&Name) -> usize,
) -> (BTreeMap<Name, Arc<C>>, bool) {
    let max_entries = query.max_entries.unwrap_or(PAGE_SIZE).clamp(1, PAGE_SIZE) as usize;
    let (mut page, mut bytes, mut encoded) = (BTreeMap::new(), 0, Vec::new());
    for (name, config) in entries.by_ref().take(max_entries) {
        encoded.clear();
        config.write_body(&mut encoded);
        bytes += name.len() + encoded.len() + extra_bytes(name);
        page.insert(name.clone(), config.clone());
        if bytes >= MAX_PAGE_BYTES {
            break;
        }
    }
    // Apache's clients stop asking one entry short of the total, so the last entry never gets a page of its own.
    let (next, has_more) = (entries.next(), entries.next().is_some());
    page.extend(next.filter(|_| !has_more).map(|(name, config)| (name.clone(), config.clone())));
    (page, has_more)
}
