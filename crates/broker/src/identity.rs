//! What the broker is called, and where clients are told to find it.

use std::net::{IpAddr, SocketAddr};

use sprocket_protocol::Name;
use sprocket_protocol::bodies::MessageQueue;
use sprocket_settings::ListenerAddresses;

#[derive(Clone, Debug)]
pub struct Identity {
    pub cluster: Name,
    pub name: Name,
    /// As registered with the name servers: `host:port`.
    pub address: String,
    /// The same for slaves.
    pub replication_address: String,
    /// What the clients of named listeners are told in place of `address`.
    pub listeners: ListenerAddresses,
    /// The IP address and port of `address`. `None` if each client is told the IP address that it connected to.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Identity {
    /// The address to tell a client that connected to `local_address`, on this listener.
    pub fn address_for(&self, listener: Option<&str>, local_address: SocketAddr) -> String {
        let advertised = listener.and_then(|name| self.listeners.get(name));
        advertised.map_or_else(|| self.address.clone(), |address| address.completed(local_address.ip()))
    }

    /// The address in records and message ids, for a client that connected to `local_address`.
    pub fn store_host(&self, local_address: SocketAddr) -> SocketAddr {
        SocketAddr::new(self.ip.unwrap_or(local_address.ip()), self.port)
    }

    pub fn queue(&self, topic: &Name, queue_id: u32) -> MessageQueue {
        MessageQueue { broker_name: self.name.clone(), queue_id, topic: topic.clone() }
    }
}
