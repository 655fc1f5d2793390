//! The store that is being taken over, and what several of the steps do with it.

use std::path::Path;

use sprocket_protocol::QueueOffset;
use sprocket_protocol::properties::REAL_TOPIC;
use sprocket_protocol::record::Record;
use sprocket_store::internals::Internals;
use sprocket_store::internals::files::{Files, Layout};
use sprocket_store::internals::log::Log;
use sprocket_store::{Result, StoreConfig};

/// Apache's side files for tag codes and filter bitmaps.
pub(super) const EXTENSIONS: &str = "consumequeue_ext";

pub(super) struct ApacheStore<'a> {
    pub(super) store: Internals<'a>,
    pub(super) files: &'a Files,
    pub(super) layout: &'a Layout,
    pub(super) log: &'a Log,
    pub(super) config: &'a StoreConfig,
}

impl<'a> ApacheStore<'a> {
    pub(super) fn new(store: Internals<'a>) -> Self {
        Self { store, files: store.files(), layout: store.layout(), log: store.log(), config: store.config() }
    }

    pub(super) fn has_entries(&self, directory: &Path) -> Result<bool> {
        Ok(!self.files.list(directory)?.is_empty())
    }

    /// Visits the messages of an internal topic's queue, from `from` on.
    pub(super) fn each_message(
        &self,
        topic: &str,
        queue: u32,
        from: QueueOffset,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<()> {
        const AT_ONCE: u64 = 1024;
        let bounds = self.store.bounds(topic, queue);
        for first in (from.max(bounds.start).0..bounds.visible.0).step_by(AT_ONCE as usize) {
            for entry in self.store.entries(topic, queue, QueueOffset(first), AT_ONCE)? {
                if !entry.is_filler()
                    && let Some(record) = self.store.read_unless_damaged(entry.offset)?
                {
                    visit(&record.record());
                }
            }
        }
        Ok(())
    }

    /// A topic is dated by its first message. One that is still deferred counts too, or it would be dropped.
    pub(super) fn keep_destination(&self, record: &Record<'_>) {
        let Some(topic) = record.message.properties.get(REAL_TOPIC) else { return };
        self.store.edit_state(|state| {
            state.topics.update(topic, |topic| topic.created_at = topic.created_at.min(record.placement.log_offset));
        });
    }
}
