//! Making the plan of a repair from its diagnosis, and carrying it out.

use std::ops::Range;
use std::path::Path;

use sprocket_protocol::{LogOffset, Millis};
use sprocket_store::Result;
use sprocket_store::disk::IfMissing;
use sprocket_store::internals::Unopened;
use sprocket_store::internals::files::{if_found, numbered, parent};
use sprocket_store::internals::log::{CHUNK, is_zero};

use super::damaged_store::DamagedStore;
use super::diagnosis::Diagnosis;
use super::plan::{FileSettings, Plan};
use super::progress::StageProgress;
use super::report::{Fault, Report};

impl Plan {
    /// Sets aside all that the repair will overwrite, and then commits the store to it.
    pub(super) fn make(store: &DamagedStore<'_>, diagnosis: Diagnosis, now: Millis) -> Result<Self> {
        let DamagedStore { files, layout, log, config, .. } = store;
        let Diagnosis { report, image, appends_record_crc, times_after_holes, waits } = diagnosis;
        if !report.is_sound() || report.torn_tail.is_some() {
            set_aside(store, &report, &layout.set_aside.join(format!("repair-{now}")))?;
        }

        // Delayed messages stay due when their entries said, whatever levels we were told of.
        let levels = waits.last_key_value().map_or(0, |(queue, _)| queue + 1).max(config.delay_levels.len() as u32);
        let delay_levels = (0..levels).map(|queue| waits.get(&queue).copied().unwrap_or(config.delay_of(queue)));
        let settings = FileSettings {
            log_file_size: log.file_size,
            geometry: config.geometry,
            delay_levels: delay_levels.collect(),
        };
        let plan = Self {
            settings,
            report,
            image,
            appends_record_crc,
            times_after_holes,
            synced: store.durable(),
            made_at: now,
        };
        files.save(&layout.format, &plan)?;
        Ok(plan)
    }

    pub(super) fn carry_out(&self, locked: &mut Unopened, progress: &dyn Fn(StageProgress)) -> Result<()> {
        let config = locked.config_mut();
        config.delay_levels.clone_from(&self.settings.delay_levels);
        // So that opening the store has no reason to append a change.
        config.append_record_crc = !self.report.is_sound() || self.appends_record_crc;
        config.repairs_tail_from_replicas = false;
        let store = locked.internals();
        let (files, layout, log) = (store.files(), store.layout(), store.log());
        store.begin_repair()?;

        let Range { start, end } = self.report.log;
        for file_start in files.list_numbered(&layout.log)? {
            let file = files.open(&log.path(LogOffset(file_start)), IfMissing::Fail)?;
            if file.size()? != log.file_size {
                file.set_size(log.file_size)?;
                file.sync()?;
            }
        }
        let holes = self.report.holes.iter().enumerate().filter(|(_, hole)| hole.range.start >= start);
        for (number, hole) in holes {
            progress(StageProgress { stage: "covering the holes", done: hole.range.start - start, total: end - start });
            // Retention takes a file's first record to be no older than any in the file before.
            store.pad_hole(hole.range.clone(), self.times_after_holes.get(number).copied().unwrap_or(self.made_at))?;
        }
        store.cut_log(start..end, self.synced, (!self.report.is_sound()).then_some(&self.image), self.made_at)?;

        progress(StageProgress { stage: "rebuilding queues and indexes", done: 0, total: 0 });
        store.finish_repair(self.made_at)
    }
}

fn set_aside(store: &DamagedStore<'_>, report: &Report, directory: &Path) -> Result<()> {
    let DamagedStore { files, layout, log, .. } = store;
    files.create_directories(directory)?;
    let copy_log = |Range { start, end }: Range<LogOffset>| {
        let file = log.file_start(start);
        copy(store, &log.path(file), start - file..end - file, &directory.join(numbered(start.0)))
    };
    report.holes.iter().try_for_each(|hole| copy_log(hole.range.clone()))?;
    let torn = report.torn_tail.clone().unwrap_or_default();
    for start in files.list_numbered(&layout.log)?.into_iter().map(LogOffset) {
        if torn.start < log.file_end(start) && start < torn.end {
            copy_log(torn.start.max(start)..torn.end.min(log.file_end(start)))?;
        }
        let excess = directory.join(format!("{}-excess", numbered(start.0)));
        copy(store, &log.path(start), log.file_size..u64::MAX, &excess)?;
    }
    for Fault { path, .. } in &report.faults {
        if [&layout.own, &layout.snapshot_tables, &layout.exports].iter().any(|directory| parent(path) == *directory) {
            copy(store, path, 0..u64::MAX, &directory.join(path.file_name().unwrap_or_default()))?;
        }
    }
    let json = serde_json::to_vec_pretty(report).expect("a report has no maps, and its paths are written as text");
    files.replace(&directory.join("report.json"), &json)
}

/// Copies a range of a file durably, unless it is all zeros or not there.
fn copy(store: &DamagedStore<'_>, from: &Path, within: Range<u64>, to: &Path) -> Result<()> {
    let Some(source) = if_found(store.files.open(from, IfMissing::Fail))? else { return Ok(()) };
    let (end, mut is_made) = (within.end.min(source.size()?), false);
    for at in (within.start..end).step_by(CHUNK as usize) {
        let chunk = source.read_vec(at, CHUNK.min(end - at) as usize)?;
        if !is_zero(&chunk) {
            store.files.open_cached(to, IfMissing::Create)?.write_at(&chunk, at - within.start)?;
            is_made = true;
        }
    }
    if is_made { store.files.open_cached(to, IfMissing::Fail)?.sync() } else { Ok(()) }
}
