//! The reads of one step. They go past the page cache, and past the cache of descriptors: that holds what consumers
//! use, and would keep a removed file readable.

use std::path::Path;

use crate::Result;
use crate::disk::IfMissing;
use crate::files::{File, Files, if_found, if_readable};

/// A sync may have to wait for a read, so each is short.
const MAX_READ: u64 = 256 << 10;
/// A smaller read counts as this much, which bounds the reads a second as well as the bytes.
pub(super) const MIN_READ_COST: u64 = 16 << 10;

pub(crate) struct Device<'a> {
    files: &'a Files,
    budget: u64,
    pub(super) cost: u64,
    pub(super) bytes_read: u64,
}

impl<'a> Device<'a> {
    pub(super) fn new(files: &'a Files, budget: u64) -> Self {
        Self { files, budget: budget.max(1), cost: 0, bytes_read: 0 }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.cost >= self.budget
    }

    /// Ends the step, after work that was not reading.
    pub(super) fn spend_all(&mut self) {
        self.cost = self.cost.max(self.budget);
    }

    /// How many things of this size to read at once.
    pub(crate) fn count_of(&self, size: usize) -> u64 {
        (self.budget.min(MAX_READ) / size as u64).max(1)
    }

    /// `None` if it is missing.
    pub(crate) fn open(&self, path: &Path) -> Result<Option<File>> {
        if_found(self.files.open(path, IfMissing::Fail))
    }

    /// `None` if the file is too short, or the device cannot read all of that.
    pub(crate) fn read(&mut self, file: &File, at: u64, length: u64) -> Result<Option<Vec<u8>>> {
        (self.cost, self.bytes_read) = (self.cost + length.max(MIN_READ_COST), self.bytes_read + length);
        let mut bytes = vec![0; length as usize];
        let mut parts = bytes.chunks_mut(MAX_READ as usize).zip((at..).step_by(MAX_READ as usize));
        Ok(if_readable(parts.try_for_each(|(part, at)| file.read_from_device(part, at)))?.map(|()| bytes))
    }
}
