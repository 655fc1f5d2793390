//! Having both logs checked, before a slave believes that they differ or throws its own away.

use std::ops::Range;

use sprocket_protocol::LogOffset;
use sprocket_protocol::bodies::{MASTER_ID, ReplicaId};
use sprocket_store::{LogComparison, RepairChunk};

use super::Repairer;
use super::exchange::Source;
use super::peers::Contact;
use crate::error::ConnectionError;
use crate::{Host, Net};

/// How the last record before some offset compares with another replica's.
pub(super) enum Predecessor {
    SameUntil(LogOffset),
    Differs,
    DamagedThere,
}

impl<N: Net, H: Host> Repairer<'_, N, H> {
    /// Has the master read this range of its log. Fails if it finds damage, which it then repairs.
    pub(crate) async fn have_checked(&self, master: &str, range: Range<LogOffset>) -> Result<(), ConnectionError> {
        if range.is_empty() { Ok(()) } else { check(&self.reach_master(master).await?, range).await }
    }

    /// The same for a master whose slave has given it a bad record.
    pub(crate) async fn report_bad_record(&self, slave: ReplicaId, offset: LogOffset) {
        if let Ok(source) = self.reach(slave, &Contact::Offer).await
            && source.ask(offset, 0).await.is_ok()
        {
            self.release(slave, &Contact::Offer, source);
        }
    }

    /// For a range whose bytes differ from the master's. Fails while either side has damage in it. If neither has,
    /// they may still differ only in what follows a blank, or in padding.
    pub(crate) async fn has_same_records(
        &self,
        master: &str,
        range: Range<LogOffset>,
    ) -> Result<bool, ConnectionError> {
        if range.end > self.store.marks().written {
            return Ok(false);
        }
        let own_range = range.clone();
        let own = self.on_store(move |store| store.check_log(own_range)).await;
        let source = self.reach_master(master).await?;
        check(&source, range.clone()).await?;
        own?;
        // The master may have covered this log's last records, and more, with padding.
        if source.ask(range.end, 0).await?.from < range.end {
            return Ok(false);
        }
        match self.predecessor(&source, range).await? {
            Predecessor::SameUntil(_) => Ok(true),
            Predecessor::Differs => Ok(false),
            Predecessor::DamagedThere => {
                Err(ConnectionError::Transient("its log is damaged, and is being repaired".into()))
            }
        }
    }

    /// Compares the last record in this range, passing over blanks, padding and this log's holes.
    pub(super) async fn predecessor(
        &self,
        source: &Source<N::Wire>,
        Range { start, mut end }: Range<LogOffset>,
    ) -> Result<Predecessor, ConnectionError> {
        while end > start {
            let last_byte = LogOffset(end.0 - 1);
            let last = source.ask(last_byte, 0).await?;
            end = if last.bytes.is_empty() || last.from >= end {
                let hole = self.on_store(move |store| store.confirm_hole(last_byte..end)).await?;
                let Some(hole) = hole else { return Ok(Predecessor::DamagedThere) };
                hole.range.start
            } else {
                match self.compare(&last).await? {
                    LogComparison { same_until: Some(until), .. } => return Ok(Predecessor::SameUntil(until)),
                    LogComparison { differs: true, .. } => return Ok(Predecessor::Differs),
                    _ => last.from,
                }
            };
        }
        Ok(Predecessor::SameUntil(start))
    }

    async fn reach_master(&self, address: &str) -> Result<Source<N::Wire>, ConnectionError> {
        self.reach(MASTER_ID, &Contact::Address(address.into(), None)).await
    }
}

async fn check(
    source: &Source<impl crate::Wire>,
    Range { mut start, end }: Range<LogOffset>,
) -> Result<(), ConnectionError> {
    while start < end {
        match source.ask(start, (end - start).min(RepairChunk::MAX_LENGTH)).await? {
            RepairChunk { is_damaged: true, .. } => {
                return Err(ConnectionError::Transient(format!(
                    "its log is damaged at offset {start}, and is being repaired"
                )));
            }
            chunk if chunk.end() > start => start = chunk.end(),
            RepairChunk { log_summary, .. } if log_summary.start > start => start = log_summary.start,
            _ => break,
        }
    }
    Ok(())
}
