//! The replication port, in any role. It tells slaves from replicas that come for a repair.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use sprocket_protocol::LogOffset;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};

use crate::error::ConnectionError;
use crate::handshake::Hello;
use crate::repair::Repairer;
use crate::stream::{GREETING, MAX_CONNECTIONS, SPROCKET_STREAM, WireReader};
use crate::{Host, Net, Wire};

const MAX_HELLO_SIZE: usize = 256 << 10;
/// How long accepting rests after it has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Listener<W> {
    sender: mpsc::Sender<IncomingSlave<W>>,
    receiver: Mutex<mpsc::Receiver<IncomingSlave<W>>>,
}

/// A slave that has introduced itself.
pub(crate) struct IncomingSlave<W> {
    pub(crate) wire: W,
    pub(crate) address: String,
    pub(crate) opening: Opening,
    pub(crate) unread: Vec<u8>,
}

pub(crate) enum Opening {
    Sprocket(Box<Hello>),
    /// With where it says that its log ends.
    Apache(LogOffset),
}

impl<W: Wire> Listener<W> {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { sender, receiver: receiver.into() }
    }

    /// Safe to cancel.
    pub(crate) async fn next_slave(&self) -> IncomingSlave<W> {
        self.receiver.lock().await.recv().await.expect("the listener has a sender")
    }

    pub(crate) async fn run<N: Net<Wire = W>>(&self, repairer: &Repairer<'_, N, impl Host>) -> Infallible {
        let mut connections = Vec::new();
        loop {
            tokio::select! {
                biased;
                () = first_to_end(&mut connections) => {}
                accepted = repairer.net.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((wire, address)) => connections.push(Box::pin(async move {
                        if let Err(error) = self.read_opening(wire, &address, repairer).await {
                            tracing::warn!("cannot serve the replica at {address}: {error}");
                        }
                    })),
                    Err(cause) => {
                        tracing::warn!("cannot accept a replica's connection: {cause}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    }

    async fn read_opening<N: Net<Wire = W>>(
        &self,
        wire: W,
        address: &str,
        repairer: &Repairer<'_, N, impl Host>,
    ) -> Result<(), ConnectionError> {
        let mut reader = WireReader::new(&wire, SPROCKET_STREAM.timeout);
        let opening = match reader.offset().await? {
            GREETING => match reader.message(MAX_HELLO_SIZE).await? {
                Hello { id, repair: Some(hello), .. } => {
                    let unread = reader.unread;
                    return repairer.serve_repairs(wire, unread, id, hello).await;
                }
                hello => Opening::Sprocket(Box::new(hello)),
            },
            claimed => Opening::Apache(claimed),
        };
        // Nobody takes it while this replica is no master.
        let incoming = IncomingSlave { unread: reader.unread, wire, address: address.into(), opening };
        let _ = timeout(SPROCKET_STREAM.timeout, self.sender.send(incoming)).await;
        Ok(())
    }
}

/// Polls them in their order. A `watch` channel wakes its receivers in a random one, which no simulation could replay.
pub(crate) async fn first_to_end<F: Future + Unpin>(all: &mut Vec<F>) -> F::Output {
    if all.is_empty() {
        return std::future::pending().await;
    }
    let (output, index, _) = select_all(all.iter_mut()).await;
    all.remove(index);
    output
}
