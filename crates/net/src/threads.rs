//! Threads that each run a runtime of their own, and running a future on one of them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::descriptors::Descriptor;

/// For its poller, for waking it, and for signals.
const DESCRIPTORS_PER_RUNTIME: usize = 4;

/// The threads that serve a server's connections. Thread 0 is the one that starts the others.
///
/// Dropping this ends the others and their tasks, and waits for that.
pub struct NetworkThreads {
    runtimes: Vec<Handle>,
    others: Vec<RuntimeThread>,
}

impl NetworkThreads {
    pub fn start(count: usize) -> io::Result<Self> {
        let others = (1..count).map(|index| RuntimeThread::start(format!("network-{index}"), || {}));
        let others = others.collect::<io::Result<Vec<_>>>()?;
        let runtimes = [Handle::current()].into_iter().chain(others.iter().map(|other| other.runtime.clone()));
        Ok(Self { runtimes: runtimes.collect(), others })
    }

    /// Blocking work belongs on the first, whose pool has the limit for the whole process.
    pub fn runtimes(&self) -> &[Handle] {
        &self.runtimes
    }
}

impl Drop for NetworkThreads {
    fn drop(&mut self) {
        let stopping: Vec<_> = self.others.drain(..).map(|other| other.thread).collect();
        // A thread's panic has been reported where it happened.
        stopping.into_iter().for_each(|thread| _ = thread.join());
    }
}

/// Dropping it tells the thread to end.
pub(crate) struct RuntimeThread {
    pub(crate) runtime: Handle,
    thread: JoinHandle<()>,
    _stop: oneshot::Sender<()>,
}

impl RuntimeThread {
    pub(crate) fn start(name: String, prepare: fn()) -> io::Result<Self> {
        let ((_stop, stopped), (tell, started)) = (oneshot::channel(), std::sync::mpsc::sync_channel(1));
        // A runtime cannot be dropped inside another, as it would be here if the thread did not start.
        let run = move || {
            prepare();
            let _descriptors = [(); DESCRIPTORS_PER_RUNTIME].map(|()| Descriptor::take());
            match Builder::new_current_thread().enable_all().build() {
                Err(error) => _ = tell.send(Err(error)),
                Ok(runtime) => {
                    let _ = tell.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                    runtime.shutdown_background();
                }
            }
        };
        let thread = std::thread::Builder::new().name(name).spawn(run)?;
        Ok(Self { runtime: started.recv().map_err(io::Error::other)??, thread, _stop })
    }
}

/// Runs `work` as a task of that runtime, until it is done or the result is dropped. `None` if the runtime has ended.
pub fn run_on<F: Future<Output: Send> + Send + 'static>(
    runtime: &Handle,
    work: F,
) -> impl Future<Output = Option<F::Output>> + Send + use<F> {
    AbortOnDrop(runtime.spawn(work))
}

struct AbortOnDrop<T>(tokio::task::JoinHandle<T>);

impl<T> Future for AbortOnDrop<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0).poll(context).map(Result::ok)
    }
}

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
