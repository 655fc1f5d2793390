//! Preparing a stopped store for Apache's broker.
//!
//! A clean stop leaves nearly all that Apache needs. This checks that nothing would be lost, and sees to timers and
//! popped messages. It only appends ordinary records, so Sprocket can still open the store afterwards.

use std::sync::Arc;

use sprocket_protocol::names::{self, MAX_TOPIC_LENGTH};
use sprocket_protocol::pop::{TopicMarker, main_topic};
use sprocket_protocol::record::RecordCrc;
use sprocket_protocol::{LogOffset, Millis, Name, QueueOffset};
use sprocket_store::disk::Disk;
use sprocket_store::internals::files::{Files, Layout, Owner, is_marked_running};
use sprocket_store::internals::{Internals, Unopened};
use sprocket_store::{Entry, PendingMessage, Result, StoreConfig};

use crate::Error;

/// Apache checks this many files at the end of the log when it starts, and cuts it at the first record that it rejects.
const FILES_CHECKED: u64 = 3;

/// A generation of Apache's broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApacheVersion {
    Four,
    Five,
}

/// Why Apache would lose something.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandBackError {
    #[error("this is not a store on which Sprocket ran last, so there is nothing to prepare")]
    NotOurs,
    #[error("the broker did not stop cleanly; start Sprocket on this store, stop it with SIGTERM, and try again")]
    UncleanStop,
    #[error(
        "Apache 4.9 would never deliver the pending timer messages, of which there are {0}; \
         let Sprocket deliver them first, or go to 5.x"
    )]
    PendingTimers(u64),
    #[error(
        "Apache 4.9 cannot read the messages of topic {0}, whose name has over {MAX_TOPIC_LENGTH} characters; \
         delete the topic and wait until {FILES_CHECKED} more log files are begun, or go to 5.x"
    )]
    LongTopic(Name),
    #[error(
        "Apache 4.9 would let group {group} read topic {topic}, which is forbidden; lift the ban first, or go to 5.x"
    )]
    Ban { group: Name, topic: Name },
    #[error(
        "group {group} has popped messages of topic {topic} in order that have outlived their log file, and Apache \
         could not deliver them in order; let the group acknowledge them, or reset it to now"
    )]
    OrderedPops { group: Name, topic: Name },
    #[error(
        "group {group} has popped messages of topic {topic} that Apache could only find in topic {retry_topic}, \
         and that name is too long or is another group's; let the group acknowledge them, or reset it to now"
    )]
    NoRetryTopic { group: Name, topic: Name, retry_topic: String },
    #[error(
        "queue {queue} of topic {topic} has no message at offset {offset}, and Apache cannot read past such a gap; \
         send to that queue if this is its end, and wait until the gap has expired, or delete the topic"
    )]
    Gap { topic: Name, queue: u32, offset: QueueOffset },
}

/// Returns how many timers are pending.
pub fn hand_back(disk: Arc<dyn Disk>, config: StoreConfig, to: ApacheVersion, now: Millis) -> Result<u64, Error> {
    // Locking would make a store of a mistyped path.
    if !Files::new(disk.clone()).exists(&Layout::new(&config).format)? {
        return Err(HandBackError::NotOurs.into());
    }
    let locked = Unopened::lock(disk, config, now)?;
    let store = locked.internals();
    if store.owner()? != Owner::Sprocket {
        return Err(HandBackError::NotOurs.into());
    }
    if is_marked_running(store.files(), store.layout(), Owner::Sprocket)? {
        return Err(HandBackError::UncleanStop.into());
    }
    if store.files().list_numbered(&store.layout().log)?.is_empty() {
        return Err(Error::MissingLog { path: store.layout().log.clone() });
    }
    store.resume(now)?;
    let prepared = prepare_for(store, to, now);
    store.close()?;
    prepared
}

fn prepare_for(store: Internals<'_>, apache: ApacheVersion, now: Millis) -> Result<u64, Error> {
    store.checkpoint()?;
    check_for_gaps(store)?;
    let timers = store.pending_timers()?;
    let long_topic = check_last_files(store)?;
    if apache == ApacheVersion::Four
        && let Some(found) = error_for_four(store, timers.count, long_topic)
    {
        return Err(found.into());
    }
    move_popped(store, apache, now)?;
    if apache == ApacheVersion::Five && timers.settled > 0 {
        store.gather_timers(now)?;
    }
    Ok(timers.count)
}

