//! Another broker as a master, Sprocket's or Apache's. Calls are forwarded to it as remoting requests.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use foldhash::HashMap;
use sprocket_broker::{ExtensionKind, NewMessage, PopPurpose, PopRequest, clock};
use sprocket_protocol::bodies::{GroupConfig, TopicConfig};
use sprocket_protocol::pop::PopReceipt;
use sprocket_protocol::properties::TAGS;
use sprocket_protocol::record::{Record, flags};
use sprocket_protocol::requests::*;
use sprocket_protocol::{Content, DecodeError, Language, Millis, Name, Request, Status, names};
use sprocket_remoting::{CallError, Link, Response, Transport};
use sprocket_sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::messaging::{Answer, Decision, Leased, LeasedMessage, Messaging, Origin, Stored};
use crate::failure::{Failure, Result};
use crate::messages::handles::Lease;
use crate::messages::topic_type::TopicType;
use crate::proto::Code;

const ANY_QUEUE: i32 = -1;
/// As an `initMode`.
const FROM_FIRST: i32 = 0;
const FROM_END: i32 = 1;
/// As a `delayLevel`.
const TO_DEAD_LETTERS: i32 = -1;
/// How long a topic's type or a group's settings are remembered.
const CONFIG_LIFETIME: Duration = Duration::from_secs(5);
const MAX_CONFIGS: usize = 10_000;
/// Apache answers a long poll up to a second late. What it gives then must be taken, to be given back.
const POP_OVERTIME: Duration = Duration::from_secs(5);

pub(crate) struct Remote {
    name: Name,
    /// One for each network thread, so that an answer needs no other thread's help.
    links: Vec<Link>,
    topic_types: Remembered<TopicType>,
    groups: Remembered<Arc<GroupConfig>>,
}

struct Remembered<T>(Mutex<HashMap<Name, (Instant, T)>>);

impl<T: Clone> Remembered<T> {
    async fn get_or(&self, name: &str, ask: impl Future<Output = Result<T>>) -> Result<T> {
        if let Some((_, known)) = self.0.lock().get(name).filter(|(since, _)| since.elapsed() < CONFIG_LIFETIME) {
            return Ok(known.clone());
        }
        let answer = Box::pin(ask).await?;
        let mut known = self.0.lock();
        if known.len() >= MAX_CONFIGS {
            known.clear();
        }
        known.insert(name.into(), (Instant::now(), answer.clone()));
        Ok(answer)
    }
}

impl Remote {
    pub(super) fn new(name: &Name, address: &str, transport: &Transport, threads: usize) -> Self {
        let links = (0..threads).map(|_| Link::new(address, Arc::new(())).over(transport)).collect();
        Self {
            name: name.clone(),
            links,
            topic_types: Remembered(Mutex::default()),
            groups: Remembered(Mutex::default()),
        }
    }

    pub(crate) fn address(&self) -> &str {
        self.links[0].address()
    }

