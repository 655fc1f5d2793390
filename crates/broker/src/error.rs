//! Why the broker did not do what it was asked. Each front end maps the kind to a status of its own protocol.

use std::fmt::Display;

use sprocket_access::Denied;
use sprocket_protocol::LogOffset;
use sprocket_protocol::names::NameError;
use sprocket_replication::WriteRejection;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// The cause and, where there is one, the remedy. It may quote what a client sent.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidArgument,
    /// The message cannot be stored as it is, so sending it again would not help.
    IllegalMessage,
    /// A subscription's tags or selector cannot be parsed.
    BadExpression,
    /// The request is well formed, but what it names is not in a state to allow it.
    IllegalOperation,
    /// The caller's account, or a permission of the broker, topic or group, does not allow it.
    Forbidden,
    NoTopic,
    NoGroup,
    NoSubscription,
    /// The consumer has a newer subscription than its last heartbeat gave.
    StaleSubscription,
    /// No message, or another than the caller expects, is at the offset that it gave.
    NoMessage,
    /// The receipt is not that of the message's present lease.
    StaleReceipt,
    NoTransaction,
    /// A search found nothing.
    NotFound,
    /// The client that the request is about is not connected, or cannot be told.
    ClientUnreachable,
    /// A setting has turned the feature off.
    Disabled,
    /// Sprocket lacks the feature.
    Unsupported,
    /// There are as many topics, groups or rows as there may be.
    LimitReached,
    /// As many pops are waiting, or as many messages leased, as may be.
    TooManyPops,
    /// This broker cannot do it now, but another may.
    Unavailable,
    /// The same request may succeed in a moment.
    Busy,
    /// Anything else, such as a disk error or a setting that cannot be saved.
    Failed,
}

impl ErrorKind {
    pub fn because(self, message: impl Display) -> Error {
        // Some errors are kept, and what they quote can be megabytes long.
        const MAX_MESSAGE_LENGTH: usize = 2048;
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_LENGTH));
        Error { kind: self, message }
    }

    /// An error that says which of the [`unsupported`] features was asked for.
    pub fn unsupported(self, feature: &str) -> Error {
        self.because(format_args!("Sprocket does not support {feature}"))
    }
}

/// Features of Apache's that Sprocket lacks, each with what to use instead.
pub mod unsupported {
    pub const LITE_TOPICS: &str = "lite topics; use ordinary topics, or tags";
}

impl Error {
    pub fn not_readable() -> Self {
        ErrorKind::Unavailable.because("this broker has yet to bring its log in line with its replica set's; try again")
    }

    pub(crate) fn no_topic(topic: &str) -> Self {
        ErrorKind::NoTopic
            .because(format_args!("topic {topic:?} does not exist here; create it with `mqadmin updateTopic`"))
    }

    pub(crate) fn no_message(offset: LogOffset) -> Self {
        ErrorKind::NoMessage.because(format_args!("no message starts at offset {offset}; it may have expired"))
    }

    pub(crate) fn broker_not_writable() -> Self {
        ErrorKind::Forbidden.because("the broker is not writable; see brokerPermission")
    }
}

impl From<sprocket_store::Error> for Error {
    fn from(error: sprocket_store::Error) -> Self {
        use sprocket_store::Error::*;
        let kind = match error {
            Halted(_) | Closed | NotMaster | TooManyHalves(_) | NoSpace | NoInodes | Backlogged => {
                ErrorKind::Unavailable
            }
            IndexUnavailable | AwaitingRepair { .. } => ErrorKind::Busy,
            PropertiesTooLong(_) | TooLarge { .. } => ErrorKind::IllegalMessage,
            NoTopic(_) => ErrorKind::NoTopic,
            FeatureLevel { .. } => ErrorKind::Disabled,
            Name(_) => ErrorKind::InvalidArgument,
            _ => {
                tracing::error!("{error}");
                ErrorKind::Failed
            }
        };
        kind.because(error)
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        ErrorKind::InvalidArgument.because(error)
    }
}

impl From<WriteRejection> for Error {
    fn from(rejection: WriteRejection) -> Self {
        ErrorKind::Unavailable.because(rejection)
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        ErrorKind::Forbidden.because(denied)
    }
}