/// Apache goes on from each group's first unacknowledged message. Those that it would not find there go into the retry
/// topic that it reads: POP's own, or under 4.9 the group's ordinary one.
fn move_popped(store: Internals<'_>, apache: ApacheVersion, now: Millis) -> Result<(), Error> {
    let mut popped = Vec::new();
    let is_hidden = |pending: &PendingMessage| apache == ApacheVersion::Four || pending.is_before_floor;
    store.each_beyond_pull(|_, _| true, |pending| popped.extend(Some(pending).filter(is_hidden)));
    let retry_topic_of = |PendingMessage { group, topic, lease, .. }: &PendingMessage| {
        let (group, topic) = (group.clone(), Name::from(main_topic(topic, group)));
        let (retry_topic, longest) = match apache {
            ApacheVersion::Four => (names::retry_topic(&group), MAX_TOPIC_LENGTH),
            ApacheVersion::Five => (TopicMarker::Retry.topic(&group, &topic).into_owned(), usize::MAX),
        };
        let is_anothers =
            names::group_of(&retry_topic).is_some_and(|it| *it != *group && store.catalog().group(it).is_some());
        match lease.message_group.is_ordered() {
            true => Err(HandBackError::OrderedPops { group, topic }),
            false if is_anothers || retry_topic.len() > longest || names::check_topic(&retry_topic).is_err() => {
                Err(HandBackError::NoRetryTopic { group, topic, retry_topic })
            }
            false => Ok(retry_topic),
        }
    };
    popped.iter().try_for_each(|pending| retry_topic_of(pending).map(drop))?;
    for pending in &popped {
        store.hand_back_pending(pending, &retry_topic_of(pending)?, now)?;
    }
    Ok(())
}

fn error_for_four(store: Internals<'_>, timers: u64, long_topic: Option<Name>) -> Option<HandBackError> {
    let (ranges, state) = (store.queue_ranges(), store.state());
    let in_queues =
        ranges.iter().find(|(topic, queues)| is_long(topic) && queues.values().any(|range| !range.is_empty()));
    let long_topic = long_topic.or(in_queues.map(|(topic, _)| topic.clone()));
    let ban = state.bans.iter().find_map(|(group, topics)| Some((group.clone(), topics.first()?.clone())));
    (timers > 0)
        .then_some(HandBackError::PendingTimers(timers))
        .or(long_topic.map(HandBackError::LongTopic))
        .or(ban.map(|(group, topic)| HandBackError::Ban { group, topic }))
}

/// Repair leaves a filler for each lost message. Apache fails a pull that meets one, and takes one at a queue's end
/// to mean that it has dispatched 2 GiB more of the log than it has.
fn check_for_gaps(store: Internals<'_>) -> Result<(), Error> {
    const AT_ONCE: u64 = 1 << 16;
    for (topic, queues) in &store.queue_ranges() {
        for (&queue, range) in queues {
            let first = range.start.0.min(range.end.0.saturating_sub(1));
            for from in (first..range.end.0).step_by(AT_ONCE as usize).map(QueueOffset) {
                let entries = store.flushed_entries(topic, queue, from..range.end.min(from + AT_ONCE))?;
                // Apache would take a damaged entry as it is. Closing the store writes it again.
                store.report_damaged_entries(topic, queue, from, &entries);
                if let Some(gap) = entries.iter().position(Entry::is_filler) {
                    return Err(HandBackError::Gap { topic: topic.clone(), queue, offset: from + gap as u64 }.into());
                }
            }
        }
    }
    Ok(())
}

/// Fails where any Apache would cut the log. Returns a topic at whose records 4.9 would.
fn check_last_files(store: Internals<'_>) -> Result<Option<Name>> {
    let (log, end) = (store.log(), store.marks().written);
    let from = LogOffset(end.0.saturating_sub(1 + (FILES_CHECKED - 1) * log.file_size));
    let mut walker = log.walk_from(log.file_start(from).max(log.start()));
    let mut long_topic = None;
    while let (at, record) = walker.next(&RecordCrc::Absent)?
        && at < end
    {
        let topic = record.map_err(|cause| log.damaged(at, cause))?.message.topic;
        if is_long(topic) {
            long_topic = Some(topic.into());
        }
    }
    Ok(long_topic)
}

fn is_long(topic: &str) -> bool {
    topic.len() > MAX_TOPIC_LENGTH
}
