//! The descriptors that accepted connections and their threads take, over all the ports of the process.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

/// Kept from connections: the store's 256 cached files and those that it is using beyond them, listeners, runtimes,
/// connections to other nodes, and each server's [`GUARANTEED`].
const RESERVED: u64 = 512;
/// Each server may have this many connections whatever the others hold, so that probes and slaves always get in.
const GUARANTEED: usize = 16;

static TAKEN: AtomicU64 = AtomicU64::new(0);

/// Counts one until it is dropped.
pub struct Descriptor(());

impl Descriptor {
    pub(crate) fn take() -> Self {
        TAKEN.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// For a connection that the process can do without. It leaves half of the descriptors to clients.
    pub fn take_if_plenty() -> Option<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        (TAKEN.load(Ordering::Relaxed) + RESERVED < limit / 2).then(Self::take)
    }

    /// Whether a server with this many connections must close one to accept another.
    pub(crate) fn none_left_for(connections: usize) -> bool {
        connections >= GUARANTEED
            && getrlimit(Resource::Nofile)
                .current
                .is_some_and(|limit| TAKEN.load(Ordering::Relaxed) + RESERVED >= limit)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Ordering::Relaxed);
    }
}
