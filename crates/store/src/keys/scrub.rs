//! Checking an index file on the device against its checksums.

use sprocket_protocol::{LogOffset, checksum};

use super::checked::{CheckedFile, PAGE_SIZE, SLOTS_PER_PAGE, SUM_SIZE, page_sum, total};
use super::file::{ENTRY_SIZE, HEADER_SIZE, IndexEntry, IndexFile, SLOT_SIZE};
use super::{IndexHeader, KeyIndex};
use crate::Result;
use crate::files::File;
use crate::scrub::{Device, Verdict};

/// What a file should hold.
struct Expected {
    header: IndexHeader,
    /// `None` while the header and the slots are newer in memory. The next checkpoint writes them.
    slot_sum: Option<u32>,
    /// Entries before this are written.
    entries: u32,
}

impl KeyIndex {
    /// Each file's name, and about how many bytes checking it reads.
    pub(crate) fn sizes(&self) -> Vec<(u64, u64)> {
        let slots = u64::from(self.geometry.index_slots) * SLOT_SIZE as u64;
        let size = |header: &IndexHeader| slots + u64::from(header.next_entry) * (ENTRY_SIZE + SUM_SIZE) as u64;
        self.headers().iter().map(|header| (header.name, size(header))).collect()
    }

    /// Checks some of a file. `at` counts its pages of slots and then its entries, of which those for records from
    /// `until` on are left out.
    pub(crate) fn check(&self, name: u64, at: u64, until: LogOffset, device: &mut Device<'_>) -> Result<Verdict> {
        let Some(expected) = self.expected(name) else { return Ok(Verdict::DONE) };
        let damaged = Verdict::Damaged { path: self.path(name), at };
        let (index, sums) = (device.open(&self.path(name))?, device.open(&self.sums_directory.join(name.to_string()))?);
        let Some((index, sums)) = index.zip(sums) else { return Ok(damaged) };
        let file = CheckedFile { index: IndexFile { file: index, geometry: self.geometry }, sums: None };
        let pages = file.pages() as u64;
        let verdict = match expected.slot_sum.filter(|_| at < pages) {
            _ if !file.index.has_full_size()? => None,
            Some(slot_sum) => check_slots((&file, &sums), (&expected.header, slot_sum), at as usize, device)?,
            None => check_entries((&file, &sums), at.saturating_sub(pages) as u32..expected.entries, until, device)?,
        };
        Ok(verdict.unwrap_or(damaged))
    }

    /// `None` if the file has expired, or has no checksums yet.
    fn expected(&self, name: u64) -> Option<Expected> {
        let contents = self.contents.read();
        let saved = contents.files().find(|file| file.header.name == name)?;
        let table = contents.table.as_ref().filter(|table| table.header.name == name);
        Some(Expected {
            header: saved.header,
            slot_sum: Some(saved.slot_sum?).filter(|_| table.is_none_or(|table| table.is_saved)),
            entries: table.map_or(saved.header.next_entry, |table| table.first_unwritten()),
        })
    }
}

/// `None` if they are damaged.
fn check_slots(
    (file, sums): (&CheckedFile, &File),
    (header, slot_sum): (&IndexHeader, u32),
    first_page: usize,
    device: &mut Device<'_>,
) -> Result<Option<Verdict>> {
    if first_page == 0 && device.read(&file.index.file, 0, HEADER_SIZE)? != Some(header.encode()) {
        return Ok(None);
    }
    let count = device.count_of(PAGE_SIZE) as usize;
    let length = (count * PAGE_SIZE).min(file.slots_size() - first_page * PAGE_SIZE);
    let slots = device.read(&file.index.file, file.index.slot_position(first_page * SLOTS_PER_PAGE), length as u64)?;
    let Some((slots, page_sums)) = slots.zip(device.read(sums, 0, file.sum_position(0))?) else { return Ok(None) };
    let page_sums: Vec<_> = page_sums.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
    let is_sound = total(&page_sums) == slot_sum
        && slots.chunks(PAGE_SIZE).zip(&page_sums[first_page..]).all(|(page, sum)| page_sum(page) == *sum);
    Ok(is_sound.then_some(Verdict::Sound { next: Some((first_page + count).min(file.pages()) as u64) }))
}

/// `None` if they are damaged.
fn check_entries(
    (file, sums): (&CheckedFile, &File),
    numbers: std::ops::Range<u32>,
    until: LogOffset,
    device: &mut Device<'_>,
) -> Result<Option<Verdict>> {
    let first = numbers.start.max(1);
    let count = device.count_of(ENTRY_SIZE).min(numbers.end.saturating_sub(first).into());
    if count == 0 {
        return Ok(Some(Verdict::DONE));
    }
    let entries = device.read(&file.index.file, file.index.entry_position(first), count * ENTRY_SIZE as u64)?;
    let sums = device.read(sums, file.sum_position(first), count * SUM_SIZE as u64)?;
    let Some((entries, sums)) = entries.zip(sums) else { return Ok(None) };
    let is_sound =
        entries.chunks(ENTRY_SIZE).zip(sums.as_chunks().0).all(|(entry, sum)| checksum(entry).to_be_bytes() == *sum);
    let (end, last) = (u64::from(first) + count, IndexEntry::decode(&entries[entries.len() - ENTRY_SIZE..]));
    let next = (end < numbers.end.into() && last.offset < until).then_some(file.pages() as u64 + end);
    Ok(is_sound.then_some(Verdict::Sound { next }))
}
