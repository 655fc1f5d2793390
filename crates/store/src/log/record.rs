//! What bytes of the log hold, and whether a record is good. Nothing here reads a file.

use std::ops::Range;

use sprocket_protocol::record::{RECORD_OVERHEAD, Record, RecordCrc, RecordError};
use sprocket_protocol::{LogOffset, names, properties};
use sprocket_state::State;

use super::batch::{BLANK_SIZE, is_blank};

/// A record with a topic of one letter, and nothing else.
pub const MIN_RECORD_SIZE: u64 = RECORD_OVERHEAD as u64 + 1;
/// The size of `__CRC32#` with its value, at a record's end.
pub(crate) const RECORD_CRC_SIZE: usize = 20;

/// What the first [`BLANK_SIZE`] bytes at an offset announce.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Header {
    Record { size: u64 },
    Blank,
}

impl Header {
    /// `left` is the number of bytes from these to the end of their file.
    #[inline]
    pub(crate) fn read(bytes: &[u8], left: u64) -> Result<Self, RecordError> {
        match Record::announced_size(bytes).map(|size| size as u64) {
            Ok(size) if fits(size, left) => Ok(Self::Record { size }),
            Ok(_) => Err(RecordError::Lengths),
            Err(_) if is_blank(bytes, left) => Ok(Self::Blank),
            Err(cause) => Err(cause),
        }
    }
}

/// Whether a record can have this size, and leave its file room for a blank.
#[inline]
pub(super) fn fits(size: u64, left: u64) -> bool {
    size >= MIN_RECORD_SIZE && size + BLANK_SIZE <= left
}

/// Decides whether a record that parses is good. Readers of the log differ in what they know of its checksums.
pub trait Policy {
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError>;

    /// The good record that `bytes` start with.
    #[inline(always)]
    fn parse<'a>(&self, bytes: &'a [u8], at: LogOffset) -> Result<Record<'a>, RecordError> {
        let parsed = Record::parse(bytes);
        if let Ok(record) = &parsed {
            self.check(record, at)?;
        }
        parsed
    }
}

/// Takes any record whose lengths add up.
pub struct Unchecked;

impl Policy for Unchecked {
    fn check(&self, _: &Record<'_>, _: LogOffset) -> Result<(), RecordError> {
        Ok(())
    }
}

/// The check that all other policies come down to: the record was written whole, and at this offset.
impl Policy for RecordCrc {
    #[inline]
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError> {
        record.verify(at, *self)?;
        // The topic becomes a directory's name, and the body's checksum does not cover it.
        names::check_topic(record.message.topic).map_err(|_| RecordError::Text)
    }
}

/// The state lists the ranges of the log that have no record CRC.
impl Policy for State {
    #[inline]
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError> {
        self.record_crc_at(at).check(record, at)
    }
}

/// The good records that `bytes` start with, each with its range, and `None` for the blank that ends their file.
pub(crate) fn records_in<'a>(
    mut bytes: &'a [u8],
    mut at: LogOffset,
    file_size: u64,
    policy: &impl Policy,
) -> impl Iterator<Item = (Range<LogOffset>, Option<Record<'a>>)> {
    std::iter::from_fn(move || {
        let (start, left) = (at, file_size - at.0 % file_size);
        let (size, record) = match Header::read(bytes, left).ok()? {
            Header::Record { size } => (size, Some(policy.parse(bytes, at).ok()?)),
            Header::Blank => (left, None),
        };
        (at, bytes) = (at + size, record.map_or(&[][..], |_| &bytes[size as usize..]));
        Some((start..at, record))
    })
}

/// Whether the properties show the zeros of a sector that was never written. Apache's checksum leaves them out.
///
/// A producer can send such properties too, so this is asked only of Apache's records, where a crash may have struck.
pub fn looks_torn(record: &Record<'_>) -> bool {
    /// Shorter than any sector.
    const ZEROS: [u8; 64] = [0; 64];
    let bytes = record.message.properties.0.as_bytes();
    bytes.ends_with(&[0]) || bytes.windows(ZEROS.len()).any(|window| window == ZEROS)
}

/// Whether a record ends in what was a record CRC before bits were flipped or zeroed. Garbage is rarely even text.
pub fn has_trace_of_crc(record: &Record<'_>) -> bool {
    let name = properties::CHECKSUM.as_bytes();
    record.message.properties.0.as_bytes().last_chunk::<RECORD_CRC_SIZE>().is_some_and(|end| {
        end.contains(&0) || end.iter().zip(name).filter(|(found, letter)| found == letter).count() > name.len() / 2
    })
}
