//! Taking the log in. Only whole records that pass their checks are written, and only those are acknowledged.

use std::io;
use std::ops::Range;

use sprocket_protocol::LogOffset;
use sprocket_store::Error;
use tokio::time::Instant;

use crate::error::Trouble;
use crate::replica::Running;
use crate::stream::{Dialect, Inbox, OWN_PACE, write_offset};
use crate::{Host, Net, Wire};

const READ_SIZE: usize = 512 << 10;

/// Frames, joined into the bytes of the log again.
pub(crate) struct Inflow<'a, W> {
    inbox: Inbox<'a, W>,
    dialect: Dialect,
    /// What has arrived and is not stored: no more than a read and part of one record.
    pub(crate) pending: Vec<u8>,
    /// Where that ends in the log.
    pub(crate) end: LogOffset,
    left_in_frame: usize,
    committed: LogOffset,
    /// Whether the last frame was a heartbeat, which a Sprocket master sends only at the end of a record.
    is_level: bool,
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

impl<N: Net, H: Host> Running<'_, N, H> {
    /// Stores what comes until the log ends at `until`. Safe to cancel.
    pub(crate) async fn receive<W: Wire>(&self, mut inflow: Inflow<'_, W>, until: LogOffset) -> Result<(), Trouble> {
        let (store, config) = (&self.replica.store, &self.replica.config);
        let (mut acked_at, had_missed_records) = (Instant::now(), store.has_missed_records());
        let _copying = self.repairer.copying.clone();
        loop {
            let taken = store.copy(&inflow.pending)?;
            inflow.pending.drain(..taken);
            inflow.pending.shrink_to(4 * READ_SIZE);
            let marks = store.marks();
            if config.syncs && marks.synced < marks.written {
                self.on_store(|store| store.sync()).await?;
            }
            // Before the acknowledgement, so that what a synchronous master has confirmed can be read here.
            store.publish(if config.mode.election().is_some() { inflow.committed } else { marks.written });
            if store.marks().visible > marks.visible {
                self.host.progressed();
            }
            if taken > 0 || acked_at.elapsed() >= OWN_PACE.heartbeat / 2 {
                write_offset(inflow.inbox.wire, marks.written).await?;
                acked_at = Instant::now();
                self.replica.office.lock().master.iter_mut().for_each(|link| link.note(marks.written, acked_at));
            }
            if marks.written >= until {
                return Ok(());
            }
            if inflow.is_level && !inflow.pending.is_empty() {
                let cause = "it reaches beyond the log's end".into();
                return Err(Error::BadCopy { offset: marks.written, cause }.into());
            }
            if !had_missed_records && store.has_missed_records() {
                return Err(Trouble::Passing("records are lost that this log never had, so it needs the state".into()));
            }
            inflow.read().await?;
        }
    }
}
