//! Where a cluster is, and how to talk to it.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use sprocket_access::{Credentials, Secret};
use sprocket_remoting::Transport;

use crate::{Error, Tls};

/// A cluster's name servers, and the options that hold for every connection to it.
///
/// Wherever one is wanted, a string of addresses will do.
///
/// ```
/// # use std::time::Duration;
/// let endpoint = sprocket_client::Endpoint::new("ns1:9876;ns2:9876").timeout(Duration::from_secs(10));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint {
    pub(crate) name_servers: String,
    pub(crate) timeout: Duration,
    pub(crate) transport: Transport,
}

impl Endpoint {
    /// `name_servers` is one or more `HOST:PORT`, separated by `;` or `,`. A name with several addresses means all of
    /// them, and is looked up again from time to time.
    pub fn new(name_servers: impl Into<String>) -> Self {
        Self { name_servers: name_servers.into(), timeout: Duration::from_secs(3), transport: Transport::default() }
    }

    /// How long a server may take over a request other than a send or a pull. The default is 3 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Signs every request as this account. A signature can be replayed by whoever overhears it, so use TLS too.
    pub fn credentials(mut self, access_key: impl Into<String>, secret_key: impl Into<String>) -> Self {
        self.transport.credentials = Some(Credentials::new(access_key, Secret::new(secret_key)));
        self
    }

    /// Encrypts every connection, to name servers and brokers alike. It fails if a file cannot be used.
    pub fn tls(mut self, tls: Tls) -> Result<Self, Error> {
        self.transport.client_tls = Some(tls.open()?);
        Ok(self)
    }

    // For the command line and the console, and no part of the API.
    #[doc(hidden)]
    pub fn transport(&mut self) -> &mut Transport {
        &mut self.transport
    }

    #[doc(hidden)]
    pub fn addresses(&self) -> Result<Vec<&str>, Error> {
        let list = &self.name_servers;
        let addresses: Vec<_> = list.split([';', ',']).map(str::trim).filter(|address| !address.is_empty()).collect();
        let is_address =
            |address: &&str| sprocket_protocol::host_and_port(address).is_ok_and(|(host, _)| !host.is_empty());
        if addresses.is_empty() || !addresses.iter().all(is_address) {
            let reason = format!("the name servers are {list:?}, but must be HOST:PORT, separated by ;");
            return Err(Error::invalid(reason));
        }
        Ok(addresses)
    }
}

// Only the TLS settings are shared, and those are replaced whole.
impl UnwindSafe for Endpoint {}
impl RefUnwindSafe for Endpoint {}

impl<T: AsRef<str>> From<T> for Endpoint {
    fn from(name_servers: T) -> Self {
        Self::new(name_servers.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_servers_are_separated_by_semicolons_or_commas() {
        assert_eq!(Endpoint::new("a:1; b:2,[::1]:3;").addresses().unwrap(), ["a:1", "b:2", "[::1]:3"]);
        for bad in ["", ";", "a", ":1", "a:1;b", "a:65536"] {
            assert!(Endpoint::new(bad).addresses().is_err(), "{bad:?}");
        }
    }
}
