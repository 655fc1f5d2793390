//! Writing over damage: with the records that were there, or with padding where those are lost.

use std::ops::Range;

use sprocket_protocol::record::{Message, Placement, Record, RecordCrc, flags};
use sprocket_protocol::{LogOffset, Millis};

use super::{Batch, Log};
use crate::Result;
use crate::disk::IfMissing;
use crate::files::{File, if_found};

/// One letter, so that padding fits wherever a record did.
const PADDING_TOPIC: &str = "_";
const PADDING_FLAG: i32 = i32::from_be_bytes(*b"hole");
const MAX_PADDING_SIZE: u64 = 1 << 20;

/// One file of the log, while it is written over.
pub(crate) struct Overwrite {
    file: File,
    extent: Range<LogOffset>,
}

/// Neither Apache nor we give a rolled-back record a place in a queue or in the index.
fn padding(body: &[u8]) -> Message<'_> {
    Message { flag: PADDING_FLAG, system_flags: flags::ROLLED_BACK, ..Message::new(PADDING_TOPIC, body) }
}

#[inline]
pub fn is_padding(Record { message, .. }: &Record<'_>) -> bool {
    (message.flag, message.system_flags, message.topic) == (PADDING_FLAG, flags::ROLLED_BACK, PADDING_TOPIC)
}

/// Whether padding of this size has room for a record CRC. It always does where the lost records had one.
pub fn padding_crc(size: u64) -> RecordCrc {
    if size >= padding(&[]).record_size(RecordCrc::Present) as u64 { RecordCrc::Present } else { RecordCrc::Absent }
}

impl Log {
    /// Changes the file that holds `offset`, durably. One that is missing or cut short is made whole first.
    pub(crate) fn overwrite(&self, offset: LogOffset, change: impl FnOnce(&Overwrite) -> Result<()>) -> Result<()> {
        self.between_syncs(|| {
            let found = if_found(self.file(offset))?;
            let is_new = found.is_none();
            let file = found.map_or_else(|| self.files.open(&self.path(offset), IfMissing::Create), Ok)?;
            if file.size()? < self.file_size {
                file.set_size(self.file_size)?;
            }
            let overwrite = Overwrite { file, extent: self.file_start(offset)..self.file_end(offset) };
            change(&overwrite)?;
            overwrite.file.sync()?;
            if is_new { self.files.sync_directory(&self.directory) } else { Ok(()) }
        })
    }
}

impl Overwrite {
    pub(crate) fn write(&self, bytes: &[u8], at: LogOffset) -> Result<()> {
        let position = at - self.extent.start;
        self.file.make_writable(position..position + bytes.len() as u64)?;
        self.file.write_at(bytes, position)
    }

    /// Fills a range with records that stand for nothing.
    pub(crate) fn pad(&self, Range { mut start, end }: Range<LogOffset>, stored_at: Millis) -> Result<()> {
        while start < end {
            let size = if end - start < 2 * MAX_PADDING_SIZE { end - start } else { MAX_PADDING_SIZE };
            let (body, mut bytes) = (vec![0; size as usize - padding(&[]).record_size(padding_crc(size))], Vec::new());
            let placement = Placement { log_offset: start, stored_at, ..Placement::default() };
            padding(&body).encode(placement, padding_crc(size), &mut bytes);
            self.write(&bytes, start)?;
            start = start + size;
        }
        Ok(())
    }

    /// Ends the file with a blank, and nothing after it.
    pub(crate) fn end_at(&self, at: LogOffset) -> Result<()> {
        let mut blank = Batch::default();
        blank.restart_at(at);
        blank.skip_to(self.extent.end);
        self.file.make_writable(at - self.extent.start..self.extent.end - self.extent.start)?;
        self.file.zero_from(at - self.extent.start)?;
        self.write(&blank.bytes, at)
    }
}
