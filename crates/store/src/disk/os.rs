//! The real disk.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;

use super::{Disk, DiskFile, FileId, IfMissing, Space, platform, raw};

/// Messages are not for the machine's other users.
const FILE_MODE: u32 = 0o660;

#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>> {
        let is_to_create = if_missing == IfMissing::Create;
        let file = File::options().read(true).write(true).create(is_to_create).mode(FILE_MODE).open(path)?;
        Ok(Arc::new(OsFile::new(file)))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        fs::create_dir(directory)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        File::open(directory)?.sync_all()
    }

    fn sync_volume(&self, directory: &Path) -> io::Result<bool> {
        platform::sync_volume(&File::open(directory)?)
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        let volume = rustix::fs::statvfs(directory)?;
        let used = volume.f_blocks.saturating_sub(volume.f_bfree);
        let (total, free) = ((used + volume.f_bavail) * volume.f_frsize, volume.f_bavail * volume.f_frsize);
        let is_in_memory = platform::is_in_memory(directory)?;
        Ok(Space { total, free, total_inodes: volume.f_files, free_inodes: volume.f_ffree, is_in_memory })
    }

    fn id(&self, path: &Path) -> io::Result<FileId> {
        platform::id(rustix::fs::CWD, path)?.map_or_else(|| fs::metadata(path).map(inode_alone), Ok)
    }
}

fn inode_alone(metadata: fs::Metadata) -> FileId {
    FileId { inode: metadata.ino(), created_at: 0 }
}

struct OsFile {
    file: File,
    locked: AtomicBool,
}

impl OsFile {
    fn new(file: File) -> Self {
        Self { file, locked: AtomicBool::new(false) }
    }
}

impl Drop for OsFile {
    /// Closing is not enough: a child process that is just starting has a copy of the descriptor, and so the lock.
    fn drop(&mut self) {
        if *self.locked.get_mut() {
            // If this fails, the lock ends with the last copy.
            let _ = raw::set_first_byte_lock(&self.file, platform::SET_LOCK, raw::Lock::Release);
        }
    }
}

impl DiskFile for OsFile {
    fn id(&self) -> io::Result<FileId> {
        platform::id(self.file.as_fd(), Path::new(""))?.map_or_else(|| self.file.metadata().map(inode_alone), Ok)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, at)
    }

    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool> {
        match platform::read_without_waiting(&self.file, buffer, at)? {
            Some(complete) => Ok(complete),
            None => self.read_at(buffer, at).map(|()| true),
        }
    }

    fn read_from_device(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        if platform::read_direct(&self.file, buffer, at)? { Ok(()) } else { self.read_at(buffer, at) }
    }

    /// By reading, because `fadvise` allocates single pages, which make the later write twice as slow.
    fn cache(&self, at: u64, length: u64) {
        let mut unused = [0; 64 << 10];
        for at in (at..at + length).step_by(unused.len()) {
            let _ = platform::read_without_waiting(&self.file, &mut unused, at);
        }
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, at)
    }

    fn write_vectored_at(&self, mut slices: &mut [io::IoSlice<'_>], mut at: u64) -> io::Result<()> {
        while !slices.is_empty() {
            match rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, slices, at))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => {
                    io::IoSlice::advance_slices(&mut slices, written);
                    at += written as u64;
                }
            }
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn reserve(&self, at: u64, length: u64) -> io::Result<()> {
        platform::reserve(&self.file, at, length)
    }

    fn zero_from(&self, at: u64) -> io::Result<()> {
        let size = self.size()?;
        if at >= size || platform::punch_hole(&self.file, at, size - at)? {
            return Ok(());
        }
        // Only what is not zero already is overwritten, so that the file stays sparse.
        let mut buffer = vec![0; 1 << 20];
        for start in (at..size).step_by(buffer.len()) {
            let chunk = &mut buffer[..(size - start).min(1 << 20) as usize];
            self.read_at(chunk, start)?;
            if chunk.iter().any(|byte| *byte != 0) {
                chunk.fill(0);
                self.write_at(chunk, start)?;
            }
        }
        Ok(())
    }

    fn map(&self) -> io::Result<Option<Bytes>> {
        raw::map(&self.file).map(Some)
    }

    fn send(&self, socket: BorrowedFd<'_>, at: u64, length: usize) -> io::Result<Option<usize>> {
        platform::send(&self.file, socket, at, length)
    }

    fn try_lock(&self) -> io::Result<bool> {
        let taken = raw::set_first_byte_lock(&self.file, platform::SET_LOCK, raw::Lock::Take)?;
        self.locked.fetch_or(taken, Ordering::Relaxed);
        Ok(taken)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_with_its_file_although_a_copy_of_the_descriptor_lives_on() {
        let directory = tempfile::tempdir().unwrap();
        let open = || OsFile::new(File::create(directory.path().join("lock")).unwrap());
        let (first, second) = (open(), open());
        assert!(first.try_lock().unwrap());
        let _inherited = first.file.try_clone().unwrap();
        assert!(!second.try_lock().unwrap());

        drop(first);
        assert!(second.try_lock().unwrap());
    }

    #[test]
    fn a_read_from_the_device_takes_any_range_and_keeps_the_lock() {
        let directory = tempfile::tempdir().unwrap();
        let open = || OsDisk.open(&directory.path().join("file"), IfMissing::Create).unwrap();
        let (file, bytes) = (open(), Vec::from_iter((0..10_000).map(|number| (number % 251) as u8)));
        file.write_at(&bytes, 0).unwrap();
        assert!(file.try_lock().unwrap());
        for range in [0..10_000, 0..4096, 1..2, 4095..4097, 8192..10_000, 9_999..10_000, 5..5] {
            let mut read = vec![0; range.len()];
            file.read_from_device(&mut read, range.start as u64).unwrap();
            assert_eq!(read, bytes[range]);
        }
        for at in [9_999, 10_000, 20_000] {
            assert_eq!(file.read_from_device(&mut [0; 2], at).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        }
        assert!(!open().try_lock().unwrap());
    }
}
