//! The index file that is being filled: its slots in memory, and the entries that are not written yet.

use sprocket_protocol::LogOffset;

use super::Key;
use super::file::{Chain, ENTRY_SIZE, IndexEntry, IndexFile, IndexHeader, SLOT_SIZE};
use crate::Result;
use crate::disk::prefetch;

const SLOTS_PER_PAGE: usize = 1024;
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
    file: IndexFile,
    /// As on disk. Zeroed memory costs nothing until it is touched, so a quiet broker stays small.
    slots: Vec<u8>,
    pages: Vec<Page>,
    /// The last entries before `header.next_entry`.
    unwritten: Vec<u8>,
    is_saved: bool,
}

impl Table {
    pub(super) fn create(file: IndexFile, header: IndexHeader) -> Result<Self> {
        file.file.set_size(file.full_size())?;
        Ok(Self::new(file, header, Page::Clean))
    }

    pub(super) fn reopen(file: IndexFile, header: IndexHeader) -> Self {
        Self::new(file, header, Page::Unread)
    }

    fn new(file: IndexFile, header: IndexHeader, pages: Page) -> Self {
        let slot_count = file.geometry.index_slots as usize;
        let (slots, pages) = (vec![0; slot_count * SLOT_SIZE], vec![pages; slot_count.div_ceil(SLOTS_PER_PAGE)]);
        Self { header, file, slots, pages, unwritten: Vec::new(), is_saved: false }
    }

    /// Takes some keys off the front of `keys`, as far as the file has room, and writes their entries.
    pub(super) fn insert_from(&mut self, keys: &mut &[Key]) -> Result<()> {
        let room = self.file.geometry.index_entries.saturating_sub(self.header.next_entry) as usize;
        let count = keys.len().min(room).min(KEYS_AT_ONCE);
        self.unwritten.reserve(count * ENTRY_SIZE);
        for _ in 0..count {
            // The slots are far larger than the processor's cache, and keys land all over them.
            if let Some(soon) = keys.get(KEYS_AHEAD) {
                prefetch(&self.slots, self.file.slot_of(soon.hash) * SLOT_SIZE);
            }
            self.insert(&keys[0])?;
            *keys = &keys[1..];
        }
        self.write_entries()
    }

    #[inline]
    fn insert(&mut self, key: &Key) -> Result<()> {
        let (slot, number) = (self.file.slot_of(key.hash), self.header.next_entry);
        let previous = u32::from_be_bytes(std::mem::replace(self.slot(slot)?, number.to_be_bytes()));
        self.pages[slot / SLOTS_PER_PAGE] = Page::Dirty;
        self.is_saved = false;

        let header = &mut self.header;
        let seconds = (key.stored_at.saturating_sub(header.first_stored_at) / 1000).clamp(0, i32::MAX.into()) as u32;
        IndexEntry { hash: key.hash, offset: key.offset, seconds, previous }.encode(&mut self.unwritten);
        header.next_entry += 1;
        header.used_slots += u32::from(previous == 0);
        header.last_offset = key.offset;
        header.last_stored_at = header.last_stored_at.max(key.stored_at);
        Ok(())
    }

    pub(super) fn write_entries(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            self.file.file.write_at(&self.unwritten, self.file.entry_position(self.first_unwritten()))?;
            self.unwritten = Vec::new();
        }
        Ok(())
    }

    /// Entries are synced before any slot names them: see [`IndexFile::roll_back`].
    pub(super) fn save(&mut self) -> Result<()> {
        if self.is_saved {
            return Ok(());
        }
        self.write_entries()?;
        self.file.file.sync()?;
        let mut first_slot = 0;
        for run in self.pages.chunk_by_mut(|a, b| a == b) {
            let end_slot = (first_slot + run.len() * SLOTS_PER_PAGE).min(self.slots.len() / SLOT_SIZE);
            if run[0] == Page::Dirty {
                let bytes = &self.slots[first_slot * SLOT_SIZE..end_slot * SLOT_SIZE];
                self.file.file.write_at(bytes, self.file.slot_position(first_slot))?;
                run.fill(Page::Clean);
            }
            first_slot = end_slot;
        }
        self.file.write_header(&self.header)?;
        self.file.file.sync()?;
        self.is_saved = true;
        Ok(())
    }

    /// Adds the matches among the unwritten entries to `offsets`, and returns the rest of the chain.
    pub(super) fn search(&mut self, hash: u32, offsets: &mut Vec<LogOffset>) -> Result<Chain> {
        let mut next = u32::from_be_bytes(*self.slot(self.file.slot_of(hash))?);
        while (self.first_unwritten()..self.header.next_entry).contains(&next) {
            let entry = IndexEntry::decode(&self.unwritten[(next - self.first_unwritten()) as usize * ENTRY_SIZE..]);
            offsets.extend((entry.hash == hash).then_some(entry.offset));
            next = entry.previous.min(next - 1);
        }
        Ok(Chain { file: self.file.clone(), header: self.header, hash, next })
    }

    fn first_unwritten(&self) -> u32 {
        self.header.next_entry - (self.unwritten.len() / ENTRY_SIZE) as u32
    }

    #[inline]
    fn slot(&mut self, slot: usize) -> Result<&mut [u8; SLOT_SIZE]> {
        if self.pages[slot / SLOTS_PER_PAGE] == Page::Unread {
            self.read_page(slot / SLOTS_PER_PAGE)?;
        }
        Ok(&mut self.slots.as_chunks_mut().0[slot])
    }

    #[cold]
    fn read_page(&mut self, page: usize) -> Result<()> {
        let slots = self.slots.as_chunks_mut::<SLOT_SIZE>().0;
        let on_page = page * SLOTS_PER_PAGE..slots.len().min((page + 1) * SLOTS_PER_PAGE);
        let position = self.file.slot_position(on_page.start);
        self.file.file.read_at(slots[on_page].as_flattened_mut(), position)?;
        self.pages[page] = Page::Clean;
        Ok(())
    }
}
