//! A `SYNC_MASTER` after an unclean stop. What it acknowledged last may be on a slave alone, and appending would put
//! other messages at those offsets. So it first hears from a slave, and takes back what that has and it lacks.

use std::time::Duration;

use sprocket_protocol::LogOffset;
use sprocket_store::Error;
use tokio::time::timeout;

use crate::error::ConnectionError;
use crate::frame_reader::FrameReader;
use crate::handshake::{self, HandshakeReply, Hello, OverlapChecksum};
use crate::replica::ReplicaTask;
use crate::replica_state::{ReplicaState, SlaveReports};
use crate::stream::{Protocol, WireReader, write_message};
use crate::{Fatal, Host, Net, Role, Wire, WriteRejection};

/// How long other slaves have to speak up after the first. Apache 4.9's can take 10 s.
const GRACE: Duration = Duration::from_secs(12);
/// An offset this far ahead is text from a port scanner, and no slave's.
const MAX_PLAUSIBLE_LEAD: u64 = 1 << 40;

impl<N: Net, H: Host> ReplicaTask<'_, N, H> {
    /// Returns once the master takes appends, which is at once if it awaits no slave.
    pub(crate) async fn await_slave_reports(&self) -> Result<(), Fatal> {
        let replica = self.replica;
        if replica.role() != Role::AwaitingSlave {
            return Ok(());
        }
        tracing::warn!("{}", WriteRejection::AwaitingSlave);
        let mut slave_reports = replica.slave_reports.subscribe();
        let _ = slave_reports
            .wait_for(|slave_reports| slave_reports.is_overridden || slave_reports.longest.is_some())
            .await;
        let expected = replica.identity.get().most_slaves;
        let have_all_reported = |slave_reports: &SlaveReports| {
            slave_reports.is_overridden || (1..=slave_reports.heard.len()).contains(&expected)
        };
        let _ = timeout(GRACE, slave_reports.wait_for(have_all_reported)).await;
        let has_longest_log = |slave_reports: &SlaveReports| {
            slave_reports.is_overridden || slave_reports.longest <= Some(replica.store.marks().written)
        };
        let _ = slave_reports.wait_for(|slave_reports| has_longest_log(slave_reports) && !slave_reports.is_busy).await;
        replica.slave_reports.send_modify(|slave_reports| slave_reports.is_busy = true);

        let (end, now) = (replica.store.marks().written, self.host.now());
        *replica.state.lock() = ReplicaState { shipped: end, replicated: end, ..ReplicaState::default() };
        self.on_store_exclusively(move |store| store.lead(None, now)).await?;
        self.update_identity(|identity| identity.is_suspect = false).await?;
        replica.role.send_replace(Role::Master { epoch: 0 });
        tracing::info!("the log goes on from offset {end}");
        Ok(())
    }

    /// Returns once the master awaits no slave.
    pub(crate) async fn take_apache_report(&self, address: &str, theirs: LogOffset) -> Result<(), ConnectionError> {
        let ours = self.replica.store.marks().written;
        match theirs - ours {
            _ if self.replica.role() != Role::AwaitingSlave => {}
            0 => self.note_report_and_wait(address, theirs).await?,
            1..MAX_PLAUSIBLE_LEAD => {
                return Err(Fatal::LongerApacheSlave { slave: address.into(), ours, theirs }.into());
            }
            _ => return Err(ConnectionError::Transient("it does not speak RocketMQ's replication stream".into())),
        }
        Ok(())
    }

    /// As [`Self::take_apache_report`]. Taking a tail back uses the connection up.
    pub(crate) async fn take_sprocket_report<'a, W: Wire>(
        &self,
        reader: WireReader<'a, W>,
        Hello { log_summary: theirs, store, id, .. }: &Hello,
    ) -> Result<WireReader<'a, W>, ConnectionError> {
        let (replica, ours) = (self.replica, self.replica.store.log_summary());
        if replica.role() != Role::AwaitingSlave {
            return Ok(reader);
        }
        if theirs.end <= ours.end {
            self.note_report_and_wait(store, if theirs.is_empty() { LogOffset(0) } else { theirs.end }).await?;
            return Ok(reader);
        }
        let mut was_busy = false;
        replica.slave_reports.send_modify(|slave_reports| {
            slave_reports.note(store, theirs.end);
            was_busy = std::mem::replace(&mut slave_reports.is_busy, true);
        });
        if was_busy {
            return Err(ConnectionError::Transient("it must wait its turn to give its tail back".into()));
        }
        let take_back = async {
            let range = handshake::overlap([ours.start, theirs.start], ours.end);
            let checksum = self.on_store(move |store| OverlapChecksum::of(store, range)).await?;
            write_message(reader.wire, &HandshakeReply::GiveBack(checksum)).await?;
            self.receive(FrameReader::new(reader, Protocol::Sprocket, ours.end), theirs.end).await
        };
        let taken = take_back.await;
        replica.slave_reports.send_modify(|slave_reports| slave_reports.is_busy = false);
        if let Err(ConnectionError::Store(Error::BadCopy { offset, .. })) = &taken {
            self.repairer.report_bad_record(*id, *offset).await;
        }
        taken?;
        Err(ConnectionError::Transient(format!(
            "it has given back the {} bytes that were lost here",
            theirs.end - ours.end
        )))
    }

    /// Those that wait here have a connection each, so they do not wait for ever.
    async fn note_report_and_wait(&self, slave: &str, end: LogOffset) -> Result<(), ConnectionError> {
        self.replica.slave_reports.send_modify(|slave_reports| slave_reports.note(slave, end));
        let mut roles = self.replica.roles();
        let released = timeout(GRACE + GRACE, roles.wait_for(|role| *role != Role::AwaitingSlave)).await;
        released
            .map(drop)
            .map_err(|_| ConnectionError::Transient("the master still waits for a slave that has its log".into()))
    }
}
