//! The commit log: files of one size, named after their first offset, with records back to back.

mod batch;
mod cache_ahead;
mod overwrite;
mod reader;
mod record;
mod restore;
mod tail;
mod walker;

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use sprocket_protocol::LogOffset;
use sprocket_sync::Mutex;

pub use batch::BLANK_SIZE;
pub(crate) use batch::{Batch, StagedBuffer, is_blank};
pub use overwrite::{is_padding, padding_crc};
pub use reader::{BadPages, CHUNK, Reader, is_zero};
pub(crate) use record::{Header, RECORD_CRC_SIZE, records_in};
pub use record::{MIN_RECORD_SIZE, Policy, Unchecked, has_trace_of_crc, looks_torn};
pub(crate) use walker::BODY_LENGTH_AT;
pub use walker::{Framing, Item, Walker};

use crate::disk::IfMissing;
use crate::files::{File, Files};
use crate::layout::numbered;
use crate::{Error, Result};

/// How many files stay open before the one being written, so that they can be put back: see `restore`.
const FULL_FILES_KEPT_OPEN: u64 = 3;
const ZEROED_AT_ONCE: usize = 256 << 10;
const PIECES_PER_WRITE: usize = 32;

/// A position in the log that is read without a lock.
#[derive(Default)]
pub(crate) struct Mark(AtomicU64);

impl Mark {
    pub(crate) fn get(&self) -> LogOffset {
        LogOffset(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn set(&self, offset: LogOffset) {
        self.0.store(offset.0, Ordering::Release);
    }

    pub(crate) fn raise(&self, offset: LogOffset) {
        self.0.fetch_max(offset.0, Ordering::AcqRel);
    }
}

/// Numbers calls that are made one at a time, so that another thread can tell when one hangs.
#[derive(Default)]
pub(crate) struct Calls(AtomicU64);

impl Calls {
    pub(crate) fn in_progress(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Relaxed)).filter(|count| count % 2 == 1)
    }

    fn begin(&self) -> impl Drop + '_ {
        struct Call<'a>(&'a Calls);
        impl Drop for Call<'_> {
            fn drop(&mut self) {
                self.0.0.fetch_add(1, Ordering::Relaxed);
            }
        }
        self.0.fetch_add(1, Ordering::Relaxed);
        Call(self)
    }
}

pub struct Log {
    pub file_size: u64,
    pub(crate) start: Mark,
    pub(crate) synced: Mark,
    pub(crate) written: Mark,
    /// The end as recovery left it. What lies before was not written by this process.
    pub(crate) recovered: Mark,
    /// Space is taken up to here.
    reserved: Mark,
    /// Records or zeros have been written up to here.
    zeroed: Mark,
    /// Where [`Self::cache_ahead`] has got to.
    cached: Mark,
    /// As of the last time that space was reserved.
    pub(crate) is_in_memory: AtomicBool,
    pub(crate) writes: Calls,
    pub(crate) syncs: Calls,
    /// Held across a sync, so that nobody takes success from one that ran beside a failure.
    syncing: Mutex<()>,
    writing: Mutex<()>,
    writable: Mutex<Writable>,
    mappings: Mutex<BTreeMap<LogOffset, Option<Bytes>>>,
    directory: PathBuf,
    files: Arc<Files>,
}

/// The files from a few before the synced mark on. They stay open, so that a failure to write them back is reported to us.
#[derive(Default)]
struct Writable {
    files: BTreeMap<LogOffset, File>,
    has_new_names: bool,
}

impl Log {
    pub fn new(files: Arc<Files>, directory: PathBuf, file_size: u64) -> Self {
        Self {
            file_size,
            start: Mark::default(),
            synced: Mark::default(),
            written: Mark::default(),
            recovered: Mark::default(),
            reserved: Mark::default(),
            zeroed: Mark::default(),
            cached: Mark::default(),
            is_in_memory: AtomicBool::new(false),
            writes: Calls::default(),
            syncs: Calls::default(),
            syncing: Mutex::default(),
            writing: Mutex::default(),
            writable: Mutex::default(),
            mappings: Mutex::default(),
            directory,
            files,
        }
    }

    /// The first offset of the oldest file.
    pub fn start(&self) -> LogOffset {
        self.start.get()
    }

    /// For a log that is only read. Recovery finds the start with [`Self::check_files`].
    pub fn set_start(&self, start: LogOffset) {
        self.start.set(start);
    }

    /// The first offset of the file that holds `offset`.
    pub fn file_start(&self, offset: LogOffset) -> LogOffset {
        LogOffset(offset.0 - offset.0 % self.file_size)
    }

    pub fn file_end(&self, offset: LogOffset) -> LogOffset {
        self.file_start(offset) + self.file_size
    }

    pub fn path(&self, offset: LogOffset) -> PathBuf {
        self.directory.join(numbered(self.file_start(offset).0))
    }

    pub fn damaged(&self, offset: LogOffset, cause: impl ToString) -> Error {
        Error::DamagedLog { path: self.path(offset), offset, cause: cause.to_string() }
    }

    /// Makes sure that this range can be written: its files exist, and its space is taken.
    pub(crate) fn reserve(&self, mut from: LogOffset, until: LogOffset) -> Result<()> {
        while from < until {
            let stop = until.min(self.file_end(from));
            self.writable_file(from)?.reserve(from.0 % self.file_size, stop - from)?;
            self.reserved.raise(stop);
            from = stop;
        }
        Ok(())
    }

