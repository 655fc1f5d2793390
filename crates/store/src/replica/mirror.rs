//! Following an Apache master, whose state is not in its log.
//!
//! The store is then kept as Apache's own slave would keep it: queues and the key index come from the log, and
//! `config/` from what the master answers when asked. So making it a master is an ordinary take-over.

use std::ops::Range;
use std::sync::atomic::Ordering;

use sprocket_protocol::bodies::{ConsumerOffsetTable, DelayOffsetTable, GroupTable, RequestModeTable, TopicTable};
use sprocket_protocol::{LogOffset, Millis, QueueOffset, names};

use crate::checkpoint::Derived;
use crate::export::Exported;
use crate::owner::Owner;
use crate::recovery::Stop;
use crate::timer_checkpoint::TimerCheckpoint;
use crate::timers::Timers;
use crate::{Result, Store};

/// What an Apache master tells its slaves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MasterTables {
    /// Where the slave's log ended before it asked.
    pub asked_at: LogOffset,
    pub topics: TopicTable,
    pub groups: GroupTable,
    pub offsets: ConsumerOffsetTable,
    pub delays: DelayOffsetTable,
    pub modes: RequestModeTable,
    /// The start of its `config/timercheck`. Apache 4 has no timers.
    pub timer_checkpoint: Option<Vec<u8>>,
}

impl Store {
    /// Throws the log away, to copy an Apache master's from `start`. Nothing else may use the store meanwhile.
    pub fn mirror_afresh(&self, start: LogOffset) -> Result<()> {
        self.start_over(start, || self.become_mirror())
    }

    /// Goes on under an Apache master whose log begins with this one. Nothing else may use the store meanwhile.
    pub fn become_mirror(&self) -> Result<()> {
        let mut derived = self.derived.lock();
        derived.exported = Exported::default();
        self.base_checkpoint(&mut derived)?;
        self.export_timers()?;
        self.set_owner(Owner::Mirror)?;
        self.begin_mirroring(&mut derived)
    }

    pub(crate) fn recover_mirror(&self, stop: Stop, now: Millis) -> Result<()> {
        let is_to_lead = self.replica.is_leading.swap(false, Ordering::AcqRel);
        // Whoever wrote that may have been killed before the sync.
        self.set_owner(Owner::Mirror)?;
        self.recover(stop, None, now)?;
        self.begin_mirroring(&mut self.derived.lock())?;
        if is_to_lead { self.lead(None, now) } else { Ok(()) }
    }

    /// No record is copied before the snapshot says that the log has no state in it.
    fn begin_mirroring(&self, derived: &mut Derived) -> Result<()> {
        let was_mirrored = self.state().is_mirrored();
        self.load_mirrored_state()?;
        let mut sequencing = self.sequencing.lock();
        (sequencing.tables.timers, sequencing.tables.ahead) = (Timers::new(Vec::new()), None);
        drop(sequencing);
        derived.exported = Exported::default();
        self.replica.readable_from.set(LogOffset(0));
        if was_mirrored { Ok(()) } else { self.base_checkpoint(derived) }
    }

    fn load_mirrored_state(&self) -> Result<()> {
        let mut state = self.import_tables()?.state;
        state.begin_mirroring(LogOffset(0));
        // The old state is freed once the lock is released.
        std::mem::swap(&mut self.sequencing.lock().tables.state, &mut state);
        Ok(())
    }

    /// Takes the master's word for the state. The log must hold all that the master's did when it was asked, or a
    /// message could count as delivered that is not here.
    pub fn mirror(&self, mut master: MasterTables) -> Result<()> {
        let mut derived = self.derived.lock();
        if !self.state().is_mirrored() {
            return Ok(());
        }
        master.topics.topic_config_table.retain(|topic, _| names::check_topic(topic).is_ok());
        self.log.sync()?;
        self.drawing_on_reserve(|| self.export_mirrored(&master, &mut derived.exported))?;
        if let Some(checkpoint) = &master.timer_checkpoint {
            // We fill no wheel, so whoever delivers from this store must look at all of its timers.
            self.replace_wheel(&TimerCheckpoint { next: QueueOffset(0), ..TimerCheckpoint::decode(checkpoint) })?;
        }
        self.load_mirrored_state()?;
        self.drop_deleted_topics(master.asked_at)
    }

    /// A topic that is not listed has been deleted, unless all its messages came after the master was asked.
    fn drop_deleted_topics(&self, asked_at: LogOffset) -> Result<()> {
        let mut unlisted = self.queue_ranges();
        unlisted.retain(|topic, _| !self.state().keeps(topic, asked_at));
        for (topic, queues) in &unlisted {
            let mut is_old = false;
            for (&queue, &Range { start, .. }) in queues {
                let first = self.entries_from_disk(topic, queue, |_| start..start + 1)?.pop();
                is_old |= first.is_none_or(|first| first.offset < asked_at);
            }
            if is_old {
                self.sequencing.lock().tables.queues.delete(topic.clone());
            }
        }
        Ok(())
    }
}
