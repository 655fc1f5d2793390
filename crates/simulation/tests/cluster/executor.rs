//! Processes, and running their tasks in an order that follows from the seed alone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use sprocket_simulation::disk::SimulatedDisk;
use tokio::time::{Instant, sleep};
use tracing::Span;

use crate::chance;

const MAX_ROUNDS_AT_ONE_TIME: u32 = 100_000;

thread_local!(static TASKS: RefCell<Tasks> = RefCell::default());

#[derive(Default)]
struct Tasks {
    last_id: u64,
    all: BTreeMap<u64, Task>,
    woken: Arc<Mutex<Woken>>,
}

#[derive(Default)]
struct Woken {
    ids: BTreeSet<u64>,
    root: Option<Waker>,
}

struct Task {
    process: Option<Process>,
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
}

struct TaskWaker(u64, Arc<Mutex<Woken>>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.1.lock();
        woken.ids.insert(self.0);
        woken.root.take().into_iter().for_each(Waker::wake);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The system closes its connections, and keeps what it wrote.
    Kill,
    PowerCut,
}

#[derive(Clone)]
pub(crate) struct Process(Arc<ProcessState>);

struct ProcessState {
    id: u64,
    span: Span,
    /// A fault in this can end the process in the middle of a step.
    disk: Option<SimulatedDisk>,
    pauses: Mutex<(u32, Vec<Waker>)>,
    ending: Mutex<Option<Ending>>,
}

impl Process {
    pub(crate) fn new(node: usize, disk: Option<SimulatedDisk>) -> Self {
        let span = tracing::info_span!(parent: None, "on", node);
        Self(Arc::new(ProcessState { id: next_id(), span, disk, pauses: Mutex::default(), ending: Mutex::default() }))
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        if self.ending().is_none() {
            add(Some(self.clone()), Box::pin(future));
        }
    }

    pub(crate) fn pause(&self, span: Duration) {
        let life = self.0.clone();
        life.pauses.lock().0 += 1;
        spawn(async move {
            sleep(span).await;
            let (count, parked) = &mut *life.pauses.lock();
            *count -= 1;
            parked.drain(..).for_each(Waker::wake);
        });
    }

    /// Must not be called by one of its own tasks.
    pub(crate) fn end(&self, ending: Ending) {
        *self.0.ending.lock() = Some(ending);
        let is_own = |_: &u64, task: &mut Task| task.process.as_ref().is_some_and(|it| it.id() == self.id());
        drop(TASKS.with_borrow_mut(|tasks| tasks.all.extract_if(.., is_own).collect::<Vec<_>>()));
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        *self.0.ending.lock()
    }

    /// Whether its disk has struck it down. It then does nothing more, and waits to be ended.
    pub(crate) fn is_struck(&self) -> bool {
        self.0.disk.as_ref().is_some_and(|disk| disk.machine().is_dead)
    }

    fn holds_back(&self, waker: &Waker) -> bool {
        let (count, parked) = &mut *self.0.pauses.lock();
        parked.extend((*count > 0).then(|| waker.clone()));
        *count > 0 || self.is_struck()
    }
}

impl sprocket_controller::Executor for Process {
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        self.spawn(task);
    }
}

/// A task of the simulation itself.
pub(crate) fn spawn(future: impl Future<Output = ()> + 'static) {
    add(None, Box::pin(future));
}

fn next_id() -> u64 {
    TASKS.with_borrow_mut(|tasks| {
        tasks.last_id += 1;
        tasks.last_id
    })
}

fn add(process: Option<Process>, future: Pin<Box<dyn Future<Output = ()>>>) {
    let id = next_id();
    TASKS.with_borrow_mut(|tasks| {
        let waker = Waker::from(Arc::new(TaskWaker(id, tasks.woken.clone())));
        waker.wake_by_ref();
        tasks.all.insert(id, Task { process, future, waker });
    });
}

fn step(id: u64) {
    let Some(mut task) = TASKS.with_borrow_mut(|tasks| tasks.all.remove(&id)) else { return };
    let _entered = task.process.as_ref().map(|process| process.0.span.clone().entered());
    let is_held_back = task.process.as_ref().is_some_and(|process| process.holds_back(&task.waker));
    if is_held_back || task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
        TASKS.with_borrow_mut(|tasks| tasks.all.insert(id, task));
    }
}

/// Drops the tasks that are left, even after a panic, while the runtime that their timers belong to is still there.
struct Sweep;

impl Drop for Sweep {
    fn drop(&mut self) {
        while !TASKS.take().all.is_empty() {}
    }
}

/// Runs `main` and all tasks, on a clock that jumps ahead whenever they all wait.
pub(crate) fn run<T>(main: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (_entered, _sweep) = (runtime.enter(), Sweep);
    let (woken, mut main) = (TASKS.with_borrow(|tasks| tasks.woken.clone()), pin!(main));
    let (mut time, mut rounds) = (Instant::now(), 0);
    let all = poll_fn(|context| {
        if let Poll::Ready(outcome) = main.as_mut().poll(context) {
            return Poll::Ready(outcome);
        }
        loop {
            let mut ids = Vec::from_iter(std::mem::take(&mut woken.lock().ids));
            if ids.is_empty() {
                woken.lock().root = Some(context.waker().clone());
                return Poll::Pending;
            }
            rounds = if std::mem::replace(&mut time, Instant::now()) == time { rounds + 1 } else { 0 };
            assert!(rounds < MAX_ROUNDS_AT_ONE_TIME, "some task spins");
            while !ids.is_empty() {
                step(ids.swap_remove(chance::below(ids.len() as u64) as usize));
            }
        }
    });
    runtime.block_on(tokio::task::coop::unconstrained(all))
}
