//! Deleting the oldest log files, without losing the state or any pending work with them.

use std::ops::Range;

use sprocket_protocol::{LogOffset, Millis, QueueOffset};

use crate::checkpoint::Derived;
use crate::lookup::partition_point;
use crate::{Error, QueueId, Result, Store};

/// Which files are to go. The one being written never does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expiry {
    /// Those whose records were all stored before this.
    pub stored_before: Option<Millis>,
    /// And as many more as it takes to get the log down to this many bytes.
    pub max_bytes: Option<u64>,
}

impl Store {
    /// Returns how many files it deleted. What depends on records that are not committed yet goes at a later call.
    pub fn expire(&self, expiry: Expiry, now: Millis) -> Result<u64> {
        let start = self.log.start.get();
        self.delete_expirable()?;
        let wanted = self.find_cut(expiry)?;
        if wanted > self.log.start.get() && self.derived.lock().expirable.is_none() {
            let cut = if self.is_leading() { self.free_before(wanted, now)? } else { self.unneeded_before(wanted)? };
            // Even what was settled long ago counts only once the record that settled it is durable.
            let needed = self.write()?;
            self.log.sync()?;
            self.derived.lock().expirable = (cut > self.log.start.get()).then_some((cut, needed));
            self.delete_expirable()?;
        }
        Ok((self.log.start.get() - start) / self.log.file_size)
    }

    /// Appends again all that is still needed of the log before `cut`.
    fn free_before(&self, cut: LogOffset, now: Millis) -> Result<LogOffset> {
        self.carry_forward(cut, now)?;
        let mut sequencer = self.sequencer(now)?;
        if sequencer.state().image_at.is_none_or(|image| image < cut) {
            sequencer.append_image()?;
        }
        Ok(cut)
    }

    /// A slave cannot append, so it keeps each file until its master has freed that.
    fn unneeded_before(&self, cut: LogOffset) -> Result<LogOffset> {
        let lineage = self.lineage();
        let image_at = self.state().image_at.filter(|_| lineage.is_whole()).unwrap_or_default();
        match lineage.own_from {
            None => Ok(cut),
            Some(_) if self.log.file_start(image_at) <= lineage.start => Ok(lineage.start),
            Some(_) => Ok(self.log.file_start(cut.min(image_at).min(self.oldest_pending()?))),
        }
    }

    fn delete_expirable(&self) -> Result<()> {
        let mut derived = self.derived.lock();
        let Some((cut, _)) = derived.expirable.take_if(|(_, needed)| *needed <= self.committed()) else {
            return Ok(());
        };
        // A checkpoint takes space, and this is how a full disk gets some, so an old one will do if it can.
        if derived.checkpointed < Some(cut) {
            self.checkpoint_with(&mut derived)?;
        }
        if derived.checkpointed >= Some(cut) {
            self.trim(cut, &mut derived)?;
            self.log.delete_before(cut)?;
        }
        Ok(())
    }

    /// Moves each queue's start up to its first message at or after `cut`.
    pub(crate) fn trim(&self, cut: LogOffset, derived: &mut Derived) -> Result<()> {
        let ranges = self.head.lock().tables.queues.ranges();
        for (topic, queues) in ranges {
            for (queue, range) in queues {
                let start = self.first_kept(&topic, queue, range, cut, derived.trimmed_to)?;
                self.head.lock().tables.queues.raise_start(&QueueId { topic: topic.clone(), queue }, start);
            }
        }
        derived.keys.forget_before(cut);
        (derived.trimmed_to, derived.has_expired, derived.uncommitted) = (cut, true, None);
        Ok(())
    }

    /// The first message of `range` that is not known to lie before `cut`. None of them lies before `trimmed_to`.
    fn first_kept(
        &self,
        topic: &str,
        queue: u32,
        mut range: Range<QueueOffset>,
        cut: LogOffset,
        trimmed_to: LogOffset,
    ) -> Result<QueueOffset> {
        let entry_at = |offset| Ok::<_, Error>(self.entries_from_disk(topic, queue, |_| offset..offset + 1)?.pop());
        loop {
            let is_expired = |offset| Ok(entry_at(offset)?.is_some_and(|entry| entry.offset < cut));
            let first = partition_point(range.start, range.end, is_expired)?;
            if first == range.start {
                return Ok(first);
            }
            // Entries have no checksum, and a damaged one must not make a message expire early.
            let last = QueueOffset(first.0 - 1);
            let Some(entry) = entry_at(last)?.filter(|entry| !entry.is_filler()) else { return Ok(first) };
            if (trimmed_to..self.log.start.get()).contains(&entry.offset) || self.leads_to(entry, topic, queue, last)? {
                return Ok(first);
            }
            range.end = last;
        }
    }

    fn find_cut(&self, expiry: Expiry) -> Result<LogOffset> {
        let (end, mut cut) = (self.visible.get(), self.log.start.get());
        while self.log.file_end(cut) < end {
            let is_surplus = expiry.max_bytes.is_some_and(|most| end - cut > most);
            if !is_surplus && !self.is_older(cut, expiry.stored_before)? {
                break;
            }
            cut = self.log.file_end(cut);
        }
        Ok(cut)
    }

    /// A file's age is that of the record after it, so copying a store does not make its files young again.
    fn is_older(&self, file: LogOffset, than: Option<Millis>) -> Result<bool> {
        let Some(than) = than else { return Ok(false) };
        let mut next = self.log.file_end(file);
        loop {
            match self.first_stored_at(next) {
                // One damaged record must not stop retention for ever; a later one is a safe stand-in.
                Err(Error::DamagedLog { .. }) => next = self.log.file_end(next),
                stored_at => return Ok(stored_at?.is_some_and(|stored_at| stored_at < than)),
            }
        }
    }
}
