//! The master's end of a connection: finding out where the slave stands, and counting its acknowledgements.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{FeatureLevel, ReplicaId};
use sprocket_store::ReplicaFile;
use tokio::time::{Instant, sleep, timeout};

use crate::error::ConnectionError;
use crate::handshake::{self, HandshakeReply, Hello, OverlapChecksum, Plan};
use crate::listener::{IncomingSlave, Opening, first_to_end};
use crate::replica::ReplicaTask;
use crate::replica_state::Slave;
use crate::stream::{MAX_CONNECTIONS, Protocol, SPROCKET_STREAM, WireReader, write_message};
use crate::{Fatal, Host, Link, Mode, Net, Replica, Role};

/// A connection that fails at once is no news, so one is announced only when it has lasted this long.
pub(crate) const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(1);
const NOT_ADMITTED: &str = "as far as the master knows, the controller does not hear from the slave";

impl<N: Net, H: Host> ReplicaTask<'_, N, H> {
    /// The life of a master whose role is fixed.
    pub(crate) async fn run_master(&self) -> Result<(), Fatal> {
        let serve = async {
            tokio::select! {
                biased;
                () = self.until_leaving() => return Ok(()),
                ended = self.await_slave_reports() => ended?,
            }
            tokio::select! {
                biased;
                () = self.until_leaving() => {}
                never = self.keep_raising_feature_level() => match never {},
            }
            self.drain().await;
            Ok(())
        };
        tokio::select! {
            biased;
            served = serve => served,
            fatal = self.serve_slaves() => Err(fatal),
        }
    }

    /// Cancelling it closes their connections.
    pub(crate) async fn serve_slaves(&self) -> Fatal {
        let mut connections = Vec::new();
        loop {
            tokio::select! {
                biased;
                (from, Err(error)) = first_to_end(&mut connections) => match error {
                    ConnectionError::Fatal(fatal) => return fatal,
                    error => {
                        tracing::warn!("the slave on {} is gone: {error}", host(from));
                        self.host.progressed();
                    }
                },
                incoming = self.listener.next_slave(), if connections.len() < MAX_CONNECTIONS => {
                    connections.push(Box::pin(self.serve_slave(incoming)));
                }
            }
        }
    }

    async fn serve_slave(&self, incoming: IncomingSlave<N::Wire>) -> (String, Result<Infallible, ConnectionError>) {
        let IncomingSlave { wire, address, opening, unread } = incoming;
        let reader = |timeout| WireReader { wire: &wire, unread, timeout };
        let ended = match opening {
            Opening::Sprocket(hello) => self.serve_sprocket(reader(SPROCKET_STREAM.timeout), &address, *hello).await,
            Opening::Apache(claimed) => {
                self.serve_apache(reader(self.replica.config.apache_stream.timeout), &address, claimed).await
            }
        };
        (address, ended)
    }

    async fn serve_apache(
        &self,
        reader: WireReader<'_, N::Wire>,
        address: &str,
        claimed: LogOffset,
    ) -> Result<Infallible, ConnectionError> {
        let replica = self.replica;
        if replica.config.mode.election().is_some() {
            return Err(ConnectionError::Transient("Apache's slaves cannot follow an elected master".into()));
        }
        self.take_apache_report(address, claimed).await?;
        let (start, shipped) = (replica.store.marks().start, replica.state.lock().shipped);
        let from = if claimed == LogOffset(0) { start } else { claimed };
        if from < start {
            return Err(ConnectionError::Transient(format!(
                "{}; empty its store",
                handshake::behind_master(claimed, start)
            )));
        }
        if self.has_diverged(address, claimed, claimed > shipped).await? {
            return Err(ConnectionError::Transient(format!(
                "its log ends at offset {claimed}, with bytes that this master did not give it; \
                 empty its store, or promote it to keep the messages that this master lost"
            )));
        }
        let link = Link::new(address, from, Instant::now());
        // Apache's slaves read no state, so any level suits them.
        let max_feature_level = FeatureLevel::NEWEST;
        let registration =
            SlaveRegistration::new(replica, Slave { link, name: None, acked: LogOffset(0), max_feature_level });
        self.count_slaves().await?;
        // Anybody can claim an offset. Only what this connection has carried counts as acknowledged.
        let on_ack = |acked| self.take_ack(&registration, if acked > from { acked } else { LogOffset(0) });
        announced(address, from, self.ship(reader, Protocol::Apache, from, on_ack)).await
    }

    async fn serve_sprocket(
        &self,
        mut reader: WireReader<'_, N::Wire>,
        address: &str,
        hello: Hello,
    ) -> Result<Infallible, ConnectionError> {
        let replica = self.replica;
        let reply = match self.refusal_for(&hello) {
            Some(refusal) => refusal,
            None if !self.is_admitted_soon(hello.id).await => HandshakeReply::NotNow(NOT_ADMITTED.into()),
            None => {
                self.repairer.remember_slave(hello.id).await?;
                reader = self.take_sprocket_report(reader, &hello).await?;
                self.reply_to(&hello).await?
            }
        };
        write_message(reader.wire, &reply).await?;
        let (from, transferred_state_at) = match reply {
            HandshakeReply::Follow { checksum, transfer } => {
                (checksum.range.end, transfer.map(|transfer| transfer.at).or(hello.log_summary.transferred_state_at))
            }
            HandshakeReply::Afresh { start, transfer } => (start, Some(transfer.at)),
            HandshakeReply::NotNow(cause) | HandshakeReply::Diverged(cause) => {
                return Err(ConnectionError::Transient(cause));
            }
            HandshakeReply::FileSize(_) | HandshakeReply::GiveBack(_) => {
                return Err(ConnectionError::Transient("its mappedFileSizeCommitLog differs".into()));
            }
        };
        if reader.offset().await? != from {
            return Err(ConnectionError::Transient("it does not start where it was told to".into()));
        }

        let (link, name) = (Link::new(address, from, Instant::now()), Some((hello.id, hello.store)));
        let max_feature_level = hello.log_summary.max_feature_level;
        let registration = SlaveRegistration::new(replica, Slave { link, name, acked: from, max_feature_level });
        if let Some(set) = &mut replica.state.lock().in_sync {
            let (whole_at, end) = (transferred_state_at.unwrap_or_default(), replica.store.marks().written);
            set.connect(hello.id, hello.run, whole_at, end, Instant::now());
        }
        self.count_slaves().await?;
        self.take_ack(&registration, from)?;
        announced(
            address,
            from,
            self.ship(reader, Protocol::Sprocket, from, |acked| self.take_ack(&registration, acked)),
        )
        .await
    }

    /// The controller tells a master of a replica a moment after it has told that replica whom to follow.
    async fn is_admitted_soon(&self, id: ReplicaId) -> bool {
        let admission = async {
            while self.replica.state.lock().in_sync.as_ref().is_some_and(|set| !set.admits(id)) {
                sleep(ADMISSION_TIMEOUT / 50).await;
            }
        };
        timeout(ADMISSION_TIMEOUT, admission).await.is_ok()
    }

    async fn count_slaves(&self) -> Result<(), ConnectionError> {
        if let Mode::SyncMaster { .. } = self.replica.config.mode {
            let count = self.replica.state.lock().slaves.len();
            self.update_identity(move |identity| identity.most_slaves = identity.most_slaves.max(count)).await?;
        }
        Ok(())
    }

    /// An Apache slave that is ahead has diverged, and still has when this log grows past it. So it is remembered.
    async fn has_diverged(&self, address: &str, claimed: LogOffset, is_ahead: bool) -> Result<bool, ConnectionError> {
        const MAX_REMEMBERED: usize = 64;
        let slave = (host(address.into()), claimed);
        let look_up = self.on_store(move |store| {
            let mut known: Vec<(String, LogOffset)> =
                store.load_replica_file(ReplicaFile::Diverged)?.unwrap_or_default();
            let is_known = known.contains(&slave);
            if is_ahead && !is_known {
                known.insert(0, slave);
                known.truncate(MAX_REMEMBERED);
                store.save_replica_file(ReplicaFile::Diverged, &known)?;
            }
            Ok::<_, sprocket_store::Error>(is_known || is_ahead)
        });
        Ok(look_up.await?)
    }

    fn refusal_for(&self, hello: &Hello) -> Option<HandshakeReply> {
        let (config, file_size) = (&self.replica.config, self.replica.store.log_summary().file_size);
        let (level, supported) = (self.replica.store.feature_level(), hello.log_summary.max_feature_level);
        let epoch = match self.replica.role() {
            Role::Master { epoch } if epoch > 0 => Some(epoch),
            _ => None,
        };
        if hello.group != config.broker_name {
            Some(HandshakeReply::NotNow(format!(
                "the master's brokerName is {:?}, not {:.256?}",
                config.broker_name, hello.group
            )))
        } else if hello.epoch.is_some() != epoch.is_some() {
            Some(HandshakeReply::NotNow("enableControllerMode is set on one of the two only".into()))
        } else if hello.epoch != epoch {
            Some(HandshakeReply::NotNow("one of the two has yet to hear of the last election".into()))
        } else if supported < level {
            Some(HandshakeReply::NotNow(format!(
                "the master's log is at feature level {level}, and the slave supports only level {supported}; \
                 upgrade the slave, or remove its maxFeatureLevel"
            )))
        } else {
            (hello.log_summary.file_size != file_size).then_some(HandshakeReply::FileSize(file_size))
        }
    }

    async fn reply_to(&self, hello: &Hello) -> Result<HandshakeReply, ConnectionError> {
        let own = self.replica.store.log_summary();
        let (plan, starts) = (handshake::plan(&own, hello), [own.start, hello.log_summary.start]);
        let is_elected = hello.epoch.is_some();
        let reply = self.on_store(move |store| {
            Ok::<_, sprocket_store::Error>(match plan {
                Plan::Keep { until, needs_state } => {
                    // It may lie within padding, if records are lost around it. No slave can go on from there.
                    let around = is_elected.then(|| store.read_chunk(until, 0)).transpose()?;
                    let until = around.filter(|it| it.first_record().is_none()).map_or(until, |it| it.from.min(until));
                    let checksum = OverlapChecksum::of(store, handshake::overlap(starts, until))?;
                    HandshakeReply::Follow {
                        checksum,
                        transfer: needs_state.then(|| store.state_transfer()).transpose()?,
                    }
                }
                Plan::Afresh => HandshakeReply::Afresh { start: own.start, transfer: store.state_transfer()? },
                Plan::Diverged(cause) => HandshakeReply::Diverged(cause),
            })
        });
        Ok(reply.await?)
    }

    fn take_ack(&self, registration: &SlaveRegistration<'_>, acked: LogOffset) -> Result<(), ConnectionError> {
        let (replica, now) = (self.replica, Instant::now());
        let mut state = replica.state.lock();
        let replaced = || ConnectionError::Transient("it has connected again".into());
        let slave = state.slaves.get_mut(&registration.number).ok_or_else(replaced)?;
        slave.link.note(acked, now);
        slave.acked = slave.acked.max(acked);
        let (id, acked) = (slave.id(), slave.acked);
        match (&replica.config.mode, id, &mut state.in_sync) {
            (Mode::SyncMaster { .. }, ..) => {
                let reached = state.reached_by(replica.quorum(), |slave| slave.acked);
                state.replicated = state.replicated.max(reached.unwrap_or_default());
            }
            (_, Some(id), Some(set)) if !set.admits(id) => return Err(ConnectionError::Transient(NOT_ADMITTED.into())),
            (Mode::Elected(election), Some(id), Some(set)) => {
                set.acknowledge(id, acked, replica.store.marks().written, now);
                // Under load, this is the one moment at which a slave outside the set has all that it has.
                set.review(election.max_lag, now);
                replica.commit(&mut state);
            }
            _ => return Ok(()),
        }
        self.host.progressed();
        Ok(())
    }
}

