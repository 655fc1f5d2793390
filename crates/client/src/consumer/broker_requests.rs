//! The requests that brokers make of a consumer, most of them for an operator.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use serde::Serialize;
use sprocket_protocol::bodies::{ConsumerStatus, MessageQueue, ResetBody, SubscriptionData};
use sprocket_protocol::requests::{GetMemberStatus, GetRunningInfo, NotifyConsumersChanged, PushReset};
use sprocket_protocol::{Millis, QueueOffset, Refusal, Status, fastjson, frame};
use sprocket_remoting::{Call, Peer, Service};

use super::process_queue::ProcessQueue;
use super::{Context, ProcessQueues};
use crate::{Queue, clock};

pub(super) struct BrokerRequests {
    pub(super) context: Arc<Context>,
    /// Weak, because process queues own the connections that own this.
    pub(super) process_queues: Weak<ProcessQueues>,
}

/// What `mqadmin consumerStatus` and the dashboard show of a member.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunningInfo {
    mq_table: BTreeMap<MessageQueue, QueueInfo>,
    properties: BTreeMap<&'static str, String>,
    subscription_set: Vec<SubscriptionData>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueInfo {
    cached_msg_count: usize,
    cached_msg_max_offset: u64,
    cached_msg_min_offset: QueueOffset,
    cached_msg_size_in_mi_b: usize,
    commit_offset: QueueOffset,
    #[serde(rename = "droped")]
    dropped: bool,
    last_pull_timestamp: Millis,
    locked: bool,
}

impl Service for BrokerRequests {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        let process_queues =
            self.process_queues.upgrade().ok_or_else(|| Status::SYSTEM_ERROR.because("the consumer has stopped"))?;
        match call.header.code {
            NotifyConsumersChanged::CODE => call.serve(|_: NotifyConsumersChanged| {
                self.context.rebalance_needed.notify_one();
                Ok(())
            }),
            PushReset::CODE => call.serve(|request: PushReset| reset(&process_queues, request.offsets)),
            GetRunningInfo::CODE => {
                call.serve(|_: GetRunningInfo| Ok(fastjson::to_vec(&self.running_info(&process_queues))))
            }
            GetMemberStatus::CODE => call.serve(|request: GetMemberStatus| {
                let process_queues = process_queues
                    .all()
                    .into_iter()
                    .filter(|process_queue| process_queue.queue.topic() == request.topic);
                let offsets = process_queues.map(|process_queue| {
                    (process_queue.queue.0.clone(), queue_info(&process_queue).commit_offset.0 as i64)
                });
                Ok(ConsumerStatus { message_queue_table: offsets.collect(), ..ConsumerStatus::default() })
            }),
            _ => Err(call.unsupported()),
        }
    }

    fn disconnected(&self, _: &Peer) {
        self.context.rebalance_needed.notify_one();
    }
}

impl BrokerRequests {
    fn running_info(&self, process_queues: &ProcessQueues) -> RunningInfo {
        let settings = &self.context.settings;
        let properties = [
            ("consumerGroup", settings.group.clone()),
            ("PROP_CLIENT_VERSION", frame::VERSION.to_string()),
            ("PROP_CONSUMEORDERLY", settings.is_ordered.to_string()),
            ("PROP_CONSUMER_START_TIMESTAMP", clock::to_wire(self.context.started_at).to_string()),
            ("PROP_CONSUME_TYPE", if settings.is_pop { "CONSUME_POP" } else { "CONSUME_PASSIVELY" }.to_owned()),
            ("PROP_NAMESERVER_ADDR", settings.endpoint.name_servers.clone()),
        ];
        RunningInfo {
            mq_table: process_queues
                .all()
                .iter()
                .map(|process_queue| (process_queue.queue.0.clone(), queue_info(process_queue)))
                .collect(),
            properties: properties.into(),
            subscription_set: self.context.subscriptions(),
        }
    }
}

fn queue_info(process_queue: &ProcessQueue) -> QueueInfo {
    process_queue.read(|state| {
        let (position, (count, bytes)) = (state.tracker.position(), state.tracker.held());
        QueueInfo {
            cached_msg_count: count,
            cached_msg_max_offset: if count == 0 { 0 } else { state.tracker.next().0 - QueueOffset(1) },
            cached_msg_min_offset: if count == 0 { QueueOffset(0) } else { position },
            cached_msg_size_in_mi_b: bytes >> 20,
            commit_offset: position,
            dropped: state.tracker.is_closed(),
            last_pull_timestamp: clock::to_wire(state.pulled_at),
            locked: state.lease.is_some() && !state.is_lease_expired(),
        }
    })
}

fn reset(process_queues: &ProcessQueues, offsets: ResetBody) -> Result<(), Refusal> {
    let ResetBody::Keyed(offsets) = offsets else {
        return Err(Status::SYSTEM_ERROR.because("these offsets are in the form for C++ consumers"));
    };
    for (queue, offset) in offsets.offset_table {
        if let Some(process_queue) = process_queues.get(&Queue(queue)) {
            tracing::info!("an operator moves our offset in {} to {offset}", process_queue.queue);
            process_queue.restart_at(offset, None);
        }
    }
    Ok(())
}
