//! Which certificates a process shows and accepts. These only name files, which `sprocket_net` opens.

use std::path::PathBuf;

use crate::Secret;

/// A side that is `None` is plain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsConfig {
    pub server: Option<ServerTlsConfig>,
    pub client: Option<ClientTlsConfig>,
}

/// For the connections that a process accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerTlsConfig {
    pub identity: Option<KeyFiles>,
    pub clients: ClientCertificates,
    /// Whether plain connections are refused.
    pub is_enforced: bool,
}

/// For the connections that a process makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientTlsConfig {
    pub trust: Trust,
    pub identity: Option<KeyFiles>,
}

/// A certificate, with those that link it to its authority, and its private key. They may share a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// For a key in encrypted PKCS #8.
    pub password: Option<Secret>,
}

/// Whose certificate is accepted. A path names a PEM file of authorities, or of the very certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// This stops those who listen in, but not one who stands in between.
    Anyone,
    /// Whatever host it is for, as in Apache's clients.
    SignedBy(PathBuf),
    SignedForHost(PathBuf),
}

impl Trust {
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Anyone => None,
            Self::SignedBy(path) | Self::SignedForHost(path) => Some(path),
        }
    }
}

/// What a server asks of its clients. A client's certificate is never checked against its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClientCertificates {
    Ignored,
    Optional(Trust),
    Required(Trust),
}
