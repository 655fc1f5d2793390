//! A reply to a consumer, which counts against its connection's and the server's limits while it is being made.

use std::pin::Pin;
use std::sync::Arc;

use sprocket_broker::ReplyLimits;
use sprocket_remoting::{Call, InFlight, MAX_SMALL_REPLY, Responder};
use sprocket_store::Store;

/// What a request counts against its connection while it is queued for a thread.
const QUEUED_SIZE: usize = 16 << 10;
/// More than a reply's header takes.
const HEADER_SIZE: usize = 1 << 10;

/// `T` is what else it takes to answer.
pub(crate) struct LimitedReply<T> {
    pub(crate) responder: Responder,
    pub(crate) store: Arc<Store>,
    pub(crate) context: T,
    queued: Option<InFlight>,
}

impl<T> LimitedReply<T> {
    #[inline]
    pub(crate) fn new(call: &Call<'_>, store: &Arc<Store>, context: T) -> Self {
        Self { responder: call.responder(), store: store.clone(), context, queued: None }
    }
}

impl<T: Send + 'static> ReplyLimits for LimitedReply<T> {
    fn is_gone(&self) -> bool {
        self.responder.peer().is_closed()
    }

    fn is_backed_up(&self) -> bool {
        self.responder.peer().is_backed_up()
    }

    fn set_queued(&mut self, is_queued: bool) {
        let in_flight = self.queued.take();
        self.queued =
            is_queued.then(|| in_flight.unwrap_or_else(|| self.responder.peer().track_in_flight(QUEUED_SIZE)));
    }

    fn unreserved_bytes(&self) -> usize {
        MAX_SMALL_REPLY - HEADER_SIZE
    }

    fn is_memory_scarce(&self) -> bool {
        self.responder.is_memory_scarce()
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        self.responder.reserve(HEADER_SIZE + bytes)
    }

    fn wait_to_reserve(&mut self, bytes: usize) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(self.responder.wait_to_reserve(HEADER_SIZE + bytes))
    }
}
