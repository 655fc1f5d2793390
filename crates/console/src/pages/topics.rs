//! The list of topics, and one topic.

use std::cmp::Reverse;

use askama::Template;
use serde::Deserialize;
use sprocket_broker::inspect::{QueueSummary, Subject, TopicSummary};
use sprocket_protocol::bodies::permission;
use sprocket_protocol::{Millis, Name, Need, QueueOffset};

use super::listing::{Choice, Listing};
use super::rows::{self, BacklogRow, MAX_ROWS, TopicRow};
use super::{Outcome, Section, Visit};
use crate::chart::Chart;
use crate::problem::Problem;
use crate::show::{Figure, Text, Time};

#[derive(Template)]
#[template(path = "topics.html")]
struct Topics {
    listing: Listing,
    topics: Vec<TopicRow>,
}

#[derive(Template)]
#[template(path = "topic.html")]
struct Topic {
    name: Name,
    topic: TopicSummary,
    charts: Vec<Chart>,
    readers: Vec<BacklogRow>,
    sees_all_groups: bool,
    /// Each with the time of its newest message.
    queues: Vec<(QueueSummary, Option<Millis>)>,
    longest_queue: u64,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

pub(crate) fn list(visit @ Visit { broker, .. }: &Visit) -> Outcome {
    let choice: Choice = visit.query()?;
    let (mut topics, matches) = (TopicRow::all(broker, &broker.backlogs()), choice.matcher());
    topics.retain(|row| (choice.all || row.is_ordinary()) && matches(&row.name));
    topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    match &*choice.sort {
        "messages" => topics.sort_by_key(|row| Reverse(row.topic.messages)),
        "in" => topics.sort_by(|a, b| b.topic.rate.total_cmp(&a.topic.rate)),
        "out" => topics.sort_by(|a, b| b.reading.rate.total_cmp(&a.reading.rate)),
        "lag" => topics.sort_by_key(|row| Reverse(row.reading.lag)),
        _ => {}
    }
    Section::TOPICS.page("Topics", &Topics { listing: Listing::new("/topics", choice, &mut topics), topics })
}

pub(crate) fn show(visit @ Visit { broker, .. }: &Visit) -> Outcome {
    let topic = find(visit, &visit.query::<Named>()?.name)?;
    let name = topic.config.topic_name.clone();
    let with_time = |queue: QueueSummary| {
        let last = queue.end.0.checked_sub(1).and_then(|last| broker.stored_at(&name, queue.queue, QueueOffset(last)));
        (queue, last)
    };
    let queues: Vec<_> = broker.queues(&topic).into_iter().take(MAX_ROWS).map(with_time).collect();
    let page = Topic {
        charts: visit.charts(Subject::Topic(name.clone())),
        readers: BacklogRow::worst(broker, broker.backlogs_of_topic(&name)),
        sees_all_groups: broker.may(Need::Admin),
        longest_queue: queues.iter().map(|(queue, _)| queue.messages()).max().unwrap_or(0),
        queues,
        topic,
        name,
    };
    Section::TOPICS.page(&page.name, &page)
}

pub(super) fn find(visit: &Visit, name: &str) -> Result<TopicSummary, Problem> {
    let missing = || Problem::not_found(format_args!("This broker has no topic {name}. Another in the cluster may."));
    visit.broker.topic(name)?.ok_or_else(missing)
}

/// What is unusual about a topic.
fn traits(topic: &TopicSummary) -> Vec<&'static str> {
    let access = match topic.config.perm & permission::READ_WRITE {
        permission::READ_WRITE => None,
        permission::READ => Some("read only"),
        permission::WRITE => Some("write only"),
        _ => Some("closed"),
    };
    [topic.is_system.then_some("system"), topic.config.order.then_some("ordered"), access]
        .into_iter()
        .flatten()
        .collect()
}
