//! Files and directories, each as the page cache has it, as the device has it, and with the changes between the two.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::BLOCK;

/// A file's contents. Whatever lies beyond `data` is zero.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub(super) data: Vec<u8>,
    pub(super) size: usize,
}

#[derive(Clone)]
enum FileChange {
    Sector(usize, Vec<u8>),
    Size(usize),
}

#[derive(Clone, Default)]
pub(super) struct File {
    pub(super) cached: Contents,
    durable: Contents,
    unsynced: Vec<FileChange>,
    /// The blocks that take up space.
    pub(super) blocks: BTreeSet<u64>,
    /// The blocks that the device cannot read until they are written, and whether the page cache still has each.
    pub(super) bad_blocks: BTreeMap<u64, bool>,
}

impl Contents {
    pub(super) fn read(&self, buffer: &mut [u8], at: usize) {
        let data = self.data.get(at..).unwrap_or_default();
        let length = data.len().min(buffer.len());
        buffer[..length].copy_from_slice(&data[..length]);
        buffer[length..].fill(0);
    }

    fn write(&mut self, bytes: &[u8], at: usize) {
        let missing = (at + bytes.len()).saturating_sub(self.data.len());
        self.data.extend_from_slice(&vec![0; missing]);
        self.data[at..at + bytes.len()].copy_from_slice(bytes);
    }

    fn apply(&mut self, change: &FileChange) {
        match change {
            FileChange::Sector(at, bytes) => self.write(bytes, *at),
            FileChange::Size(size) => {
                self.size = *size;
                self.data.truncate(*size);
            }
        }
    }
}

impl File {
    pub(super) fn resize(&mut self, size: usize) {
        self.cached.apply(&FileChange::Size(size));
        self.unsynced.push(FileChange::Size(size));
        self.bad_blocks.retain(|block, _| block * BLOCK < size as u64);
    }

    pub(super) fn write(&mut self, bytes: &[u8], at: usize, sector_size: usize) {
        let end = at + bytes.len();
        if end > self.cached.size {
            self.resize(end);
        }
        self.cached.write(bytes, at);
        self.bad_blocks.retain(|block, _| !blocks_of(at as u64, bytes.len()).contains(block));
        for start in (at - at % sector_size..end).step_by(sector_size) {
            let mut sector = vec![0; sector_size.min(self.cached.size - start)];
            self.cached.read(&mut sector, start);
            self.unsynced.push(FileChange::Sector(start, sector));
        }
    }

    pub(super) fn zero_from(&mut self, at: usize, sector_size: usize) {
        let end = self.cached.data.len().max(self.durable.data.len()).min(self.cached.size);
        if at < end {
            self.write(&vec![0; end - at], at, sector_size);
        }
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
    }

    /// As in Linux: the pages that did not make it count as clean, and are read from the cache until it drops them.
    pub(super) fn fail_sync(&mut self, mut keep: impl FnMut() -> bool) {
        let changes = self.unsynced.drain(..).filter(|change| matches!(change, FileChange::Size(_)) || keep());
        changes.for_each(|change| self.durable.apply(&change));
    }

    pub(super) fn drop_clean_pages(&mut self) {
        self.cached = self.past_the_cache();
        self.bad_blocks.values_mut().for_each(|is_cached| *is_cached = false);
    }

    /// What a direct read gives, which waits for dirty pages to be written.
    pub(super) fn past_the_cache(&self) -> Contents {
        let mut contents = self.durable.clone();
        self.unsynced.iter().for_each(|change| contents.apply(change));
        contents
    }

    pub(super) fn can_read(&self, at: u64, length: usize, may_use_cache: bool) -> bool {
        self.bad_blocks.range(blocks_of(at, length)).all(|(_, is_cached)| *is_cached && may_use_cache)
    }

    /// A block is read first, unless all that the file has of it is replaced.
    pub(super) fn can_write(&self, at: u64, length: usize) -> bool {
        let end = Some(at + length as u64).filter(|end| *end < self.cached.size as u64);
        end.into_iter().chain([at]).all(|edge| edge.is_multiple_of(BLOCK) || self.can_read(edge, 1, true))
    }

    pub(super) fn scribble_on_device(&mut self, bytes: &[u8], at: usize) {
        self.durable.write(bytes, at);
    }

    pub(super) fn cut_power(&mut self, mut keep: impl FnMut() -> bool) {
        self.unsynced.drain(..).filter(|_| keep()).for_each(|change| self.durable.apply(&change));
        self.durable.data.truncate(self.durable.size);
        self.drop_clean_pages();
    }

    /// How far the device holds anything but zeros.
    pub(super) fn durable_length(&self) -> usize {
        self.durable.data.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1).min(self.cached.data.len())
    }

    /// On the device, in the cache, and in what is on its way from one to the other.
    pub(super) fn corrupt(&mut self, at: usize, change: impl Fn(&mut u8)) {
        let pending = self.unsynced.iter_mut().filter_map(|pending| match pending {
            FileChange::Sector(start, bytes) => bytes.get_mut(at.checked_sub(*start)?),
            FileChange::Size(_) => None,
        });
        pending.chain(self.cached.data.get_mut(at)).chain(self.durable.data.get_mut(at)).for_each(change);
    }
}

fn blocks_of(at: u64, length: usize) -> Range<u64> {
    at / BLOCK..(at + length as u64).div_ceil(BLOCK)
}

type Entries = BTreeMap<String, usize>;
/// Names that are set or removed together.
pub(super) type DirectoryChange = Vec<(String, Option<usize>)>;

#[derive(Clone, Default)]
pub(super) struct Directory {
    pub(super) cached: Entries,
    durable: Entries,
    unsynced: Vec<DirectoryChange>,
}

fn apply(entries: &mut Entries, change: DirectoryChange) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name, node),
            None => entries.remove(&name),
        };
    }
}

impl Directory {
    pub(super) fn change(&mut self, change: DirectoryChange) {
        apply(&mut self.cached, change.clone());
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| apply(&mut self.durable, change));
    }

    pub(super) fn cut_power(&mut self, mut keep: impl FnMut() -> bool) {
        if !self.unsynced.is_empty() {
            self.unsynced.drain(..).filter(|_| keep()).for_each(|change| apply(&mut self.durable, change));
            self.cached = self.durable.clone();
        }
    }
}

#[derive(Clone)]
pub(super) enum Node {
    File(File),
    Directory(Directory),
}
