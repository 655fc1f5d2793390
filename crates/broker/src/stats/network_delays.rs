//! How long work waits for each network thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sprocket_sync::Mutex;
use tokio::runtime::Handle;

/// Timers fire up to this late on an idle thread.
const TIMER_RESOLUTION: Duration = Duration::from_millis(1);

pub struct NetworkDelays(Mutex<Vec<OfThread>>);

#[derive(Clone, Copy, Default)]
struct OfThread {
    last_delay: Duration,
    /// Since when a probe has been waiting for the thread. For thread 0, that is its next tick.
    probed_at: Option<Instant>,
}

impl NetworkDelays {
    pub(crate) fn new(threads: usize) -> Self {
        Self(Mutex::new(vec![OfThread::default(); threads]))
    }

    /// How late the slowest thread last got to work that was due, which is how long a request waits for it.
    pub fn worst(&self) -> Duration {
        self.0.lock().iter().map(|thread| thread.last_delay).max().unwrap_or_default()
    }

    /// For how long some thread has not been seen to work.
    pub(crate) fn longest_stall(&self) -> Duration {
        self.0.lock().iter().filter_map(|thread| thread.probed_at).min().map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// Call it on thread 0, for a tick that was `due` then. A thread that is asleep has no delay, and is not woken.
    pub(crate) fn probe(self: &Arc<Self>, due: Instant, runtimes: &[Handle]) {
        let (mut threads, now) = (self.0.lock(), Instant::now());
        threads[0] = OfThread { last_delay: (now - due).saturating_sub(TIMER_RESOLUTION), probed_at: Some(now) };
        for (index, (thread, runtime)) in threads.iter_mut().zip(runtimes).enumerate().skip(1) {
            let is_asleep = runtime.metrics().worker_park_unpark_count(0) % 2 == 1;
            match thread.probed_at {
                Some(at) => thread.last_delay = thread.last_delay.max(now - at),
                None if is_asleep => thread.last_delay = Duration::ZERO,
                None => {
                    thread.probed_at = Some(now);
                    let delays = self.clone();
                    runtime.spawn(async move {
                        delays.0.lock()[index] = OfThread { last_delay: now.elapsed(), probed_at: None };
                    });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::runtime::Builder;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn a_thread_that_hangs_shows_although_thread_0_ticks_and_one_that_sleeps_does_not() {
        let runtime = Builder::new_current_thread().build().unwrap();
        let (runtimes, delays) = ([(); 2].map(|()| runtime.handle().clone()), Arc::new(NetworkDelays::new(2)));
        let ((tell_hanging, is_hanging), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
        let (stop, stopped) = oneshot::channel::<()>();
        runtime.spawn(async move { (tell_hanging.send(()), may_go_on.recv()) });
        let thread = std::thread::spawn(move || runtime.block_on(stopped));
        let probe_until = |holds: &dyn Fn() -> bool| {
            let began = Instant::now();
            while !holds() {
                assert!(began.elapsed() < Duration::from_secs(30));
                std::thread::sleep(Duration::from_millis(1));
                delays.probe(Instant::now(), &runtimes);
            }
        };
        let other = || delays.0.lock()[1];

        is_hanging.recv().unwrap();
        probe_until(&|| other().last_delay > Duration::from_millis(20));
        assert!(delays.longest_stall().min(delays.worst()) > Duration::from_millis(20));
        go_on.send(()).unwrap();
        probe_until(&|| other().last_delay.is_zero() && other().probed_at.is_none());
        drop(stop);
        thread.join().unwrap().unwrap_err();
    }
}
