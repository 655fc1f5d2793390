//! Why a call was not served, as a code that clients know how to act on.

use std::fmt::Display;

use sprocket_access::Denied;
use sprocket_broker::{Error, ErrorKind, Verdict, unsupported};
use sprocket_protocol::{Refusal, Status as RemotingStatus};
use sprocket_remoting::CallError;

use crate::proto::{Code, Status};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
    /// Whether it could succeed with a newer route, or in a moment.
    pub(crate) is_transient: bool,
}

impl Code {
    /// The message should name the cause and, where there is one, the remedy.
    pub(crate) fn because(self, message: impl Display) -> Failure {
        Failure { code: self, message: ErrorKind::Failed.because(message).message, is_transient: false }
    }
}

impl Failure {
    pub(crate) fn unavailable(cause: impl Display) -> Self {
        ErrorKind::Unavailable.because(cause).into()
    }

    /// The nearest remoting code, under which it is counted, so that an alert covers both protocols.
    pub(crate) fn cause(&self) -> RemotingStatus {
        match self.code {
            Code::UNAUTHORIZED | Code::FORBIDDEN => RemotingStatus::NO_PERMISSION,
            Code::TOPIC_NOT_FOUND => RemotingStatus::TOPIC_NOT_EXIST,
            Code::CONSUMER_GROUP_NOT_FOUND => RemotingStatus::SUBSCRIPTION_GROUP_NOT_EXIST,
            Code::ILLEGAL_FILTER_EXPRESSION => RemotingStatus::SUBSCRIPTION_PARSE_FAILED,
            Code::INVALID_RECEIPT_HANDLE => RemotingStatus::NO_MESSAGE,
            Code::TOO_MANY_REQUESTS => RemotingStatus::SYSTEM_BUSY,
            Code::HA_NOT_AVAILABLE => RemotingStatus::SERVICE_NOT_AVAILABLE,
            Code::MASTER_PERSISTENCE_TIMEOUT => RemotingStatus::FLUSH_DISK_TIMEOUT,
            Code::SLAVE_PERSISTENCE_TIMEOUT => RemotingStatus::FLUSH_SLAVE_TIMEOUT,
            Code::UNSUPPORTED => RemotingStatus::REQUEST_CODE_NOT_SUPPORTED,
            Code(40000..50000) => RemotingStatus::INVALID_PARAMETER,
            _ => RemotingStatus::SYSTEM_ERROR,
        }
    }

    pub(crate) fn stopping() -> Self {
        Code::HA_NOT_AVAILABLE.because("the broker is stopping")
    }

    pub(crate) fn no_memory() -> Self {
        Code::TOO_MANY_REQUESTS.because("earlier replies are still unread, and the broker has no memory for more now")
    }

    pub(crate) fn lite_topics() -> Self {
        ErrorKind::Unsupported.unsupported(unsupported::LITE_TOPICS).into()
    }

    /// For a write that must be as safe as the settings promise.
    pub(crate) fn unless_committed(verdict: Verdict) -> Result<()> {
        sprocket_broker_remoting::problem_of(&verdict).map_or(Ok(()), |problem| Err(problem.into()))
    }
}

impl From<Failure> for Status {
    fn from(Failure { code, message, .. }: Failure) -> Self {
        Self { code: code.0, message }
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Code::UNAUTHORIZED.because(denied)
    }
}

/// By way of remoting's codes, so that a call fails alike on this broker and on another.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        sprocket_broker_remoting::refusal(error).into()
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { status, remark }: Refusal) -> Self {
        let code = match status {
            RemotingStatus::INVALID_PARAMETER | RemotingStatus::MESSAGE_ILLEGAL | RemotingStatus::ILLEGAL_OPERATION => {
                Code::BAD_REQUEST
            }
            RemotingStatus::SUBSCRIPTION_PARSE_FAILED => Code::ILLEGAL_FILTER_EXPRESSION,
            RemotingStatus::NO_MESSAGE => Code::INVALID_RECEIPT_HANDLE,
            RemotingStatus::NO_PERMISSION => Code::FORBIDDEN,
            RemotingStatus::QUERY_NOT_FOUND => Code::NOT_FOUND,
            RemotingStatus::TOPIC_NOT_EXIST => Code::TOPIC_NOT_FOUND,
            RemotingStatus::SUBSCRIPTION_GROUP_NOT_EXIST => Code::CONSUMER_GROUP_NOT_FOUND,
            RemotingStatus::SYSTEM_BUSY | RemotingStatus::POLLING_FULL => Code::TOO_MANY_REQUESTS,
            RemotingStatus::SERVICE_NOT_AVAILABLE | RemotingStatus::SLAVE_NOT_AVAILABLE => Code::HA_NOT_AVAILABLE,
            RemotingStatus::FLUSH_DISK_TIMEOUT => Code::MASTER_PERSISTENCE_TIMEOUT,
            RemotingStatus::FLUSH_SLAVE_TIMEOUT => Code::SLAVE_PERSISTENCE_TIMEOUT,
            RemotingStatus::REQUEST_CODE_NOT_SUPPORTED => Code::UNSUPPORTED,
            _ => Code::INTERNAL_SERVER_ERROR,
        };
        let is_transient = matches!(status, RemotingStatus::SERVICE_NOT_AVAILABLE | RemotingStatus::TOPIC_NOT_EXIST);
        Self { code, message: remark, is_transient }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        let cause = format_args!("the call could not be forwarded to its broker: {error}");
        match &error {
            CallError::Refused(refusal) => refusal.clone().into(),
            CallError::Connect { .. } | CallError::Closed(_) => Self::unavailable(cause),
            CallError::TimedOut(..) => Self { is_transient: true, ..Code::PROXY_TIMEOUT.because(cause) },
            CallError::BackedUp(_) | CallError::SendMemoryFull => Code::TOO_MANY_REQUESTS.because(cause),
            CallError::TooLarge(_) => Code::PAYLOAD_TOO_LARGE.because(cause),
            CallError::Malformed(_) => Code::INTERNAL_SERVER_ERROR.because(cause),
        }
    }
}
