//! Power cuts during and after what remakes a store, on a simulated disk. `CRASH_SEED` replays one seed.
//!
//! The procedures of replicas are here too, because a mirror's ends in a take-over.

#[path = "../../../store/tests/crashes/harness.rs"]
mod harness;
mod procedures;
mod replicas;
mod tears;

use std::path::Path;

use sprocket_simulation::disk::SimulatedDisk;

use crate::harness::{QUICK_SCHEDULES, SOURCE, is_procedural, lines_that_sync, seeds, survives};

/// Each plays one seed on the disk that it is given, and panics if a promise is broken.
const PROCEDURES: [fn(&SimulatedDisk, u64); 9] = [
    procedures::take_over,
    procedures::repair,
    procedures::rebuild,
    procedures::downgrade,
    replicas::give_state_transfer,
    replicas::start_over,
    replicas::mirror,
    replicas::failover,
    replicas::repair,
];

#[test]
fn a_power_cut_costs_no_procedure_anything() {
    let passes = |seed: &u64| PROCEDURES.iter().all(|play| survives(|| play(&SimulatedDisk::new(*seed), *seed)));
    let failed: Vec<_> = seeds().filter(|seed| !passes(seed)).take(10).collect();
    assert!(failed.is_empty(), "seeds {failed:?} fail; replay one by setting CRASH_SEED");
}

#[test]
fn leaving_out_any_one_sync_fails_a_procedure() {
    let is_caught = |(file, line): &(String, u32)| {
        let mut runs = (0..QUICK_SCHEDULES).flat_map(|seed| PROCEDURES.map(|procedure| (procedure, seed)));
        runs.any(|(procedure, seed)| {
            let whole = SimulatedDisk::new(seed);
            procedure(&whole, seed);
            let sites = std::mem::take(&mut whole.machine().sites);
            sites.into_iter().filter(|site| site.file == file && site.line == *line).any(|site| {
                let forgetful = SimulatedDisk::new(seed);
                forgetful.machine().ignored_site = Some(site);
                !survives(|| procedure(&forgetful, seed))
            })
        })
    };
    let mut lines = lines_that_sync(Path::new(SOURCE));
    lines.retain(|(file, _)| is_procedural(file));
    lines.extend(lines_that_sync(Path::new("crates/store-tools/src")));
    assert!(!lines.is_empty());
    lines.retain(|line| !is_caught(line));
    assert!(
        lines.is_empty(),
        "no seed misses the syncs at {lines:?}: strengthen the checks, or delete a needless sync"
    );
}
