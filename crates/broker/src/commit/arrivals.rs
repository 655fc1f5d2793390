//! Telling network threads that the queues which their long polls and pops wait on have new messages.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use sprocket_store::QueueId;
use sprocket_sync::{Mutex, Padded, Signal, per_thread};

use crate::consume::pop::waiting::WaitingPops;

pub(crate) struct Arrivals {
    /// A bit for each thread that is to hear of the queue's next message.
    watchers: Mutex<HashMap<QueueId, u64>>,
    threads: Box<[Padded<OfThread>]>,
    pops: Arc<WaitingPops>,
}

#[derive(Default)]
struct OfThread {
    /// It grows by at most one for each call of [`Arrivals::watch`].
    queues: Mutex<Vec<QueueId>>,
    signal: Signal,
}

impl Arrivals {
    pub(crate) fn new(threads: usize, pops: Arc<WaitingPops>) -> Self {
        assert!(threads <= u64::BITS as usize);
        Self { watchers: Mutex::default(), threads: per_thread(threads), pops }
    }

    /// It holds for one announcement.
    pub(crate) fn watch(&self, thread: usize, queue: QueueId) {
        *self.watchers.lock().entry(queue).or_default() |= 1 << thread;
    }

    pub(crate) fn unwatch(&self, thread: usize, queue: QueueId) {
        if let Entry::Occupied(mut watchers) = self.watchers.lock().entry(queue) {
            *watchers.get_mut() &= !(1 << thread);
            if *watchers.get() == 0 {
                watchers.remove();
            }
        }
    }

    /// Wakes each thread that watches any of these, once.
    pub(crate) fn announce(&self, queues: &[QueueId]) {
        if queues.is_empty() {
            return;
        }
        self.pops.announce(queues);
        let mut watchers = self.watchers.lock();
        let watched: Vec<_> = queues.iter().filter_map(|queue| Some((queue, watchers.remove(queue)?))).collect();
        drop(watchers);
        let all = watched.iter().fold(0, |all, (_, threads)| all | threads);
        for (index, thread) in self.threads.iter().enumerate().filter(|(index, _)| all & 1 << index != 0) {
            let own = watched.iter().filter(|(_, threads)| threads & 1 << index != 0);
            thread.queues.lock().extend(own.map(|(queue, _)| (*queue).clone()));
            thread.signal.wake();
        }
    }

    /// For threads that were woken while the store was quiesced, and so had to leave their queues.
    pub(crate) fn remind(&self) {
        self.threads.iter().filter(|thread| !thread.queues.lock().is_empty()).for_each(|thread| thread.signal.wake());
    }

    pub(crate) async fn wait(&self, thread: usize) {
        self.threads[thread].signal.wait().await;
    }

    pub(crate) fn take(&self, thread: usize) -> Vec<QueueId> {
        std::mem::take(&mut self.threads[thread].queues.lock())
    }
}
