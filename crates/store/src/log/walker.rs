//! The one walk along the log's records, for recovery, repair and take-over alike.
//!
//! It knows where the next record starts, and how to search for one after damage. Its callers decide the rest: which
//! records are good, through a [`Policy`], whether a bad one is damage or the log's end, and which find to believe.

use std::ops::Range;

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::{Record, RecordError};

use super::reader::{BadPages, Reader, is_zero};
use super::record::{Header, MIN_RECORD_SIZE, Policy, fits};
use super::{BLANK_SIZE, Log};
use crate::lookup::MAX_RECORD_SIZE;
use crate::{Error, Result};

/// What the magic numbers of both record formats start with, and where in a record.
const MAGIC_START: (u64, [u8; 3]) = (4, [0xDA, 0xA3, 0x20]);
const LONG_TOPIC_MAGIC_END: u64 = 0xAB;
const POSITION_AT: u64 = 28;
const SYSTEM_FLAGS_AT: u64 = 36;
const IPV6_FLAGS: u64 = 0x30;
/// With two IPv4 hosts.
pub(crate) const BODY_LENGTH_AT: u64 = 84;

pub struct Walker<'a> {
    log: &'a Log,
    pub reader: Reader<'a>,
    /// Where [`Self::next`] goes on.
    position: LogOffset,
}

/// What starts at an offset.
pub enum Item<'a> {
    Record(Record<'a>),
    /// The marker that ends a file.
    Blank,
    Bad(RecordError),
}

/// What a bad record still says of its extent.
pub struct Framing {
    /// Where it ends by its size, and by the lengths of its body, topic and properties. Either may be damaged, so
    /// these are only the ones that are possible, in order.
    pub ends: Vec<LogOffset>,
    /// Where its body ends, if its header looks intact.
    pub body_end: Option<LogOffset>,
}

impl Framing {
    pub fn agreed_end(&self) -> Option<LogOffset> {
        matches!(self.ends[..], [one, other] if one == other).then(|| self.ends[0])
    }
}

impl Log {
    /// A walk from the record at `from` on.
    pub fn walk_from(&self, from: LogOffset) -> Walker<'_> {
        Walker { position: from, ..self.walker(BadPages::Fail) }
    }

    pub fn walker(&self, bad_pages: BadPages) -> Walker<'_> {
        Walker { log: self, reader: Reader::new(self, bad_pages), position: self.start.get() }
    }

    /// Whether a record could lie in `range`, and leave its file room for a blank.
    pub fn could_hold(&self, Range { start, end }: Range<LogOffset>) -> bool {
        fits(end - start, self.file_end(start) - start)
    }
}

