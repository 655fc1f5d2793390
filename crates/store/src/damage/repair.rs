//! Writing over a hole: with another replica's records or, if none has them, with padding.

use std::ops::Range;
use std::sync::atomic::Ordering;

use sprocket_protocol::{LogOffset, Millis};
use sprocket_sync::MutexGuard;

use super::locate::{Hole, Locator};
use super::{MAX_LISTED, RepairChunk};
use crate::checkpoint::Derived;
use crate::layout::numbered;
use crate::log::{BLANK_SIZE, BadPages, CHUNK, Policy, Reader, is_padding, is_zero};
use crate::{QueueId, Result, Store};

impl Store {
    /// Writes those of the chunk's records that lie in the hole and end by `trusted_until`, if they pass their
    /// checks. The caller has made sure that the two logs are one up to there. Returns where they end.
    pub fn repair_hole(&self, hole: &Hole, chunk: &RepairChunk, trusted_until: LogOffset) -> Result<LogOffset> {
        let Some(_derived) = self.keep_in_place(hole).filter(|_| hole.range.contains(&chunk.from)) else {
            return Ok(chunk.from);
        };
        let (mut locator, mut end, mut blank_at, mut count) = (Locator::new(self), chunk.from, None, 0);
        let until = trusted_until.min(hole.range.end);
        for (range, record) in chunk.items().take_while(|(range, _)| range.end <= until) {
            match record {
                Some(record) if locator.policy.check(&record, range.start).is_ok() && !is_padding(&record) => {
                    count +=
                        u64::from(locator.walker.reader.bytes(range.start, range.end - range.start)? != record.bytes);
                }
                None if range.end == self.log.file_end(range.start) => blank_at = Some(range.start),
                _ => break,
            }
            end = range.end;
        }
        if end > chunk.from {
            let records = &chunk.bytes[..(blank_at.unwrap_or(end) - chunk.from) as usize];
            self.log.overwrite(chunk.from, |file| {
                blank_at.map(|at| file.end_at(at)).transpose()?;
                file.write(records, chunk.from)
            })?;
            self.damage.list.lock().repaired_records += count;
        }
        Ok(end)
    }

    /// Takes the records of a hole, up to `end`, to be lost. Their bytes are set aside and replaced by padding, which
    /// is the same on every replica. `false` if the hole is not as it was, or that cannot be done.
    pub fn give_up_hole(&self, hole: &Hole, end: LogOffset, now: Millis) -> Result<bool> {
        let Some(mut derived) = self.keep_in_place(hole) else { return Ok(false) };
        let (lost, mut reader) = (self.part_to_give_up(hole, end), Reader::new(&self.log, BadPages::ReadAsZeros));
        let ends_file = lost.end == self.log.file_end(lost.start);
        let padded = lost.start..if ends_file { LogOffset(lost.end.0 - BLANK_SIZE) } else { lost.end };
        let has_room = self.log.could_hold(padded.clone());
        if !(has_room || ends_file) || Locator::new(self).first_hole(lost.clone())?.as_ref() != Some(hole) {
            return Ok(false);
        }
        self.drawing_on_reserve(|| self.set_aside_hole(&mut reader, lost.clone(), now))?;
        // No replay can start within padding.
        if derived.checkpointed.or(self.damage.unrecovered_from).is_some_and(|at| lost.start < at && at < lost.end) {
            self.discard_snapshot(&mut derived)?;
        }
        derived.uncommitted = None;
        self.log.overwrite(lost.start, |file| {
            let blank_at = if has_room { padded.end } else { lost.start };
            ends_file.then(|| file.end_at(blank_at)).transpose()?;
            if has_room { file.pad(padded, 0) } else { Ok(()) }
        })?;
        drop(derived);
        if has_room {
            self.note_lost(lost.clone());
            self.is_recovered().then(|| self.unlist(lost, now)).transpose()?;
        }
        Ok(true)
    }

    /// `end` comes from another log, which may have parted from this one. It cannot be where a record of this one
    /// ends if that leaves no room for a record on either side.
    fn part_to_give_up(&self, Hole { range, .. }: &Hole, end: LogOffset) -> Range<LogOffset> {
        let is_boundary = range.contains(&end)
            && self.log.could_hold(range.start..end)
            && (range.end == self.log.file_end(range.start) || self.log.could_hold(end..range.end));
        range.start..if is_boundary { end } else { range.end }
    }

    /// Takes lost records out of their queues, and makes sure that no recovery or rebuild needs them for the state.
    fn unlist(&self, lost: Range<LogOffset>, now: Millis) -> Result<()> {
        if self.sequencer(now).is_ok() {
            self.append_image(now)?;
        }
        self.checkpoint()?;
        let ranges = self.queue_ranges();
        for (topic, queue) in ranges.iter().flat_map(|(topic, queues)| queues.keys().map(move |queue| (topic, *queue)))
        {
            // One that cannot be read now is passed over by its readers all the same.
            if let [Ok(first), Ok(end)] = [lost.start, lost.end].map(|offset| self.queue_end_at(topic, queue, offset)) {
                self.rebuild_entries(&QueueId { topic: topic.clone(), queue }, first..end);
            }
        }
        Ok(())
    }

    /// Keeps retention from deleting the hole's file. `None` if it is gone, or the log was cut since it was found.
    fn keep_in_place(&self, hole: &Hole) -> Option<MutexGuard<'_, Derived>> {
        let derived = self.derived.lock();
        (hole.range.start >= self.log.start.get() && hole.cuts == self.damage.cuts.load(Ordering::Relaxed))
            .then_some(derived)
    }

    fn set_aside_hole(
        &self,
        reader: &mut Reader<'_>,
        Range { start, end }: Range<LogOffset>,
        now: Millis,
    ) -> Result<()> {
        for at in (start.0..end.0).step_by(CHUNK as usize).map(LogOffset) {
            let bytes = reader.bytes(at, CHUNK.min(end - at))?;
            if !is_zero(bytes) {
                self.files.create_directories(&self.layout.set_aside)?;
                self.files.replace(&self.layout.set_aside.join(format!("{}-lost-{now}", numbered(at.0))), bytes)?;
            }
        }
        Ok(())
    }

    fn note_lost(&self, range: Range<LogOffset>) {
        tracing::error!(
            "no replica has the records from offset {} to {} whole, so they are lost; what was left of them is in {}",
            range.start,
            range.end,
            self.layout.set_aside.display()
        );
        let list = &mut *self.damage.list.lock();
        if list.lost.len() == MAX_LISTED {
            list.lost.pop_front();
        }
        list.lost.push_back(range);
        list.lost_count += 1;
    }
}
