//! Records that have their offsets but are not written yet.

use sprocket_protocol::LogOffset;
use sprocket_protocol::record::MAGIC_BLANK;

/// Every file keeps room for the blank that ends it: an `i32` of the bytes left, and its magic number.
pub const BLANK_SIZE: u64 = 8;
const KEPT_CAPACITY: usize = 2 << 20;

/// Whether `bytes`, with `left` bytes to go in their file, start with the blank that ends it.
pub(crate) fn is_blank(bytes: &[u8], left: u64) -> bool {
    bytes.starts_with([(left as u32).to_be_bytes(), MAGIC_BLANK.to_be_bytes()].as_flattened())
}

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) bytes: Vec<u8>,
    /// The runs that end in a blank: where each goes in the log, and where it ends in `bytes`.
    closed_runs: Vec<(LogOffset, usize)>,
    /// Where the bytes after those go.
    last_run_at: LogOffset,
}

impl Batch {
    pub(crate) fn restart_at(&mut self, offset: LogOffset) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_CAPACITY);
        self.closed_runs.clear();
        self.last_run_at = offset;
    }

    pub(crate) fn end(&self) -> LogOffset {
        self.last_run_at + (self.bytes.len() - self.last_run_start()) as u64
    }

    /// Ends the present file with a blank, and goes on at the start of the next.
    pub(crate) fn skip_to(&mut self, next_file: LogOffset) {
        let left = next_file - self.end();
        self.bytes.extend((left as u32).to_be_bytes());
        self.bytes.extend(MAGIC_BLANK.to_be_bytes());
        self.closed_runs.push((self.last_run_at, self.bytes.len()));
        self.last_run_at = next_file;
    }

    /// What to write where: one run, unless the batch crosses into another file.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (LogOffset, &[u8])> {
        let ends = self.closed_runs.iter().copied().chain([(self.last_run_at, self.bytes.len())]);
        let runs = ends.scan(0, |start, (offset, end)| Some((offset, &self.bytes[std::mem::replace(start, end)..end])));
        runs.filter(|(_, bytes)| !bytes.is_empty())
    }

    fn last_run_start(&self) -> usize {
        self.closed_runs.last().map_or(0, |(_, end)| *end)
    }
}