    /// Keeps some zeros written after the end.
    ///
    /// The first write to a reserved block changes the file's metadata, so its sync also commits the file system's
    /// journal. This pays for that once for many small syncs.
    pub(crate) fn zero_ahead(&self) -> Result<()> {
        static ZEROS: [u8; ZEROED_AT_ONCE] = [0; ZEROED_AT_ONCE];
        if self.zeroed.get() - self.written.get() >= ZEROED_AT_ONCE as u64 / 4 {
            return Ok(());
        }
        let _writing = self.writing.lock();
        let from = self.zeroed.get().max(self.written.get());
        let length = (self.reserved.get().min(self.file_end(from)) - from).min(ZEROED_AT_ONCE as u64);
        if length > 0 {
            self.writable_file(from)?.write_at(&ZEROS[..length as usize], from.0 % self.file_size)?;
            self.zeroed.set(from + length);
        }
        Ok(())
    }

    /// The batch's offsets have been handed out, so if it cannot be written, nothing after it can be either.
    pub(crate) fn write(&self, batch: &Batch) -> Result<()> {
        self.write_pieces(batch.pieces(), batch.end())
    }

    /// Each piece lies within one file, and follows the one before it or starts the next file.
    pub(crate) fn write_pieces<'a>(
        &self,
        pieces: impl IntoIterator<Item = (LogOffset, &'a [u8])>,
        end: LogOffset,
    ) -> Result<()> {
        self.files.check_running()?;
        let (_call, _writing) = (self.writes.begin(), self.writing.lock());
        let mut pieces = pieces.into_iter().peekable();
        while let Some(&(offset, _)) = pieces.peek() {
            if offset == self.file_start(offset) {
                self.restore(offset).map_err(|error| self.files.halt(error))?;
            }
            let mut slices = [IoSlice::new(&[]); PIECES_PER_WRITE];
            let in_this_file = std::iter::from_fn(|| pieces.next_if(|(at, _)| *at < self.file_end(offset)));
            let count =
                slices.iter_mut().zip(in_this_file).map(|(slice, piece)| *slice = IoSlice::new(piece.1)).count();
            let write = |file: File| file.write_vectored_at(&mut slices[..count], offset.0 % self.file_size);
            self.writable_file(offset).and_then(write).map_err(|error| self.files.halt(error))?;
        }
        self.written.raise(end);
        Ok(())
    }

    /// Works while no sync is under way. If the work hangs, so do syncs, so it is counted as one.
    pub(crate) fn between_syncs(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let _alone = self.syncing.lock();
        self.files.check_running()?;
        let _call = self.syncs.begin();
        work()
    }

    /// Makes all that is written durable, and returns how far that is.
    #[track_caller]
    pub(crate) fn sync(&self) -> Result<LogOffset> {
        let _alone = self.syncing.lock();
        self.files.check_running()?;
        let (from, until) = (self.synced.get(), self.written.get());
        if from >= until {
            return Ok(from);
        }
        let _call = self.syncs.begin();
        for file_start in (self.file_start(from).0..until.0).step_by(self.file_size as usize) {
            self.writable_file(LogOffset(file_start))?.sync()?;
        }
        self.restore_from(from)?;
        if std::mem::take(&mut self.writable.lock().has_new_names) {
            self.files.sync_directory(&self.directory).inspect_err(|_| self.writable.lock().has_new_names = true)?;
        }
        self.writable.lock().files.retain(|start, _| *start >= self.first_kept_open(until));
        self.synced.set(until);
        Ok(until)
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: LogOffset) -> Result<()> {
        self.file(offset)?.read_at(buffer, offset.0 % self.file_size)
    }

    pub fn file(&self, offset: LogOffset) -> Result<File> {
        let open = self.writable.lock().files.get(&self.file_start(offset)).cloned();
        open.map_or_else(|| self.files.open_cached(&self.path(offset), IfMissing::Fail), Ok)
    }

    /// The whole file that holds `offset`, if the disk can map it.
    pub(crate) fn mapping(&self, offset: LogOffset) -> Result<Option<Bytes>> {
        let mut mappings = self.mappings.lock();
        if let Some(mapping) = mappings.get(&self.file_start(offset)) {
            return Ok(mapping.clone());
        }
        let mapping = self.file(offset)?.map()?;
        mappings.insert(self.file_start(offset), mapping.clone());
        Ok(mapping)
    }

    pub(crate) fn unmap_before(&self, offset: LogOffset) {
        // Unmapping a gigabyte takes a while, so it happens after the lock is let go.
        let _unmapped: Vec<_> = self.mappings.lock().extract_if(..self.file_start(offset), |_, _| true).collect();
    }

    /// Deletes the files before `new_start`, oldest first and one by one, so that no crash leaves a gap.
    pub(crate) fn delete_before(&self, new_start: LogOffset) -> Result<()> {
        self.start.raise(new_start);
        self.unmap_before(new_start);
        self.writable.lock().files.retain(|start, _| *start >= new_start);
        for file_start in self.files.list_numbered(&self.directory)?.into_iter().take_while(|at| *at < new_start.0) {
            self.files.remove(&self.path(LogOffset(file_start)))?;
            self.files.sync_directory(&self.directory)?;
        }
        Ok(())
    }

    fn first_kept_open(&self, end: LogOffset) -> LogOffset {
        LogOffset(self.file_start(end).0.saturating_sub(FULL_FILES_KEPT_OPEN * self.file_size))
    }

    fn writable_file(&self, offset: LogOffset) -> Result<File> {
        let mut writable = self.writable.lock();
        if let Some(file) = writable.files.get(&self.file_start(offset)) {
            return Ok(file.clone());
        }
        let file = self.files.open(&self.path(offset), IfMissing::Create)?;
        // Even a file that was there may have been made by a process that was killed before it synced the name.
        writable.has_new_names = true;
        if file.size()? < self.file_size {
            file.set_size(self.file_size)?;
        }
        writable.files.insert(self.file_start(offset), file.clone());
        Ok(file)
    }
}
