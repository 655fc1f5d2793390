//! Dropping wake-ups on purpose, to show that a test would notice a missing one.
//!
//! Shuttle runs all of a test's threads on one real thread, so what has been reached is that thread's.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::LazyLock;

/// Wake-ups do nothing if they come from the place in the source that this environment variable names.
pub const VARIABLE: &str = "DROPPED_WAKEUP";

thread_local! {
    static REACHED: RefCell<BTreeSet<&'static Location<'static>>> = RefCell::default();
}

/// The places that have woken a thread or a task so far.
pub fn sites() -> Vec<String> {
    REACHED.with_borrow(|sites| sites.iter().map(ToString::to_string).collect())
}

#[track_caller]
pub(crate) fn is_dropped() -> bool {
    static DROPPED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(VARIABLE).ok());
    let site = Location::caller();
    REACHED.with_borrow_mut(|reached| reached.insert(site));
    DROPPED.as_ref().is_some_and(|dropped| *dropped == site.to_string())
}
