//! What a plain connection gets where TLS is enforced.

use sprocket_protocol::{Refusal, Status};

use crate::{Call, Service};

pub(crate) const TLS_ONLY: &str = "this port takes only TLS (tls.server.mode=enforcing); turn TLS on in the client";

/// Tells plain clients why they get nothing.
pub(crate) struct TlsOnly;

impl Service for TlsOnly {
    fn handle(&self, _: &Call<'_>) -> Result<(), Refusal> {
        Err(Status::NO_PERMISSION.because(TLS_ONLY))
    }
}
