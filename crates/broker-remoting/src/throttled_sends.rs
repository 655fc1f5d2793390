//! Sends that wait, in the order that they came, while the store is behind with its queues and index.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_protocol::Refusal;
use sprocket_remoting::{Call, Deferred};
use sprocket_store::Error;

use crate::status::{Handled, refusal};

/// Each connection stops being read long before. This is for all of them together.
const MAX_BYTES: usize = 64 << 20;
const MAX_WAIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct ThrottledSends {
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    sends: VecDeque<(Instant, Deferred)>,
    bytes: usize,
}

impl ThrottledSends {
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.lock().sends.is_empty()
    }

    /// `true` for the first, whose caller must then see that [`Self::release`] runs.
    pub(crate) fn push(&self, call: &Call<'_>) -> Result<bool, Refusal> {
        let mut queue = self.queue.lock();
        if queue.bytes >= MAX_BYTES {
            return Err(refusal(Error::Backlogged));
        }
        queue.bytes += size(call);
        queue.sends.push_back((Instant::now() + MAX_WAIT, call.defer()));
        Ok(queue.sends.len() == 1)
    }

    /// Hands each to `send` once `is_ready`, until none is left.
    pub(crate) async fn release(&self, is_ready: impl Fn() -> bool, send: impl Fn(&Call<'_>) -> Handled) {
        loop {
            let Some(deadline) = self.queue.lock().sends.front().map(|(deadline, _)| *deadline) else { return };
            let is_ready = is_ready();
            if !is_ready && Instant::now() < deadline {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            let mut queue = self.queue.lock();
            let Some((_, deferred)) = queue.sends.pop_front() else { return };
            queue.bytes -= size(&deferred.call());
            drop(queue);
            deferred.finish(if is_ready { send(&deferred.call()) } else { Err(refusal(Error::Backlogged)) });
        }
    }
}

fn size(call: &Call<'_>) -> usize {
    size_of::<Deferred>() + call.header.size() + call.body.len()
}
