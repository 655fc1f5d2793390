//! Acks and changes of invisibility. A network thread stages its acks, and appends a turn's in one record.

use std::sync::Arc;

use sprocket_protocol::bodies::LeaseReport;
use sprocket_protocol::pop::main_topic;
use sprocket_protocol::{Millis, Name, QueueOffset, names};
use sprocket_replication::Replica;
use sprocket_state::ReceiptStatus;
use sprocket_store::{Extension, LeaseReceipt, Store};

use crate::clock;
use crate::consume::pop::waiting::WaitingPops;
use crate::error::{Error, ErrorKind, Result};
use crate::identity::Identity;

/// The most messages that one request may acknowledge. A stage with this many is appended at once.
const MAX_ACKS: usize = 4096;

/// One lease of one message, as a consumer names it.
#[derive(Clone, Copy, Debug)]
pub struct MessageReceipt<'a> {
    pub broker: &'a str,
    pub group: &'a str,
    /// The one that the message is stored in.
    pub topic: &'a str,
    pub queue: u32,
    pub offset: QueueOffset,
    pub popped_at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtensionKind {
    /// The message gets a new receipt, unless it was popped in order.
    Change,
    /// The same, and its next delivery does not count as a retry.
    Suspension,
    /// Its receipt stays valid.
    Renewal,
}

pub struct Receipts {
    pub(crate) store: Arc<Store>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) waiting: Arc<WaitingPops>,
    pub(crate) identity: Arc<Identity>,
}

/// One thread's acks that are yet to be appended.
pub(crate) struct StagedAcks<C> {
    receipts: Vec<LeaseReceipt>,
    /// Each with how many of the receipts are its own.
    callers: Vec<(C, usize)>,
}

impl<C> Default for StagedAcks<C> {
    fn default() -> Self {
        Self { receipts: Vec::new(), callers: Vec::new() }
    }
}

impl<C> StagedAcks<C> {
    pub(crate) fn is_full(&self) -> bool {
        self.receipts.len().max(self.callers.len()) >= MAX_ACKS
    }

    pub(crate) fn refuse_all(&mut self, error: &Error, mut answer: impl FnMut(C, Result<()>)) {
        self.receipts.clear();
        self.callers.drain(..).for_each(|(caller, _)| answer(caller, Err(error.clone())));
    }
}

impl Receipts {
    /// Hides the message for this long from now. The front end must hold its answer until there is a verdict.
    pub fn extend(
        &self,
        receipt: &MessageReceipt<'_>,
        invisible_for: Millis,
        kind: ExtensionKind,
    ) -> Result<Extension> {
        self.replica.admit()?;
        let (receipt, now) = (self.resolve(receipt, None)?, clock::now_for(&self.store));
        let extension = match kind {
            ExtensionKind::Renewal => self.store.renew(&receipt, invisible_for, now)?,
            _ => self.store.extend(&receipt, invisible_for, kind == ExtensionKind::Suspension, now)?,
        };
        self.waiting.review(&receipt.group, &popped_topic(&receipt));
        extension.ok_or_else(|| self.stale(&receipt, 1))
    }

    /// `None` unless the group has popped the message and not acknowledged it.
    pub fn lease_of(&self, group: &str, topic: &str, queue: u32, offset: QueueOffset) -> Option<LeaseReport> {
        let lease = self.store.state().leases.get(group, topic, queue)?.get(offset)?;
        let skew = self.store.skew();
        let invisible_until = lease.is_invisible(clock::now() - skew).then(|| lease.deadline.saturating_add(skew));
        Some(LeaseReport { deliveries: lease.deliveries.into(), invisible_until })
    }

    /// After an error, nothing of this request is staged.
    pub(crate) fn stage<'a, C>(
        &self,
        staged: &mut StagedAcks<C>,
        receipts: impl IntoIterator<Item = MessageReceipt<'a>>,
        caller: C,
    ) -> Result<()> {
        let before = staged.receipts.len();
        let taken = receipts.into_iter().try_for_each(|receipt| {
            if staged.receipts.len() - before == MAX_ACKS {
                return Err(ErrorKind::InvalidArgument.because(format_args!("acknowledge at most {MAX_ACKS} at once")));
            }
            self.resolve(&receipt, staged.receipts.last()).map(|receipt| staged.receipts.push(receipt))
        });
        match taken {
            Ok(()) => staged.callers.push((caller, staged.receipts.len() - before)),
            Err(_) => staged.receipts.truncate(before),
        }
        taken
    }

    /// An ack of a message that is done with succeeds too. It waits for a verdict all the same, as the first may not
    /// be safe yet.
    pub(crate) fn append<C>(&self, staged: &mut StagedAcks<C>, mut answer: impl FnMut(C, Result<()>)) {
        if staged.callers.is_empty() {
            return;
        }
        let admitted = self.replica.admit().map_err(Error::from);
        let statuses = match admitted.and_then(|()| Ok(self.store.acknowledge(&staged.receipts, clock::now())?)) {
            Ok(statuses) => statuses,
            Err(error) => return staged.refuse_all(&error, answer),
        };
        let mut outcomes = staged.receipts.iter().zip(statuses);
        for (caller, count) in staged.callers.drain(..) {
            let mut stale = outcomes.by_ref().take(count).filter(|(_, status)| *status == ReceiptStatus::Stale);
            answer(caller, stale.next().map_or(Ok(()), |(first, _)| Err(self.stale(first, 1 + stale.count()))));
        }
        for same in staged.receipts.chunk_by(|one, other| (&one.group, &one.topic) == (&other.group, &other.topic)) {
            self.waiting.note_acks(&same[0].group, &popped_topic(&same[0]));
        }
        staged.receipts.clear();
    }

    /// Shares the names of the receipt `before` it, if it can.
    fn resolve(&self, receipt: &MessageReceipt<'_>, before: Option<&LeaseReceipt>) -> Result<LeaseReceipt> {
        let &MessageReceipt { broker, group, topic, queue, offset, popped_at } = receipt;
        let (group, topic) = match before.filter(|before| (&*before.group, &*before.topic) == (group, topic)) {
            Some(before) => (before.group.clone(), before.topic.clone()),
            None => {
                let topic = self.store.catalog().topic(topic).ok_or_else(|| Error::no_topic(topic))?.topic_name.clone();
                (names::check_group(group).map(|()| group.into())?, topic)
            }
        };
        if *broker != *self.identity.name {
            let message = format_args!("the receipt is of broker {broker:?}, and this is {}", self.identity.name);
            return Err(ErrorKind::StaleReceipt.because(message));
        }
        Ok(LeaseReceipt { group, topic, queue, offset, popped_at })
    }

    #[cold]
    fn stale(&self, LeaseReceipt { topic, queue, offset, .. }: &LeaseReceipt, count: usize) -> Error {
        if self.store.catalog().topic(topic).is_some_and(|topic| *queue >= topic.read_queue_nums) {
            return ErrorKind::IllegalMessage.because(format_args!("topic {topic} has no read queue {queue}"));
        }
        let others = if count > 1 { format!(", as are {} more", count - 1) } else { String::new() };
        ErrorKind::StaleReceipt.because(format_args!(
            "the receipt for offset {offset} of queue {queue} is stale{others}: the message has been popped again, \
             its invisible time changed or its group reset; use its latest receipt"
        ))
    }
}

fn popped_topic(LeaseReceipt { group, topic, .. }: &LeaseReceipt) -> Name {
    match main_topic(topic, group) {
        main if main.len() == topic.len() => topic.clone(),
        main => main.into(),
    }
}
