//! Load that notes every acknowledgement, and the audit of a broker against those notes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use sprocket_protocol::Status;
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{PullMessages, QueryMessages, SendMessage, SendReceipt, pull_flags};
use sprocket_remoting::Link;
use tokio::task::JoinSet;

use crate::running::{Running, ask, wait_until};

const TOPIC: &str = "ledger";
const QUEUES: u64 = 4;
const CONNECTIONS: usize = 4;
const IN_FLIGHT: usize = 4;

/// Messages are numbered, and a message's queue, key and body all follow from its number.
#[derive(Default)]
pub(crate) struct Ledger {
    next_number: AtomicU64,
    /// By queue and offset.
    acknowledged: Mutex<BTreeMap<(u32, u64), u64>>,
}

fn body(number: u64) -> String {
    format!("{number};").repeat(1 + (number * 7919 % 300) as usize)
}

pub(crate) fn message() -> SendMessage<'static> {
    SendMessage {
        producer_group: "producers",
        topic: TOPIC,
        default_topic: "TBW102",
        default_topic_queues: QUEUES as i32,
        queue: 0,
        system_flags: 0,
        born_at: 0,
        flag: 0,
        properties: "",
        reconsume_times: None,
        max_reconsume_times: None,
        batch: false,
        body: &[],
    }
}

impl Ledger {
    pub(crate) fn len(&self) -> usize {
        self.acknowledged.lock().unwrap().len()
    }

    /// Sends one message. `None` if the broker is gone.
    pub(crate) async fn send(&self, broker: &Link) -> Option<Status> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (body, properties) = (body(number), format!("KEYS\u{1}key-{number}"));
        let queue = (number % QUEUES) as i32;
        let message = SendMessage { queue, properties: &properties, body: body.as_bytes(), ..message() };
        let response = ask(broker, message).await?;
        if let Ok(SendReceipt { queue, queue_offset, .. }) = response.success() {
            let earlier = self.acknowledged.lock().unwrap().insert((queue, queue_offset.0), number);
            assert_eq!(earlier, None, "offset {queue_offset} of queue {queue} was acknowledged twice");
        }
        Some(response.header.status())
    }

    /// Puts the server under load, and kills it in the middle of that, once `count` more sends are acknowledged.
    pub(crate) async fn load_and_kill(self: &Arc<Self>, server: Running, count: usize) {
        let (target, mut senders) = (self.len() + count, JoinSet::new());
        for link in (0..CONNECTIONS).map(|_| Arc::new(server.connect("broker"))) {
            for (ledger, link) in std::iter::repeat_n((self.clone(), link), IN_FLIGHT) {
                senders.spawn(async move {
                    while let Some(status) = ledger.send(&link).await {
                        assert_eq!(status, Status::SUCCESS);
                    }
                });
            }
        }
        wait_until("acknowledgements", async || self.len() >= target).await;
        drop(server);
        senders.join_all().await;
    }

    /// Checks that all that is stored was sent, and is found by key. Returns how many acknowledged messages are gone.
    pub(crate) async fn audit(&self, server: &Running) -> usize {
        let (broker, mut missing) = (server.connect("broker"), self.acknowledged.lock().unwrap().clone());
        for queue in 0..QUEUES as u32 {
            let mut offset = 0;
            loop {
                let pulled = ask(&broker, pull(queue, offset)).await.unwrap();
                if matches!(pulled.header.status(), Status::PULL_NOT_FOUND | Status::TOPIC_NOT_EXIST) {
                    break;
                }
                assert_eq!(pulled.header.status(), Status::SUCCESS, "{}", pulled.header.remark());
                for record in Record::each(&pulled.body).map(Result::unwrap) {
                    let key = record.message.properties.get("KEYS").unwrap();
                    let number = key.strip_prefix("key-").unwrap().parse().unwrap();
                    assert_eq!(
                        (record.placement.queue_offset.0, record.message.body.bytes),
                        (offset, body(number).as_bytes())
                    );
                    assert!(missing.remove(&(queue, offset)).is_none_or(|acknowledged| acknowledged == number));
                    let by_key = QueryMessages {
                        topic: TOPIC,
                        key,
                        max_messages: 9,
                        from: 0,
                        until: i64::MAX,
                        by_unique_key: false,
                        index_type: None,
                        last_key: None,
                    };
                    assert_eq!(ask(&broker, by_key).await.unwrap().body, record.bytes, "{key}");
                    offset += 1;
                }
            }
        }
        missing.len()
    }
}

fn pull(queue: u32, offset: u64) -> PullMessages<'static> {
    PullMessages {
        group: "auditors",
        topic: TOPIC,
        queue: queue as i32,
        offset: offset as i64,
        max_messages: 32,
        system_flags: pull_flags::SUBSCRIPTION,
        commit_offset: -1,
        hold_millis: 0,
        expression: "*",
        expression_type: "TAG",
        subscription_version: 0,
        lite_topic: None,
    }
}
