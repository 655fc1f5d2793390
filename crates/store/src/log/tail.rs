//! What recovery does to the log's files: checking that they are all there, and cutting off what follows the end.

use std::path::Path;

use sprocket_protocol::LogOffset;

use super::Log;
use crate::Result;
use crate::disk::IfMissing;
use crate::files::File;
use crate::layout::numbered;

/// Bytes are set aside up to the first run of this many zeros.
const CHUNK: u64 = 256 << 10;

impl Log {
    /// Finds the log's start, and checks that every file before `durable` is there and of the right size.
    pub fn check_files(&self, durable: Option<LogOffset>) -> Result<()> {
        self.restore_from(LogOffset(0))?;
        self.remove_temporary()?;
        let file_starts = self.files.list_numbered(&self.directory)?;
        let first = LogOffset(file_starts.first().copied().unwrap_or(0));
        let durable = durable.unwrap_or(first);
        // A power cut can keep a later file's name and lose an earlier one's, but not before the synced mark.
        let start = first.min(self.file_start(durable));
        self.start.set(start);
        let mut expected = start;
        for file_start in file_starts.into_iter().map(LogOffset) {
            let file = self.files.open(&self.directory.join(numbered(file_start.0)), IfMissing::Fail)?;
            let size = file.size()?;
            if size < self.file_size && file_start >= durable {
                file.set_size(self.file_size)?;
            } else if size != self.file_size {
                return Err(self.damaged(file_start, format_args!("the file has {size} bytes, not {}", self.file_size)));
            }
            if file_start == expected {
                expected = expected + self.file_size;
            }
        }
        if expected < durable {
            return Err(self.damaged(expected, "the file is missing"));
        }
        Ok(())
    }

    /// Copies whatever follows `end` into `directory`, for an operator to look at. `false` if nothing does.
    pub(crate) fn set_aside(&self, end: LogOffset, directory: &Path, label: impl std::fmt::Display) -> Result<bool> {
        let mut has_tail = false;
        for (from, file) in self.files_from(end)? {
            let mut copy = None;
            let position = from.0 % self.file_size;
            for at in (position..self.file_size).step_by(CHUNK as usize) {
                let chunk = file.read_vec(at, CHUNK.min(self.file_size - at) as usize)?;
                let Some(last) = chunk.iter().rposition(|byte| *byte != 0) else { break };
                let copy: &File = match &copy {
                    Some(copy) => copy,
                    None => {
                        self.files.create_directories(directory)?;
                        let mut path = directory.join(format!("{}-{label}", numbered(from.0)));
                        while self.files.exists(&path)? {
                            path.add_extension("again");
                        }
                        copy.insert(self.files.open(&path, IfMissing::Create)?)
                    }
                };
                copy.write_at(&chunk[..=last], at - position).inspect_err(|_| _ = self.files.remove(&copy.path))?;
            }
            if let Some(copy) = copy {
                copy.sync()?;
                self.files.sync_directory(directory)?;
                tracing::warn!("the log's tail from offset {from} is cut off; it is kept in {}", copy.path.display());
                has_tail = true;
            }
        }
        Ok(has_tail)
    }

    /// Makes `end` the end, and all before it durable. Stale bytes beyond it could later pass for records.
    pub(crate) fn cut(&self, end: LogOffset) -> Result<()> {
        let _alone = self.syncing.lock();
        self.synced.set(self.synced.get().min(end));
        self.writable.lock().files.retain(|start, _| *start < end);
        self.mappings.lock().clear();
        [&self.reserved, &self.zeroed].into_iter().for_each(|mark| mark.set(end));
        for (from, file) in self.files_from(self.synced.get())? {
            let file_start = self.file_start(from);
            // The only file stays even if empty, because its name says where the log starts.
            if file_start >= end && file_start != self.start.get() {
                self.files.remove(&file.path)?;
            } else {
                file.set_size(self.file_size)?;
                file.zero_from((end - file_start).min(self.file_size))?;
                file.sync()?;
            }
        }
        self.files.sync_directory(&self.directory)?;
        self.synced.set(end);
        let kept_open = self.files_from(self.first_kept_open(end).max(self.start.get()))?;
        self.writable.lock().files.extend(kept_open);
        Ok(())
    }

    /// Removes every file, and begins an empty log at `start`. That is durable once the directory is synced.
    pub(crate) fn clear(&self, start: LogOffset) -> Result<()> {
        let _alone = self.syncing.lock();
        self.writable.lock().files.clear();
        self.mappings.lock().clear();
        self.files_from(LogOffset(0))?.iter().try_for_each(|(_, file)| self.files.remove(&file.path))?;
        let marks = [&self.start, &self.synced, &self.written, &self.recovered, &self.reserved, &self.zeroed];
        marks.into_iter().for_each(|mark| mark.set(start));
        // Its name is all that says where the log starts.
        self.writable_file(start).map(drop)
    }

    /// Writes the log from `from` on over itself, and counts it as unsynced.
    ///
    /// When a sync fails, Linux keeps the pages in the cache and marks them clean. The next process reads them back,
    /// and its syncs pass over them unless they are written again.
    pub(crate) fn write_again_from(&self, mut from: LogOffset) -> Result<()> {
        let end = self.written.get();
        self.synced.set(from.min(end));
        while from < end {
            let (file, position) = (self.writable_file(from)?, from.0 % self.file_size);
            let chunk = file.read_vec(position, CHUNK.min(self.file_end(from).min(end) - from) as usize)?;
            file.write_at(&chunk, position)?;
            from = from + chunk.len() as u64;
        }
        Ok(())
    }

    /// Each file that has bytes at or after `offset`, with the first such offset.
    fn files_from(&self, offset: LogOffset) -> Result<Vec<(LogOffset, File)>> {
        let file_starts = self.files.list_numbered(&self.directory)?.into_iter().map(LogOffset);
        let open = |start: LogOffset| self.files.open(&self.directory.join(numbered(start.0)), IfMissing::Fail);
        let later = file_starts.filter(|start| *start >= self.file_start(offset));
        later.map(|start| Ok((start.max(offset), open(start)?))).collect()
    }
}
