//! One queue that this member holds: finding its start, pulling from it and committing its offset.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_protocol::bodies::MessageQueue;
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{
    GetMaxOffset, GetMinOffset, PullMessages, Pulled, QueryConsumerOffset, UpdateConsumerOffset, pull_flags,
};
use sprocket_protocol::{Name, QueueOffset, Status};
use sprocket_remoting::Response;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::StartFrom;
use super::delivery::Fetched;
use super::progress::{Progress, Ticket};
use crate::Error;
use crate::remote::Remote;

const MESSAGES_PER_PULL: i32 = 32;
const HOLD: Duration = Duration::from_secs(15);
const PULL_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between pulls that get nowhere, should a broker refuse them or fail to hold them.
const FRUITLESS_PULL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Queue {
    group: Name,
    name: MessageQueue,
    master: Mutex<Arc<Remote>>,
    progress: Mutex<Progress>,
    acknowledged: Notify,
}

impl Queue {
    /// Resumes at the group's offset, if it has one.
    pub(super) async fn open(
        group: Name,
        name: MessageQueue,
        master: Arc<Remote>,
        start_from: StartFrom,
    ) -> Result<Self, Error> {
        let (topic, queue) = (&*name.topic, name.queue_id);
        let stored = master.call(&QueryConsumerOffset { group: &group, topic, queue, zero_if_not_found: false }).await;
        let start = match stored {
            // Only this answer means that there is none. To take a failure for it could skip messages.
            Err(error) if error.is_refusal(Status::QUERY_NOT_FOUND) => match start_from {
                StartFrom::First => master.call(&GetMinOffset { topic, queue }).await?,
                StartFrom::Last => master.call(&GetMaxOffset { topic, queue }).await?,
            },
            stored => stored?,
        };
        let progress = Mutex::new(Progress::new(start.offset));
        Ok(Self { group, name, master: Mutex::new(master), progress, acknowledged: Notify::new() })
    }

    pub(super) fn set_master(&self, master: &Arc<Remote>) {
        *self.master.lock() = master.clone();
    }

    pub(super) fn honours(&self, ticket: Ticket) -> bool {
        self.progress.lock().honours(ticket)
    }

    pub(super) fn acknowledge(&self, ticket: Ticket) {
        self.progress.lock().acknowledge(ticket);
        self.acknowledged.notify_one();
    }

    /// For when pulling has stopped: what was pulled but not acknowledged is left to the next member.
    pub(super) fn abandon(&self) {
        self.progress.lock().abandon();
    }

    pub(super) async fn commit(&self) -> Result<(), Error> {
        let Some(offset) = self.progress.lock().uncommitted() else { return Ok(()) };
        let (group, topic, queue) = (&*self.group, &*self.name.topic, self.name.queue_id);
        self.master().call(&UpdateConsumerOffset { group, topic, queue, offset: offset.0 as i64 }).await?;
        self.progress.lock().set_committed(Some(offset));
        Ok(())
    }

