//! A `SYNC_MASTER` after a power cut. What it acknowledged last may be on a slave alone, and appending would put
//! other messages at those offsets. So it first hears from a slave, and takes back what that has and it lacks.

use std::time::Duration;

use sprocket_protocol::LogOffset;
use tokio::time::timeout;

use crate::agreement::{self, Hello, Proof, Welcome};
use crate::error::Trouble;
use crate::office::Office;
use crate::receive::Inflow;
use crate::replica::Running;
use crate::stream::{Dialect, Inbox, write_message};
use crate::{Fatal, Host, Role, Unwilling, Wire};

/// How long other slaves have to speak up after the first. Sprocket's try twice a second.
const GRACE: Duration = Duration::from_millis(1500);
/// An offset this far ahead is text from a port scanner, and no slave's.
const BEYOND_BELIEF: u64 = 1 << 40;

#[derive(Clone, Copy, Default)]
pub(crate) struct Hold {
    /// The longest log that a slave has reported.
    longest: Option<LogOffset>,
    /// Set while the store is in somebody's hands: a slave's that gives its tail back, or finally the master's.
    is_busy: bool,
    pub(crate) is_overridden: bool,
}

impl<N, H: Host> Running<'_, N, H> {
    /// Returns once the master takes appends, which is at once if it is not held.
    pub(crate) async fn end_hold(&self) -> Result<(), Fatal> {
        let replica = self.replica;
        if replica.role() != Role::Held {
            return Ok(());
        }
        tracing::warn!("{}", Unwilling::Held);
        let mut hold = replica.hold.subscribe();
        let _ = hold.wait_for(|hold| hold.is_overridden || hold.longest.is_some()).await;
        let _ = timeout(GRACE, hold.wait_for(|hold| hold.is_overridden)).await;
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
            _ if self.replica.role() != Role::Held => {}
            0 => self.hear(theirs).await,
            1..BEYOND_BELIEF => return Err(Fatal::LongerApacheSlave { slave: address.into(), ours, theirs }.into()),
            _ => return Err(Trouble::Passing("it does not speak RocketMQ's replication stream".into())),
        }
        Ok(())
    }

    /// As [`Self::hear_apache_slave`]. Taking a tail back uses the connection up.
    pub(crate) async fn hear_sprocket_slave<'a, W: Wire>(
        &self,
        inbox: Inbox<'a, W>,
        Hello { lineage: theirs, .. }: &Hello,
    ) -> Result<Inbox<'a, W>, Trouble> {
        let (replica, ours) = (self.replica, self.replica.store.lineage());
        if replica.role() != Role::Held {
            return Ok(inbox);
        }
        if theirs.end <= ours.end {
            self.hear(theirs.end).await;
            return Ok(inbox);
        }
        let mut was_busy = false;
        replica.hold.send_modify(|hold| {
            (hold.longest, was_busy) = (hold.longest.max(Some(theirs.end)), std::mem::replace(&mut hold.is_busy, true));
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
        taken?;
        Err(Trouble::Passing(format!("it has given back the {} bytes that were lost here", theirs.end - ours.end)))
    }

    async fn hear(&self, end: LogOffset) {
        self.replica.hold.send_modify(|hold| hold.longest = hold.longest.max(Some(end)));
        let _ = self.replica.roles().wait_for(|role| *role != Role::Held).await;
    }
}
