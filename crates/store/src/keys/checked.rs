//! An index file with its checksums, for which Apache's layout has no room.
//!
//! They are in a file of the same name under `sprocket/index-sums/`: a CRC-32 for each page of 1,024 slots, and then
//! one for each entry. The snapshot holds the total of the pages' checksums, which ties the two files to it.

use std::ops::Range;

use sprocket_protocol::checksum;

use super::file::{ENTRY_SIZE, IndexEntry, IndexFile, IndexHeader, SLOT_SIZE};
use crate::files::{File, Files, parent};
use crate::{Error, Result};

pub(super) const SLOTS_PER_PAGE: usize = 1024;
pub(super) const PAGE_SIZE: usize = SLOTS_PER_PAGE * SLOT_SIZE;
pub(super) const SUM_SIZE: usize = 4;

#[derive(Clone)]
pub(super) struct CheckedFile {
    pub(super) index: IndexFile,
    /// `None` for a file that Apache or format 1 has left, until maintenance gets to it.
    pub(super) sums: Option<File>,
}

/// That of an empty page is 0, so that a new file needs none written.
pub(super) fn page_sum(page: &[u8]) -> u32 {
    if page.iter().all(|byte| *byte == 0) { 0 } else { checksum(page) }
}

pub(super) fn total(page_sums: &[u32]) -> u32 {
    page_sums.iter().fold(0, |total, sum| total.wrapping_add(*sum))
}

fn entry_sums(entries: &[u8]) -> Vec<u8> {
    entries.chunks(ENTRY_SIZE).map(|entry| checksum(entry).to_be_bytes()).collect::<Vec<_>>().into_flattened()
}

impl CheckedFile {
    pub(super) fn slots_size(&self) -> usize {
        self.index.geometry.index_slots as usize * SLOT_SIZE
    }

    pub(super) fn pages(&self) -> usize {
        self.slots_size().div_ceil(PAGE_SIZE)
    }

    /// The pages' checksums, which must come to `expected`.
    pub(super) fn page_sums(&self, expected: u32) -> Result<Vec<u32>> {
        let sums = self.sums.as_ref().ok_or_else(|| self.damaged())?;
        let bytes = self.whole(sums.read_vec(0, self.pages() * SUM_SIZE))?;
        let page_sums: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
        if total(&page_sums) == expected { Ok(page_sums) } else { Err(self.damaged()) }
    }

    /// `page_sums` is empty if there are none.
    pub(super) fn read_page(&self, page: usize, page_sums: &[u32]) -> Result<Vec<u8>> {
        let length = PAGE_SIZE.min(self.slots_size() - page * PAGE_SIZE);
        let bytes = self.whole(self.index.file.read_vec(self.index.slot_position(page * SLOTS_PER_PAGE), length))?;
        if page_sums.get(page).is_none_or(|sum| *sum == page_sum(&bytes)) { Ok(bytes) } else { Err(self.damaged()) }
    }

    /// The number of a slot's newest entry.
    pub(super) fn read_slot(&self, slot: usize, page_sums: &[u32]) -> Result<u32> {
        let page = self.read_page(slot / SLOTS_PER_PAGE, page_sums)?;
        Ok(u32::from_be_bytes(page.as_chunks().0[slot % SLOTS_PER_PAGE]))
    }

    /// `None` at the end of a chain.
    pub(super) fn entry(&self, number: u32) -> Result<Option<IndexEntry>> {
        let entry = self.whole(self.index.entry(number))?;
        let is_sound = match (&entry, &self.sums) {
            (None, _) => number == 0,
            (Some(_), None) => true,
            (Some(entry), Some(sums)) => {
                self.whole(sums.read_array(self.sum_position(number)))? == checksum(&entry.encode()).to_be_bytes()
            }
        };
        if is_sound { Ok(entry) } else { Err(self.damaged()) }
    }

    /// These entries, which must all exist, with one read of each file.
    pub(super) fn entries(&self, numbers: Range<u32>) -> Result<Vec<IndexEntry>> {
        let read = |file: &File, at, size| self.whole(file.read_vec(at, numbers.len() * size));
        let bytes = read(&self.index.file, self.index.entry_position(numbers.start), ENTRY_SIZE)?;
        if let Some(sums) = &self.sums
            && read(sums, self.sum_position(numbers.start), SUM_SIZE)? != entry_sums(&bytes)
        {
            return Err(self.damaged());
        }
        Ok(bytes.chunks(ENTRY_SIZE).map(IndexEntry::decode).collect())
    }

    pub(super) fn write_entries(&self, first: u32, entries: &[u8]) -> Result<()> {
        self.index.file.write_at(entries, self.index.entry_position(first))?;
        self.write_entry_sums(first, entries)
    }

    /// Makes all checksums durable.
    pub(super) fn save_sums(&self, files: &Files, page_sums: &[u32]) -> Result<()> {
        let Some(sums) = &self.sums else { return Ok(()) };
        sums.write_at(&page_sums.iter().flat_map(|sum| sum.to_be_bytes()).collect::<Vec<_>>(), 0)?;
        sums.sync()?;
        files.sync_directory(parent(&sums.path))
    }

    /// Takes the slots as they are, and returns the total of their checksums.
    pub(super) fn sum_slots(&self, files: &Files) -> Result<u32> {
        let page_sums = (0..self.pages()).map(|page| Ok(page_sum(&self.read_page(page, &[])?)));
        let page_sums = page_sums.collect::<Result<Vec<_>>>()?;
        self.save_sums(files, &page_sums).map(|()| total(&page_sums))
    }

    /// Takes the entries as they are.
    pub(super) fn sum_entries(&self, header: &IndexHeader) -> Result<()> {
        const AT_ONCE: u32 = 16 << 10;
        (1..header.next_entry).step_by(AT_ONCE as usize).try_for_each(|first| {
            let length = AT_ONCE.min(header.next_entry - first) as usize * ENTRY_SIZE;
            let entries = self.whole(self.index.file.read_vec(self.index.entry_position(first), length))?;
            self.write_entry_sums(first, &entries)
        })
    }

    pub(super) fn damaged(&self) -> Error {
        Error::DamagedFile { path: self.index.file.path.to_path_buf() }
    }

    fn write_entry_sums(&self, first: u32, entries: &[u8]) -> Result<()> {
        let Some(sums) = &self.sums else { return Ok(()) };
        sums.write_at(&entry_sums(entries), self.sum_position(first))
    }

    pub(super) fn sum_position(&self, entry: u32) -> u64 {
        ((self.pages() + entry as usize) * SUM_SIZE) as u64
    }

    /// A file that is cut short or unreadable is damaged.
    fn whole<T>(&self, read: Result<T>) -> Result<T> {
        read.map_err(|error| if error.is_gone() { self.damaged() } else { error })
    }
}
