//! The calls that only Linux has. Where a file system lacks one, the answer is that of `portable.rs`.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::BorrowedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, StatxFlags, fallocate, sendfile, statx, syncfs};
use rustix::io::{Errno, ReadWriteFlags, preadv2, retry_on_intr};

use super::FileId;

/// This form conflicts with Java's lock as the plain one does, and also with a second opening in our own process.
pub(super) const SET_LOCK: libc::c_int = libc::F_OFD_SETLK;

/// Of `path` within `at`, or of `at` itself. A plain `stat` also asks when the file was changed, after which each write
/// dirties the inode, and its sync takes half as long again.
pub(super) fn id(at: BorrowedFd<'_>, path: &Path) -> io::Result<Option<FileId>> {
    let found = if_supported(statx(at, path, AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME))?;
    Ok(found.map(|found| {
        let created_at = (found.stx_btime.tv_sec as u64).wrapping_mul(1_000_000_000);
        FileId { inode: found.stx_ino, created_at: created_at.wrapping_add(found.stx_btime.tv_nsec.into()) }
    }))
}

pub(super) fn reserve(file: &File, at: u64, length: u64) -> io::Result<()> {
    if_supported(retry_on_intr(|| fallocate(file, FallocateFlags::KEEP_SIZE, at, length))).map(drop)
}

pub(super) fn punch_hole(file: &File, at: u64, length: u64) -> io::Result<bool> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(if_supported(retry_on_intr(|| fallocate(file, flags, at, length)))?.is_some())
}

pub(super) fn sync_volume(on_it: &File) -> io::Result<bool> {
    Ok(if_supported(syncfs(on_it))?.is_some())
}

/// Whether the page cache filled the buffer; `None` if there is no asking.
pub(super) fn read_without_waiting(file: &File, buffer: &mut [u8], at: u64) -> io::Result<Option<bool>> {
    let wanted = buffer.len();
    match preadv2(file, &mut [IoSliceMut::new(buffer)], at, ReadWriteFlags::NOWAIT) {
        Err(Errno::AGAIN | Errno::INTR) => Ok(Some(false)),
        result => if_supported(result.map(|read| read == wanted)),
    }
}

pub(super) fn send(file: &File, socket: BorrowedFd<'_>, mut at: u64, length: usize) -> io::Result<Option<usize>> {
    match retry_on_intr(|| sendfile(socket, file, Some(&mut at), length)) {
        Err(Errno::INVAL) => Ok(None),
        result => if_supported(result),
    }
}

fn if_supported<T>(result: Result<T, Errno>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
