//! The task that pulls one queue, from whichever of its replicas is best.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use sprocket_protocol::Status;
use sprocket_protocol::bodies::{MASTER_ID, SubscriptionData};
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{PullMessages, Pulled, pull_flags};
use sprocket_remoting::Response;
use tokio::time::sleep;

use super::Selector;
use super::offset_tracker::DeliveryToken;
use super::process_queue::{ProcessQueue, State};
use crate::remote::Remote;
use crate::{Error, Received};

const MAX_PER_PULL: usize = 128;
pub(super) const LONG_POLL: Duration = Duration::from_secs(15);
pub(super) const PULL_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time between pulls that get nowhere, should a broker refuse them or fail to hold them.
pub(super) const EMPTY_PULL_INTERVAL: Duration = Duration::from_secs(1);
/// The same if the next goes to another replica.
const SWITCH_INTERVAL: Duration = Duration::from_millis(50);
/// How long a replica that has failed is passed over, whatever the others suggest.
const AVOID_FOR: Duration = Duration::from_secs(10);

pub(super) struct Puller {
    process_queue: Arc<ProcessQueue>,
    selector: Selector,
    subscription: SubscriptionData,
    /// The replica that the last answer named for the next pull.
    suggested: u64,
    avoided_until: BTreeMap<u64, Instant>,
    last_failure: Option<Error>,
}

impl Puller {
    pub(super) fn new(process_queue: Arc<ProcessQueue>) -> Self {
        let selector = process_queue.context.settings.selectors[process_queue.queue.topic()].clone();
        let subscription = selector.subscription(process_queue.queue.topic());
        Self {
            process_queue,
            selector,
            subscription,
            suggested: MASTER_ID,
            avoided_until: BTreeMap::new(),
            last_failure: None,
        }
    }

    /// Runs until the process queue is closed.
    pub(super) async fn run(mut self) {
        let process_queue = self.process_queue.clone();
        // It outlives the steps, so that one which comes between two of them is not missed.
        let mut interruption = pin!(process_queue.interruption.notified());
        while !process_queue.is_closed() {
            tokio::select! {
                biased;
                () = &mut interruption => {
                    interruption.set(process_queue.interruption.notified());
                    self.return_to_master();
                }
                () = self.step() => {}
            }
        }
    }

    /// After a reset, the master drops commits until it has seen a pull from the new offset.
    fn return_to_master(&mut self) {
        self.suggested = MASTER_ID;
        self.avoided_until.clear();
    }

    async fn step(&mut self) {
        let next =
            self.process_queue.read(|state| Some((state.tracker.room()?, state.tracker.next(), self.source(state)?)));
        let Some((room, (offset, token), (id, source))) = next else { return self.process_queue.room.notified().await };
        let request = PullMessages {
            group: &self.process_queue.context.group,
            topic: self.process_queue.queue.topic(),
            queue: self.process_queue.queue.id() as i32,
            offset: offset.0.try_into().unwrap_or(i64::MAX),
            max_messages: room.min(MAX_PER_PULL) as i32,
            system_flags: pull_flags::HOLD | pull_flags::SUBSCRIPTION,
            commit_offset: 0,
            hold_millis: LONG_POLL.as_millis() as i64,
            expression: &self.subscription.sub_string,
            expression_type: &self.subscription.expression_type,
            subscription_version: 0,
            lite_topic: None,
        };
        let began = Instant::now();
        let response = source.exchange(&request, PULL_TIMEOUT).await;
        let failure = response.and_then(|response| self.take_reply(&source, id, token, &response)).err();
        if let Some(error) = &failure {
            self.note_failure(id, error);
        }
        self.last_failure = failure;

        let (next, next_source) = self.process_queue.read(|state| (state.tracker.next().0, self.source(state)));
        if next == offset {
            let is_switching = next_source.is_some_and(|(next_id, _)| next_id != id);
            let interval = if is_switching { SWITCH_INTERVAL } else { EMPTY_PULL_INTERVAL };
            sleep(interval.saturating_sub(began.elapsed())).await;
        }
    }

