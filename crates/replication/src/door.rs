//! The replication port, in any role. It tells slaves from replicas that come for a repair.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::select_all;
use sprocket_protocol::LogOffset;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};

use crate::agreement::Hello;
use crate::error::Trouble;
use crate::repair::Repairer;
use crate::stream::{GREETING, Inbox, MAX_CONNECTIONS, OWN_PACE};
use crate::{Host, Net, Wire};

const MAX_HELLO_SIZE: usize = 256 << 10;
/// How long accepting rests after it has failed, as it does when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Door<W> {
    arriving: mpsc::Sender<Arrival<W>>,
    arrived: Mutex<mpsc::Receiver<Arrival<W>>>,
}

/// A slave that has introduced itself.
pub(crate) struct Arrival<W> {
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

impl<W: Wire> Door<W> {
    pub(crate) fn new() -> Self {
        let (arriving, arrived) = mpsc::channel(1);
        Self { arriving, arrived: arrived.into() }
    }

    /// Safe to cancel.
    pub(crate) async fn next_slave(&self) -> Arrival<W> {
        self.arrived.lock().await.recv().await.expect("the door has a sender")
    }

    pub(crate) async fn keep<N: Net<Wire = W>>(&self, repairer: &Repairer<'_, N, impl Host>) -> Infallible {
        let mut connections = Vec::new();
        loop {
            tokio::select! {
                biased;
                () = first_to_end(&mut connections) => {}
                accepted = repairer.net.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((wire, address)) => connections.push(Box::pin(async move {
                        if let Err(trouble) = self.let_in(wire, &address, repairer).await {
                            tracing::warn!("cannot serve the replica at {address}: {trouble}");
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

    async fn let_in<N: Net<Wire = W>>(
        &self,
        wire: W,
        address: &str,
        repairer: &Repairer<'_, N, impl Host>,
    ) -> Result<(), Trouble> {
        let mut inbox = Inbox::new(&wire, OWN_PACE.timeout);
        let opening = match inbox.offset().await? {
            GREETING => match inbox.message(MAX_HELLO_SIZE).await? {
                Hello { id, repair: Some(hello), .. } => {
                    let unread = inbox.unread;
                    return repairer.welcome(wire, unread, id, hello).await;
                }
                hello => Opening::Sprocket(Box::new(hello)),
            },
            claimed => Opening::Apache(claimed),
        };
        // Nobody takes it while this replica is no master.
        let arrival = Arrival { unread: inbox.unread, wire, address: address.into(), opening };
        let _ = timeout(OWN_PACE.timeout, self.arriving.send(arrival)).await;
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
