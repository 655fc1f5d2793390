//! The slave's end of a connection: making sure that the master's log begins with its own, and then following it.

use std::ops::Range;
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{Epoch, ReplicaId};
use sprocket_protocol::escape::EscapeControls;
use sprocket_store::{Error, LogSummary, StateTransfer};
use tokio::time::{Instant, sleep, timeout};

use crate::error::ConnectionError;
use crate::frame_reader::FrameReader;
use crate::handshake::{self, HandshakeReply, Hello, OverlapChecksum};
use crate::identity::Identity;
use crate::master::ANNOUNCE_AFTER;
use crate::replica::ReplicaTask;
use crate::stream::{GREETING, Protocol, SPROCKET_STREAM, WireReader, connect, write_message, write_offset};
use crate::{Fatal, Host, Link, Master, Net, Replica};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A state transfer holds the master's whole state.
const MAX_REPLY_SIZE: usize = 1 << 30;
const FOR_EVER: LogOffset = LogOffset(u64::MAX);

/// What a slave says of itself, beyond its log.
#[derive(Clone, Copy)]
pub(crate) struct FollowRequest {
    pub(crate) id: ReplicaId,
    pub(crate) epoch: Option<Epoch>,
    pub(crate) is_damaged: bool,
    /// `false` while the controller counts on this log.
    pub(crate) may_start_over: bool,
}

