//! The slave's end of a connection: making sure that the master's log begins with its own, and then following it.

use std::ops::Range;
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{Epoch, ReplicaId};
use sprocket_store::{Error, Lineage, Seed};
use tokio::time::{Instant, sleep, timeout};

use crate::agreement::{self, Hello, Proof, Welcome};
use crate::error::Trouble;
use crate::identity::Identity;
use crate::inflow::Inflow;
use crate::master::ANNOUNCE_AFTER;
use crate::replica::Running;
use crate::stream::{Dialect, GREETING, Inbox, OWN_PACE, connect, write_message, write_offset};
use crate::{Fatal, Host, Link, Master, Net, Replica};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A seed holds the master's whole state.
const MAX_WELCOME_SIZE: usize = 1 << 30;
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
        let leaving = || self.until_leaving();
        while !*self.replica.is_leaving.borrow() {
            let follow = async {
                let locate = async { self.host.locate_master().await.map_err(Trouble::Passing) };
                let Master { replication_address: address, apache_log } = unless(leaving(), locate).await?;
                let (found, is_apache) = (Some(address.clone()), apache_log.is_some());
                let note =
                    move |it: &mut Identity| (it.master_address, it.is_master_apache) = (found.clone(), is_apache);
                self.remember(note).await?;
                self.replica.repairs.set_master(&self.replica.store, &self.replica.identity.get());
                match apache_log {
                    Some(log) => self.follow_apache(&address, log, leaving).await,
                    None => self.follow_sprocket(&address, introduction, leaving).await,
                }
            };
            let ended = follow.await;
            if !*self.replica.is_leaving.borrow() {
                self.complain(ended)?;
                let _ = timeout(RETRY_AFTER, leaving()).await;
            }
        }
        Ok(())
    }

    pub(crate) fn complain(&self, ended: Result<(), Trouble>) -> Result<(), Fatal> {
        self.replica.store.check_running()?;
        match ended {
            Ok(()) => {}
            Err(Trouble::Fatal(fatal)) => return Err(fatal),
            Err(trouble) => tracing::warn!("cannot follow the master: {trouble}; retrying"),
        }
        Ok(())
    }

    /// Follows over one connection. `interruption` ends that, but never in the middle of a change to the store.
    pub(crate) async fn follow_sprocket<I: Future>(
        &self,
        address: &str,
        introduction: Introduction,
        interruption: impl Fn() -> I,
    ) -> Result<(), Trouble> {
        let (replica, own) = (self.replica, self.replica.store.lineage());
        let wire = unless(interruption(), connect(self.net, address, Dialect::Own)).await?;
        let mut inbox = Inbox::new(&wire, OWN_PACE.timeout);
        let greet = async {
            write_offset(&wire, GREETING).await?;
            write_message(&wire, &hello(replica, introduction, own.clone())).await?;
            Ok(inbox.message(MAX_WELCOME_SIZE).await?)
        };
        match unless(interruption(), greet).await? {
            Welcome::Follow { seed: Some(_), .. } if own.has_missed_records && !introduction.may_start_over => {
                return Err(Trouble::Passing("it must leave the in-sync set before it takes the state anew".into()));
            }
            Welcome::Follow { proof, seed } => {
                let shared = unless(interruption(), self.check(address, proof)).await?;
                self.keep(shared, seed.map(sound).transpose()?).await?;
            }
            Welcome::Afresh { .. } if !own.is_empty() && !introduction.may_start_over => {
                return Err(Trouble::Passing("it must leave the in-sync set before it copies the log anew".into()));
            }
            Welcome::Afresh { start, seed } if start.0.is_multiple_of(own.file_size) && start <= seed.at => {
                // This log may have the only whole copy of a record.
                unless(interruption(), self.repairer.have_checked(address, start.max(own.start)..own.end)).await?;
                tracing::info!("copying the master's log from its start, at offset {start}");
                let seed = sound(seed)?;
                self.alone_on_store(move |store| store.plant_afresh(seed, start)).await?;
            }
            Welcome::Afresh { start, .. } => return Err(Trouble::Passing(format!("no log can start at {start}"))),
            Welcome::GiveBack(proof) => {
                let from = unless(interruption(), self.check(address, proof)).await?;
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
            self.follow(address, inflow).await
        };
        let ended = unless(interruption(), follow).await;
        match &ended {
            // The master ships its log unread, so it has to be told.
            Err(Trouble::Store(Error::BadCopy { offset, .. })) => {
                unless(interruption(), self.repairer.have_checked(address, *offset..*offset + 1)).await?;
            }
            Err(Trouble::Store(Error::QueueOffsetReused(offset))) => self.forget_lost_message(*offset).await?,
            _ => {}
        }
        ended
    }

    /// The master's record at `offset` has the queue offset of a message that it has lost, and this replica has not.
    async fn forget_lost_message(&self, offset: LogOffset) -> Result<(), Trouble> {
        if self.derived_again_at.get() != Some(offset) {
            let now = self.host.now();
            self.alone_on_store(move |store| store.derive_again(now)).await?;
            self.derived_again_at.set(Some(offset));
        } else if self.replica.config.mode.election().is_some() {
            // The message is in the log itself, so this store is a copy from before it was given up.
            self.on_store(|store| store.note_repair()).await?;
        } else {
            return Err(Fatal::Diverged(agreement::has_lost_message(offset)).into());
        }
        Ok(())
    }

    /// Apache's stream has no handshake, so we ask for a little of what we have already, and compare.
    async fn follow_apache<I: Future>(
        &self,
        address: &str,
        masters: Range<LogOffset>,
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
        let wire = unless(interruption(), connect(self.net, address, Dialect::Classic)).await?;
        let inbox = Inbox::new(&wire, self.replica.config.classic_pace.timeout);
        let read_overlap = Inflow::from_apache(inbox, overlap.clone(), masters.end > LogOffset(0));
        let mut inflow = unless(interruption(), async { Ok(read_overlap.await?) }).await?;
        let compared = overlap.clone();
        let ours = self.on_store(move |store| store.log_bytes(compared)).await?;
        if !inflow.pending.drain(..ours.len()).eq(ours) {
            self.on_store(move |store| store.check_log(overlap)).await?;
            return Err(Fatal::Diverged(agreement::different_before(own.end)).into());
        }
        if own.own_from.is_some() {
            self.alone_on_store(|store| store.become_mirror()).await?;
        }
        unless(interruption(), self.follow(address, inflow)).await
    }

    /// Returns how far the two logs are the same.
    async fn check(&self, address: &str, proof: Proof) -> Result<LogOffset, Trouble> {
        let range = proof.range.clone();
        let is_same = self.on_store(move |store| proof.holds_for(store)).await.unwrap_or(false)
            || self.repairer.has_same_records(address, range.clone()).await?;
        if is_same { Ok(range.end) } else { Err(Fatal::Diverged(agreement::different_before(range.end)).into()) }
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

    async fn follow(&self, address: &str, inflow: Inflow<'_, N::Wire>) -> Result<(), Trouble> {
        let (store, office) = (&self.replica.store, &self.replica.office);
        let from = store.marks().written;
        self.remember(|identity| identity.was_master = false).await?;
        let announce = async {
            sleep(ANNOUNCE_AFTER).await;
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
    Hello { group: replica.config.group.clone(), store, id, run, epoch, lineage, is_damaged, repair: None }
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
