//! The task that pops one source while the application wants a message, and gives back what it does not take.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{PopMessages, Popped};
use sprocket_protocol::{DecodeError, Status};
use sprocket_remoting::Response;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::PopContext;
use super::inbox::{Inbox, MAX_WAIT};
use super::lease::Lease;
use super::sources::SourceId;
use crate::consumer::error_log::ErrorLog;
use crate::consumer::puller::{EMPTY_PULL_INTERVAL, LONG_POLL, PULL_TIMEOUT};
use crate::remote::Remote;
use crate::{Error, Queue, Received, clock, ids};

const ANY_QUEUE: i32 = -1;
/// As an `initMode`. Any other start has been committed before the first pop.
const FROM_FIRST: i32 = 0;
/// How long a stop waits for a long poll, whose reply may be on its way.
const STOP_GRACE: Duration = Duration::from_millis(100);

pub(super) struct Poller {
    context: Arc<PopContext>,
    inbox: Arc<Inbox>,
    id: SourceId,
    has_offsets: bool,
    /// Only for pops. Closing it is the one way to end a long poll, and must cut off no other request.
    connection: Option<Remote>,
    /// Kept until a pop is answered, so that an ordered one whose reply was lost is given its message again.
    attempt_id: String,
    /// The last pop left nothing behind, so the next is a long poll.
    is_drained: bool,
    errors: ErrorLog,
}

impl Poller {
    pub(super) fn new(context: Arc<PopContext>, inbox: Arc<Inbox>, id: SourceId, has_offsets: bool) -> Self {
        Self {
            context,
            inbox,
            id,
            has_offsets,
            connection: None,
            attempt_id: ids::unique_key(),
            is_drained: false,
            errors: ErrorLog::default(),
        }
    }

    /// Fails if the messages that are left at the end cannot be given back.
    pub(super) async fn run(mut self, mut is_stopping: watch::Receiver<bool>) -> Result<(), Error> {
        let mut stop = async || _ = is_stopping.wait_for(|is_stopping| *is_stopping).await;
        let mut pause_until = Instant::now();
        loop {
            let master = tokio::select! {
                biased;
                () = stop() => break,
                master = self.await_turn(pause_until) => master,
            };
            let (began, is_long_poll) = (Instant::now(), self.is_drained);
            // Any other pop is answered at once, and probably with messages.
            let grace = if is_long_poll { STOP_GRACE } else { master.timeout };
            let popped = tokio::select! {
                popped = self.pop(&master) => popped,
                () = async { stop().await; sleep(grace).await } => break,
            };
            self.inbox.note_turn(&self.id);
            match &popped {
                Ok(0) if !is_long_poll => {}
                Ok(0) | Err(_) => pause_until = began + EMPTY_PULL_INTERVAL,
                Ok(_) => {}
            }
            // Even after an error, the inbox may have the messages before it.
            if popped != Ok(0) {
                tokio::select! {
                    () = stop() => break,
                    _ = timeout(MAX_WAIT, self.inbox.until_wanted()) => {}
                }
            }
            let given_back = self.give_back().await;
            self.report(popped.and(given_back).err());
        }
        self.give_back().await
    }

    /// Returns the master, once there is one and the application wants a message.
    async fn await_turn(&mut self, pause_until: Instant) -> Arc<Remote> {
        if pause_until > Instant::now() {
            sleep_until(pause_until).await;
        }
        let mut sources = self.context.sources.subscribe();
        loop {
            _ = sources.wait_for(|sources| self.id.master(sources).is_some()).await;
            if let Err(error) = self.commit_start().await {
                self.report(Some(error));
                sleep(EMPTY_PULL_INTERVAL).await;
                continue;
            }
            self.inbox.until_wanted().await;
            self.inbox.let_passed_over_go_first(&self.id).await;
            let master = self.id.master(&sources.borrow());
            if let Some(master) = master.filter(|_| self.has_offsets && self.inbox.is_wanted()) {
                return master;
            }
        }
    }

    async fn commit_start(&mut self) -> Result<(), Error> {
        if self.has_offsets {
            return Ok(());
        }
        let Some(source) = self.context.sources.borrow().get(&self.id).cloned() else { return Ok(()) };
        source.commit_start(&self.context.member, self.context.member.late_start()).await?;
        self.has_offsets = true;
        Ok(())
    }