    async fn exchange<'r>(
        &self,
        origin: &Origin,
        deadline: Instant,
        code: i32,
        request: &impl Content<'r>,
    ) -> Result<Response> {
        let connecting = timeout_at(deadline, self.links[origin.thread].peer()).await;
        let peer =
            connecting.map_err(|_| Failure::unavailable(format_args!("broker {} is slow to connect", self.name)))??;
        let (credentials, timeout) = (origin.account.as_ref().map(|it| it.credentials()), deadline - Instant::now());
        Ok(peer.exchange_as(credentials, code, request, timeout).await?)
    }

    /// Returns the reply, if that is a success.
    async fn call<'r, R: Request<'r>>(&self, origin: &Origin, request: &R) -> Result<Response> {
        let response = self.exchange(origin, origin.deadline, R::CODE, request).await?;
        if response.header.status() == Status::SUCCESS { Ok(response) } else { Err(response.refusal().into()) }
    }

    /// Apache takes a receipt that has run out, to no effect, and leaves it to its proxy to say so.
    fn check_effect(lease: &Lease, asked_at: Millis, response: &Response) -> Result<()> {
        let PopReceipt { popped_at, invisible_millis, .. } = lease.receipt();
        match is_from_apache(response) && popped_at.saturating_add(invisible_millis) < asked_at {
            true => {
                Err(Code::INVALID_RECEIPT_HANDLE.because("the receipt has expired, and the message is delivered again"))
            }
            false => Ok(()),
        }
    }

    fn leased(&self, request: &PopRequest<'_>, response: &Response) -> Result<Vec<LeasedMessage>, DecodeError> {
        let (popped, group, topic) = (response.read::<Popped<'_>>()?, request.group.into(), request.topic.into());
        if self.name.contains(' ') {
            return Err(DecodeError::Body("its brokerName has a space, which no receipt can hold".into()));
        }
        let leased = Record::each(popped.records).map(|record| {
            let record = record.map_err(|cause| DecodeError::Body(cause.to_string()))?;
            let receipt = popped.receipt(&record, &self.name).ok_or(DecodeError::Missing("startOffsetInfo"))?;
            let lease = Lease::new(&group, &topic, receipt, record.placement.log_offset);
            Ok(LeasedMessage {
                record: response.body.slice_ref(record.bytes),
                lease,
                redeliveries: popped.redeliveries(&record),
            })
        });
        leased.collect()
    }

    /// Apache's broker leaves it to its proxy to make dead letters, and to compare tags by more than their hashes.
    async fn sift(
        &self,
        origin: &Origin,
        request: &PopRequest<'_>,
        messages: Vec<LeasedMessage>,
    ) -> Result<Vec<LeasedMessage>> {
        let max_retries = self.group(origin, request.group).await?.retry_max_times.max(0) as u32;
        let tags = request.filter.filter(|(kind, tags)| *kind == "TAG" && !matches!(tags.trim(), "" | "*"));
        let mut wanted = Vec::with_capacity(messages.len());
        for message in messages {
            let tag = Record::parse(&message.record).ok().and_then(|record| record.message.properties.get(TAGS));
            // If any of this fails, the message comes again.
            if tags.is_some_and(|(_, tags)| !tags.split("||").any(|wanted| Some(wanted.trim()) == tag)) {
                _ = self.ack(origin, &message.lease).await;
            } else if message.redeliveries <= max_retries || request.topic.starts_with(names::DEAD_LETTER_PREFIX) {
                wanted.push(message);
            } else if self.copy_to_dead_letters(origin, &message.lease, "").await.is_ok() {
                _ = self.ack(origin, &message.lease).await;
            } else {
                wanted.push(message);
            }
        }
        Ok(wanted)
    }
}

fn is_from_apache(response: &Response) -> bool {
    response.header.language != Language::Rust
}

fn read<'r, T: Content<'r>>(response: &'r Response) -> Result<T> {
    Ok(response.read().map_err(CallError::from)?)
}