impl<N: Net, H: Host> ReplicaTask<'_, N, H> {
    /// The life of a slave whose role is fixed.
    pub(crate) async fn run_slave(&self, id: ReplicaId) -> Result<(), Fatal> {
        let request = FollowRequest { id, epoch: None, is_damaged: false, may_start_over: true };
        let leaving = || self.until_leaving();
        while !*self.replica.is_leaving.borrow() {
            let follow = async {
                let locate = async { self.host.locate_master().await.map_err(ConnectionError::Transient) };
                let Master { replication_address: address, apache_log } = unless(leaving(), locate).await?;
                let (found, is_apache) = (Some(address.clone()), apache_log.is_some());
                let note =
                    move |it: &mut Identity| (it.master_address, it.is_master_apache) = (found.clone(), is_apache);
                self.update_identity(note).await?;
                self.replica.repairs.set_master(&self.replica.store, &self.replica.identity.get());
                match apache_log {
                    Some(log) => self.follow_apache(&address, log, leaving).await,
                    None => self.follow_sprocket(&address, request, leaving).await,
                }
            };
            let ended = follow.await;
            if !*self.replica.is_leaving.borrow() {
                self.log_unless_fatal(ended)?;
                let _ = timeout(RETRY_AFTER, leaving()).await;
            }
        }
        Ok(())
    }

    pub(crate) fn log_unless_fatal(&self, ended: Result<(), ConnectionError>) -> Result<(), Fatal> {
        self.replica.store.check_running()?;
        match ended {
            Ok(()) => {}
            Err(ConnectionError::Fatal(fatal)) => return Err(fatal),
            Err(error) => tracing::warn!("cannot follow the master: {error}; retrying"),
        }
        Ok(())
    }

    /// Follows over one connection. `interruption` ends that, but never in the middle of a change to the store.
    pub(crate) async fn follow_sprocket<I: Future>(
        &self,
        address: &str,
        request: FollowRequest,
        interruption: impl Fn() -> I,
    ) -> Result<(), ConnectionError> {
        let (replica, own) = (self.replica, self.replica.store.log_summary());
        let wire = unless(interruption(), connect(self.net, address, Protocol::Sprocket)).await?;
        let mut reader = WireReader::new(&wire, SPROCKET_STREAM.timeout);
        let greet = async {
            write_offset(&wire, GREETING).await?;
            write_message(&wire, &hello(replica, request, own.clone())).await?;
            Ok(reader.message(MAX_REPLY_SIZE).await?)
        };
        match unless(interruption(), greet).await? {
            HandshakeReply::Follow { transfer: Some(_), .. } if own.has_missed_records && !request.may_start_over => {
                return Err(ConnectionError::Transient(
                    "it must leave the in-sync set before it takes the state anew".into(),
                ));
            }
            HandshakeReply::Follow { checksum, transfer } => {
                let shared = unless(interruption(), self.check(address, checksum)).await?;
                self.truncate_and_install(shared, transfer.map(checked).transpose()?).await?;
            }
            HandshakeReply::Afresh { .. } if !own.is_empty() && !request.may_start_over => {
                return Err(ConnectionError::Transient(
                    "it must leave the in-sync set before it copies the log anew".into(),
                ));
            }
            HandshakeReply::Afresh { start, transfer }
                if start.0.is_multiple_of(own.file_size) && start <= transfer.at =>
            {
                // This log may have the only whole copy of a record.
                unless(interruption(), self.repairer.have_checked(address, start.max(own.start)..own.end)).await?;
                tracing::info!("copying the master's log from its start, at offset {start}");
                let transfer = checked(transfer)?;
                self.on_store_exclusively(move |store| store.reset_and_install_state(transfer, start)).await?;
            }
            HandshakeReply::Afresh { start, .. } => {
                return Err(ConnectionError::Transient(format!("no log can start at {start}")));
            }
            HandshakeReply::GiveBack(checksum) => {
                let from = unless(interruption(), self.check(address, checksum)).await?;
                tracing::info!("giving the master back the log from offset {from}, which it has lost");
                match unless(interruption(), self.ship(reader, Protocol::Sprocket, from, |_| Ok(()))).await? {}
            }
            HandshakeReply::NotNow(cause) => return Err(ConnectionError::Transient(cause)),
            HandshakeReply::Diverged(cause) => return Err(Fatal::Diverged(cause.escape_controls().to_string()).into()),
            HandshakeReply::FileSize(masters) => return Err(Fatal::FileSize { ours: own.file_size, masters }.into()),
        }
        let end = replica.store.marks().written;
        let frames = FrameReader::new(reader, Protocol::Sprocket, end);
        let follow = async {
            // The first offset counts as an acknowledgement.
            if replica.config.syncs {
                self.on_store(|store| store.sync()).await?;
            }
            write_offset(&wire, end).await?;
            self.follow(address, frames).await
        };
        let ended = unless(interruption(), follow).await;
        match &ended {
            // The master ships its log unread, so it has to be told.
            Err(ConnectionError::Store(Error::BadCopy { offset, .. })) => {
                unless(interruption(), self.repairer.have_checked(address, *offset..*offset + 1)).await?;
            }
            Err(ConnectionError::Store(Error::QueueOffsetReused(offset))) => self.forget_lost_message(*offset).await?,
            _ => {}
        }
        ended
    }

    /// The master's record at `offset` has the queue offset of a message that it has lost, and this replica has not.
    async fn forget_lost_message(&self, offset: LogOffset) -> Result<(), ConnectionError> {
        if self.derived_again_at.get() != Some(offset) {
            let now = self.host.now();
            self.on_store_exclusively(move |store| store.derive_again(now)).await?;
            self.derived_again_at.set(Some(offset));
        } else if self.replica.config.mode.election().is_some() {
            // The message is in the log itself, so this store is a copy from before it was given up.
            self.on_store(|store| store.note_repair()).await?;
        } else {
            return Err(Fatal::Diverged(handshake::has_lost_message(offset)).into());
        }
        Ok(())
    }

    /// Apache's stream has no handshake, so we ask for a little of what we have already, and compare.
    async fn follow_apache<I: Future>(
        &self,
        address: &str,
        masters: Range<LogOffset>,
        interruption: impl Fn() -> I,
    ) -> Result<(), ConnectionError> {
        let mut own = self.replica.store.log_summary();
        if own.is_empty() || own.transferred_state_at.is_some() {
            if !masters.start.0.is_multiple_of(own.file_size) {
                return Err(ConnectionError::Transient("its mappedFileSizeCommitLog differs".into()));
            }
            if own.own_from.is_some() || own.start != masters.start {
                self.on_store_exclusively(move |store| store.mirror_afresh(masters.start)).await?;
                own = self.replica.store.log_summary();
            }
        } else if own.end > masters.end {
            return Err(Fatal::Diverged(handshake::longer_than_master(own.end, masters.end)).into());
        } else if own.end < masters.start {
            return Err(Fatal::Diverged(handshake::behind_master(own.end, masters.start)).into());
        }

        let overlap = handshake::overlap([own.start, masters.start], own.end);
        let wire = unless(interruption(), connect(self.net, address, Protocol::Apache)).await?;
        let reader = WireReader::new(&wire, self.replica.config.apache_stream.timeout);
        let read_overlap = FrameReader::from_apache(reader, overlap.clone(), masters.end > LogOffset(0));
        let mut frames = unless(interruption(), async { Ok(read_overlap.await?) }).await?;
        let compared = overlap.clone();
        let ours = self.on_store(move |store| store.log_bytes(compared)).await?;
        if !frames.pending.drain(..ours.len()).eq(ours) {
            self.on_store(move |store| store.check_log(overlap)).await?;
            return Err(Fatal::Diverged(handshake::different_before(own.end)).into());
        }
        if own.own_from.is_some() {
            self.on_store_exclusively(|store| store.become_mirror()).await?;
        }
        unless(interruption(), self.follow(address, frames)).await
    }

    /// Returns how far the two logs are the same.
    async fn check(&self, address: &str, checksum: OverlapChecksum) -> Result<LogOffset, ConnectionError> {
        let range = checksum.range.clone();
        let is_same = self.on_store(move |store| checksum.matches(store)).await.unwrap_or(false)
            || self.repairer.has_same_records(address, range.clone()).await?;
        if is_same { Ok(range.end) } else { Err(Fatal::Diverged(handshake::different_before(range.end)).into()) }
    }

    async fn truncate_and_install(
        &self,
        shared: LogOffset,
        transfer: Option<StateTransfer>,
    ) -> Result<(), ConnectionError> {
        let (end, now) = (self.replica.store.marks().written, self.host.now());
        if shared < end {
            if self.replica.config.mode.election().is_none() {
                return Err(ConnectionError::Transient("it asks for a cut, which only an elected master may".into()));
            }
            tracing::info!("cutting the log back from offset {end} to {shared}, where the master's parts from it");
            self.on_store_exclusively(move |store| store.truncate(shared, now)).await?;
        }
        if let Some(transfer) = transfer {
            self.on_store_exclusively(move |store| store.install_state(transfer)).await?;
        }
        Ok(())
    }

    async fn follow(&self, address: &str, frames: FrameReader<'_, N::Wire>) -> Result<(), ConnectionError> {
        let (store, state) = (&self.replica.store, &self.replica.state);
        let from = store.marks().written;
        self.update_identity(|identity| identity.was_master = false).await?;
        let announce = async {
            sleep(ANNOUNCE_AFTER).await;
            tracing::info!("following the master at {address} from offset {from}");
            std::future::pending().await
        };
        state.lock().master = Some(Link::new(address, from, Instant::now()));
        state.lock().has_followed = true;
        let _linked = Unlink(self.replica);
        tokio::select! {
            biased;
            ended = self.receive(frames, FOR_EVER) => ended,
            never = announce => never,
        }
    }
}

struct Unlink<'a>(&'a Replica);

impl Drop for Unlink<'_> {
    fn drop(&mut self) {
        self.0.state.lock().master = None;
    }
}

fn hello(
    replica: &Replica,
    FollowRequest { id, epoch, is_damaged, .. }: FollowRequest,
    log_summary: LogSummary,
) -> Hello {
    let Identity { store, run, .. } = replica.identity.get();
    Hello { group: replica.config.broker_name.clone(), store, id, run, epoch, log_summary, is_damaged, repair: None }
}

fn checked(transfer: StateTransfer) -> Result<StateTransfer, ConnectionError> {
    if transfer.is_sound() {
        Ok(transfer)
    } else {
        Err(ConnectionError::Transient("the state that it sent is invalid".into()))
    }
}

async fn unless<T>(
    interruption: impl Future,
    work: impl Future<Output = Result<T, ConnectionError>>,
) -> Result<T, ConnectionError> {
    tokio::select! {
        biased;
        _ = interruption => Err(ConnectionError::Transient("its role has changed".into())),
        done = work => done,
    }
}
