//! Sends: check the request, work out where the message goes, append it, and leave the receipt with the journal.

mod batch;
mod waiting;
mod wishes;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use sprocket_protocol::bodies::{TopicConfig, TopicFilterType, permission};
use sprocket_protocol::properties::{
    CHECK_TIMES, CLUSTER, DELAY_LEVEL, PRODUCER_GROUP, Properties, PropertiesBuf, REAL_QUEUE, REAL_TOPIC, REGION,
    TIMER_DELAY_MILLIS, TIMER_DELAY_SECONDS, TIMER_DELIVER_AT, TIMER_DUE, TRACE_ON,
};
use sprocket_protocol::record::{Body, Message, Placement, flags};
use sprocket_protocol::requests::{SendMessage, SendReceipt};
use sprocket_protocol::{LogOffset, MessageId, MessageIds, Millis, RecallHandle, Refusal, Status, names};
use sprocket_remoting::Responder;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Draft, Store};

pub(crate) use waiting::WaitingSends;
pub(crate) use wishes::Hold;

use self::wishes::Wishes;
use crate::clock;
use crate::identity::Identity;
use crate::journal::{Journal, Stored};
use crate::live_settings::LiveSettings;
use crate::refusals::{OrRefuse, unwilling};
use crate::retry::DeadLetters;
use crate::schedule::Scheduler;
use crate::topics::Topics;
use crate::traffic::Traffic;

/// A delay level overrides a timer, which must not come back to life when the message is sent on.
const STALE_IN_A_DELAY: &[&str] =
    &[REAL_TOPIC, REAL_QUEUE, DELAY_LEVEL, TIMER_DUE, TIMER_DELAY_SECONDS, TIMER_DELAY_MILLIS, TIMER_DELIVER_AT];

thread_local! {
    static PROPERTIES: RefCell<PropertiesBuf> = RefCell::default();
}

pub(crate) struct Sends {
    pub(crate) store: Arc<Store>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) dead_letters: Arc<DeadLetters>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) settings: LiveSettings,
    /// For sends that leave the choice of queue to the broker.
    pub(crate) turn: AtomicU32,
}

/// What a producer is told about the messages that it sent.
pub(crate) struct Accepted<'a> {
    pub(crate) ids: MessageIds,
    pub(crate) queue: u32,
    pub(crate) first: Placement,
    pub(crate) unique_key: Option<&'a str>,
    pub(crate) recall_handle: Option<String>,
}

impl Sends {
    pub(crate) fn send(&self, request: &SendMessage<'_>, responder: Responder) {
        let settings = self.settings.get();
        let hosts = (responder.peer().address, self.identity.as_seen_by(responder.peer()));
        match self.accept(request, hosts, &settings, clock::now()) {
            Err(refusal) => responder.refuse(&refusal),
            Ok(Accepted { ids, queue, first, unique_key, recall_handle }) => {
                let receipt = SendReceipt {
                    ids,
                    queue,
                    queue_offset: first.queue_offset,
                    unique_key,
                    recall_handle: recall_handle.as_deref(),
                    region: &settings.region_id,
                    trace_on: settings.trace_on,
                };
                self.journal.acknowledge(responder, Stored::Message, &receipt);
            }
        }
    }

    /// Appends a message as it is, or held back as `hold` says. Returns where the record went.
    pub(crate) fn append(&self, message: &Message<'_>, hold: Hold, now: Millis) -> Result<Placement, Refusal> {
        let append =
            |message: &Message<'_>| self.store.sequencer(now).and_then(|mut to| to.append(message)).or_refuse();
        let held = |stale: &[&str]| {
            message.properties.without(stale).with(REAL_TOPIC, message.topic).with(REAL_QUEUE, message.queue)
        };
        let (topic, queue, properties, due) = match hold {
            Hold::None => return append(message),
            Hold::Delay { level } => {
                let levels = &self.settings.get().message_delay_level;
                let queue = level.clamp(1, levels.len() as u32) - 1;
                let due = now.saturating_add(clock::millis(levels[queue as usize]));
                (names::DELAY_TOPIC, queue, held(STALE_IN_A_DELAY).with(DELAY_LEVEL, queue + 1), Some(due))
            }
            Hold::Timer { due } => {
                (names::TIMER_TOPIC, 0, held(&[REAL_TOPIC, REAL_QUEUE, TIMER_DUE]).with(TIMER_DUE, due), Some(due))
            }
            Hold::Half => (names::HALF_TOPIC, 0, held(&[REAL_TOPIC, REAL_QUEUE, CHECK_TIMES]), None),
        };
        let placement = append(&Message { topic, queue, properties: properties.view(), ..*message })?;
        if let Some(due) = due {
            self.scheduler.expect(due);
        }
        Ok(placement)
    }

