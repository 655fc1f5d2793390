//! A sorted sequence of timers, in memory or in a file under `sprocket/timers/`.
//!
//! An entry is an `i64` due time, a `u64` log offset whose top bit means "cancelled", a `u32` hash of the message's
//! unique key, and a `u32` checksum of those.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, checksum};
use sprocket_state::TimerKey;

use super::{FIRST_KEY, Timer};
use crate::disk::IfMissing;
use crate::files::{File, Files, if_found, if_readable};
use crate::layout::numbered;
use crate::{Error, Result};

pub const ENTRY_SIZE: usize = 24;
const CANCELLED: u64 = 1 << 63;
const WRITE_SIZE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunInfo {
    /// The file's name.
    pub number: u64,
    pub length: u64,
    /// Timers before this have been delivered.
    pub(crate) pending_from: TimerKey,
    pub(crate) last: TimerKey,
}

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) info: RunInfo,
    timers: Backing,
}

#[derive(Clone)]
enum Backing {
    Memory(Arc<Vec<Timer>>),
    File(Arc<RunFile>),
}

struct RunFile {
    file: File,
    /// Set by whoever finds that out, so that the index is derived again.
    is_damaged: AtomicBool,
}

impl Run {
    fn in_file(info: RunInfo, file: File) -> Self {
        Self { info, timers: Backing::File(Arc::new(RunFile { file, is_damaged: false.into() })) }
    }

    /// `None` if there are no timers.
    pub(super) fn in_memory(sorted: Vec<Timer>) -> Option<Self> {
        let info =
            RunInfo { number: 0, length: sorted.len() as u64, pending_from: FIRST_KEY, last: sorted.last()?.key };
        Some(Self { info, timers: Backing::Memory(Arc::new(sorted)) })
    }

    /// `None` if the file is missing or cut short.
    pub(crate) fn open(files: &Files, directory: &Path, info: RunInfo) -> Result<Option<Self>> {
        match if_found(files.open(&directory.join(numbered(info.number)), IfMissing::Fail))? {
            Some(file) if file.size()? == info.length * ENTRY_SIZE as u64 => Ok(Some(Self::in_file(info, file))),
            _ => Ok(None),
        }
    }

    /// Writes a run durably, under a number above `last_number` and any file's. `None` if there are no timers.
    pub(crate) fn write(
        files: &Files,
        directory: &Path,
        last_number: u64,
        sorted: impl Iterator<Item = Result<Timer>>,
    ) -> Result<Option<Self>> {
        let mut sorted = sorted.peekable();
        if sorted.peek().is_none() {
            return Ok(None);
        }
        let number = files.list_numbered(directory)?.into_iter().fold(last_number, u64::max) + 1;
        let file = files.open(&directory.join(numbered(number)), IfMissing::Create)?;
        let mut info = RunInfo { number, length: 0, pending_from: FIRST_KEY, last: FIRST_KEY };
        let mut buffer = Vec::new();
        let mut fill = || {
            while let Some(timer) = sorted.next().transpose()? {
                encode(&timer, &mut buffer);
                (info.length, info.last) = (info.length + 1, timer.key);
                if buffer.len() >= WRITE_SIZE || sorted.peek().is_none() {
                    file.write_at(&buffer, info.length * ENTRY_SIZE as u64 - buffer.len() as u64)?;
                    buffer.clear();
                }
            }
            file.sync()?;
            files.sync_directory(directory)
        };
        // The first error is the one to report; a file that stays is removed after the next checkpoint.
        fill().inspect_err(|_| _ = files.remove(&file.path))?;
        Ok(Some(Self::in_file(info, file)))
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self.timers, Backing::Memory(_))
    }

    pub(crate) fn is_damaged(&self) -> bool {
        matches!(&self.timers, Backing::File(run) if run.is_damaged.load(Ordering::Relaxed))
    }

    pub(crate) fn mark_damaged(&self) {
        if let Backing::File(run) = &self.timers {
            run.is_damaged.store(true, Ordering::Relaxed);
        }
    }

    /// Whether both come from one opening of one file.
    pub(super) fn shares_file_with(&self, other: &Self) -> bool {
        matches!((&self.timers, &other.timers), (Backing::File(one), Backing::File(other)) if Arc::ptr_eq(one, other))
    }

    /// Up to `max_count` timers, from number `first` on.
    pub(crate) fn read(&self, first: u64, max_count: u64) -> Result<Vec<Timer>> {
        let count = max_count.min(self.info.length - first) as usize;
        match &self.timers {
            Backing::Memory(timers) => Ok(timers[first as usize..][..count].to_vec()),
            Backing::File(run) => {
                let bytes = if_readable(run.file.read_vec(first * ENTRY_SIZE as u64, count * ENTRY_SIZE))?;
                bytes.and_then(|bytes| decode_all(&bytes)).ok_or_else(|| {
                    self.mark_damaged();
                    Error::DamagedTimers { path: run.file.path.to_path_buf() }
                })
            }
        }
    }

    /// The number of the first pending timer at or after `key`.
    pub(super) fn seek(&self, key: TimerKey) -> Result<u64> {
        let key = key.max(self.info.pending_from);
        let (mut low, mut high) = (0, self.info.length);
        while low < high {
            let middle = low.midpoint(high);
            if self.read(middle, 1)?[0].key < key { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }
}

fn encode(timer: &Timer, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend(timer.key.due.to_be_bytes());
    out.extend((timer.key.offset.0 | if timer.is_cancelled { CANCELLED } else { 0 }).to_be_bytes());
    out.extend(timer.id_hash.to_be_bytes());
    out.extend(checksum(&out[start..]).to_be_bytes());
}

/// `None` if any fails its checksum.
pub(crate) fn decode_all(bytes: &[u8]) -> Option<Vec<Timer>> {
    bytes.as_chunks().0.iter().map(decode).collect()
}

/// Whether each of these entries passes its checksum.
pub fn are_timers_intact(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.iter().all(|entry| decode(entry).is_some())
}

fn decode(bytes: &[u8; ENTRY_SIZE]) -> Option<Timer> {
    let (due, rest) = bytes.split_first_chunk()?;
    let (offset, rest) = rest.split_first_chunk()?;
    let (id_hash, sum) = rest.split_first_chunk()?;
    let offset = u64::from_be_bytes(*offset);
    let key = TimerKey { due: i64::from_be_bytes(*due), offset: LogOffset(offset & !CANCELLED) };
    let timer = Timer { key, id_hash: u32::from_be_bytes(*id_hash), is_cancelled: offset & CANCELLED != 0 };
    (sum == checksum(&bytes[..ENTRY_SIZE - 4]).to_be_bytes()).then_some(timer)
}
