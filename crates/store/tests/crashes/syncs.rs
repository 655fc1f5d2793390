//! The schedules' own test: whichever sync the disk is told to ignore, one of them fails.

use std::collections::BTreeSet;
use std::path::Path;

use sprocket_simulation::disk::{SimulatedDisk, SyncSite};

use crate::procedures::PROCEDURES;
use crate::schedule::Schedule;
use crate::{QUICK_SCHEDULES, passes, setting, survives};

const SOURCE: &str = "crates/store/src";
/// The parts of the store whose syncs the procedures answer for. The schedules answer for all others.
const PROCEDURAL: [&str; 6] = ["handback", "log/overwrite.rs", "rebuild.rs", "repair", "replica", "takeover"];

fn is_procedural(file: &str) -> bool {
    PROCEDURAL.iter().any(|part| Path::new(file).starts_with(Path::new(SOURCE).join(part)))
}

/// The lines at or below `name` that call for a sync, leaving out those that only pass their caller's on.
fn lines_that_sync(name: &Path) -> BTreeSet<(String, u32)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name);
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| lines_that_sync(&name.join(entry.unwrap().file_name()))).collect();
    }
    let (mut lines, mut passes_on) = (BTreeSet::new(), false);
    for (number, line) in (1..).zip(std::fs::read_to_string(path).unwrap().lines()) {
        passes_on = line == "    #[track_caller]" || (passes_on && line != "    }");
        if !passes_on && [".sync(", ".sync_directory(", ".sync_volume("].iter().any(|call| line.contains(call)) {
            lines.insert((name.display().to_string(), number));
        }
    }
    lines
}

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
    assert!(!lines.is_empty());
    lines.retain(|line| !is_caught(line));
    assert!(
        lines.is_empty(),
        "no seed misses the syncs at {lines:?}: strengthen the checks, or delete a needless sync"
    );
}
