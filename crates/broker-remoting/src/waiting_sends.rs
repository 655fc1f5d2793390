//! A network thread's sends that wait, in the order that they came: while the store is behind with its queues and index,
//! or is quiesced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use sprocket_protocol::Refusal;
use sprocket_remoting::{Call, Deferred};
use sprocket_sync::Mutex;

use crate::status::{Handled, refusal};

/// Each connection stops being read long before. This is for all of them together, on all threads.
const MAX_BYTES: usize = 64 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Why a send cannot be taken now: how long it may wait for that, and what it is told then.
pub(crate) struct Obstacle {
    pub(crate) max_wait: Duration,
    pub(crate) error: sprocket_broker::Error,
}

pub(crate) struct WaitingSends {
    /// Each with when it came.
    sends: Mutex<VecDeque<(Instant, Deferred)>>,
    /// Spares every send the lock.
    has_any: AtomicBool,
    bytes_in_all: Arc<AtomicUsize>,
}

impl WaitingSends {
    pub(crate) fn new(bytes_in_all: Arc<AtomicUsize>) -> Self {
        Self { sends: Mutex::default(), has_any: AtomicBool::new(false), bytes_in_all }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_any.load(Ordering::Relaxed)
    }

    /// `true` for the first, whose caller must then see that [`Self::release`] runs on this thread.
    pub(crate) fn push(&self, call: &Call<'_>) -> Result<bool, Refusal> {
        let add = |bytes| (bytes < MAX_BYTES).then(|| bytes + size(call));
        let added = self.bytes_in_all.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        added.map_err(|_| refusal(sprocket_store::Error::Backlogged))?;
        self.sends.lock().push_back((Instant::now(), call.defer()));
        Ok(!self.has_any.swap(true, Ordering::Relaxed))
    }

    /// Tries each until it is handled or has waited for too long, and returns when none is left.
    pub(crate) async fn release(&self, try_send: impl Fn(&Call<'_>) -> Result<Handled, Obstacle>) {
        loop {
            let Some((came_at, deferred)) = self.sends.lock().pop_front() else { break };
            let handled = loop {
                let tried = try_send(&deferred.call());
                match tried {
                    Ok(handled) => break handled,
                    Err(Obstacle { max_wait, error }) if came_at.elapsed() >= max_wait => break Err(refusal(error)),
                    Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
                }
            };
            self.bytes_in_all.fetch_sub(size(&deferred.call()), Ordering::Relaxed);
            deferred.finish(handled);
        }
        self.has_any.store(false, Ordering::Relaxed);
    }
}

fn size(call: &Call<'_>) -> usize {
    size_of::<Deferred>() + call.header.size() + call.body.len()
}