    /// Checks what can be checked before the message is looked at, and finds its topic and queue.
    pub(crate) fn admit(
        &self,
        request: &SendMessage<'_>,
        settings: &BrokerSettings,
    ) -> Result<(Arc<TopicConfig>, u32), Refusal> {
        self.journal.replica.admit().map_err(unwilling)?;
        let (name, size, limit) = (request.topic, request.body.len(), settings.max_message_size as usize);
        let wrong_size = || {
            Status::MESSAGE_ILLEGAL
                .because(format_args!("the body has {size} bytes; it needs 1 to {limit}, which is maxMessageSize"))
        };
        if size == 0 {
            return Err(wrong_size());
        }
        names::check_topic(name).or_refuse()?;
        if names::is_internal(name) {
            return Err(Status::NO_PERMISSION.because(format_args!("only the broker writes to topic {name}")));
        }
        let create = || self.topics.create_for_send(name, request.default_topic, request.default_topic_queues);
        let topic = self.topics.find(name).map_or_else(create, Ok)?;
        if topic.perm & permission::WRITE == 0 {
            let remark = format_args!("topic {name} is not writable; allow that with `mqadmin updateTopicPerm`");
            return Err(Status::NO_PERMISSION.because(remark));
        }
        // A broker is drained by taking its write permission, and stays kind to producers whose route is still old.
        if topic.order && u32::from(settings.broker_permission) & permission::WRITE == 0 {
            return Err(Status::NO_PERMISSION.because("the broker is not writable; see brokerPermission"));
        }
        let queue = self.choose_queue(&topic, request.queue)?;
        if size > limit {
            return Err(wrong_size());
        }
        Ok((topic, queue))
    }

    fn accept<'a>(
        &self,
        request: &SendMessage<'a>,
        (born_on, stored_on): (SocketAddr, SocketAddr),
        settings: &BrokerSettings,
        now: Millis,
    ) -> Result<Accepted<'a>, Refusal> {
        let (topic, queue) = self.admit(request, settings)?;
        let multi_tag = if topic.topic_filter_type == TopicFilterType::MultiTag { flags::MULTI_TAG } else { 0 };
        let message = Message {
            topic: request.topic,
            queue,
            flag: request.flag,
            // The other bits describe the stored record, which is for the broker to say.
            system_flags: request.system_flags & (flags::COMPRESSED | flags::COMPRESSION | flags::MULTI_TAG)
                | multi_tag,
            born_at: request.born_at,
            born_on,
            stored_on,
            reconsume_times: request.reconsume_times.unwrap_or(0),
            half_offset: LogOffset(0),
            body: Body::new(if request.batch { &[] } else { request.body }),
            properties: Properties::default(),
        };
        PROPERTIES.with_borrow_mut(|properties| {
            properties.clear();
            let mut wishes = Wishes::default();
            wishes.take(Properties(request.properties), properties)?;
            properties.push(CLUSTER, &self.identity.cluster);
            properties.push(REGION, &settings.region_id);
            properties.push(TRACE_ON, if settings.trace_on { "true" } else { "false" });
            let hold = wishes.hold(request.topic, settings, now)?;
            if hold == Hold::Half && properties.view().get(PRODUCER_GROUP).is_none() {
                properties.push(PRODUCER_GROUP, request.producer_group);
            }
            let draft =
                Draft { message: Message { properties: properties.view(), ..message }, indexed: wishes.indexed };
            let accepted = match request.batch {
                true => self.accept_batch(request, &draft, hold, settings, now)?,
                false => self.accept_single(request, &draft, hold, now)?,
            };
            self.traffic.note_send(&topic.topic_name, hold, 1 + accepted.ids.others.len(), request.body.len());
            Ok(Accepted { unique_key: wishes.indexed.unique_key, ..accepted })
        })
    }

    fn accept_single(
        &self,
        request: &SendMessage<'_>,
        draft @ Draft { message, indexed }: &Draft<'_>,
        hold: Hold,
        now: Millis,
    ) -> Result<Accepted<'static>, Refusal> {
        if let Some(dead_letters) = self.dead_letters.for_resend(request)? {
            // Whoever sends the dead letter on must not inherit the delay that was meant for its retry.
            let properties = message.properties.without(&[DELAY_LEVEL]).with(DELAY_LEVEL, -1);
            let dead = Message { topic: &dead_letters, queue: 0, properties: properties.view(), ..*message };
            let first = self.append(&dead, Hold::None, now)?;
            self.traffic.note_dead_letter(&self.topics, &dead);
            return Ok(Accepted::new(message.stored_on, 0, first, &[]));
        }
        let placement = match hold {
            Hold::None => self.store.sequencer(now).and_then(|mut to| to.append_draft(draft)).or_refuse()?,
            _ => self.append(message, hold, now)?,
        };
        let accepted = Accepted::new(message.stored_on, message.queue, placement, &[]);
        let (Hold::Timer { due }, Some(unique_key)) = (hold, indexed.unique_key) else { return Ok(accepted) };
        let (topic, broker) = (request.topic.into(), self.identity.name.to_string());
        let handle = RecallHandle { topic, broker, due, unique_key: unique_key.into() };
        Ok(Accepted { recall_handle: Some(handle.encode()), ..accepted })
    }

    fn choose_queue(&self, topic: &TopicConfig, requested: i32) -> Result<u32, Refusal> {
        let any = || self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(topic.write_queue_nums);
        u32::try_from(requested).ok().or_else(any).filter(|queue| *queue < topic.queues()).ok_or_else(|| {
            let (name, queues) = (&topic.topic_name, topic.write_queue_nums);
            Status::INVALID_PARAMETER
                .because(format_args!("topic {name} has {queues} write queues, and no queue {requested}"))
        })
    }
}

impl Accepted<'_> {
    fn new(broker: SocketAddr, queue: u32, first: Placement, others: &[Placement]) -> Self {
        let id = |placement: &Placement| MessageId { broker, offset: placement.log_offset };
        let ids = MessageIds { first: id(&first), others: others.iter().map(id).collect() };
        Self { ids, queue, first, unique_key: None, recall_handle: None }
    }
}
