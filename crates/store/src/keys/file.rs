//! One file of the key index, in Apache's layout: a header, a hash table of slots, and entries.
//!
//! A slot holds the number of its newest entry, and each entry the number of the one before it; 0 ends the chain.

use serde::{Deserialize, Serialize};
use sprocket_protocol::{LogOffset, Millis};

use super::Key;
use crate::files::File;
use crate::{Geometry, Result};

pub const HEADER_SIZE: u64 = 40;
pub const SLOT_SIZE: usize = 4;
pub const ENTRY_SIZE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexHeader {
    /// The local time of the first key, as `yyyyMMddHHmmssSSS`.
    pub name: u64,
    pub first_stored_at: Millis,
    pub last_stored_at: Millis,
    pub first_offset: LogOffset,
    pub last_offset: LogOffset,
    pub used_slots: u32,
    /// Entries count from 1.
    pub next_entry: u32,
    /// The most that any entry's time lies before that of an earlier entry. `None` if that is not known, as Apache's
    /// header has no room for it.
    #[serde(default)]
    pub max_disorder: Option<Millis>,
}

impl IndexHeader {
    pub(super) fn new(first: &Key, previous: Option<&Self>) -> Self {
        let time = jiff::Timestamp::from_millisecond(first.stored_at).unwrap_or_default();
        let name = jiff::tz::TimeZone::system().to_datetime(time).strftime("%Y%m%d%H%M%S%3f").to_string();
        Self {
            // Apache orders the files by name, whatever the clock has done meanwhile.
            name: name.parse().unwrap_or(0).max(previous.map_or(0, |previous| previous.name + 1)),
            first_stored_at: first.stored_at,
            last_stored_at: first.stored_at,
            first_offset: first.offset,
            last_offset: first.offset,
            used_slots: 0,
            next_entry: 1,
            max_disorder: Some(0),
        }
    }

    /// `None` if the file is too short to have one.
    pub fn read(file: &File, name: u64) -> Result<Option<Self>> {
        if file.size()? < HEADER_SIZE {
            return Ok(None);
        }
        let bytes = file.read_array::<{ HEADER_SIZE as usize }>(0)?;
        let word = |number: usize| u64::from_be_bytes(bytes.as_chunks().0[number]);
        Ok(Some(Self {
            name,
            first_stored_at: word(0) as i64,
            last_stored_at: word(1) as i64,
            first_offset: LogOffset(word(2)),
            last_offset: LogOffset(word(3)),
            used_slots: (word(4) >> 32) as u32,
            next_entry: word(4) as u32,
            max_disorder: None,
        }))
    }

    pub fn encode(&self) -> Vec<u8> {
        let times = [self.first_stored_at, self.last_stored_at].map(i64::to_be_bytes);
        let offsets = [self.first_offset.0, self.last_offset.0].map(u64::to_be_bytes);
        let counts = [self.used_slots, self.next_entry].map(u32::to_be_bytes);
        [times.as_flattened(), offsets.as_flattened(), counts.as_flattened()].concat()
    }
}

pub struct IndexEntry {
    pub hash: u32,
    pub offset: LogOffset,
    /// Whole seconds since the file's first key.
    pub seconds: u32,
    pub previous: u32,
}

impl IndexEntry {
    #[inline]
    pub(super) fn encode(&self) -> [u8; ENTRY_SIZE] {
        let mut bytes = [0; ENTRY_SIZE];
        bytes[..4].copy_from_slice(&self.hash.to_be_bytes());
        bytes[4..12].copy_from_slice(&self.offset.0.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.seconds.to_be_bytes());
        bytes[16..].copy_from_slice(&self.previous.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|index| bytes[at + index]));
        let offset = LogOffset(u64::from(word(4)) << 32 | u64::from(word(8)));
        Self { hash: word(0), offset, seconds: word(12), previous: word(16) }
    }
}

#[derive(Clone)]
pub struct IndexFile {
    pub file: File,
    pub geometry: Geometry,
}

impl IndexFile {
    pub fn slot_position(&self, slot: usize) -> u64 {
        HEADER_SIZE + (slot * SLOT_SIZE) as u64
    }

    pub fn entry_position(&self, entry: u32) -> u64 {
        self.slot_position(self.geometry.index_slots as usize) + u64::from(entry) * ENTRY_SIZE as u64
    }

    pub fn slot_of(&self, hash: u32) -> usize {
        (hash % self.geometry.index_slots) as usize
    }

    pub fn full_size(&self) -> u64 {
        self.entry_position(self.geometry.index_entries)
    }

    pub(super) fn has_full_size(&self) -> Result<bool> {
        Ok(self.file.size()? == self.full_size())
    }

    pub(super) fn write_header(&self, header: &IndexHeader) -> Result<()> {
        self.file.write_at(&header.encode(), 0)
    }

    /// Takes the file back to when it had `header`. `false` if it is too damaged for that.
    ///
    /// Slots are written only after the entries that they name are synced, so a slot that is ahead of the header can
    /// be followed back.
    pub(super) fn roll_back(&self, header: &IndexHeader) -> Result<bool> {
        const SLOTS_AT_ONCE: usize = 64 << 10;
        let slot_count = self.geometry.index_slots as usize;
        for first in (0..slot_count).step_by(SLOTS_AT_ONCE) {
            let length = SLOTS_AT_ONCE.min(slot_count - first) * SLOT_SIZE;
            let mut slots = self.file.read_vec(self.slot_position(first), length)?;
            let mut changed = false;
            for slot in slots.as_chunks_mut::<SLOT_SIZE>().0 {
                let mut number = u32::from_be_bytes(*slot);
                while number >= header.next_entry {
                    let Some(entry) = self.entry(number)? else { return Ok(false) };
                    (number, *slot, changed) = (entry.previous, entry.previous.to_be_bytes(), true);
                }
            }
            if changed {
                self.file.write_at(&slots, self.slot_position(first))?;
            }
        }
        self.write_header(header)?;
        self.file.sync().map(|()| true)
    }

    /// `None` for what cannot be an entry. Chains only lead backwards, so even a damaged one ends.
    pub fn entry(&self, number: u32) -> Result<Option<IndexEntry>> {
        if number == 0 || number >= self.geometry.index_entries {
            return Ok(None);
        }
        let entry = IndexEntry::decode(&self.file.read_array::<ENTRY_SIZE>(self.entry_position(number))?);
        Ok((entry.previous < number).then_some(entry))
    }
}
