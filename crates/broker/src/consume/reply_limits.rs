//! The limits on replies to consumers: their wait, their size, and the memory that a front end allows them.

use std::pin::Pin;
use std::time::Duration;

/// The longest that a pull or pop waits for a message.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(600);
/// Leaves room, in the 16 MiB that clients take at once, for the record that goes over.
pub(super) const MAX_REPLY_BYTES: usize = 8 << 20;

/// It belongs to one request. The defaults set no limit.
pub trait ReplyLimits: Send + 'static {
    /// Whether the consumer has disconnected.
    fn is_gone(&self) -> bool {
        false
    }

    /// Whether the consumer is failing to read earlier answers.
    fn is_backed_up(&self) -> bool {
        false
    }

    /// Says whether the request is queued for a thread. Counting those against their connection bounds the queues.
    fn set_queued(&mut self, _is_queued: bool) {}

    /// Records of up to this many bytes in all need no memory reserved.
    fn unreserved_bytes(&self) -> usize {
        usize::MAX
    }

    /// Whether it is worth reserving memory before records are copied, rather than after.
    fn is_memory_scarce(&self) -> bool {
        false
    }

    /// Reserves memory for records of this many bytes, and says whether there was any.
    fn reserve(&mut self, _bytes: usize) -> bool {
        true
    }

    /// The same, but waits until there is.
    fn wait_to_reserve(&mut self, _bytes: usize) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
}
