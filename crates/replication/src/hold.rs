//! A `SYNC_MASTER` after an unclean stop. What it acknowledged last may be on a slave alone, and appending would put
//! other messages at those offsets. So it first hears from a slave, and takes back what that has and it lacks.

use std::collections::BTreeSet;
use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_store::Error;
use tokio::time::timeout;

use crate::agreement::{self, Hello, Proof, Welcome};
use crate::error::Trouble;
use crate::inflow::Inflow;
use crate::office::Office;
use crate::replica::Running;
use crate::stream::{Dialect, Inbox, MAX_CONNECTIONS, write_message};
use crate::{Fatal, Host, Net, Role, Wire, WriteRejection};

/// How long other slaves have to speak up after the first. Apache 4.9's can take 10 s.
const GRACE: Duration = Duration::from_secs(12);
/// An offset this far ahead is text from a port scanner, and no slave's.
const BEYOND_BELIEF: u64 = 1 << 40;

#[derive(Default)]
pub(crate) struct Hold {
    /// The longest log that a slave has reported.
    longest: Option<LogOffset>,
    /// Those that have reported, by store or by address.
    heard: BTreeSet<String>,
    /// Set while the store is in somebody's hands: a slave's that gives its tail back, or finally the master's.
    is_busy: bool,
    pub(crate) is_overridden: bool,
}

impl Hold {
    /// A slave with an empty log is new, and knows nothing of what was acknowledged.
    fn note(&mut self, slave: &str, end: LogOffset) {
        if end > LogOffset(0) {
            self.longest = self.longest.max(Some(end));
            self.heard.extend((self.heard.len() < MAX_CONNECTIONS).then(|| format!("{slave:.128}")));
        }
    }
}

impl<N: Net, H: Host> Running<'_, N, H> {
    /// Returns once the master takes appends, which is at once if it is not held.
    pub(crate) async fn end_hold(&self) -> Result<(), Fatal> {
        let replica = self.replica;
        if replica.role() != Role::AwaitingSlave {
            return Ok(());
        }
        tracing::warn!("{}", WriteRejection::AwaitingSlave);
        let mut hold = replica.hold.subscribe();
        let _ = hold.wait_for(|hold| hold.is_overridden || hold.longest.is_some()).await;
        let expected = replica.identity.get().most_slaves;
        let have_all_spoken = |hold: &Hold| hold.is_overridden || (1..=hold.heard.len()).contains(&expected);
        let _ = timeout(GRACE, hold.wait_for(have_all_spoken)).await;
        let is_level = |hold: &Hold| hold.is_overridden || hold.longest <= Some(replica.store.marks().written);
        let _ = hold.wait_for(|hold| is_level(hold) && !hold.is_busy).await;
        replica.hold.send_modify(|hold| hold.is_busy = true);

        let (end, now) = (replica.store.marks().written, self.host.now());
        *replica.office.lock() = Office { shipped: end, replicated: end, ..Office::default() };
        self.alone_on_store(move |store| store.lead(None, now)).await?;
        self.remember(|identity| identity.is_suspect = false).await?;
        replica.role.send_replace(Role::Master { epoch: 0 });
        tracing::info!("the log goes on from offset {end}");
        Ok(())
    }

    /// Returns once the master is not held.
    pub(crate) async fn hear_apache_slave(&self, address: &str, theirs: LogOffset) -> Result<(), Trouble> {
        let ours = self.replica.store.marks().written;
        match theirs - ours {
            _ if self.replica.role() != Role::AwaitingSlave => {}
            0 => self.hear(address, theirs).await?,
            1..BEYOND_BELIEF => return Err(Fatal::LongerApacheSlave { slave: address.into(), ours, theirs }.into()),
            _ => return Err(Trouble::Passing("it does not speak RocketMQ's replication stream".into())),
        }
        Ok(())
    }

    /// As [`Self::hear_apache_slave`]. Taking a tail back uses the connection up.
    pub(crate) async fn hear_sprocket_slave<'a, W: Wire>(
        &self,
        inbox: Inbox<'a, W>,
        Hello { lineage: theirs, store, id, .. }: &Hello,
    ) -> Result<Inbox<'a, W>, Trouble> {
        let (replica, ours) = (self.replica, self.replica.store.lineage());
        if replica.role() != Role::AwaitingSlave {
            return Ok(inbox);
        }
        if theirs.end <= ours.end {
            self.hear(store, if theirs.is_empty() { LogOffset(0) } else { theirs.end }).await?;
            return Ok(inbox);
        }
        let mut was_busy = false;
        replica.hold.send_modify(|hold| {
            hold.note(store, theirs.end);
            was_busy = std::mem::replace(&mut hold.is_busy, true);
        });
        if was_busy {
            return Err(Trouble::Passing("it must wait its turn to give its tail back".into()));
        }
        let take_back = async {
            let range = agreement::overlap([ours.start, theirs.start], ours.end);
            let proof = self.on_store(move |store| Proof::of(store, range)).await?;
            write_message(inbox.wire, &Welcome::GiveBack(proof)).await?;
            self.receive(Inflow::new(inbox, Dialect::Own, ours.end), theirs.end).await
        };
        let taken = take_back.await;
        replica.hold.send_modify(|hold| hold.is_busy = false);
        if let Err(Trouble::Store(Error::BadCopy { offset, .. })) = &taken {
            self.repairer.point_out(*id, *offset).await;
        }
        taken?;
        Err(Trouble::Passing(format!("it has given back the {} bytes that were lost here", theirs.end - ours.end)))
    }

    /// Those that wait here have a connection each, so they do not wait for ever.
    async fn hear(&self, slave: &str, end: LogOffset) -> Result<(), Trouble> {
        self.replica.hold.send_modify(|hold| hold.note(slave, end));
        let mut roles = self.replica.roles();
        let released = timeout(GRACE + GRACE, roles.wait_for(|role| *role != Role::AwaitingSlave)).await;
        released.map(drop).map_err(|_| Trouble::Passing("the master still waits for a slave that has its log".into()))
    }
}
