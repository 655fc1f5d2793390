//! The hand-offs between threads, under shuttle: the real broker and store, with the order of threads chosen at random at
//! every lock. No timer fires and nothing is periodic, so a lost wake-up is a deadlock, which shuttle reports.
//!
//! `cargo test -p sprocket-broker --features shuttle --lib interleavings`. `SCHEDULES` makes it longer.

mod rig;
mod scenarios;

use std::process::Command;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner};
use sprocket_sync::dropped_wakeups;

use self::scenarios::SCENARIOS;

/// These wake the scheduler and the timer for leases, which no scenario runs.
const UNCHECKED: [&str; 3] =
    ["broker/src/roles.rs", "broker/src/produce/schedule.rs", "broker/src/consume/pop/timers.rs"];
/// Of each scenario, before the next has its turn.
const SCHEDULES_PER_SEED: u64 = 20;

/// Half of the schedules switch threads anywhere, and half keep one thread back for long.
fn explore(schedules: u64) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_never_driven, mut config, half) = (runtime.enter(), Config::new(), SCHEDULES_PER_SEED as usize / 2);
    config.stack_size = 1 << 20;
    for seed in 0..schedules / SCHEDULES_PER_SEED {
        for (name, scenario) in SCENARIOS {
            println!("seed {seed}: {name}");
            Runner::new(RandomScheduler::new_from_seed(seed, half), config.clone()).run(scenario);
            Runner::new(PctScheduler::new_from_seed(seed, 4, half), config.clone()).run(scenario);
        }
    }
}

#[test]
fn every_hand_off_completes_in_every_schedule() {
    explore(std::env::var("SCHEDULES").map_or(200, |count| count.parse().unwrap()));
}

/// Each in a process of its own, because shuttle cannot always clean up after a failure.
#[test]
fn dropping_any_one_wake_up_fails_that_check() {
    explore(3 * SCHEDULES_PER_SEED);
    let sites = Vec::from_iter(
        dropped_wakeups::sites().into_iter().filter(|site| !UNCHECKED.iter().any(|file| site.contains(file))),
    );
    assert!(sites.len() >= 13, "the scenarios reach only {sites:#?}");
    for site in sites {
        let stores = rig::directory();
        let mut check = Command::new(std::env::current_exe().unwrap());
        check.args(["every_hand_off_completes", "--nocapture"]).env(dropped_wakeups::VARIABLE, &site);
        let output = check.env(rig::DIRECTORY_VARIABLE, stores.path()).env("RUST_BACKTRACE", "0").output().unwrap();
        let is_deadlock = String::from_utf8_lossy(&output.stderr).contains("deadlock!");
        assert!(is_deadlock && !output.status.success(), "no schedule misses the wake-up at {site}");
        println!(
            "{site} is missed in {}",
            String::from_utf8_lossy(&output.stdout).lines().rfind(|line| line.contains("seed")).unwrap()
        );
    }
}