    /// The suggested replica, or else the first that has not failed lately, or else the one that failed longest ago.
    fn source(&self, state: &State) -> Option<(u64, Arc<Remote>)> {
        let now = Instant::now();
        let rank = |id: &u64| (self.avoided_until.get(id).filter(|until| **until > now), *id != self.suggested);
        state.replicas.by_id.iter().min_by_key(|(id, _)| rank(id)).map(|(id, source)| (*id, source.clone()))
    }

    fn note_failure(&mut self, id: u64, error: &Error) {
        if self.last_failure.as_ref() != Some(error) {
            tracing::warn!("cannot pull from {}: {error}", self.process_queue.queue);
        }
        let is_away = matches!(error, Error::Network { .. });
        // What a master refuses is not to be had from its slave instead.
        if is_away || id != MASTER_ID {
            self.avoided_until.insert(id, Instant::now() + AVOID_FOR);
        }
        if is_away {
            // The broker may have crashed, and Apache saves offsets only now and then, so commit ours again.
            self.process_queue.update(|state| state.tracker.committed = None);
        }
    }

    /// Even after an error, the process queue has the messages before it.
    fn take_reply(&mut self, source: &Remote, id: u64, token: DeliveryToken, response: &Response) -> Result<(), Error> {
        use Status as S;
        let status = response.header.status();
        if ![S::SUCCESS, S::PULL_NOT_FOUND, S::PULL_RETRY_IMMEDIATELY, S::PULL_OFFSET_MOVED].contains(&status) {
            return Err(source.error(response.refusal()));
        }
        let pulled: Pulled = response.read().map_err(|cause| source.error(cause))?;
        let is_moved = status == S::PULL_OFFSET_MOVED;
        self.suggested = if is_moved { MASTER_ID } else { pulled.suggested_broker };
        self.avoided_until.remove(&id);
        self.process_queue.update(|state| {
            state.pulled_at = SystemTime::now();
            match is_moved {
                _ if !state.tracker.admits(token) => {}
                // A slave may lag, or hold less than its master.
                true if id != MASTER_ID => {}
                true => self.follow_move(state, &pulled),
                false => return self.take_records(state, &pulled, response),
            }
            Ok(())
        })
    }

    fn take_records(&self, state: &mut State, pulled: &Pulled<'_>, response: &Response) -> Result<(), Error> {
        let (queue, context) = (&self.process_queue.queue, &self.process_queue.context);
        for record in Record::each(pulled.records) {
            let record = record.map_err(|cause| Error::unreadable(queue, state.tracker.next().0, cause))?;
            let body = response.body.slice_ref(record.message.body.bytes);
            let mut message = Received::as_stored(queue.clone(), &record, body);
            state.not_before.take_if(|time| message.stored_at() >= *time);
            if state.not_before.is_none() && self.selector.admits(message.tag()) {
                context.restore_topic(&mut message);
                state.tracker.pulled(message.offset, record.bytes.len(), message);
            }
        }
        state.tracker.skip_to(pulled.next_offset);
        Ok(())
    }

