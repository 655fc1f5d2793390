//! What one replica shows another of its log, and how the other holds that against its own.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sprocket_protocol::LogOffset;
use sprocket_protocol::names::STATE_TOPIC;
use sprocket_protocol::record::{RECORD_OVERHEAD, Record};
use sprocket_state::Change;

use super::locate::{Locator, Place};
use crate::log::{BLANK_SIZE, BODY_LENGTH_AT, BadPages, RECORD_CRC_SIZE, Unchecked, is_padding, records_in};
use crate::lookup::MAX_RECORD_SIZE;
use crate::{LogSummary, Result, Store};

/// Whole records that follow each other in one file. The blank that ends a file stands for its rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RepairChunk {
    #[serde(rename = "lineage")]
    pub log_summary: LogSummary,
    /// If not, the summary may lack its last epochs.
    pub is_recovered: bool,
    /// Set by the owner while it copies another log, of which more may be on its way.
    pub is_copying: bool,
    /// Whether the offset that was asked for lies in a hole.
    pub is_damaged: bool,
    /// Where the record starts that holds that offset, or else the first after the hole.
    pub from: LogOffset,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// Records carry their offset and time, so logs that part never meet again. One that both have vouches for all before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogComparison {
    /// The end of the last record that is here too, whole or recognisably.
    pub same_until: Option<LogOffset>,
    /// Whether another whole record is here in the place of a later one.
    pub differs: bool,
}

impl RepairChunk {
    /// The most that one is filled to. Its last record can go beyond that.
    pub const MAX_LENGTH: u64 = 4 << 20;
    pub const MAX_SIZE: usize = Self::MAX_LENGTH as usize + MAX_RECORD_SIZE;

    /// Each record with its place, and `None` for a blank. It stops at anything else.
    pub(super) fn items(&self) -> impl Iterator<Item = (Range<LogOffset>, Option<Record<'_>>)> {
        records_in(&self.bytes, self.from, self.log_summary.file_size.max(1), &Unchecked)
    }

    pub fn end(&self) -> LogOffset {
        self.items().last().map_or(self.from, |(range, _)| range.end)
    }

    /// Where the record or blank ends that starts at `offset`, if one does and it is not padding.
    pub fn original_at(&self, offset: LogOffset) -> Option<LogOffset> {
        let (range, record) = self.items().next()?;
        (range.start == offset && !record.as_ref().is_some_and(is_padding)).then_some(range.end)
    }

    /// The first offset after the one that was asked for at which a record starts, as far as this shows.
    pub fn next_boundary(&self) -> Option<LogOffset> {
        if self.is_damaged { Some(self.from) } else { self.items().next().map(|(range, _)| range.end) }
    }

    /// The first record, unless it is padding, or a blank comes first.
    pub fn first_record(&self) -> Option<Record<'_>> {
        self.items().next()?.1.filter(|record| !is_padding(record))
    }
}

impl Store {
    /// One record and up to about `length` bytes in all, for another replica. Damage on the way is listed for repair.
    pub fn read_chunk(&self, offset: LogOffset, length: u64) -> Result<RepairChunk> {
        let (mut locator, log_summary) = (Locator::new(self), self.log_summary());
        let mut chunk =
            RepairChunk { log_summary, is_recovered: self.is_recovered(), from: offset, ..RepairChunk::default() };
        chunk.log_summary.end = locator.extent.end;
        if locator.extent.contains(&offset) && locator.place_at(offset)?.is_none() {
            match locator.locate(offset)? {
                Place::Record(start) | Place::Padding(start) | Place::Blank(start) => chunk.from = start,
                Place::Hole(hole) => {
                    (chunk.is_damaged, chunk.from) = (true, hole.range.end);
                    self.note_damage(hole.range);
                }
                Place::Outside => return Ok(chunk),
            }
        }
        let (mut at, limit) = (chunk.from, chunk.from + length.clamp(1, RepairChunk::MAX_LENGTH));
        while at < limit
            && locator.extent.contains(&at)
            && let Some((place, end)) = locator.place_at(at)?
        {
            let is_blank = matches!(place, Place::Blank(_));
            chunk
                .bytes
                .extend_from_slice(locator.walker.reader.bytes(at, if is_blank { BLANK_SIZE } else { end - at })?);
            at = if is_blank { limit } else { end };
        }
        Ok(chunk)
    }

    /// Goes by the record itself, because a store that is not recovered does not know its last epochs.
    pub fn has_election_at(&self, offset: LogOffset) -> Result<bool> {
        let is_election = |Record { message, .. }: Record<'_>| {
            message.topic == STATE_TOPIC && matches!(Change::decode(message.body.bytes), Ok(Change::Epoch(Some(_))))
        };
        Ok(self.log.walker(BadPages::ReadAsZeros).record(offset, &Unchecked)?.is_some_and(is_election))
    }

    /// Padding on either side counts for nothing. Damage on this side is listed for repair.
    pub fn compare(&self, chunk: &RepairChunk) -> Result<LogComparison> {
        let (mut locator, mut comparison) = (Locator::new(self), LogComparison::default());
        let (extent, mut unrecognised) = (locator.extent.clone(), Vec::new());
        for (Range { start, end }, theirs) in chunk.items().filter(|(range, _)| extent.contains(&range.start)) {
            let Some(theirs) = theirs.filter(|record| !is_padding(record)) else { continue };
            if is_recognised(locator.walker.reader.bytes(start, end - start)?, theirs.bytes) {
                comparison.same_until = Some(end);
                unrecognised.clear();
            } else if unrecognised.len() < 8 {
                unrecognised.push(start);
            }
        }
        for start in unrecognised {
            match locator.locate(start)? {
                Place::Record(_) | Place::Blank(_) => return Ok(LogComparison { differs: true, ..comparison }),
                Place::Hole(hole) => self.note_damage(hole.range),
                Place::Padding(_) | Place::Outside => {}
            }
        }
        Ok(comparison)
    }
}

/// Whether bytes that may be damaged were this record. Its header and its CRC each tell it from any other.
fn is_recognised(ours: &[u8], theirs: &[u8]) -> bool {
    const _: () = assert!(BODY_LENGTH_AT as usize <= RECORD_OVERHEAD);
    let has_same_crc = || ours.last_chunk::<RECORD_CRC_SIZE>() == theirs.last_chunk() && Record::has_valid_crc(theirs);
    ours.starts_with(&theirs[..BODY_LENGTH_AT as usize]) || has_same_crc()
}
