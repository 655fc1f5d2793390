//! The texts by which clients name a lease or a transaction. Each has all that is needed to act on it, so any broker
//! can take it, at any time.

use std::fmt;

use sprocket_protocol::pop::PopReceipt;
use sprocket_protocol::{LogOffset, Name, QueueOffset, names};

use crate::failure::Result;
use crate::proto::Code;

/// Begins the handle of a message from its group's retry topic, which the consumer knows by its first topic.
const IS_RETRY: &str = "retry ";

/// One delivery of one message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    pub(crate) group: Name,
    /// The one that was popped.
    pub(crate) topic: Name,
    /// As from Apache's proxy: the POP receipt, and then the message's log offset.
    text: String,
}

impl Lease {
    pub(crate) fn new(group: &Name, topic: &Name, receipt: PopReceipt<'_>, log_offset: LogOffset) -> Self {
        Self { group: group.clone(), topic: topic.clone(), text: format!("{receipt} {log_offset}") }
    }

    pub(crate) fn parse(group: &Name, topic: &Name, handle: &str) -> Result<Self> {
        const MAX_LENGTH: usize = 512;
        let (topic, text) = match handle.strip_prefix(IS_RETRY) {
            Some(text) => (names::retry_topic(group).into(), text),
            None => (topic.clone(), handle),
        };
        match text.len() <= MAX_LENGTH && PopReceipt::parse(text).is_some() && log_offset(text).is_some() {
            true => Ok(Self { group: group.clone(), topic, text: text.into() }),
            false => {
                Err(Code::INVALID_RECEIPT_HANDLE.because("the receipt handle is not one that came with a message"))
            }
        }
    }

    /// The same message under another receipt.
    pub(crate) fn with(&self, receipt: PopReceipt<'_>) -> Self {
        Self::new(&self.group, &self.topic, receipt, self.log_offset())
    }

    pub(crate) fn handle(&self) -> String {
        let is_retry = self.topic.strip_prefix(names::RETRY_PREFIX) == Some(&self.group);
        [if is_retry { IS_RETRY } else { "" }, &self.text].concat()
    }

    /// For a remoting request.
    pub(crate) fn receipt_text(&self) -> &str {
        &self.text
    }

    pub(crate) fn receipt(&self) -> PopReceipt<'_> {
        PopReceipt::parse(&self.text).expect("it was parsed or written as one")
    }

    pub(crate) fn log_offset(&self) -> LogOffset {
        log_offset(&self.text).expect("it was parsed or written with one")
    }

    /// Its topic and replica set.
    pub(crate) fn place(&self) -> (&str, &str) {
        (&self.topic, self.receipt().broker)
    }
}

fn log_offset(handle: &str) -> Option<LogOffset> {
    handle.rsplit(' ').next()?.parse().ok().map(LogOffset)
}

/// Where a transaction's half message is.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TransactionId {
    pub(crate) broker: Name,
    pub(crate) queue_offset: QueueOffset,
    pub(crate) log_offset: LogOffset,
}

impl TransactionId {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.rsplitn(3, ':');
            let (log_offset, queue_offset) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self {
                broker: parts.next()?.into(),
                queue_offset: QueueOffset(queue_offset),
                log_offset: LogOffset(log_offset),
            })
        };
        parse()
            .ok_or_else(|| Code::INVALID_TRANSACTION_ID.because("the transaction id is not one that a send returned"))
    }
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.broker, self.queue_offset, self.log_offset)
    }
}
