//! Reading the end of Apache's log, which does not say how much of it was synced.

use std::ops::Range;

use sprocket_protocol::record::{Record, RecordCrc, RecordError};
use sprocket_protocol::{LogOffset, Millis};
use sprocket_store::Result;
use sprocket_store::internals::files::if_found;
use sprocket_store::internals::log::{Policy, Walker, is_zero, looks_torn};

use super::apache_store::ApacheStore;

/// No record holds this many zeros in a row, so beyond what the queues know of they end the search in a file.
const MAX_ZEROS: u64 = 16 << 20;
const SEARCH_STEP: u64 = 64 << 10;

pub(super) struct Tail {
    pub(super) end: LogOffset,
    pub(super) damage: Vec<Range<LogOffset>>,
}

/// Apache's checksum covers only the body, so a record that no queue points to yet may be torn and still pass it.
struct ApachePolicy {
    dispatched: Option<LogOffset>,
}

impl Policy for ApachePolicy {
    fn check(&self, record: &Record<'_>, at: LogOffset) -> Result<(), RecordError> {
        if Some(at) > self.dispatched && looks_torn(record) {
            return Err(RecordError::Text);
        }
        RecordCrc::Absent.check(record, at)
    }
}

impl ApacheStore<'_> {
    /// Visits every good record from `from` on. `dispatched` is the last record that a queue points to. The log of a
    /// broker that may be running ends at the first bad record, or the search for more would chase its writes.
    pub(super) fn read_tail(
        &self,
        from: LogOffset,
        dispatched: Option<LogOffset>,
        may_be_running: bool,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<Tail> {
        let (mut walker, policy) = (self.log.walk_from(from), ApachePolicy { dispatched });
        let (mut damage, mut last_stored_at) = (Vec::new(), Millis::MIN);
        loop {
            match walker.next(&policy)? {
                (_, Ok(record)) => {
                    last_stored_at = record.placement.stored_at;
                    visit(&record);
                }
                (end, Err(_)) if may_be_running => return Ok(Tail { end, damage }),
                (end, Err(_)) => {
                    let Some(next) = self.next_good_record(&mut walker, &policy, end, last_stored_at)? else {
                        return Ok(Tail { end, damage });
                    };
                    damage.push(end..next);
                    walker.seek(next);
                }
            }
        }
    }

    /// When the record at `offset` was stored, if a good one is there.
    pub(super) fn stored_at(&self, offset: LogOffset, dispatched: Option<LogOffset>) -> Result<Option<Millis>> {
        let mut walker = self.log.walk_from(offset).without_read_ahead();
        Ok(walker.record(offset, &ApachePolicy { dispatched })?.map(|record| record.placement.stored_at))
    }

    /// Apache cuts its log without clearing what follows. Such leftovers are told by being older than `not_before`.
    fn next_good_record(
        &self,
        walker: &mut Walker<'_>,
        policy: &ApachePolicy,
        after: LogOffset,
        not_before: Millis,
    ) -> Result<Option<LogOffset>> {
        let (mut at, mut zeros) = (after + 1, 0);
        while if_found(self.log.file(at))?.is_some() {
            let file_end = self.log.file_end(at);
            while at < file_end && !(zeros >= MAX_ZEROS && Some(at) > policy.dispatched) {
                let until = file_end.min(at + SEARCH_STEP);
                zeros = if is_zero(walker.reader.bytes(at, until - at)?) { zeros + SEARCH_STEP } else { 0 };
                while let Some(found) = walker.search(at..until, policy)? {
                    if walker.record(found, policy)?.is_some_and(|record| record.placement.stored_at >= not_before) {
                        return Ok(Some(found));
                    }
                    at = found + 1;
                }
                at = until;
            }
            (at, zeros) = (file_end, 0);
        }
        Ok(None)
    }
}
