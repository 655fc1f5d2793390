//! The real store on a simulated disk, through seeded schedules of work, faults and crashes.
//!
//! `CRASH_SCHEDULES` sets how many run and `CRASH_SEED` the first seed. A seed given alone is replayed with a trace.

mod apache;
mod audit;
mod consumers;
mod faults;
mod model;
mod procedures;
mod replicas;
mod schedule;
mod scrub;
mod steps;
mod surroundings;
mod syncs;
mod tears;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::schedule::Schedule;

const QUICK_SCHEDULES: u64 = 200;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn is_replay() -> bool {
    setting("CRASH_SEED").is_some() && setting("CRASH_SCHEDULES").is_none()
}

fn seeds() -> impl Iterator<Item = u64> {
    let count = setting("CRASH_SCHEDULES").unwrap_or(if is_replay() { 1 } else { QUICK_SCHEDULES });
    (setting("CRASH_SEED").unwrap_or(0)..).take(count as usize)
}

fn passes(schedule: &mut Schedule) -> bool {
    survives(|| schedule.run())
}

fn survives(run: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(run)).is_ok()
}

#[test]
fn every_schedule_keeps_the_promises() {
    let failed: Vec<_> = seeds().filter(|seed| !passes(&mut Schedule::new(*seed, is_replay()))).take(10).collect();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} fail; replay one with CRASH_SEED={} cargo test -p sprocket-store --test crashes every_schedule",
        failed[0]
    );
}

#[test]
fn a_seed_replays_to_the_same_bytes() {
    let disk_after = |seed| {
        let mut schedule = Schedule::new(seed, false);
        schedule.run();
        schedule.disk.machine().peek_all("/")
    };
    assert!((0..3).all(|seed| disk_after(seed) == disk_after(seed)) && disk_after(0) != disk_after(1));
}
