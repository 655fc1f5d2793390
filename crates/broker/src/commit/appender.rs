//! Appending changes of state, and having what was appended written.

use std::sync::Arc;

use sprocket_state::{Catalog, Change};
use sprocket_store::Store;

use crate::clock;
use crate::commit::inbox::Inbox;
use crate::error::Result;

pub(crate) struct Appender {
    store: Arc<Store>,
    /// That of the task which commits what nobody waits for.
    pub(super) inbox: Arc<Inbox>,
}

impl Appender {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self { store, inbox: Arc::default() }
    }

    pub(crate) fn change(&self, change: &Change) -> Result<()> {
        self.change_if(change, |_| Ok(true)).map(drop)
    }

    /// Appends the change if `is_needed` says so, and nothing comes between the two. Returns what it said.
    pub(crate) fn change_if(&self, change: &Change, is_needed: impl FnOnce(&Catalog) -> Result<bool>) -> Result<bool> {
        let mut sequencer = self.store.sequencer(clock::now())?;
        if !is_needed(&sequencer.catalog())? {
            return Ok(false);
        }
        sequencer.change(change)?;
        drop(sequencer);
        self.wake_commit_task();
        Ok(true)
    }

    /// What was appended is then written, although nobody may wait for it.
    pub(crate) fn wake_commit_task(&self) {
        self.inbox.ask_to_commit();
    }
}
