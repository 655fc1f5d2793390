//! Multiplexed connections, with requests in both directions. This crate does not know what any request means.
//!
//! Each connection is one task. It reads what the socket has, hands each request to a [`Service`] in place, and
//! writes the replies in one go. A service that must wait takes a [`Responder`] and answers later, from any thread.
//! When too much is unsent or unanswered, the connection stops reading. Where a server has several network threads, a
//! connection is on one at a time, and may move between two reads.
//!
//! A [`Server`] accepts connections and a [`Link`] makes one; either way the other end is a [`Peer`]. A
//! [`Transport`] adds TLS, signatures and the proof by which the nodes of a cluster know each other. Ports,
//! connection limits and TLS are `sprocket_net`'s.

mod call;
mod connection;
mod context;
mod http2;
mod link;
mod outbox;
mod peer;
mod proof;
mod server;
mod tls_only;

pub use call::{Call, Deferred, Responder, Service};
pub use http2::{Http2Connection, Http2Service, Task};
pub use link::Link;
pub use outbox::ZeroCopy;
pub use peer::{CallError, InFlight, Peer, PeerId, Response};
pub use server::Server;
pub use sprocket_net::{
    BindError, ClientTls, Limits, Listener, MAX_SERVERS, MAX_SMALL_REPLY, NetworkThreads, ServerList, ServerTls,
    Target, TlsError, Transport,
};
