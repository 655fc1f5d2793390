//! The last ten minutes of the broker as a whole, and of the topics and groups that somebody has looked at.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_broker::inspect::{Inspector, Sample, Scope};
use sprocket_protocol::Millis;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::clock;

/// After costly work the console idles this many times as long, so that it takes about 1% of a core.
pub(crate) const IDLE_FACTOR: u32 = 100;
const RETENTION: Millis = 600_000;
const WATCHED_PERIOD: Duration = Duration::from_secs(2);
const UNWATCHED_PERIOD: Duration = Duration::from_secs(10);
const MAX_IDLE: Duration = Duration::from_secs(30);
const MAX_WATCHED: usize = 16;

#[derive(Default)]
pub(crate) struct Trends {
    samples: Mutex<HashMap<Scope, Samples>>,
    wakeup: Notify,
}

#[derive(Default)]
struct Samples {
    samples: VecDeque<(Millis, Sample)>,
    viewed_at: Millis,
}

/// Each figure by time, oldest first. Rates are in messages a second.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Trend {
    pub(crate) sent: Vec<(Millis, f64)>,
    pub(crate) pulled: Vec<(Millis, f64)>,
    pub(crate) lag: Vec<(Millis, f64)>,
}

impl Trends {
    /// Also has the subject sampled from now on.
    pub(crate) fn view(&self, scope: Scope) -> Trend {
        let (mut all, now) = (self.samples.lock(), clock::now());
        if all.len() > MAX_WATCHED && !all.contains_key(&scope) {
            let others = all.iter().filter(|(scope, _)| **scope != Scope::Broker);
            let stalest = others.min_by_key(|(_, samples)| samples.viewed_at).map(|(scope, _)| scope.clone());
            all.retain(|scope, _| Some(scope) != stalest.as_ref());
        }
        let samples = all.entry(scope).or_default();
        if now - std::mem::replace(&mut samples.viewed_at, now) > RETENTION {
            self.wake();
        }
        samples.trend()
    }

    pub(crate) fn wake(&self) {
        self.wakeup.notify_one();
    }

    pub(crate) async fn keep_sampling(&self, broker: impl Fn() -> Option<Inspector>) {
        loop {
            let started = Instant::now();
            let is_watched = broker().is_some_and(|broker| self.sample(&broker));
            let idle = (started.elapsed() * IDLE_FACTOR).min(MAX_IDLE);
            sleep(idle).await;
            let period = if is_watched { WATCHED_PERIOD } else { UNWATCHED_PERIOD };
            let _ = timeout(period.saturating_sub(idle), self.wakeup.notified()).await;
        }
    }

    /// Says whether anybody has looked lately.
    fn sample(&self, broker: &Inspector) -> bool {
        let (mut all, since) = (self.samples.lock(), clock::now() - RETENTION);
        all.retain(|scope, samples| samples.viewed_at > since || *scope == Scope::Broker);
        all.entry(Scope::Broker).or_default();
        let is_watched = all.values().any(|samples| samples.viewed_at > since);
        let subjects: Vec<_> = all.keys().cloned().collect();
        drop(all);
        for scope in subjects {
            let (now, sample) = (clock::now(), broker.sample(&scope));
            self.samples.lock().entry(scope).and_modify(|samples| samples.add(now, sample));
        }
        is_watched
    }
}

impl Samples {
    fn add(&mut self, now: Millis, sample: Sample) {
        /// A rate over less than this is mostly noise.
        const MIN_STEP: Millis = 1000;
        // The clock may have been set back.
        self.samples.retain(|(at, _)| (now - RETENTION..=now).contains(at));
        if self.samples.back().is_none_or(|(last, _)| now - last >= MIN_STEP) {
            self.samples.push_back((now, sample));
        }
    }

    fn trend(&self) -> Trend {
        let rates = |total: fn(&Sample) -> u64| {
            let steps = self.samples.iter().zip(self.samples.iter().skip(1));
            let steps = steps.filter(|((_, before), (_, after))| before.topics == after.topics);
            let rates = steps.map(|((then, before), (now, after))| {
                (*now, total(after).saturating_sub(total(before)) as f64 * 1000.0 / (now - then) as f64)
            });
            rates.collect()
        };
        let lag = self.samples.iter().map(|(at, sample)| (*at, sample.lag as f64)).collect();
        Trend { sent: rates(|sample| sample.sent), pulled: rates(|sample| sample.pulled), lag }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_become_rates_and_one_that_shrinks_counts_as_still() {
        let mut samples = Samples::default();
        for (at, sent, lag) in [(0, 100, 7), (2000, 110, 5), (2001, 111, 5), (6000, 3, 0)] {
            samples.add(at, Sample { sent, lag, ..Sample::default() });
        }
        let Trend { sent, lag, .. } = samples.trend();
        assert_eq!((sent, lag), (vec![(2000, 5.0), (6000, 0.0)], vec![(0, 7.0), (2000, 5.0), (6000, 0.0)]));
    }

    #[test]
    fn samples_and_subjects_are_bounded() {
        let mut samples = Samples::default();
        (0..1000).for_each(|step| samples.add(step * 2000, Sample::default()));
        assert_eq!(samples.samples.len(), 301);
        let trends = Trends::default();
        (0..100).for_each(|topic| drop(trends.view(Scope::Topic(topic.to_string().into()))));
        assert_eq!(trends.samples.lock().len(), MAX_WATCHED + 1);
    }
}
