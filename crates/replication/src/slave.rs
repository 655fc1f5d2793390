//! The slave's end of a connection: making sure that the master's log begins with its own, and then following it.

use std::ops::Range;
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{Epoch, ReplicaId};
use sprocket_store::{Lineage, Seed};
use tokio::time::{Instant, sleep, timeout};

use crate::agreement::{self, Hello, Proof, Welcome};
use crate::error::{Complaints, Trouble};
use crate::identity::Identity;
use crate::receive::Inflow;
use crate::replica::Running;
use crate::stream::{Dialect, GREETING, Inbox, OWN_PACE, write_message, write_offset};
use crate::{Fatal, Host, Link, Master, Net, Replica};

const RETRY_AFTER: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A seed holds the master's whole state.
const LARGEST_WELCOME: usize = 1 << 30;
const FOR_EVER: LogOffset = LogOffset(u64::MAX);

/// What a slave says of itself, beyond its log.
#[derive(Clone, Copy)]
pub(crate) struct Introduction {
    pub(crate) id: ReplicaId,
    pub(crate) epoch: Option<Epoch>,
    pub(crate) is_damaged: bool,
    /// `false` while the controller counts on this log.
    pub(crate) may_start_over: bool,
}

impl<N: Net, H: Host> Running<'_, N, H> {
    /// The life of a slave whose role is fixed.
    pub(crate) async fn be_slave(&self, id: ReplicaId) -> Result<(), Fatal> {
        let introduction = Introduction { id, epoch: None, is_damaged: false, may_start_over: true };
        let (mut complaints, leaving) = (Complaints::default(), || self.until_leaving());
        while !*self.replica.is_leaving.borrow() {
            let follow = async {
                let locate = async { self.host.locate_master().await.map_err(Trouble::Passing) };
                let Master { replication_address: address, apache_log } = unless(leaving(), locate).await?;
                match apache_log {
                    Some(log) => self.follow_apache(&address, log, &mut complaints, leaving).await,
                    None => self.follow_sprocket(&address, introduction, &mut complaints, leaving).await,
                }
            };
            let ended = follow.await;
            if !*self.replica.is_leaving.borrow() {
                self.complain(ended, &mut complaints)?;
                let _ = timeout(RETRY_AFTER, leaving()).await;
            }
        }
        Ok(())
    }

    pub(crate) fn complain(&self, ended: Result<(), Trouble>, complaints: &mut Complaints) -> Result<(), Fatal> {
        self.replica.store.check_running()?;
        match ended {
            Ok(()) => {}
            Err(Trouble::Passing(cause)) => complaints.make(format!("cannot follow the master: {cause}; retrying")),
            Err(Trouble::Fatal(fatal)) => return Err(fatal),
        }
        Ok(())
    }

    /// Follows over one connection. `interruption` ends that, but never in the middle of a change to the store.
    pub(crate) async fn follow_sprocket<I: Future>(
        &self,
        address: &str,
        introduction: Introduction,
        complaints: &mut Complaints,
        interruption: impl Fn() -> I,
    ) -> Result<(), Trouble> {
        let (replica, own) = (self.replica, self.replica.store.lineage());
        let wire = unless(interruption(), self.connect(address, Dialect::Own)).await?;
        let mut inbox = Inbox::new(&wire, OWN_PACE.timeout);
        let greet = async {
            write_offset(&wire, GREETING).await?;
            write_message(&wire, &hello(replica, introduction, own.clone())).await?;
            Ok(inbox.message(LARGEST_WELCOME).await?)
        };
        match unless(interruption(), greet).await? {
            Welcome::Follow { proof, seed } => {
                let shared = self.check(proof).await?;
                self.keep(shared, seed.map(sound).transpose()?).await?;
            }
            Welcome::Afresh { .. } if !own.is_empty() && !introduction.may_start_over => {
                return Err(Trouble::Passing("it must leave the in-sync set before it copies the log anew".into()));
            }
            Welcome::Afresh { start, seed } if start.0.is_multiple_of(own.file_size) && start <= seed.at => {
                tracing::info!("copying the master's log from its start, at offset {start}");
                let seed = sound(seed)?;
                self.alone_on_store(move |store| store.plant_afresh(seed, start)).await?;
            }
            Welcome::Afresh { start, .. } => return Err(Trouble::Passing(format!("no log can start at {start}"))),
            Welcome::GiveBack(proof) => {
                let from = self.check(proof).await?;
                tracing::info!("giving the master back the log from offset {from}, which it has lost");
                match unless(interruption(), self.ship(inbox, Dialect::Own, from, |_| Ok(()))).await? {}
            }
            Welcome::NotNow(cause) => return Err(Trouble::Passing(cause)),
            Welcome::Diverged(cause) => return Err(Fatal::Diverged(cause.escape_debug().to_string()).into()),
            Welcome::FileSize(masters) => return Err(Fatal::FileSize { ours: own.file_size, masters }.into()),
        }
        let end = replica.store.marks().written;
        let inflow = Inflow::new(inbox, Dialect::Own, end);
        let follow = async {
            // The first offset counts as an acknowledgement.
            if replica.config.syncs {
                self.on_store(|store| store.sync()).await?;
            }
            write_offset(&wire, end).await?;
            self.follow(address, inflow, complaints).await
        };
        unless(interruption(), follow).await
    }

    /// Apache's stream has no handshake, so we ask for a little of what we have already, and compare.
    async fn follow_apache<I: Future>(
        &self,
        address: &str,
        masters: Range<LogOffset>,
        complaints: &mut Complaints,
        interruption: impl Fn() -> I,
    ) -> Result<(), Trouble> {
        let mut own = self.replica.store.lineage();
        if own.is_empty() || own.seeded_at.is_some() {
            if !masters.start.0.is_multiple_of(own.file_size) {
                return Err(Trouble::Passing("its mappedFileSizeCommitLog differs".into()));
            }
            if own.own_from.is_some() || own.start != masters.start {
                self.alone_on_store(move |store| store.mirror_afresh(masters.start)).await?;
                own = self.replica.store.lineage();
            }
        } else if own.end > masters.end {
            return Err(Fatal::Diverged(agreement::longer_than_master(own.end, masters.end)).into());
        } else if own.end < masters.start {
            return Err(Fatal::Diverged(agreement::behind_master(own.end, masters.start)).into());
        }

        let overlap = agreement::overlap([own.start, masters.start], own.end);
        // To Apache, 0 asks for its last file only. The log's first byte is the top of a record's size, so it is 0.
        let skipped = u64::from(overlap.start == LogOffset(0) && masters.end > LogOffset(0));
        let wire = unless(interruption(), self.connect(address, Dialect::Classic)).await?;
        let inbox = Inbox::new(&wire, self.replica.config.classic_pace.timeout);
        let mut inflow = Inflow::new(inbox, Dialect::Classic, overlap.start + skipped);
        inflow.pending.resize(skipped as usize, 0);
        let read_overlap = async {
            write_offset(&wire, inflow.end).await?;
            while inflow.end < overlap.end {
                inflow.read().await?;
            }
            Ok(())
        };
        unless(interruption(), read_overlap).await?;
        let ours = self.on_store(move |store| store.log_bytes(overlap)).await?;
        if !inflow.pending.drain(..ours.len()).eq(ours) {
            return Err(Fatal::Diverged(agreement::different_before(own.end)).into());
        }
        if own.own_from.is_some() {
            self.alone_on_store(|store| store.become_mirror()).await?;
        }
        unless(interruption(), self.follow(address, inflow, complaints)).await
    }

    async fn connect(&self, address: &str, dialect: Dialect) -> Result<N::Wire, Trouble> {
        let connected = match dialect {
            Dialect::Own => timeout(CONNECT_TIMEOUT, self.net.connect(address)).await,
            Dialect::Classic => timeout(CONNECT_TIMEOUT, self.net.connect_to_apache(address)).await,
        };
        let connected = connected.unwrap_or_else(|_| Err(std::io::ErrorKind::TimedOut.into()));
        connected.map_err(|cause| Trouble::Passing(format!("{address} cannot be reached ({cause})")))
    }

    /// Returns how far the two logs are the same.
    async fn check(&self, proof: Proof) -> Result<LogOffset, Trouble> {
        let end = proof.range.end;
        match self.on_store(move |store| proof.holds_for(store)).await? {
            true => Ok(end),
            false => Err(Fatal::Diverged(agreement::different_before(end)).into()),
        }
    }

    async fn keep(&self, shared: LogOffset, seed: Option<Seed>) -> Result<(), Trouble> {
        let (end, now) = (self.replica.store.marks().written, self.host.now());
        if shared < end {
            if self.replica.config.mode.election().is_none() {
                return Err(Trouble::Passing("it asks for a cut, which only an elected master may".into()));
            }
            tracing::info!("cutting the log back from offset {end} to {shared}, where the master's parts from it");
            self.alone_on_store(move |store| store.truncate(shared, now)).await?;
        }
        if let Some(seed) = seed {
            self.alone_on_store(move |store| store.plant(seed)).await?;
        }
        Ok(())
    }

    async fn follow(
        &self,
        address: &str,
        inflow: Inflow<'_, N::Wire>,
        complaints: &mut Complaints,
    ) -> Result<(), Trouble> {
        let (store, office) = (&self.replica.store, &self.replica.office);
        let from = store.marks().written;
        self.remember(|identity| identity.was_master = false).await?;
        // A connection that fails at once is no news, so this one is announced only when it has lasted.
        let announce = async {
            sleep(OWN_PACE.heartbeat).await;
            complaints.withdraw();
            tracing::info!("following the master at {address} from offset {from}");
            std::future::pending().await
        };
        office.lock().master = Some(Link::new(address, from, Instant::now()));
        let _linked = Unlink(self.replica);
        tokio::select! {
            biased;
            ended = self.receive(inflow, FOR_EVER) => ended,
            never = announce => never,
        }
    }
}

struct Unlink<'a>(&'a Replica);

impl Drop for Unlink<'_> {
    fn drop(&mut self) {
        self.0.office.lock().master = None;
    }
}

fn hello(replica: &Replica, Introduction { id, epoch, is_damaged, .. }: Introduction, lineage: Lineage) -> Hello {
    let Identity { store, run, .. } = replica.identity.get();
    Hello { group: replica.config.group.clone(), store, id, run, epoch, lineage, is_damaged }
}

fn sound(seed: Seed) -> Result<Seed, Trouble> {
    if seed.is_sound() { Ok(seed) } else { Err(Trouble::Passing("the state that it sent is invalid".into())) }
}

async fn unless<T>(interruption: impl Future, work: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    tokio::select! {
        biased;
        _ = interruption => Err(Trouble::Passing("its role has changed".into())),
        done = work => done,
    }
}
