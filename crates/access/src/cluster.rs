//! Who counts as a node of the cluster.

use std::net::IpAddr;
use std::sync::Arc;

use sprocket_protocol::{Refusal, Status};

use crate::{Accounts, AllowList, Secret};

/// Sprocket's nodes prove a shared secret. Apache's cannot, and are known by their addresses.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    secret: Option<Secret>,
    addresses: AllowList,
    accounts: Option<Arc<Accounts>>,
}

impl Cluster {
    pub fn new(secret: Option<Secret>, addresses: AllowList) -> Self {
        Self { secret, addresses, accounts: None }
    }

    /// Access control closes the cluster, and the addresses that the accounts trust with everything count as nodes.
    pub fn with_accounts(self, accounts: Option<Arc<Accounts>>) -> Self {
        Self { accounts, ..self }
    }

    /// Whether anybody may act as a node.
    pub fn is_open(&self) -> bool {
        self.secret.is_none() && self.addresses.is_empty() && self.accounts.is_none()
    }

    pub fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    /// Whether it is in `clusterAllowedAddresses`.
    pub fn lists(&self, address: IpAddr) -> bool {
        self.addresses.contains(address)
    }

    /// Whether it is in that or, at this moment, in `globalWhiteRemoteAddresses`.
    pub fn knows(&self, address: IpAddr) -> bool {
        self.lists(address) || self.accounts.as_ref().is_some_and(|accounts| accounts.trusts(address))
    }

    /// Whether a peer that has not proved the secret may act as a node.
    pub fn check(&self, address: IpAddr) -> Result<(), Refusal> {
        if self.is_open() || self.knows(address) { Ok(()) } else { Err(Self::refusal(address)) }
    }

    pub(crate) fn refusal(address: IpAddr) -> Refusal {
        Status::NO_PERMISSION.because(format_args!(
            "{address} is not known as a node of this cluster: if it is one, give every node the same clusterSecret, \
             or list it in clusterAllowedAddresses"
        ))
    }
}
