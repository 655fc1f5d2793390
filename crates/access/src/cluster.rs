//! Who counts as a node of the cluster.

use std::net::IpAddr;

use sprocket_protocol::{Refusal, Status};

use crate::{AllowList, Secret};

/// Sprocket's nodes prove a shared secret. Apache's cannot, and are known by their addresses.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    secret: Option<Secret>,
    addresses: AllowList,
}

impl Cluster {
    pub fn new(secret: Option<Secret>, addresses: AllowList) -> Self {
        Self { secret, addresses }
    }

    /// Whether anybody may act as a node.
    pub fn is_open(&self) -> bool {
        self.secret.is_none() && self.addresses.is_empty()
    }

    pub fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    pub fn lists(&self, address: IpAddr) -> bool {
        self.addresses.contains(address)
    }

    /// What a stranger is told at a door for nodes.
    pub fn turn_away(address: IpAddr) -> Refusal {
        Status::NO_PERMISSION.because(format_args!(
            "{address} is not known as a node of this cluster: give it the same clusterSecret, or list it in \
             clusterAllowedAddresses"
        ))
    }
}