impl Messaging for Remote {
    fn topic_type<'a>(&'a self, origin: &'a Origin, topic: &'a str) -> Answer<'a, TopicType> {
        Box::pin(self.topic_types.get_or(topic, async move {
            let response = self.exchange(origin, origin.deadline, GetTopic::CODE, &GetTopic { topic }).await?;
            // Apache 4 does not know the request, and its topics have no type.
            Ok(response.success::<TopicConfig>().map(|config| TopicType::of(&config)).unwrap_or_default())
        }))
    }

    fn group<'a>(&'a self, origin: &'a Origin, group: &'a str) -> Answer<'a, Arc<GroupConfig>> {
        Box::pin(self.groups.get_or(group, async move {
            let response = self.exchange(origin, origin.deadline, GetGroup::CODE, &GetGroup { group }).await?;
            // Taking a FIFO group for an ordinary one would break its order, so no other refusal may stand for this.
            let is_unknown = response.header.status() == Status::SUBSCRIPTION_GROUP_NOT_EXIST;
            Ok(Arc::new(if is_unknown { GroupConfig::new(group) } else { response.success()? }))
        }))
    }

    fn send<'a>(&'a self, origin: &'a Origin, message: &'a NewMessage<'a>) -> Answer<'a, Stored> {
        Box::pin(async move {
            let request = SendMessage {
                producer_group: message.producer_group,
                topic: message.topic,
                default_topic: message.default_topic,
                default_topic_queues: message.default_topic_queues,
                queue: message.queue.map_or(ANY_QUEUE, |queue| queue as i32),
                system_flags: message.system_flags,
                born_at: message.born_at,
                flag: message.flag,
                properties: message.properties.0,
                reconsume_times: None,
                max_reconsume_times: None,
                batch: message.is_batch,
                body: message.body,
            };
            let code = if message.is_batch { SendMessage::SEND_BATCH_MESSAGE } else { SendMessage::SEND_MESSAGE_V2 };
            let response = self.exchange(origin, origin.deadline, code, &request).await?;
            let SendReceipt { ids, queue_offset, recall_handle, .. } = response.success()?;
            Ok(Stored { queue_offset, log_offset: ids.first.offset, recall_handle: recall_handle.map(Into::into) })
        })
    }

    fn end_transaction<'a>(&'a self, origin: &'a Origin, decision: &'a Decision<'a>) -> Answer<'a, ()> {
        let &Decision { topic, transaction, message_id, commits, answers_check } = decision;
        let request = EndTransaction {
            producer_group: topic,
            half_queue_offset: transaction.queue_offset,
            half_log_offset: transaction.log_offset,
            decision: if commits { flags::COMMITTED } else { flags::ROLLED_BACK },
            topic,
            unique_key: message_id,
            answers_check,
        };
        Box::pin(async move { self.call(origin, &request).await.map(drop) })
    }

    fn recall<'a>(&'a self, origin: &'a Origin, topic: &'a str, handle: &'a str) -> Answer<'a, String> {
        Box::pin(async move {
            Ok(read::<Recalled>(&self.call(origin, &RecallMessage { topic, handle }).await?)?.unique_key)
        })
    }

    fn pop<'a>(
        &'a self,
        origin: &'a Origin,
        request: &'a PopRequest<'a>,
        _: &'a Arc<AtomicBool>,
    ) -> Answer<'a, Leased> {
        let pop = PopMessages {
            group: request.group,
            topic: request.topic,
            queue: ANY_QUEUE,
            max_messages: request.max_messages as i32,
            invisible_millis: if let PopPurpose::Lease { invisible_for } = request.purpose { invisible_for } else { 0 },
            wait_millis: clock::millis(request.wait),
            born_at: 0,
            init_mode: if request.starts_at_first { FROM_FIRST } else { FROM_END },
            expression_type: request.filter.map(|(kind, _)| kind),
            expression: request.filter.map(|(_, expression)| expression),
            is_ordered: request.is_ordered,
            attempt_id: request.attempt_id,
        };
        Box::pin(async move {
            let deadline = Instant::now() + request.wait + POP_OVERTIME;
            let response = self.exchange(origin, deadline, PopMessages::CODE, &pop).await?;
            let messages = match response.header.status() {
                Status::SUCCESS => self.leased(request, &response).map_err(CallError::from)?,
                Status::POLLING_TIMEOUT | Status::PULL_NOT_FOUND => return Ok(Leased::default()),
                _ => return Err(response.refusal().into()),
            };
            if !is_from_apache(&response) {
                return Ok(Leased { messages, memory: None });
            }
            let origin = &Origin { deadline: Instant::now() + POP_OVERTIME, ..origin.clone() };
            Ok(Leased { messages: Box::pin(self.sift(origin, request, messages)).await?, memory: None })
        })
    }

    fn ack<'a>(&'a self, origin: &'a Origin, lease: &'a Lease) -> Answer<'a, ()> {
        Box::pin(async move {
            let (receipt, group, asked_at) = (lease.receipt(), &*lease.group, clock::now());
            let (topic, queue, offset) =
                (&*receipt.topic(group, &lease.topic), receipt.queue as i32, receipt.offset.0 as i64);
            let request = AckMessage { group, topic, queue, offset, receipt: lease.receipt_text(), lite_topic: None };
            Self::check_effect(lease, asked_at, &self.call(origin, &request).await?)
        })
    }

    fn extend<'a>(
        &'a self,
        origin: &'a Origin,
        lease: &'a Lease,
        invisible_for: Millis,
        kind: ExtensionKind,
    ) -> Answer<'a, Lease> {
        Box::pin(async move {
            let (receipt, group, asked_at) = (lease.receipt(), &*lease.group, clock::now());
            let request = ChangeInvisibleTime {
                group,
                topic: &receipt.topic(group, &lease.topic),
                queue: receipt.queue as i32,
                offset: receipt.offset.0 as i64,
                receipt: lease.receipt_text(),
                invisible_millis: invisible_for,
                is_suspended: kind == ExtensionKind::Suspension,
                keeps_receipt: (kind == ExtensionKind::Renewal).then_some(true),
                lite_topic: None,
            };
            let response = self.call(origin, &request).await?;
            Self::check_effect(lease, asked_at, &response)?;
            let InvisibleTimeChanged { popped_at, invisible_millis, revive_queue } = read(&response)?;
            Ok(lease.with(PopReceipt { start: receipt.offset, popped_at, invisible_millis, revive_queue, ..receipt }))
        })
    }

    fn copy_to_dead_letters<'a>(&'a self, origin: &'a Origin, lease: &'a Lease, message_id: &'a str) -> Answer<'a, ()> {
        let request = SendBack {
            group: &lease.group,
            offset: lease.log_offset(),
            delay_level: TO_DEAD_LETTERS,
            max_reconsume_times: Some(0),
            topic: &lease.topic,
            id: Some(message_id),
        };
        Box::pin(async move { self.call(origin, &request).await.map(drop) })
    }
}
