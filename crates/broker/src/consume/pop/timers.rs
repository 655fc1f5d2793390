//! When the next message falls due, for each group that has pops waiting. That is no event in the log.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use sprocket_protocol::{Millis, Name};
use sprocket_sync::{Mutex, Signal};

use crate::clock;

/// A later timer fires after this long, and is set anew. So those of groups that have stopped waiting do not pile up.
const MAX_TIMER: Duration = Duration::from_secs(30);

/// A group and a topic.
type Key = (Name, Name);

#[derive(Default)]
pub(super) struct DueTimers {
    timers: Mutex<Timers>,
    signal: Signal,
}

#[derive(Default)]
struct Timers {
    by_key: HashMap<Key, Instant>,
    by_time: BTreeSet<(Instant, Key)>,
}

impl DueTimers {
    /// Sees that the group's timer fires no later than this.
    pub(super) fn expect(&self, group: &Name, topic: &Name, due: Millis) {
        let at = Instant::now() + clock::duration(due.saturating_sub(clock::now())).min(MAX_TIMER);
        let (mut timers, key) = (self.timers.lock(), (group.clone(), topic.clone()));
        if timers.by_key.get(&key).is_some_and(|earlier| *earlier <= at) {
            return;
        }
        let is_first = timers.by_time.first().is_none_or(|(first, _)| at < *first);
        timers.by_key.insert(key.clone(), at).map(|later| timers.by_time.remove(&(later, key.clone())));
        timers.by_time.insert((at, key));
        drop(timers);
        if is_first {
            self.signal.wake();
        }
    }

    /// For one task. Waits until a timer fires.
    pub(super) async fn next(&self) -> Key {
        loop {
            let first = self.timers.lock().by_time.first().map(|(at, _)| *at);
            match first {
                None => self.signal.wait().await,
                Some(at) if at > Instant::now() => _ = tokio::time::timeout_at(at.into(), self.signal.wait()).await,
                Some(_) => {
                    let Timers { by_key, by_time } = &mut *self.timers.lock();
                    let (_, key) = by_time.pop_first().expect("only this task removes timers");
                    by_key.remove(&key);
                    return key;
                }
            }
        }
    }
}
