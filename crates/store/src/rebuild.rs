//! Recovery without a snapshot: everything derived is made again from the whole log.

use sprocket_protocol::record::RecordCrc;
use sprocket_protocol::{LogOffset, names};
use sprocket_state::{Change, Image, IndexedProperties, State};

use crate::checkpoint::Derived;
use crate::owner::Owner;
use crate::queues::QueueRanges;
use crate::recovery::Extent;
use crate::sequencer_state::{MemTables, SequencerState, StateAhead};
use crate::{Result, Store};

impl Store {
    /// Returns the log's end.
    pub(crate) fn rebuild(&self, extent: Extent, derived: &mut Derived) -> Result<LogOffset> {
        let start = self.log.start.get();
        let (tables, own_from) = self.tables_to_rebuild(extent)?;
        self.discard_derived(derived)?;
        *self.sequencing.lock() = SequencerState::new(tables);
        let extent = Extent { durable: extent.durable.max(own_from), ..extent };
        self.replay(start, extent, derived, |tables, record| {
            tables.apply(record, &IndexedProperties::of(record.message.properties), &self.config)
        })
    }

    /// Also returns how far a take-over has found the log to be there.
    pub(crate) fn tables_to_rebuild(&self, extent: Extent) -> Result<(MemTables, LogOffset)> {
        let start = self.log.start.get();
        if self.owner()? == Owner::Mirror {
            let mut state = State::default();
            state.begin_mirroring(LogOffset(0));
            return Ok((MemTables::new(state), start));
        }
        let (image_at, Image { state, queue_ends }) = match self.newest_image(extent)? {
            Some(found) => found,
            None if start == LogOffset(0) => (start, Image::default()),
            None => {
                return Err(self.log.damaged(start, "earlier files are gone, and the rest hold no copy of the state"));
            }
        };
        let (own_from, ahead) =
            (state.own_from, Some(StateAhead { at: image_at, queue_ends: queue_ends.into_iter().collect() }));
        Ok((MemTables { ahead, ..MemTables::new(state) }, own_from))
    }

    pub(crate) fn discard_derived(&self, derived: &mut Derived) -> Result<()> {
        self.discard_snapshot(derived)?;
        self.queue_files.cut_back_to(&QueueRanges::new(), &mut derived.unsynced)?;
        derived.keys.restore(&[], true)?;
        derived.trimmed_to = self.log.start.get();
        self.remove_timer_runs_but(&[])
    }

    /// Removes the snapshot for good, before the files that it describes stop matching it.
    pub(crate) fn discard_snapshot(&self, derived: &mut Derived) -> Result<()> {
        (derived.checkpointed, derived.uncommitted, derived.saved_tables) = (None, None, None);
        self.files.remove(&self.layout.snapshot)?;
        self.files.sync_directory(&self.layout.own)?;
        self.files.remove_numbered_but(&self.layout.snapshot_tables, |_| false)
    }

    /// The last complete image that is known to be durable, or that the log cannot do without.
    fn newest_image(&self, extent: Extent) -> Result<Option<(LogOffset, Image)>> {
        let mut walker = self.log.walk_from(self.log.start.get());
        let (mut newest, mut parts) = (None::<(LogOffset, Image)>, Vec::new());
        loop {
            let (at, record) = walker.next(&RecordCrc::Absent)?;
            let record = match record {
                Ok(record) if record.end() <= extent.limit => record,
                // Found now, damage leaves the snapshot and the queues for a repair to go by.
                Err(cause) if at < extent.durable => return Err(self.log.damaged(at, cause)),
                _ => return Ok(newest),
            };
            if record.message.topic == names::STATE_TOPIC
                && let Ok(Change::Image(part)) = Change::decode(record.message.body.bytes)
            {
                if part.index == 0 {
                    parts.clear();
                }
                parts.push(part);
                // Beyond the durable point the replay may stop short of an image, so one from there is used only where
                // the log cannot be replayed without it: it has lost its beginning, or Apache has written some of it.
                let is_usable = |image: &Image| {
                    let own_from = newest.as_ref().map_or(LogOffset(0), |(_, newest)| newest.state.own_from);
                    // Records between an image's offset and its parts may have gone with the log's beginning.
                    let has_base = newest.as_ref().is_some_and(|(at, _)| *at >= self.log.start.get());
                    record.end() <= extent.durable
                        || (!has_base && self.log.start.get() > LogOffset(0))
                        || image.state.own_from > own_from
                };
                newest = Image::join(&parts).filter(is_usable).map(|image| (parts[0].at, image)).or(newest);
            }
        }
    }
}
