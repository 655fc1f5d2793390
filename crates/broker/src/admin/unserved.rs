//! Requests for features that Sprocket lacks. Each is told which feature that is.

use sprocket_protocol::{Refusal, Status};
use sprocket_remoting::Call;

pub(super) const POP: &str = "POP consumption; use a push or lite pull consumer in PULL mode";

pub(crate) fn refuse(call: &Call<'_>) -> Refusal {
    lacking(match call.header.code {
        200_050..=200_056 | 200_151 => POP,
        3001..=3010 => "access control by ACL 2.0; keep accounts in plain_acl.yml",
        354 | 355 => "RocksDB storage",
        513 => "static topics",
        902 | 903 => "broker containers; run one process for each broker",
        901 | 904..=906 | 908 => "slaves that act for their master; use enableControllerMode",
        1001..=1018 => "the protocol of Apache's controller; use `sprocket cluster`",
        2001..=2004 => "cold-data flow control and read-ahead modes",
        _ => return call.unsupported(),
    })
}

pub(super) fn lacking(feature: &str) -> Refusal {
    Status::REQUEST_CODE_NOT_SUPPORTED.because(format_args!("Sprocket does not support {feature}"))
}
