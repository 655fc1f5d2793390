//! Following an Apache master, whose state is not in its log.
//!
//! The store is then kept as Apache's own slave would keep it: queues and the key index come from the log, and
//! `config/` from what the master answers when asked. So making it a master is an ordinary take-over.

use sprocket_protocol::bodies::{ConsumerOffsetTable, DelayOffsetTable, GroupTable, TopicTable};
use sprocket_protocol::{LogOffset, QueueOffset, names};

use crate::export::Exported;
use crate::handback::TimerProgress;
use crate::open::Owner;
use crate::timers::Timers;
use crate::{Result, Store};

/// What an Apache master tells its slaves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MasterTables {
    pub topics: TopicTable,
    pub groups: GroupTable,
    pub offsets: ConsumerOffsetTable,
    pub delays: DelayOffsetTable,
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
        let (mut derived, end) = (self.derived.lock(), self.log.written.get());
        derived.exported = Exported::default();
        self.base_checkpoint(&mut derived)?;
        self.export_timers()?;
        self.set_owner(Owner::Mirror)?;
        let tables = &mut self.head.lock().tables;
        tables.state.begin_mirroring(end);
        tables.timers = Timers::new(Vec::new());
        derived.exported = Exported::default();
        self.standing.readable_from.set(LogOffset(0));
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
            self.replace_wheel(&TimerProgress { next: QueueOffset(0), ..TimerProgress::decode(checkpoint) })?;
        }

        let mut state = self.import_tables()?.state;
        state.begin_mirroring(LogOffset(0));
        let tables = &mut self.head.lock().tables;
        let before = std::mem::replace(&mut tables.state, state).topics.into_keys();
        let deleted = before.filter(|topic| !tables.state.keeps(topic, LogOffset(0)));
        deleted.for_each(|topic| tables.queues.delete(topic));
        Ok(())
    }
}
