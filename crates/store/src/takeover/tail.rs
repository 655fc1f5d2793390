//! Reading the end of Apache's log, which does not say how much of it was synced.

use std::ops::Range;

use sprocket_protocol::record::{Record, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, names};

use crate::files::if_found;
use crate::log::Scanner;
use crate::recovery::looks_torn;
use crate::{Result, Store};

/// No record holds this many zeros in a row, so beyond what the queues know of they end the search in a file.
const MAX_ZEROS: u64 = 16 << 20;
const CHUNK: u64 = 1 << 20;
/// Where in a record its own log offset is, and where that ends.
const POSITION_FIELD: Range<usize> = 28..36;

pub(super) struct Tail {
    pub(super) end: LogOffset,
    pub(super) damage: Vec<Range<LogOffset>>,
}

impl Store {
    /// Visits every good record from `from` on. `dispatched` is the last record that a queue points to. The log of a
    /// broker that may be running ends at the first bad record, or the search for more would chase its writes.
    pub(super) fn read_tail(
        &self,
        mut from: LogOffset,
        dispatched: Option<LogOffset>,
        may_be_running: bool,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<Tail> {
        let (mut damage, mut last_stored_at) = (Vec::new(), Millis::MIN);
        loop {
            let mut scanner = Scanner::new(&self.log, from);
            let end = loop {
                match scanner.next()? {
                    (at, Ok(record)) if is_good(&record, at, dispatched) => {
                        last_stored_at = record.placement.stored_at;
                        visit(&record);
                    }
                    (at, _) => break at,
                }
            };
            let next = if may_be_running { None } else { self.next_good_record(end, last_stored_at, dispatched)? };
            let Some(next) = next else { return Ok(Tail { end, damage }) };
            damage.push(end..next);
            from = next;
        }
    }

    /// When the record at `offset` was stored, if a good one is there.
    pub(super) fn stored_at(&self, offset: LogOffset, dispatched: Option<LogOffset>) -> Result<Option<Millis>> {
        let mut scanner = Scanner::new(&self.log, offset);
        let record = scanner.next()?.1.ok().filter(|record| is_good(record, offset, dispatched));
        Ok(record.map(|record| record.placement.stored_at))
    }

    /// Apache cuts its log without clearing what follows. Such leftovers are told by being older than `not_before`.
    fn next_good_record(
        &self,
        after: LogOffset,
        not_before: Millis,
        dispatched: Option<LogOffset>,
    ) -> Result<Option<LogOffset>> {
        let (mut at, mut zeros) = (after + 1, 0);
        loop {
            let left = self.log.file_end(at) - at;
            let mut bytes = vec![0; left.min(CHUNK + POSITION_FIELD.end as u64) as usize];
            if if_found(self.log.read_at(&mut bytes, at))?.is_none() {
                return Ok(None);
            }
            if bytes == vec![0; bytes.len()] {
                zeros += CHUNK;
            } else {
                zeros = 0;
                for (offset, start) in (at.0..).map(LogOffset).zip(bytes.windows(POSITION_FIELD.end)) {
                    if start[POSITION_FIELD] == offset.0.to_be_bytes()
                        && self.stored_at(offset, dispatched)?.is_some_and(|stored_at| stored_at >= not_before)
                    {
                        return Ok(Some(offset));
                    }
                }
            }
            let is_blank = zeros >= MAX_ZEROS && Some(at) > dispatched;
            (at, zeros) = if is_blank || left <= CHUNK { (at + left, 0) } else { (at + CHUNK, zeros) };
        }
    }
}

fn is_good(record: &Record<'_>, position: LogOffset, dispatched: Option<LogOffset>) -> bool {
    let is_torn = Some(position) > dispatched && looks_torn(record);
    !is_torn && record.verify(position, RecordCrc::Absent).is_ok() && names::check_topic(record.message.topic).is_ok()
}
