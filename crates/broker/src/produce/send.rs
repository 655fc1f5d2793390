//! Sends: check the message, work out where it goes, and append it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use sprocket_protocol::bodies::{TopicConfig, TopicFilterType, permission};
use sprocket_protocol::properties::{CLUSTER, PRODUCER_GROUP, Properties, PropertiesBuf, REGION, TRACE_ON};
use sprocket_protocol::record::{Body, Message, Placement, flags};
use sprocket_protocol::{LogOffset, MessageId, MessageIds, Millis, RecallHandle, names};
use sprocket_replication::Replica;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Draft, Store};

use crate::catalog::topics::Topics;
use crate::clients::channel::Connection;
use crate::clock;
use crate::error::{Error, ErrorKind, Result};
use crate::identity::Identity;
use crate::live_settings::LiveSettings;
use crate::produce::batch;
use crate::produce::deferral::{Deferral, DeferringAppender};
use crate::produce::message::{NewMessage, Receipt};
use crate::produce::retry::Retries;
use crate::produce::send_properties::SendProperties;
use crate::stats::traffic::{MessageKind, Traffic};

thread_local! {
    static PROPERTIES: RefCell<PropertiesBuf> = RefCell::default();
}

pub struct Sends {
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) deferring: Arc<DeferringAppender>,
    pub(crate) retries: Arc<Retries>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) settings: LiveSettings,
    /// For sends that leave the choice of queue to the broker.
    pub(crate) next_queue: AtomicU32,
}

/// Where a send's records went.
struct Appended {
    queue: u32,
    first: Placement,
    /// Of a batch, all of them.
    batch: Vec<Placement>,
    recall_handle: Option<String>,
}

