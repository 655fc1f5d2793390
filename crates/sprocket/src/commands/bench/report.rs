//! What a benchmark has measured.

use std::fmt;
use std::time::Duration;

use anyhow::{bail, ensure};
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::output::{Table, count};

pub(super) struct Timings {
    micros: Histogram<u64>,
    /// How long after the measuring began the last one was recorded.
    last: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        const AN_HOUR: u64 = 3_600_000_000;
        Self { micros: Histogram::new_with_max(AN_HOUR, 3).expect("the bounds are valid"), last: Duration::ZERO }
    }
}

impl Timings {
    pub(super) fn record(&mut self, latency: Duration, at: Duration) {
        self.micros.saturating_record(latency.as_micros() as u64);
        self.last = at;
    }

    pub(super) fn count(&self) -> u64 {
        self.micros.len()
    }

    /// Messages that arrive after the span is over lengthen it.
    pub(super) fn figures(&self, span: Duration) -> Figures {
        let millis = |quantile| self.micros.value_at_quantile(quantile) as f64 / 1000.0;
        Figures {
            messages: self.count(),
            per_second: self.count() as f64 / span.max(self.last).as_secs_f64().max(f64::EPSILON),
            p50_ms: millis(0.5),
            p90_ms: millis(0.9),
            p99_ms: millis(0.99),
            p999_ms: millis(0.999),
            max_ms: millis(1.0),
        }
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Figures {
    messages: u64,
    per_second: f64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) size: u32,
    pub(super) offered_per_second: Option<u32>,
    /// Until the broker's answer.
    pub(super) send: Figures,
    /// Until the consumer has the message.
    pub(super) end_to_end: Option<Figures>,
    pub(super) failures: u64,
    pub(super) first_failure: Option<String>,
}

impl Report {
    pub(super) fn verdict(&self) -> anyhow::Result<()> {
        let (sent, failures) = (self.send.messages, count(self.failures, "send"));
        match &self.first_failure {
            Some(cause) if self.failures > 0 => bail!("{failures} failed, the first because {cause}"),
            _ => {
                ensure!(sent > 0, "no send was both begun and answered after the warm-up; lower --rate, or run longer")
            }
        }
        let missing = self.end_to_end.as_ref().map_or(0, |received| sent.saturating_sub(received.messages));
        ensure!(missing == 0, "{} did not reach the consumer within --timeout", count(missing, "message"));
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&[
            "",
            ">MESSAGES",
            ">PER SECOND",
            ">MB/S",
            ">P50 MS",
            ">P90 MS",
            ">P99 MS",
            ">P99.9 MS",
            ">MAX MS",
        ]);
        let rows = [("send", Some(&self.send)), ("end-to-end", self.end_to_end.as_ref())];
        for (name, figures) in rows.into_iter().filter_map(|(name, figures)| Some((name, figures?))) {
            let Figures { messages, per_second, p50_ms, p90_ms, p99_ms, p999_ms, max_ms } = figures;
            let [p50, p90, p99, p999, max] =
                [p50_ms, p90_ms, p99_ms, p999_ms, max_ms].map(|millis| format!("{millis:.3}"));
            let megabytes = format!("{:.1}", per_second * f64::from(self.size) / 1e6);
            table.row(&[&name, messages, &per_second.round(), &megabytes, &p50, &p90, &p99, &p999, &max]);
        }
        write!(f, "{table}")?;
        match self.offered_per_second {
            Some(rate) if self.send.per_second < 0.95 * f64::from(rate) => {
                write!(
                    f,
                    "\n\nSends fell behind the {rate} a second that were offered; the latencies include that wait."
                )
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_percentiles_and_a_rate_over_the_longer_of_the_span_and_the_last_arrival() {
        let mut timings = Timings::default();
        (1..=1000).for_each(|micros| timings.record(Duration::from_micros(micros), Duration::from_secs(4)));
        let expected = Figures {
            messages: 1000,
            per_second: 250.0,
            p50_ms: 0.5,
            p90_ms: 0.9,
            p99_ms: 0.99,
            p999_ms: 0.999,
            max_ms: 1.0,
        };
        assert_eq!(timings.figures(Duration::from_secs(2)), expected);
        assert_eq!(timings.figures(Duration::from_secs(10)).per_second, 100.0);
    }
}
