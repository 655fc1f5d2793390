//! Real stores, replicas and a real controller, on a simulated network, disks and clock, through seeded faults.
//!
//! `CLUSTER_SEEDS` sets how many seeds run and `CLUSTER_SEED` the first. A seed given alone is replayed with a trace.

mod broker;
mod chance;
mod controller;
mod damage;
mod executor;
mod faults;
mod ledger;
mod machine;
mod network;
mod plan;
mod pop_ledger;
mod poppers;
mod startup;
mod work;
mod world;

use std::fmt;
use std::panic::catch_unwind;

use tokio::time::Instant;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;

use crate::ledger::Violation;
use crate::plan::Sabotage;
use crate::world::Tally;

const QUICK_SEEDS: u64 = 12;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Simulated time since the first line of the trace.
struct Stopwatch(std::sync::OnceLock<Instant>);

impl FormatTime for Stopwatch {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        write!(out, "{:7.3}", self.0.get_or_init(Instant::now).elapsed().as_secs_f64())
    }
}

fn trace() -> tracing::subscriber::DefaultGuard {
    let lines = tracing_subscriber::fmt().with_timer(Stopwatch(Default::default())).with_target(false);
    let ours = Targets::new().with_default(Level::INFO).with_target("openraft", LevelFilter::OFF);
    tracing::subscriber::set_default(lines.with_test_writer().finish().with(ours))
}

#[test]
fn every_seed_keeps_the_promises() {
    let (first, count) = (setting("CLUSTER_SEED"), setting("CLUSTER_SEEDS"));
    let is_replay = first.is_some() && count.is_none();
    let _trace = is_replay.then(trace);
    let (mut total, mut failures) = (Tally::new(), Vec::new());
    let corners = [
        "elections",
        "logs cut back",
        "logs copied anew",
        "log files expired",
        "tails given back",
        "records repaired",
        "repairs at start",
        "snapshots restored",
        "disks filled",
        "replicas upgraded last",
        "stale acks",
        "copies of expired messages popped",
    ];
    let reaches_all = |total: &Tally| corners.iter().all(|what| total.get(what).is_some_and(|count| *count > 0));
    let (start, count) = (first.unwrap_or(0), count.unwrap_or(if is_replay { 1 } else { QUICK_SEEDS }));
    // Any change to the code gives the seeds new meanings, so a few more may be needed to reach each corner.
    for seed in start..start + count + if first.is_some() { 0 } else { 2 * QUICK_SEEDS } {
        if seed >= start + count && reaches_all(&total) {
            break;
        }
        match catch_unwind(|| world::run(seed, None)) {
            Ok(Ok((tally, _))) => tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count),
            Ok(Err(violation)) => failures.push(format!("seed {seed}: {violation:?}")),
            Err(_) => failures.push(format!("seed {seed} panics")),
        }
    }
    println!("{total:#?}");
    assert!(
        failures.is_empty(),
        "{}\nreplay one with CLUSTER_SEED=N cargo test -p sprocket-simulation every_seed",
        failures.join("\n")
    );
    assert!(first.is_some() || reaches_all(&total), "the seeds no longer reach all of {corners:?}");
}

#[test]
fn a_seed_replays_to_the_same_history() {
    let [one, other] = [0, 1].map(|_| (0..3).map(|seed| world::run(seed, None)).collect::<Vec<_>>());
    assert!(one == other && one[0] != one[1]);
}

/// `likely` is a seed that has shown it before. Any change to timing gives the seeds new meanings, so others follow.
fn loses_an_acknowledged_message(sabotage: Sabotage, likely: u64) -> bool {
    let loss = |seed| match catch_unwind(|| world::run(seed, Some(sabotage))) {
        Ok(Err(Violation::Lost(what))) => Some((seed, what)),
        _ => None,
    };
    (likely..).take(200).find_map(loss).inspect(|(seed, what)| println!("{sabotage:?}, seed {seed}: {what}")).is_some()
}

#[test]
fn without_fencing_an_acknowledged_message_is_lost() {
    assert!(loses_an_acknowledged_message(Sabotage::Fencing, 22));
}

#[test]
fn if_unclean_stops_go_unreported_an_acknowledged_message_is_lost() {
    assert!(loses_an_acknowledged_message(Sabotage::Suspicion, 7));
}

#[test]
fn if_an_ack_is_confirmed_and_not_recorded_its_message_is_seen_to_return() {
    assert!((0..10).any(|seed| matches!(world::run(seed, Some(Sabotage::Acks)), Err(Violation::Returned(_)))));
}

#[test]
fn without_repair_a_seed_that_passes_with_it_fails() {
    let needs_repair = |seed: &u64| {
        let is_repaired = |(tally, _): (Tally, _)| tally["records repaired"] > 0;
        world::run(*seed, None).is_ok_and(is_repaired)
    };
    let failure = |seed| world::run(seed, Some(Sabotage::Repair)).err();
    let failure = (0..200).filter(needs_repair).take(10).find_map(failure);
    assert!(matches!(failure, Some(Violation::Stuck(_) | Violation::Lost(_))), "{failure:?}");
}
