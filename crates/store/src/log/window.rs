//! Reading a log that may be damaged. Whatever is missing from its files reads as zeros.

use std::ops::Range;

use sprocket_protocol::record::{Record, RecordError, SMALLEST};
use sprocket_protocol::{LogOffset, properties};

use super::{BLANK_SIZE, Log, is_blank};
use crate::Result;
use crate::files::{File, PAGE_SIZE, if_found};

pub(crate) const CHUNK: u64 = 512 << 10;
/// A record with a topic of one letter, and nothing else.
pub(crate) const MIN_RECORD_SIZE: u64 = SMALLEST as u64 + 1;
/// What the magic numbers of both record formats start with, and where in a record.
const MAGIC_START: (u64, [u8; 3]) = (4, [0xDA, 0xA3, 0x20]);
const LONG_TOPIC_MAGIC_END: u64 = 0xAB;
const POSITION_AT: u64 = 28;
const SYSTEM_FLAGS_AT: u64 = 36;
const IPV6_FLAGS: u64 = 0x30;
/// With two IPv4 hosts.
pub(crate) const BODY_LENGTH_AT: u64 = 84;

static ZEROS: [u8; CHUNK as usize] = [0; CHUNK as usize];

pub(crate) struct Window<'a> {
    log: &'a Log,
    forgives_read_errors: bool,
    buffer: Vec<u8>,
    buffer_at: LogOffset,
}

/// Where a record ends, by each of the two things that say so. Either may be damaged.
pub(crate) struct Framing {
    /// By its size.
    pub(crate) announced_end: LogOffset,
    /// By the lengths of its body, topic and properties.
    pub(crate) summed_end: LogOffset,
    pub(crate) body_end: LogOffset,
}

impl<'a> Window<'a> {
    pub(crate) fn new(log: &'a Log) -> Self {
        Self { log, forgives_read_errors: false, buffer: Vec::new(), buffer_at: LogOffset(0) }
    }

    /// One in which the pages that the device cannot read are zeros too.
    pub(crate) fn forgiving(log: &'a Log) -> Self {
        Self { forgives_read_errors: true, ..Self::new(log) }
    }

    /// Fewer than `length` bytes only at the end of a file.
    pub(crate) fn bytes(&mut self, at: LogOffset, length: u64) -> Result<&[u8]> {
        let log = self.log;
        let left = log.file_end(at) - at;
        let length = length.min(left);
        if at < self.buffer_at || at + length > self.buffer_at + self.buffer.len() as u64 {
            self.buffer.resize(length.max(CHUNK).min(left) as usize, 0);
            self.buffer_at = at;
            let (mut present, position) = (0, at - log.file_start(at));
            if let Some(file) = if_found(log.file(at))? {
                present = self.buffer.len().min(file.size()?.saturating_sub(position) as usize);
                match file.read_at(&mut self.buffer[..present], position) {
                    Err(error) if error.is_unreadable() && self.forgives_read_errors => {
                        read_page_by_page(&file, &mut self.buffer[..present], position)?;
                    }
                    read => read?,
                }
            }
            self.buffer[present..].fill(0);
        }
        Ok(&self.buffer[(at - self.buffer_at) as usize..][..length as usize])
    }

    /// Whether a record could lie in `range`, and leave its file room for a blank.
    pub(crate) fn could_hold(&self, Range { start, end }: Range<LogOffset>) -> bool {
        end - start >= MIN_RECORD_SIZE && end + BLANK_SIZE <= self.log.file_end(start)
    }

    pub(crate) fn is_blank(&mut self, at: LogOffset) -> Result<bool> {
        let left = self.log.file_end(at) - at;
        Ok(is_blank(self.bytes(at, BLANK_SIZE)?, left))
    }

