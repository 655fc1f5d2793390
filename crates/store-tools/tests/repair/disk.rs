//! The real disk, without the wait for syncs, and with a fuse that stands for the process being killed.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use bytes::Bytes;
use sprocket_store::disk::{Disk, DiskFile, FileId, IfMissing, OsDisk, Space};

/// How many more changes it takes.
#[derive(Clone)]
pub(crate) struct FusedDisk(Arc<AtomicI64>);

struct FusedFile(Arc<dyn DiskFile>, FusedDisk);

impl FusedDisk {
    pub(crate) fn after(changes: i64) -> Arc<Self> {
        Arc::new(Self(Arc::new(changes.into())))
    }

    pub(crate) fn sound() -> Arc<Self> {
        Self::after(i64::MAX)
    }

    fn change(&self) -> io::Result<()> {
        if self.0.fetch_sub(1, Ordering::Relaxed) > 0 { Ok(()) } else { Err(io::Error::other("the fuse has blown")) }
    }
}

impl Disk for FusedDisk {
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>> {
        if if_missing == IfMissing::Create && !path.exists() {
            self.change()?;
        }
        Ok(Arc::new(FusedFile(OsDisk.open(path, if_missing)?, self.clone())))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(directory)
    }

    fn create_directory(&self, directory: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.create_directory(directory))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.remove(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change().and_then(|()| OsDisk.rename(from, to))
    }

    fn sync_directory(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_volume(&self, _: &Path) -> io::Result<bool> {
        Ok(true)
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        OsDisk.space(directory)
    }
}

impl DiskFile for FusedFile {
    fn id(&self) -> io::Result<FileId> {
        self.0.id()
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.1.change().and_then(|()| self.0.set_size(size))
    }

    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.0.read_at(buffer, at)
    }

    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool> {
        self.0.read_if_cached(buffer, at)
    }

    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        self.1.change().and_then(|()| self.0.write_at(first, at))?;
        self.1.change().and_then(|()| self.0.write_at(second, at + first.len() as u64))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn reserve(&self, _at: u64, _length: u64) -> io::Result<()> {
        Ok(())
    }

    fn zero_from(&self, at: u64) -> io::Result<()> {
        self.1.change().and_then(|()| self.0.zero_from(at))
    }

    fn map(&self) -> io::Result<Option<Bytes>> {
        self.0.map()
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.0.try_lock()
    }
}
