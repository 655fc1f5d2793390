//! The one seam through which the store touches files, so that a simulation can run the real code.
//!
//! What the store assumes of a disk: after a power cut, everything synced is there. Of the rest, any subset of the
//! sectors written and the directory entries changed may be there. A rename is all or nothing.
//!
//! Syncs track their callers, so that a simulation can leave out any one of them and show that it is missed.

mod os;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;
mod raw;

use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use os::OsDisk;
pub(crate) use raw::{cached_length, prefetch};

pub trait Disk: Send + Sync {
    /// Opens a file for reading and writing. An open file stays usable after it is removed.
    fn open(&self, path: &Path, if_missing: IfMissing) -> io::Result<Arc<dyn DiskFile>>;

    /// The names in a directory, in any order.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;

    /// Creates one directory, whose parent exists.
    fn create_directory(&self, directory: &Path) -> io::Result<()>;

    /// Removes a file, or a directory with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Renames a file within its directory, replacing any file of the new name.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Makes the directory's entries durable.
    #[track_caller]
    fn sync_directory(&self, directory: &Path) -> io::Result<()>;

    /// Makes every file and directory on the same volume durable, if that can be done at once. Otherwise `false`.
    /// A failure may be that of another program's file.
    #[track_caller]
    fn sync_volume(&self, directory: &Path) -> io::Result<bool>;

    fn space(&self, directory: &Path) -> io::Result<Space>;

    /// Which file has this name.
    fn id(&self, path: &Path) -> io::Result<FileId> {
        self.open(path, IfMissing::Fail)?.id()
    }
}

pub trait DiskFile: Send + Sync {
    fn id(&self) -> io::Result<FileId>;

    fn size(&self) -> io::Result<u64>;

    /// Growing a file takes no space, and the new bytes read as zero.
    fn set_size(&self, size: u64) -> io::Result<()>;

    /// Fills the whole buffer, or fails.
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()>;

    /// As [`Self::read_at`], but `false` where that would have to wait for the device.
    fn read_if_cached(&self, buffer: &mut [u8], at: u64) -> io::Result<bool>;

    /// As [`Self::read_at`], but past the page cache where that can be done: it is neither trusted nor filled.
    /// Writes to the file may wait meanwhile.
    fn read_from_device(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.read_at(buffer, at)
    }

    /// A hint to bring this range into the page cache, as far as that needs no waiting.
    fn cache(&self, _at: u64, _length: u64) {}

    /// Writes all the bytes, or fails after writing any of them.
    fn write_at(&self, bytes: &[u8], at: u64) -> io::Result<()>;

    /// The same for bytes that lie in several places.
    fn write_vectored_at(&self, slices: &mut [io::IoSlice<'_>], at: u64) -> io::Result<()> {
        slices.iter().try_fold(at, |at, slice| self.write_at(slice, at).map(|()| at + slice.len() as u64)).map(drop)
    }

    /// Makes the contents and size durable, but not the name. After a failure, nothing is known about the contents.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;

    /// Takes the space for a range within the file now, so that writing there cannot find the disk full.
    fn reserve(&self, at: u64, length: u64) -> io::Result<()>;

    /// Makes everything from `at` to the end read as zero, and gives its space back where that is possible.
    fn zero_from(&self, at: u64) -> io::Result<()>;

    /// A view of the whole file that follows later writes, if this disk can give one. The size must not change.
    fn map(&self) -> io::Result<Option<Bytes>>;

    /// Sends part of a range to a socket without copying it, and returns how much. `None` if this disk cannot.
    fn send(&self, _socket: BorrowedFd<'_>, _at: u64, _length: usize) -> io::Result<Option<usize>> {
        Ok(None)
    }

    /// Locks the first byte as Apache's broker does, until the file is closed. `false` if someone else holds it.
    fn try_lock(&self) -> io::Result<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Fail,
    Create,
}

/// Tells a file from a copy of it, and from another of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    /// In nanoseconds, or 0 if that is not known. Inodes are used again.
    pub created_at: u64,
}

/// A volume's bytes and inodes. `total` leaves out the bytes that only the superuser may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub free: u64,
    /// 0 if there is no limit.
    pub total_inodes: u64,
    pub free_inodes: u64,
    /// As tmpfs is. To take space there is to allocate and clear memory, which costs more than the write.
    pub is_in_memory: bool,
}

impl Space {
    pub fn used_fraction(self) -> f64 {
        1.0 - self.free as f64 / self.total.max(1) as f64
    }
}
