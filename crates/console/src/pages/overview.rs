//! The broker at a glance.

use std::cmp::Reverse;

use askama::Template;
use sprocket_broker::inspect::{BrokerInfo, Pending, Scope, Storage};
use sprocket_protocol::{Name, Need};

use super::rows::{self, GroupRow, TopicRow};
use super::{Outcome, PageRequest, Reply, Section};
use crate::chart::Chart;
use crate::display::{Figure, Size, Text, Time};

const MAX_ROWS: usize = 6;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    info: BrokerInfo,
    name_server: Option<String>,
    /// About the broker itself.
    faults: Vec<String>,
    conflicts: Vec<(Name, String)>,
    charts: Vec<Chart>,
    storage: Storage,
    is_scrub_on: bool,
    pending: Pending,
    lag: u64,
    dead_letters: u64,
    topic_count: usize,
    group_count: usize,
    running_count: usize,
    busiest: Vec<TopicRow>,
    furthest_behind: Vec<GroupRow>,
}

pub(crate) fn show(request @ PageRequest { broker: view, state, .. }: &PageRequest) -> Outcome {
    // It is where everyone arrives, so those who may not see it are shown what they may.
    let Ok(broker) = view.authorize(Need::Admin) else { return Ok(Reply::SeeOther("/topics".into())) };
    let (backlogs, storage) = (broker.backlogs(), broker.storage());
    let (mut topics, mut groups) = (TopicRow::all(view, &backlogs), GroupRow::all(view, &backlogs));
    topics.retain(TopicRow::is_ordinary);
    groups.retain(|row| !row.group.is_system);
    topics.sort_by(|a, b| {
        let by_size = || (b.topic.messages, &a.name).cmp(&(a.topic.messages, &b.name));
        b.topic.rate.total_cmp(&a.topic.rate).then_with(by_size)
    });
    groups.sort_by_key(|row| Reverse(row.totals.lag));

    let mut faults: Vec<_> =
        [storage.refusal.clone(), broker.why_not_ready(), broker.why_no_sends()].into_iter().flatten().collect();
    faults.dedup();
    faults.extend(damage_notices(&storage));
    let conflicts =
        groups.iter().filter_map(|row| Some((row.group.name.clone(), rows::conflicts(&row.group).into_iter().next()?)));
    let overview = Overview {
        info: broker.info(),
        name_server: broker.name_servers().pop().map(|name_server| name_server.address),
        faults,
        conflicts: conflicts.take(MAX_ROWS).collect(),
        charts: request.charts(Scope::Broker),
        storage,
        is_scrub_on: !broker.settings().scrub_interval.is_zero(),
        pending: state.pending(broker),
        lag: backlogs.iter().map(|backlog| backlog.lag()).sum(),
        dead_letters: groups.iter().map(|row| row.group.dead_letters).sum(),
        topic_count: topics.len(),
        group_count: groups.len(),
        running_count: groups.iter().filter(|row| row.group.membership.is_some()).count(),
        busiest: topics.into_iter().take(MAX_ROWS).collect(),
        furthest_behind: groups.into_iter().take(MAX_ROWS).collect(),
    };
    Section::OVERVIEW.page("Overview", &overview)
}

fn damage_notices(Storage { scrub, damage, .. }: &Storage) -> impl Iterator<Item = String> {
    let notice = |what: String, count: u64| {
        let more = if count > 1 { format!(", and {} more", (count - 1).figure()) } else { String::new() };
        format!("{what}{more}. Run sprocket doctor for the remedy.")
    };
    let record = damage.offsets.first().map(|at| format!("The commit log is damaged at offset {at}"));
    let lost = damage.lost.last().map(|at| format!("No replica had the damaged records at offset {}", at.start));
    let file = scrub.damaged_files.first().map(|path| format!("A file is damaged: {}", path.display()));
    let all =
        [(record, damage.offsets.len() as u64), (lost, damage.lost_count), (file, scrub.damaged_files.len() as u64)];
    all.into_iter().filter_map(move |(what, count)| Some(notice(what?, count)))
}

impl Overview {
    fn scrub(&self) -> String {
        let scrub = &self.storage.scrub;
        match (scrub.progress, scrub.finished_at) {
            _ if !self.is_scrub_on => "scrubbing is off".into(),
            (Some(progress), _) => format!("scrubbing, {:.0}% done", (progress * 100.0).floor()),
            (None, Some(time)) => format!("scrubbed {} ago", time.age()),
            (None, None) => "not scrubbed yet".into(),
        }
    }

    fn mended(&self) -> u64 {
        self.storage.scrub.mended + self.storage.damage.repaired_records
    }

    fn pending(&self) -> [(u64, &str); 3] {
        let Pending { timers, delays, transactions, .. } = self.pending;
        [(timers.map_or(0, |(count, _)| count), "timed"), (delays, "delayed"), (transactions, "undecided")]
    }

    fn held_back(&self) -> u64 {
        self.pending().iter().map(|(count, _)| count).sum()
    }

    fn kinds_held_back(&self) -> String {
        let kinds = self.pending().into_iter().filter(|(count, _)| *count > 0);
        let kinds: Vec<_> = kinds.map(|(count, kind)| format!("{} {kind}", count.figure())).collect();
        if kinds.is_empty() { "no timers or transactions".into() } else { kinds.join(" · ") }
    }

    fn max_lag(&self) -> u64 {
        self.furthest_behind.first().map_or(0, |row| row.totals.lag)
    }
}
