//! TCP connections, whatever they carry: remoting's frames, the replication stream or HTTP.
//!
//! An [`Acceptor`] takes over [`Listener`]s. It gives each connection a [`ConnectionSlot`] within the [`Limits`], checks
//! its address or the one that a proxy's header names, does the TLS handshake if the client begins one, and hands on a
//! [`Stream`]. [`Stream::connect`] is the other end. A server with several [`NetworkThreads`] has a [`Balancer`] say
//! which of them serves the stream. [`FramePools`] bound the memory of its large requests, and [`Unsent`] that of its
//! replies.
//!
//! A [`ServerList`] finds the servers behind host names, each a [`Target`] to connect to.
//!
//! A [`Transport`] holds a process's certificates and the cluster's secret, which nodes prove to each other in a
//! [`Challenge`].

mod acceptor;
mod balancer;
mod buffered;
mod cluster_proof;
mod connection_limits;
mod descriptors;
mod disallowed;
mod dns;
mod large_frames;
mod listener;
mod proxy_protocol;
mod server_list;
mod stream;
mod threads;
mod tls;
mod transport;
mod unsent;

pub use acceptor::{Acceptor, Limits};
pub use balancer::{Assignment, Balancer};
pub use buffered::BufferedStream;
pub use cluster_proof::{Challenge, ProofFailure};
pub use connection_limits::{ConnectionSlot, UNFINISHED_GRACE};
pub use descriptors::Descriptor;
pub use large_frames::{FramePermit, FramePools, LargeFrame, MAX_SMALL_FRAME, Overdue};
pub use listener::{BindError, Listener, reachable};
pub use server_list::{MAX_SERVERS, ServerList, Target};
pub use stream::Stream;
pub use threads::{NetworkThreads, run_on};
pub use tls::{ClientTls, ServerTls, TlsError, TlsSession};
pub use transport::Transport;
pub use unsent::{MAX_SMALL_REPLY, Reservation, UNREAD_GRACE, Unsent};
