//! Carrying out a repair.
//!
//! A repair destroys the evidence that it goes by, so it first writes down all that it will do. The plan takes the
//! place of `sprocket/format` until it is done: no broker opens the store meanwhile, and every step can be repeated.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprocket_protocol::record::{Message, Placement, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::{Change, Image};

use super::site::Site;
use super::survey::Survey;
use super::{Fault, Progress, Report};
use crate::disk::IfMissing;
use crate::files::{if_found, parent};
use crate::layout::numbered;
use crate::log::{BLANK_SIZE, Batch, CHUNK, MIN_RECORD_SIZE, is_zero};
use crate::open::{FORMAT_VERSION, Format};
use crate::owner::Owner;
use crate::recovery::Stop;
use crate::{Geometry, Result, Store, StoreConfig};

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) shape: Shape,
    pub(super) report: Report,
    image: Image,
    times_after_holes: Vec<Millis>,
    is_sealing: bool,
    synced: LogOffset,
    made_at: Millis,
}

/// The settings that the rebuilt files depend on.
#[derive(Serialize, Deserialize)]
pub(super) struct Shape {
    log_file_size: u64,
    geometry: Geometry,
    delay_levels: Vec<Duration>,
}

impl Shape {
    pub(super) fn applied_to(&self, config: StoreConfig) -> StoreConfig {
        let Self { log_file_size, geometry, delay_levels } = self;
        StoreConfig { log_file_size: *log_file_size, geometry: *geometry, delay_levels: delay_levels.clone(), ..config }
    }
}

impl Plan {
    pub(super) fn unfinished(site: &Site<'_>) -> Result<Option<Self>> {
        site.files.load_if_sound(&site.layout.format)
    }

    /// Sets aside all that the repair will overwrite, and then commits the store to it.
    pub(super) fn make(site: &Site<'_>, survey: Survey, now: Millis) -> Result<Self> {
        let Site { files, layout, log, config, .. } = site;
        let Survey { report, image, is_sealing, times_after_holes, waits } = survey;
        if !report.is_sound() || report.torn_tail.is_some() {
            set_aside(site, &report, &layout.set_aside.join(format!("repair-{now}")))?;
        }

        // Delayed messages stay due when their entries said, whatever levels we were told of.
        let levels = waits.last_key_value().map_or(0, |(queue, _)| queue + 1).max(config.delay_levels.len() as u32);
        let delay_levels = (0..levels).map(|queue| waits.get(&queue).copied().unwrap_or(config.delay_of(queue)));
        let shape =
            Shape { log_file_size: log.file_size, geometry: config.geometry, delay_levels: delay_levels.collect() };
        let plan = Self { shape, report, image, is_sealing, times_after_holes, synced: site.durable(), made_at: now };
        files.save(&layout.format, &plan)?;
        Ok(plan)
    }

    pub(super) fn carry_out(&self, store: &mut Store, progress: &dyn Fn(Progress)) -> Result<()> {
        store.config.delay_levels.clone_from(&self.shape.delay_levels);
        // So that opening the store has no reason to journal a change.
        store.config.append_record_crc = !self.report.is_sound() || self.is_sealing;
        store.config.doubts_tears = false;
        let Store { files, layout, log, .. } = &*store;
        store.mark_running()?;
        store.create_layout()?;
        store.set_owner(Owner::Sprocket)?;
        store.discard_snapshot(&mut store.derived.lock())?;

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
            progress(Progress { stage: "covering the holes", done: hole.range.start - start, total: end - start });
            // Retention takes a file's first record to be no older than any in the file before.
            cover(store, hole.range.clone(), self.times_after_holes.get(number).copied().unwrap_or(self.made_at))?;
        }
        log.start.set(start);
        // A broker that was killed may have left the log's end unsynced.
        log.synced.set(self.synced.clamp(start, end));
        log.written.set(end);
        log.cut(end)?;
        if !self.report.is_sound() {
            store.note_repair()?;
            log.write(&self.image_records(store))?;
        }
        files.save(&layout.synced_mark, &log.sync()?)?;

