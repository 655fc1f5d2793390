//! Having the page cache allocate memory for the log before the write that needs it.
//!
//! A write allocates under the file's lock, and that is over half of its cost. Reading the unwritten space after the end
//! allocates the same memory with no lock and no I/O, so one thread can do that while another writes.

use std::sync::atomic::Ordering;

use sprocket_protocol::LogOffset;

use super::Log;

const AT_ONCE: u64 = 256 << 10;
/// With less than this unsynced, syncs are frequent, and it is they that senders wait for.
const MIN_UNSYNCED: u64 = 1 << 20;

impl Log {
    pub(crate) fn cache_ahead(&self) {
        let written = self.written.get();
        if written - self.synced.get() < MIN_UNSYNCED || self.is_in_memory.load(Ordering::Relaxed) {
            return;
        }
        while let Some((from, until)) = self.claim_after(written) {
            let file = self.writable.lock().files.get(&self.file_start(from)).cloned();
            file.inspect(|file| file.cache(from - self.file_start(from), until - from));
        }
    }

    /// The next range, unless enough is cached. No other thread gets the same.
    fn claim_after(&self, written: LogOffset) -> Option<(LogOffset, LogOffset)> {
        let range = |cached: u64| {
            let from = LogOffset(cached).max(written);
            (from, (from + AT_ONCE).min(self.file_end(from)))
        };
        let claim =
            |cached| Some(range(cached)).filter(|(from, _)| *from < written + AT_ONCE).map(|(_, until)| until.0);
        self.cached.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).ok().map(range)
    }
}