    /// The record at `at`, with nothing but its lengths checked.
    pub(crate) fn record(&mut self, at: LogOffset) -> Result<Result<Record<'_>, RecordError>> {
        let size = match Record::announced_size(self.bytes(at, BLANK_SIZE)?) {
            Ok(size) => size as u64,
            Err(cause) => return Ok(Err(cause)),
        };
        // A damaged size must not make us read a gigabyte.
        if !self.could_hold(at..at + size) || (size > CHUNK && self.framing(at)?.summed_end != at + size) {
            return Ok(Err(RecordError::Lengths));
        }
        Ok(Record::parse(self.bytes(at, size)?))
    }

    /// Whether the record at `at` ends in a zero, and zeros follow it where a record or blank was due by `due_until`.
    pub(crate) fn runs_into_zeros(&mut self, at: LogOffset, due_until: LogOffset) -> Result<bool> {
        let end = at + self.number(at, 4)?;
        Ok(end < due_until && self.could_hold(at..end) && is_zero(self.bytes(LogOffset(end.0 - 1), 1 + BLANK_SIZE)?))
    }

    pub(crate) fn framing(&mut self, at: LogOffset) -> Result<Framing> {
        let announced_end = at + self.number(at, 4)?;
        let topic_length_size = if self.number(at + 7, 1)? == LONG_TOPIC_MAGIC_END { 2 } else { 1 };
        let wide_hosts = (self.number(at + SYSTEM_FLAGS_AT, 4)? & IPV6_FLAGS).count_ones();
        let body_end = self.field_end(at + BODY_LENGTH_AT + 12 * u64::from(wide_hosts), 4)?;
        let mut summed_end = body_end;
        if body_end < self.log.file_end(at) {
            let topic_end = self.field_end(body_end, topic_length_size)?;
            summed_end = self.field_end(topic_end, 2)?;
        }
        Ok(Framing { announced_end, summed_end, body_end })
    }

    /// Whether the bytes at `at` have a record's magic number, and say that this is their place.
    pub(crate) fn has_header(&mut self, at: LogOffset) -> Result<bool> {
        let (magic_at, magic) = MAGIC_START;
        Ok(self.bytes(at, BLANK_SIZE)?.get(magic_at as usize..).is_some_and(|bytes| bytes.starts_with(&magic))
            && self.number(at + POSITION_AT, 8)? == at.0)
    }

    /// The first place in `range`, which is within one file, that [`Self::has_header`].
    pub(crate) fn next_header(&mut self, Range { mut start, end }: Range<LogOffset>) -> Result<Option<LogOffset>> {
        // Much less than a chunk, so that each false lead does not cost a new read.
        const STRIDE: u64 = 16 << 10;
        let (magic_at, magic) = MAGIC_START;
        while start < end && self.could_hold(start..start + MIN_RECORD_SIZE) {
            let bytes = self.bytes(start, magic_at + STRIDE + magic.len() as u64)?;
            match (!is_zero(bytes)).then(|| memchr::memmem::find(&bytes[magic_at as usize..], &magic)).flatten() {
                None => start = start + STRIDE,
                Some(found) => {
                    let at = start + found as u64;
                    if at < end && self.has_header(at)? {
                        return Ok(Some(at));
                    }
                    start = at + 1;
                }
            }
            if start == self.log.file_start(start) {
                break;
            }
        }
        Ok(None)
    }

    /// Where the last byte of `range` that is not zero ends.
    pub(crate) fn used_until(&mut self, Range { mut start, end }: Range<LogOffset>) -> Result<Option<LogOffset>> {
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

    /// The end of a field that starts with its length.
    fn field_end(&mut self, at: LogOffset, length_size: u64) -> Result<LogOffset> {
        Ok(at + length_size + self.number(at, length_size)?)
    }

    fn number(&mut self, at: LogOffset, size: u64) -> Result<u64> {
        Ok(self.bytes(at, size)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }
}

/// For up to a [`CHUNK`] of bytes.
pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    *bytes == ZEROS[..bytes.len()]
}

fn read_page_by_page(file: &File, mut buffer: &mut [u8], mut position: u64) -> Result<()> {
    while !buffer.is_empty() {
        let (page, rest) = buffer.split_at_mut(buffer.len().min((PAGE_SIZE - position % PAGE_SIZE) as usize));
        match file.read_at(page, position) {
            Err(error) if error.is_unreadable() => page.fill(0),
            read => read?,
        }
        (position, buffer) = (position + page.len() as u64, rest);
    }
    Ok(())
}

/// Whether a record ends in what was a seal before bits of it were flipped or zeroed. Garbage is rarely even text.
pub(crate) fn shows_remains_of_a_seal(record: &Record<'_>) -> bool {
    let name = properties::CHECKSUM.as_bytes();
    record.message.properties.0.as_bytes().last_chunk::<20>().is_some_and(|end| {
        end.contains(&0) || end.iter().zip(name).filter(|(found, letter)| found == letter).count() > name.len() / 2
    })
}
