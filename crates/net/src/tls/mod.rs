//! TLS for both ends of a connection. Each handshake uses what the certificate files hold at that moment.

mod files;
mod pool;
mod session;
mod verify;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};
use sprocket_access::{ClientCertificates, KeyFiles, Trust};

use files::{Reloading, read_key};
pub(crate) use pool::HandshakePool;
pub use session::TlsSession;
use verify::{Authorities, ClientCheck, ServerCheck};

/// What a handshake starts with. No HTTP request does, and no frame, as it would be longer than 16 MiB.
pub(crate) const FIRST_BYTE: u8 = 0x16;
/// Its name in ALPN.
const HTTP2: &[u8] = b"h2";

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but the provider that has it is a large C library")]
pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    #[error("cannot use {path:?} for TLS: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
}

#[derive(Clone)]
pub struct ServerTls {
    config: Arc<Reloading<ServerConfig>>,
    is_enforced: bool,
    offers_http2: bool,
}

impl ServerTls {
    /// Without an `identity` it makes a self-signed certificate, which only a client that trusts anyone accepts.
    pub fn new(identity: Option<KeyFiles>, clients: ClientCertificates) -> Result<Self, TlsError> {
        let (trust, is_required) = match clients {
            ClientCertificates::Ignored => (None, false),
            ClientCertificates::Optional(trust) => (Some(trust), false),
            ClientCertificates::Required(trust) => (Some(trust), true),
        };
        let config = Reloading::new(move |files| {
            let builder =
                ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
            let builder = match &trust {
                None => builder.with_no_client_auth(),
                Some(trust) => {
                    let authorities = trust.path().map(|path| Authorities::read(files, path)).transpose()?;
                    builder.with_client_cert_verifier(Arc::new(ClientCheck::new(authorities, is_required)?))
                }
            };
            let key = identity.as_ref().map_or_else(files::self_signed_key, |identity| read_key(identity, files))?;
            let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
            // Connections last long, and a resumed session would skip the check of the client's certificate.
            (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
            Ok(config)
        })?;
        Ok(Self { config: Arc::new(config), is_enforced: false, offers_http2: false })
    }

    /// Refuses plain connections, which are otherwise served on the same port.
    pub fn enforced(self) -> Self {
        Self { is_enforced: true, ..self }
    }

    /// Agrees to HTTP/2 with a client that asks for it. Remoting clients ask for no protocol.
    pub fn offering_http2(self) -> Self {
        Self { offers_http2: true, ..self }
    }

    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// For one handshake.
    pub(crate) fn config(&self) -> Arc<ServerConfig> {
        let mut config = self.config.current();
        if self.offers_http2 {
            Arc::make_mut(&mut config).alpn_protocols = vec![HTTP2.into()];
        }
        config
    }
}

#[derive(Clone)]
pub struct ClientTls(Arc<Reloading<ClientConfig>>);

impl ClientTls {
    /// `identity` is shown to a server that asks for a certificate.
    pub fn new(trust: Trust, identity: Option<KeyFiles>) -> Result<Self, TlsError> {
        let config = Reloading::new(move |files| {
            let check = ServerCheck {
                authorities: trust.path().map(|path| Authorities::read(files, path)).transpose()?,
                checks_host: matches!(trust, Trust::SignedForHost(_)),
            };
            let builder =
                ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
            let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(check));
            let mut config = match identity.as_ref().map(|identity| read_key(identity, files)).transpose()? {
                Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
                None => builder.with_no_client_auth(),
            };
            config.resumption = Resumption::disabled();
            Ok(config)
        })?;
        Ok(Self(Arc::new(config)))
    }

    pub(crate) fn config(&self) -> Arc<ClientConfig> {
        self.0.current()
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").field("is_enforced", &self.is_enforced).finish_non_exhaustive()
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").finish_non_exhaustive()
    }
}
