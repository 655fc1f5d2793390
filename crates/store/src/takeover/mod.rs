//! Taking over a store on which Apache's broker ran last.
//!
//! First the store is only read: the survey refuses what cannot be served, and draws up a [`Plan`]. Once the plan is
//! saved and `lock` says so, Apache's files may change. Carrying a plan out depends on nothing that it alters, so
//! after a crash it is simply carried out again. If Apache runs in between it overwrites `lock`, and the plan is void.

mod concerns;
mod contents;
mod halves;
mod index;
mod layouts;
mod pop;
mod queues;
mod reading;
mod rocksdb;
mod survey;
mod tables;
mod tail;
mod timers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_protocol::properties::REAL_TOPIC;
use sprocket_protocol::record::Record;
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_state::{Effects, IndexedProperties, State};

pub use concerns::Concern;
pub(crate) use concerns::refuse;
pub(crate) use timers::{ROUNDING, is_last_of_its_second};

use crate::checkpoint::Derived;
use crate::disk::IfMissing;
use crate::head::{SequencerState, Tables};
use crate::keys::IndexHeader;
use crate::owner::Owner;
use crate::queues::{QueueRanges, Queues};
use crate::recovery::Extent;
use crate::{Geometry, Note, Result, Store, StoredRecord};

/// Apache's side files for tag codes and filter bitmaps.
const EXTENSIONS: &str = "consumequeue_ext";

#[derive(Serialize, Deserialize)]
struct Plan {
    /// Apache's queues and index are kept as far as they point before this. The rest is derived again.
    from: LogOffset,
    /// The end of Apache's last good record.
    end: LogOffset,
    /// The stretches in between that hold no good record.
    damage: Vec<Range<LogOffset>>,
    geometry: Geometry,
    queues: QueueRanges,
    index: Vec<IndexHeader>,
    /// As of `end`, but for the undecided transactions.
    state: State,
    transactions: halves::Progress,
}

impl Store {
    pub(crate) fn take_over(&self, owner: Owner, now: Millis) -> Result<()> {
        let saved = if owner == Owner::TakingOver { self.saved_plan()? } else { None };
        let plan = saved.map_or_else(|| self.begin_take_over(owner, now), Ok)?;
        self.adopt_files(&plan, now)?;
        if !self.is_leading() {
            self.go_on_mirroring()?;
            return self.files.remove(&self.layout.takeover_plan);
        }
        self.adopt_pending_work(plan.transactions, now)?;
        self.set_owner(Owner::Sprocket)?;
        self.files.remove(&self.layout.takeover_plan)?;
        self.export_timers()
    }

    fn saved_plan(&self) -> Result<Option<Plan>> {
        Ok(self.files.load::<Plan>(&self.layout.takeover_plan)?.filter(|plan| plan.geometry == self.config.geometry))
    }

    fn begin_take_over(&self, owner: Owner, now: Millis) -> Result<Plan> {
        let (plan, unreadable) = self.survey()?;
        self.sync_apache_files()?;
        for stale in [&self.layout.format, &self.layout.snapshot, &self.layout.synced_mark, &self.layout.timers] {
            self.files.remove(stale)?;
        }
        if owner == Owner::Other {
            let notes = [Note::Replica, Note::Overlay, Note::Diverged, Note::Slaves];
            notes.into_iter().try_for_each(|note| self.remove_note(note))?;
            self.files.remove(&self.layout.starting_over)?;
        }
        self.create_layout()?;
        unreadable.iter().try_for_each(|path| self.set_aside_copy(path, now))?;
        self.files.save(&self.layout.takeover_plan, &plan)?;
        self.set_owner(Owner::TakingOver).map(|()| plan)
    }

    fn adopt_files(&self, plan: &Plan, now: Millis) -> Result<()> {
        // Were Apache started on what a crash leaves, these two make it derive everything again.
        self.mark_running()?;
        self.files.remove(&self.layout.apache_checkpoint)?;
        self.files.sync_directory(&self.layout.root)?;

        self.log.survey(Some(plan.end))?;
        self.log.synced.set(plan.end);
        let mut derived = self.derived.lock();
        self.discard_snapshot(&mut derived)?;
        self.remove_timer_runs_but(&[])?;
        self.derive(plan, &mut derived)?;
        derived.trimmed_to = self.log.start.get();
        drop(derived);
        self.log.set_aside(plan.end, &self.layout.set_aside, now)?;
        self.log.cut(plan.end)?;
        self.log.recovered.set(plan.end);
        self.go_on_from(plan.end);
        Ok(())
    }

    /// A slave appends nothing, so the rest of the take-over waits until it is made a master.
    fn go_on_mirroring(&self) -> Result<()> {
        self.head.lock().tables.state.begin_mirroring(self.log.written.get());
        self.base_checkpoint(&mut self.derived.lock())?;
        self.files.remove(&self.layout.root.join(EXTENSIONS))?;
        self.set_owner(Owner::Mirror)
    }

    fn adopt_pending_work(&self, transactions: halves::Progress, now: Millis) -> Result<()> {
        self.clamp_progress();
        self.keep_destinations_of_delays()?;
        let settled_halves = self.find_halves(transactions)?;
        self.head.lock().tables.state.feature_level = self.first_feature_level();
        self.begin_term(None, now)?;
        settled_halves.into_iter().try_for_each(|half| self.sequencer(now)?.note_decided(half, now))?;
        let timers = self.adopt_timers(now)?;
        self.append_image(now)?;
        self.publish(self.close_batch()?.end);
        self.base_checkpoint(&mut self.derived.lock())?;
        self.files.remove(&self.layout.root.join(EXTENSIONS))?;

        let (root, state) = (self.layout.root.display(), self.state());
        let (topics, groups, halves) = (state.topics.len(), state.groups.len(), state.halves.len());
        tracing::info!(topics, groups, timers, undecided = halves, "took {root} over from Apache RocketMQ");
        Ok(())
    }

