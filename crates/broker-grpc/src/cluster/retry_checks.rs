//! When to look into a group's `%RETRY%` topic, which has what pull consumers sent back and dead letters that were sent
//! again. A gRPC consumer does not know of it, so its receives take turns at that.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use foldhash::HashMap;
use sprocket_sync::Mutex;
use tokio::time::Instant;

/// It is nearly always empty.
const PERIOD: Duration = Duration::from_secs(2);
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct RetryChecks {
    hasher: RandomState,
    /// By a hash of the group and the replica set.
    checked_at: Mutex<HashMap<u64, Instant>>,
}

impl RetryChecks {
    /// Says whether it is this receive's turn.
    pub(crate) fn take_turn(&self, group: &str, replica_set: &str) -> bool {
        let (key, now) = (self.hasher.hash_one((group, replica_set)), Instant::now());
        let mut checked_at = self.checked_at.lock();
        if checked_at.len() >= MAX_ENTRIES {
            checked_at.clear();
        }
        checked_at.get(&key).is_none_or(|then| now - *then >= PERIOD) && {
            checked_at.insert(key, now);
            true
        }
    }

    /// The next receive is to look again.
    pub(crate) fn note_found(&self, group: &str, replica_set: &str) {
        self.checked_at.lock().remove(&self.hasher.hash_one((group, replica_set)));
    }
}
