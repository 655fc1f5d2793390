//! The real store on a simulated disk, through seeded schedules of work, faults and crashes.
//!
//! `CRASH_SCHEDULES` sets how many run and `CRASH_SEED` the first seed. A seed given alone is replayed with a trace.

mod apache;
mod audit;
mod consumers;
mod faults;
mod harness;
mod model;
mod pop_model;
mod poppers;
mod schedule;
mod scrub;
mod steps;
mod surroundings;
mod syncs;

use crate::harness::{is_replay, seeds, survives};
use crate::schedule::Schedule;

fn passes(schedule: &mut Schedule) -> bool {
    survives(|| schedule.run())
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
