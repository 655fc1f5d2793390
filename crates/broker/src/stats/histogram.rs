//! Counting values by how large they are.

use std::time::Duration;

/// In microseconds. Those of Apache's `putMessageDistributeTime` are among them.
const LATENCY_BOUNDS: [u64; 20] = [
    100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 200_000, 250_000, 500_000, 1_000_000, 2_000_000,
    2_500_000, 3_000_000, 4_000_000, 5_000_000, 10_000_000,
];
/// In bytes. These are Apache's.
const SIZE_BOUNDS: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];

/// Of microseconds.
pub type Latencies = Histogram<20>;
/// Of bytes.
pub type Sizes = Histogram<6>;

#[derive(Clone, Copy, Debug)]
pub struct Histogram<const BOUNDS: usize> {
    bounds: &'static [u64; BOUNDS],
    /// The values up to each bound and above the one before it.
    buckets: [u64; BOUNDS],
    pub count: u64,
    pub sum: u64,
    /// Kept of latencies only.
    pub max: u64,
}

impl<const BOUNDS: usize> Histogram<BOUNDS> {
    /// Each bound, and how many values were no larger.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        self.bounds.iter().zip(self.buckets).scan(0, |below, (bound, count)| {
            *below += count;
            Some((*bound, *below))
        })
    }

    fn new(bounds: &'static [u64; BOUNDS]) -> Self {
        Self { bounds, buckets: [0; BOUNDS], count: 0, sum: 0, max: 0 }
    }

    /// Adds `count` values that come to `sum`, as if each were their mean.
    pub(crate) fn add(&mut self, count: u64, sum: u64) {
        if let Some(bucket) = self.bounds.iter().position(|bound| sum <= bound * count) {
            self.buckets[bucket] += count;
        }
        self.count += count;
        self.sum += sum;
    }
}

impl Latencies {
    pub(crate) fn add_each(&mut self, count: u64, latency: Duration) {
        let micros = latency.as_micros() as u64;
        self.add(count, count * micros);
        self.max = self.max.max(micros);
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self::new(&LATENCY_BOUNDS)
    }
}

impl Default for Sizes {
    fn default() -> Self {
        Self::new(&SIZE_BOUNDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_includes_its_own_value_and_a_batch_counts_by_its_mean() {
        let mut sizes = Sizes::default();
        for (count, sum) in [(1, 1024), (1, 1025), (10, 5000), (1, 5 << 20)] {
            sizes.add(count, sum);
        }
        assert_eq!(sizes.cumulative().map(|(_, count)| count).collect::<Vec<_>>(), [11, 12, 12, 12, 12, 12]);
        assert_eq!((sizes.count, sizes.sum), (13, 7049 + (5 << 20)));
    }
}
