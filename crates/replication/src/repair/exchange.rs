//! Asking another replica for part of its log, and answering.
//!
//! ```text
//! the one that connects   i64 -1, and a `Hello` with `repair` set
//! the one that asks       an `Ask`
//! the one that answers    an `Answer`, and with a chunk an i32 length and its records
//! ```
//!
//! The one that connects asks, unless it has made an offer.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{MASTER_ID, ReplicaId};
use sprocket_store::RepairChunk;
use tokio::time::{Instant, sleep};

use super::Repairer;
use super::peers::Contact;
use crate::error::ConnectionError;
use crate::handshake::{Hello, RepairHello};
use crate::stream::{GREETING, Protocol, WireReader, connect, write_message, write_offset, write_sized};
use crate::{Host, Mode, Net, Wire};

const MAX_MESSAGE_SIZE: usize = 256 << 10;
/// An offer that is not taken up within this is made anew, which is how a master that has vanished is noticed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const OFFER_EVERY: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Ask {
    offset: LogOffset,
    length: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    #[serde(rename = "excerpt")]
    Chunk(RepairChunk),
    /// As in a `HandshakeReply`, so that a refusal at the port reads the same.
    NotNow(String),
}

/// A connection on which this replica asks.
pub(super) struct Source<W> {
    wire: W,
    file_size: u64,
}

impl<W: Wire> Source<W> {
    /// See [`sprocket_store::Store::read_chunk`].
    pub(super) async fn ask(&self, offset: LogOffset, length: u64) -> Result<RepairChunk, ConnectionError> {
        write_message(&self.wire, &Ask { offset, length }).await?;
        let mut reader = WireReader::new(&self.wire, ANSWER_TIMEOUT);
        match reader.message(MAX_MESSAGE_SIZE).await? {
            Answer::NotNow(cause) => Err(ConnectionError::Transient(cause)),
            Answer::Chunk(chunk) if chunk.log_summary.file_size != self.file_size => {
                Err(ConnectionError::Transient("its mappedFileSizeCommitLog differs".into()))
            }
            Answer::Chunk(chunk) => Ok(RepairChunk { bytes: reader.sized(RepairChunk::MAX_SIZE).await?, ..chunk }),
        }
    }
}

impl<N: Net, H: Host> Repairer<'_, N, H> {
    pub(super) async fn reach(&self, id: ReplicaId, contact: &Contact) -> Result<Source<N::Wire>, ConnectionError> {
        let wire = match contact {
            Contact::Address(address, store) => self.greet(address, store.clone(), None).await?,
            Contact::Apache(_) => {
                return Err(ConnectionError::Transient("Apache's broker answers no questions".into()));
            }
            Contact::Offer => {
                self.offers.borrow_mut().remove(&id).ok_or(ConnectionError::Transient("it is not connected".into()))?
            }
        };
        Ok(Source { wire, file_size: self.store.log_summary().file_size })
    }

    /// Keeps an offer for the next time.
    pub(super) fn release(&self, id: ReplicaId, contact: &Contact, Source { wire, .. }: Source<N::Wire>) {
        if *contact == Contact::Offer {
            self.offers.borrow_mut().entry(id).or_insert(wire);
        }
    }

    /// Serves a connection that has come in for repairs.
    pub(crate) async fn serve_repairs(
        &self,
        wire: N::Wire,
        unread: Vec<u8>,
        id: ReplicaId,
        RepairHello { group, store, is_offer }: RepairHello,
    ) -> Result<(), ConnectionError> {
        let refusal = if group != self.config.broker_name {
            format!("the brokerName at that address is {:?}", self.config.broker_name)
        } else if store.is_some_and(|store| store != self.repairs.own_store) {
            "another store is at that address now".into()
        } else if !is_offer {
            self.answer_all(WireReader { wire: &wire, unread, timeout: IDLE_TIMEOUT }).await;
            return Ok(());
        } else if self.config.mode.election().is_some() {
            "enableControllerMode is set on one of the two only".into()
        } else {
            self.remember_slave(id).await?;
            self.offers.borrow_mut().insert(id, wire);
            self.repairs.wake.notify_one();
            return Ok(());
        };
        write_message(&wire, &Answer::NotNow(refusal)).await?;
        // Closing on unread bytes could cost it the refusal.
        let _ = WireReader { wire: &wire, unread, timeout: ANSWER_TIMEOUT }.sized(MAX_MESSAGE_SIZE).await;
        Ok(())
    }

    /// Keeps a slave with a fixed role at its master's disposal. Its failures are those of following, and logged there.
    pub(crate) async fn keep_offering(&self) -> Infallible {
        let Mode::Slave { id } = self.config.mode else { return std::future::pending().await };
        loop {
            let began = Instant::now();
            if let Some(Contact::Address(address, _)) = self.repairs.peers().unwrap_or_default().get(&MASTER_ID)
                && let Ok(wire) = self.greet(address, None, Some(id)).await
            {
                self.answer_all(WireReader::new(&wire, IDLE_TIMEOUT)).await;
            }
            sleep(OFFER_EVERY.saturating_sub(began.elapsed())).await;
        }
    }

    async fn greet(
        &self,
        address: &str,
        store: Option<String>,
        offers_as: Option<ReplicaId>,
    ) -> Result<N::Wire, ConnectionError> {
        let wire = connect(self.net, address, Protocol::Sprocket).await?;
        let repair = Some(RepairHello { group: self.config.broker_name.clone(), store, is_offer: offers_as.is_some() });
        write_offset(&wire, GREETING).await?;
        write_message(&wire, &Hello { id: offers_as.unwrap_or_default(), repair, ..Hello::default() }).await?;
        Ok(wire)
    }

    /// Until the connection ends, which is the other side's to report.
    async fn answer_all(&self, mut reader: WireReader<'_, N::Wire>) {
        while let Ok(Ask { offset, length }) = reader.message(MAX_MESSAGE_SIZE).await {
            let _turn = self.answering.acquire().await;
            let is_copying = Rc::strong_count(&self.copying) > 1;
            let (answer, records) = match self.on_store(move |store| store.read_chunk(offset, length)).await {
                Ok(mut chunk) => {
                    let records = std::mem::take(&mut chunk.bytes);
                    (Answer::Chunk(RepairChunk { is_copying, ..chunk }), records)
                }
                Err(error) => (Answer::NotNow(error.to_string()), Vec::new()),
            };
            if write_message(reader.wire, &answer).await.is_err() || write_sized(reader.wire, &records).await.is_err() {
                return;
            }
        }
    }
}