impl Walker<'_> {
    /// For records that lie far apart.
    pub fn without_read_ahead(mut self) -> Self {
        self.reader.read_ahead = 0;
        self
    }

    /// Where the next record is expected, and the record or why there is no good one. After a bad one, seek.
    // A restart spends its time in this loop, and a record is large to copy out of a call.
    #[inline(always)]
    pub fn next(&mut self, policy: &impl Policy) -> Result<(LogOffset, Result<Record<'_>, RecordError>)> {
        let log = self.log;
        loop {
            let at = self.position;
            let as_damage =
                |error: Error| if error.is_unreadable() { log.damaged(at, "the device cannot read it") } else { error };
            match self.header(at).map_err(as_damage)? {
                Ok(Header::Record { size }) => {
                    self.position = at + size;
                    return Ok((at, policy.parse(self.reader.bytes(at, size).map_err(as_damage)?, at)));
                }
                Ok(Header::Blank) => self.position = log.file_end(at),
                Err(cause) => return Ok((at, Err(cause))),
            }
        }
    }

    /// Has [`Self::next`] go on from the record at `at`.
    pub fn seek(&mut self, at: LogOffset) {
        self.position = at;
    }

    pub fn item(&mut self, at: LogOffset, policy: &impl Policy) -> Result<Item<'_>> {
        Ok(match self.header(at)? {
            Ok(Header::Record { size }) => {
                policy.parse(self.reader.bytes(at, size)?, at).map_or_else(Item::Bad, Item::Record)
            }
            Ok(Header::Blank) => Item::Blank,
            Err(cause) => Item::Bad(cause),
        })
    }

    /// The good record at `at`, if there is one.
    pub fn record(&mut self, at: LogOffset, policy: &impl Policy) -> Result<Option<Record<'_>>> {
        Ok(if let Item::Record(record) = self.item(at, policy)? { Some(record) } else { None })
    }

    /// The end of the good record or blank at `at`, if there is one.
    pub fn end_of(&mut self, at: LogOffset, policy: &impl Policy) -> Result<Option<LogOffset>> {
        let file_end = self.log.file_end(at);
        Ok(match self.item(at, policy)? {
            Item::Record(record) => Some(at + record.bytes.len() as u64),
            Item::Blank => Some(file_end),
            Item::Bad(_) => None,
        })
    }

    /// Where the good records and blanks end that follow each other from `at` on. It stops at `limit` or beyond.
    pub fn run_end(&mut self, mut at: LogOffset, limit: LogOffset, policy: &impl Policy) -> Result<LogOffset> {
        while at < limit
            && let Some(end) = self.end_of(at, policy)?
        {
            at = end;
        }
        Ok(at)
    }

    /// The first good record that starts in `range`, which is within one file.
    ///
    /// A body can hold bytes that pass for a record, offset and checksum included, so a find needs other evidence.
    pub fn search(
        &mut self,
        Range { mut start, end }: Range<LogOffset>,
        policy: &impl Policy,
    ) -> Result<Option<LogOffset>> {
        while let Some(found) = self.next_header(start..end)? {
            if self.record(found, policy)?.is_some() {
                return Ok(Some(found));
            }
            start = found + 1;
        }
        Ok(None)
    }

    /// The first place in `range`, which is within one file, with a record's magic number and its own offset.
    pub(crate) fn next_header(&mut self, Range { mut start, end }: Range<LogOffset>) -> Result<Option<LogOffset>> {
        // Much less than a chunk, so that each false lead does not cost a new read.
        const STRIDE: u64 = 16 << 10;
        let (magic_at, magic) = MAGIC_START;
        while start < end && self.log.could_hold(start..start + MIN_RECORD_SIZE) {
            let bytes = self.reader.bytes(start, magic_at + STRIDE + magic.len() as u64)?;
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

    /// Of the bad record at `at`, which cannot reach beyond `limit`.
    pub fn framing(&mut self, at: LogOffset, limit: LogOffset) -> Result<Framing> {
        let announced_end = at + self.reader.number(at, 4)?;
        let (body_end, summed_end) = self.field_ends(at)?;
        let mut ends = vec![announced_end, summed_end];
        ends.retain(|end| *end <= limit && self.log.could_hold(at..*end));
        ends.sort_unstable();
        let is_intact = self.has_header(at)? && body_end <= announced_end.min(limit);
        Ok(Framing { ends, body_end: is_intact.then_some(body_end) })
    }

    #[inline(always)]
    fn header(&mut self, at: LogOffset) -> Result<Result<Header, RecordError>> {
        let left = self.log.file_end(at) - at;
        Ok(match Header::read(self.reader.bytes(at, BLANK_SIZE)?, left) {
            // A damaged size must not make us read a gigabyte.
            Ok(Header::Record { size }) if size > MAX_RECORD_SIZE as u64 && self.field_ends(at)?.1 != at + size => {
                Err(RecordError::Lengths)
            }
            header => header,
        })
    }

    fn has_header(&mut self, at: LogOffset) -> Result<bool> {
        let (magic_at, magic) = MAGIC_START;
        Ok(self.reader.bytes(at, BLANK_SIZE)?.get(magic_at as usize..).is_some_and(|bytes| bytes.starts_with(&magic))
            && self.reader.number(at + POSITION_AT, 8)? == at.0)
    }

    /// Where a record's body and its properties end, by the lengths that they start with.
    #[cold]
    fn field_ends(&mut self, at: LogOffset) -> Result<(LogOffset, LogOffset)> {
        let topic_length_size = if self.reader.number(at + 7, 1)? == LONG_TOPIC_MAGIC_END { 2 } else { 1 };
        let wide_hosts = (self.reader.number(at + SYSTEM_FLAGS_AT, 4)? & IPV6_FLAGS).count_ones();
        let body_end = self.field_end(at + BODY_LENGTH_AT + 12 * u64::from(wide_hosts), 4)?;
        if body_end >= self.log.file_end(at) {
            return Ok((body_end, body_end));
        }
        let topic_end = self.field_end(body_end, topic_length_size)?;
        Ok((body_end, self.field_end(topic_end, 2)?))
    }

    fn field_end(&mut self, at: LogOffset, length_size: u64) -> Result<LogOffset> {
        Ok(at + length_size + self.reader.number(at, length_size)?)
    }
}
