//! Records that have their offsets but are not written yet.

use std::ops::Range;
use std::sync::Arc;

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::MAGIC_BLANK;
use sprocket_sync::Promise;

/// Every file keeps room for the blank that ends it: an `i32` of the bytes left, and its magic number.
pub const BLANK_SIZE: u64 = 8;
const KEPT_CAPACITY: usize = 2 << 20;

/// Whether `bytes`, with `left` bytes to go in their file, start with the blank that ends it.
pub(crate) fn is_blank(bytes: &[u8], left: u64) -> bool {
    bytes.starts_with([(left as u32).to_be_bytes(), MAGIC_BLANK.to_be_bytes()].as_flattened())
}

#[derive(Default)]
pub(crate) struct Batch {
    /// The records that were encoded under the sequencer. Staged ones stay in their own buffers.
    pub(crate) bytes: Vec<u8>,
    /// In log order.
    pieces: Vec<Piece>,
    /// Where the `bytes` start that follow those pieces, and where they go in the log.
    rest_from: usize,
    rest_at: LogOffset,
    staged_size: usize,
}

struct Piece {
    at: LogOffset,
    /// `None` for the batch's own bytes.
    buffer: Option<Arc<StagedBuffer>>,
    range: Range<usize>,
}

/// A stage's records. Their thread hands them in just after it has released the sequencer, once they are sealed.
pub(crate) type StagedBuffer = Promise<Vec<u8>>;

impl Batch {
    pub(crate) fn restart_at(&mut self, offset: LogOffset) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY);
        self.pieces.clear();
        (self.rest_from, self.rest_at, self.staged_size) = (0, offset, 0);
    }

    #[inline]
    pub(crate) fn end(&self) -> LogOffset {
        self.rest_at + (self.bytes.len() - self.rest_from) as u64
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.staged_size
    }

    /// Ends the present file with a blank, and goes on at the start of the next.
    pub(crate) fn skip_to(&mut self, next_file: LogOffset) {
        let left = next_file - self.end();
        self.bytes.extend((left as u32).to_be_bytes());
        self.bytes.extend(MAGIC_BLANK.to_be_bytes());
        self.close_rest();
        self.rest_at = next_file;
    }

    /// Appends this range of a stage's buffer.
    #[inline]
    pub(crate) fn add_staged(&mut self, buffer: &Arc<StagedBuffer>, range: Range<usize>) {
        self.close_rest();
        let (at, size) = (self.rest_at, range.len());
        match self.pieces.last_mut() {
            Some(Piece { buffer: Some(last), range: before, .. })
                if Arc::ptr_eq(last, buffer) && before.end == range.start =>
            {
                before.end = range.end
            }
            _ => self.pieces.push(Piece { at, buffer: Some(buffer.clone()), range }),
        }
        self.rest_at = at + size as u64;
        self.staged_size += size;
    }

    /// What to write where. No piece crosses into another file. It waits for a stage that is still being sealed.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (LogOffset, &[u8])> {
        let closed = self.pieces.iter().map(|Piece { at, buffer, range }| {
            (*at, &buffer.as_deref().map_or(&self.bytes, StagedBuffer::wait)[range.clone()])
        });
        closed.chain([(self.rest_at, &self.bytes[self.rest_from..])]).filter(|(_, bytes)| !bytes.is_empty())
    }

    #[inline]
    fn close_rest(&mut self) {
        if self.rest_from < self.bytes.len() {
            self.pieces.push(Piece { at: self.rest_at, buffer: None, range: self.rest_from..self.bytes.len() });
            (self.rest_at, self.rest_from) = (self.end(), self.bytes.len());
        }
    }
}
