//! The broker's errors, as the response codes that clients know how to act on.

use sprocket_broker::{Error, ErrorKind};
use sprocket_protocol::{Refusal, Status};

/// A handler's result. An error is sent as the answer.
pub(crate) type Handled = Result<(), Refusal>;

pub(crate) trait OrRefuse<T> {
    fn or_refuse(self) -> Result<T, Refusal>;
}

impl<T, E: Into<Error>> OrRefuse<T> for Result<T, E> {
    #[inline]
    fn or_refuse(self) -> Result<T, Refusal> {
        self.map_err(refusal)
    }
}

#[cold]
pub fn refusal(error: impl Into<Error>) -> Refusal {
    let Error { kind, message } = error.into();
    let status = match kind {
        ErrorKind::InvalidArgument => Status::INVALID_PARAMETER,
        ErrorKind::IllegalMessage => Status::MESSAGE_ILLEGAL,
        ErrorKind::BadExpression => Status::SUBSCRIPTION_PARSE_FAILED,
        ErrorKind::IllegalOperation => Status::ILLEGAL_OPERATION,
        ErrorKind::Forbidden => Status::NO_PERMISSION,
        ErrorKind::NoTopic => Status::TOPIC_NOT_EXIST,
        ErrorKind::NoGroup => Status::SUBSCRIPTION_GROUP_NOT_EXIST,
        ErrorKind::NoSubscription => Status::SUBSCRIPTION_NOT_EXIST,
        ErrorKind::StaleSubscription => Status::SUBSCRIPTION_NOT_LATEST,
        ErrorKind::StaleReceipt => Status::NO_MESSAGE,
        ErrorKind::TooManyPops => Status::POLLING_FULL,
        ErrorKind::NotFound => Status::QUERY_NOT_FOUND,
        ErrorKind::Unsupported => Status::REQUEST_CODE_NOT_SUPPORTED,
        // On this code a producer tries another broker.
        ErrorKind::Unavailable => Status::SERVICE_NOT_AVAILABLE,
        ErrorKind::Busy => Status::SYSTEM_BUSY,
        // Apache has no codes of their own for these.
        ErrorKind::NoMessage
        | ErrorKind::NoTransaction
        | ErrorKind::ClientUnreachable
        | ErrorKind::Disabled
        | ErrorKind::LimitReached
        | ErrorKind::Failed => Status::SYSTEM_ERROR,
    };
    Refusal { status, remark: message }
}
