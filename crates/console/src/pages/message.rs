//! One message: its body, its properties and what has become of it.

use askama::Template;
use serde::Deserialize;
use sprocket_broker::inspect::{DeliveryState, MessageTrace, StoredRecord, TraceEvent, origin_of};
use sprocket_protocol::properties::{CHECKSUM, KEYS, SOURCE, TAGS, UNIQUE_KEY};
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, names};

use super::{Outcome, PageRequest, Reply, Section};
use crate::body::{self, Readable};
use crate::display::{Size, Text, Time};
use crate::problem::Problem;

const MAX_DOWNLOAD_SIZE: usize = 32 << 20;

#[derive(Template)]
#[template(path = "message.html")]
struct Page<'a> {
    record: Record<'a>,
    body: Readable,
    trace: MessageTrace,
    was_sent: bool,
}

#[derive(Deserialize)]
struct Query {
    at: LogOffset,
    #[serde(default)]
    sent: bool,
}

pub(crate) fn show(request: &PageRequest) -> Outcome {
    let (stored, was_sent) = (find(request)?, request.query::<Query>()?.sent);
    let record = stored.record();
    let page = Page { body: Readable::new(&record.message), trace: request.broker.trace(&record)?, record, was_sent };
    Section::MESSAGES.page("Message", &page)
}

pub(crate) fn download(request: &PageRequest) -> Outcome {
    let stored = find(request)?;
    let record = stored.record();
    let (name, bytes) = match body::original(&record.message, MAX_DOWNLOAD_SIZE) {
        Ok((bytes, false)) => (format!("{}.bin", record.id()), bytes),
        Ok((_, true)) | Err(_) => (format!("{}.compressed", record.id()), record.message.body.bytes.to_vec()),
    };
    Ok(Reply::Download { name, bytes })
}

fn find(request: &PageRequest) -> Result<StoredRecord, Problem> {
    let Query { at, .. } = request.query()?;
    let or_denied = request.broker.account().map_or("", |_| ", or be of a topic that this account may not read");
    let missing = || {
        Problem::not_found(format!("No message starts at {at} in this broker's log. It may have expired{or_denied}."))
    };
    request.broker.message(at)?.ok_or_else(missing)
}

impl Page<'_> {
    fn origin(&self) -> &str {
        origin_of(&self.record.message)
    }

    fn id(&self) -> String {
        self.record.message.properties.get(UNIQUE_KEY).map_or_else(|| self.record.id().to_string(), Text::visible)
    }

    fn tag(&self) -> Option<&str> {
        self.record.message.properties.get(TAGS)
    }

    fn keys(&self) -> Vec<&str> {
        self.record.message.properties.get(KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty()).collect()
    }

    fn size(&self) -> u64 {
        self.record.message.body.bytes.len() as u64
    }

    /// Those that the page does not show elsewhere, and that are not the store's own.
    fn properties(&self) -> Vec<(&str, &str)> {
        let all = self.record.message.properties.iter();
        all.filter(|(name, _)| ![CHECKSUM, SOURCE, UNIQUE_KEY, TAGS, KEYS].contains(name)).collect()
    }

    /// The group whose dead letter this is.
    fn given_up_by(&self) -> Option<&str> {
        self.record.message.topic.strip_prefix(names::DEAD_LETTER_PREFIX)
    }
}

/// Its colour, and its name.
fn describe(delivery_state: &DeliveryState) -> (&'static str, &'static str) {
    match delivery_state {
        DeliveryState::Waiting => ("", "Waiting"),
        DeliveryState::InFlight => ("info", "Being consumed"),
        DeliveryState::Consumed => ("good", "Consumed"),
        DeliveryState::FilteredOut => ("", "Filtered out"),
        DeliveryState::Retrying => ("warn", "Retrying"),
        DeliveryState::Dead => ("bad", "Dead letter"),
    }
}

fn tone(event: &TraceEvent) -> &'static str {
    match event {
        TraceEvent::Stored | TraceEvent::Committed => "good",
        TraceEvent::SentBack { .. } | TraceEvent::Retried { .. } => "warn",
        TraceEvent::Dead { .. } | TraceEvent::Abandoned => "bad",
        TraceEvent::Delayed { .. } | TraceEvent::Timed { .. } | TraceEvent::Prepared => "info",
    }
}
