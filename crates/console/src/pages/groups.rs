//! The list of consumer groups, one group, and resetting its offsets.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use askama::Template;
use serde::Deserialize;
use sprocket_broker::inspect::{GroupMember, GroupSummary, Scope};
use sprocket_protocol::bodies::{ConsumeType, MessageModel};
use sprocket_protocol::{Millis, Name, names};

use super::listing::{ListOptions, Listing};
use super::rows::{self, BacklogRow, GroupRow, MAX_ROWS};
use super::{Outcome, PageRequest, Reply, Section, link};
use crate::chart::Chart;
use crate::display::{Client, Figure, Text, Time};
use crate::problem::Problem;

/// A group with more queues than this is shown by topic only.
const MAX_QUEUES: usize = 128;

#[derive(Template)]
#[template(path = "groups.html")]
struct Groups {
    listing: Listing,
    groups: Vec<GroupRow>,
    max_lag: u64,
}

#[derive(Template)]
#[template(path = "group.html")]
struct Group {
    group: GroupSummary,
    broker_name: Name,
    conflicts: Vec<String>,
    charts: Vec<Chart>,
    lag: u64,
    backlogs: Vec<BacklogRow>,
    resettable: BTreeSet<Name>,
    was_reset: bool,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    reset: bool,
}

#[derive(Deserialize)]
struct Reset {
    group: String,
    topic: String,
    to: Target,
    time: Option<Millis>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    Start,
    End,
    Time,
}

pub(crate) fn list(request @ PageRequest { broker, .. }: &PageRequest) -> Outcome {
    let options: ListOptions = request.query()?;
    let (mut groups, matches) = (GroupRow::all(broker, &broker.backlogs()), options.matcher());
    groups.retain(|row| (options.all || !row.group.is_system) && matches(&row.group.name));
    match &*options.sort {
        "name" => {}
        "out" => groups.sort_by(|a, b| b.totals.rate.total_cmp(&a.totals.rate)),
        "dead" => groups.sort_by_key(|row| Reverse(row.group.dead_letters)),
        _ => groups.sort_by_key(|row| Reverse(row.totals.lag)),
    }
    let max_lag = groups.iter().map(|row| row.totals.lag).max().unwrap_or(0);
    Section::GROUPS.page("Groups", &Groups { listing: Listing::new("/groups", options, &mut groups), groups, max_lag })
}

pub(crate) fn show(request @ PageRequest { broker, .. }: &PageRequest) -> Outcome {
    let Named { name, reset } = request.query()?;
    let group = find(request, &name)?;
    let backlogs = broker.backlogs_of_group(&group.name);
    // A group that broadcasts has no backlogs here, but can be reset while it runs.
    let members = group.membership.iter().flat_map(|membership| &membership.members);
    let subscribed = members.flat_map(|member| &member.subscriptions).map(|(topic, _)| topic);
    let topics = subscribed.chain(backlogs.iter().map(|backlog| &backlog.topic));
    let page = Group {
        resettable: topics.filter(|topic| names::group_of(topic).is_none()).cloned().collect(),
        broker_name: broker.info().name,
        conflicts: rows::conflicts(&group),
        charts: request.charts(Scope::Group(group.name.clone())),
        lag: backlogs.iter().map(|backlog| backlog.lag()).sum(),
        backlogs: BacklogRow::worst(broker, backlogs),
        was_reset: reset,
        group,
    };
    Section::GROUPS.page(&name, &page)
}

pub(crate) async fn reset(request: PageRequest) -> Outcome {
    let Reset { group, topic, to, time } = request.form()?;
    let time = match (to, time) {
        (Target::Start, _) => Some(0),
        (Target::End, _) => None,
        (Target::Time, Some(time)) => Some(time.max(0)),
        (Target::Time, None) => return Err(Problem::bad_request("Choose the time to go to.")),
    };
    request.changes()?.reset(&group, &topic, time).await?;
    Ok(Reply::SeeOther(link("/group", [("name", &*group), ("reset", "true")])))
}

pub(super) fn find(request: &PageRequest, name: &str) -> Result<GroupSummary, Problem> {
    let missing = || Problem::not_found(format_args!("This broker has no group {name}. Another in the cluster may."));
    request.broker.group(name)?.ok_or_else(missing)
}

impl Group {
    fn members(&self) -> impl Iterator<Item = &GroupMember> {
        self.group.membership.iter().flat_map(|membership| &membership.members).take(MAX_ROWS)
    }

    fn is_broadcasting(&self) -> bool {
        self.group.membership.as_ref().is_some_and(|membership| membership.message_model == MessageModel::Broadcasting)
    }

    fn pulls(&self) -> bool {
        self.group.membership.as_ref().is_some_and(|membership| membership.consume_type == ConsumeType::Pull)
    }

    fn shows_queues(&self) -> bool {
        (1..=MAX_QUEUES).contains(&self.backlogs.iter().map(|row| row.backlog.queues.len()).sum())
    }

    fn max_queue_lag(&self) -> u64 {
        self.backlogs.iter().flat_map(|row| row.backlog.queues.values()).map(|queue| queue.lag()).max().unwrap_or(0)
    }
}

/// The first few, without the retry topic that clients add by themselves.
fn subscriptions(member: &GroupMember) -> Vec<(&str, String)> {
    let own = member.subscriptions.iter().filter(|(topic, _)| !topic.starts_with(names::RETRY_PREFIX));
    own.take(20).map(|(topic, wanted)| (&**topic, wanted[..wanted.floor_char_boundary(200)].visible())).collect()
}
