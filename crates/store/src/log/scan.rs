//! Reading the log from front to back.

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::{Record, RecordError};

use super::{BLANK_SIZE, Log, is_blank};
use crate::Result;
use crate::files::if_found;

const READ_AHEAD: u64 = 512 << 10;

pub(crate) struct Scanner<'a> {
    log: &'a Log,
    position: LogOffset,
    buffer: Vec<u8>,
    buffer_at: LogOffset,
    /// A read up to here has failed, so each takes no more than it needs.
    failing_until: LogOffset,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(log: &'a Log, from: LogOffset) -> Self {
        Self { log, position: from, buffer: Vec::new(), buffer_at: from, failing_until: from }
    }

    /// Where the next record is expected, and the record or why there is none. Its checksum is not checked.
    pub(crate) fn next(&mut self) -> Result<(LogOffset, Result<Record<'_>, RecordError>)> {
        loop {
            let at = self.position;
            let left = self.log.file_end(at) - at;
            if left < BLANK_SIZE || !self.fill(BLANK_SIZE)? {
                return Ok((at, Err(RecordError::Magic)));
            }
            let start = &self.buffered()[..BLANK_SIZE as usize];
            if is_blank(start, left) {
                self.position = at + left;
                continue;
            }
            let size = match Record::announced_size(start) {
                Ok(size) if size as u64 + BLANK_SIZE <= left => size as u64,
                other => return Ok((at, Err(other.err().unwrap_or(RecordError::Lengths)))),
            };
            self.fill(size)?;
            self.position = at + size;
            return Ok((at, Record::parse(&self.buffer[(at - self.buffer_at) as usize..])));
        }
    }

    fn buffered(&self) -> &[u8] {
        self.buffer.get((self.position - self.buffer_at) as usize..).unwrap_or_default()
    }

    /// Has `wanted` bytes at the position in the buffer, unless their file is missing.
    fn fill(&mut self, wanted: u64) -> Result<bool> {
        if self.buffered().len() as u64 >= wanted {
            return Ok(true);
        }
        let ahead = if self.position < self.failing_until { 0 } else { READ_AHEAD };
        let length = wanted.max(ahead).min(self.log.file_end(self.position) - self.position);
        self.buffer.resize(length as usize, 0);
        self.buffer_at = self.position;
        let read = if_found(self.log.read_at(&mut self.buffer, self.position));
        if !matches!(read, Ok(Some(()))) {
            self.buffer.clear();
        }
        match read {
            Err(error) if error.is_unreadable() && length > wanted => {
                self.failing_until = self.position + length;
                self.fill(wanted)
            }
            Err(error) if error.is_unreadable() => Err(self.log.damaged(self.position, "the device cannot read it")),
            read => Ok(read?.is_some()),
        }
    }
}
