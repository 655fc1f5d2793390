//! Checking the log's records, and the zeros after the blank that ends each file.

use sprocket_protocol::LogOffset;

use super::device::Device;
use crate::files::File;
use crate::log::{BLANK_SIZE, BadPages, Header, Reader, is_blank, is_zero, records_in};
use crate::lookup::MAX_RECORD_SIZE;
use crate::{Result, Store};

/// File systems hold up writes to a file while it is read past the cache, so in the newest, reads are shorter still.
const MAX_READ_OF_NEWEST: u64 = 64 << 10;
const SECTOR: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub(super) struct LogPlace {
    /// Where a record or a blank starts.
    pub(super) at: LogOffset,
    /// How much of what follows that blank has been checked.
    zeros: u64,
    /// A read up to here has failed, so each takes one sector.
    failing_until: LogOffset,
}

impl LogPlace {
    pub(super) fn new(at: LogOffset) -> Self {
        Self { at, ..Self::default() }
    }

    fn go_to(&mut self, at: LogOffset) {
        (self.at, self.zeros) = (at, 0);
    }
}

/// What some bytes of the log start with.
enum Start {
    /// Whole ones, of this many bytes in all.
    Records(u64),
    Blank,
    /// A record that takes this many bytes to check.
    Longer(u64),
    Damage,
}

impl Store {
    /// Checks what one read gives, and repairs it if need be.
    pub(super) fn scrub_log(&self, place: &mut LogPlace, device: &mut Device<'_>) -> Result<()> {
        let (at, file_end) = (place.at, self.log.file_end(place.at));
        let Some(file) = self.open_to_scrub(at, device)? else {
            place.go_to(file_end);
            device.spend_all();
            return Ok(());
        };
        match self.read_start(&file, place, device)? {
            Start::Records(length) => place.go_to(at + length),
            Start::Blank => self.scrub_zeros(&file, place, device)?,
            Start::Longer(_) | Start::Damage => {
                place.go_to(self.repair_records(&file, at, device)?);
                device.spend_all();
            }
        }
        Ok(())
    }

    /// `None` if the file has expired or is lost.
    fn open_to_scrub(&self, at: LogOffset, device: &Device<'_>) -> Result<Option<File>> {
        let path = self.log.path(at);
        if let Some(file) = device.open(&path)? {
            return Ok(Some(file));
        }
        self.log.restore_from(at)?;
        let file = device.open(&path)?;
        if file.is_none() && at >= self.log.start.get() {
            // A descriptor that is still open would hide the loss from a repair.
            self.files.forget(&path);
            self.note_damage(self.log.file_start(at)..self.log.file_end(at));
        }
        Ok(file)
    }

    fn read_start(&self, file: &File, place: &mut LogPlace, device: &mut Device<'_>) -> Result<Start> {
        let (at, position, synced) = (place.at, place.at.0 % self.log.file_size, self.synced_in_file(place.at));
        let mut ahead = match () {
            _ if place.zeros > 0 => 0,
            _ if at < place.failing_until => SECTOR - position % SECTOR,
            _ if self.log.written.get() < self.log.file_end(at) => device.count_of(1).min(MAX_READ_OF_NEWEST),
            _ => device.count_of(1),
        };
        let mut needed = BLANK_SIZE;
        while needed <= synced {
            let length = ahead.clamp(needed, synced);
            match device.read(file, position, length)?.map(|bytes| self.start_of(&bytes, at)) {
                Some(Start::Longer(size)) if size <= MAX_RECORD_SIZE as u64 => needed = size,
                Some(start) => return Ok(start),
                None if length > needed => (ahead, place.failing_until) = (0, place.failing_until.max(at + length)),
                None => break,
            }
        }
        Ok(Start::Damage)
    }

    /// How many bytes from here on are synced and in this file.
    fn synced_in_file(&self, at: LogOffset) -> u64 {
        self.log.synced.get().min(self.log.file_end(at)) - at
    }