    fn follow_move(&self, state: &mut State, pulled: &Pulled<'_>) {
        let (from, to) = (state.tracker.next().0, pulled.next_offset);
        tracing::info!("the broker moves our offset in {} from {from} to {to}", self.process_queue.queue);
        // If messages have merely expired, those already here are still worth delivering.
        if from < to && to == pulled.min_offset {
            state.tracker.skip_to(to);
        } else {
            state.tracker.restart_at(to);
            state.not_before = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use sprocket_protocol::QueueOffset;
    use sprocket_protocol::frame::{Envelope, Header, take_frame};
    use sprocket_protocol::record::{Message, Placement, RecordCrc};

    use super::super::start_offset::StartOffset;
    use super::super::{Consumer, Context};
    use super::*;
    use crate::Queue;
    use crate::routes::tests::{MIXED, route};

    /// Its queue has a master and a slave.
    fn puller_at(offset: u64) -> Puller {
        let (context, _) = Context::new(Consumer::builder("", "g").subscribe("t"));
        let replicas = route(MIXED).unwrap().replicas("both").unwrap().clone();
        let start = StartOffset { offset: QueueOffset(offset), not_before: None, is_committed: false };
        Puller::new(ProcessQueue::new(context, Queue::new("t", "both", 0), replicas, start))
    }

    fn records(offsets: std::ops::Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for offset in offsets {
            let placement = Placement { queue_offset: QueueOffset(offset), ..Placement::default() };
            Message::new("t", b"body").encode(placement, RecordCrc::Present, &mut bytes);
        }
        bytes
    }

    /// Answers a pull, from a queue that holds 5 to 99. Returns whether all went well.
    fn answer(puller: &mut Puller, status: Status, next: u64, records: &[u8]) -> bool {
        let [next_offset, min_offset, max_offset] = [next, 5, 100].map(QueueOffset);
        let reply = Pulled { next_offset, min_offset, max_offset, suggested_broker: 0, records };
        let (mut frame, mut header) = (Vec::new(), Header::default());
        Envelope::response_to(&header).with_status(status, "").write(&reply, &mut frame);
        let body = take_frame(&mut &frame[..], &mut header).unwrap().unwrap().to_vec().into();
        let ((id, source), token) =
            puller.process_queue.read(|state| (puller.source(state).unwrap(), state.tracker.next().1));
        puller.take_reply(&source, id, token, &Response { header, body }).is_ok()
    }

    /// The offsets to commit and to pull from.
    fn offsets(puller: &Puller) -> (u64, u64) {
        puller.process_queue.read(|state| (state.tracker.position().0, state.tracker.next().0.0))
    }

    #[tokio::test]
    async fn an_empty_answer_moves_the_offset_but_a_refusal_does_not() {
        let puller = &mut puller_at(10);
        assert!(answer(puller, Status::PULL_RETRY_IMMEDIATELY, 30, &[]));
        assert!(answer(puller, Status::PULL_NOT_FOUND, 40, &[]));
        assert!(!answer(puller, Status::NO_PERMISSION, 50, &[]));
        assert_eq!(offsets(puller), (40, 40));
    }

    #[tokio::test]
    async fn a_damaged_record_is_not_skipped() {
        let (puller, records) = (&mut puller_at(10), records(10..13));
        assert!(!answer(puller, Status::SUCCESS, 13, &records[..records.len() - 1]));
        assert_eq!(offsets(puller), (10, 12));
    }

    #[tokio::test]
    async fn expiry_keeps_the_messages_in_hand_but_a_reset_drops_them() {
        let puller = &mut puller_at(0);
        answer(puller, Status::SUCCESS, 1, &records(0..1));
        answer(puller, Status::PULL_OFFSET_MOVED, 5, &[]);
        assert_eq!(offsets(puller), (0, 5));
        answer(puller, Status::PULL_OFFSET_MOVED, 70, &[]);
        assert_eq!(offsets(puller), (70, 70));
    }

    #[tokio::test]
    async fn nothing_is_delivered_under_a_lease_that_has_run_out() {
        let puller = &mut puller_at(0);
        answer(puller, Status::SUCCESS, 1, &records(0..1));
        for (left, is_delivered) in [(Duration::ZERO, false), (Duration::from_hours(1), true)] {
            puller.process_queue.update(|state| state.lease = Some(Instant::now() + left));
            assert_eq!(puller.process_queue.deliver().is_some(), is_delivered);
        }
    }

    #[tokio::test]
    async fn after_an_interruption_the_master_is_pulled_from() {
        let puller = &mut puller_at(10);
        puller.suggested = 1;
        puller.note_failure(MASTER_ID, &Error::no_master("both"));
        puller.return_to_master();
        assert_eq!(puller.process_queue.read(|state| puller.source(state).unwrap().0), MASTER_ID);
    }

    #[tokio::test]
    async fn a_slave_cannot_move_the_offset_nor_send_us_back_to_a_master_that_is_away() {
        let puller = &mut puller_at(120);
        puller.note_failure(MASTER_ID, &Error::no_master("both"));
        answer(puller, Status::PULL_OFFSET_MOVED, 100, &[]);
        assert_eq!(offsets(puller), (120, 120));
        assert_eq!(puller.process_queue.read(|state| puller.source(state).unwrap().0), 1);
    }
}
