//! A consumer that reads a backlog beside a producer. It gives way to the producer, whose latency is being measured.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::consumer::{Consumer, Reads};
use crate::linux::{Poller, give_way};
use crate::meter::Tally;
use crate::requests::Queues;

pub struct BacklogReader {
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<Tally>,
}

impl BacklogReader {
    pub fn start(port: u16, queues: Queues) -> Self {
        let is_stopped = Arc::new(AtomicBool::new(false));
        let own_is_stopped = is_stopped.clone();
        let thread = thread::spawn(move || {
            give_way();
            let poller = Poller::new();
            let mut consumer = Consumer::start(port, &poller, 1, queues.per_topic, queues, Reads::Backlog);
            // A backlog is cold only once.
            while !consumer.has_wrapped && !own_is_stopped.load(Ordering::Relaxed) {
                poller.ready().into_iter().for_each(|token| consumer.read(token, |_, _| {}));
            }
            consumer.tally
        });
        BacklogReader { is_stopped, thread }
    }

    pub fn is_through(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub fn join(self) -> Tally {
        self.thread.join().expect("the backlog's reader failed")
    }
}
