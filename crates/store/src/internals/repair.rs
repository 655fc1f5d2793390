//! The store's side of an offline repair, in the order in which the steps are taken. Each can be repeated.

use std::ops::Range;

use sprocket_protocol::record::{Message, Placement, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, names};
use sprocket_state::{Change, Image};

use super::Internals;
use crate::log::{BLANK_SIZE, Batch, MIN_RECORD_SIZE};
use crate::open::{FORMAT_VERSION, Format};
use crate::recovery::Stop;
use crate::{Result, Store};

impl Internals<'_> {
    /// Discards the snapshot, which the next steps make untrue.
    pub fn begin_repair(self) -> Result<()> {
        self.claim()?;
        self.discard_snapshot(&mut self.derived.lock())
    }

    /// Overwrites a hole with padding, or with a blank if it reaches the end of its file.
    pub fn pad_hole(self, hole: Range<LogOffset>, stored_at: Millis) -> Result<()> {
        let (file_start, file_end) = (self.log.file_start(hole.start), self.log.file_end(hole.start));
        let padded_until = match hole.end == file_end {
            // Both brokers tell a file's age by a record at its start.
            true if hole.start == file_start => hole.start + 2 * MIN_RECORD_SIZE,
            true => hole.start,
            false => hole.end,
        };
        self.log.overwrite(hole.start, |file| {
            file.pad(hole.start..padded_until, stored_at)?;
            if hole.end == file_end { file.end_at(padded_until) } else { Ok(()) }
        })
    }

    /// Cuts the log to `kept` and syncs it. An `image` is appended first, and marks the log as unlike its replicas'.
    pub fn cut_log(self, kept: Range<LogOffset>, synced: LogOffset, image: Option<&Image>, now: Millis) -> Result<()> {
        let log = &self.log;
        log.start.set(kept.start);
        // A broker that was killed may have left the log's end unsynced.
        log.synced.set(synced.clamp(kept.start, kept.end));
        log.written.set(kept.end);
        log.cut(kept.end)?;
        if let Some(image) = image {
            self.note_repair()?;
            log.write(&image_records(&self, image, kept.end, now))?;
        }
        self.files.save(&self.layout.synced_mark, &log.sync()?)
    }

    /// Derives everything again and closes the store. The format file comes last: it lets brokers open the store.
    pub fn finish_repair(self, now: Millis) -> Result<()> {
        self.recover(Stop::Unclean, None, now)?;
        self.close()?;
        self.files.save(&self.layout.format, &Format { version: FORMAT_VERSION, log_file_size: self.log.file_size })
    }
}

fn image_records(store: &Store, image: &Image, at: LogOffset, now: Millis) -> Batch {
    let (log, mut batch) = (&store.log, Batch::default());
    batch.restart_at(at);
    let ends = image.queue_ends.get(names::STATE_TOPIC);
    let first = ends.and_then(|ends| ends.get(&0)).copied().unwrap_or_default();
    for part in image.split(at, store.image_part_size()) {
        let (queue_offset, body) = (first + part.index.into(), Change::Image(part).encode());
        let message = Message { born_at: now, ..Message::new(names::STATE_TOPIC, &body) };
        if batch.end() + message.record_size(RecordCrc::Present) as u64 + BLANK_SIZE > log.file_end(batch.end()) {
            batch.skip_to(log.file_end(batch.end()));
        }
        let placement = Placement { log_offset: batch.end(), queue_offset, stored_at: now };
        message.encode(placement, RecordCrc::Present, &mut batch.bytes);
    }
    batch
}
