//! For a developer's machine that is not Linux: each of the calls in `linux.rs` says that it is not there.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

use super::FileId;

pub(super) const SET_LOCK: libc::c_int = libc::F_SETLK;

pub(super) fn id(_: BorrowedFd<'_>, _: &Path) -> io::Result<Option<FileId>> {
    Ok(None)
}

pub(super) fn reserve(_: &File, _at: u64, _length: u64) -> io::Result<()> {
    Ok(())
}

pub(super) fn punch_hole(_: &File, _at: u64, _length: u64) -> io::Result<bool> {
    Ok(false)
}

pub(super) fn sync_volume(_: &File) -> io::Result<bool> {
    Ok(false)
}

pub(super) fn read_without_waiting(_: &File, _: &mut [u8], _at: u64) -> io::Result<Option<bool>> {
    Ok(None)
}

pub(super) fn read_direct(_: &File, _: &mut [u8], _at: u64) -> io::Result<bool> {
    Ok(false)
}

pub(super) fn send(_: &File, _: BorrowedFd<'_>, _at: u64, _length: usize) -> io::Result<Option<usize>> {
    Ok(None)
}

pub(super) fn is_in_memory(_directory: &Path) -> io::Result<bool> {
    Ok(false)
}
