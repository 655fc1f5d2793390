//! The real disk.

use std::fs::{self, File};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::{Disk, DiskFile, IfMissing, Space, platform, raw};

#[derive(Clone, Copy, Debug, Default)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>> {
        let file = File::options().read(true).write(true).create(if_missing == IfMissing::Create).open(path)?;
        Ok(Arc::new(OsFile(file)))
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
        Ok(Space { total: (used + volume.f_bavail) * volume.f_frsize, free: volume.f_bavail * volume.f_frsize })
    }
}

struct OsFile(File);

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, at)
    }

    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool> {
        match platform::read_without_waiting(&self.0, buffer, at)? {
            Some(complete) => Ok(complete),
            None => self.read_at(buffer, at).map(|()| true),
        }
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, at)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn reserve(&self, at: u64, length: u64) -> io::Result<()> {
        platform::reserve(&self.0, at, length)
    }

    fn zero_from(&self, at: u64) -> io::Result<()> {
        let size = self.size()?;
        if at >= size || platform::punch_hole(&self.0, at, size - at)? {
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
        raw::map(&self.0).map(Some)
    }

    fn send(&self, socket: BorrowedFd<'_>, at: u64, length: usize) -> io::Result<Option<usize>> {
        platform::send(&self.0, socket, at, length)
    }

    fn try_lock(&self) -> io::Result<bool> {
        raw::lock_first_byte(&self.0, platform::SET_LOCK)
    }
}
