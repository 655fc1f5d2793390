//! Sampling the broker's running totals, so that rates and daily figures can be told.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::civil::Date;
use parking_lot::Mutex;
use sprocket_protocol::{Millis, Name};
use sprocket_store::Store;

use super::history::{Flow, History, Span};
use crate::clock;
use crate::journal::Journal;
use crate::traffic::{Traffic, Volume};

const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;

/// Ten seconds, a minute and ten minutes.
const RATE_SPANS: [Span; 3] =
    [Span { step: SECOND, steps: 10 }, Span { step: 5 * SECOND, steps: 12 }, Span { step: MINUTE / 2, steps: 20 }];
/// A minute, an hour and a day.
const STATISTIC_SPANS: [Span; 3] =
    [Span { step: 10 * SECOND, steps: 6 }, Span { step: 10 * MINUTE, steps: 6 }, Span { step: HOUR, steps: 24 }];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Series {
    AllSent,
    AllPulled,
    /// Only its requests count.
    EmptyPulls,
    /// The sends that were answered within this many microseconds. Only its requests count.
    SendsWithin(u64),
    /// Only its messages count.
    DeliveredTimers,
    /// A topic's messages, wherever they came from. Its bytes are those of the bodies that producers sent to it.
    Stored(Name),
    Pulled {
        group: Name,
        topic: Name,
    },
}

pub(crate) struct Meters {
    store: Arc<Store>,
    journal: Arc<Journal>,
    traffic: Arc<Traffic>,
    pub(crate) started_at: Millis,
    lag: AtomicI64,
    /// When the network thread last did its periodic work.
    ticked_at: Mutex<Instant>,
    /// Of the broker as a whole.
    rates: Mutex<History<Series>>,
    statistics: Mutex<History<Series>>,
    mornings: Mutex<Mornings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Totals {
    pub(super) sent: Volume,
    pub(super) pulled: Volume,
    misses: u64,
}

/// The totals at the last two local midnights.
#[derive(Clone, Copy)]
pub(super) struct Mornings {
    date: Date,
    pub(super) today: Totals,
    pub(super) yesterday: Totals,
}

impl Meters {
    pub(crate) fn new(store: Arc<Store>, journal: Arc<Journal>, traffic: Arc<Traffic>, now: Millis) -> Self {
        let zero = Totals::default();
        Self {
            rates: Mutex::new(History::new(RATE_SPANS, zero.series(), now)),
            statistics: Mutex::new(History::new(STATISTIC_SPANS, every_series(&store, &traffic), now)),
            mornings: Mutex::new(Mornings { date: clock::local(now).date(), today: zero, yesterday: zero }),
            started_at: now,
            lag: AtomicI64::new(0),
            ticked_at: Mutex::new(Instant::now()),
            store,
            journal,
            traffic,
        }
    }

    /// One step of the thread that samples.
    pub(crate) fn sample(&self, now: Millis) -> Duration {
        let (totals, step) = (self.totals(), STATISTIC_SPANS[0].step);
        let (mut series, latencies) = (totals.series(), *self.journal.send_latencies.lock());
        for (bound, requests) in latencies.cumulative().chain([(u64::MAX, latencies.count)]) {
            series.insert(Series::SendsWithin(bound), Volume { requests, ..Volume::default() });
        }
        self.rates.lock().record(series, now);
        self.mornings.lock().note(totals, clock::local(now).date());
        if self.statistics.lock().latest_at() / step != now / step {
            let series = every_series(&self.store, &self.traffic);
            self.statistics.lock().record(series, now);
        }
        clock::duration(SECOND - now % SECOND)
    }

    /// Notes how late the network thread got to work that was due, which is how long a request waits for it.
    pub(crate) fn note_lag(&self, lag: Duration) {
        // Timers fire up to this late on an idle thread.
        const TIMER_RESOLUTION: Duration = Duration::from_millis(1);
        self.lag.store(clock::millis(lag.saturating_sub(TIMER_RESOLUTION)), Ordering::Relaxed);
        *self.ticked_at.lock() = Instant::now();
    }

    pub(crate) fn since_last_tick(&self) -> Duration {
        self.ticked_at.lock().elapsed()
    }

    pub(crate) fn lag(&self) -> Millis {
        self.lag.load(Ordering::Relaxed)
    }

    /// The longest that a send has waited for its answer, and that a pull's read has taken, in milliseconds.
    pub(super) fn longest_waits(&self) -> (u64, u64) {
        (self.journal.send_latencies.lock().max / 1000, self.traffic.longest_read.load(Ordering::Relaxed))
    }

    pub(super) fn totals(&self) -> Totals {
        Totals::of(&self.traffic)
    }

    pub(super) fn mornings(&self) -> Mornings {
        *self.mornings.lock()
    }

    /// Over ten seconds, a minute and ten minutes.
    pub(super) fn rates(&self, series: &Series) -> [Flow; 3] {
        self.rates.lock().flows(series).unwrap_or_default()
    }

    /// Over a minute, an hour and a day.
    pub(super) fn statistics(&self, series: &Series) -> Option<[Flow; 3]> {
        self.statistics.lock().flows(series)
    }

    /// Over the last minute.
    pub(crate) fn messages_per_second(&self, series: &Series) -> f64 {
        self.statistics(series).map_or(0.0, |[minute, ..]| minute.per_second(|volume| volume.messages))
    }
}

impl Totals {
    fn of(traffic: &Traffic) -> Self {
        let sent = traffic.sent.lock().total;
        let pulled = traffic.pulled.lock();
        Self { sent, pulled: pulled.total, misses: pulled.misses }
    }

    fn series(self) -> HashMap<Series, Volume> {
        let empty = Volume { requests: self.misses, ..Volume::default() };
        HashMap::from_iter([
            (Series::AllSent, self.sent),
            (Series::AllPulled, self.pulled),
            (Series::EmptyPulls, empty),
        ])
    }
}

impl Mornings {
    fn note(&mut self, totals: Totals, date: Date) {
        if date != self.date {
            *self = Self { date, today: totals, yesterday: self.today };
        }
    }
}

fn every_series(store: &Store, traffic: &Traffic) -> HashMap<Series, Volume> {
    let mut series = Totals::of(traffic).series();
    series.insert(Series::DeliveredTimers, Volume { messages: store.timers_delivered(), ..Volume::default() });
    let sent: HashMap<_, _> =
        traffic.sent.lock().by_topic.iter().map(|(topic, intake)| (topic.clone(), intake.volume)).collect();
    for (topic, messages) in store.message_counts() {
        let sent = sent.get(&topic).copied().unwrap_or_default();
        // Only a producer's batch stores more than one message at a time.
        let requests = messages.saturating_sub(sent.messages - sent.requests);
        series.insert(Series::Stored(topic), Volume { requests, messages, bytes: sent.bytes });
    }
    for ((group, topic), reading) in &traffic.pulled.lock().readings {
        series.insert(Series::Pulled { group: group.clone(), topic: topic.clone() }, reading.volume);
    }
    series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mornings_total_is_that_of_the_days_first_sample() {
        let totals = |misses| Totals { misses, ..Totals::default() };
        let day = |day| jiff::civil::date(2026, 1, day);
        let mut mornings = Mornings { date: day(1), today: totals(0), yesterday: totals(0) };
        for (date, misses) in [(1, 5), (2, 6), (2, 20), (3, 21), (3, 30)] {
            mornings.note(totals(misses), day(date));
        }
        assert_eq!((mornings.yesterday, mornings.today), (totals(6), totals(21)));
    }
}
