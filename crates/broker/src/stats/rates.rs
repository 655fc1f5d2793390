//! What running totals have grown by lately, from samples of them.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashMap;
use sprocket_protocol::Millis;

use crate::stats::traffic::Volume;

/// A period of time that ends at the latest sample, and whose start moves on in steps.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) step: Millis,
    pub(super) steps: usize,
}

/// What was added during a span.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Increase {
    pub volume: Volume,
    pub seconds: f64,
}

/// A series takes one total for each step in which it moved, so a quiet one takes only its latest.
pub(super) struct Samples<K> {
    latest: HashMap<K, Volume>,
    latest_at: Millis,
    windows: [Window<K>; 3],
}

struct Window<K> {
    span: Span,
    /// When each step began. The first is where the span starts.
    times: VecDeque<Millis>,
    /// For each of those steps in which it moved, the total when the step began.
    series: HashMap<K, VecDeque<(Millis, Volume)>>,
}

impl Increase {
    pub fn per_second(&self, count: impl Fn(Volume) -> u64) -> f64 {
        if self.seconds > 0.0 { count(self.volume) as f64 / self.seconds } else { 0.0 }
    }
}

impl<K: Clone + Eq + Hash> Samples<K> {
    pub(super) fn new(spans: [Span; 3], totals: HashMap<K, Volume>, now: Millis) -> Self {
        let windows = spans.map(|span| Window { span, times: VecDeque::new(), series: HashMap::default() });
        let mut samples = Self { latest: HashMap::default(), latest_at: now, windows };
        samples.record(totals, now);
        samples
    }

    pub(super) fn latest_at(&self) -> Millis {
        self.latest_at
    }

    pub(super) fn record(&mut self, totals: HashMap<K, Volume>, now: Millis) {
        // A total that is gone or has shrunk was deleted, and starts from nothing if it comes back.
        let before = |key: &K| {
            self.latest.get(key).filter(|it| totals.get(key).is_some_and(|total| total.messages >= it.messages))
        };
        for window in &mut self.windows {
            window.series.retain(|key, _| before(key).is_some());
            // Once the clock has been set back, earlier times say nothing about how long ago they were.
            if now < self.latest_at {
                (window.times, window.series) = Default::default();
            }
        }
        for (key, total) in &totals {
            let before = before(key).copied().unwrap_or_default();
            if before != *total {
                self.windows.iter_mut().for_each(|window| window.note_move(key, before));
            }
        }
        self.windows.iter_mut().for_each(|window| window.advance(now));
        (self.latest, self.latest_at) = (totals, now);
    }

    /// The increase over each of the spans; `None` if the series has never been sampled.
    pub(super) fn increases(&self, key: &K) -> Option<[Increase; 3]> {
        let latest = *self.latest.get(key)?;
        Some(self.windows.each_ref().map(|window| {
            let start = window.times[0];
            let first = window.series.get(key).and_then(VecDeque::front);
            let volume = first.map(|(_, total)| latest - *total).unwrap_or_default();
            Increase { volume, seconds: (self.latest_at - start) as f64 / 1000.0 }
        }))
    }
}

impl<K: Clone + Eq + Hash> Window<K> {
    fn note_move(&mut self, key: &K, before: Volume) {
        let Some(&step) = self.times.back() else { return };
        let samples = self.series.entry(key.clone()).or_insert_with(|| VecDeque::with_capacity(1));
        if samples.back().is_none_or(|(last, _)| *last != step) {
            samples.push_back((step, before));
        }
    }

    fn advance(&mut self, now: Millis) {
        let Span { step, steps } = self.span;
        if self.times.back().is_some_and(|last| last / step == now / step) {
            return;
        }
        self.times.push_back(now);
        if self.times.len() > steps + 1 {
            self.times.pop_front();
        }
        let start = self.times[0];
        self.series.retain(|_, samples| {
            samples.pop_front_if(|(step, _)| *step < start);
            !samples.is_empty()
        });
        self.series.shrink_to(2 * self.series.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPANS: [Span; 3] =
        [Span { step: 1000, steps: 2 }, Span { step: 1000, steps: 10 }, Span { step: 10_000, steps: 10 }];

    fn total(messages: u64) -> HashMap<&'static str, Volume> {
        [("t", Volume { messages, ..Volume::default() })].into_iter().collect()
    }

    fn sums(samples: &Samples<&'static str>) -> [(u64, f64); 3] {
        samples.increases(&"t").unwrap().map(|increase| (increase.volume.messages, increase.seconds))
    }

    #[test]
    fn a_burst_leaves_each_span_in_turn_and_what_came_before_the_start_never_counts() {
        let mut samples = Samples::new(SPANS, total(500), 0);
        let mut run = |seconds: std::ops::RangeInclusive<Millis>| {
            seconds.for_each(|second| samples.record(total(507), second * 1000));
            sums(&samples)
        };
        assert_eq!(run(1..=2), [(7, 2.0); 3]);
        assert_eq!(run(3..=10), [(0, 2.0), (7, 10.0), (7, 10.0)]);
        assert_eq!(run(11..=109), [(0, 2.0), (0, 10.0), (7, 109.0)]);
        assert_eq!(run(110..=110), [(0, 2.0), (0, 10.0), (0, 100.0)]);
        assert!(samples.windows.iter().all(|window| window.series.is_empty()));
    }

    #[test]
    fn a_steady_flow_has_its_rate_in_every_span_within_bounded_memory() {
        let mut samples = Samples::new(SPANS, HashMap::default(), 0);
        (1..=1234).for_each(|second| samples.record(total(second as u64 * 5), second * 1000));
        assert_eq!(
            samples.increases(&"t").unwrap().map(|increase| increase.per_second(|volume| volume.messages)),
            [5.0; 3]
        );
        assert_eq!(samples.windows.each_ref().map(|window| window.series["t"].len()), [2, 10, 11]);
    }

    #[test]
    fn a_series_that_is_deleted_starts_again_from_nothing() {
        let mut samples = Samples::new(SPANS, total(500), 0);
        samples.record(total(3), 1000);
        assert_eq!(sums(&samples), [(3, 1.0); 3]);
        samples.record(HashMap::default(), 2000);
        assert_eq!(samples.increases(&"t"), None);
        assert!(samples.windows.iter().all(|window| window.series.is_empty()));
    }

    #[test]
    fn spans_start_again_when_the_clock_is_set_back() {
        let mut samples = Samples::new(SPANS, total(0), 50_000);
        samples.record(total(5), 20_000);
        samples.record(total(6), 21_000);
        assert_eq!(sums(&samples), [(1, 1.0); 3]);
    }
}
