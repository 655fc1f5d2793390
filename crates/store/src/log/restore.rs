//! Putting back log files that another program has removed or replaced.
//!
//! Apache's broker does that when it is started on a running store by mistake: it deletes the file after the last
//! record before it tries the lock. An open file outlives its name, so the newest files are kept open.

use sprocket_atomic_file::FileSystem;
use sprocket_protocol::LogOffset;

use super::Log;
use crate::Result;
use crate::disk::IfMissing;
use crate::files::File;

const TEMPORARY: &str = "restoring";
const CHUNK: u64 = 1 << 20;

impl Log {
    /// Makes sure that each open file from the one with `offset` on is the one that has its name.
    pub(crate) fn restore_from(&self, offset: LogOffset) -> Result<()> {
        let mut from = self.file_start(offset);
        loop {
            let next = self.writable.lock().files.range(from..).next().map(|(start, file)| (*start, file.clone()));
            let Some((start, file)) = next else { return Ok(()) };
            if !self.files.is_in_place(&file)? {
                let _writing = self.writing.lock();
                self.restore(start)?;
            }
            from = start + self.file_size;
        }
    }

    /// The caller holds `writing`. If this fails, nothing more may be acknowledged.
    pub(super) fn restore(&self, start: LogOffset) -> Result<()> {
        let mut writable = self.writable.lock();
        // Retention or another thread may have dealt with it meanwhile.
        if let Some(file) = writable.files.get_mut(&start)
            && !self.files.is_in_place(file)?
        {
            let path = file.path.clone();
            match self.copy_into_place(file, start) {
                Ok(copy) => {
                    *file = copy;
                    tracing::warn!("{} was removed or replaced by another program, and is put back", path.display());
                }
                // Whoever removed a full file from a full disk wanted its space.
                Err(error) if error.is_disk_full() && start + self.file_size <= self.synced.get() => {
                    tracing::error!("{} was removed, and is lost: there is no room to put it back", path.display());
                    writable.files.remove(&start);
                    self.files.forget(&path);
                    self.remove_temporary()?;
                }
                Err(error) => return Err(self.files.halt(error)),
            }
            drop(writable);
            self.mappings.lock().remove(&start);
        }
        Ok(())
    }

    /// Apache cannot start beside a file that is not one of the log's.
    pub(super) fn remove_temporary(&self) -> Result<()> {
        self.files.remove(&self.directory.join(TEMPORARY))
    }

    fn copy_into_place(&self, file: &File, start: LogOffset) -> Result<File> {
        self.remove_temporary()?;
        let copy = self.files.open(&self.directory.join(TEMPORARY), IfMissing::Create)?;
        copy.set_size(self.file_size)?;
        for at in (0..self.file_size).step_by(CHUNK as usize) {
            let chunk = file.read_vec(at, CHUNK.min(self.file_size - at) as usize)?;
            match chunk.iter().rposition(|byte| *byte != 0) {
                Some(last) => copy.write_at(&chunk[..=last], at)?,
                None if start + at >= self.written.get() => break,
                None => {}
            }
        }
        let unwritten = self.written.get().max(start)..self.reserved.get().min(start + self.file_size);
        if !unwritten.is_empty() {
            copy.reserve(unwritten.start - start, unwritten.end - unwritten.start)?;
        }
        self.files.put_in_place(copy, &file.path)?;
        self.files.open(&file.path, IfMissing::Fail)
    }
}
