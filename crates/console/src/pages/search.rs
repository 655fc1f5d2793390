//! Finding messages by topic, key, id and time, and finding anything by its name.

use std::time::{Duration, Instant};

use askama::Template;
use serde::{Deserialize, Serialize};
use sprocket_broker::inspect::{SearchPage, SearchRange};
use sprocket_protocol::{LogOffset, MessageId, Millis, Name, Need, names};

use super::rows::{MAX_ROWS, MessageRow};
use super::{Outcome, PageRequest, Reply, Section, link, topics};
use crate::display::{Size, Text, Time};
use crate::problem::Problem;
use crate::view::View;

const ROWS_PER_PAGE: usize = 50;
/// For a search through every topic.
const MAX_SEARCH: Duration = Duration::from_secs(5);

#[derive(Template)]
#[template(path = "search.html")]
struct Search {
    query: Query,
    suggestions: Vec<Name>,
    /// `None` until something has been asked for.
    messages: Option<Vec<MessageRow>>,
    older: Option<String>,
    caveat: Option<&'static str>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct Query {
    topic: String,
    /// Or an id of either kind.
    key: String,
    queue: Option<u32>,
    from: Option<Millis>,
    until: Option<Millis>,
    before: Option<LogOffset>,
}

#[derive(Deserialize)]
struct SearchBox {
    #[serde(default)]
    text: String,
}

pub(crate) fn show(request @ PageRequest { broker, .. }: &PageRequest) -> Outcome {
    let query: Query = request.query()?;
    let (topic, key) = (query.topic.trim(), query.key.trim());
    if let Some(log_offset) = log_offset_of(broker, key)? {
        return Ok(Reply::SeeOther(link("/message", [("at", log_offset)])));
    }
    if !topic.is_empty() {
        topics::find(request, topic)?;
    }
    let stored_within = query.from.unwrap_or(0)..=query.until.unwrap_or(Millis::MAX);
    let (range, mut caveat) = (SearchRange { stored_within, before: query.before, max_messages: ROWS_PER_PAGE }, None);
    let found = match (topic, key) {
        ("", "") => None,
        (_, "") => Some(broker.browse(topic, query.queue, &range)?),
        ("", _) => Some(find_everywhere(broker, key, &range, &mut caveat)?),
        _ => Some(broker.find_by_key(topic, key, &range)?),
    };
    if !key.is_empty() && !broker.has_key_index() {
        caveat = Some("New messages cannot be found by key, as messageIndexEnable is false.");
    }
    let mut messages = Vec::new();
    for log_offset in found.iter().flat_map(|found| &found.offsets) {
        messages.extend(broker.message(*log_offset)?.map(|stored| MessageRow::new(&stored.record())));
    }
    let before = found.as_ref().filter(|found| found.has_older).and_then(|found| found.offsets.last().copied());
    let older = before.map(|_| link("/messages", Query { before, ..query.clone() }));
    let search = Search { suggestions: suggestions(broker), messages: found.map(|_| messages), older, caveat, query };
    Section::MESSAGES.page("Messages", &search)
}

/// The box at the top of every page.
pub(crate) fn find(request @ PageRequest { broker, .. }: &PageRequest) -> Outcome {
    let SearchBox { text } = request.query()?;
    let text = text.trim();
    Ok(Reply::SeeOther(match () {
        () if matches!(broker.topic(text), Ok(Some(_))) => link("/topic", [("name", text)]),
        () if matches!(broker.group(text), Ok(Some(_))) => link("/group", [("name", text)]),
        () => link("/messages", [("key", text)]),
    }))
}

/// Some of the topics that applications send to, for a field to offer.
pub(super) fn suggestions(broker: &View) -> Vec<Name> {
    let mut topics = broker.topic_names();
    topics.sort_unstable();
    let is_ordinary = |name: &Name| {
        names::group_of(name).is_none() && matches!(broker.topic(name), Ok(Some(topic)) if !topic.is_system)
    };
    topics.into_iter().filter(is_ordinary).take(MAX_ROWS).collect()
}

/// The message that has this offset id. Another broker's id names a place here too, but not the same message.
fn log_offset_of(broker: &View, id: &str) -> Result<Option<LogOffset>, Problem> {
    let Ok(id) = id.parse::<MessageId>() else { return Ok(None) };
    Ok(broker.message(id.offset)?.filter(|stored| stored.record().id() == id).map(|_| id.offset))
}

fn find_everywhere(
    broker: &View,
    key: &str,
    range: &SearchRange,
    caveat: &mut Option<&str>,
) -> Result<SearchPage, Problem> {
    let (started, mut found) = (Instant::now(), SearchPage::default());
    for topic in broker.topic_names().into_iter().filter(|topic| broker.may(Need::Subscribe(topic))) {
        if started.elapsed() > MAX_SEARCH {
            *caveat = Some("There was not time to search every topic. Name one.");
            break;
        }
        found = found.and(broker.find_by_key(&topic, key, range)?, range);
    }
    Ok(found)
}