    /// Brings queues and index up to the end of Apache's log.
    fn derive(&self, plan: &Plan, derived: &mut Derived) -> Result<()> {
        self.queue_files.cut_back_to(&plan.queues, &mut derived.unsynced)?;
        if !derived.keys.restore(&plan.index, false)? {
            tracing::error!(
                "Apache's key index is damaged; `sprocket store repair` makes its messages findable by key"
            );
            derived.keys.restore(&[], true)?;
        }
        let indexed_to = derived.keys.headers().last().map(|header| header.last_offset);
        let queues = Queues::restore(&plan.queues);
        *self.head.lock() = SequencerState::new(Tables { queues, ..Tables::new(plan.state.clone()) });

        let mut from = plan.from;
        for gap in plan.damage.iter().chain([&(plan.end..plan.end)]) {
            // Whatever an earlier Sprocket's records say of state and sources, Apache's files have the last word.
            self.replay(from, Extent { durable: gap.start, limit: gap.start }, derived, |tables, record| {
                let (offset, mut indexed) =
                    (record.placement.log_offset, IndexedProperties::of(record.message.properties));
                if Some(offset) < indexed_to {
                    (indexed.unique_key, indexed.keys) = (None, None);
                }
                if tables.state.keeps(record.message.topic, offset) {
                    tables.index(record, &indexed, Effects::default(), &self.config);
                }
                Ok(())
            })?;
            from = gap.end;
        }
        self.reach(plan.end);
        Ok(())
    }

    /// After a power cut, progress can be ahead of its queue, and would skip the messages that come next.
    fn clamp_progress(&self) {
        let Tables { state, queues, .. } = &mut self.head.lock().tables;
        let clamp = |topic: &str, offsets: &mut BTreeMap<u32, QueueOffset>| {
            offsets.iter_mut().for_each(|(queue, offset)| *offset = queues.end(topic, *queue).min(*offset));
        };
        clamp(DELAY_TOPIC, &mut state.delays);
        state.offsets.retain(|topic, offsets| {
            clamp(topic, offsets);
            true
        });
    }

    fn keep_destinations_of_delays(&self) -> Result<()> {
        let levels: Vec<u32> = self.head.lock().tables.queues.of_topic(DELAY_TOPIC).map(|(id, _)| id).collect();
        for queue in levels {
            let next = self.state().delays.get(&queue).copied().unwrap_or_default();
            self.each_held(DELAY_TOPIC, queue, next, |held| self.keep_destination(held))?;
        }
        Ok(())
    }

    /// A topic is dated by its first message. One that is still held back for it counts too, or it would be dropped.
    fn keep_destination(&self, held: &Record<'_>) {
        let topics = &mut self.head.lock().tables.state.topics;
        if let Some(topic) = held.message.properties.get(REAL_TOPIC) {
            topics.update(topic, |topic| topic.created_at = topic.created_at.min(held.placement.log_offset));
        }
    }

    /// Visits the messages of an internal topic's queue, from `from` on.
    fn each_held(&self, topic: &str, queue: u32, from: QueueOffset, mut visit: impl FnMut(&Record<'_>)) -> Result<()> {
        const AT_ONCE: u64 = 1024;
        let bounds = self.bounds(topic, queue);
        for first in (from.max(bounds.start).0..bounds.visible.0).step_by(AT_ONCE as usize) {
            for entry in self.entries(topic, queue, QueueOffset(first), AT_ONCE)? {
                if !entry.is_filler()
                    && let Some(held) = self.read_held(entry.offset)?
                {
                    visit(&held.record());
                }
            }
        }
        Ok(())
    }

    fn read_held(&self, offset: LogOffset) -> Result<Option<StoredRecord>> {
        crate::pending::unless_damaged(self.read_record(offset))
    }

    /// A killed broker leaves its last writes in the page cache, and the plan takes them to be on the disk.
    fn sync_apache_files(&self) -> Result<()> {
        let layout = &self.layout;
        for directory in [&layout.log, &layout.queues, &layout.index, &layout.exports] {
            if self.has_entries(directory)? && !self.files.sync_volume(directory)? {
                self.sync_tree(directory)?;
            }
        }
        Ok(())
    }

    fn sync_tree(&self, path: &Path) -> Result<()> {
        match self.files.list(path) {
            Err(error) if error.is_not_a_directory() => self.files.open(path, IfMissing::Fail)?.sync(),
            names => {
                names?.iter().try_for_each(|name| self.sync_tree(&path.join(name)))?;
                self.files.sync_directory(path)
            }
        }
    }

    fn has_entries(&self, directory: &Path) -> Result<bool> {
        Ok(!self.files.list(directory)?.is_empty())
    }

    fn set_aside_copy(&self, path: &Path, now: Millis) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let copy = self.layout.set_aside.join(format!("{name}-{now}"));
        self.files.create_directories(&self.layout.set_aside)?;
        self.files.replace(&copy, &self.files.read(path)?.unwrap_or_default())?;
        tracing::warn!("{} cannot be read, and is set aside as {}", path.display(), copy.display());
        Ok(())
    }
}
