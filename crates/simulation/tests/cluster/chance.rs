//! The one source of randomness in a run, which has its thread to itself.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use sprocket_simulation::random::Random;

thread_local!(static RANDOM: RefCell<Random> = const { RefCell::new(Random(0)) });

pub(crate) fn seed(seed: u64) {
    RANDOM.set(Random(seed));
}

pub(crate) fn below(bound: u64) -> u64 {
    RANDOM.with_borrow_mut(|random| random.below(bound))
}

pub(crate) fn percent(chance: u64) -> bool {
    below(100) < chance
}

pub(crate) fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[below(choices.len() as u64) as usize]
}

pub(crate) fn millis(range: Range<u64>) -> Duration {
    Duration::from_millis(range.start + below(range.end - range.start))
}

/// Mostly next to nothing, and now and then up to `worst` milliseconds.
pub(crate) async fn delay(worst: u64) {
    tokio::time::sleep(millis(0..if percent(5) { worst } else { 3 })).await;
}