    /// Runs until its task is aborted, or nothing reads from `outlet`.
    pub(super) async fn keep_pulling(self: Arc<Self>, outlet: mpsc::Sender<Fetched>) {
        let mut last_failure = None;
        loop {
            while !self.progress.lock().has_room() {
                self.acknowledged.notified().await;
            }
            let (began, offset) = (Instant::now(), self.progress.lock().next());
            let mut messages = Vec::new();
            let failure = self.pull(offset, &mut messages).await.err();
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!("cannot pull from queue {} of topic {}: {error}", self.name.queue_id, self.name.topic);
            }
            if matches!(failure, Some(Error::Network { .. })) {
                // The broker may have crashed, and Apache saves offsets only now and then, so commit ours again.
                self.progress.lock().set_committed(None);
            }
            last_failure = failure;
            for message in messages {
                if outlet.send(message).await.is_err() {
                    return;
                }
            }
            if self.progress.lock().next() == offset {
                sleep_until(began + FRUITLESS_PULL_INTERVAL).await;
            }
        }
    }

    pub(super) fn unreadable(&self, offset: QueueOffset, reason: impl Display) -> Error {
        Error::Unreadable {
            topic: self.name.topic.to_string(),
            broker: self.name.broker_name.to_string(),
            queue: self.name.queue_id,
            offset: offset.0,
            reason: reason.to_string(),
        }
    }

    fn master(&self) -> Arc<Remote> {
        self.master.lock().clone()
    }

    async fn pull(self: &Arc<Self>, offset: QueueOffset, messages: &mut Vec<Fetched>) -> Result<(), Error> {
        let request = PullMessages {
            group: &self.group,
            topic: &self.name.topic,
            queue: self.name.queue_id as i32,
            offset: offset.0 as i64,
            max_messages: MESSAGES_PER_PULL,
            system_flags: pull_flags::HOLD | pull_flags::SUBSCRIPTION,
            commit_offset: 0,
            hold_millis: HOLD.as_millis() as i64,
            expression: "*",
            expression_type: "TAG",
            subscription_version: 0,
        };
        let response = self.master().exchange(&request, PULL_TIMEOUT).await?;
        self.take_reply(&response, messages)
    }

    /// Even after an error, `messages` has those before it.
    fn take_reply(self: &Arc<Self>, response: &Response, messages: &mut Vec<Fetched>) -> Result<(), Error> {
        let read = || response.read::<Pulled>().map_err(|cause| self.master().error(cause));
        let mut progress = self.progress.lock();
        match response.header.status() {
            Status::SUCCESS | Status::PULL_NOT_FOUND | Status::PULL_RETRY_IMMEDIATELY => {
                let pulled = read()?;
                for record in Record::each(pulled.records) {
                    let record = record.map_err(|cause| self.unreadable(progress.next(), cause))?;
                    let ticket = progress.pulled(record.placement.queue_offset);
                    messages.push(Fetched::new(self.clone(), ticket, &record, &response.body));
                }
                progress.skip_to(pulled.next_offset);
            }
            Status::PULL_OFFSET_MOVED => {
                let (Pulled { next_offset: to, min_offset, .. }, from) = (read()?, progress.next());
                let MessageQueue { topic, queue_id, .. } = &self.name;
                tracing::warn!("the broker moves our offset in queue {queue_id} of topic {topic} from {from} to {to}");
                // If messages have merely expired, those already here are still worth delivering.
                if from < to && to == min_offset { progress.skip_to(to) } else { progress.restart_at(to) }
            }
            _ => return Err(self.master().error(response.refusal())),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sprocket_protocol::frame::{Envelope, Header, take_frame};
    use sprocket_protocol::record::{Message, Placement, Seal};

    use super::*;

    fn queue_at(offset: u64) -> Arc<Queue> {
        Arc::new(Queue {
            group: "g".into(),
            name: MessageQueue::default(),
            master: Mutex::new(Arc::new(Remote::new("127.0.0.1:1", Arc::new(())))),
            progress: Mutex::new(Progress::new(QueueOffset(offset))),
            acknowledged: Notify::new(),
        })
    }

    fn records(offsets: std::ops::Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for offset in offsets {
            let placement = Placement { queue_offset: QueueOffset(offset), ..Placement::default() };
            Message::new("t", offset.to_string().as_bytes()).encode(placement, Seal::Sealed, &mut bytes);
        }
        bytes
    }

    /// Answers a pull, from a queue that holds 5 to 99. Returns the messages, and whether all went well.
    fn answer(queue: &Arc<Queue>, status: Status, next: u64, records: &[u8]) -> (Vec<Fetched>, bool) {
        let [next_offset, min_offset, max_offset] = [next, 5, 100].map(QueueOffset);
        let reply = Pulled { next_offset, min_offset, max_offset, suggested_broker: 0, records };
        let (mut frame, mut header, mut messages) = (Vec::new(), Header::default(), Vec::new());
        Envelope::response_to(&header).with_status(status, "").write(&reply, &mut frame);
        let body = take_frame(&mut &frame[..], &mut header).unwrap().unwrap().to_vec().into();
        let outcome = queue.take_reply(&Response { header, body }, &mut messages);
        (messages, outcome.is_ok())
    }

    fn next(queue: &Queue) -> u64 {
        queue.progress.lock().next().0
    }

    #[test]
    fn an_empty_answer_moves_the_offset_but_a_refusal_does_not() {
        let queue = queue_at(10);
        assert!(answer(&queue, Status::PULL_RETRY_IMMEDIATELY, 30, &[]).1);
        assert!(answer(&queue, Status::PULL_NOT_FOUND, 40, &[]).1);
        assert!(!answer(&queue, Status::NO_PERMISSION, 50, &[]).1);
        assert_eq!(next(&queue), 40);
    }

    #[test]
    fn a_damaged_record_is_not_skipped() {
        let (queue, records) = (queue_at(10), records(10..13));
        let (messages, is_ok) = answer(&queue, Status::SUCCESS, 13, &records[..records.len() - 1]);
        let bodies: Vec<_> = messages.into_iter().map(|message| message.open().unwrap().body().to_vec()).collect();
        assert_eq!(bodies, [b"10", b"11"]);
        assert_eq!((is_ok, next(&queue)), (false, 12));
    }

    #[test]
    fn expiry_keeps_the_messages_in_hand_but_a_reset_drops_them() {
        let queue = queue_at(0);
        let (messages, _) = answer(&queue, Status::SUCCESS, 1, &records(0..1));
        answer(&queue, Status::PULL_OFFSET_MOVED, 5, &[]);
        assert_eq!((messages[0].is_wanted(), next(&queue)), (true, 5));
        answer(&queue, Status::PULL_OFFSET_MOVED, 70, &[]);
        assert_eq!((messages[0].is_wanted(), next(&queue)), (false, 70));
        assert_eq!(queue.progress.lock().uncommitted(), Some(QueueOffset(70)));
    }
}
