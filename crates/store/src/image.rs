//! Writing the whole state into the log.

use sprocket_protocol::{LogOffset, Millis};
use sprocket_state::{Change, Image, State};

use crate::queues::QueueRanges;
use crate::{Error, Result, Sequencer, Store};

impl Store {
    /// The image of the log up to the offset that comes with it. Appends do not wait while it is made.
    pub(crate) fn image(&self) -> (LogOffset, Image) {
        let mut sequencing = self.lock_for_ranges();
        let (at, state, ranges) =
            (sequencing.batch.end(), sequencing.tables.state.clone(), sequencing.tables.queues.ranges());
        drop(sequencing);
        (at, image_of(state, &ranges))
    }

    /// Appends an image, a part at a time, with other appends in between.
    pub(crate) fn append_image(&self, now: Millis) -> Result<()> {
        let _only_image = self.appending_image.lock();
        let term_start = self.sequencer(now)?.sequencing.term_start;
        let (at, image) = self.image();
        image.for_each_part(at, self.image_part_size(), |part| {
            let mut sequencer = self.sequencer(now)?;
            // A new term may have begun with an image of its own, or on another log.
            if sequencer.sequencing.term_start != term_start {
                return Err(Error::NotMaster);
            }
            sequencer.change(&Change::Image(part))
        })
    }

    pub(crate) fn image_part_size(&self) -> usize {
        // Escaping can double a part.
        (self.log.file_size as usize / 4).min(256 << 10)
    }
}

impl Sequencer<'_> {
    /// For a log that is not open to other appends yet.
    pub(crate) fn append_image(&mut self) -> Result<()> {
        let image = image_of(self.state().clone(), &self.sequencing.tables.queues.ranges());
        let (at, part_size) = (self.sequencing.batch.end(), self.store.image_part_size());
        image.for_each_part(at, part_size, |part| self.change(&Change::Image(part)))
    }
}

fn image_of(state: State, ranges: &QueueRanges) -> Image {
    let ends = ranges.iter().map(|(topic, queues)| {
        let ends = queues.iter().map(|(queue, range)| (*queue, range.end));
        (topic.clone(), ends.collect())
    });
    Image { state, queue_ends: ends.collect() }
}
