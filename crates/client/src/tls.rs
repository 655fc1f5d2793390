//! Whom to trust over TLS, and what to show them.

use std::path::PathBuf;

use sprocket_access::{KeyFiles, Secret, Trust};
use sprocket_remoting::ClientTls;

use crate::Error;

/// How connections are encrypted. Files are PEM, and are read again when they change.
///
/// ```no_run
/// use sprocket_client::{Endpoint, Tls};
///
/// # fn example() -> Result<(), sprocket_client::Error> {
/// let tls = Tls::trusting("ca.pem").certificate("billing.pem", "billing.key");
/// let endpoint = Endpoint::new("ns1:9876").tls(tls)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Tls {
    authorities: Option<PathBuf>,
    checks_host: bool,
    certificate_and_key: Option<(PathBuf, PathBuf)>,
    key_password: Option<Secret>,
}

impl Tls {
    /// A server's certificate must be signed by an authority in this file, and be for the host that it is reached at.
    pub fn trusting(authorities: impl Into<PathBuf>) -> Self {
        Self { authorities: Some(authorities.into()), ..Self::unverified() }
    }

    /// Takes any certificate, as Apache's clients do by default. This stops eavesdroppers, but not impostors.
    pub fn unverified() -> Self {
        Self { authorities: None, checks_host: true, certificate_and_key: None, key_password: None }
    }

    /// Takes a trusted certificate whichever host it is for. Brokers are often reached at addresses that theirs lack.
    pub fn any_host(self) -> Self {
        Self { checks_host: false, ..self }
    }

    /// For servers that want a certificate from their clients.
    pub fn certificate(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate_and_key: Some((certificate.into(), key.into())), ..self }
    }

    /// For a key file that is encrypted.
    pub fn key_password(self, password: impl Into<String>) -> Self {
        Self { key_password: Some(Secret::new(password)), ..self }
    }

    pub(crate) fn open(self) -> Result<ClientTls, Error> {
        let trust = match self.authorities {
            Some(file) if self.checks_host => Trust::SignedForHost(file),
            Some(file) => Trust::SignedBy(file),
            None => Trust::Anyone,
        };
        let password = self.key_password;
        let identity = self.certificate_and_key.map(|(certificate, key)| KeyFiles { certificate, key, password });
        ClientTls::new(trust, identity).map_err(|cause| Error::invalid(cause.to_string()))
    }
}
