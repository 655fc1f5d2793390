//! Frames, joined into the bytes of the log again.

use std::io;
use std::ops::Range;

use sprocket_protocol::LogOffset;

use crate::Wire;
use crate::stream::{Protocol, WireReader, write_offset};

pub(crate) const READ_SIZE: usize = 512 << 10;

pub(crate) struct FrameReader<'a, W> {
    pub(crate) reader: WireReader<'a, W>,
    protocol: Protocol,
    /// What has arrived and is not stored: no more than a read and part of one record.
    pub(crate) pending: Vec<u8>,
    /// Where that ends in the log.
    pub(crate) end: LogOffset,
    left_in_frame: usize,
    pub(crate) committed: LogOffset,
    /// Whether the last frame was a heartbeat, which a Sprocket master sends only at the end of a record.
    pub(crate) is_at_record_end: bool,
}

impl<'a, W: Wire> FrameReader<'a, W> {
    pub(crate) fn new(reader: WireReader<'a, W>, protocol: Protocol, from: LogOffset) -> Self {
        Self {
            reader,
            protocol,
            pending: Vec::new(),
            end: from,
            left_in_frame: 0,
            committed: LogOffset(0),
            is_at_record_end: false,
        }
    }

    /// Asks Apache's broker for its log from the start of `range` on, and reads at least to its end.
    pub(crate) async fn from_apache(
        reader: WireReader<'a, W>,
        range: Range<LogOffset>,
        has_log: bool,
    ) -> io::Result<Self> {
        // To Apache, 0 asks for its last file only. The log's first byte is the top of a record's size, so it is 0.
        let skipped = u64::from(range.start == LogOffset(0) && has_log);
        let mut frames = Self::new(reader, Protocol::Apache, range.start + skipped);
        frames.pending.resize(skipped as usize, 0);
        write_offset(frames.reader.wire, frames.end).await?;
        while frames.end < range.end {
            frames.read().await?;
        }
        Ok(frames)
    }

    pub(crate) async fn read(&mut self) -> io::Result<()> {
        self.reader.fill(READ_SIZE).await?;
        let mut rest = self.reader.unread.as_slice();
        loop {
            let (payload, after) = rest.split_at(self.left_in_frame.min(rest.len()));
            self.pending.extend_from_slice(payload);
            (self.end, self.left_in_frame, rest) =
                (self.end + payload.len() as u64, self.left_in_frame - payload.len(), after);
            let Some((header, after)) = self.protocol.decode(rest) else { break };
            if header.offset != self.end {
                return Err(io::Error::other(format!("it sent offset {} in place of {}", header.offset, self.end)));
            }
            (self.left_in_frame, self.committed, rest) = (header.length, header.committed, after);
            self.is_at_record_end = header.length == 0 && self.protocol == Protocol::Sprocket;
        }
        self.reader.unread.drain(..self.reader.unread.len() - rest.len());
        Ok(())
    }
}
