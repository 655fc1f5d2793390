//! The only `unsafe` code in Sprocket.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use bytes::Bytes;

pub(super) fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: a mapping is unsound if its file shrinks, or changes under a reader. The store is locked, log files
    // keep their size, and readers look only at records that are completely written.
    let mapping = unsafe { memmap2::Mmap::map(file)? };
    Ok(Bytes::from_owner(mapping))
}

/// How many of these mapped bytes, from the first on, can be read without waiting for the disk.
pub(crate) fn cached_length(mapped: &[u8]) -> usize {
    // SAFETY: it takes no pointer.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let before = mapped.as_ptr().addr() % page_size;
    let length = before + mapped.len();
    let mut pages = vec![0u8; length.div_ceil(page_size)];
    // SAFETY: the call reads nothing of the range, and writes a byte for each of its pages, for which there is room.
    // If it fails, none counts as cached.
    unsafe { libc::mincore(mapped.as_ptr().wrapping_sub(before).cast_mut().cast(), length, pages.as_mut_ptr().cast()) };
    let cached_pages = pages.iter().take_while(|page| *page & 1 == 1).count();
    (cached_pages * page_size).saturating_sub(before).min(mapped.len())
}

/// Asks the processor to fetch this byte's cache line. Unlike a read, that never waits for a page.
#[inline]
pub(crate) fn prefetch(bytes: &[u8], at: usize) {
    let _address = bytes.as_ptr().wrapping_add(at);
    // SAFETY: every x86-64 has the instruction, and it is only a hint, so any address will do.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

#[derive(Clone, Copy)]
pub(super) enum Lock {
    Take,
    Release,
}

/// A POSIX record lock, because that is what Java takes, and `flock` would not conflict with it.
pub(super) fn set_first_byte_lock(file: &File, command: libc::c_int, wanted: Lock) -> io::Result<bool> {
    let kind = match wanted {
        Lock::Take => libc::F_WRLCK,
        Lock::Release => libc::F_UNLCK,
    };
    // SAFETY: `flock` is a struct of integers, for which all zeros is a valid value.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence, lock.l_len) = (kind as _, libc::SEEK_SET as _, 1);
    // SAFETY: the descriptor is open, and the locking commands take a pointer to one `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw const lock) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) { Ok(false) } else { Err(error) }
}
