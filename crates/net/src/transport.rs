//! How a process secures its connections.

use sprocket_access::{AllowList, ClientTlsConfig, Cluster, Credentials, Gate, Networks, ServerTlsConfig, TlsConfig};

use crate::{ClientTls, ServerTls, TlsError};

/// The default is plain, anonymous and open to all. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Transport {
    /// For connections that it accepts.
    pub server_tls: Option<ServerTls>,
    /// For connections that it makes.
    pub client_tls: Option<ClientTls>,
    /// With a secret, it connects only to nodes that prove that too, or whose address is listed.
    pub cluster: Cluster,
    /// Whom it serves, beside nodes that prove the secret.
    pub networks: Networks,
    /// From whom it takes a header of the PROXY protocol.
    pub proxies: AllowList,
    /// Signs each request that it makes.
    pub credentials: Option<Credentials>,
}

impl Transport {
    /// Reads the certificates, for a server behind this gate.
    pub fn open(tls: TlsConfig, gate: &Gate) -> Result<Self, TlsError> {
        let server = |ServerTlsConfig { identity, clients, is_enforced }| {
            ServerTls::new(identity, clients).map(|tls| if is_enforced { tls.enforced() } else { tls })
        };
        let client = |ClientTlsConfig { trust, identity }| ClientTls::new(trust, identity);
        Ok(Self {
            server_tls: tls.server.map(server).transpose()?,
            client_tls: tls.client.map(client).transpose()?,
            cluster: gate.cluster.clone(),
            networks: gate.networks.clone(),
            proxies: gate.proxies.clone(),
            credentials: None,
        })
    }

    /// Whether its ports take only TLS.
    pub fn enforces_tls(&self) -> bool {
        self.server_tls.as_ref().is_some_and(ServerTls::is_enforced)
    }
}

#[cfg(test)]
mod tests {
    use sprocket_access::{ClientCertificates, KeyFiles};

    use super::*;

    #[test]
    fn opening_enforces_tls_if_asked_to_and_names_a_file_that_is_missing() {
        let open = |identity, is_enforced| {
            let server = Some(ServerTlsConfig { identity, clients: ClientCertificates::Ignored, is_enforced });
            Transport::open(TlsConfig { server, client: None }, &Gate::default())
        };
        assert_eq!([false, true].map(|is_enforced| open(None, is_enforced).unwrap().enforces_tls()), [false, true]);
        let absent = KeyFiles { certificate: "absent.pem".into(), key: "b".into(), password: None };
        assert!(open(Some(absent), false).unwrap_err().to_string().contains("absent.pem"));
    }
}