        progress(Progress { stage: "rebuilding queues and indexes", done: 0, total: 0 });
        store.recover(Stop::Unclean, None, self.made_at)?;
        store.close()?;
        files.save(&layout.format, &Format { version: FORMAT_VERSION, log_file_size: log.file_size })
    }

    fn image_records(&self, Store { log, .. }: &Store) -> Batch {
        let (at, mut batch) = (self.report.log.end, Batch::default());
        batch.restart_at(at);
        let ends = self.image.queue_ends.get(names::STATE_TOPIC);
        let first = ends.and_then(|ends| ends.get(&0)).copied().unwrap_or_default();
        // Escaping can double a part.
        for part in self.image.split(at, (log.file_size as usize / 4).min(256 << 10)) {
            let (queue_offset, body) = (first + part.index.into(), Change::Image(part).encode());
            let message = Message { born_at: self.made_at, ..Message::new(names::STATE_TOPIC, &body) };
            if batch.end() + message.record_size(RecordCrc::Present) as u64 + BLANK_SIZE > log.file_end(batch.end()) {
                batch.skip_to(log.file_end(batch.end()));
            }
            let placement = Placement { log_offset: batch.end(), queue_offset, stored_at: self.made_at };
            message.encode(placement, RecordCrc::Present, &mut batch.bytes);
        }
        batch
    }
}

/// Overwrites a hole with records that stand for nothing, or with a blank if it reaches the end of its file.
fn cover(Store { log, .. }: &Store, hole: Range<LogOffset>, stored_at: Millis) -> Result<()> {
    let (file_start, file_end) = (log.file_start(hole.start), log.file_end(hole.start));
    let padded_until = match hole.end == file_end {
        // Both brokers tell a file's age by a record at its start.
        true if hole.start == file_start => hole.start + 2 * MIN_RECORD_SIZE,
        true => hole.start,
        false => hole.end,
    };
    log.overwrite(hole.start, |file| {
        file.pad(hole.start..padded_until, stored_at)?;
        if hole.end == file_end { file.end_at(padded_until) } else { Ok(()) }
    })
}

fn set_aside(site: &Site<'_>, report: &Report, directory: &Path) -> Result<()> {
    let Site { files, layout, log, .. } = site;
    files.create_directories(directory)?;
    let copy_log = |Range { start, end }: Range<LogOffset>| {
        let file = log.file_start(start);
        copy(site, &log.path(file), start - file..end - file, &directory.join(numbered(start.0)))
    };
    report.holes.iter().try_for_each(|hole| copy_log(hole.range.clone()))?;
    let torn = report.torn_tail.clone().unwrap_or_default();
    for start in files.list_numbered(&layout.log)?.into_iter().map(LogOffset) {
        if torn.start < log.file_end(start) && start < torn.end {
            copy_log(torn.start.max(start)..torn.end.min(log.file_end(start)))?;
        }
        let excess = directory.join(format!("{}-excess", numbered(start.0)));
        copy(site, &log.path(start), log.file_size..u64::MAX, &excess)?;
    }
    for Fault { path, .. } in &report.faults {
        if [&layout.own, &layout.snapshot_tables, &layout.exports].iter().any(|directory| parent(path) == *directory) {
            copy(site, path, 0..u64::MAX, &directory.join(path.file_name().unwrap_or_default()))?;
        }
    }
    let json = serde_json::to_vec_pretty(report).expect("a report has no maps, and its paths are written as text");
    files.replace(&directory.join("report.json"), &json)
}

/// Copies a stretch of a file durably, unless it is all zeros or not there.
fn copy(site: &Site<'_>, from: &Path, within: Range<u64>, to: &Path) -> Result<()> {
    let Some(source) = if_found(site.files.open(from, IfMissing::Fail))? else { return Ok(()) };
    let (end, mut is_made) = (within.end.min(source.size()?), false);
    for at in (within.start..end).step_by(CHUNK as usize) {
        let chunk = source.read_vec(at, CHUNK.min(end - at) as usize)?;
        if !is_zero(&chunk) {
            site.files.open_cached(to, IfMissing::Create)?.write_at(&chunk, at - within.start)?;
            is_made = true;
        }
    }
    if is_made { site.files.open_cached(to, IfMissing::Fail)?.sync() } else { Ok(()) }
}
