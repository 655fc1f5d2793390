//! A popped message in the application's hands, and the task that keeps its lease meanwhile.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use sprocket_protocol::Status;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::lease::{Lease, check_length};
use crate::consumer::error_log::ErrorLog;
use crate::{Error, Received};

/// The pause before a request that has failed is made again.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A [`Received`] message that is hidden from the rest of the group while its lease lasts.
///
/// The lease is [renewed](super::PopConsumerBuilder::renew_for) while this exists. If it is just dropped, the message is
/// delivered again when the lease ends. Deliveries can be sent to other tasks, and settled in any order.
///
/// While the master is away or busy, each method keeps trying for up to the
/// [invisible time](super::PopConsumerBuilder::invisible_time). A call that is cancelled may still take effect.
///
/// Each fails with [`Error::StaleReceipt`] if the lease has ended and the message was popped again. Apache does not
/// notice that, and reports success.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct PopDelivery {
    message: Received,
    commands: mpsc::Sender<(Command, oneshot::Sender<Result<(), Error>>)>,
}

#[derive(Clone, Copy)]
enum Command {
    Acknowledge,
    Extend(Duration),
    RetryAfter(Duration),
}

impl PopDelivery {
    pub(super) fn new(mut message: Received, lease: Lease) -> Result<Self, Error> {
        message.unpack()?;
        let (commands, received) = mpsc::channel(1);
        lease.context.member.runtime.clone().spawn(keep(lease, received));
        Ok(Self { message, commands })
    }

    /// 1 for a message's first delivery to the group, 2 for its second, and so on.
    pub fn attempt(&self) -> u32 {
        self.message.retries.saturating_add(1)
    }

    /// Marks the message as done, and waits for the broker to confirm that. After an error it may be delivered again.
    pub async fn acknowledge(self) -> Result<(), Error> {
        self.run(Command::Acknowledge).await
    }

    /// Has the lease end after this time from now, which may be up to 24 h. Renewal goes on from there.
    pub async fn extend(&self, invisible_time: Duration) -> Result<(), Error> {
        check_length("the invisible time", invisible_time, Duration::ZERO)?;
        self.run(Command::Extend(invisible_time)).await
    }

    /// Gives the message back, for any member to receive after `delay`, which may be up to 24 h.
    ///
    /// Sprocket makes it a dead letter once the group's `retryMaxTimes` are used up. Apache retries without limit.
    pub async fn retry_after(self, delay: Duration) -> Result<(), Error> {
        check_length("the delay", delay, Duration::ZERO)?;
        self.run(Command::RetryAfter(delay)).await
    }

    async fn run(&self, command: Command) -> Result<(), Error> {
        let (reply, outcome) = oneshot::channel();
        _ = self.commands.send((command, reply)).await;
        outcome.await.unwrap_or_else(|_| Err(Error::invalid("the runtime that the consumer ran on has shut down")))
    }
}

/// Makes one request at a time and cuts none short, because each change replaces the receipt that the next one needs.
async fn keep(mut lease: Lease, mut commands: mpsc::Receiver<(Command, oneshot::Sender<Result<(), Error>>)>) {
    let (times, received_at, mut errors) = (lease.context.times, Instant::now(), ErrorLog::default());
    let mut renewal = Some(lease.renewal_due());
    loop {
        renewal.take_if(|due| due.saturating_duration_since(received_at) >= times.renew_for);
        tokio::select! {
            biased;
            command = commands.recv() => {
                let Some((command, reply)) = command else { return };
                _ = reply.send(carry_out(&mut lease, command).await);
                let Command::Extend(_) = command else { return };
                renewal = Some(lease.renewal_due());
            }
            () = sleep_until(renewal.unwrap_or(received_at)), if renewal.is_some() => {
                let failure = lease.change(times.invisible).await.err();
                renewal = match &failure {
                    None => Some(lease.renewal_due()),
                    Some(Error::StaleReceipt { .. }) => None,
                    Some(_) => {
                        lease.context.member.rebalance_needed.notify_one();
                        Some(Instant::now() + RETRY_INTERVAL)
                    }
                };
                errors.report(failure.as_slice());
            }
        }
    }
}

async fn carry_out(lease: &mut Lease, command: Command) -> Result<(), Error> {
    let give_up_at = Instant::now() + lease.context.times.invisible;
    loop {
        let outcome = match command {
            Command::Acknowledge => lease.acknowledge().await,
            Command::Extend(length) | Command::RetryAfter(length) => lease.change(length).await,
        };
        if !outcome.as_ref().is_err_and(is_passing) || Instant::now() >= give_up_at {
            return outcome;
        }
        lease.context.member.rebalance_needed.notify_one();
        sleep(RETRY_INTERVAL).await;
    }
}

/// Whether the master is away, busy, or no longer the master.
fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Network { .. })
        || error.is_refusal(Status::SYSTEM_BUSY)
        || error.is_refusal(Status::SERVICE_NOT_AVAILABLE)
}

impl Deref for PopDelivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl fmt::Debug for PopDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PopDelivery").field(&self.message).finish()
    }
}