/// A slave's place in the master's table, for as long as its connection lasts.
struct SlaveRegistration<'a> {
    replica: &'a Replica,
    number: u64,
}

impl<'a> SlaveRegistration<'a> {
    /// A Sprocket slave takes the place of its earlier connection, which must not count as a second copy.
    fn new(replica: &'a Replica, slave: Slave) -> Self {
        let mut state = replica.state.lock();
        state.slaves.retain(|_, other| other.name.is_none() || other.name != slave.name);
        state.connections += 1;
        let number = state.connections;
        state.slaves.insert(number, slave);
        Self { replica, number }
    }
}

impl Drop for SlaveRegistration<'_> {
    fn drop(&mut self) {
        let mut state = self.replica.state.lock();
        let name = state.slaves.remove(&self.number).and_then(|slave| slave.name);
        if let (Some((id, _)), Some(set)) = (name, &mut state.in_sync) {
            set.disconnect(id, Instant::now());
        }
    }
}

/// Without the port, which differs each time that the same slave tries again.
fn host(mut address: String) -> String {
    address.truncate(address.rfind(':').unwrap_or(address.len()));
    address
}

async fn announced<T>(address: &str, from: LogOffset, shipping: impl Future<Output = T>) -> T {
    let mut shipping = pin!(shipping);
    match timeout(ANNOUNCE_AFTER, &mut shipping).await {
        Ok(ended) => return ended,
        Err(_) => tracing::info!("the slave at {address} follows from offset {from}"),
    }
    shipping.await
}