impl Sends {
    /// Appends the message. Whether its producer may publish to the topic is for the front end to check.
    pub fn send<'a>(&self, sent: &NewMessage<'a>, from: &Connection) -> Result<Receipt<'a>> {
        let (settings, now) = (self.settings.get(), clock::now());
        let (topic, queue) = self.admit(sent, &settings)?;
        let multi_tag = if topic.topic_filter_type == TopicFilterType::MultiTag { flags::MULTI_TAG } else { 0 };
        let message = Message {
            topic: sent.topic,
            queue,
            flag: sent.flag,
            // The other bits describe the stored record, which is for the broker to say.
            system_flags: sent.system_flags & (flags::COMPRESSED | flags::COMPRESSION | flags::MULTI_TAG) | multi_tag,
            born_at: sent.born_at,
            born_on: from.address,
            stored_on: self.identity.store_host(from.local_address),
            reconsume_times: sent.reconsume_times,
            half_offset: LogOffset(0),
            body: Body::new(if sent.is_batch { &[] } else { sent.body }),
            properties: Properties::default(),
        };
        PROPERTIES.with_borrow_mut(|properties| {
            properties.clear();
            let mut parsed = SendProperties::default();
            parsed.read(sent.properties, properties)?;
            properties.push(CLUSTER, &self.identity.cluster);
            properties.push(REGION, &settings.region_id);
            properties.push(TRACE_ON, if settings.trace_on { "true" } else { "false" });
            let deferral = parsed.deferral(sent.topic, &settings, now)?;
            if deferral == Deferral::Transaction && properties.view().get(PRODUCER_GROUP).is_none() {
                properties.push(PRODUCER_GROUP, sent.producer_group);
            }
            let draft =
                Draft { message: Message { properties: properties.view(), ..message }, indexed: parsed.indexed };
            let Appended { queue, first, batch, recall_handle } = if sent.is_batch {
                let batch = batch::append(&self.store, sent, &draft, deferral, &settings, now)?;
                // A body that is not empty has an item or an error.
                Appended { queue, first: batch[0], batch, recall_handle: None }
            } else {
                self.append_single(sent, &draft, deferral, now)?
            };
            self.traffic.note_send(&topic.topic_name, kind_of(deferral), batch.len().max(1), sent.body.len());

            let id = |placement: &Placement| MessageId { broker: message.stored_on, offset: placement.log_offset };
            Ok(Receipt {
                // What is appended at once is written at once, so any offset inside it stands for all of it.
                commit_offset: first.log_offset + 1,
                ids: MessageIds { first: id(&first), others: batch.iter().skip(1).map(id).collect() },
                queue,
                queue_offset: first.queue_offset,
                unique_key: parsed.indexed.unique_key,
                recall_handle,
                settings,
            })
        })
    }

    /// Checks what can be checked before the properties are looked at, and finds the topic and queue.
    pub(crate) fn admit(&self, sent: &NewMessage<'_>, settings: &BrokerSettings) -> Result<(Arc<TopicConfig>, u32)> {
        self.replica.admit()?;
        let (name, size, limit) = (sent.topic, sent.body.len(), settings.max_message_size as usize);
        let wrong_size = || {
            ErrorKind::IllegalMessage
                .because(format_args!("the body has {size} bytes; it needs 1 to {limit}, which is maxMessageSize"))
        };
        if size == 0 {
            return Err(wrong_size());
        }
        names::check_topic(name)?;
        if names::is_internal(name) {
            return Err(ErrorKind::Forbidden.because(format_args!("only the broker writes to topic {name}")));
        }
        let create = || self.topics.create_for_send(name, sent.default_topic, sent.default_topic_queues);
        let topic = self.topics.find(name).map_or_else(create, Ok)?;
        if topic.perm & permission::WRITE == 0 {
            let message = format_args!("topic {name} is not writable; allow that with `mqadmin updateTopicPerm`");
            return Err(ErrorKind::Forbidden.because(message));
        }
        // A broker is drained by taking its write permission, and still serves producers whose route is old.
        if topic.order && u32::from(settings.broker_permission) & permission::WRITE == 0 {
            return Err(Error::broker_not_writable());
        }
        let queue = self.choose_queue(&topic, sent.queue)?;
        if size > limit {
            return Err(wrong_size());
        }
        Ok((topic, queue))
    }

    fn append_single(
        &self,
        sent: &NewMessage<'_>,
        draft @ Draft { message, indexed }: &Draft<'_>,
        deferral: Deferral,
        now: Millis,
    ) -> Result<Appended> {
        if let Some(first) = self.retries.divert_if_exhausted(message, sent.max_reconsume_times, now)? {
            return Ok(Appended { queue: 0, first, batch: Vec::new(), recall_handle: None });
        }
        let first = match deferral {
            Deferral::None => self.store.sequencer(now)?.append_draft(draft)?,
            _ => self.deferring.append(message, deferral, now)?,
        };
        let recall_handle = match (deferral, indexed.unique_key) {
            (Deferral::Timer { due }, Some(unique_key)) => {
                let (topic, broker) = (sent.topic.into(), self.identity.name.to_string());
                Some(RecallHandle { topic, broker, due, unique_key: unique_key.into() }.encode())
            }
            _ => None,
        };
        Ok(Appended { queue: message.queue, first, batch: Vec::new(), recall_handle })
    }

    fn choose_queue(&self, topic: &TopicConfig, requested: Option<u32>) -> Result<u32> {
        let any = || self.next_queue.fetch_add(1, Ordering::Relaxed).checked_rem(topic.write_queue_nums);
        requested.or_else(any).filter(|queue| *queue < topic.queues()).ok_or_else(|| {
            let (name, queues) = (&topic.topic_name, topic.write_queue_nums);
            let lacking = requested.map(|queue| format!(", and no queue {queue}")).unwrap_or_default();
            ErrorKind::InvalidArgument.because(format_args!("topic {name} has {queues} write queues{lacking}"))
        })
    }
}

fn kind_of(deferral: Deferral) -> MessageKind {
    match deferral {
        Deferral::None => MessageKind::Normal,
        Deferral::Delay { .. } | Deferral::Timer { .. } => MessageKind::Delay,
        Deferral::Transaction => MessageKind::Transaction,
    }
}
