//! Tokio as Raft's runtime, but with tasks that go through an [`Executor`] and time-outs that come from a seed.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::rt::deterministic_rng::DeterministicRng;
use openraft::{AsyncRuntime, TokioRuntime};
use tokio::sync::oneshot;

/// Runs a member's tasks. Tokio wakes them in a random order, and cannot pause them, so a simulation has its own.
pub trait Executor: Send + Sync + 'static {
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>);
}

impl Executor for tokio::runtime::Handle {
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.spawn(task);
    }
}

tokio::task_local!(static EXECUTOR: Arc<dyn Executor>);

pub(crate) type Runtime = DeterministicRng<Detour>;

/// Whatever calls Raft must run in this.
pub(crate) fn scope<F: Future>(executor: Arc<dyn Executor>, seed: u64, future: F) -> impl Future<Output = F::Output> {
    EXECUTOR.scope(executor, Runtime::scope(seed, Box::pin(future)))
}

#[derive(Debug)]
pub(crate) struct Detour(TokioRuntime);

impl AsyncRuntime for Detour {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: Send + 'static> = oneshot::Receiver<T>;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(future: T) -> oneshot::Receiver<T::Output> {
        let ((finish, outcome), executor) = (oneshot::channel(), EXECUTOR.get());
        executor.spawn(Box::pin(EXECUTOR.scope(executor.clone(), async { _ = finish.send(future.await) })));
        outcome
    }

    fn is_panic(_: &Self::JoinError) -> bool {
        // While anybody waits for a task, nothing else ends it early.
        true
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
