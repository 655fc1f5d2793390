//! Frames, joined into the bytes of the log again.

use std::io;
use std::ops::Range;

use sprocket_protocol::LogOffset;

use crate::Wire;
use crate::stream::{Dialect, Inbox, write_offset};

pub(crate) const READ_SIZE: usize = 512 << 10;

pub(crate) struct Inflow<'a, W> {
    pub(crate) inbox: Inbox<'a, W>,
    dialect: Dialect,
    /// What has arrived and is not stored: no more than a read and part of one record.
    pub(crate) pending: Vec<u8>,
    /// Where that ends in the log.
    pub(crate) end: LogOffset,
    left_in_frame: usize,
    pub(crate) committed: LogOffset,
    /// Whether the last frame was a heartbeat, which a Sprocket master sends only at the end of a record.
    pub(crate) is_level: bool,
}

impl<'a, W: Wire> Inflow<'a, W> {
    pub(crate) fn new(inbox: Inbox<'a, W>, dialect: Dialect, from: LogOffset) -> Self {
        Self {
            inbox,
            dialect,
            pending: Vec::new(),
            end: from,
            left_in_frame: 0,
            committed: LogOffset(0),
            is_level: false,
        }
    }

    /// Asks Apache's broker for its log from the start of `range` on, and reads at least to its end.
    pub(crate) async fn from_apache(inbox: Inbox<'a, W>, range: Range<LogOffset>, has_log: bool) -> io::Result<Self> {
        // To Apache, 0 asks for its last file only. The log's first byte is the top of a record's size, so it is 0.
        let skipped = u64::from(range.start == LogOffset(0) && has_log);
        let mut inflow = Self::new(inbox, Dialect::Classic, range.start + skipped);
        inflow.pending.resize(skipped as usize, 0);
        write_offset(inflow.inbox.wire, inflow.end).await?;
        while inflow.end < range.end {
            inflow.read().await?;
        }
        Ok(inflow)
    }

    pub(crate) async fn read(&mut self) -> io::Result<()> {
        self.inbox.fill(READ_SIZE).await?;
        let mut rest = self.inbox.unread.as_slice();
        loop {
            let (payload, after) = rest.split_at(self.left_in_frame.min(rest.len()));
            self.pending.extend_from_slice(payload);
            (self.end, self.left_in_frame, rest) =
                (self.end + payload.len() as u64, self.left_in_frame - payload.len(), after);
            let Some((header, after)) = self.dialect.decode(rest) else { break };
            if header.offset != self.end {
                return Err(io::Error::other(format!("it sent offset {} in place of {}", header.offset, self.end)));
            }
            (self.left_in_frame, self.committed, rest) = (header.length, header.committed, after);
            self.is_level = header.length == 0 && self.dialect == Dialect::Own;
        }
        self.inbox.unread.drain(..self.inbox.unread.len() - rest.len());
        Ok(())
    }
}
