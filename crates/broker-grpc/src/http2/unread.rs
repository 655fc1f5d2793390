//! The memory of the replies that a connection's client has yet to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sprocket_net::{MAX_SMALL_REPLY, Unsent};

const MAX_BYTES: usize = 32 << 20;

pub(crate) struct Unread {
    /// That of all the server's connections.
    pub(crate) all: Arc<Unsent>,
    /// The replies of this period, at index `period`, and those of earlier ones.
    bytes: [AtomicUsize; 2],
    period: AtomicUsize,
}

/// Counts against the limits until it is dropped.
pub(super) struct UnreadBytes {
    unread: Arc<Unread>,
    bytes: usize,
    period: usize,
}

impl Unread {
    pub(super) fn new(all: Arc<Unsent>) -> Self {
        Self { all, bytes: Default::default(), period: 0.into() }
    }

    pub(super) fn add(self: &Arc<Self>, bytes: usize) -> UnreadBytes {
        let period = self.period.load(Relaxed);
        self.bytes[period].fetch_add(bytes, Relaxed);
        self.all.change(0, bytes);
        UnreadBytes { unread: self.clone(), bytes, period }
    }

    /// Whether the client must not be sent more messages.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.total() > if self.all.is_full() { MAX_SMALL_REPLY } else { MAX_BYTES }
    }

    /// Whether it must not be sent any answer.
    pub(super) fn is_overflowing(&self) -> bool {
        self.total() > if self.all.is_full() { MAX_BYTES / 4 } else { 2 * MAX_BYTES }
    }

    /// Begins a new period, unless a reply from before the present one is still unread. Says whether one is.
    pub(super) fn has_overdue_reply(&self) -> bool {
        let earlier = 1 - self.period.load(Relaxed);
        let is_overdue = self.bytes[earlier].load(Relaxed) > 0;
        if !is_overdue {
            self.period.store(earlier, Relaxed);
        }
        is_overdue
    }

    fn total(&self) -> usize {
        self.bytes.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }
}

impl Drop for UnreadBytes {
    fn drop(&mut self) {
        self.unread.bytes[self.period].fetch_sub(self.bytes, Relaxed);
        self.unread.all.change(self.bytes, 0);
    }
}
