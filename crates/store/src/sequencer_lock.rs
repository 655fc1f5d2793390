//! The lock that gives out offsets. Releasing it publishes the catalog, so no way of changing or replacing the state
//! can leave readers with an old one.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use arc_swap::ArcSwap;
use sprocket_state::{Catalog, State};
use sprocket_sync::{Mutex, MutexGuard};

use crate::sequencer_state::SequencerState;

/// Cheaper than an `Arc` to take. To keep the catalog for long, clone the `Arc` that this leads to.
pub type CatalogGuard = arc_swap::Guard<Arc<Catalog>>;

pub(crate) struct SequencerLock {
    guarded: Mutex<Guarded>,
    catalog: ArcSwap<Catalog>,
}

struct Guarded {
    state: SequencerState,
    /// What readers are given, here to be compared without an atomic operation.
    published: Arc<Catalog>,
}

pub(crate) struct SequencerGuard<'a> {
    guarded: MutexGuard<'a, Guarded>,
    catalog: &'a ArcSwap<Catalog>,
}

impl SequencerLock {
    pub(crate) fn new(state: SequencerState) -> Self {
        let published = Arc::new(state.tables.state.catalog());
        Self { catalog: ArcSwap::new(published.clone()), guarded: Mutex::new(Guarded { state, published }) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> SequencerGuard<'_> {
        SequencerGuard { guarded: self.guarded.lock(), catalog: &self.catalog }
    }

    pub(crate) fn try_lock(&self) -> Option<SequencerGuard<'_>> {
        Some(SequencerGuard { guarded: self.guarded.try_lock()?, catalog: &self.catalog })
    }

    #[inline]
    pub(crate) fn lock_state(&self) -> impl Deref<Target = State> + '_ {
        MutexGuard::map(self.guarded.lock(), |guarded| &mut guarded.state.tables.state)
    }

    #[inline]
    pub(crate) fn catalog(&self) -> CatalogGuard {
        self.catalog.load()
    }
}

impl SequencerGuard<'_> {
    #[cold]
    fn publish_catalog(&mut self) {
        self.guarded.published = Arc::new(self.tables.state.catalog());
        self.catalog.store(self.guarded.published.clone());
    }
}

impl Drop for SequencerGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.guarded.published.is_current(&self.tables.state) {
            self.publish_catalog();
        }
    }
}

impl Deref for SequencerGuard<'_> {
    type Target = SequencerState;

    #[inline]
    fn deref(&self) -> &SequencerState {
        &self.guarded.state
    }
}

impl DerefMut for SequencerGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut SequencerState {
        &mut self.guarded.state
    }
}
