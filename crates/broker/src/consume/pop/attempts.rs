//! What the latest ordered pops were given, so that one whose reply was lost can be repeated under its attempt id.
//!
//! It is only in memory. A repeat that finds nothing here waits until the messages fall due.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use sprocket_store::LeaseReceipt;
use sprocket_sync::Mutex;

use crate::consume::pop::request::PopRequest;

/// In all attempts together.
const MAX_RECEIPTS: usize = 1 << 17;

/// A hash of the attempt id, and of what was popped under it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct AttemptKey(u64);

#[derive(Default)]
pub(crate) struct Attempts {
    hasher: RandomState,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    /// Each with the number of its last entry in `order`.
    receipts: HashMap<AttemptKey, (u64, Vec<LeaseReceipt>)>,
    /// Oldest first, each with its number of receipts.
    order: VecDeque<(AttemptKey, u64, usize)>,
    count: usize,
    noted: u64,
}

impl Attempts {
    pub(super) fn key_of(&self, request: &PopRequest<'_>) -> Option<AttemptKey> {
        let id = request.attempt_id.filter(|_| request.is_ordered)?;
        Some(AttemptKey(self.hasher.hash_one((request.group, request.topic, request.queue, id))))
    }

    pub(super) fn receipts_of(&self, key: AttemptKey) -> Vec<LeaseReceipt> {
        self.latest.lock().receipts.get(&key).map(|(_, receipts)| receipts.clone()).unwrap_or_default()
    }

    pub(super) fn note(&self, key: AttemptKey, given: Vec<LeaseReceipt>) {
        let Latest { receipts, order, count, noted } = &mut *self.latest.lock();
        (*count, *noted) = (*count + given.len(), *noted + 1);
        order.push_back((key, *noted, given.len()));
        receipts.insert(key, (*noted, given));
        while let Some((oldest, number, size)) = order.pop_front_if(|_| *count > MAX_RECEIPTS) {
            *count -= size;
            if receipts.get(&oldest).is_some_and(|(last, _)| *last == number) {
                receipts.remove(&oldest);
            }
        }
    }
}
