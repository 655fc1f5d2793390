//! The store's errors, as the response codes that clients know how to act on.

use sprocket_protocol::names::NameError;
use sprocket_protocol::{Content, Refusal, Status};
use sprocket_replication::WriteRejection;
use sprocket_store::Error;

pub(crate) trait OrRefuse<T> {
    fn or_refuse(self) -> Result<T, Refusal>;
}

impl<T> OrRefuse<T> for Result<T, Error> {
    fn or_refuse(self) -> Result<T, Refusal> {
        self.map_err(refusal)
    }
}

impl<T> OrRefuse<T> for Result<T, NameError> {
    fn or_refuse(self) -> Result<T, Refusal> {
        self.map_err(|error| Status::INVALID_PARAMETER.because(error))
    }
}

/// On this code too a producer tries another broker.
pub(crate) fn unwilling(cause: WriteRejection) -> Refusal {
    Status::SERVICE_NOT_AVAILABLE.because(cause)
}

pub(crate) fn not_readable() -> Refusal {
    Status::SERVICE_NOT_AVAILABLE.because("this broker has yet to bring its log in line with its group's; try again")
}

pub(crate) fn refusal(error: Error) -> Refusal {
    let status = match error {
        // On this code a producer tries another broker.
        Error::Halted(_) | Error::Closed | Error::NotMaster | Error::TooManyHalves(_) => Status::SERVICE_NOT_AVAILABLE,
        Error::NoSpace | Error::NoInodes | Error::Backlogged => Status::SERVICE_NOT_AVAILABLE,
        Error::IndexUnavailable | Error::AwaitingRepair { .. } => Status::SYSTEM_BUSY,
        Error::PropertiesTooLong(_) | Error::TooLarge { .. } => Status::MESSAGE_ILLEGAL,
        Error::NoTopic(_) => Status::TOPIC_NOT_EXIST,
        Error::Name(_) => Status::INVALID_PARAMETER,
        _ => {
            tracing::error!("{error}");
            Status::SYSTEM_ERROR
        }
    };
    status.because(error)
}

pub(crate) fn no_topic(topic: &str) -> Refusal {
    Status::TOPIC_NOT_EXIST
        .because(format_args!("topic {topic:?} does not exist here; create it with `mqadmin updateTopic`"))
}

/// A topic's or group's settings stay in memory and go into every snapshot, free-form attributes and all.
pub(crate) fn check_size<'a>(config: &impl Content<'a>) -> Result<(), Refusal> {
    const MAX_CONFIG_SIZE: usize = 64 << 10;
    let mut encoded = Vec::new();
    config.write_body(&mut encoded);
    match encoded.len() {
        0..=MAX_CONFIG_SIZE => Ok(()),
        size => {
            Err(Status::INVALID_PARAMETER.because(format_args!("the settings take {size} bytes; the limit is 64 KiB")))
        }
    }
}
