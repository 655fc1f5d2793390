//! Buffered reads of a log that may be damaged. Whatever is missing from its files reads as zeros.

use std::ops::Range;

use sprocket_protocol::LogOffset;

use super::Log;
use crate::Result;
use crate::files::{File, PAGE_SIZE, if_found};

pub const CHUNK: u64 = 512 << 10;

static ZEROS: [u8; CHUNK as usize] = [0; CHUNK as usize];

/// What becomes of a page that the device cannot read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BadPages {
    /// A read that needs it fails. One that only reads ahead into it does not.
    Fail,
    ReadAsZeros,
}

pub struct Reader<'a> {
    log: &'a Log,
    bad_pages: BadPages,
    pub(super) read_ahead: u64,
    /// Never reaches beyond its file.
    buffer: Vec<u8>,
    buffer_at: LogOffset,
    /// A read of this range has failed, so each within it takes no more than it needs.
    failing: Range<LogOffset>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(log: &'a Log, bad_pages: BadPages) -> Self {
        Self {
            log,
            bad_pages,
            read_ahead: CHUNK,
            buffer: Vec::new(),
            buffer_at: LogOffset(0),
            failing: Range::default(),
        }
    }

    /// Fewer than `length` bytes only at the end of a file.
    #[inline(always)]
    pub fn bytes(&mut self, at: LogOffset, length: u64) -> Result<&[u8]> {
        let length = if self.holds(at, length) { length } else { self.load(at, length)? };
        Ok(&self.buffer[(at - self.buffer_at) as usize..][..length as usize])
    }

    /// A big-endian number of `size` bytes.
    pub fn number(&mut self, at: LogOffset, size: u64) -> Result<u64> {
        Ok(self.bytes(at, size)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// Where the last byte of `range` that is not zero ends.
    pub fn used_until(&mut self, Range { mut start, end }: Range<LogOffset>) -> Result<Option<LogOffset>> {
        let mut until = None;
        while start < end {
            let bytes = self.bytes(start, CHUNK.min(end - start))?;
            if !is_zero(bytes) {
                until = bytes.iter().rposition(|byte| *byte != 0).map(|last| start + last as u64 + 1);
            }
            start = start + bytes.len() as u64;
        }
        Ok(until)
    }

    #[inline]
    fn holds(&self, at: LogOffset, length: u64) -> bool {
        at >= self.buffer_at && at + length <= self.buffer_at + self.buffer.len() as u64
    }

    /// Returns how many of these bytes their file has room for.
    #[cold]
    fn load(&mut self, at: LogOffset, length: u64) -> Result<u64> {
        let length = length.min(self.log.file_end(at) - at);
        if !self.holds(at, length) {
            self.fill(at, length).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(length)
    }

    fn fill(&mut self, at: LogOffset, needed: u64) -> Result<()> {
        let read_ahead = if self.failing.contains(&at) { 0 } else { self.read_ahead };
        let length = needed.max(read_ahead).min(self.log.file_end(at) - at);
        self.buffer.resize(length as usize, 0);
        self.buffer_at = at;
        let Some(file) = if_found(self.log.file(at))? else {
            self.buffer.fill(0);
            return Ok(());
        };
        let position = at - self.log.file_start(at);
        match file.read_at(&mut self.buffer, position) {
            Err(error) if error.is_unreadable() && self.bad_pages == BadPages::Fail && length > needed => {
                self.failing = at..at + length;
                self.fill(at, needed)
            }
            Err(error) if error.is_unreadable() && self.bad_pages == BadPages::Fail => Err(error),
            Err(error) if error.is_gone() => self.fill_page_by_page(&file, position),
            read => read,
        }
    }

    /// For a file that is cut short, or has bad pages.
    #[cold]
    fn fill_page_by_page(&mut self, file: &File, position: u64) -> Result<()> {
        let present = self.buffer.len().min(file.size()?.saturating_sub(position) as usize);
        self.buffer[present..].fill(0);
        let mut start = 0;
        while start < present {
            let at = position + start as u64;
            let end = present.min(start + (PAGE_SIZE - at % PAGE_SIZE) as usize);
            match file.read_at(&mut self.buffer[start..end], at) {
                Err(error) if error.is_unreadable() && self.bad_pages == BadPages::ReadAsZeros => {
                    self.buffer[start..end].fill(0);
                }
                read => read?,
            }
            start = end;
        }
        Ok(())
    }
}

/// For up to a [`CHUNK`] of bytes.
pub fn is_zero(bytes: &[u8]) -> bool {
    *bytes == ZEROS[..bytes.len()]
}
