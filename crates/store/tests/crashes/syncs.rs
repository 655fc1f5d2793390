//! The schedules' own test: whichever sync the disk is told to ignore, one of them fails.

use std::collections::BTreeSet;
use std::path::Path;

use sprocket_simulation::disk::SyncSite;

use crate::harness::{QUICK_SCHEDULES, SOURCE, is_procedural, lines_that_sync, setting};
use crate::passes;
use crate::schedule::Schedule;

#[test]
fn leaving_out_any_one_sync_fails_a_schedule() {
    let (mut sites, mut unreached) = (BTreeSet::<SyncSite>::new(), lines_that_sync(Path::new(SOURCE)));
    unreached.retain(|(file, _)| !is_procedural(file));
    for seed in 0..1000 {
        let mut schedule = Schedule::new(seed, false);
        schedule.run();
        sites.append(&mut schedule.disk.machine().sites);
        unreached.retain(|(file, line)| !sites.iter().any(|site| site.file == file && site.line == *line));
        // One line can sync files, directories or the volume, and each counts, so this goes on for a while.
        if unreached.is_empty() && seed >= 50 {
            break;
        }
    }
    assert!(unreached.is_empty(), "no schedule reaches the syncs at {unreached:?}");

    // Some syncs matter in few schedules, so a quick run tries only those behind an acknowledgement.
    let count = setting("CRASH_SCHEDULES");
    sites.retain(|site| !is_procedural(site.file) && (count.is_some() || site.file.ends_with("sequencer.rs")));
    assert!(!sites.is_empty());
    let is_caught = |site: &SyncSite| {
        let seed = (0..count.unwrap_or(QUICK_SCHEDULES)).find(|seed| {
            let mut schedule = Schedule::new(*seed, false);
            schedule.disk.machine().ignored_site = Some(*site);
            !passes(&mut schedule) && passes(&mut Schedule::new(*seed, false))
        });
        println!("without the {} sync at {}:{}, seed {seed:?} fails", site.of, site.file, site.line);
        seed.is_some()
    };
    let missed: Vec<_> = sites.iter().filter(|site| !is_caught(site)).collect();
    assert!(missed.is_empty(), "no schedule misses {missed:#?}: strengthen the model, or delete a needless sync");
}