    /// Returns how many messages came.
    async fn pop(&mut self, master: &Remote) -> Result<usize, Error> {
        let response = self.request(master).await.inspect_err(|_| self.connection = None)?;
        let status = response.header.status();
        if ![Status::SUCCESS, Status::POLLING_TIMEOUT].contains(&status) {
            return Err(master.error(response.refusal()));
        }
        (self.attempt_id, self.is_drained) = (ids::unique_key(), true);
        if status == Status::POLLING_TIMEOUT {
            return Ok(0);
        }
        let popped: Popped = response.read().map_err(|cause| master.error(cause))?;
        self.is_drained = popped.rest == 0;
        let (mut messages, mut unwanted) = (Vec::new(), Vec::new());
        let selector = &self.context.member.settings.selectors[&*self.id.topic];
        let read = Record::each(popped.records).try_for_each(|record| {
            let record = record.map_err(|cause| DecodeError::Body(cause.to_string()))?;
            let (message, lease) = self.lease(&record, &popped, &response)?;
            if selector.admits(message.tag()) {
                messages.push((message, lease))
            } else {
                unwanted.push(lease)
            }
            Ok::<_, DecodeError>(())
        });
        let count = messages.len();
        if count > 0 {
            self.inbox.put(messages);
        }
        // Apache compares only the hashes of tags. If this fails they come again, and are passed over then.
        join_all(unwanted.iter().map(Lease::acknowledge)).await;
        read.map(|()| count + unwanted.len()).map_err(|cause| master.error(cause))
    }

    async fn request(&mut self, master: &Remote) -> Result<Response, Error> {
        let (member, topic) = (&self.context.member, &*self.id.topic);
        self.connection.take_if(|connection| *connection != *master);
        let connect = || Remote::new(master.address(), &member.settings.endpoint, Arc::new(()));
        let connection = self.connection.get_or_insert_with(connect);
        let (subscription, is_ordered) =
            (member.settings.selectors[topic].subscription(topic), member.settings.is_ordered);
        let request = PopMessages {
            group: &member.group,
            topic,
            queue: ANY_QUEUE,
            // An ordered batch can hold a message's successors, which would have to go back whenever it does.
            max_messages: if is_ordered { 1 } else { self.inbox.batch_size() as i32 },
            invisible_millis: clock::millis(self.context.times.invisible),
            wait_millis: if self.is_drained { clock::millis(LONG_POLL) } else { 0 },
            born_at: 0,
            init_mode: FROM_FIRST,
            expression_type: Some(&subscription.expression_type),
            expression: Some(&subscription.sub_string),
            is_ordered,
            attempt_id: is_ordered.then_some(&self.attempt_id),
        };
        // A master whose machine has died closes no connection.
        let mut sources = self.context.sources.subscribe();
        let replaced = sources.wait_for(|sources| self.id.master(sources).is_some_and(|latest| *latest != *master));
        tokio::select! {
            biased;
            response = connection.exchange(&request, PULL_TIMEOUT) => response,
            _ = replaced => Err(master.timeout_error()),
        }
    }

    fn lease(
        &self,
        record: &Record<'_>,
        popped: &Popped<'_>,
        response: &Response,
    ) -> Result<(Received, Lease), DecodeError> {
        let receipt = popped.receipt(record, &self.id.broker);
        let receipt = receipt.ok_or_else(|| DecodeError::Body("a popped message has no receipt".to_owned()))?;
        let queue = Queue::new(&self.id.topic, &self.id.broker, record.message.queue);
        let mut message = Received::as_stored(queue, record, response.body.slice_ref(record.message.body.bytes));
        self.context.member.restore_topic(&mut message);
        message.retries = popped.redeliveries(record);
        Ok((message, Lease::new(self.context.clone(), self.id.clone(), receipt)))
    }

    async fn give_back(&mut self) -> Result<(), Error> {
        let mut leases = self.inbox.take_back(&self.id);
        self.is_drained &= leases.is_empty();
        join_all(leases.iter_mut().map(Lease::give_back)).await.into_iter().collect()
    }

    fn report(&mut self, failure: Option<Error>) {
        if failure.is_some() {
            self.context.member.rebalance_needed.notify_one();
        }
        self.errors.report(failure.as_slice());
    }
}
