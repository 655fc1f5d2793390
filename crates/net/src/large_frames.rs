//! The memory for large frames that are arriving.
//!
//! A connection sets the whole frame's size aside before it reads on. Without a permit it waits, and the kernel holds the
//! sender back, so many large sends at once take turns and none fails.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Sleep, sleep};

use crate::{ConnectionSlot, UNFINISHED_GRACE};

/// The most that a frame may take without a permit.
pub const MAX_SMALL_FRAME: usize = 256 << 10;
const ESTABLISHED_POOL_SIZE: usize = 64 << 20;
const PENDING_POOL_SIZE: usize = 32 << 20;
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Pending connections have their own pool, so that unknown peers cannot hold up clients that are at work.
#[derive(Clone)]
pub struct FramePools {
    established: FramePool,
    pending: FramePool,
}

#[derive(Clone)]
pub struct FramePool(Arc<Semaphore>);

/// A request that is copied to be handled later keeps its permit until then.
pub type FramePermit = Arc<OwnedSemaphorePermit>;

pub enum LargeFrame {
    Waiting(Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send>>),
    Arriving { permit: FramePermit, check: Pin<Box<Sleep>> },
}

/// It has had its time, and others are waiting.
pub struct Overdue;

impl Default for FramePools {
    fn default() -> Self {
        Self { established: FramePool::new(ESTABLISHED_POOL_SIZE), pending: FramePool::new(PENDING_POOL_SIZE) }
    }
}

impl FramePools {
    pub fn of(&self, slot: &ConnectionSlot) -> &FramePool {
        if slot.is_established() { &self.established } else { &self.pending }
    }
}

impl FramePool {
    fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    /// A frame that waits is handed all the memory that is left, so there is none while any does.
    pub fn has_waiters(&self) -> bool {
        self.0.available_permits() == 0
    }

    pub fn enqueue(&self, size: usize) -> LargeFrame {
        LargeFrame::Waiting(Box::pin(self.0.clone().acquire_many_owned(size as u32)))
    }
}

impl LargeFrame {
    pub fn into_permit(self) -> Option<FramePermit> {
        let Self::Arriving { permit, .. } = self else { return None };
        Some(permit)
    }

    /// Ready while the frame has its permit.
    pub fn poll_permit(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Overdue>> {
        loop {
            match self {
                Self::Waiting(turn) => {
                    let permit = ready!(turn.as_mut().poll(context)).expect("a pool is never closed");
                    *self = Self::Arriving { permit: Arc::new(permit), check: Box::pin(sleep(UNFINISHED_GRACE)) };
                    // The caller may have given up reading for this turn.
                    context.waker().wake_by_ref();
                }
                Self::Arriving { permit, check } => {
                    if check.as_mut().poll(context).is_pending() {
                        return Poll::Ready(Ok(()));
                    }
                    if FramePool(permit.semaphore().clone()).has_waiters() {
                        return Poll::Ready(Err(Overdue));
                    }
                    check.as_mut().reset(Instant::now() + CHECK_PERIOD);
                }
            }
        }
    }
}