    fn start_of(&self, bytes: &[u8], at: LogOffset) -> Start {
        let policy = self.crc_policy();
        let good = records_in(bytes, at, self.log.file_size, &policy).map_while(|(_, record)| record);
        match (good.last(), Header::read(bytes, self.log.file_end(at) - at)) {
            (Some(last), _) => Start::Records(last.end() - at),
            (_, Ok(Header::Blank)) => Start::Blank,
            (_, Ok(Header::Record { size })) if size > bytes.len() as u64 && size <= self.synced_in_file(at) => {
                Start::Longer(size)
            }
            _ => Start::Damage,
        }
    }

    /// For where the device has no whole record. Returns where to go on.
    fn repair_records(&self, file: &File, at: LogOffset, device: &mut Device<'_>) -> Result<LogOffset> {
        let (mut hole, file_end) = (self.hole_at(at)?, self.log.file_end(at));
        if hole.is_none() {
            match self.whole_in_cache(at, device)? {
                Some(bytes) if is_blank(&bytes, file_end - at) => {
                    return Ok(if self.write_over(file, at, &bytes, device)? { at } else { file_end });
                }
                Some(bytes) => return self.write_over(file, at, &bytes, device).map(|_| at + bytes.len() as u64),
                // The cache has dropped its pages meanwhile, or the file has expired.
                None => hole = self.hole_at(at)?,
            }
        }
        Ok(hole.inspect(|hole| self.note_damage(hole.clone())).map_or(file_end, |hole| hole.end))
    }

    /// The blank, or the first few whole records, that the page cache has here.
    fn whole_in_cache(&self, at: LogOffset, device: &Device<'_>) -> Result<Option<Vec<u8>>> {
        let (mut cache, mut length) =
            (Reader::new(&self.log, BadPages::ReadAsZeros), device.count_of(1).max(BLANK_SIZE));
        loop {
            let bytes = cache.bytes(at, length.min(self.synced_in_file(at)))?;
            match self.start_of(bytes, at) {
                Start::Records(whole) => return Ok(Some(bytes[..whole as usize].to_vec())),
                Start::Blank => return Ok(Some(bytes[..BLANK_SIZE as usize].to_vec())),
                Start::Longer(size) => length = size,
                Start::Damage => return Ok(None),
            }
        }
    }

    /// Slaves are sent these bytes too, and logs are compared byte for byte. Apache leaves anything there.
    fn scrub_zeros(&self, file: &File, place: &mut LogPlace, device: &mut Device<'_>) -> Result<()> {
        let (from, file_end) = (place.at + BLANK_SIZE + place.zeros, self.log.file_end(place.at));
        let length = (file_end - from).min(device.count_of(1));
        let is_ours = place.at >= self.state().own_from && file_end <= self.log.synced.get();
        if is_ours && length > 0 {
            let is_clean = device.read(file, from.0 % self.log.file_size, length)?.is_some_and(|bytes| is_zero(&bytes));
            if !is_clean && self.log.walker(BadPages::ReadAsZeros).next_header(from..file_end)?.is_some() {
                // It may be the blank that is wrong.
                let cause = format_args!("records follow the blank at offset {}", place.at);
                self.scrub.note_unrepaired(self.log.path(from), cause);
                place.go_to(file_end);
                return Ok(());
            } else if !is_clean {
                self.write_over(file, from, &vec![0; length as usize], device)?;
            }
        }
        place.zeros += length;
        if !is_ours || from + length == file_end {
            place.go_to(file_end);
        }
        Ok(())
    }

    /// Makes sure that the device has these bytes, and says whether it does.
    fn write_over(&self, file: &File, at: LogOffset, bytes: &[u8], device: &mut Device<'_>) -> Result<bool> {
        let (position, path) = (at.0 % self.log.file_size, self.log.path(at));
        let mut is_there =
            || device.read(file, position, bytes.len() as u64).map(|read| read.as_deref() == Some(bytes));
        // A replica's copy may have repaired it meanwhile.
        if is_there()? {
            return Ok(true);
        }
        match self.log.overwrite(at, |file| file.write(bytes, at)) {
            Ok(()) if is_there()? => {
                let path = path.display();
                self.scrub.note_repaired(format_args!("{path} was damaged at offset {at}, and is written again there"));
                return Ok(true);
            }
            Ok(()) => self
                .scrub
                .note_unrepaired(path, format_args!("the device does not keep what is written at offset {at}")),
            Err(error) => self.scrub.note_unrepaired(path, error),
        }
        self.files.check_running().map(|()| false)
    }
}
