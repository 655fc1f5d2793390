//! Reading the whole store back from the device, so that damage is found while there is still a good copy.
//!
//! A pass checks the log as far as it was synced when the pass began, and then what is derived from it. Its owner
//! decides when a pass begins and how fast it goes. No lock that senders need is held across a read.
//!
//! | Found | Answer |
//! |---|---|
//! | A record that only the page cache has whole | It is written again from there |
//! | A record that neither has, or a missing log file | It is noted, for a replica to repair |
//! | A damaged queue file, index file or timer run | It is derived again from the log |
//! | A damaged snapshot, synced mark or format file | It is written again from memory |

mod derived;
mod device;
mod log;

use std::collections::BTreeMap;
use std::fmt::{Arguments, Display};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_sync::{Mutex, MutexGuard};

pub(crate) use derived::Verdict;
pub(crate) use device::Device;

use self::derived::Item;
use self::device::MIN_READ_COST;
use self::log::LogPlace;
use crate::layout::numbered;
use crate::{Result, Store};

const SAVE_EVERY: u64 = 10 * 60_000;
const MAX_UNREPAIRED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ScrubStatus {
    /// How much of the pass that is under way is done, from 0 to 1.
    pub progress: Option<f64>,
    /// About what that pass costs in all, in the unit of [`Store::scrub`].
    pub pass_bytes: u64,
    /// When the latest pass began. `None` if one is needed whatever the time.
    pub started_at: Option<Millis>,
    pub finished_at: Option<Millis>,
    /// This and the next two count from the opening of the store.
    pub passes: u64,
    pub bytes_read: u64,
    /// Ranges of the log, and other files, that were written again.
    pub mended: u64,
    /// Files that are still damaged. Records that wait for a replica are in [`Store::damage`] instead.
    pub damaged_files: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct Scrub {
    /// Held throughout a step.
    cursor: Mutex<Cursor>,
    /// These are held only for a moment, and no other lock is taken meanwhile. `None` until the file is read.
    progress: Mutex<Option<SavedProgress>>,
    findings: Mutex<Findings>,
}

/// What `sprocket/scrub` holds.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SavedProgress {
    pass: Option<Pass>,
    started_at: Option<Millis>,
    finished_at: Option<Millis>,
    /// Findings are kept only in memory, so a process that inherits some begins a pass to find them again.
    has_findings: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pass {
    from: LogOffset,
    until: LogOffset,
    log_at: LogOffset,
    /// Once the log is done, the item in hand and the place in it.
    item: Option<(Item, u64)>,
    items_cost: u64,
    items_spent: u64,
}

#[derive(Default)]
struct Cursor {
    place: LogPlace,
    /// Those after the one in hand, last first. `None` until they are listed.
    items: Option<Vec<Item>>,
    saved_at: Option<Millis>,
    /// How often the log had been cut at the last step.
    cuts: Option<u64>,
}

#[derive(Default)]
struct Findings {
    passes: u64,
    bytes_read: u64,
    mended: u64,
    /// Each with the value of `passes` when it was last found.
    unrepaired: BTreeMap<PathBuf, u64>,
}

impl Scrub {
    pub(crate) fn note_repaired(&self, what: Arguments<'_>) {
        tracing::warn!("{what}");
        self.findings.lock().mended += 1;
    }

    fn note_unrepaired(&self, path: PathBuf, cause: impl Display) {
        let mut findings = self.findings.lock();
        let pass = findings.passes;
        let has_room = findings.unrepaired.len() < MAX_UNREPAIRED || findings.unrepaired.contains_key(&path);
        let is_news = has_room && findings.unrepaired.insert(path.clone(), pass).is_none();
        drop(findings);
        if is_news {
            tracing::error!("{} is damaged, and cannot be repaired: {cause}", path.display());
        }
    }
}

impl Pass {
    fn cost(&self) -> u64 {
        (self.until - self.from) + self.items_cost
    }

    fn done(&self) -> f64 {
        let done = (self.log_at.min(self.until) - self.from) + self.items_spent.min(self.items_cost);
        done as f64 / self.cost().max(1) as f64
    }
}

impl Store {
    /// Reads about `budget` bytes of the pass that is under way, or of a new one, and repairs what is damaged there.
    /// Returns what that cost, in bytes: a small read counts as a larger one, and a repair as the whole budget.
    ///
    /// Call it from a thread that may block, and never while the log is cut or replaced. Deriving a queue file or an
    /// index file again reads all the log that it covers, whatever the budget.
    pub fn scrub(&self, budget: u64, now: Millis) -> Result<u64> {
        let cursor = &mut *self.scrub.cursor.lock();
        self.files.check_running()?;
        let mut progress = self.scrub_progress();
        let mut pass = progress.pass.take().unwrap_or_else(|| {
            (progress.started_at, progress.has_findings) = (Some(now), false);
            self.begin_pass(cursor, now)
        });
        let mut device = Device::new(&self.files, budget);
        if self.rebuild_timer_index() {
            device.spend_all();
        }
        let outcome = self.advance_pass(&mut pass, cursor, &mut device);

        let (is_finished, mut findings) = (matches!(outcome, Ok(true)), self.scrub.findings.lock());
        findings.bytes_read += device.bytes_read;
        if is_finished {
            let finished = findings.passes;
            findings.unrepaired.retain(|_, found_in| *found_in == finished);
            (findings.passes, progress.finished_at) = (finished + 1, Some(now));
        } else {
            progress.pass = Some(pass);
        }
        drop(findings);
        *self.scrub.progress.lock() = Some(progress.clone());
        outcome?;
        if is_finished || now.abs_diff(*cursor.saved_at.get_or_insert(now)) >= SAVE_EVERY {
            cursor.saved_at = Some(now);
            self.save_progress(progress)?;
        }
        Ok(device.cost.max(MIN_READ_COST))
    }

    /// The first call reads a small file. None waits for a step.
    pub fn scrub_status(&self) -> ScrubStatus {
        let SavedProgress { pass, started_at, finished_at, has_findings } = self.scrub_progress();
        let runs = self.damaged_timer_runs().into_iter().map(|run| self.layout.timers.join(numbered(run.info.number)));
        let findings = self.scrub.findings.lock();
        ScrubStatus {
            progress: pass.as_ref().map(Pass::done),
            pass_bytes: pass.as_ref().map_or(0, Pass::cost),
            started_at: started_at.filter(|_| !has_findings),
            finished_at,
            passes: findings.passes,
            bytes_read: findings.bytes_read,
            mended: findings.mended,
            damaged_files: findings.unrepaired.keys().cloned().chain(runs).collect(),
        }
    }

    fn scrub_progress(&self) -> SavedProgress {
        let mut progress = self.scrub.progress.lock();
        if progress.is_none() {
            // Whatever is wrong with the file, a new pass makes up for it.
            let saved = MutexGuard::unlocked(&mut progress, || self.files.load(&self.layout.scrub).ok().flatten());
            progress.get_or_insert(saved.unwrap_or_default());
        }
        progress.clone().unwrap_or_default()
    }

    fn save_progress(&self, mut progress: SavedProgress) -> Result<()> {
        progress.has_findings |= !self.scrub_status().damaged_files.is_empty() || !self.damage().offsets.is_empty();
        match self.files.save(&self.layout.scrub, &progress) {
            // It is not worth the reserved space.
            Err(error) if error.is_disk_full() => Ok(()),
            saved => saved,
        }
    }

    fn begin_pass(&self, cursor: &mut Cursor, now: Millis) -> Pass {
        let (from, until) = (self.log.start.get(), self.log.synced.get());
        *cursor = Cursor { saved_at: Some(now), ..Cursor::default() };
        let items_cost = self.scrub_items().iter().map(|(_, cost)| cost).sum();
        Pass { from, until, log_at: from, item: None, items_cost, items_spent: 0 }
    }

    /// Returns whether the pass is finished.
    fn advance_pass(&self, pass: &mut Pass, cursor: &mut Cursor, device: &mut Device<'_>) -> Result<bool> {
        // After a restart or a cut, only a file's start is sure to be a record's.
        if cursor.cuts.replace(self.damage.cuts()) != cursor.cuts {
            pass.until = pass.until.min(self.log.synced.get());
            cursor.place = LogPlace::new(self.log.file_start(pass.log_at.min(pass.until)));
        }
        while !device.is_spent() {
            let Some((item, at)) = &pass.item else {
                if cursor.place.at < self.log.start.get() {
                    cursor.place = LogPlace::new(self.log.start.get());
                }
                match cursor.place.at < pass.until {
                    true => self.scrub_log(&mut cursor.place, device)?,
                    false => pass.item = Some((Item::Format, 0)),
                }
                pass.log_at = cursor.place.at;
                continue;
            };
            let cost_before = device.cost;
            let next = self.scrub_item(item, *at, pass.until, device)?;
            // Even one with nothing to read has taken the senders' lock.
            device.cost = device.cost.max(cost_before + MIN_READ_COST);
            pass.items_spent += device.cost - cost_before;
            let later = || self.scrub_items().into_iter().rev().map(|(it, _)| it).filter(|it| it > item).collect();
            pass.item = match next {
                Some(at) => Some((item.clone(), at)),
                None => cursor.items.get_or_insert_with(later).pop().map(|item| (item, 0)),
            };
            if pass.item.is_none() {
                cursor.items = None;
                return Ok(true);
            }
        }
        Ok(false)
    }
}
