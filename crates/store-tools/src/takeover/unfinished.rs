//! What Apache has left unfinished: the work that Sprocket goes on with, and the work that stands in its way.

use sprocket_protocol::bodies::FeatureLevel;
use sprocket_protocol::{LogOffset, QueueOffset, names};
use sprocket_store::Result;
use sprocket_store::internals::timers::TimerCheckpoint;

use super::incompatibility::Incompatibility;
use super::layouts::lite_topics;
use super::pending_work::PendingWork;
use super::pop::AdoptedPops;
use super::timers::is_pending;

impl PendingWork<'_> {
    /// What POP has left, and the work that Apache would go on with as a master and Sprocket would not.
    pub(super) fn read(&self) -> Result<(AdoptedPops, Vec<Incompatibility>)> {
        let checkpoint = self.apache.store.import_timer_checkpoint()?.unwrap_or_default();
        let wheel = self.apache.units_from(checkpoint.read_until, self.scan.tail.end)?.offsets;
        let pops = self.adopt_pops(&self.pending_timers(&checkpoint, wheel.clone())?)?;
        let mut incompatibilities = lite_topics(self.state);
        if self.apache.config.max_feature_level < FeatureLevel::SECOND
            && let messages @ 1.. = pops.count_pending()
        {
            incompatibilities.push(Incompatibility::PopInFlight { messages });
        }
        incompatibilities.extend(self.pops_in_rocksdb()?);
        incompatibilities.extend(self.timers_in_rocksdb(&checkpoint, &wheel)?);
        incompatibilities.extend(self.transactions_in_rocksdb()?);
        Ok((pops, incompatibilities))
    }

    fn pending_timers(&self, checkpoint: &TimerCheckpoint, mut wheel: Vec<LogOffset>) -> Result<Vec<LogOffset>> {
        self.each_record(self.offsets(names::TIMER_TOPIC, 0, checkpoint.next..QueueOffset(u64::MAX)), |record| {
            wheel.extend(is_pending(checkpoint, record).then_some(record.placement.log_offset));
        })?;
        Ok(wheel)
    }
}
