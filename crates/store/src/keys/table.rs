//! The index file that is being filled: its slots in memory, and the entries that are not written yet.
//!
//! Whatever writes to the disk takes `&self`, and a later call notes that it is done, so that searches go on meanwhile.

use std::collections::VecDeque;

use sprocket_protocol::LogOffset;

use super::chain::Chain;
use super::checked::{CheckedFile, PAGE_SIZE, SLOTS_PER_PAGE, page_sum, total};
use super::file::{ENTRY_SIZE, IndexEntry, IndexHeader, SLOT_SIZE};
use super::{Key, Saved};
use crate::Result;
use crate::disk::prefetch;
use crate::files::Files;

/// The entries of this many are still in the processor's cache when they are written.
const KEYS_AT_ONCE: usize = 16 << 10;
const KEYS_AHEAD: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Unread,
    Clean,
    Dirty,
}

pub(super) struct Table {
    pub(super) header: IndexHeader,
    file: CheckedFile,
    /// As on disk. Zeroed memory costs nothing until it is touched, so a quiet broker stays small.
    slots: Vec<u8>,
    pages: Vec<Page>,
    /// As of the last save.
    page_sums: Vec<u32>,
    /// The last entries before `header.next_entry`.
    unwritten: Vec<u8>,
    pub(super) is_saved: bool,
}

impl Table {
    pub(super) fn create(file: CheckedFile, header: IndexHeader) -> Result<Self> {
        file.index.file.set_size(file.index.full_size())?;
        Ok(Self::new(header, Page::Clean, vec![0; file.pages()], file))
    }

    pub(super) fn reopen(file: CheckedFile, header: IndexHeader, slot_sum: u32) -> Result<Self> {
        Ok(Self::new(header, Page::Unread, file.page_sums(slot_sum)?, file))
    }

    fn new(header: IndexHeader, pages: Page, page_sums: Vec<u32>, file: CheckedFile) -> Self {
        let (slots, pages) = (vec![0; file.slots_size()], vec![pages; file.pages()]);
        Self { header, file, slots, pages, page_sums, unwritten: Vec::new(), is_saved: false }
    }

    pub(super) fn room(&self) -> usize {
        self.file.index.geometry.index_entries.saturating_sub(self.header.next_entry) as usize
    }

    /// As of the last save.
    pub(super) fn as_saved(&self) -> Saved {
        Saved { header: self.header, slot_sum: Some(total(&self.page_sums)), is_closed: false }
    }

    /// Takes some keys off the front of `keys`, as far as the file has room.
    pub(super) fn insert_from(&mut self, keys: &mut VecDeque<Key>) -> Result<()> {
        let count = keys.len().min(self.room()).min(KEYS_AT_ONCE);
        self.unwritten.reserve(count * ENTRY_SIZE);
        for _ in 0..count {
            // The slots are far larger than the processor's cache, and keys land all over them.
            if let Some(soon) = keys.get(KEYS_AHEAD) {
                prefetch(&self.slots, self.file.index.slot_of(soon.hash) * SLOT_SIZE);
            }
            self.insert(&keys[0])?;
            keys.pop_front();
        }
        Ok(())
    }

    #[inline]
    fn insert(&mut self, key: &Key) -> Result<()> {
        let (slot, number) = (self.file.index.slot_of(key.hash), self.header.next_entry);
        if self.pages[slot / SLOTS_PER_PAGE] == Page::Unread {
            self.read_page(slot / SLOTS_PER_PAGE)?;
        }
        let previous = std::mem::replace(&mut self.slots.as_chunks_mut().0[slot], number.to_be_bytes());
        let previous = u32::from_be_bytes(previous);
        self.pages[slot / SLOTS_PER_PAGE] = Page::Dirty;
        self.is_saved = false;

        let header = &mut self.header;
        let seconds = (key.stored_at.saturating_sub(header.first_stored_at) / 1000).clamp(0, i32::MAX.into()) as u32;
        self.unwritten.extend(IndexEntry { hash: key.hash, offset: key.offset, seconds, previous }.encode());
        header.next_entry += 1;
        header.used_slots += u32::from(previous == 0);
        header.last_offset = key.offset;
        header.last_stored_at = header.last_stored_at.max(key.stored_at);
        header.max_disorder =
            header.max_disorder.map(|most| most.max(header.last_stored_at.saturating_sub(key.stored_at)));
        Ok(())
    }

    pub(super) fn write_entries(&self) -> Result<()> {
        if self.unwritten.is_empty() {
            Ok(())
        } else {
            self.file.write_entries(self.first_unwritten(), &self.unwritten)
        }
    }

    pub(super) fn note_entries_written(&mut self) {
        self.unwritten = Vec::new();
    }

    /// Returns the pages' checksums. Entries are synced before any slot names them: see `IndexFile::roll_back`.
    pub(super) fn save(&self, files: &Files) -> Result<Vec<u32>> {
        let (index, mut page_sums) = (&self.file.index, self.page_sums.clone());
        self.write_entries()?;
        index.file.sync()?;
        let mut first = 0;
        for run in self.pages.chunk_by(|a, b| a == b) {
            if run[0] == Page::Dirty {
                let bytes = &self.slots[first * PAGE_SIZE..self.slots.len().min((first + run.len()) * PAGE_SIZE)];
                index.file.write_at(bytes, index.slot_position(first * SLOTS_PER_PAGE))?;
                page_sums[first..].iter_mut().zip(bytes.chunks(PAGE_SIZE)).for_each(|(sum, it)| *sum = page_sum(it));
            }
            first += run.len();
        }
        index.write_header(&self.header)?;
        index.file.sync()?;
        self.file.save_sums(files, &page_sums).map(|()| page_sums)
    }

    pub(super) fn note_saved(&mut self, page_sums: Vec<u32>) {
        self.note_entries_written();
        self.pages.iter_mut().filter(|page| **page == Page::Dirty).for_each(|page| *page = Page::Clean);
        (self.page_sums, self.is_saved) = (page_sums, true);
    }

    /// Adds the matches among the unwritten entries to `offsets`, and returns the rest of the chain.
    pub(super) fn search(&self, hash: u32, offsets: &mut Vec<LogOffset>) -> Result<Chain> {
        let slot = self.file.index.slot_of(hash);
        let mut next = match self.pages[slot / SLOTS_PER_PAGE] {
            Page::Unread => self.file.read_slot(slot, &self.page_sums)?,
            Page::Clean | Page::Dirty => u32::from_be_bytes(self.slots.as_chunks().0[slot]),
        };
        while (self.first_unwritten()..self.header.next_entry).contains(&next) {
            let entry = IndexEntry::decode(&self.unwritten[(next - self.first_unwritten()) as usize * ENTRY_SIZE..]);
            offsets.extend((entry.hash == hash).then_some(entry.offset));
            next = entry.previous.min(next - 1);
        }
        Ok(Chain::new(self.file.clone(), self.header, hash, next))
    }

    pub(super) fn first_unwritten(&self) -> u32 {
        self.header.next_entry - (self.unwritten.len() / ENTRY_SIZE) as u32
    }

    #[cold]
    fn read_page(&mut self, page: usize) -> Result<()> {
        let bytes = self.file.read_page(page, &self.page_sums)?;
        self.slots[page * PAGE_SIZE..][..bytes.len()].copy_from_slice(&bytes);
        self.pages[page] = Page::Clean;
        Ok(())
    }
}
