//! The log as bytes: handing them to a slave, and taking them from a master.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::{Record, RecordError};
use sprocket_state::IndexedProperties;

use crate::files::File;
use crate::log::{BLANK_SIZE, Header, Policy};
use crate::lookup::MAX_RECORD_SIZE;
use crate::recovery::is_in_reach;
use crate::sequencer_state::MemTables;
use crate::{Error, Result, Store};

/// Written bytes of the log, all in one file. They stay readable if retention deletes it.
#[derive(Clone)]
pub struct LogSlice {
    file: File,
    position: u64,
    pub length: usize,
}

impl LogSlice {
    pub fn append_to(&self, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        buffer.resize(start + self.length, 0);
        self.file.read_at(&mut buffer[start..], self.position)
    }

    /// Whether both of its ends can be read without waiting for the disk.
    pub fn seems_cached(&self) -> bool {
        let ends = [self.position, self.position + self.length.saturating_sub(1) as u64];
        ends.into_iter().all(|at| self.file.read_if_cached(&mut [0], at).unwrap_or(false))
    }

    /// Sends some of what follows the first `sent` bytes, without copying it. `None` if the disk cannot.
    pub fn send(&self, socket: BorrowedFd<'_>, sent: usize) -> io::Result<Option<usize>> {
        self.file.send(socket, self.position + sent as u64, self.length - sent)
    }
}

impl Store {
    /// As much of the log from `from` on as is written, lies in that file, and is within `max_length` bytes.
    pub fn log_slice(&self, from: LogOffset, max_length: usize) -> Result<LogSlice> {
        let length = (self.log.written.get().min(self.log.file_end(from)) - from).min(max_length as u64) as usize;
        Ok(LogSlice { file: self.log.file(from)?, position: from.0 % self.log.file_size, length })
    }

    /// May wait for the disk.
    pub fn log_bytes(&self, range: Range<LogOffset>) -> Result<Vec<u8>> {
        let (mut bytes, end) = (Vec::new(), range.end.min(self.log.written.get()));
        loop {
            match range.start + bytes.len() as u64 {
                at if at < end => self.log_slice(at, (end - at) as usize)?.append_to(&mut bytes)?,
                _ => return Ok(bytes),
            }
        }
    }

    /// Checks and appends the whole records that `bytes` start with, which are a master's from this log's end on.
    /// Returns how many bytes those were. They are written, but not published.
    pub fn copy(&self, bytes: &[u8]) -> Result<usize> {
        let mut taken = 0;
        loop {
            match self.copy_within_file(&bytes[taken..])? {
                0 => return Ok(taken),
                more => taken += more,
            }
        }
    }

    fn copy_within_file(&self, bytes: &[u8]) -> Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        self.files.check_running()?;
        self.flush_if_backlogged()?;
        self.replica.rejoins.note_log_is_whole(false);
        // Whoever sees these records applied and then calls `write` waits here until they are written.
        let _writing = self.spare_batch.lock();
        let mut sequencing = self.sequencing.lock();
        assert!(!sequencing.is_open && sequencing.batch.size() == 0, "only a store that follows is given copies");
        let start = sequencing.batch.end();
        let bytes = &bytes[..bytes.len().min((self.log.file_end(start) - start) as usize)];
        self.make_room_for_copy(&mut sequencing, start + bytes.len() as u64)?;

        let mut taken = 0;
        let outcome = loop {
            match self.apply_copied(&mut sequencing.tables, &bytes[taken..], start + taken as u64) {
                Ok(Some(size)) => taken += size,
                outcome => break outcome,
            }
        };
        let end = start + taken as u64;
        sequencing.batch.restart_at(end);
        sequencing.tables.arrive_at(end);
        drop(sequencing);
        self.log.write_pieces((taken > 0).then_some((start, &bytes[..taken])), end)?;
        outcome.map(|_| taken)
    }

    /// Returns the size of the record or blank that `bytes` start with, unless only part of it is there.
    fn apply_copied(&self, tables: &mut MemTables, bytes: &[u8], at: LogOffset) -> Result<Option<usize>> {
        let bad = |cause: &dyn ToString| Error::BadCopy { offset: at, cause: cause.to_string() };
        let left = self.log.file_end(at) - at;
        if (bytes.len() as u64) < BLANK_SIZE {
            return Ok(None);
        }
        let size = match Header::read(bytes, left).map_err(|cause| bad(&cause))? {
            Header::Record { size } => size as usize,
            Header::Blank => return Ok((bytes.len() as u64 == left).then_some(bytes.len())),
        };
        if size > MAX_RECORD_SIZE && at >= tables.state.own_from {
            return Err(bad(&RecordError::Lengths));
        }
        let Some(bytes) = bytes.get(..size) else { return Ok(None) };
        let record = tables.state.parse(bytes, at).map_err(|cause| bad(&cause))?;
        if !is_in_reach(&record, tables) {
            return Err(bad(&"its queue offset is far beyond its queue's end"));
        }
        let Record { message, placement, .. } = record;
        if tables.ahead.is_none()
            && at >= tables.state.own_from
            && placement.queue_offset < tables.queues.end_to_append(message.topic, message.queue)
        {
            return Err(Error::QueueOffsetReused(at));
        }
        tables.apply(&record, &IndexedProperties::of(record.message.properties), &self.config).map(|()| Some(size))
    }
}
