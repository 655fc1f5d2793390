//! Deleting the oldest log files, without losing the state or any pending work with them.

use sprocket_protocol::{LogOffset, Millis};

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
    /// Returns how many files it deleted.
    pub fn expire(&self, expiry: Expiry, now: Millis) -> Result<u64> {
        let start = self.log.start.get();
        let cut = self.find_cut(expiry)?;
        if cut == start {
            return Ok(0);
        }
        let carried = self.carry_forward(cut, now)?;
        let mut sequencer = self.sequencer(now)?;
        // The image comes after what was carried, so a checkpoint that covers the one covers the other.
        if carried > 0 || sequencer.state().image_at.is_none_or(|image| image < cut) {
            sequencer.append_image()?;
        }
        let needed = sequencer.head.batch.end();
        drop(sequencer);

        let mut derived = self.derived.lock();
        // Even what was settled long ago counts only once the record that settled it is durable.
        if derived.checkpointed < Some(needed) {
            self.checkpoint_with(&mut derived)?;
        }
        self.trim(cut, &mut derived)?;
        self.log.delete_before(cut)?;
        Ok((cut - start) / self.log.file_size)
    }

    /// Moves each queue's start up to its first message at or after `cut`.
    pub(crate) fn trim(&self, cut: LogOffset, derived: &mut Derived) -> Result<()> {
        let ranges = self.head.lock().tables.queues.ranges();
        for (topic, queues) in ranges {
            for (queue, range) in queues {
                let start = partition_point(range.start, range.end, |offset| {
                    let entry = self.entries_from_disk(&topic, queue, |_| offset..offset + 1)?.pop();
                    Ok(entry.is_some_and(|entry| entry.offset < cut))
                })?;
                self.head.lock().tables.queues.raise_start(&QueueId { topic: topic.clone(), queue }, start);
            }
        }
        derived.keys.forget_before(cut);
        (derived.trimmed_to, derived.has_expired) = (cut, true);
        Ok(())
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
