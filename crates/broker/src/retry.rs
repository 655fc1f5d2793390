//! Messages that a consumer could not process: retried later, or after the last try put among the dead letters.

use std::sync::Arc;
use std::time::Instant;

use sprocket_access::Caller;
use sprocket_protocol::bodies::permission;
use sprocket_protocol::properties::{DELAY_LEVEL, ORIGIN_MESSAGE_ID, RETRY_TOPIC, UNIQUE_KEY};
use sprocket_protocol::record::{Message, Record, flags};
use sprocket_protocol::requests::{SendBack, SendMessage};
use sprocket_protocol::{LogOffset, Need, Refusal, Status, names};

use crate::clock;
use crate::groups::Groups;
use crate::locks::Locks;
use crate::refusals::OrRefuse;
use crate::send::{Hold, Sends};
use crate::topics::Topics;

/// The first retry waits this level's delay, and each further one the next level's.
const FIRST_RETRY_LEVEL: i32 = 3;

pub(crate) struct DeadLetters {
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) locks: Arc<Locks>,
}

impl DeadLetters {
    /// The dead-letter topic, if this is a consumer's own send to its retry topic and no more tries are due.
    pub(crate) fn for_resend(&self, request: &SendMessage<'_>) -> Result<Option<String>, Refusal> {
        let Some(group) = request.topic.strip_prefix(names::RETRY_PREFIX) else { return Ok(None) };
        let most_tries = request.max_reconsume_times.unwrap_or(self.groups.get_or_create(group)?.retry_max_times);
        // An ordered consumer retries in place, and sends a message here only when it has given up on it.
        let is_dead =
            request.reconsume_times.unwrap_or(0) > most_tries || self.locks.is_holding_any(group, Instant::now());
        is_dead.then(|| self.topic_of(group)).transpose()
    }

    fn topic_of(&self, group: &str) -> Result<String, Refusal> {
        let topic = names::dead_letter_topic(group);
        self.topics.ensure(&topic, 1).map(|_| topic)
    }
}

/// Stores a copy of the message for another try. May wait for the disk.
pub(crate) fn send_back(
    sends: &Sends,
    dead_letters: &DeadLetters,
    request: &SendBack<'_>,
    caller: &Caller,
) -> Result<(), Refusal> {
    let group = dead_letters.groups.get_or_create(request.group)?;
    if u32::from(sends.settings.get().broker_permission) & permission::WRITE == 0 {
        return Err(Status::NO_PERMISSION.because("the broker is not writable; see brokerPermission"));
    }
    // A group with no retry queues has asked for failed messages to be dropped.
    let Ok(retry_queues @ 1..) = u32::try_from(group.retry_queue_nums) else { return Ok(()) };
    let retry_topic = names::retry_topic(request.group);
    dead_letters.topics.ensure(&retry_topic, retry_queues)?;
    let retry_config = dead_letters.topics.get(&retry_topic)?;
    if retry_config.perm & permission::WRITE == 0 || retry_config.read_queue_nums == 0 {
        return Err(Status::NO_PERMISSION.because(format_args!(
            "topic {retry_topic} is not writable, or has no read queue; see `mqadmin updateTopic`"
        )));
    }
    let missing = || {
        Status::SYSTEM_ERROR
            .because(format_args!("no message starts at offset {}; it may have expired", request.offset))
    };
    let stored = sends.store.message_at(request.offset).or_refuse()?.ok_or_else(missing)?;
    let (failed, tries) = (stored.record(), stored.record().message.reconsume_times);
    caller.check_record(Need::Subscribe, &failed.message)?;
    if request.id.is_some_and(|id| !may_be_called(&failed, id)) {
        return Err(Status::SYSTEM_ERROR.because(format_args!(
            "another message is at offset {}; this one may have been lost in a failover, so send it anew",
            request.offset
        )));
    }

    let mut properties = failed.message.properties.without(&[DELAY_LEVEL]);
    // A retry from a topic that its consumer may not read would hold up all those behind it.
    let is_retry = failed.message.topic.starts_with(names::RETRY_PREFIX);
    let may_read = |topic| caller.check_record(Need::Subscribe, &Message::new(topic, &[])).is_ok();
    if !failed.message.properties.get(RETRY_TOPIC).is_some_and(|first| is_retry || may_read(first)) {
        properties = properties.view().without(&[RETRY_TOPIC]).with(RETRY_TOPIC, failed.message.topic);
    }
    if properties.view().get(ORIGIN_MESSAGE_ID).is_none() {
        properties = properties.with(ORIGIN_MESSAGE_ID, failed.id());
    }
    let is_dead = tries >= request.max_reconsume_times.unwrap_or(group.retry_max_times) || request.delay_level < 0;
    let (topic, queue, hold) = if is_dead {
        properties = properties.with(DELAY_LEVEL, 0);
        (dead_letters.topic_of(request.group)?, 0, Hold::None)
    } else {
        let level =
            if request.delay_level > 0 { request.delay_level } else { FIRST_RETRY_LEVEL.saturating_add(tries.max(0)) };
        let queues = retry_queues.min(retry_config.read_queue_nums);
        (retry_topic, (failed.placement.queue_offset.0 % u64::from(queues)) as u32, Hold::Delay { level: level as u32 })
    };
    let copy = Message {
        topic: &topic,
        queue,
        system_flags: failed.message.system_flags & !flags::TRANSACTION,
        reconsume_times: tries.saturating_add(1),
        half_offset: LogOffset(0),
        properties: properties.view(),
        ..failed.message
    };
    sends.append(&copy, hold, clock::now())?;
    if is_dead {
        sends.traffic.note_dead_letter(&sends.topics, &copy);
    }
    Ok(())
}

/// After a failover that lost the end of the log, the offset that a consumer knows may be another message's.
///
/// The request's topic is no evidence: clients give it with or without a namespace, and before or after a retry.
fn may_be_called(record: &Record<'_>, id: &str) -> bool {
    let properties = &record.message.properties;
    // A client spells an offset id itself, so only the offset at its end is relied on.
    let offset = format!("{:016X}", record.placement.log_offset.0);
    id.is_empty()
        || [UNIQUE_KEY, ORIGIN_MESSAGE_ID].into_iter().any(|name| properties.get(name) == Some(id))
        || id.to_ascii_uppercase().ends_with(&offset)
}
