//! Requests for features that Sprocket lacks. Each is told which feature that is.

use sprocket_broker::ErrorKind;
use sprocket_broker::unsupported::LITE_TOPICS;
use sprocket_protocol::Refusal;
use sprocket_remoting::Call;

use crate::status::refusal;

pub(crate) fn request(call: &Call<'_>) -> Refusal {
    feature(match call.header.code {
        200_070..=200_079 => LITE_TOPICS,
        3001..=3010 => "access control by ACL 2.0; keep accounts in plain_acl.yml",
        354 | 355 | 5001 | 200_056 => "RocksDB storage",
        513 => "static topics",
        902 | 903 => "broker containers; run one process for each broker",
        901 | 904..=906 | 908 => "slaves that act for their master; use enableControllerMode",
        1001..=1018 => "the protocol of Apache's controller; use `sprocket cluster`",
        2001..=2004 => "cold-data flow control and read-ahead modes",
        _ => return call.unsupported(),
    })
}

pub(crate) fn feature(feature: &str) -> Refusal {
    refusal(ErrorKind::Unsupported.unsupported(feature))
}

/// A lite topic has offsets of its own, so a read of one cannot be answered from its parent topic.
#[inline]
pub(crate) fn check_not_lite(lite_topic: Option<&str>) -> Result<(), Refusal> {
    lite_topic.map_or(Ok(()), |_| Err(feature(LITE_TOPICS)))
}
