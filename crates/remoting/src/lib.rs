//! Multiplexed connections, with requests in both directions. This crate does not know what any request means.
//!
//! Each connection is one task. It reads what the socket has, hands each request to a [`Service`] in place, and
//! writes the replies in one go. A service that must wait takes a [`Responder`] and answers later, from any thread.
//! When too much is unsent or unanswered, the connection stops reading.
//!
//! A [`Server`] accepts connections and a [`Link`] makes one; either way the other end is a [`Peer`]. A
//! [`Transport`] adds TLS, signatures and the proof by which the nodes of a cluster know each other.

mod accept;
mod call;
mod connection;
mod descriptors;
mod large_frames;
mod link;
mod outbox;
mod outsiders;
mod peer;
mod places;
mod proof;
mod server;
mod stream;
mod tls;
mod transport;
mod unsent;

pub use call::{Call, Deferred, Responder, Service};
pub use descriptors::Descriptor;
pub use link::Link;
pub use outbox::Shortcut;
pub use outsiders::Outsiders;
pub use peer::{CallError, Peer, PeerId, Response, Weight};
pub use server::{BindError, Limits, Listener, Server, reachable};
pub use stream::Stream;
pub use tls::{ClientCertificates, ClientTls, KeyFiles, ServerTls, TlsError, Trust};
pub use transport::Transport;
pub use unsent::MAX_SMALL_REPLY;
