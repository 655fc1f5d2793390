//! Noticing timers and transactions that Apache 5.5 tracks in RocksDB. Their records are in the log, but what has
//! become of them is not in any file that Sprocket reads.

use std::collections::BTreeSet;

use sprocket_protocol::names::TIMER_TOPIC;
use sprocket_protocol::properties::{TIMER_CANCELS, UNIQUE_KEY};
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::TimerKey;
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::files::if_found;
use sprocket_store::internals::timers::TimerCheckpoint;

use super::incompatibility::Incompatibility;
use super::pending_work::PendingWork;
use super::queue_scan::{DECISION_TOPIC, HALF_TOPIC};

/// On a decision, the log offset of its half.
const DECIDED_HALF: &str = "TRANS_OFFSET";
const WHOLE_QUEUE: std::ops::Range<QueueOffset> = QueueOffset(0)..QueueOffset(u64::MAX);
/// A wheel that is in use reads a timer well within this time.
const MAX_WHEEL_LAG: Millis = 60_000;

impl PendingWork<'_> {
    pub(super) fn pops_in_rocksdb(&self) -> Result<Option<Incompatibility>> {
        let directory = self.apache.layout.root.join("kvStore");
        let path = directory.display().to_string();
        Ok(self.apache.has_entries(&directory)?.then_some(Incompatibility::PopInRocksdb { path }))
    }

    /// While RocksDB takes the timers, the wheel goes on turning but reads none. When it takes over again, it skips
    /// those that RocksDB has. `wheel` holds the records that are pending in it.
    pub(super) fn timers_in_rocksdb(
        &self,
        checkpoint: &TimerCheckpoint,
        wheel: &[LogOffset],
    ) -> Result<Option<Incompatibility>> {
        // A mirror has only its master's progress to go by.
        let is_used = self.has_rocksdb_data()?;
        let mut timers = 0;
        self.each_record(self.offsets(TIMER_TOPIC, 0, checkpoint.next_on_master..WHOLE_QUEUE.end), |timer| {
            let is_overdue = TimerKey::of(timer).is_some_and(|key| key.due < checkpoint.read_until);
            let is_passed_over = timer.placement.stored_at < checkpoint.read_until.saturating_sub(MAX_WHEEL_LAG);
            timers += u64::from(if is_used { is_overdue || is_passed_over } else { is_overdue && is_passed_over });
        })?;
        if timers > 0 || !is_used {
            return Ok((timers > 0).then_some(Incompatibility::TimersNotRead { timers }));
        }

        // A timer that was written again, by Apache or by us, has its last record in the wheel or still to be read.
        let identity =
            |timer: &Record<'_>| (timer.message.properties.get(UNIQUE_KEY).map(str::to_owned), timer.message.born_at);
        let (mut known, mut last_due) = (BTreeSet::new(), Millis::MIN);
        let unread = self.offsets(TIMER_TOPIC, 0, checkpoint.next..WHOLE_QUEUE.end);
        self.each_record(wheel.iter().copied().map(Ok).chain(unread), |timer| _ = known.insert(identity(timer)))?;
        self.each_record(self.offsets(TIMER_TOPIC, 0, WHOLE_QUEUE.start..checkpoint.next), |timer| {
            if let Some(key) = TimerKey::of(timer).filter(|key| key.due >= checkpoint.read_until)
                && timer.message.properties.get(TIMER_CANCELS).is_none()
                && known.insert(identity(timer))
            {
                (timers, last_due) = (timers + 1, last_due.max(key.due));
            }
        })?;
        Ok((timers > 0).then_some(Incompatibility::TimersInRocksdb { timers, last_due }))
    }

    pub(super) fn transactions_in_rocksdb(&self) -> Result<Option<Incompatibility>> {
        let mut halves = self.offsets(HALF_TOPIC, 0, WHOLE_QUEUE).collect::<Result<BTreeSet<_>>>()?;
        if !halves.is_empty() {
            self.each_record(self.offsets(DECISION_TOPIC, 0, WHOLE_QUEUE), |decision| {
                if let Some(Ok(half)) = decision.message.properties.get(DECIDED_HALF).map(str::parse) {
                    halves.remove(&LogOffset(half));
                }
            })?;
        }
        Ok((!halves.is_empty()).then_some(Incompatibility::TransactionsInRocksdb { undecided: halves.len() as u64 }))
    }

    /// Apache always makes the database. One that was never written to has no tables and an empty write-ahead log.
    fn has_rocksdb_data(&self) -> Result<bool> {
        let (files, directory) = (self.apache.files, self.apache.layout.root.join("rocksdbstore"));
        for name in files.list(&directory)?.iter().filter(|name| name.ends_with(".sst") || name.ends_with(".log")) {
            if let Some(file) = if_found(files.open(&directory.join(name), IfMissing::Fail))?
                && file.size()? > 0
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
