//! The calls that only Linux has. Where a file system lacks one, the answer is that of `portable.rs`.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, StatxFlags, fallocate, open, sendfile, statx, syncfs};
use rustix::io::{Errno, ReadWriteFlags, pread, preadv2, retry_on_intr};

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

/// Reads with `O_DIRECT`; `false` if that is refused.
///
/// The flag would hold for all users of the descriptor, so the file is opened again for this one read. Closing that
/// leaves a lock of the [`SET_LOCK`] kind alone.
pub(super) fn read_direct(file: &File, buffer: &mut [u8], at: u64) -> io::Result<bool> {
    /// Of the offset, the length and the memory. Hardly any device has larger sectors.
    const ALIGNMENT: usize = 4096;
    let flags = OFlags::RDONLY | OFlags::DIRECT | OFlags::CLOEXEC;
    let direct = match retry_on_intr(|| open(format!("/proc/self/fd/{}", file.as_raw_fd()), flags, Mode::empty())) {
        Err(Errno::INVAL | Errno::OPNOTSUPP | Errno::NOENT | Errno::ACCESS) => return Ok(false),
        opened => opened?,
    };
    let before = (at % ALIGNMENT as u64) as usize;
    let (wanted, mut filled) = (before + buffer.len(), 0);
    let mut memory = vec![0; wanted.next_multiple_of(ALIGNMENT) + ALIGNMENT];
    let padding = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let aligned = &mut memory[padding..][..wanted.next_multiple_of(ALIGNMENT)];
    while filled < wanted {
        match retry_on_intr(|| pread(&direct, &mut aligned[filled..], at - before as u64 + filled as u64)) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(Errno::INVAL) => return Ok(false),
            read => filled += read?,
        }
    }
    buffer.copy_from_slice(&aligned[before..wanted]);
    Ok(true)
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

pub(super) fn is_in_memory(directory: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statfs(directory)?.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord)
}
